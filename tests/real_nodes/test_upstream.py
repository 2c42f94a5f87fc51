"""One real cluster, handed back and forth between upstream's controllers and ours."""

import asyncio
import subprocess
from contextlib import ExitStack

import pytest

from capyard.providers.local import processes
from capyard.providers.local.image import releases
from capyard.providers.local.provider import Local
from tests.real_nodes import clusters
from tests.real_nodes.clusters import SLOW
from tests.real_nodes.traces import first_process
from tests.support.bare import running
from tests.support.kube import names
from tests.support.plane import Plane
from tests.support.upstream import MANAGERS

pytestmark = [pytest.mark.real_nodes, pytest.mark.e2e, pytest.mark.timeout(3000)]

CORE = MANAGERS[:-1]
REGISTERED = {
    "MutatingWebhookConfiguration": ("capyard-defaults", "capyard-guards"),
    "ValidatingWebhookConfiguration": ("capyard-validation", "capyard-guards"),
}


@pytest.fixture
def node_image():
    """Built while there is still a network."""
    subprocess.run(processes.helper("image.build", releases.DEFAULT), check=True)


@pytest.fixture
def hosts(own_plane, monkeypatch):
    yield own_plane.hosts
    monkeypatch.setenv("CAPYARD_HOSTS", str(own_plane.hosts))
    for site in own_plane.hosts.glob("local/*/site.json"):
        asyncio.run(Local().destroy_site(site.parent.name))


def test_moves_a_takeover_and_the_way_back_replace_no_host(node_image, upstream_programs, own_plane, hosts, tmp_path):
    user, seen = Plane(hosts.parent, "user"), {}

    def manages(kube, workers):
        """It adds a worker to the hosts that there were."""
        kube.wait(lambda: kube.scale("MachineDeployment", "real-workers", workers))
        nodes = names(clusters.ready_nodes(kube, "real", 1 + workers))
        kube.wait_for("KubeadmControlPlane", "real-control-plane", "EtcdClusterHealthy", timeout=300)
        assert sorted(path.name for path in hosts.glob("local/*/machines/*")) == nodes
        now = {name: first_process(hosts, name) for name in nodes}
        assert seen.items() <= now.items()
        seen.update(now)

    # The development provider is there only to give the plane a life of its own.
    with upstream_programs.managers(["dev"]) as plane:
        theirs, target = plane.kube(), ("--kubeconfig", plane.kubeconfig)
        user.run("install", "--only", "local", *target)
        with ExitStack() as local:
            with upstream_programs.managers(CORE, plane.kubeconfig):
                local.enter_context(running(user, tmp_path / "local.log", "--only", "local", *target))
                theirs.wait(lambda: theirs.apply(*clusters.cluster("real", workers=0).values()))
                manages(theirs, 1)
                refused = user.run("run", "--only", "controllers", *target, check=False)
                assert (refused.returncode, "clusterctl delete" in refused.stderr) == (1, True)

                own_plane.up()
                user.run("move", *target, "--to-kubeconfig", own_plane.kubeconfig, "--timeout", "4m", timeout=SLOW)
                own_plane.kube().wait_for("Cluster", "real", "Held", "False")
                manages(own_plane.kube(), 2)
                own_plane.run("move", "--to-kubeconfig", plane.kubeconfig, "--timeout", "4m", timeout=SLOW)
                own_plane.run("down")
                manages(theirs, 2)

            roles = ("--core", "cluster-api", "--bootstrap", "kubeadm", "--control-plane", "kubeadm")
            upstream_programs.clusterctl(plane.kubeconfig, "delete", *roles)
            user.run("install", "--only", "controllers", *target)
            with running(user, tmp_path / "run.log", "--only", "controllers", *target):
                theirs.wait_for("Cluster", "real", "Held", "False")
                manages(theirs, 3)

            for kind, registered in REGISTERED.items():
                for name in registered:
                    theirs.delete(kind, name)
            with upstream_programs.managers(CORE, plane.kubeconfig):
                manages(theirs, 4)
                theirs.delete("Cluster", "real")
                theirs.wait_gone("Cluster", "real", timeout=SLOW)
    assert list(hosts.glob("local/*")) == []
