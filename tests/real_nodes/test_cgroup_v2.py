"""`make cgroup-v2`: Local on a computer that has nothing but cgroup v2.

Only the provider and its machines are emulated. The API server and the controllers run outside, at full speed.
"""

import asyncio
import shutil
import subprocess

import pytest

from capyard.plane import binaries
from capyard.plane.ports import free_ports
from capyard.providers.local import processes
from capyard.providers.local.image import releases
from tests.real_nodes import clusters, guest
from tests.support.bare import running
from tests.support.kube import wait_until
from tests.support.plane import Plane

pytestmark = [pytest.mark.real_nodes, pytest.mark.qemu, pytest.mark.timeout(5400)]

EMULATED = 2400


@pytest.fixture
def guest_root(tmp_path_factory):
    """Fetches all that the test needs, while there is still a network."""
    missing = [tool for tool in guest.TOOLS if not shutil.which(tool)]
    assert not missing, f"Install {', '.join(missing)}."
    asyncio.run(binaries.obtain(binaries.SERVERS, ""))
    subprocess.run(processes.helper("image.build", releases.DEFAULT), check=True)
    guest.assemble(root := tmp_path_factory.mktemp("guest") / "root")
    return root


def patient_cluster(port):
    """With long timeouts, no Leases to lose, and keys that are cheap to use."""
    objects = clusters.cluster("v2")
    objects["LocalCluster"]["spec"]["controlPlaneEndpoint"] = {"host": "127.0.0.1", "port": port}
    waits = ("controlPlaneComponentHealthCheck", "kubeletHealthCheck", "kubernetesAPICall", "tlsBootstrap", "discovery")
    config = objects["KubeadmControlPlane"]["spec"]["kubeadmConfigSpec"]
    join = objects["KubeadmConfigTemplate"]["spec"]["template"]["spec"]["joinConfiguration"]
    for each in config["initConfiguration"], config["joinConfiguration"], join:
        each["timeouts"] = {f"{name}Seconds": EMULATED for name in waits}
    alone = {"extraArgs": [{"name": "leader-elect", "value": "false"}]}
    config["clusterConfiguration"] = {
        "controllerManager": alone,
        "scheduler": alone,
        "encryptionAlgorithm": "ECDSA-P256",
    }
    return objects


def test_a_cluster_runs_pods_within_their_limits_and_leaves_no_group(guest_root, own_network, bare, tmp_path):
    user, kube, target = Plane(tmp_path), bare.kube(), ("--kubeconfig", bare.kubeconfig)
    (port,) = free_ports(1)
    user.run("install", "--only", "controllers,local", *target)
    with (
        running(user, tmp_path / "controllers.log", "--only", "controllers", *target),
        guest.booted(guest_root, bare.kubeconfig, port) as computer,
    ):
        kube.apply(*patient_cluster(port).values())
        kube.wait_for("Cluster", "v2", "Available", timeout=EMULATED)
        assert computer.run("grep cgroup /proc/mounts | cut -d' ' -f2,3") == "/sys/fs/cgroup cgroup2"
        clusters.ready_nodes(kube, "v2", 2)
        groups = "ls /sys/fs/cgroup | grep -c capyard-"
        assert computer.run(groups) == "3", "two machines and the switch"

        workload = kube.workload("v2")
        clusters.serve(workload, "unified")
        assert clusters.fetch(workload, "client", "http://web", clusters.control_plane_node(workload)) == "unified"
        limited = clusters.pod("limited", "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max")
        limited["spec"]["containers"][0]["resources"] = {"limits": {"memory": "64Mi", "cpu": "500m"}}
        workload.apply(limited)
        workload.wait(lambda: workload.get("Pod", "limited")["status"]["phase"] == "Succeeded", timeout=EMULATED)
        limits = workload.request("GET", f"{workload.path('Pod', 'limited')}/log")
        assert limits.split() == [str(64 << 20), "50000", "100000"]

        kube.delete("Cluster", "v2")
        wait_until(lambda: not kube.list("Cluster"), timeout=EMULATED, explain=computer.console)
        assert computer.run(groups) == "0"
