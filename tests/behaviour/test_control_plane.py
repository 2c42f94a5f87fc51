"""KubeadmControlPlane on the real plane. Sim's ledger is the witness of what happened to hosts and to etcd."""

import asyncio
import socket
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from capyard.api import keys
from capyard.kube import pki, yaml
from capyard.kube.objects import to_json
from tests.support import manifests
from tests.support.kube import condition, is_true, names
from tests.support.manifests import site_of, wait_until_complete
from tests.support.plane import admission_off

KIND = "KubeadmControlPlane"
GATES = ("APIServerPodHealthy", "ControllerManagerPodHealthy", "SchedulerPodHealthy", "EtcdPodHealthy")


def start(plane, kube, replicas=3, version=manifests.VERSION, zones=(), **spec):
    infrastructure = manifests.infra_cluster("c", **({"failureDomains": list(zones)} if zones else {}))
    control_plane = manifests.control_plane("c", replicas, version, **spec)
    kube.apply(manifests.machine_template("c-cp"), infrastructure, control_plane, manifests.cluster("c"))
    wait_until_complete(kube)
    return site_of(plane, kube)


def edit(kube, **spec):
    kube.patch(KIND, "c-cp", {"spec": spec})


def api_server(**settings):
    return {"clusterConfiguration": {"apiServer": settings}}


def machines(kube):
    return names(kube.list("Machine"))


def wait_until_replaced(kube, *old):
    kube.wait(lambda: not set(old) & set(machines(kube)), f"{old} to go")
    kube.wait(lambda: not any("deletionTimestamp" in each["metadata"] for each in kube.list("Machine")))
    wanted = kube.get(KIND, "c-cp")["spec"]["replicas"]
    kube.wait(lambda: [is_true(each, "Available") for each in kube.list("Machine")] == [True] * wanted)
    wait_until_complete(kube)


def story(site, *events):
    return [entry.event for entry in site.ledger() if entry.event in events]


def assert_etcd_was_never_at_risk(site):
    assert story(site, "init", "quorum-lost", "member-removal-refused") == ["init"]


def kubeadm_config(kube):
    stored = kube.workload("c").get("ConfigMap", "kubeadm-config", "kube-system")
    return yaml.load(stored["data"]["ClusterConfiguration"].encode(), "kubeadm-config")


def image_of(kube, kind, name):
    return kube.workload("c").get(kind, name, "kube-system")["spec"]["template"]["spec"]["containers"][0]["image"]


def test_a_control_plane_grows_over_its_zones_regains_its_status_and_shrinks(plane, kube):
    site = start(plane, kube, zones="abc")
    assert story(site, "host-created", "init", "join") == ["host-created", "init", *["host-created", "join"] * 2]
    assert sorted(each["spec"]["failureDomain"] for each in kube.list("Machine")) == ["a", "b", "c"]
    for machine in kube.list("Machine"):
        assert all(is_true(machine, type_) for type_ in (*GATES, "EtcdMemberHealthy", "UpToDate"))
    kube.wait(lambda: all(each["status"]["certificatesExpiryDate"] for each in kube.list("Machine")))

    kube.settle()
    before = kube.get(KIND, "c-cp")["status"]
    assert {each["status"] for each in before["deprecated"]["v1beta1"]["conditions"]} == {"True"}
    kube.patch(KIND, "c-cp", [{"op": "remove", "path": "/status"}], "status", how="json")
    wait_until_complete(kube)
    after = kube.get(KIND, "c-cp")["status"]
    assert after["initialization"] == {"controlPlaneInitialized": True}
    assert [(c["type"], c["status"]) for c in after["conditions"]] == [
        (c["type"], c["status"]) for c in before["conditions"]
    ]

    first, second, last = site.hosts_with("host-created")
    for name in (first, last):
        kube.patch("Machine", name, {"metadata": {"annotations": {keys.DELETE_MACHINE: ""}}})
    kube.scale(KIND, "c-cp", 1)
    wait_until_replaced(kube, first, last)
    assert site.living_hosts() == {second}
    assert story(site, "leader-moved", "member-removed", "host-destroyed") == [
        "leader-moved",
        *["member-removed", "host-destroyed"] * 2,
    ]
    assert_etcd_was_never_at_risk(site)


