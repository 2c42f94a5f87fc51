"""Restores and moves of clusters that are made from a class."""

import asyncio

import pytest

from capyard.api import keys
from capyard.commands.transfer.restore import Purpose
from capyard.doctor import audit
from capyard.errors import BadInput
from capyard.kube.patches import merge_patch
from capyard.simulator import clock
from capyard.snapshot import load
from capyard.snapshot.scope import Scope, clusters
from tests.support import backups
from tests.support import topologies as t
from tests.support.extensions import slow
from tests.support.transfer import Command, in_lab, is_killed, settle

LABELLED = {"metadata": {"labels": {"dropped": "x"}}}
CLASS = t.usual_class(worker=LABELLED)
NEXT = "v1.34.9"


def kinds(plane, namespace="default"):
    return sorted(each["kind"] for each in plane.objects(namespace))


def is_reconciled(plane, name="c", namespace="default"):
    return plane.manages(name, namespace) and plane.condition("TopologyReconciled", name, namespace)["status"] == "True"


async def findings(plane, namespace="default"):
    return audit.examine(await plane.backup(Scope(namespace)), Scope(namespace), clock.now()).findings


async def assert_a_dropped_label_goes(plane, namespace="default"):
    await plane.patch("ClusterClass", "k", {"spec": t.usual_class()[-1]["spec"]}, namespace)
    await settle()
    for kind in ("MachineDeployment", "Machine"):
        assert not any("dropped" in each["metadata"]["labels"] for each in plane.objects(namespace, kind))


@in_lab
async def test_one_cluster_leaves_a_shared_class_and_the_other_follows(lab):
    source = await lab.plane([*CLASS, t.cluster(), t.cluster("d", [])])
    target, events = await lab.plane(), lab.events()
    await lab.move(source, target, scope=Scope("default", "c"))
    await settle()
    assert is_reconciled(target) and is_reconciled(source, "d") and not target.find("Cluster", "d")
    assert await findings(source) == await findings(target) == []

    await lab.move(source, target, scope=Scope("default", "d"))
    await assert_a_dropped_label_goes(target)
    assert is_reconciled(target) and is_reconciled(target, "d")
    assert kinds(source) == sorted(each["kind"] for each in CLASS)
    assert (lab.events(), lab.warnings) == (events, [])


@pytest.mark.e2e
@in_lab
async def test_a_class_in_another_namespace_comes_along_and_an_abort_takes_it_away_again(lab):
    source, target = await lab.plane(), await lab.plane()
    await source.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "classes"}}])
    await source.apply(CLASS, "classes")
    await source.apply([t.cluster(classRef={"namespace": "classes"})])
    await settle()
    events = lab.events()
    assert await is_killed(lab.move(source, target, Command(limit=25)))
    assert target.find("ClusterClass", "k", "classes")
    await lab.route(source, target).abort()
    await settle()
    assert kinds(target, "classes") == kinds(target) == [] and is_reconciled(source)

    await lab.move(source, target)
    await settle()
    assert is_reconciled(target) and kinds(target, "classes") == kinds(source, "classes")
    assert keys.PAUSED not in (target.find("ClusterClass", "k", "classes")["metadata"].get("annotations") or ())
    assert (lab.events(), lab.warnings, await findings(target)) == (events, [], [])


@pytest.mark.parametrize("kind", ["ClusterClass", *slow("SimMachineTemplate")])
@in_lab
async def test_another_class_of_that_name_is_used_only_when_asked_for(lab, kind):
    changes = {"ClusterClass": {"patches": None}, "SimMachineTemplate": {"template": {"spec": {"bootSeconds": 1}}}}
    source, target = await lab.plane([*CLASS, t.cluster()]), await lab.plane()
    await target.apply([merge_patch(each, {"spec": changes[kind]}) if each["kind"] == kind else each for each in CLASS])
    with pytest.raises(BadInput, match=f"{kind} default/k exists already, and differs in .* may replace the Machines"):
        await lab.move(source, target)
    assert source.is_active() and not target.find("Cluster", "c")

    proposal = await lab.route(source, target).propose(reuse_shared=True)
    (warning,) = proposal.found.warnings
    assert f"{kind} default/k stays as the target has it" in warning and "Machines of Cluster default/c" in warning


@pytest.mark.parametrize("form", ["clusterctl", *slow("velero", "yaml")])
@in_lab
async def test_a_backup_of_any_form_gives_a_cluster_that_follows_its_class(lab, form, tmp_path):
    _, saved = await lab.lost([*CLASS, t.cluster()])
    pauses = {"Cluster": {"spec": {"paused": True}}, "ClusterClass": {"metadata": {"annotations": {keys.PAUSED: ""}}}}
    saved = [merge_patch(each, pauses.get(each["kind"], {})) for each in saved] if form == "clusterctl" else saved
    backup = load.load(str(backups.write(saved, form, tmp_path / "backup")))
    target, events = await lab.plane(), lab.events()
    assert await lab.restore(backup, target) == []
    await assert_a_dropped_label_goes(target)
    assert is_reconciled(target) and lab.events() == events


@pytest.mark.e2e
@in_lab
async def test_a_cluster_whose_patches_read_its_namespace_stays_paused_in_another(lab):
    patch = t.worker_patch('["echo {{ .builtin.cluster.namespace }}"]')
    backup, _ = await lab.lost([*t.usual_class(patches=[patch]), t.cluster()])
    target, events = await lab.plane(), lab.events()
    assert await lab.restore(backup, target, namespaces={"default": "drill"}, purpose=Purpose.DRILL) == []
    (paused,) = await lab.restore(backup, target, namespaces={"default": "new"})
    await settle()
    assert "reads builtin.cluster.namespace" in paused.reasons[0] and lab.events() == events


@pytest.mark.e2e
@in_lab
async def test_a_move_in_the_middle_of_an_upgrade_replaces_each_machine_once(lab):
    source, target = await lab.plane([*CLASS, t.cluster()]), await lab.plane()
    await source.patch("Cluster", "c", {"spec": {"topology": {"version": NEXT}}})
    while len(source.objects(kind="Machine")) < 3:
        await asyncio.sleep(0.01)
    await source.patch("Cluster", "c", {"spec": {"paused": True}})
    await settle()
    await lab.move(source, target)
    await target.patch("Cluster", "c", {"spec": {"paused": None}})
    await asyncio.sleep(400)
    assert [each["spec"]["version"] for each in target.objects(kind="Machine")] == [NEXT] * 2
    assert is_reconciled(target) and (lab.events()["host-created"], lab.events()["host-destroyed"]) == (4, 2)
    assert keys.UPGRADE_STEP not in target.find("Cluster", "c")["metadata"]["annotations"]


@in_lab
async def test_a_classs_templates_are_never_a_clusters_own_and_their_placeholders_are_not_missed(lab):
    _, saved = await lab.lost([*CLASS, t.cluster()])
    files = [{"path": "/a", "contentFrom": {"secret": {"name": "set-by-a-patch", "key": "a"}}}]
    for template in (each for each in saved if t.name_of(each) == "k"):
        template["metadata"]["labels"] = {keys.CLUSTER_NAME: "c"}
        if template["kind"] == "KubeadmConfigTemplate":
            template["spec"] = merge_patch(template["spec"], {"template": {"spec": {"files": files}}})
    backup = backups.snapshot_of(saved)
    (members,) = clusters(backup).values()
    assert [each.head.name for each in members.shared] == ["k"] * len(CLASS)
    target = await lab.plane()
    transfer = await target.destination(Command()).pack(backup)
    assert transfer.absent == []
