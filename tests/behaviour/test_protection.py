"""What the deletion guard keeps besides hosts, on a real API server with its collector and namespace controller."""

import re
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.behaviour.test_deletion import ask_to_delete, create, delete_file, says
from tests.support import manifests as m
from tests.support import protection as p
from tests.support.foreign import install
from tests.support.kube import Refused, names
from tests.support.pools import sim_pool
from tests.support.protection import plain
from tests.support.restores import everything
from tests.support.teardown import PROTECT, annotate, refusal

CRD, GUARDS = "CustomResourceDefinition", ("ValidatingWebhookConfiguration", "capyard-guards")
SIM_GROUP = "infrastructure.cluster.x-k8s.io"


def whole_manifest():
    objects = [*m.sim_cluster(workers=1), *sim_pool(replicas=0), p.health_check(), *p.addon("cni", {"cni": "a"})]
    for obj in objects:
        if obj["kind"] == "KubeadmConfigTemplate":
            obj["spec"]["template"]["spec"] |= p.file_from("registry")
        elif obj["kind"] == "Cluster":
            obj["metadata"]["labels"] = {"cni": "a"}
    return [plain("Secret", "registry"), plain("Secret", "extra", labels={m.CLUSTER_LABEL: "c"}), *objects]


def standing(kube):
    objects = kube.cluster_api_objects() + kube.list("Secret") + kube.list("ConfigMap")
    return {(obj["kind"], obj["metadata"]["name"]) for obj in objects if "deletionTimestamp" not in obj["metadata"]}


def objection(kube, kind, name):
    """To a dry run, so that a guard that fails costs other tests nothing."""
    try:
        kube.request("DELETE", kube.path(kind, name), dryRun="All")
    except Refused as refused:
        assert "guards.capyard.dev" in refused.message
        return refused.message
    return ""


def is_listed(kube, name):
    return f'"{name}"' in str(kube.get(*GUARDS)["webhooks"])


def calls(kube):
    """How often the API server has asked the guard about a Secret or ConfigMap of a cluster's."""
    pattern = r'^apiserver_admission_webhook_request_total\{.*name="labelled\.guards\..*\} (\S+)$'
    return sum(map(int, re.findall(pattern, kube.request("GET", "/metrics"), re.M)))


def test_deleting_a_protected_clusters_manifest_takes_nothing_and_it_still_rolls_and_heals(plane, kube):
    site = create(plane, kube, objects := whole_manifest())
    kube.wait(lambda: not kube.find("ConfigMap", "c-lock"))
    servers = [plain("Secret", "login"), p.server("claimed", "login", labels={m.CLUSTER_LABEL: "c"})]
    kube.apply(servers)
    before, ledger = standing(kube), site.ledger()
    kube.apply(spare := [plain("Secret", "unrelated"), m.machine_template("unused"), p.server("free", "unrelated")])
    annotate(kube, "Cluster", "c", {PROTECT: "true"})

    needed = [*objects, *servers, *(plain("Secret", name) for name in names(kube.list("Secret")) if name[:2] == "c-")]
    assert delete_file(plane, kube, [*needed, *spare]).stderr.count(f"{PROTECT}-`") == len(needed)
    assert (standing(kube), site.ledger()) == (before, ledger)

    (first,) = names(kube.list("Machine", labels="pool=c-md"))
    kube.apply(m.machine_template("next"))
    kube.patch("MachineDeployment", "c-md", {"spec": {"template": {"spec": {"infrastructureRef": {"name": "next"}}}}})
    kube.wait(lambda: not kube.find("Machine", first) and not kube.find("Secret", first))
    kube.delete("SimMachineTemplate", "c-md")
    assert PROTECT in refusal(kube, "SimMachineTemplate", "next")

    (second,) = names(kube.list("Machine", labels="pool=c-md"))
    annotate(kube, "Machine", second, {"cluster.x-k8s.io/remediate-machine": ""})
    kube.wait(lambda: not kube.find("Machine", second) and not kube.find("Secret", second))
    m.wait_until_complete(kube)
    assert site.hosts_with("host-destroyed") == [first, second]


