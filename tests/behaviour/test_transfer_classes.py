"""The commands that save, move and remove clusters, on real planes, for clusters that are made from a class."""

import pytest

from tests.support import manifests as m
from tests.support import topologies as t
from tests.support.kube import names
from tests.support.plane import beside
from tests.support.upstream import on_dev, wait_until_running

pytestmark = pytest.mark.e2e

CLASS = t.usual_class(worker={"metadata": {"labels": {"dropped": "x"}}, "healthCheck": t.CHECKS})


def wait_until_reconciled(kube, name):
    for condition in ("TopologyReconciled", "Available"):
        kube.wait_for("Cluster", name, condition, timeout=150)


def assert_a_dropped_label_goes(kube):
    assert kube.list("MachineDeployment", labels="dropped")
    (workers,) = kube.get("ClusterClass", "k")["spec"]["workers"]["machineDeployments"]
    del workers["metadata"]
    kube.patch("ClusterClass", "k", {"spec": {"workers": {"machineDeployments": [workers]}}})
    kube.wait(lambda: not kube.list("MachineDeployment", labels="dropped"), "the label to go", 150)
    kube.wait(lambda: not kube.list("Machine", labels="dropped"), "the label to leave the Machines", 150)


def test_clusters_leave_a_shared_class_by_a_move_and_by_a_backup(own_plane, tmp_path):
    own_plane.up()
    source, backup = own_plane.kube(), tmp_path / "backup.tar.gz"
    source.apply(CLASS, t.cluster(), t.cluster("d", []))
    for name in "cd":
        wait_until_reconciled(source, name)
    machines = names(source.list("Machine"))
    site = m.site_of(own_plane, source, source.get("Cluster", "c")["spec"]["infrastructureRef"]["name"])
    own_plane.run("backup", backup)
    with beside(own_plane) as other:
        target = other.kube()
        moved = own_plane.run("move", "--cluster", "c", "--to-kubeconfig", other.kubeconfig)
        assert "ClusterClass default/k" in moved.stdout and "warning" not in moved.stderr
        wait_until_reconciled(target, "c")
        for plane in (own_plane, other):
            plane.run("doctor")

        own_plane.run("delete", "cluster", "d", "--keep-hosts", "--yes")
        assert names(source.cluster_api_objects()) == ["k"] * len(CLASS)
        other.run("restore", backup, "--cluster", "d", "--take-over")
        wait_until_reconciled(target, "d")
        own_plane.run("down", "--purge")

        # As when the API server has dropped the entries of a version that it no longer serves.
        (deployment,) = target.list("MachineDeployment")
        others = [each for each in deployment["metadata"]["managedFields"] if each["manager"] != "capi-topology"]
        target.patch("MachineDeployment", t.name_of(deployment), {"metadata": {"managedFields": others}})
        assert_a_dropped_label_goes(target)
        assert names(target.list("Machine")) == machines and len(site.living_hosts()) == 2
        purged = other.run("down", "--purge", "--force")
        assert (purged.stdout + purged.stderr).count("Destroying the hosts of SimCluster") == 2


def test_upstreams_class_made_cluster_is_healthy_and_follows_its_class_after_a_restore(upstream, tmp_path):
    kube, backup = upstream.kube(), tmp_path / "backup.tar.gz"
    kube.apply(on_dev(CLASS))
    kube.wait_for("ClusterClass", "k", "VariablesReady")
    kube.apply(t.cluster())
    wait_until_running(kube, 2)
    kube.settle()
    machines = names(kube.list("Machine"))
    upstream.run("doctor")
    upstream.run("backup", backup)
    upstream.run("delete", "cluster", "c", "--keep-hosts", "--yes")
    assert names(kube.cluster_api_objects()) == ["k"] * len(CLASS)
    assert upstream.run("restore", backup).stdout == "Cluster default/c restored\n"
    assert_a_dropped_label_goes(kube)
    kube.settle()
    assert names(kube.list("Machine")) == machines
    upstream.run("doctor")
