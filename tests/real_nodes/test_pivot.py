"""A cluster that manages itself, with capyard's printed Deployment inside it."""

import asyncio
import shutil

import pytest

from capyard.providers.local.provider import Local
from tests.real_nodes import clusters, image
from tests.real_nodes.clusters import SLOW
from tests.real_nodes.traces import first_process, in_machine
from tests.support.bare import running
from tests.support.kube import is_true, names

pytestmark = [pytest.mark.real_nodes, pytest.mark.e2e, pytest.mark.timeout(2400)]

IMAGE = "capyard.local/capyard:test"


def test_a_cluster_is_moved_into_itself_and_scaled_with_the_embedded_plane_stopped(own_plane, tmp_path, monkeypatch):
    plane, config = own_plane, tmp_path / "kubeconfig"
    plane.up()
    kube, target = plane.kube(), ("--kubeconfig", config)
    kube.apply(*clusters.cluster("self", workers=1).values())
    first = names(clusters.ready_nodes(kube, "self", 2))
    inside, site = kube.workload("self"), kube.get("LocalCluster", "self")["spec"]["id"]
    config.write_text(plane.run("get", "kubeconfig", "self").stdout)
    hosts = {name: first_process(plane.hosts, name) for name in first}

    archive = image.build(tmp_path, IMAGE)
    for pid in hosts.values():
        shutil.copy(archive, f"/proc/{pid}/root/image.tar")
    for name in hosts:
        loaded = in_machine(plane.hosts, name, "ctr -n k8s.io images import /image.tar && rm /image.tar")
        assert loaded.returncode == 0, loaded.stderr
    printed = plane.run("install", "--print", "--image", IMAGE, "--only", "controllers,local").stdout
    plane.run("kubectl", *target, "--", "apply", "--server-side", "-f", "-", stdin=printed)
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    inside.patch("Namespace", "capyard-system", {"metadata": {"labels": restricted}})

    def ready_pods():
        pods = inside.list("Pod", namespace="capyard-system")
        return sum(is_true(pod, "Ready") for pod in pods) == len(pods) == 2 and pods

    def listing(nodes):
        record = inside.get("ConfigMap", "capyard-plane", "capyard-system")["data"]
        return len(record["nodes"].split()) == nodes and record["id"]

    inside.wait(ready_pods, "two ready replicas", 300)
    monkeypatch.setenv("CAPYARD_HOSTS", str(plane.hosts))
    try:
        with running(plane, tmp_path / "local.log", "--only", "local", *target):
            plane.run("move", "--to-kubeconfig", config, "--timeout", "4m", timeout=SLOW)
            assert kube.list("Cluster") == []
            plane.run("down")

            plane_id = inside.wait(lambda: listing(2), "both Nodes to be listed")
            holder = inside.get("Lease", "capyard-controllers", "capyard-system")["spec"]["holderIdentity"]
            inside.delete("Pod", holder.partition("_")[0], namespace="capyard-system")
            inside.scale("MachineDeployment", "self-workers", 2)
            grown = names(clusters.ready_nodes(inside, "self", 3))
            inside.wait_for("KubeadmControlPlane", "self-control-plane", "EtcdClusterHealthy")
            pods = inside.wait(ready_pods, "the deleted replica's successor", 300)
            assert inside.wait(lambda: listing(3), "the new Node to be listed") == plane_id
            for pod in names(pods):
                log = inside.request("GET", f"{inside.path('Pod', pod, 'capyard-system')}/log")
                assert "without the fence" not in log
        assert sorted(path.name for path in plane.hosts.glob("local/*/machines/*")) == grown
        assert {name: first_process(plane.hosts, name) for name in first} == hosts
        assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0]
    finally:
        asyncio.run(Local().destroy_site(site))
