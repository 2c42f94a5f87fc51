"""The running plane: who may talk to it, what it says of itself, and what its garbage collector knows."""

import json
import re
import ssl
import stat
from dataclasses import replace
from pathlib import Path

import pytest

from capyard.kube import kubeconfig
from tests.support import manifests
from tests.support.bare import running
from tests.support.kube import Kube, Refused


def listening(pid):
    """The addresses, in /proc's hexadecimal, and ports on which a process accepts TCP connections."""
    sockets = {str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.exists()}
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    ends = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return [(address, int(port, 16)) for address, port in ends]


def status_code(config, port, path, identity):
    """None if the server ends the handshake."""
    client = Kube(replace(config, server=f"https://127.0.0.1:{port}", identity=identity, verify=False))
    try:
        client.request("GET", path)
    except Refused as refusal:
        return refusal.code
    except (ssl.SSLError, ConnectionError):
        return None
    return 200


@pytest.mark.parametrize(
    ("part", "path", "anonymous", "as_admin"),
    [
        ("etcd", "/health", None, None),
        ("kube-apiserver", "/readyz", 401, 200),
        ("kube-controller-manager", "/healthz", 403, 200),
        ("controllers", "/healthz", 401, None),
    ],
)
def test_a_part_listens_on_loopback_alone_and_only_to_its_own_clients(plane, part, path, anonymous, as_admin):
    config, ends = kubeconfig.load([plane.kubeconfig]), listening(plane.pid(part))
    assert {address for address, _ in ends} == {"0100007F"}
    for _, port in ends:
        assert [status_code(config, port, path, who) for who in (None, config.identity)] == [anonymous, as_admin]


def test_nobody_else_can_read_the_state(plane):
    files = [path for path in (plane.home, *plane.home.rglob("*")) if "partial" not in path.name]
    assert [path for path in files if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    # etcd writes its first snapshot only after thousands of changes.
    assert "Umask:\t0077" in Path(f"/proc/{plane.pid('etcd')}/status").read_text()


def test_the_logs_hold_no_private_key(plane):
    logs = "".join(path.read_text() for path in plane.home.glob("plane/logs/*"))
    assert "Ready: controllers" in logs
    assert not re.search("PRIVATE KEY|LS0tLS1CRUdJTi", logs)


def test_up_leaves_a_running_plane_as_it_is(plane):
    before = plane.status()
    plane.up()
    after = plane.status()
    assert after["ready"]
    assert (after["pid"], after["parts"]["controllers"]) == (before["pid"], before["parts"]["controllers"])


def test_a_part_that_hangs_is_not_ready(plane):
    with plane.frozen("sim"), plane.frozen("kube-controller-manager"):
        status = plane.status()
    assert not status["ready"]
    assert {name for name, part in status["parts"].items() if not part["ready"]} >= {"sim", "kube-controller-manager"}
    assert plane.status()["parts"]["sim"] == status["parts"]["sim"] | {"ready": True}


def test_the_collector_is_shown_a_kind_that_is_added_later(plane, kube):
    collector = plane.pid("kube-controller-manager")
    kube.apply("""
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: latecomers.plane.test}
        spec:
          group: plane.test
          scope: Namespaced
          names: {kind: Latecomer, plural: latecomers}
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
    """)
    dead = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "00000000-0000-0000-0000-000000000000"}
    orphan = {"apiVersion": "plane.test/v1", "kind": "Latecomer", "metadata": {"name": "x", "ownerReferences": [dead]}}
    kube.wait(lambda: kube.create(orphan))

    kube.wait(lambda: plane.pid("kube-controller-manager") != collector)
    kube.wait_gone("Latecomer", "x")


def test_a_second_run_stands_by_and_leaves_the_webhooks_to_the_first(plane, kube, tmp_path):
    registered = kube.list("MutatingWebhookConfiguration")
    with running(plane, log := tmp_path / "log", "--only", "controllers"):
        assert (log.read_text().count("Standing by"), "Holding" in log.read_text()) == (2, False)
    assert kube.list("MutatingWebhookConfiguration") == registered
    stored = kube.create(manifests.deployment(version="1.34.3"), dry_run=True)
    assert stored["spec"]["template"]["spec"]["version"] == "v1.34.3"


def test_kubectl_reaches_the_plane_unless_its_own_flag_says_otherwise(plane, tmp_path):
    assert plane.kubectl("get", "namespace/default", "-o", "name").stdout == "namespace/default\n"
    assert plane.kubectl("get", "namespace/absent", check=False).returncode == 1
    assert "Usage:\n  kubectl" in plane.kubectl("--help").stdout
    other = tmp_path / "other"
    other.write_text(json.dumps({"current-context": "other"}))
    assert plane.kubectl("config", "current-context", "--kubeconfig", other).stdout == "other\n"
    assert plane.kubectl("config", "current-context", env={"KUBECONFIG": other}).stdout == "other\n"