def test_an_identity_and_its_secret_in_another_namespace_are_kept(plane, kube):
    api, system = f"id{secrets.token_hex(3)}.example.com/v1", plane.kube(f"{kube.namespace}-system")
    crds = [install(kube, api, "FarCluster", "v1beta2"), install(kube, api, "FarIdentity", "v1beta2", "Cluster")]
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": system.namespace}})
    system.create(plain("Secret", key := f"key-{kube.namespace}"))
    kube.apply(
        m.manifest(api, "FarIdentity", "me", {"secretRef": key}),
        m.manifest(api, "FarCluster", "c", {"identityRef": {"kind": "FarIdentity", "name": "me"}}),
        p.protected(m.cluster(control_plane=False, infrastructureRef=m.ref(api, "FarCluster", "c"))),
    )
    kept = [(f"{api}/FarIdentity", "me"), ("Secret", key), ("Namespace", system.namespace), (CRD, crds[1])]
    kube.wait(lambda: all(PROTECT in objection(system, *each) for each in kept))

    annotate(kube, "Cluster", "c", {PROTECT: None})
    for each in kept:
        system.delete(*each)
    assert "FarCluster" in refusal(kube, CRD, crds[0])
    kube.wait(lambda: kube.get("Cluster", "c")["metadata"]["finalizers"])
    kube.delete("Cluster", "c")
    kube.wait_gone("Cluster", "c")
    kube.delete(CRD, crds[0])


def test_no_crd_can_be_deleted_from_under_a_cluster(plane, kube):
    site = create(plane, kube, m.sim_cluster(workers=1))
    ledger = site.ledger()
    with_hosts = ["clusters.cluster.x-k8s.io", "machines.cluster.x-k8s.io", f"simmachines.{SIM_GROUP}"]
    with_none = [f"simmachinetemplates.{SIM_GROUP}", "kubeadmconfigs.bootstrap.cluster.x-k8s.io"]
    assert ["--keep-hosts" in objection(kube, CRD, name) for name in with_hosts] == [True] * 3
    assert [objection(kube, CRD, name) for name in with_none] == ["", ""]

    annotate(kube, "Cluster", "c", {PROTECT: "true"})
    assert [PROTECT in objection(kube, CRD, name) for name in with_hosts + with_none] == [True] * 5
    assert objection(kube, CRD, f"simclustertemplates.{SIM_GROUP}") == ""
    refused = plane.kubectl("delete", "crd", *with_hosts, *with_none, "--wait=false", check=False)
    assert refused.stderr.count(f"{PROTECT}-`") == 5
    kube.scale("MachineDeployment", "c-md", 2)
    m.wait_until_complete(kube)
    assert (site.ledger()[: len(ledger)], site.hosts_with("host-destroyed")) == (ledger, [])


def test_an_ordinary_teardown_asks_the_guards_nothing_about_its_secrets(plane, kube):
    create(plane, kube, m.sim_cluster(workers=2))
    kube.create(plain("Secret", "counted", labels={m.CLUSTER_LABEL: "other"}))
    before = calls(kube)
    kube.delete("Secret", "counted")
    kube.delete("Cluster", "c")
    kube.wait(lambda: not everything(kube))
    assert calls(kube) - before == 1


