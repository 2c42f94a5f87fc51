"""`init`, `upgrade provider` and `delete provider` in a cluster that runs Pods. Each test has a provider of its own."""

import asyncio
import base64
import json
import secrets
import signal
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from capyard.install import renewal
from capyard.install.incluster import rights
from capyard.install.providers import certificates
from capyard.install.providers.renewing import Renewer
from capyard.kube import kubeconfig, pki, yaml
from capyard.kube.api import Query
from capyard.kube.client import Client
from capyard.kube.objects import Kind
from tests.install.providers.conftest import schemaless_crd
from tests.support import releases
from tests.support.kube import Refused, names, wait_until
from tests.support.plane import PROGRAM

KINDS = ("Namespace", "CustomResourceDefinition", "ValidatingWebhookConfiguration", "ClusterRole", "ClusterRoleBinding")
NAMESPACED = ("Secret", "ConfigMap", "Service", "Deployment")


class Acme:
    def __init__(self, store, folder, run):
        self.name, self.folder, self.run = f"acme{secrets.token_hex(3)}", folder, run
        self.label, self.group = f"infrastructure-{self.name}", f"{self.name}.example.com"
        self.kube = store.kube(f"{self.name}-system")

    def publish(self, version, **options):
        self.folder.publish(version, self.name, **options)

    def init(self, *flags, version=""):
        return self.run("init", "--infrastructure", self.name + version, *flags)

    def installed(self, *flags, **options):
        self.publish("v1.0.0", **options)
        result = self.init(*flags)
        assert (result.status, result.out) == (0, f"Installed {self.label} v1.0.0\n"), result.err
        return self

    def upgrade(self, *flags, version=""):
        return self.run("upgrade", "provider", self.name + version, *flags)

    def row(self):
        rows = json.loads(self.run("get", "providers", "-o", "json").out)["providers"]
        return next((row for row in rows if row["name"] == self.label), None)

    def state(self):
        """What its objects say, without what every write changes."""
        found = [obj for kind in KINDS for obj in self.kube.list(kind, f"cluster.x-k8s.io/provider={self.label}")]
        found += [obj for kind in NAMESPACED for obj in self.kube.list(kind)]
        for obj in found:
            obj.pop("status", None)
            obj["metadata"] = {key: obj["metadata"].get(key) for key in ("name", "labels", "annotations")}
        return found

    def container(self):
        return self.kube.get("Deployment", "manager")["spec"]["template"]["spec"]["containers"][0]

    def bundle(self):
        webhook = self.kube.get("ValidatingWebhookConfiguration", self.name)["webhooks"][0]
        return base64.b64decode(webhook["clientConfig"].get("caBundle", ""))

    def crd(self):
        return self.kube.get("CustomResourceDefinition", f"acmeclusters.{self.group}")

    def path(self, version="v1alpha1"):
        return f"/apis/{self.group}/{version}/namespaces/default/acmeclusters"

    def create_object(self):
        body = {"apiVersion": f"{self.group}/v1alpha1", "kind": "AcmeCluster", "metadata": {"name": "web"}}
        self.kube.request("POST", self.path(), body)


@pytest.fixture
def acme(store, folder, capyard):
    return Acme(store, folder, capyard)


