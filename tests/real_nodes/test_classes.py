"""The class that ships with Local, on real nodes."""

import pytest

from tests.real_nodes import clusters
from tests.real_nodes.clusters import SLOW
from tests.real_nodes.traces import Traces
from tests.support.kube import names

pytestmark = [pytest.mark.real_nodes, pytest.mark.e2e, pytest.mark.timeout(2400)]

OLD, NEW = "v1.33.4", "v1.34.3"


def kubelets(nodes):
    return {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes}


def test_a_cluster_is_made_from_the_class_and_upgraded_through_its_topology(plane, kube):
    flags = ("-i", "local", "--flavor", "topology", "--worker-machine-count", "1", "--kubernetes-version", OLD)
    plane.run("apply", "-f", "-", stdin=plane.run("generate", "cluster", "made", *flags, "-n", kube.namespace).stdout)
    original = clusters.ready_nodes(kube, "made", 2)
    kube.wait_for("Cluster", "made", "Available", timeout=SLOW)
    assert kubelets(original) == {OLD}
    ca = kube.secret("made-ca")

    kube.patch("Cluster", "made", {"spec": {"topology": {"version": NEW}}})
    kube.wait(lambda: set(names(original)).isdisjoint(names(kube.list("Machine"))), "both to be replaced", 2 * SLOW)
    assert kubelets(clusters.ready_nodes(kube, "made", 2)) == {NEW}
    kube.wait_for("Cluster", "made", "TopologyReconciled", timeout=SLOW)
    assert kube.workload("made").request("GET", "/version")["gitVersion"] == NEW
    assert kube.secret("made-ca") == ca
    plane.run("doctor", "-n", kube.namespace)

    traces = Traces(plane.hosts)
    kube.delete("Cluster", "made")
    kube.wait_gone("Cluster", "made", SLOW)
    assert traces.left() == []
