"""The model alone: no socket, no disk, and a clock that the test moves."""

import base64
import gzip
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest

from capyard.fakeapi import kinds
from capyard.fakeapi.conditions import condition_status, is_ready
from capyard.fakeapi.rest import Rest
from capyard.fakeapi.store import key_of
from capyard.kube import pki, yaml
from capyard.kube.api import ApiError
from capyard.kube.objects import Key, dig
from capyard.providers.api import HostRequest, HostState
from capyard.providers.sim.model.cluster import Cluster, Commit, Facts
from capyard.providers.sim.model.etcd import EtcdError
from capyard.providers.sim.specs import HostSpec
from tests.support.sim import authority, init_data, join_data, token_secret

PORT = 20000
START = datetime(2030, 1, 1, tzinfo=UTC)
BACKUP = Path(__file__).parents[4] / "shared/data/backups/clusterctl"


class World:
    def __init__(self, *hosts, **init):
        self.cluster = Cluster(Facts(id="s", cluster="default/c", port=PORT), START)
        self.rest = Rest(self.cluster.store)
        self.records = [self.cluster.snapshot()]
        for name in hosts:
            self.boot(name, None if self.cluster.hosts else init_data(PORT, **init))
            if len(self.cluster.hosts) == 1:
                self.create(kinds.SECRET, token_secret())

    def commit(self):
        self.records.append(self.cluster.commit())

    def boot(self, name, data=None, version="v1.34.1", zone="", **spec):
        control_plane = name.startswith("cp")
        data = data or join_data(PORT, control_plane=control_plane)
        request = HostRequest(name, HostSpec(**spec), f"sim://s/{name}", control_plane, version, zone, data)
        self.cluster.create_host(request)
        self.commit()
        return self.cluster.report(name)

    def do(self, operation, *arguments):
        try:
            return operation(*arguments)
        finally:
            self.commit()

    def create(self, kind, body):
        return self.do(self.rest.create, kind, body["metadata"].get("namespace", "default"), body)

    def get(self, kind, name, namespace=""):
        return self.cluster.store.get(kind, Key(namespace, name))

    def pods(self, namespace="default"):
        return [pod for pod in self.cluster.store.all(kinds.POD) if key_of(pod).namespace == namespace]

    def events(self, *wanted):
        return [(e.event, e.host) for record in self.records for e in record.entries if e.event in wanted]

    def member(self, name):
        return next(member for member in self.cluster.etcd.members if member.name == name)

    def configure(self, **fields):
        key = Key("kube-system", "kubeadm-config")
        stored = yaml.load(self.rest.get(kinds.CONFIG_MAP, key)["data"]["ClusterConfiguration"].encode(), "stored")
        patch = {"data": {"ClusterConfiguration": yaml.dump(stored | fields)}}
        self.do(self.rest.patch, kinds.CONFIG_MAP, key, patch, "merge")


def deployment(replicas, name="web"):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    return {"metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}}


def budget(**spec):
    return {"metadata": {"name": "keep"}, "spec": {"selector": {"matchLabels": {"app": "web"}}, **spec}}


def test_init_makes_a_ready_node_its_static_pods_and_the_add_ons():
    world = World("cp0")
    node = world.get(kinds.NODE, "cp0")
    assert is_ready(node)
    assert node["spec"] == {
        "providerID": "sim://s/cp0",
        "taints": [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}],
    }
    images = sorted(pod["spec"]["containers"][0]["image"] for pod in world.pods("kube-system") if is_ready(pod))
    assert [image.removeprefix("registry.k8s.io/") for image in images] == [
        *["coredns/coredns:v1.12.1"] * 2,
        "etcd:3.6.4-0",
        *(f"kube-{name}:v1.34.1" for name in ("apiserver", "controller-manager", "proxy", "scheduler")),
    ]
    assert world.get(kinds.CONFIG_MAP, "cluster-info", "kube-public")
    assert world.cluster.etcd.leader == world.member("cp0").id


@pytest.mark.parametrize(
    ("skipped", "proxy", "dns"),
    [("addon/kube-proxy", False, True), ("addon/coredns", True, False), ("addon", False, False)],
)
def test_init_skips_phases(skipped, proxy, dns):
    world = World("cp0", init={"skipPhases": [skipped]})
    assert bool(world.get(kinds.DAEMON_SET, "kube-proxy", "kube-system")) is proxy
    assert bool(world.get(kinds.DEPLOYMENT, "coredns", "kube-system")) is dns


