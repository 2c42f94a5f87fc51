"""In-place updates on a real plane: with upstream's test extension, and handed to upstream's controllers and back."""

import asyncio
import base64
import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from capyard.api import in_place, keys
from capyard.extensions import hooks, server
from capyard.kube import pki, yaml
from capyard.kube.patches import merge_patch
from capyard.plane.ports import free_ports
from tests.support import bootstrap, extensions
from tests.support import manifests as m
from tests.support.bare import running
from tests.support.in_place import FILES, NEXT, NO_SURGE, ONE_AT_A_TIME, Updater, cluster, name_of
from tests.support.kube import condition, is_true, names
from tests.support.plane import Plane
from tests.support.upstream import MANAGERS, dev_cluster, wait_until_running

pytestmark = pytest.mark.e2e


def extension_config(folder):
    """Writes a certificate into the folder. Returns a free port, and the ExtensionConfig for it."""
    ca, (port,) = bootstrap.authority(), free_ports(1)
    pair = pki.issue(ca, "extension", usages=["server"], sans=["127.0.0.1"])
    (folder / "tls.crt").write_bytes(pair.cert)
    (folder / "tls.key").write_bytes(pair.key)
    client = {"url": f"https://127.0.0.1:{port}", "caBundle": base64.b64encode(ca.cert).decode()}
    return port, extensions.manifest("updater", clientConfig=client)


def change_the_files(kube):
    kube.apply(m.config_template("new", files=FILES))
    kube.patch("KubeadmControlPlane", "c-cp", {"spec": {"kubeadmConfigSpec": {"files": FILES}}})
    template = {"spec": {"bootstrap": {"configRef": {"name": "new"}}}}
    kube.patch("MachineDeployment", "c-md", {"spec": {"template": template}})


def assert_the_plan_keeps_every_host(plane, machines):
    edits = {"KubeadmControlPlane": {"version": NEXT}, "MachineDeployment": {"template": {"spec": {"version": NEXT}}}}
    objects = [merge_patch(each, {"spec": edits[each["kind"]]}) for each in cluster() if each["kind"] in edits]
    plan = json.loads(plane.run("plan", "-f", "-", "-o", "json", stdin=yaml.dump_all(objects)).stdout)
    assert plan["summary"] == {"create": 0, "replace": 0, "delete": 0, "update": 5}, plan
    assert sorted(name for change in plan["changes"] for name in change["machines"]) == machines
    assert all(reason["new"] == NEXT for change in plan["changes"] for reason in change["reasons"])


def pending(kube):
    return {
        name_of(each) for each in kube.list("Machine") if keys.PENDING_HOOKS in each["metadata"].get("annotations", {})
    }


def wait_until_updated(kube, machines):
    def is_done():
        found = kube.list("Machine")
        has_files = all(each["spec"].get("files") == FILES for each in kube.list("KubeadmConfig"))
        return has_files and all(is_true(each, "UpToDate") and is_true(each, "Ready") for each in found)

    kube.wait(lambda: is_done() and not pending(kube) and len(kube.list("MachineSet")) == 1, timeout=200)
    assert names(kube.list("Machine")) == machines
    for kind in ("Machine", "KubeadmConfig"):
        assert not any(in_place.IN_PROGRESS in each["metadata"].get("annotations", {}) for each in kube.list(kind))


def test_upstreams_test_extension_updates_a_control_plane_and_workers(upstream_programs, own_plane, tmp_path):
    """It reads only the development provider's kinds."""
    own_plane.up()
    kube, (port, config) = own_plane.kube(), extension_config(tmp_path)
    specs = {"KubeadmControlPlane": NO_SURGE, "MachineDeployment": ONE_AT_A_TIME}
    objects = [merge_patch(x, {"spec": specs[x["kind"]]}) if x["kind"] in specs else x for x in dev_cluster("c", 3, 2)]
    program = Path(os.environ["CAPYARD_TEST_UPSTREAM"], "extension")
    flags = [f"--webhook-port={port}", f"--webhook-cert-dir={tmp_path}", "--health-addr=0", "--diagnostics-address=0"]
    with (
        upstream_programs.managers(["dev"], own_plane.kubeconfig),
        (tmp_path / "extension.log").open("w") as log,
        subprocess.Popen([program, *flags], env={"KUBECONFIG": own_plane.kubeconfig}, stderr=log) as extension,
    ):
        try:
            kube.wait(lambda: kube.apply(objects, config))
            wait_until_running(kube, 5)
            kube.wait_for("ExtensionConfig", "updater", "Discovered", timeout=90)
            machines = names(kube.list("Machine"))
            change_the_files(kube)
            name = min(kube.wait(lambda: pending(kube)))
            kube.wait(lambda: "Extension is updating" in condition(kube.get("Machine", name), "Updating")["message"])
            wait_until_updated(kube, machines)
        finally:
            extension.kill()


class Gated(Updater):
    """Finishes the updates of the Machines that the test has released."""

    def __init__(self):
        super().__init__(hosts=None)
        self.released = set()

    async def update(self, request):
        self.requests.append(request)
        is_done = request.desired.machine.name in self.released
        return None if is_done else hooks.RetryResponse(retry_after_seconds=1)


@contextmanager
def serving(extension, port, folder):
    context, done = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), threading.Event()
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    listener = socket.create_server(("127.0.0.1", port))

    async def serve():
        async with server.serving(extension, listener, lambda: context):
            await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_upstream_finishes_our_updates_and_we_finish_its(upstream_programs, own_plane, tmp_path):
    own_plane.up()
    ours, updater, (port, config) = own_plane.kube(), Gated(), extension_config(tmp_path)
    flags = ("--gates", "ReconcilerRateLimiting=false,RuntimeSDK=true,InPlaceUpdates=true")
    with serving(updater.extension, port, tmp_path):
        ours.apply(cluster(), config)
        m.wait_until_complete(ours)
        machines, site = names(ours.list("Machine")), m.site_of(own_plane, ours)
        assert_the_plan_keeps_every_host(own_plane, machines)
        assert not updater.requests
        change_the_files(ours)
        ours.wait(lambda: len(pending(ours)) == 2)
        begun_by_us = pending(ours)

        with upstream_programs.managers(MANAGERS[:-1], flags=flags) as upstream:
            theirs, user = upstream.kube(), Plane(own_plane.hosts.parent, "user")
            upstream.run("install", "--only", "sim")
            theirs.apply(config)
            theirs.wait_for("ExtensionConfig", "updater", "Discovered")
            with running(user, tmp_path / "sim.log", "--only", "sim", "--kubeconfig", upstream.kubeconfig):
                upstream_programs.clusterctl(own_plane.kubeconfig, "move", "--to-kubeconfig", upstream.kubeconfig)
                updater.released |= begun_by_us
                theirs.wait(lambda: len(pending(theirs) - begun_by_us) == 2, timeout=120)
                assert not pending(theirs) & begun_by_us
                upstream_programs.clusterctl(upstream.kubeconfig, "move", "--to-kubeconfig", own_plane.kubeconfig)

        updater.released |= set(machines)
        wait_until_updated(ours, machines)
    assert {each.desired.machine.name for each in updater.requests} == set(machines)
    assert (len(site.hosts_with("host-created")), site.hosts_with("host-destroyed")) == (5, [])
