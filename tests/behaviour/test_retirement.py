"""Switching v1beta1 off and on under a running cluster, and what the plane does while nothing converts."""

import signal
import subprocess

import pytest

from tests.support import manifests, old_cluster
from tests.support.account import with_full_rights
from tests.support.admissible import edited
from tests.support.kube import Refused

CRD, MACHINES = "CustomResourceDefinition", "machines.cluster.x-k8s.io"
OLD = "cluster.x-k8s.io/v1beta1"


def versions(kube):
    return [version["name"] for version in kube.get(CRD, MACHINES)["spec"]["versions"]]


def owned_by(owner, kind, name):
    reference = {"apiVersion": OLD, "kind": owner["kind"], "blockOwnerDeletion": True}
    reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
    api_version, _, kind = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "ownerReferences": [reference]}}


def everything(kube):
    return kube.cluster_api_objects() + kube.list("Secret") + kube.list("Role")


def specs(kube):
    return {obj["metadata"]["uid"]: (obj["metadata"].get("generation"), obj.get("spec")) for obj in everything(kube)}


def naming_v1beta1(kube):
    return [
        f"{obj['kind']} {obj['metadata']['name']}"
        for obj in everything(kube)
        for field in ("ownerReferences", "managedFields")
        if any(each["apiVersion"].endswith("/v1beta1") for each in obj["metadata"].get(field, []))
    ]


@pytest.fixture
def restored(plane):
    with with_full_rights(plane):
        yield
        plane.up("--v1beta1")
    assert plane.kube().list(f"{OLD}/Machine") == []


@pytest.mark.e2e
def test_a_cluster_made_at_v1beta1_outlives_that_version(plane, kube, restored):
    kube.apply(old_cluster.objects())
    old_cluster.wait_until_complete(kube)
    cluster, site = kube.get("Cluster", "c"), manifests.site_of(plane, kube)
    kube.create(owned_by(cluster, "v1/Secret", "unlabelled"))
    kube.create(owned_by(cluster, "rbac.authorization.k8s.io/v1/Role", "of-a-provider"))
    assert {"Cluster c", "Secret unlabelled", "Role of-a-provider"} <= set(naming_v1beta1(kube))
    before, ledger = specs(kube), site.ledger()

    # Killed on the way, it is finished by the next `up`, which needs no flag.
    with plane.start("up", "--no-v1beta1", stderr=subprocess.PIPE) as retiring:
        assert any(line.startswith("  ") for line in retiring.stderr)
        retiring.send_signal(signal.SIGKILL)
    assert "v1beta1" in versions(kube)
    plane.up()

    crds = [crd for crd in kube.list(CRD) if "capyard.dev/v1beta1" in crd["metadata"].get("annotations", {})]
    assert len(crds) == 17
    for crd in crds:
        assert (
            [version["name"] for version in crd["spec"]["versions"]] == crd["status"]["storedVersions"] == ["v1beta2"]
        )
        assert crd["spec"]["conversion"] == {"strategy": "None"}
        assert "cluster.x-k8s.io/v1beta1" not in crd["metadata"]["labels"]
    with pytest.raises(Refused, match="404"):
        kube.request("GET", f"/apis/{OLD}/machines")
    assert (naming_v1beta1(kube), specs(kube), site.ledger()) == ([], before, ledger)

    # The tool that applied it still manages its fields, under their new names: what it leaves out goes.
    objects = old_cluster.converted()
    (deployment,) = (obj for obj in objects if obj["kind"] == "MachineDeployment")
    assert "deletion" not in kube.apply(edited(deployment, {"spec.deletion": None}), dry_run=True)[0]["spec"]
    kube.apply(objects)
    assert specs(kube) == before
    kube.scale("MachineDeployment", "c-md", 2)
    old_cluster.wait_until_complete(kube, machines=4)
    assert (len(site.hosts_with("host-created")), site.hosts_with("host-destroyed")) == (4, [])

    kube.delete("ClusterResourceSet", "addon")
    kube.delete("ConfigMap", "addon")
    kube.delete("Cluster", "c", propagation="Foreground")
    kube.wait(lambda: everything(kube) == [])
    assert site.living_hosts() == set()


@pytest.mark.e2e
def test_while_nothing_converts_other_namespaces_go_and_owned_objects_stay(plane, kube):
    site = {"apiVersion": manifests.SIM, "kind": "SimCluster", "name": "c"}
    (cluster,) = kube.apply(manifests.manifest(OLD, "Cluster", "c", {"paused": True, "infrastructureRef": site}))
    kube.create(owned_by(cluster, "v1/ConfigMap", "kept"))
    other = plane.kube(f"{kube.namespace}-other")
    other.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other.namespace}})
    other.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "unrelated"}})
    with plane.frozen("controllers"):
        plane.restart("kube-apiserver")
        plane.restart("kube-controller-manager")
        other.delete("Namespace", other.namespace)
        other.wait_gone("Namespace", other.namespace)
        assert kube.find("Cluster", "c")
    assert kube.wait(lambda: kube.list(f"{OLD}/Cluster"))
    assert kube.find("ConfigMap", "kept")
