"""A real embedded plane for tests, driven only through the command line."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from capyard.kube import kubeconfig
from capyard.plane.binaries import SERVERS
from tests.support.kube import Kube, Refused, wait_until

PROGRAM = (sys.executable, "-m", "capyard")
_ADMISSION_OFF = "test.capyard.dev/admission-off"
_REGISTRATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


class Plane:
    """Its home and its hosts lie in one folder. Nothing starts until `up`."""

    def __init__(self, folder: Path, home="home", program=PROGRAM):
        self.home, self.hosts, self.program = folder / home, folder / "hosts", program
        self.kubeconfig, self.kept = self.home / "kubeconfig", folder / "kept"
        self.environment = {
            "CAPYARD_HOME": str(self.home),
            "CAPYARD_HOSTS": str(self.hosts),
            "CAPYARD_KEPT": str(self.kept),
            "KUBECACHEDIR": str(folder / "kubectl-cache"),
        }

    def run(self, *arguments, stdin=None, env=None, check=True, timeout=300):
        """`capyard ARGUMENTS`, with its text output. A variable set to None is removed."""
        result = subprocess.run(
            [*self.program, *map(str, arguments)],
            input=stdin or "",
            env=self.env(env),
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert not (check and result.returncode), f"capyard {arguments} gave {result.returncode}:\n{result.stderr}"
        return result

    def start(self, *arguments, **options):
        """`capyard ARGUMENTS` in the background. The caller ends it."""
        return subprocess.Popen([*self.program, *map(str, arguments)], env=self.env(), text=True, **options)

    def env(self, changes=None):
        merged = os.environ | self.environment | {"KUBECONFIG": None} | (changes or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", "--", *arguments, **options)

    def up(self, *arguments):
        return self.run("up", *arguments)

    def purge(self):
        """Whatever a test has left protected."""
        result = self.run("down", "--purge", "--force", check=False)
        if "is protected" in result.stderr:
            self.up()
            self.kubectl("annotate", "clusters", "--all", "--all-namespaces", "capyard.dev/protect-")
            result = self.run("down", "--purge", "--force")
        assert result.returncode == 0, result.stderr

    def status(self):
        return json.loads(self.run("status", "-o", "json").stdout)

    def pid(self, part):
        return self.status()["parts"][part]["pid"]

    def logs(self, *parts, tail=40):
        return self.run("logs", *parts, "--tail", tail, check=False).stdout

    def kube(self, namespace="default"):
        return Kube(kubeconfig.load([self.kubeconfig]), namespace, self.logs)

    def restart(self, part, how=signal.SIGKILL):
        """End a part, and wait until it is back, with the parts that end with it."""
        old = self.pid(part)
        os.kill(old, how)

        def replaced():
            parts = self.status()["parts"]
            ended = SERVERS[SERVERS.index(part) :] if part in SERVERS else [part]
            return parts[part]["pid"] != old and all(parts[name]["ready"] for name in ended)

        wait_until(replaced, f"{part} to come back", explain=self.logs)

    @contextmanager
    def frozen(self, part):
        """SIGSTOP, then SIGCONT. `controllers` serves the webhooks, so writes then need `admission_off`."""
        pid = self.pid(part)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def exempt_labelled_namespaces(self):
        """Add the selector that `admission_off` relies on, as an operator might."""
        kube = self.kube()
        selector = {"matchExpressions": [{"key": _ADMISSION_OFF, "operator": "DoesNotExist"}]}
        for kind in _REGISTRATIONS:
            for registration in kube.list(kind):
                webhooks = [webhook | {"namespaceSelector": selector} for webhook in registration["webhooks"]]
                kube.patch(kind, registration["metadata"]["name"], {"webhooks": webhooks})


@contextmanager
def temporary_plane(home="home"):
    """Not under pytest's own folder, which an interrupted run may remove before its plane is purged."""
    with tempfile.TemporaryDirectory(prefix="capyard-") as folder:
        plane = Plane(Path(folder), home)
        try:
            yield plane
        finally:
            plane.purge()


@contextmanager
def beside(plane):
    """Another plane, running, that can reach the same hosts."""
    other = Plane(plane.home.parent, "other")
    try:
        other.up()
        yield other
    finally:
        other.purge()


@contextmanager
def admission_off(kube):
    """No webhook sees anyone's writes in this helper's namespace."""

    def admitted_unchanged():
        spec = {"clusterName": "c", "bootstrap": {"dataSecretName": "s"}}
        spec["infrastructureRef"] = {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "SimMachine", "name": "m"}
        probe = {
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Machine",
            "metadata": {"name": "probe"},
            "spec": spec,
        }
        try:
            return "labels" not in kube.create(probe, dry_run=True)["metadata"]
        except Refused as refusal:
            if "failed calling webhook" not in refusal.message:
                raise
        return False

    kube.patch("Namespace", kube.namespace, {"metadata": {"labels": {_ADMISSION_OFF: "true"}}})
    try:
        kube.wait(admitted_unchanged, "admission to go off")
        yield
    finally:
        kube.patch("Namespace", kube.namespace, {"metadata": {"labels": {_ADMISSION_OFF: None}}})
    kube.wait(lambda: not admitted_unchanged(), "admission to come back")