def test_a_second_init_fails_while_a_control_plane_host_exists_even_a_stopped_one():
    world = World("cp0")
    world.do(world.cluster.set_power, "cp0", False)
    assert "second init" in world.boot("cp1", init_data(PORT)).message
    assert world.events("init", "boot-failed") == [("init", "cp0"), ("boot-failed", "cp1")]


def test_an_init_after_the_last_control_plane_host_is_gone_makes_a_new_cluster_and_the_ledger_shows_both():
    world = World("cp0", "w0")
    world.do(world.cluster.destroy_host, "cp0")
    assert world.boot("cp1", init_data(PORT)).state is HostState.RUNNING
    assert world.events("init", "boot-failed") == [("init", "cp0"), ("init", "cp1")]
    assert [key_of(node).name for node in world.cluster.store.all(kinds.NODE)] == ["cp1"]
    assert [member.name for member in world.cluster.etcd.members] == ["cp1"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (init_data(PORT + 1), "connection refused"),
        (init_data(PORT, cluster={"apiServer": {"extraArgs": [{"name": "bad-flag"}]}}), "unknown flag: --bad-flag"),
        (init_data(PORT, cluster={"apiServer": {"extraArgs": {"v": "2"}}}), "extraArgs must be a list"),
        (init_data(PORT, cluster={"apiServer": {"certSANs": ["é"]}}), "certSANs"),
        (init_data(PORT).replace(b"pki/ca.key", b"pki/other.key"), "ca.key that belongs to it"),
        (init_data(PORT).replace(b"--config /run/", b"--config /etc/"), "unable to read config"),
        (b"#cloud-config\nruncmd: [", "not valid YAML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_init_says_why_and_leaves_room_for_another(data, complaint):
    world = World()
    host = world.boot("cp0", data)
    assert host.state is HostState.FAILED
    assert complaint in host.message
    assert world.boot("cp1", init_data(PORT)).state is HostState.RUNNING


@pytest.mark.parametrize(
    ("join", "complaint"),
    [
        ({"discovery": {"caCertHashes": ["sha256:00"]}}, "are pinned"),
        ({"discovery": {"caCertHashes": []}}, "are pinned"),
        ({"discovery": {"token": "zzzzzz.0123456789abcdef"}}, "token is unknown"),
        ({"discovery": {"token": "abcdef.ffffffffffffffff"}}, "token is unknown"),
        ({"discovery": {"apiServerEndpoint": "127.0.0.1:1"}}, "connection refused"),
        ({"control_plane": True, "ca": "another"}, "not the same as on the other hosts: ca.crt"),
        ({"join": {"nodeRegistration": {"name": "cp0"}}}, "already exists"),
        (
            {"join": {"nodeRegistration": {"kubeletExtraArgs": [{"name": "node-labels", "value": "k8s.io/a=b"}]}}},
            "may not set these labels",
        ),
        (
            {"join": {"nodeRegistration": {"kubeletExtraArgs": [{"name": "node-labels", "value": "a={{ ds.x }}"}]}}},
            "CI_MISSING_JINJA_VAR/x",
        ),
    ],
)
def test_a_wrong_join_fails_without_a_node_and_without_showing_the_token(join, complaint):
    world = World("cp0")
    host = world.boot("new", join_data(PORT, **join))
    assert host.state is HostState.FAILED
    assert host.message.startswith("kubeadm join failed: error execution phase")
    assert complaint in host.message
    assert "0123456789abcdef" not in host.message
    assert len(world.cluster.store.all(kinds.NODE)) == len(world.cluster.etcd.members) == 1


@pytest.mark.parametrize(("seconds", "state"), [(59, HostState.RUNNING), (60, HostState.FAILED)])
def test_a_token_must_still_be_alive_when_the_host_has_booted(seconds, state):
    world = World("cp0")
    world.create(kinds.SECRET, token_secret("short1.0123456789abcdef", expiration="2030-01-01T00:01:00Z"))
    data = join_data(PORT, discovery={"token": "short1.0123456789abcdef"})
    assert world.boot("w", data, boot_seconds=seconds).state is HostState.BOOTSTRAPPING
    assert world.cluster.next_boot() == START + timedelta(seconds=seconds)
    world.cluster.advance(world.cluster.next_boot())
    assert world.cluster.report("w").state is state


def test_an_old_kubeadm_reads_v1beta3_alone():
    world = World("cp0")
    assert "no kind" in world.boot("w0", version="v1.30.2").message
    registration = {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": "a=b,c="}}}
    world.boot("w1", join_data(PORT, api_version="v1beta3", join=registration), version="v1.30.2", zone="z")
    node = world.get(kinds.NODE, "w1")
    assert node["metadata"]["labels"].items() >= {"a": "b", "c": "", "topology.kubernetes.io/zone": "z"}.items()
    assert node["status"]["nodeInfo"]["kubeletVersion"] == "v1.30.2"


@pytest.mark.parametrize(
    "variable", ["ds.meta_data.hostname", 'ds.meta_data["local-hostname"]', "v1.local_hostname | lower"]
)
def test_jinja_variables_name_the_host(variable):
    world = World("cp0")
    data = join_data(PORT, join={"nodeRegistration": {"name": "n-NAME"}})
    world.boot("w", data.replace(b"NAME", b"{{ %b }}" % variable.encode()))
    assert world.get(kinds.NODE, "n-w")


def test_a_join_can_discover_through_an_encoded_file():
    world = World("cp0")
    ca = base64.b64encode(authority("ca").cert).decode()
    file = yaml.dump(
        {"clusters": [{"cluster": {"server": f"https://localhost:{PORT}", "certificate-authority-data": ca}}]}
    )
    config = yaml.load(join_data(PORT, join={"discovery": {"file": {"kubeConfigPath": "/d"}}}), "data")
    content = base64.b64encode(gzip.compress(file.encode())).decode()
    config["write_files"].append({"path": "/d", "encoding": "gzip+base64", "content": content})
    world.boot("w", f"#cloud-config\n{yaml.dump(config)}".encode())
    assert is_ready(world.get(kinds.NODE, "w"))


@pytest.mark.skipif(not BACKUP.exists(), reason="the recorded upstream cluster is absent")
def test_hosts_boot_from_what_upstream_writes():
    def data(name):
        text = base64.b64decode(yaml.load((BACKUP / f"Secret_prod_{name}.yaml").read_bytes(), name)["data"]["value"])
        old = {file["path"]: file["content"] for file in yaml.load(text, name)["write_files"]}
        text = text.decode().replace("sha256:5363d29064c193bb2003682cc40cca87c480c364f8ccdb31beb179f8330e8296", pin)
        for ca in ("ca", "etcd/ca") if "cp" in name else ():
            for suffix, new in (("crt", authority(ca).cert), ("key", authority(ca).key)):
                was = old[f"/etc/kubernetes/pki/{ca}.{suffix}"].strip().replace("\n", "\n      ")
                text = text.replace(was, new.decode().strip().replace("\n", "\n      "), 1)
        return text.encode()

    world, pin = World(), pki.pin(authority("ca").cert)
    assert world.boot("cp0", data("c-cp-clcgh")).message == ""
    world.create(kinds.SECRET, token_secret())
    assert world.boot("cp1", data("c-cp-77d5w")).message == world.boot("w", data("c-md-w5dvv-5cs7x")).message == ""
    assert len(world.cluster.etcd.members) == 2
    assert world.get(kinds.NODE, "w")["spec"]["taints"][0]["key"] == "node.cluster.x-k8s.io/uninitialized"


def test_data_without_kubeadm_runs_and_makes_no_node():
    world = World("cp0")
    assert world.boot("w", b"#cloud-config\nruncmd: [date]").state is HostState.RUNNING
    assert world.get(kinds.NODE, "w") is None


def test_fail_bootstrap_fails_good_data():
    assert World("cp0").boot("w", fail_bootstrap=True).state is HostState.FAILED


def test_a_joining_control_plane_is_set_up_from_kubeadm_config_and_not_from_its_machine():
    world = World("cp0")
    world.boot("cp1", version="v1.35.0")
    world.configure(kubernetesVersion="v1.35.0", apiServer={"certSANs": ["new"]}, certificateValidityPeriod="48h0m0s")
    world.boot("cp2", version="v1.35.0")
    before, after = (world.cluster.hosts[name].control_plane for name in ("cp1", "cp2"))
    assert (before.version, "new" in before.names, before.validity.days) == ("v1.34.1", False, 365)
    assert (after.version, "new" in after.names, after.validity.days) == ("v1.35.0", True, 2)


def test_an_unknown_flag_crash_loops_the_api_server_of_a_joining_host():
    world = World("cp0")
    world.configure(apiServer={"extraArgs": [{"name": "no-such-flag", "value": "1"}]})
    assert world.boot("cp1").state is HostState.RUNNING
    pod = world.get(kinds.POD, "kube-apiserver-cp1", "kube-system")
    assert not is_ready(pod)
    assert dig(pod["status"]["containerStatuses"][0], "state", "waiting", "reason") == "CrashLoopBackOff"
    assert [host.name for host in world.cluster.api_servers()] == ["cp0"]
    assert len(world.cluster.etcd.members) == 2


def test_a_lost_host_leaves_its_node_and_its_member_and_blocks_control_plane_joins():
    world = World("cp0", "cp1", "cp2")
    world.do(world.cluster.destroy_host, "cp0")
    assert condition_status(world.get(kinds.NODE, "cp0"), "Ready") == "Unknown"
    assert not is_ready(world.get(kinds.POD, "etcd-cp0", "kube-system"))
    assert world.cluster.etcd.leader == world.member("cp1").id
    assert "check-etcd" in world.boot("cp3").message
    world.do(world.cluster.remove_member, world.member("cp0").id)
    assert world.boot("cp4").state is HostState.RUNNING
    world.do(world.rest.delete, kinds.NODE, Key("", "cp0"), {})
    assert [pod for pod in world.pods("kube-system") if pod["spec"]["nodeName"] == "cp0"] == []


def test_without_quorum_nothing_answers_until_a_host_comes_back():
    world = World("cp0", "cp1", "cp2")
    for name in ("cp0", "cp1"):
        world.do(world.cluster.set_power, name, False)
    assert world.cluster.api_servers() == []
    assert "no quorum" in world.boot("cp3").message
    world.do(world.cluster.set_power, "cp0", True)
    assert len(world.cluster.api_servers()) == 2
    assert all(map(is_ready, [world.get(kinds.NODE, "cp0"), world.get(kinds.POD, "etcd-cp0", "kube-system")]))
    assert world.events("quorum-lost", "quorum-regained") == [("quorum-lost", "cp1"), ("quorum-regained", "cp0")]


def test_etcd_refuses_a_removal_that_would_cost_its_quorum():
    world = World("cp0", "cp1", "cp2")
    world.do(world.cluster.set_power, "cp2", False)
    with pytest.raises(EtcdError, match="unhealthy cluster"):
        world.do(world.cluster.remove_member, world.member("cp1").id)
    assert world.events("member-removed", "member-removal-refused") == [("member-removal-refused", "cp1")]


def test_a_removed_member_takes_its_own_api_server_with_it():
    world = World("cp0", "cp1")
    world.do(world.cluster.remove_member, world.member("cp0").id)
    assert [host.name for host in world.cluster.api_servers()] == ["cp1"]
    assert not is_ready(world.get(kinds.POD, "kube-apiserver-cp0", "kube-system"))
    with pytest.raises(EtcdError, match="not enough started members"):
        world.do(world.cluster.remove_member, world.member("cp1").id)


def test_with_external_etcd_one_api_server_is_enough():
    world = World("cp0", "cp1", "cp2", cluster={"etcd": {"external": {"endpoints": ["https://etcd.invalid"]}}})
    for name in ("cp0", "cp1"):
        world.do(world.cluster.destroy_host, name)
    assert world.cluster.facts.etcd is world.get(kinds.POD, "etcd-cp2", "kube-system") is None
    assert [host.name for host in world.cluster.api_servers()] == ["cp2"]


def test_a_deleted_mirror_pod_comes_back_and_a_deleted_node_does_not():
    world = World("cp0", "w")
    gone = world.do(world.rest.delete, kinds.POD, Key("kube-system", "etcd-cp0"), {})
    world.do(world.rest.delete, kinds.NODE, Key("", "w"), {})
    assert world.get(kinds.POD, "etcd-cp0", "kube-system")["metadata"]["uid"] != gone["metadata"]["uid"]
    assert world.get(kinds.NODE, "w") is None


@pytest.mark.parametrize("spec", [{"minAvailable": 1}, {"minAvailable": "50%"}, {"maxUnavailable": 1}])
def test_a_budget_holds_evictions_until_the_pods_have_somewhere_to_go(spec):
    world = World("cp0", "w0")
    world.create(kinds.DEPLOYMENT, deployment(2))
    world.create(kinds.BUDGET, budget(**spec))
    world.do(world.rest.patch, kinds.NODE, Key("", "w0"), {"spec": {"unschedulable": True}}, "merge")
    first, second = map(key_of, world.pods())
    world.do(world.rest.evict, first, {})
    with pytest.raises(ApiError, match="disruption budget") as refusal:
        world.do(world.rest.evict, second, {})
    assert refusal.value.code == 429
    assert refusal.value.details["causes"] == [
        {"reason": "DisruptionBudget", "message": "The disruption budget keep needs 1 healthy pods and has 1 currently"}
    ]
    world.boot("w1")
    assert world.get(kinds.BUDGET, "keep", "default")["status"]["disruptionsAllowed"] == 1
    world.do(world.rest.evict, second, {})
    assert [(pod["spec"]["nodeName"], is_ready(pod)) for pod in world.pods()] == [("w1", True)] * 2


def test_a_pod_that_shuns_its_like_waits_for_a_node_of_its_own():
    world, apart = World("cp0", "w0"), deployment(2)
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    shunning = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    apart["spec"]["template"]["spec"]["affinity"] = {"podAntiAffinity": shunning}
    world.create(kinds.DEPLOYMENT, apart)
    assert sorted(pod["spec"].get("nodeName", "") for pod in world.pods()) == ["", "w0"]
    world.boot("w1")
    assert sorted(pod["spec"]["nodeName"] for pod in world.pods()) == ["w0", "w1"]


def test_an_evicted_pod_that_its_templates_finalizer_keeps_has_ended_and_says_why():
    world, kept = World("cp0", "w0"), deployment(1)
    kept["spec"]["template"]["metadata"]["finalizers"] = ["example.com/keep"]
    world.create(kinds.DEPLOYMENT, kept)
    (key,) = map(key_of, world.pods())
    world.do(world.rest.evict, key, {})
    pod = world.rest.get(kinds.POD, key)
    assert (pod["status"]["phase"], condition_status(pod, "DisruptionTarget")) == ("Succeeded", "True")
    world.do(world.rest.patch, kinds.POD, key, {"metadata": {"finalizers": None}}, "merge")
    assert [is_ready(each) for each in world.pods()] == [True]


def test_a_pod_on_a_stopped_host_stays_terminating():
    world = World("cp0", "w")
    world.create(kinds.POD, {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "i"}]}})
    world.do(world.cluster.set_power, "w", False)
    world.do(world.rest.evict, Key("default", "p"), {"gracePeriodSeconds": 1})
    assert world.pods()[0]["metadata"]["deletionTimestamp"] == "2030-01-01T00:00:01Z"
    world.do(world.cluster.set_power, "w", True)
    assert world.pods() == []


