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


def test_upstream_takes_restored_and_moved_clusters_as_its_own(upstream, own_plane, tmp_path):
    kube, backup, dump = upstream.kube(), tmp_path / "backup.tar.gz", tmp_path / "v1beta1.json"
    whole = grow(kube)
    nodes = names(kube.workload("c").list("Node"))
    upstream.run("backup", backup)
    old = [
        kube.get(f"{obj['apiVersion'].replace('v1beta2', 'v1beta1')}/{obj['kind']}", obj["metadata"]["name"])
        for obj in objects_in(kube)
    ]
    dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": old}))

    own_plane.up()
    ours = own_plane.kube()
    assert "has no CRD for DevCluster" in own_plane.run("restore", backup, check=False).stderr
    for crd in kube.list("CustomResourceDefinition"):
        if crd["spec"]["names"]["kind"].startswith("Dev"):
            del crd["spec"]["conversion"]
            metadata = {"name": crd["metadata"]["name"], "labels": crd["metadata"]["labels"]}
            ours.create({name: crd[name] for name in ("apiVersion", "kind", "spec")} | {"metadata": metadata})
            ours.wait_for("CustomResourceDefinition", metadata["name"], "Established")
    assert "Another management plane" in own_plane.run("restore", backup, check=False).stderr
    own_plane.run("delete", "cluster", "c", "--keep-hosts", "--yes")

    print(upstream.run("move", "--to-kubeconfig", own_plane.kubeconfig))
    assert kube.list("Machine") == []
    assert_in_charge(ours, whole)
    ours.wait_for("Cluster", "c", "Held", "False")
    print(own_plane.run("move", "--to-kubeconfig", upstream.kubeconfig))
    assert_in_charge(kube, whole)

    for saved in (backup, dump):
        upstream.run("delete", "cluster", "c", "--keep-hosts", "--yes")
        print(result := upstream.run("restore", saved))
        assert result.stdout == "Cluster default/c restored\n"
        assert_in_charge(kube, whole)

    assert names(kube.workload("c").list("Node")) == nodes
    kube.scale("MachineDeployment", "c-md", 2)
    wait_until_running(kube, 3)
    assert set(nodes) < set(names(kube.workload("c").list("Node")))