def test_with_capyard_down_a_protected_cluster_keeps_its_namespace_and_its_secrets(plane, kube):
    site = create(plane, kube, whole_manifest())
    kube.create(plain("Secret", "unrelated"))
    annotate(kube, "Cluster", "c", {PROTECT: "true"})
    kept = [("Namespace", kube.namespace), ("Secret", "registry"), ("Secret", "c-ca")]
    kube.wait(lambda: is_listed(kube, f"Secret/{kube.namespace}/registry") and not kube.find("ConfigMap", "c-lock"))
    before, ledger = standing(kube), site.ledger()

    with plane.frozen("controllers"):
        kube.delete("Secret", "unrelated")
        with ThreadPoolExecutor() as pool:  # Each waits for the webhook's time-out.
            assert all("failed calling webhook" in said for said in pool.map(lambda each: refusal(kube, *each), kept))
    assert (standing(kube), site.ledger()) == (before - {("Secret", "unrelated")}, ledger)

    annotate(kube, "Cluster", "c", {PROTECT: None})
    kube.wait(lambda: not is_listed(kube, kube.namespace))


def test_a_protected_cluster_outlives_a_namespace_deletion_that_got_past_the_guards(plane, kube):
    site = create(plane, kube, m.sim_cluster(workers=1))
    annotate(kube, "Cluster", "c", {PROTECT: "true"})
    kube.create(plain("ConfigMap", "a-witness"))
    kube.wait(lambda: is_listed(kube, kube.namespace) and not kube.find("ConfigMap", "c-lock"))
    data = {("Secret", name) for name in names(kube.list("Machine"))}
    before, ledger = {each for each in standing(kube) - data if each[0] != "ConfigMap"}, site.ledger()

    with plane.frozen("controllers"):  # As if it had stopped before it could list the namespace.
        webhooks = [each for each in kube.get(*GUARDS)["webhooks"] if not each["name"].startswith("listed-")]
        kube.patch(*GUARDS, {"webhooks": webhooks})
        kube.wait(lambda: kube.delete("Namespace", kube.namespace))
    kube.wait(lambda: PROTECT in str(kube.get("Namespace", kube.namespace)["status"]["conditions"]))
    assert (before - standing(kube), kube.find("ConfigMap", "a-witness"), site.ledger()) == (set(), None, ledger)

    annotate(kube, "Cluster", "c", {PROTECT: None})
    kube.wait_gone("Namespace", kube.namespace)
    assert [name[:4] for name in site.hosts_with("host-destroyed")] == ["c-md", "c-cp"]


@pytest.mark.parametrize("how", ["foreground", "manifest", "namespace"])
def test_another_control_plane_has_its_template_until_it_has_gone(plane, kube, how):
    api, finalizer = f"rke{secrets.token_hex(3)}.example.com/v1", "example.com/machines"
    crd, kind = install(kube, api, "FarPlane", "v1beta2"), f"{api}/FarPlane"
    spec = {"machineTemplate": {"spec": {"infrastructureRef": m.ref(m.SIM, "SimMachineTemplate", "used")}}}
    objects = [
        *(m.machine_template(name) for name in ("used", "witness")),
        m.infra_cluster(),
        m.cluster(controlPlaneRef=m.ref(api, "FarPlane", "c")),
        m.manifest(api, "FarPlane", "c", spec, finalizers=[finalizer]),
    ]
    kube.apply(objects)
    site = m.site_of(plane, kube)
    owners = kube.wait(lambda: kube.get(kind, "c")["metadata"]["ownerReferences"])
    for name in ("used", "witness"):  # As providers do.
        kube.patch("SimMachineTemplate", name, {"metadata": {"ownerReferences": owners}})
    kube.wait(lambda: objection(kube, CRD, crd))

    ask_to_delete(plane, kube, how, objects)
    says(kube, "Cluster", "c", finalizer)
    if how == "namespace":
        kube.wait(lambda: "FarPlane c needs it" in str(kube.get("Namespace", kube.namespace)["status"]["conditions"]))
    else:
        kube.wait_gone("SimMachineTemplate", "witness")
    assert "FarPlane c needs it" in refusal(kube, "SimMachineTemplate", "used")
    assert site.ledger()[-1].event != "site-destroyed"

    kube.patch(kind, "c", {"metadata": {"finalizers": None}})
    kube.wait(lambda: not everything(kube), timeout=30)
    assert site.ledger()[-1].event == "site-destroyed"
    kube.delete(CRD, crd)