def test_a_namespace_goes_once_its_objects_have():
    world = World("cp0", "w")
    world.create(kinds.NAMESPACE, {"metadata": {"name": "n"}})
    world.do(world.rest.create, kinds.DEPLOYMENT, "n", deployment(2))
    world.create(kinds.CONFIG_MAP, {"metadata": {"name": "c", "namespace": "n", "finalizers": ["a/b"]}})
    world.do(world.rest.delete, kinds.NAMESPACE, Key("", "n"), {})
    assert (world.get(kinds.NAMESPACE, "n")["status"]["phase"], world.pods("n")) == ("Terminating", [])
    world.do(world.rest.patch, kinds.CONFIG_MAP, Key("n", "c"), {"metadata": {"finalizers": None}}, "merge")
    assert world.get(kinds.NAMESPACE, "n") is None


@pytest.mark.parametrize("seed", range(25))
def test_whatever_happens_the_cluster_is_consistent_and_its_records_restore_it(seed):
    chance, world = random.Random(seed), World("cp0", "cp1", "cp2", "w0")
    cluster = world.cluster
    world.create(kinds.DEPLOYMENT, deployment(3))
    for step in range(40):
        host, had_quorum = chance.choice([*cluster.hosts] or ["none"]), bool(cluster.etcd.leader)
        match chance.choice(["boot", "boot", "power", "destroy", "remove", "node", "wait"]):
            case "boot":
                world.boot(f"{chance.choice(['cp', 'w'])}-{step}", boot_seconds=chance.choice([0, 5]))
            case "power" if cluster.hosts:
                world.do(cluster.set_power, host, not cluster.hosts[host].powered)
            case "destroy":
                world.do(cluster.destroy_host, host)
            case "remove":
                with suppress(EtcdError):
                    world.do(cluster.remove_member, chance.choice(cluster.etcd.members).id)
                assert bool(cluster.etcd.leader) == had_quorum
            case "node" if world.get(kinds.NODE, host):
                world.do(world.rest.delete, kinds.NODE, Key("", host), {})
            case "wait":
                world.do(cluster.advance, cluster.store.now + timedelta(seconds=3))
        on = {name for name, host in cluster.hosts.items() if host.powered}
        voters = [member for member in cluster.etcd.members if member.name in on]
        quorum = len(voters) > len(cluster.etcd.members) / 2
        assert bool(cluster.api_servers()) == (cluster.etcd.leader in [member.id for member in voters]) == quorum
        assert len(world.events("quorum-lost")) - len(world.events("quorum-regained")) == (not quorum)
        assert all(is_ready(node) == (key_of(node).name in on) for node in cluster.store.all(kinds.NODE))
        assert all(pod["spec"]["nodeName"] in on for pod in cluster.store.all(kinds.POD) if is_ready(pod))
        assert len(world.pods()) == 3
        assert cluster.commit().empty
    saved = [msgspec.json.decode(msgspec.json.encode(record), type=Commit) for record in world.records]
    restored = Cluster.restored(saved, cluster.store.now).snapshot()
    assert (restored.facts, dict(restored.hosts)) == (cluster.facts, cluster.hosts)
    assert sorted(restored.objects) == sorted(cluster.snapshot().objects)


