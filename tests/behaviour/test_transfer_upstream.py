"""`capyard restore` and `capyard move` with upstream's controllers on one side or both.

The development provider's hosts live in the memory of one process, which watches only the first management cluster.
So a cluster that goes elsewhere is managed there, but can get a new host only when it is back.
"""

import json

import pytest

from tests.support.kube import is_true, names
from tests.support.transfer import addons, graph, objects_in, with_addons
from tests.support.upstream import dev_cluster, wait_until_running

pytestmark = pytest.mark.e2e


def grow(kube):
    kube.apply(with_addons(dev_cluster("c", 1, 1)), addons())
    wait_until_running(kube, 2)
    kube.wait_for("ClusterResourceSet", "base", "ResourcesApplied")
    kube.settle()
    return graph(objects_in(kube))


def assert_in_charge(kube, whole):
    """Every controller has looked at its object since the pause was lifted, and found nothing to replace."""
    kinds = ("Cluster", "KubeadmControlPlane", "MachineDeployment", "MachineSet", "Machine")
    for obj in (obj for kind in kinds for obj in kube.list(kind)):
        kube.wait_for(obj["kind"], obj["metadata"]["name"], "Paused", "False")
    kube.settle()
    assert graph(objects_in(kube)) == whole
    assert all(is_true(machine, "UpToDate") and machine["status"]["nodeRef"] for machine in kube.list("Machine"))


def dump_at_v1beta1(kube, path):
    kinds = {f"{obj['apiVersion'].replace('v1beta2', 'v1beta1')}/{obj['kind']}" for obj in objects_in(kube)}
    items = [obj for kind in sorted(kinds) for obj in kube.list(kind)]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


def copy_dev_crds(source, target):
    for crd in source.list("CustomResourceDefinition"):
        if crd["spec"]["names"]["kind"].startswith("Dev"):
            del crd["spec"]["conversion"]
            metadata = {"name": crd["metadata"]["name"], "labels": crd["metadata"]["labels"]}
            target.create({name: crd[name] for name in ("apiVersion", "kind", "spec")} | {"metadata": metadata})
            target.wait_for("CustomResourceDefinition", metadata["name"], "Established")


def test_upstream_takes_restored_and_moved_clusters_as_its_own(upstream, own_plane, tmp_path):
    kube, backup = upstream.kube(), tmp_path / "backup.tar.gz"
    whole = grow(kube)
    nodes = names(kube.workload("c").list("Node"))
    upstream.run("backup", backup)
    for saved in (backup, dump_at_v1beta1(kube, tmp_path / "v1beta1.json")):
        upstream.run("delete", "cluster", "c", "--keep-hosts", "--yes")
        assert upstream.run("restore", saved).stdout == "Cluster default/c restored\n"
        assert_in_charge(kube, whole)

    own_plane.up()
    ours = own_plane.kube()
    assert "has no CRD for DevCluster" in own_plane.run("restore", backup, check=False).stderr
    copy_dev_crds(kube, ours)
    assert "another plane manages it" in own_plane.run("restore", backup, check=False).stderr
    own_plane.run("delete", "cluster", "c", "--keep-hosts", "--yes")

    upstream.run("move", "--to-kubeconfig", own_plane.kubeconfig)
    assert kube.list("Machine") == []
    assert_in_charge(ours, whole)
    ours.wait_for("Cluster", "c", "Held", "False")
    own_plane.run("move", "--to-kubeconfig", upstream.kubeconfig)
    assert ours.list("Machine") == []
    assert_in_charge(kube, whole)

    assert names(kube.workload("c").list("Node")) == nodes
    kube.scale("MachineDeployment", "c-md", 2)
    wait_until_running(kube, 3)
    assert set(nodes) < set(names(kube.workload("c").list("Node")))