def test_an_upgrade_with_a_new_san_replaces_each_machine_once_and_keeps_the_ca(plane, kube):
    site = start(plane, kube, version="v1.30.4")
    old, ca = machines(kube), kube.secret("c-ca")
    config = api_server(certSANs=["api.example.test"])
    config["clusterConfiguration"]["dns"] = {"imageTag": "v1.12.4"}

    edit(kube, version="v1.31.2", kubeadmConfigSpec=config)
    wait_until_replaced(kube, *old)

    steps = story(site, "host-created", "member-removed", "host-destroyed")[3:]
    assert steps == ["host-created", "member-removed", "host-destroyed"] * 3
    assert_etcd_was_never_at_risk(site)
    assert kube.secret("c-ca") == ca
    server = urlsplit(kube.workload("c").config.server)
    with socket.create_connection((server.hostname, server.port)) as sock:
        tls = pki.client_context(ca["tls.crt"])
        tls.wrap_socket(sock, server_hostname="api.example.test").close()
    stored = kubeadm_config(kube)
    assert (stored["apiVersion"], stored["kubernetesVersion"]) == ("kubeadm.k8s.io/v1beta4", "v1.31.2")
    kube.wait(lambda: image_of(kube, "DaemonSet", "kube-proxy") == "registry.k8s.io/kube-proxy:v1.31.2")
    kube.wait(lambda: image_of(kube, "Deployment", "coredns") == "registry.k8s.io/coredns/coredns:v1.12.4")
    (event,) = kube.wait(lambda: [each for each in kube.list("Event") if each["reason"] == "RollingOut"])
    assert "spec.version" in event["message"] and "apiServer.certSANs" in event["message"]


@pytest.mark.parametrize("surge", [0, 1])
@pytest.mark.e2e
def test_a_bad_flag_that_is_taken_back_costs_only_the_failed_machine(plane, kube, surge):
    site = start(plane, kube, rollout={"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge}}})
    old = machines(kube)

    edit(kube, kubeadmConfigSpec=api_server(extraArgs=[{"name": "no-such-flag", "value": "1"}]))
    kube.wait(lambda: "kube-apiserver has exited" in condition(kube.get(KIND, "c-cp"), "RollingOut")["message"])
    (failed,) = set(machines(kube)) - set(old)
    kept = set(machines(kube)) - {failed}
    edit(kube, kubeadmConfigSpec=None)
    wait_until_replaced(kube, failed)

    assert len(kept) == 2 + surge and kept <= site.living_hosts()
    assert len(site.hosts_with("host-created")) == 5 - surge
    assert "no-such-flag" not in str(kubeadm_config(kube))
    assert_etcd_was_never_at_risk(site)


def test_a_deletion_that_would_cost_quorum_waits_until_the_dead_machine_is_healed(plane, kube):
    site = start(plane, kube)
    _, dead, deleted = site.hosts_with("host-created")
    asyncio.run(site.stop(dead))
    kube.delete("Machine", deleted)
    kube.wait(lambda: "lose quorum" in condition(kube.get("Machine", deleted), "EtcdMemberHealthy")["message"])
    assert site.hosts_with("member-removed") == []

    checks = {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 1}]}
    spec = {"clusterName": "c", "selector": {"matchLabels": {keys.CONTROL_PLANE: ""}}, "checks": checks}
    kube.apply(manifests.manifest(manifests.CORE, "MachineHealthCheck", "c-cp", spec))
    wait_until_replaced(kube, dead, deleted)

    assert site.hosts_with("member-removed") == [dead, deleted]
    assert kube.get(KIND, "c-cp")["status"]["lastRemediation"]["machine"] == dead
    assert_etcd_was_never_at_risk(site)


def test_the_only_machine_gets_a_successor_whether_deleted_or_near_expiry(plane, kube):
    site = start(plane, kube, replicas=1, rollout={"before": {"certificatesExpiryDays": 21}})
    (first,), ca = machines(kube), kube.secret("c-ca")
    kube.delete("Machine", first)
    wait_until_replaced(kube, first)
    kube.wait(lambda: kube.list("Event", fields=f"reason=SuccessfulDrainNode,involvedObject.name={first}"))

    (second,) = machines(kube)

    def expire_in(days):
        date = f"{datetime.now(UTC) + timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}"
        kube.patch("Machine", second, {"metadata": {"annotations": {keys.CERTIFICATES_EXPIRY: date}}})

    expire_in(25)
    kube.wait_for(KIND, "c-cp", "CertificatesValid", "False", "ExpiringSoon")
    assert machines(kube) == [second]
    expire_in(20)
    wait_until_replaced(kube, second)

    assert len(site.hosts_with("host-created")) == 3
    assert kube.secret("c-ca") == ca
    assert_etcd_was_never_at_risk(site)


@pytest.mark.e2e
def test_hand_made_machines_are_adopted_with_their_keys_and_not_replaced(plane, kube):
    kube.apply(manifests.infra_cluster("c"), manifests.cluster("c", control_plane=False))
    sans = api_server(certSANs=["api.example.test"])
    for name, spec in (("one", sans), ("two", {}), ("three", {})):
        config, *rest = manifests.standalone_machine(name, control_plane=True)
        kube.apply(config | {"spec": config["spec"] | spec}, *rest)
        kube.wait_for("Machine", name, "NodeReady")
    site, ca = site_of(plane, kube), kube.secret("c-ca")

    control_plane = manifests.control_plane("c", 3)
    control_plane["spec"]["kubeadmConfigSpec"] = sans
    kube.apply(manifests.machine_template("c-cp"), control_plane, manifests.cluster("c"))
    wait_until_complete(kube)
    kube.settle()

    assert site.hosts_with("host-created") == ["one", "two", "three"]
    assert kube.secret("c-ca") == ca
    assert [each["kind"] for each in kube.get("Secret", "c-ca")["metadata"]["ownerReferences"]] == [KIND]
    assert [each["kind"] for each in kube.get("Secret", "one")["metadata"]["ownerReferences"]] == ["KubeadmConfig"]
    assert all(keys.CONTROL_PLANE_CLEANUP_HOOK in each["metadata"]["annotations"] for each in kube.list("Machine"))


