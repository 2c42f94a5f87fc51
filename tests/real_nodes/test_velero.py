"""A restore as Velero makes it, under a cluster of real nodes."""

import pytest

from tests.real_nodes import clusters
from tests.real_nodes.clusters import SLOW
from tests.real_nodes.traces import Traces, first_process
from tests.support import restores as r
from tests.support.kube import names

pytestmark = [pytest.mark.e2e, pytest.mark.real_nodes, pytest.mark.timeout(2400)]


def test_a_restored_cluster_keeps_its_hosts_and_keys_and_is_managed_again(plane, kube):
    kube.apply(*clusters.cluster("back").values())
    nodes = names(clusters.ready_nodes(kube, "back", 2))
    kube.wait_for("Cluster", "back", "Available", timeout=SLOW)
    kube.settle()
    before, saved = r.Shape.of(kube), r.everything(kube)
    processes = {name: first_process(plane.hosts, name) for name in nodes}

    r.lose(kube)
    plane.restart("controllers")
    r.restore(kube, r.in_veleros_order(saved))
    r.wait_until_as_before(kube, before, None, "back")

    kube.scale("MachineDeployment", "back-workers", 2)
    assert set(nodes) < set(names(clusters.ready_nodes(kube, "back", 3)))
    assert {name: first_process(plane.hosts, name) for name in nodes} == processes
    traces = Traces(plane.hosts)
    kube.delete("Cluster", "back")
    kube.wait(lambda: not r.everything(kube), "every object to go", SLOW)
    assert traces.left() == []