def test_init_installs_a_provider_once_and_delete_removes_it(acme, monkeypatch):
    monkeypatch.setenv("PASSED_ON", "p4ssed-on")
    acme.installed("--env", "PASSED_ON", "--core", "cluster-api", "-b", "kubeadm", "-c", "-")
    assert acme.row() == {
        "name": acme.label,
        "providerName": acme.name,
        "type": "InfrastructureProvider",
        "version": "v1.0.0",
        "namespace": acme.kube.namespace,
        "builtIn": False,
        "ready": True,
        "message": "",
    }
    assert acme.kube.secret("credentials") == {"token": b"s3cret-token"}
    assert renewal.signed_by(acme.kube.secret("serving-cert")["tls.crt"], acme.bundle())
    source = acme.container()["env"][0]["valueFrom"]["secretKeyRef"]
    assert acme.kube.secret(source["name"])[source["key"]] == b"p4ssed-on"

    before = acme.state()
    acme.publish("v1.0.1")
    monkeypatch.delenv("ACME_TOKEN")
    again = acme.init()
    assert (again.status, again.out) == (0, "") and "installed already" in again.err
    assert f"capyard upgrade provider {acme.label}:v1.0.1" in acme.init(version=":v1.0.1").err

    assert f"Nothing renews the certificates of {acme.label}" in acme.run("uninstall").err

    acme.create_object()
    refused = acme.run("delete", "provider", acme.name)
    assert refused.status == 1 and "AcmeCluster default/web" in refused.err
    assert acme.state() == before
    acme.kube.request("DELETE", f"{acme.path()}/web")
    assert acme.run("delete", "provider", acme.name).status == 0
    assert names(acme.state()) == [acme.kube.namespace] and acme.row() is None


def test_every_missing_variable_is_named_before_anything_is_written(acme, monkeypatch):
    acme.publish("v1.0.0")
    acme.folder.publish("v1.0.0", "second", args=["${ZONE}", "${REGION}"])
    monkeypatch.delenv("ACME_TOKEN")
    result = acme.run("init", "-i", f"{acme.name},second")
    assert result.status == 2 and "set: ACME_TOKEN.\n" in result.err and "ACME_TOKEN, REGION, ZONE" in result.err
    assert acme.state() == []


def test_if_one_manager_does_not_start_no_provider_is_installed(acme, store):
    other = Acme(store, acme.folder, acme.run)
    acme.publish("v1.0.0")
    other.publish("v1.0.0", image="broken")
    result = acme.init("-i", other.name)
    assert result.status == 1 and "it exits with 1" in result.err and "as it was before" in result.err
    assert acme.state() == other.state() == [] and acme.row() is None


def test_a_refusal_by_the_server_shows_no_credential(acme, monkeypatch):
    acme.publish("v1.0.0")
    monkeypatch.setenv("ACME_TOKEN", "123456789012")
    result = acme.init()
    assert result.status == 1 and f"Secret {acme.kube.namespace}/credentials" in result.err
    assert "123456789012" not in result.err and acme.state() == []


@pytest.mark.e2e
def test_what_only_an_apply_would_refuse_is_installed_as_clusterctl_installs_it(acme):
    text = releases.components(acme.name, args=["TWICE", "TWICE"]).replace(
        "containers:", "unknown: 1\n      containers:"
    )
    acme.installed(files={releases.COMPONENTS: text})
    acme.publish("v1.1.0")
    assert acme.upgrade().status == 0 and "env" not in acme.container()


def test_an_upgrade_replaces_the_release_or_leaves_all_as_it_was(acme, monkeypatch):
    monkeypatch.setenv("ACME_POOLS", "true")
    before = acme.installed("--env", "KEPT=yes", args=["OLD"], extra=["old"]).state()
    authority, changes = acme.bundle(), {"versions": ("v1alpha1", "v1beta1"), "extra": ["new"], "app": "renamed"}
    acme.create_object()
    acme.publish("v1.1.0", image="broken", **changes)
    monkeypatch.setenv("ACME_TOKEN", "another-token")
    assert acme.upgrade().status == 1
    assert acme.state() == before and acme.crd()["status"]["storedVersions"] == ["v1alpha1"]
    assert (acme.row()["version"], acme.row()["ready"]) == ("v1.0.0", True)

    acme.publish("v1.1.0", **changes)
    with monkeypatch.context() as patch:
        patch.delenv("ACME_POOLS")
        assert "not set now: ACME_POOLS" in acme.upgrade().err
    assert acme.upgrade().out == f"Upgraded {acme.label} to v1.1.0\n"
    assert acme.container()["image"].endswith(":v1.1.0") and [e["name"] for e in acme.container()["env"]] == ["KEPT"]
    assert names(acme.kube.list("ConfigMap")) == ["new"] and acme.bundle() == authority
    assert acme.crd()["status"]["storedVersions"] == ["v1alpha1", "v1beta1"]
    assert "up to date" in acme.upgrade().err
    assert "--allow-downgrade" in acme.upgrade(version=":v1.0.0").err


