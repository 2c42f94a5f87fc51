"""Several `capyard run` against one cluster: standbys, shards, and what they tell an operator."""

import json
import signal
import ssl
import time
import urllib.request
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from capyard.plane.ports import free_ports
from tests.support import manifests as m
from tests.support.bare import running
from tests.support.kube import names
from tests.support.objects import having
from tests.support.plane import Plane
from tests.support.relay import relayed

FILTER = "cluster.x-k8s.io/watch-filter"


class Fleet:
    def __init__(self, bare, folder, stack):
        self.user, self.kube, self.target = Plane(folder), bare.kube(), ("--kubeconfig", bare.kubeconfig)
        self._folder, self._stack = folder, stack
        self.user.run("install", "--only", "controllers,sim", *self.target)
        self.start("sim", only="sim")

    def start(self, name, *flags, only="controllers"):
        return self._stack.enter_context(running(self.user, self._folder / name, "--only", only, *self.target, *flags))

    def start_relayed(self, name):
        """Returns the process, and the relay through which its requests go."""
        relay = self._stack.enter_context(relayed(self.kube.config, self._folder / f"{name}.kubeconfig"))
        flags = "--only", "controllers", "--kubeconfig", relay.kubeconfig
        return self._stack.enter_context(running(self.user, self._folder / name, *flags)), relay

    def log(self, name):
        return (self._folder / name).read_text()

    def refusal(self, *flags):
        result = self.user.run("run", "--only", "controllers", *self.target, *flags, check=False)
        assert result.returncode == 1
        return result.stderr

    def holder(self):
        lease = self.kube.get("Lease", "capyard-controllers", "capyard-system")
        return int(lease["spec"].get("holderIdentity", "_0").rpartition("_")[2])


@pytest.fixture
def fleet(bare, tmp_path):
    with ExitStack() as stack:
        yield Fleet(bare, tmp_path, stack)


def fetch(url):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    )
    with opener.open(url, timeout=30) as answer:
        return answer.read().decode()


def samples(port, name, **labels):
    families = text_string_to_metric_families(fetch(f"http://127.0.0.1:{port}/metrics"))
    found = (each for family in families for each in family.samples if each.name == name)
    return [each.value for each in found if labels.items() <= each.labels.items()]


def roll(fleet, workers, interrupt):
    """Replaces every worker, with `interrupt` called once the first new host is there."""
    kube, site = fleet.kube, m.site_of(fleet.user, fleet.kube)
    before = len(site.hosts_with("host-created"))
    (template,) = kube.apply(m.machine_template(f"after-{before}"))
    change = {"infrastructureRef": {"name": template["metadata"]["name"]}}
    kube.patch("MachineDeployment", "c-md", {"spec": {"template": {"spec": change}}})
    kube.wait(lambda: len(site.hosts_with("host-created")) > before)
    interrupt()
    kube.wait(lambda: len(site.hosts_with("host-destroyed")) >= before - 1, timeout=240)
    m.wait_until_complete(kube)
    assert len(site.hosts_with("host-created")) == before + workers
    assert site.living_hosts() == set(names(kube.list("Machine")))


def are_all_fenced_off(answers):
    return {(status, "no longer leads" in text) for status, text in answers} == {(403, True)}


def test_a_frozen_leaders_late_request_brings_back_no_machine(fleet):
    kube, (leader, relay) = fleet.kube, fleet.start_relayed("leader")
    kube.apply(m.sim_cluster(workers=0))
    m.wait_until_complete(kube)
    fleet.start("successor")
    site, before = m.site_of(fleet.user, kube), names(kube.list("Machine"))

    relay.hold("^(PATCH|POST) .*/machines(/c-md[^/]*)?$")
    kube.scale("MachineDeployment", "c-md", 1)
    kube.wait(lambda: relay.held, "the leader to ask for a Machine")
    leader.send_signal(signal.SIGSTOP)
    kube.wait(lambda: len(site.hosts_with("host-created")) == 2, "the successor to make it", 180)
    kube.scale("MachineDeployment", "c-md", 0)
    kube.wait(lambda: names(kube.list("Machine")) == before)

    answers = relay.release()
    assert names(kube.list("Machine")) == before
    assert are_all_fenced_off(answers)
    leader.send_signal(signal.SIGCONT)
    kube.wait(lambda: "Standing by" in fleet.log("leader"))
    assert (len(site.hosts_with("host-created")), site.living_hosts()) == (2, set(before))