def test_settings_change_in_place_and_deletion_needs_no_secret_status_or_cluster(plane, kube):
    template = {"metadata": {"labels": {"rack": "1"}}}
    site = start(plane, kube, replicas=1, machineTemplate=template)
    (name,) = machines(kube)
    template = {
        "metadata": {"labels": {"rack": None, "row": "2"}},
        "spec": {"deletion": {"nodeDrainTimeoutSeconds": 7}},
    }
    edit(kube, machineTemplate=template)
    kube.wait(lambda: kube.get("Machine", name)["spec"]["deletion"]["nodeDrainTimeoutSeconds"] == 7)
    for kind in ("Machine", "SimMachine", "KubeadmConfig"):
        assert {"rack", "row"} & kube.get(kind, name)["metadata"]["labels"].keys() == {"row"}

    asyncio.run(site.disconnect())
    for purpose in keys.KEY_SECRETS:
        kube.delete("Secret", f"c-{purpose}")
    kube.delete("Secret", "c-kubeconfig")
    kube.wait_for(KIND, "c-cp", "CertificatesAvailable", "False")
    kube.patch(KIND, "c-cp", [{"op": "remove", "path": "/status"}], "status", how="json")
    kube.delete(KIND, "c-cp")
    kube.wait_gone(KIND, "c-cp")

    assert kube.find("Secret", "c-ca") is None
    assert (machines(kube), site.living_hosts(), site.hosts_with("host-created")) == ([], set(), [name])


def test_a_missing_v_or_a_spelled_out_default_rolls_nothing_and_rollout_after_does(plane, kube):
    named = {"nodeRegistration": {"name": "{{ ds.meta_data.hostname }}"}}
    site = start(plane, kube, replicas=1, kubeadmConfigSpec={"initConfiguration": named})
    (first,) = machines(kube)
    with admission_off(kube):
        edit(kube, version="1.34.3")
        wait_until_complete(kube)
        kube.patch("Machine", first, {"spec": {"version": "1.34.3"}})
    edit(kube, kubeadmConfigSpec={"format": "cloud-config", "initConfiguration": None, "joinConfiguration": named})
    wait_until_complete(kube)
    assert site.hosts_with("host-created") == [first]

    edit(kube, rollout={"after": f"{datetime.now(UTC) + timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"})
    wait_until_replaced(kube, first)
    assert len(site.hosts_with("host-created")) == 2


def test_the_member_of_a_machine_that_left_without_notice_is_removed(plane, kube):
    site = start(plane, kube)
    gone = site.hosts_with("host-created")[-1]
    kube.patch(KIND, "c-cp", {"metadata": {"annotations": {keys.PAUSED: ""}}})
    kube.wait_for(KIND, "c-cp", "Paused")
    kube.patch("Machine", gone, {"metadata": {"annotations": {keys.CONTROL_PLANE_CLEANUP_HOOK: None}}})
    kube.delete("Machine", gone)
    kube.wait_gone("Machine", gone)
    assert site.hosts_with("member-removed") == []

    kube.patch(KIND, "c-cp", {"metadata": {"annotations": {keys.PAUSED: None}}})
    wait_until_replaced(kube, gone)
    assert site.hosts_with("member-removed") == [gone]
    assert_etcd_was_never_at_risk(site)


def test_with_external_etcd_an_even_control_plane_rolls_and_no_member_is_touched(plane, kube):
    ca = pki.new_ca("etcd", algorithm="ECDSA-P256")
    client = pki.issue(ca, "client", usages=["client"])
    for purpose, data in (
        ("etcd", {"tls.crt": ca.cert}),
        (keys.ETCD_CLIENT, {"tls.crt": client.cert, "tls.key": client.key}),
    ):
        kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"c-{purpose}"}, "data": to_json(data)})
    files = {name: f"/etc/kubernetes/pki/external-{name}" for name in ("caFile", "certFile", "keyFile")}
    config = {"clusterConfiguration": {"etcd": {"external": {"endpoints": ["https://127.0.0.1:1"], **files}}}}
    site = start(plane, kube, replicas=2, kubeadmConfigSpec=config)
    old = machines(kube)
    edit(kube, version="v1.34.4")
    wait_until_replaced(kube, *old)
    assert (len(site.hosts_with("host-created")), story(site, "leader-moved", "member-removed")) == (4, [])
    assert "ownerReferences" not in kube.get("Secret", "c-etcd")["metadata"]