@pytest.mark.e2e
def test_an_upgrade_strands_no_object_in_a_version_that_goes(acme):
    acme.installed().create_object()
    acme.publish("v1.1.0", versions=("v1alpha1", "v1beta1"))
    acme.publish("v1.2.0", versions=("v1beta1",))
    assert "stored as v1alpha1, which the new release does not have" in acme.upgrade().err
    assert acme.upgrade(version=":v1.1.0").status == acme.upgrade().status == 0
    assert acme.crd()["status"]["storedVersions"] == ["v1beta1"]
    acme.kube.request("DELETE", f"{acme.path('v1beta1')}/web")  # It can still be read.
    acme.publish("v1.3.0", versions=("v1",))
    assert acme.upgrade().status == 0
    assert [each["name"] for each in acme.crd()["spec"]["versions"]] == acme.crd()["status"]["storedVersions"] == ["v1"]


@pytest.mark.e2e
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 1)])
def test_an_interrupted_upgrade_is_rolled_back(acme, number, status):
    before = acme.installed().state()
    acme.publish("v1.1.0", image="slow", extra=["new"])
    with subprocess.Popen([*PROGRAM, "upgrade", "provider", acme.name], stderr=subprocess.PIPE, text=True) as command:
        assert any("Waiting" in line for line in command.stderr)
        command.send_signal(number)
        assert "as it was before" in command.stderr.read()
    assert command.returncode == status and acme.state() == before


@pytest.mark.e2e
def test_cert_manager_takes_over_and_what_clusterctl_installed_can_be_upgraded(acme):
    acme.installed()
    crds = acme.kube.apply([schemaless_crd("cert-manager.io", kind, "v1") for kind in ("Certificate", "Issuer")])
    try:
        wait_until(lambda: len(acme.kube.request("GET", "/apis/cert-manager.io/v1")["resources"]) == 2)
        acme.publish("v1.0.1", args=["OLD"])
        assert acme.upgrade().status == 0
        assert names(acme.kube.list("Secret")) == ["credentials", "serving-cert"] and acme.bundle() == b""
        certificate = f"/apis/cert-manager.io/v1/namespaces/{acme.kube.namespace}/certificates/serving"
        assert acme.kube.request("GET", certificate)["spec"]["secretName"] == "serving-cert"

        deployment = acme.kube.get("Deployment", "manager")
        acme.kube.delete("Deployment", "manager")
        deployment["metadata"] = {key: deployment["metadata"][key] for key in ("name", "labels")}
        acme.kube.request("POST", acme.kube.path("Deployment"), deployment, fieldManager="clusterctl")
        acme.publish("v1.1.0")
        assert acme.upgrade().status == 0 and "env" not in acme.container()
        assert acme.run("delete", "provider", acme.label).status == 0
        assert acme.kube.list("Secret") == []
        with pytest.raises(Refused):
            acme.kube.request("GET", certificate)
    finally:
        for name in names(crds):
            acme.kube.delete("CustomResourceDefinition", name)
        wait_until(lambda: "cert-manager" not in str(acme.kube.request("GET", "/apis")))


@pytest.mark.e2e
def test_any_components_file_can_be_installed(acme, tmp_path):
    (file := tmp_path / "install.yaml").write_text(releases.components(acme.name, image="v2.3.4"))
    acme.label = f"addon-{acme.name}"
    assert acme.run("init", "--components", f"{acme.name}={file}").out == f"Installed {acme.label} v2.3.4\n"
    assert "--components" in acme.upgrade().err
    file.write_text(releases.components(acme.name, image="v2.4.0"))
    assert acme.upgrade("--components", file).status == 0 and acme.row()["version"] == "v2.4.0"


