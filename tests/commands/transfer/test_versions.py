"""Restoring across API versions, and what other programs really wrote. In memory, so no saved address is dialled."""

import asyncio
import json
from dataclasses import replace

import pytest

from capyard.api import conversion
from capyard.commands.transfer import checkpoints
from capyard.errors import BadInput
from capyard.kube.patches import merge_patch
from capyard.snapshot import load, scope
from tests.support import backups
from tests.support import manifests as m
from tests.support.transfer import addons, graph, in_lab, settle, with_addons


def as_saved_at(version, obj):
    """As a management cluster of that age would have stored it."""
    group = obj["apiVersion"].rpartition("/")[0]
    if obj["apiVersion"].endswith("v1beta2"):
        obj = conversion.convert(obj, f"{group}/v1beta1", lambda kind: "v1alpha1" if "Sim" in kind.kind else "v1beta1")
        obj["metadata"].get("annotations", {}).pop("cluster.x-k8s.io/conversion-data", None)
        obj.get("status", {}).pop("v1beta2", None)
    obj = json.loads(json.dumps(obj).replace("x-k8s.io/v1beta2", "x-k8s.io/v1beta1").replace("/v1beta1", f"/{version}"))
    if version == "v1alpha3" and obj["kind"] == "KubeadmControlPlane":
        obj["spec"]["infrastructureTemplate"] = obj["spec"].pop("machineTemplate")["infrastructureRef"]
    return obj


@pytest.mark.parametrize("version", ["v1beta1", "v1alpha4", "v1alpha3"])
@in_lab
async def test_a_backup_at_an_older_version_rolls_nothing(lab, version, tmp_path):
    _, objects = await lab.lost([*with_addons(m.sim_cluster("c", 1, 1)), *addons()])
    before, new = lab.events(), await lab.plane()
    file = backups.write([as_saved_at(version, obj) for obj in objects], "velero", tmp_path / "backup")
    assert f"x-k8s.io/{version}".encode() in b"".join(backups.files_in(file.read_bytes()).values())

    assert await lab.restore(load.load(str(file)), new) == []
    assert new.manages()
    await asyncio.sleep(200)
    assert (graph(new.objects()), lab.events()) == (graph(objects), before)
    owners = [owner for obj in new.objects() for owner in obj["metadata"].get("ownerReferences", ())]
    assert {owner["apiVersion"].rpartition("/")[2] for owner in owners} == {"v1beta2"}
    for was in objects:
        assert new.find(was["kind"], was["metadata"]["name"]).get("spec") == was.get("spec")


@pytest.mark.parametrize("name", ["clusterctl", "velero.tar.gz", "kubectl-v1beta1.json", "kubectl-v1beta2.json"])
@in_lab
async def test_what_upstreams_tools_wrote_arrives_complete(lab, name, shared_data):
    plane = await lab.plane()
    backup = load.load(str(shared_data / "backups" / name))
    if "v1beta1" in name:  # It has only Cluster API's own kinds.
        rest = load.load(str(shared_data / "backups/kubectl-v1beta2.json")).objects
        backup = replace(backup, objects=list({saved.ref: saved for saved in (*rest, *backup.objects)}.values()))
    backup = scope.select(backup, scope.Scope())
    for kind, api_version in {saved.head.kind: saved.head.api_version for saved in backup.objects}.items():
        if kind.startswith("Dev"):
            plane.install(kind, api_version)

    (held,) = await lab.restore(backup, plane)
    await settle()
    assert [reason.partition(":")[0] for reason in held.reasons] == [
        "Its Nodes cannot be compared with the backup, because it cannot be reached"
    ]
    assert graph(plane.objects("prod")) == graph([saved.body() for saved in backup.objects])
    assert all(obj["status"]["nodeRef"] for obj in plane.objects("prod", "Machine"))
    checkpoint = json.loads(plane.find("Cluster", "c", "prod")["metadata"]["annotations"][checkpoints.ANNOTATION])
    assert (checkpoint["format"], checkpoint["stage"], checkpoint.get("wasPaused")) == (1, "arrived", None)
    # clusterctl does not save what `contentFrom` names. Only Velero saves which providers were installed.
    expected = {"clusterctl": "Secret prod/node-files is neither", "velero.tar.gz": "init --infrastructure docker"}
    assert {expected.get(name, "") in each for each in lab.warnings} == ({True} if name in expected else set())


@in_lab
async def test_a_target_that_serves_only_v1beta1_gets_that(lab, shared_data):
    backup, objects = await lab.lost([*with_addons(m.sim_cluster("c", 1, 1)), *addons()])
    old = await lab.plane()
    old.stop()
    old.server.admit(list, {})
    for file in (shared_data / "crds-v1.4").iterdir():
        old.server.install(json.loads(file.read_text()))

    with pytest.raises(BadInput, match=r'Machine default/c-cp-.* unknown field "spec.readinessGates"'):
        await lab.restore(backup, old)
    ungated = {"spec": {"readinessGates": None}}
    fitting = [merge_patch(obj, ungated) if obj["kind"] == "Machine" else obj for obj in objects]
    assert await lab.restore(backups.snapshot_of(fitting), old) == []
    assert graph(old.objects()) == graph(objects)
    assert not [obj for obj in old.objects() if obj["apiVersion"].endswith("v1beta2")]
    for machine in old.objects(kind="Machine"):
        assert machine["spec"]["infrastructureRef"]["apiVersion"] == m.SIM
        assert machine["spec"]["bootstrap"]["configRef"]["apiVersion"] == "bootstrap.cluster.x-k8s.io/v1beta1"
        assert machine["status"]["infrastructureReady"]
    assert lab.warnings == []
