"""Upstream's clusterctl and development provider, against capyard's controllers."""

import json

import pytest

from tests.support import manifests as m
from tests.support.bare import running
from tests.support.kube import is_true, names
from tests.support.plane import Plane
from tests.support.restores import everything
from tests.support.upstream import MANAGERS, dev_cluster, wait_until_running

pytestmark = pytest.mark.e2e

PROVIDER = "clusterctl.cluster.x-k8s.io/v1alpha3/Provider"
INVENTORY = "/apis/clusterctl.cluster.x-k8s.io/v1alpha3/providers"


def test_clusterctl_describes_and_moves_a_cluster_there_and_back(upstream_programs, own_plane, tmp_path):
    own_plane.up()
    ours, clusterctl = own_plane.kube(), upstream_programs.clusterctl
    ours.apply(m.sim_cluster(workers=2))
    m.wait_until_complete(ours)
    machines, site = names(ours.list("Machine")), m.site_of(own_plane, ours)

    tree = clusterctl(own_plane.kubeconfig, "describe", "cluster", "c", "--grouping=false", "--echo")
    assert all(f"Machine default/{name}" in tree for name in machines) and "MachineDeployment default/c-md" in tree, (
        tree
    )
    assert (
        clusterctl(own_plane.kubeconfig, "get", "kubeconfig", "c").strip()
        == ours.secret("c-kubeconfig")["value"].decode().strip()
    )

    with upstream_programs.managers(MANAGERS[:-1]) as upstream:
        theirs, user = upstream.kube(), Plane(own_plane.hosts.parent, "user")
        upstream.run("install", "--only", "sim")
        with running(user, tmp_path / "sim.log", "--only", "sim", "--kubeconfig", upstream.kubeconfig):
            clusterctl(own_plane.kubeconfig, "move", "--to-kubeconfig", upstream.kubeconfig)
            assert (ours.list("Machine"), names(theirs.list("Machine"))) == ([], machines)
            theirs.wait(lambda: all(is_true(each, "NodeReady") for each in theirs.list("Machine")))
            theirs.wait_for("Cluster", "c", "ControlPlaneInitialized")
            # The way back starts from a later patch release.
            (core,) = (each for each in theirs.request("GET", INVENTORY)["items"] if each["type"] == "CoreProvider")
            upstream.kube(core["metadata"]["namespace"]).patch(PROVIDER, "cluster-api", {"version": "v1.14.2"})
            clusterctl(upstream.kubeconfig, "move", "--to-kubeconfig", own_plane.kubeconfig)
        assert theirs.list("Machine") == []

    ours.wait_for("Cluster", "c", "Held", "False")
    ours.scale("MachineDeployment", "c-md", 3)
    m.wait_until_complete(ours)
    assert set(machines) < site.living_hosts()
    assert (len(site.hosts_with("host-created")), site.hosts_with("host-destroyed")) == (4, [])


def test_the_development_provider_works_under_our_controllers(upstream_programs, own_plane):
    """With no control-plane provider."""
    own_plane.up()
    kube = own_plane.kube()
    with upstream_programs.managers(["dev"], own_plane.kubeconfig):
        objects = [each for each in dev_cluster(workers=2) if each["metadata"]["name"] != "c-cp"]
        by_kind = {each["kind"]: each for each in objects}
        del by_kind["Cluster"]["spec"]["controlPlaneRef"]
        config, host, first = json.loads(
            json.dumps(m.standalone_machine("first", control_plane=True)).replace('"Sim', '"Dev')
        )
        template = by_kind["DevMachineTemplate"]
        host |= {"apiVersion": template["apiVersion"], "spec": template["spec"]["template"]["spec"]}
        kube.wait(lambda: kube.apply(objects, config, host, first))
        wait_until_running(kube, 3)
        kube.scale("MachineDeployment", "c-md", 1)
        wait_until_running(kube, 2)
        assert names(kube.workload("c").list("Node")) == names(kube.list("Machine"))
        own_plane.run("delete", "cluster", "c", "--yes", "--wait")
        kube.wait(lambda: not everything(kube))
