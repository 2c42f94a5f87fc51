"""The one real-node path of `make test`."""

import pytest

from tests.real_nodes import clusters
from tests.real_nodes.clusters import SLOW
from tests.real_nodes.traces import Traces, first_process, host_settings
from tests.support.kube import is_true, names

pytestmark = [pytest.mark.real_nodes, pytest.mark.timeout(2400)]


@pytest.mark.parametrize("control_planes", [1, pytest.param(3, marks=pytest.mark.e2e)])
def test_a_cluster_runs_a_pod_scales_outlives_its_controllers_and_leaves_nothing(plane, kube, control_planes):
    settings, size = host_settings(), control_planes + 1
    kube.apply(*clusters.cluster("life", control_planes=control_planes, workers=1).values())
    first = names(clusters.ready_nodes(kube, "life", size))
    kube.wait_for("KubeadmControlPlane", "life-control-plane", "EtcdClusterHealthy", timeout=SLOW)
    kube.wait_for("Cluster", "life", "Available", timeout=SLOW)

    workload = kube.workload("life")
    web = clusters.serve(workload, "hello")
    elsewhere = clusters.control_plane_node(workload)
    assert web["spec"]["nodeName"] != elsewhere
    assert clusters.fetch(workload, "client", "http://web", elsewhere) == "hello"

    # The restarts come while the new worker is being made.
    processes = {name: first_process(plane.hosts, name) for name in first}
    kube.scale("MachineDeployment", "life-workers", 2)
    kube.wait(lambda: len(list(plane.hosts.glob("local/*/machines/*/machine.json"))) == size + 1, "one more host")
    plane.restart("local")
    plane.restart("controllers")
    assert set(first) < set(names(clusters.ready_nodes(kube, "life", size + 1)))
    assert {name: first_process(plane.hosts, name) for name in first} == processes
    traces = Traces(plane.hosts)
    assert host_settings() == settings

    workload.delete("Pod", "web")
    kube.scale("MachineDeployment", "life-workers", 1)
    left = names(clusters.ready_nodes(kube, "life", size))
    assert sorted(path.name for path in plane.hosts.glob("local/*/machines/*")) == left
    kube.wait(lambda: is_true(kube.get("Cluster", "life"), "Available"), timeout=SLOW)

    kube.delete("Cluster", "life")
    kube.wait_gone("Cluster", "life", SLOW)
    kube.wait(lambda: not kube.cluster_api_objects() and not kube.list("Secret"), "every object to go")
    assert traces.left() == []
    assert host_settings() == settings
