"""A management cluster run by upstream's controllers, with its development provider's in-memory hosts.

    from tests.support.upstream import dev_cluster

    @pytest.mark.e2e
    def test_something(upstream):
        kube = upstream.kube()
        kube.apply(dev_cluster("c", workers=2))
        wait_until_running(kube, machines=3)
        upstream.run("doctor")

Upstream's managers listen on every interface, so they get a network namespace with no route out. The test's thread
enters it too, with every process that it starts: the shared `plane` is out of reach meanwhile, but a plane of the
test's own is not, if `own_plane` comes after `upstream` among its arguments.
"""

import asyncio
import ctypes
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from capyard.kube import kubeconfig
from capyard.plane import binaries
from tests.support import manifests
from tests.support.kube import Kube, is_true, wait_until
from tests.support.plane import Plane

DEV = "infrastructure.cluster.x-k8s.io/v1beta2"
MANAGERS = ("core", "bootstrap", "controlplane", "dev")
_TOOL = Path(__file__).parents[3] / "shared/tools/upstream.py"
_KUBE_PROGRAMS = (*binaries.SERVERS, binaries.KUBECTL)
UNTHROTTLED = ("--gates", "ReconcilerRateLimiting=false")


class Upstream:
    def __init__(self, folder):
        self.kubeconfig = folder / "state/kubeconfig"
        self._folder = folder
        self._user = Plane(folder)

    def kube(self, namespace="default"):
        return Kube(kubeconfig.load([self.kubeconfig]), namespace, self.logs)

    def run(self, *arguments, **options):
        """`capyard ARGUMENTS`, aimed at this management cluster. Takes what `Plane.run` takes."""
        return self._user.run(*arguments, env={"KUBECONFIG": self.kubeconfig} | options.pop("env", {}), **options)

    def start(self, *arguments, **options):
        """The same in the background. The caller ends it."""
        return self._user.start(*arguments, "--kubeconfig", self.kubeconfig, **options)

    def logs(self, tail=10):
        files = (self._folder / f"state/{name}.log" for name in MANAGERS)
        return "\n".join(
            line[:300] for file in files if file.exists() for line in file.read_text().splitlines()[-tail:]
        )

    def pids(self):
        return json.loads((self._folder / "state/pids.json").read_text())

    def restart_managers(self):
        """All but the development provider, whose memory holds the hosts."""
        before = self.pids()
        os.kill(before["launcher"], signal.SIGUSR1)
        wait_until(lambda: self.pids() != before, "the managers to restart", explain=self.logs)


class Programs:
    """Upstream's programs, for a test that starts them itself."""

    def __init__(self, folder):
        self._folder = folder

    def managers(self, only=MANAGERS, kubeconfig=None, flags=UNTHROTTLED):
        """A context manager. Without a kubeconfig they get a plane of their own, which ends with them."""
        target = ["--kubeconfig", kubeconfig] if kubeconfig else []
        return _started(self._folder, *flags, "--only", ",".join(only), *target)

    def clusterctl(self, kubeconfig, *arguments):
        command = [self._folder / "clusterctl", *arguments, *(["--kubeconfig", kubeconfig] if kubeconfig else [])]
        environment = os.environ | {"CLUSTERCTL_DISABLE_VERSIONCHECK": "true"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def upstream(upstream_programs):
    with upstream_programs.managers() as started:
        yield started


@pytest.fixture
def upstream_programs(shared_data):
    """Skips unless `$CAPYARD_TEST_UPSTREAM` names the folder of upstream's programs, with its source in `../src`."""
    if not (folder := os.environ.get("CAPYARD_TEST_UPSTREAM")):
        pytest.skip("CAPYARD_TEST_UPSTREAM does not name a folder of upstream's programs")
    if os.geteuid():
        pytest.skip("a network namespace for upstream's managers needs root")
    with sealed(Path(folder)) as programs:
        yield programs


@contextmanager
def sealed(folder):
    asyncio.run(binaries.obtain(_KUBE_PROGRAMS, ""))
    with sealed_network():
        yield Programs(folder)


def dev_cluster(name="c", control_planes=1, workers=2):
    """What `sim_cluster` gives, on the development provider, with hosts that boot at once."""
    return on_dev(manifests.sim_cluster(name, control_planes, workers))


def on_dev(for_sim):
    """The same manifests for the development provider."""
    objects = json.loads(json.dumps(for_sim).replace('"Sim', '"Dev').replace(manifests.SIM, DEV))
    at_once = {"provisioning": {"startupDuration": "0s", "startupJitter": "0"}}
    for obj in objects:
        if obj["kind"] == "DevCluster":
            obj["spec"] = {"backend": {"inMemory": {}}}
            obj["metadata"]["annotations"] = {"example.com/any": ""}  # With none, the provider panics.
        elif obj["kind"] == "DevClusterTemplate":
            obj["spec"] = {"template": {"spec": {"backend": {"inMemory": {}}}}}
        elif obj["kind"] == "DevMachineTemplate":
            backend = {"inMemory": dict.fromkeys(("vm", "node", "apiServer", "etcd"), at_once)}
            obj["spec"] = {"template": {"spec": {"backend": backend}}}
    return objects


def wait_until_running(kube, machines, timeout=150):
    def running():
        found = kube.list("Machine")
        return len(found) == machines and all(m["status"]["nodeRef"] and is_true(m, "Ready") for m in found)

    kube.wait(running, f"{machines} Machines to be Ready", timeout)


@contextmanager
def sealed_network():
    name = f"capyard-upstream-{secrets.token_hex(3)}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
        with Path("/proc/thread-self/ns/net").open() as outside, Path("/run/netns", name).open() as inside:
            _enter(inside)
            try:
                yield
            finally:
                _enter(outside)
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


def _enter(network):
    if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")


@contextmanager
def _started(programs, *flags):
    with tempfile.TemporaryDirectory(prefix="capyard-upstream-") as name:
        folder = Path(name)
        (folder / "bin").mkdir()
        for program in _KUBE_PROGRAMS:
            (folder / "bin" / program).symlink_to(binaries.path_of(program, ""))
        command = [sys.executable, _TOOL, programs.parent / "src", programs, folder / "bin", folder / "state"]
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as launcher:
            started = Upstream(folder)
            try:
                assert launcher.stdout.readline(), f"Upstream did not start.\n{started.logs()}"
                yield started
            finally:
                launcher.terminate()
