"""A cluster that manages itself, with capyard's image and a provider's running in it as Pods."""

import asyncio
import shutil
import socket

import pytest

from capyard.providers.local.image.oci import ImageStore
from capyard.providers.local.provider import Local
from tests.real_nodes import clusters
from tests.real_nodes.clusters import SLOW
from tests.real_nodes.traces import first_process, in_machine
from tests.support import registry, tiny
from tests.support.bare import running
from tests.support.kube import Refused, is_true, names
from tools import image

pytestmark = [pytest.mark.real_nodes, pytest.mark.e2e, pytest.mark.timeout(2400)]

IMAGE, TINY_IMAGE = "capyard.local/capyard:test", "capyard.local/tiny:v1"


def load(plane, hosts, archive):
    for name, pid in hosts.items():
        shutil.copy(archive, f"/proc/{pid}/root/image.tar")
        loaded = in_machine(plane.hosts, name, "ctr -n k8s.io images import /image.tar && rm /image.tar")
        assert loaded.returncode == 0, loaded.stderr


def install_tiny(plane, folder):
    """On the embedded plane. Returns the command that did it, and an archive of the provider's image."""
    folder.mkdir()
    tiny.add_image(store := ImageStore(folder), "v1")
    image.write_archive(store, "v1", TINY_IMAGE, archive := folder / "image.tar")
    init = ("init", "--infrastructure", "tiny", "--config", tiny.publish(folder, "v1.0.0"))
    with registry.serving(store) as address:
        plane.run(*init, env={"TINY_IMAGE": f"{address}/tiny:v1"})
    return init, archive


def managed_from(kube, host):
    """Waits until tiny's manager on that host has written the status, and checks that its webhook is called."""
    kube.wait(lambda: kube.get("TinyCluster", "self")["status"]["host"].startswith(host))
    with pytest.raises(Refused, match="not tiny"):
        kube.create(tiny.cluster("large", size=10))


def test_a_cluster_is_moved_into_itself_scaled_with_the_plane_stopped_and_moved_back(own_plane, tmp_path, monkeypatch):
    plane, config = own_plane, tmp_path / "kubeconfig"
    image.build(IMAGE, archive := tmp_path / "capyard.tar")
    plane.environment["XDG_CACHE_HOME"] = registry.cache_without_images(tmp_path / "cache")
    plane.up()
    kube, target = plane.kube(), ("--kubeconfig", config)
    kube.apply(*clusters.cluster("self", workers=1).values())
    plane.environment["TINY_TOKEN"] = tiny.TOKEN
    init, tiny_archive = install_tiny(plane, tmp_path / "tiny")
    owner = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": "self"}
    owner["uid"] = kube.get("Cluster", "self")["metadata"]["uid"]
    kube.apply(tiny.cluster("self") | {"metadata": {"name": "self", "ownerReferences": [owner]}})
    first = names(clusters.ready_nodes(kube, "self", 2))
    inside, site = kube.workload("self"), kube.get("LocalCluster", "self")["spec"]["id"]
    config.write_text(plane.run("get", "kubeconfig", "self").stdout)
    hosts = {name: first_process(plane.hosts, name) for name in first}

    load(plane, hosts, archive)
    load(plane, hosts, tiny_archive)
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
    plane.run(*init, *target, env={"TINY_IMAGE": TINY_IMAGE}, timeout=SLOW)
    monkeypatch.setenv("CAPYARD_HOSTS", str(plane.hosts))
    try:
        with running(plane, tmp_path / "local.log", "--only", "local", *target):
            plane.run("move", "--to-kubeconfig", config, "--timeout", "4m", timeout=SLOW)
            assert kube.list("Cluster") == kube.list("TinyCluster") == []
            plane.run("down")
            managed_from(inside, "tiny-controller-manager-")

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

            plane.up()
            plane.run("move", *target, "--to-kubeconfig", plane.kubeconfig, "--timeout", "4m", timeout=SLOW)
            assert inside.list("Cluster") == inside.list("TinyCluster") == []
        managed_from(kube, socket.gethostname())
        assert names(clusters.ready_nodes(kube, "self", 3)) == grown
        assert sorted(path.name for path in plane.hosts.glob("local/*/machines/*")) == grown
        assert {name: first_process(plane.hosts, name) for name in first} == hosts
        assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0]
    finally:
        asyncio.run(Local().destroy_site(site))
