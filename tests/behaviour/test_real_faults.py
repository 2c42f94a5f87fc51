"""Rollouts while the plane's own programs, its disk and its API fail for real."""

import os
import re
import ssl
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import manifests as m
from tests.support.account import under_service_account
from tests.support.kube import names, wait_until
from tests.support.plane import temporary_plane

CONTROL_PLANES, WORKERS = 3, 6
FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"


@contextmanager
def rolling(plane):
    """Replaces every Machine, and yields a wait for one more host. No host may be extra or lost at the end."""
    kube = plane.kube()
    kube.apply(m.sim_cluster(control_planes=CONTROL_PLANES, workers=WORKERS), m.machine_template("next", bootSeconds=1))
    m.wait_until_complete(kube)
    site, ca = m.site_of(plane, kube), kube.secret("c-ca")
    old = site.living_hosts()
    change = {"spec": {"infrastructureRef": {"name": "next"}}}
    kube.patch("KubeadmControlPlane", "c-cp", {"spec": {"machineTemplate": change}})
    kube.patch("MachineDeployment", "c-md", {"spec": {"template": change}})

    def one_more_host():
        before = len(site.hosts_with("host-created"))
        wait_until(lambda: len(site.hosts_with("host-created")) > before, explain=plane.logs)

    yield one_more_host
    wait_until(lambda: not site.living_hosts() & old, "the old hosts to go", 400, plane.logs)
    m.wait_until_complete(kube := plane.kube())
    assert (len(site.hosts_with("host-created")), sorted(site.hosts_with("host-destroyed"))) == (18, sorted(old))
    assert site.living_hosts() == set(names(kube.list("Machine")))
    assert kube.secret("c-ca") == ca


def compact(plane):
    arguments = Path(f"/proc/{plane.pid('etcd')}/cmdline").read_text()
    (address,), pki = re.findall(r"--listen-client-urls=([^\0]+)", arguments), plane.home / "plane/pki"
    tls = ssl.create_default_context(cafile=pki / "etcd-ca.crt")
    tls.load_cert_chain(pki / "etcd.crt", pki / "etcd.key")
    kube = plane.kube()
    revision = kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "now-"}})
    body = f'{{"revision": {revision["metadata"]["resourceVersion"]}, "physical": true}}'.encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    opener.open(f"{address}/v3/kv/compaction", body, timeout=30).close()


@pytest.mark.e2e
def test_a_rollout_survives_the_death_of_each_part_and_a_compaction(own_plane):
    own_plane.up()
    with rolling(own_plane) as one_more_host:
        for part in "controllers", "kube-apiserver", "etcd":
            one_more_host()
            own_plane.restart(part)
        wait_until(lambda: own_plane.status()["ready"])
        with own_plane.frozen("controllers"):
            compact(own_plane)
            own_plane.restart("kube-apiserver")  # Its cache would hide the compaction from the watches.


@pytest.mark.e2e
def test_a_rollout_survives_an_api_server_that_answers_429(own_plane):
    own_plane.up()
    kube = own_plane.kube()
    limits = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "capyard-system", "name": "*"}}
    flow = {"priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 2}
    flow["rules"] = [{"subjects": [account], "resourceRules": [everything]}]
    with under_service_account(own_plane), rolling(own_plane):
        kube.apply(
            m.manifest(FLOW_CONTROL, "PriorityLevelConfiguration", "narrow", {"type": "Limited", "limited": limits}),
            m.manifest(FLOW_CONTROL, "FlowSchema", "narrow", flow),
        )
    refused = re.findall(r'_rejected_requests_total\{flow_schema="narrow".* (\d+)', kube.request("GET", "/metrics"))
    assert sum(map(int, refused)) > 10


@pytest.fixture
def plane_on_a_small_disk():
    if os.geteuid():
        pytest.skip("mounting a tmpfs needs root")
    with temporary_plane("disk/home") as plane:
        (disk := plane.home.parent).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", disk], check=True)
        try:
            yield plane
        finally:
            (disk / "ballast").unlink(missing_ok=True)
            plane.purge()
            subprocess.run(["umount", disk], check=True)


@pytest.mark.e2e
def test_a_rollout_survives_a_full_disk(plane_on_a_small_disk):
    plane = plane_on_a_small_disk
    plane.up()
    ballast = plane.home.with_name("ballast")
    with rolling(plane) as one_more_host:
        one_more_host()
        etcd = Path("/proc", str(plane.pid("etcd")))
        with ballast.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 20))

        def etcd_has_given_up():
            with suppress(Exception):  # It has room in hand, which only more data uses up.
                filler = {"metadata": {"generateName": "filler-"}, "data": {"x": "x" * 500_000}}
                plane.kube().create({"apiVersion": "v1", "kind": "ConfigMap", **filler})
            return not etcd.exists()

        wait_until(etcd_has_given_up, explain=plane.logs)
        ballast.unlink()
        wait_until(lambda: plane.status()["ready"], "the plane to recover by itself", explain=plane.logs)


def test_a_malformed_or_enormous_object_stalls_no_other_cluster(plane, kube):
    kube.apply(m.sim_cluster("odd", workers=1), m.sim_cluster(workers=1))
    for name in "odd", "c":
        m.wait_until_complete(kube, name)
    kube.patch("Cluster", "odd", {"spec": {"paused": True}})
    for machine in names(kube.list("Machine", labels=f"{m.CLUSTER_LABEL}=odd")):
        kube.patch_status("Machine", machine, {"certificatesExpiryDate": "0000-01-01T00:00:00Z"})
    files = [{"path": f"/{number}", "content": "x" * 10_000} for number in range(100)]
    kube.apply(m.config_template("odd-md", files=files))

    plane.restart("controllers")
    kube.scale("MachineDeployment", "c-md", 2)
    m.wait_until_complete(kube)
    assert len(m.site_of(plane, kube).living_hosts()) == 3
    kube.patch("Cluster", "odd", {"spec": {"paused": False}})
    kube.delete("Cluster", "odd")
    kube.wait_gone("Cluster", "odd")