@pytest.mark.e2e
def test_the_standby_finishes_a_rollout_whether_the_leader_is_killed_frozen_or_stopped(fleet):
    first, (second, relay) = fleet.start("first"), fleet.start_relayed("second")
    fleet.kube.apply(m.sim_cluster(workers=4))
    m.wait_until_complete(fleet.kube)
    assert (fleet.holder(), "create Machine" in fleet.log("second")) == (first.pid, False)

    roll(fleet, 4, lambda: (first.kill(), first.wait()))
    assert fleet.holder() == second.pid

    third = fleet.start("third")

    def freeze_until_the_other_works():
        relay.hold("^POST .*/events$")  # Unlike most writes, these have no precondition that could stop them.
        fleet.kube.wait(lambda: relay.held)
        second.send_signal(signal.SIGSTOP)
        fleet.kube.wait(lambda: "create Machine" in fleet.log("third"), timeout=180)
        assert are_all_fenced_off(relay.release())
        second.send_signal(signal.SIGCONT)

    roll(fleet, 4, freeze_until_the_other_works)
    assert (fleet.holder(), "Lost the Lease" in fleet.log("second")) == (third.pid, True)

    def stop():
        third.terminate()
        assert third.wait() == 0
        assert fleet.holder() != third.pid

    roll(fleet, 4, stop)
    assert fleet.holder() == second.pid


@pytest.mark.e2e
def test_every_replica_answers_and_the_leader_reports_on_the_fleet(fleet):
    kube, (one, other, hooks) = fleet.kube, free_ports(3)
    leader = fleet.start("leader", "--diagnostics-listen", f"127.0.0.1:{one}", "--log-format", "json")
    fleet.start("standby", "--diagnostics-listen", f"127.0.0.1:{other}", "--webhook-listen", f"127.0.0.1:{hooks}")
    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)

    for port in (one, other):
        assert [fetch(f"http://127.0.0.1:{port}/{path}") for path in ("healthz", "readyz")] == ["ok\n"] * 2
    assert fetch(f"https://127.0.0.1:{hooks}/healthz") == "ok"
    assert [samples(port, "capyard_leader", duty="controllers") for port in (one, other)] == [[1], [0]]
    assert [samples(port, "capyard_cluster_held", cluster="c") for port in (one, other)] == [[0], []]
    assert samples(one, "capyard_reconciles_total", controller="machine-controller", result="success")[0] > 1
    assert samples(one, "capyard_api_requests_total", cluster="workload", method="PATCH", code="200")[0] > 1
    assert len(samples(one, "capyard_queue_depth", duty="controllers")) == 1
    (expiry,) = samples(one, "capyard_certificate_expiry_timestamp_seconds", purpose="kubeconfig", cluster="c")
    assert (expiry - time.time()) / 86400 == pytest.approx(365, abs=1)

    steps = [line for line in map(json.loads, fleet.log("leader").splitlines()) if "step" in line]
    assert all(step["reason"] for step in steps)
    assert any((step["kind"], step["cluster"]) == ("MachineSet", "c") and "create" in step["reason"] for step in steps)

    kube.delete("Secret", "c-ca")
    kube.wait(lambda: samples(one, "capyard_cluster_held", cluster="c") == [1])

    leader.terminate()
    kube.wait(lambda: samples(other, "capyard_cluster_held", cluster="c") == [1])
    kube.wait(lambda: kube.create(m.deployment(name="more"), dry_run=True), "the standby's webhooks to be called")
    assert names(kube.list("Provider", namespace="")) == ["bootstrap-kubeadm", "cluster-api", "control-plane-kubeadm"]


@pytest.mark.e2e
def test_shards_split_a_fleet_and_may_not_overlap(fleet, bare):
    fleet.start("red", "-n", "default", "--watch-filter", "red")
    fleet.start("east", "--namespace", "east")
    assert "overlaps with every cluster" in fleet.refusal()
    kube, east = fleet.kube, bare.kube("east")
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "east"}})
    for name in ("blue", "red"):
        objects = m.sim_cluster(name, workers=1)
        kube.apply([having(each, labels={FILTER: name}) if each["kind"] == "Cluster" else each for each in objects])
    east.apply(m.sim_cluster("e", workers=1))
    m.wait_until_complete(east, "e")
    kube.wait_for("Cluster", "red", "Available")

    assert {each["spec"]["clusterName"] for each in kube.list("Machine")} == {"red"}
    assert "finalizers" not in kube.get("MachineDeployment", "blue-md")["metadata"]
    assert ("east/" in fleet.log("red"), "default/" in fleet.log("east")) == (False, False)

    kube.patch("Cluster", "blue", {"metadata": {"labels": {FILTER: "red"}}})
    m.wait_until_complete(kube, "blue")


@pytest.mark.e2e
def test_the_controllers_refuse_to_run_beside_upstreams(fleet):
    kube = fleet.kube
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "capi-0", "leaseDurationSeconds": 3600, "renewTime": renewed}
    kube.create(m.manifest("coordination.k8s.io/v1", "Lease", "controller-leader-election-capi", spec))
    assert "which capi-0 holds" in fleet.refusal()
    kube.patch("Lease", "controller-leader-election-capi", {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})

    labels = {"cluster.x-k8s.io/provider": "bootstrap-kubeadm"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "none"}]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}
    kube.create(m.manifest("apps/v1", "Deployment", "capi", spec, labels=labels))
    assert "Deployment default/capi" in fleet.refusal()

    kube.scale("Deployment", "capi", 0)
    fleet.start("ours")