def test_a_backup_names_the_init_that_restore_needs_and_doctor_sees_a_manager_down(acme, tmp_path, monkeypatch):
    monkeypatch.setattr("capyard.doctor.audit._SECOND_LOOK_SECONDS", 0)
    acme.installed().create_object()
    archive = tmp_path / "backup.tar.gz"
    assert acme.run("backup", archive, "--allow-unencrypted").status == 0
    acme.kube.patch_status("Deployment", "manager", {"availableReplicas": 0})
    found = json.loads(acme.run("doctor", "-o", "json", "--html", tmp_path / "page.html").out)["findings"]
    assert ("ProviderDown", acme.label) in [(each["code"], each["name"]) for each in found]
    acme.kube.request("DELETE", f"{acme.path()}/web")
    assert acme.run("delete", "provider", acme.name).status == 0
    wait_until(lambda: acme.group not in str(acme.kube.request("GET", "/apis")))
    result = acme.run("restore", archive)
    assert result.status == 2 and f"`capyard init --infrastructure {acme.name}:v1.0.0`" in result.err, result.err


def test_generate_uses_the_installed_version_and_adds_its_class(acme, monkeypatch):
    def template(kind, name, spec):
        head = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}}
        return yaml.dump(head | {"spec": spec})

    files = {
        "cluster-template.yaml": template("Cluster", "${CLUSTER_NAME}", {}),
        "cluster-template-classy.yaml": template("Cluster", "c", {"topology": {"classRef": {"name": "big"}}}),
        "clusterclass-big.yaml": template("ClusterClass", "big", {"region": "${REGION}"}),
    }
    acme.installed(files=files).publish("v1.1.0")

    def generate(*flags):
        return acme.run("generate", "cluster", "web", "-i", acme.name, *flags)

    assert "name: web" in generate().out
    assert "Required Variables:\n  - REGION" in generate("--flavor", "classy", "--list-variables").out
    monkeypatch.setenv("REGION", "north")
    kinds = [each.value["kind"] for each in yaml.load_all(generate("--flavor", "classy").out.encode(), "output")]
    assert kinds == ["ClusterClass", "Cluster"]
    assert "has no cluster-template-other.yaml" in generate("--flavor", "other").err


def test_the_leader_renews_and_injects_with_only_its_own_rights(acme, store):
    acme.installed()
    kube, home = acme.kube, store.kube("capyard-system")
    home.apply(rights.manifests(["none"]))
    token = home.request("POST", f"{home.path('ServiceAccount', rights.ACCOUNT)}/token", {})["status"]["token"]
    config = replace(kubeconfig.load([store.kubeconfig]), identity=None, token=token)

    stored = kube.secret(f"capyard-{acme.label}-authority")["authority.json"]
    ca = msgspec.json.decode(stored, type=certificates.Authority).ca
    old = pki.issue(ca, "old", usages=["server"], algorithm="ECDSA-P256", now=datetime.now(UTC) - timedelta(days=300))
    data = {"tls.crt": base64.b64encode(old.cert).decode(), "tls.key": base64.b64encode(old.key).decode()}
    kube.patch("Secret", "serving-cert", {"data": data})
    wiped = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]

    def story():
        kube.wait(lambda: not renewal.is_due(kube.secret("serving-cert")["tls.crt"]))
        kube.delete("Secret", "serving-cert")
        kube.wait(lambda: kube.find("Secret", "serving-cert"))
        kube.patch("ValidatingWebhookConfiguration", acme.name, wiped, how="json")
        kube.wait(acme.bundle)

    async def lead():
        async with Client(config) as api:
            renewer = asyncio.create_task(Renewer(api).run())
            await asyncio.to_thread(story)
            renewer.cancel()
            assert (await api.list(Query(Kind(acme.group, "v1alpha1", "AcmeCluster", "acmeclusters")))).items == []

    asyncio.run(lead())
    assert renewal.signed_by(kube.secret("serving-cert")["tls.crt"], acme.bundle()) and acme.bundle() == ca.cert
