"""Bootstrap data, keys, tokens and the kubeconfig, on the real API server with Sim as the witness."""

import base64
import json
import secrets
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from capyard.kube import kubeconfig, pki
from capyard.kube.patches import merge_patch
from tests.support import bootstrap as b
from tests.support import manifests as m
from tests.support.kube import condition


def token_of(kube, config):
    return kube.get("KubeadmConfig", config)["spec"]["joinConfiguration"]["discovery"]["bootstrapToken"]["token"]


def token_secret(token):
    return f"bootstrap-token-{token[:6]}"


def time_left(workload, token):
    expiration = workload.secret(token_secret(token), "kube-system")["expiration"].decode()
    return datetime.fromisoformat(expiration) - datetime.now(UTC)


def age(workload, token):
    soon = (datetime.now(UTC) + timedelta(minutes=5)).strftime("%Y-%m-%dT%H:%M:%SZ")
    patch = {"data": {"expiration": base64.b64encode(soon.encode()).decode()}}
    workload.patch("Secret", token_secret(token), patch, namespace="kube-system")


def machine_with(name, config_spec, **options):
    config, *rest = m.standalone_machine(name, **options)
    return [merge_patch(config, {"spec": config_spec}), *rest]


def test_of_machines_that_start_together_one_runs_init_even_through_a_crash(plane, kube):
    configuration = {"encryptionAlgorithm": "ECDSA-P384", "caCertificateValidityPeriodDays": 30}
    machines = [machine_with(name, {"clusterConfiguration": configuration}, control_plane=True) for name in "xyz"]
    kube.apply(machines, m.infra_cluster(), m.cluster(control_plane=False))
    kube.wait(lambda: kube.find("ConfigMap", "c-lock") or kube.find("Secret", "c-ca"))
    plane.restart("controllers")
    for name in "xyz":
        kube.wait_for("Machine", name, "Ready")

    site = m.site_of(plane, kube)
    assert (len(site.hosts_with("init")), len(site.hosts_with("join")), site.hosts_with("boot-failed")) == (1, 2, [])
    assert kube.find("ConfigMap", "c-lock") is None
    ca = kube.secret("c-ca")["tls.crt"]
    assert pki.certificate(ca).public_key().curve.name == "secp384r1"
    assert (pki.expiry(ca) - datetime.now(UTC)).days == 29
    assert kube.secret("c-sa")["tls.crt"] == pki.public_key(kube.secret("c-sa")["tls.key"])
    assert kube.secret("x")["format"] == b"cloud-config"


def test_a_config_waits_for_its_secret_and_then_keeps_its_token_alive_and_unspoken(plane, kube):
    file = {"path": "/etc/late", "contentFrom": {"secret": {"name": "late", "key": "text"}}}
    config, _, machine = machine_with("w", {"files": [file]})
    kube.apply(m.sim_cluster(workers=None), config, machine)  # With no host, no Node ever comes.

    def message():
        return condition(kube.get("KubeadmConfig", "w"), "DataSecretAvailable")["message"]

    kube.wait(lambda: "Secret late, which does not exist" in message())
    kube.apply(b.secret("late", {"other": ""}, "Opaque", labelled=False))
    kube.wait(lambda: "the key text" in message())
    kube.apply(b.secret("late", {"text": "at last"}, "Opaque", labelled=False))
    kube.wait_for("KubeadmConfig", "w", "Ready")
    data, token, workload = kube.secret("w")["value"], token_of(kube, "w"), kube.workload("c")
    assert b.files_of(yaml.safe_load(data))["/etc/late"]["content"] == "at last\n"

    kube.apply(b.secret("late", {"text": "too late"}, "Opaque", labelled=False))
    age(workload, token)
    kube.wait(lambda: time_left(workload, token) > timedelta(minutes=12))
    workload.delete("Secret", token_secret(token), namespace="kube-system")
    kube.wait(lambda: time_left(workload, token) > timedelta(minutes=12))
    assert (kube.secret("w")["value"], token_of(kube, "w")) == (data, token)
    spoken = json.dumps([kube.list("Event"), kube.get("KubeadmConfig", "w")["status"]]) + plane.logs(tail=100_000)
    assert "extend the bootstrap token" in spoken and token[7:] not in spoken


def test_a_pools_token_is_rotated_into_the_same_secret_and_a_lost_status_changes_nothing(plane, kube):
    template = m.standalone_machine("p")[2]["spec"] | {"infrastructureRef": m.ref(m.SIM, "SimMachinePool", "p")}
    kube.apply(
        m.sim_cluster(workers=None),
        m.standalone_machine("p")[0],
        m.manifest(m.SIM, "SimMachinePool", "p", {}),
        m.manifest(m.CORE, "MachinePool", "p", {"clusterName": "c", "replicas": 1, "template": {"spec": template}}),
    )
    kube.wait(lambda: kube.get("MachinePool", "p")["status"]["nodeRefs"])
    before, old = kube.get("Secret", "p"), token_of(kube, "p")
    kube.patch("KubeadmConfig", "p", [{"op": "remove", "path": "/status"}], "status", how="json")
    kube.wait_for("KubeadmConfig", "p", "Ready")
    assert kube.get("Secret", "p") == before

    age(kube.workload("c"), old)
    kube.wait(lambda: old.encode() not in kube.secret("p")["value"])
    assert token_of(kube, "p").encode() in kube.secret("p")["value"]
    assert kube.get("Secret", "p")["metadata"]["uid"] == before["metadata"]["uid"]
    kube.scale("MachinePool", "p", 2)
    kube.wait(lambda: len(m.site_of(plane, kube).hosts_with("join")) == 2)


@pytest.mark.parametrize("control_plane", [True, False])
def test_the_kubeconfig_renews_itself_under_the_users_own_ca(kube, control_plane):
    ca = pki.new_ca(secrets.token_hex(4), algorithm="ECDSA-P256")
    kube.apply(b.secret("c-ca", {"tls.crt": ca.cert, "tls.key": ca.key}, "kubernetes.io/tls", labelled=False))
    alone = [m.standalone_machine("x", control_plane=True), m.infra_cluster(), m.cluster(control_plane=False)]
    kube.apply(m.sim_cluster(workers=None) if control_plane else alone)
    kube.wait_for("Cluster", "c", "ControlPlaneInitialized")

    body = yaml.safe_load(kube.secret("c-kubeconfig")["value"])
    assert body["current-context"] == "c-admin@c"
    ageing = pki.issue(ca, "old", organizations=["system:masters"], usages=["client"], validity=timedelta(days=100))
    body["users"][0]["user"] = {
        "client-certificate-data": base64.b64encode(ageing.cert).decode(),
        "client-key-data": base64.b64encode(ageing.key).decode(),
    }
    kube.patch("Secret", "c-kubeconfig", {"stringData": {"value": yaml.safe_dump(body)}})

    def renewed():
        config = kubeconfig.from_bytes(kube.secret("c-kubeconfig")["value"])
        return (pki.expiry(config.identity.cert) - datetime.now(UTC)).days == 364 and config

    config = kube.wait(renewed)
    assert (config.server, config.ca) == (body["clusters"][0]["cluster"]["server"], ca.cert)
    assert pki.certificate(config.identity.cert).subject.rfc4514_string() == "CN=kubernetes-admin,O=system:masters"
    assert len(kube.workload("c").list("Node")) == 1
    assert "ownerReferences" not in kube.get("Secret", "c-ca")["metadata"]