@pytest.mark.parametrize("seed", range(5))
def test_a_daemon_set_has_one_pod_on_each_node_that_fits_and_counts_them_whatever_changes(seed):
    rng, world, key, most = random.Random(seed), World("cp0"), Key("default", "agent"), 0
    template = deployment(0, "agent")["spec"]["template"]
    template["spec"]["nodeSelector"] = {"agent": "yes"}
    world.create(kinds.DAEMON_SET, {"metadata": {"name": "agent"}, "spec": {"template": template}})
    for step in range(60):
        name = f"w{rng.randrange(2 + step // 5)}"
        node, pod = Key("", name), key_of(rng.choice(world.pods() or [{"metadata": {"name": "none"}}]))
        label = {"metadata": {"labels": {"agent": rng.choice(["yes", "yes", "no"])}}}
        edit = {"spec": {"template": {"metadata": {"annotations": {"step": str(step)}}}}}
        world.boot(name)
        with suppress(ApiError):
            world.do(
                *rng.choice(
                    [
                        *[(world.rest.patch, kinds.NODE, node, label, "merge")] * 4,
                        (world.rest.patch, kinds.DAEMON_SET, key, edit, "merge"),
                        (world.rest.delete, kinds.POD, pod, {}),
                        (world.rest.delete, kinds.NODE, node, {}),
                        *[(world.cluster.set_power, name, on) for on in (True, False)],
                    ]
                )
            )
        staying = [each for each in world.pods() if "deletionTimestamp" not in each["metadata"]]
        placed, nodes = [each["spec"]["nodeName"] for each in staying], world.cluster.store.all(kinds.NODE)
        fitting = {key_of(each).name for each in nodes if each["metadata"]["labels"].get("agent") == "yes"}
        assert fitting <= set(placed) <= {key_of(each).name for each in nodes}
        daemons = world.rest.get(kinds.DAEMON_SET, key)
        counted = daemons["status"]["currentNumberScheduled"], daemons["status"]["numberReady"]
        assert counted == (len(placed), sum(map(is_ready, staying)))
        assert len(placed) == len(set(placed))
        most = max(most, len(placed))
        wanted = dig(daemons, "spec", "template", "metadata", "annotations", "step")
        assert {dig(each, "metadata", "annotations", "step") for each in staying} <= {wanted}
    assert most > 1
