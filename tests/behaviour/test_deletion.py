"""Every way of deleting, on a real API server with its garbage collector and namespace controller."""

import json
import secrets

import pytest

from tests.behaviour.test_machines import web
from tests.support import manifests as m
from tests.support.foreign import install
from tests.support.kube import condition, names
from tests.support.pools import sim_pool
from tests.support.restores import everything
from tests.support.teardown import FOR_MOVE, PRE_DRAIN, PRE_TERMINATE, PROTECT, Marks, annotate, refusal

FOREIGN = "example.com/keep"


def create(plane, kube, *objects):
    kube.apply(objects)
    m.wait_until_complete(kube)
    kube.wait(lambda: all(condition(pool, "Available")["status"] == "True" for pool in kube.list("MachinePool")))
    return m.site_of(plane, kube)


def delete_file(plane, kube, objects):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return plane.kubectl("delete", "-n", kube.namespace, "--wait=false", "-f", "-", stdin=listing, check=False)


def ask_to_delete(plane, kube, how, objects):
    if how == "foreground":
        kube.delete("Cluster", "c", "Foreground")
    elif how == "namespace":
        kube.delete("Namespace", kube.namespace)
    else:
        assert "the teardown completes" in delete_file(plane, kube, objects[:: -1 if "reverse" in how else 1]).stderr


def says(kube, kind, name, *words):
    kube.wait(lambda: all(word in condition(kube.get(kind, name), "Deleting")["message"] for word in words), words)


@pytest.mark.parametrize(
    "how", ["foreground", "manifest", pytest.param("manifest in reverse", marks=pytest.mark.e2e), "namespace"]
)
def test_a_cluster_goes_in_order_and_leaves_nothing_however_that_is_asked_for(plane, kube, how):
    objects = [*m.sim_cluster(workers=1), *sim_pool(replicas=1)]
    site = create(plane, kube, objects)
    (worker,) = names(kube.list("Machine", labels="pool=c-md"))
    annotate(kube, "Machine", worker, {PRE_TERMINATE: ""})
    kube.patch("Machine", worker, [{"op": "add", "path": "/metadata/finalizers/-", "value": FOREIGN}], how="json")
    marks = Marks(kube, "SimMachine", "SimCluster")

    ask_to_delete(plane, kube, how, objects)
    says(kube, "Cluster", "c", worker, PRE_TERMINATE)
    kube.wait(lambda: not kube.list("MachinePool"))
    assert {name[:4] for name in site.living_hosts()} == {"c-md", "c-cp"}

    annotate(kube, "Machine", worker, {PRE_TERMINATE: None})
    kube.wait(lambda: kube.get("Machine", worker)["metadata"]["finalizers"] == [FOREIGN])
    says(kube, "Cluster", "c", worker, FOREIGN)
    assert {name[:4] for name in site.living_hosts()} == {"c-cp"}

    kube.patch("Machine", worker, {"metadata": {"finalizers": None}})
    kube.wait(lambda: not everything(kube))
    assert [name[:4] for _, name in marks.in_order()] == ["c-mp", "c-md", "c-cp", "c"]
    assert [name[:4] for name in site.hosts_with("host-destroyed")] == ["c-mp", "c-md", "c-cp"]
    assert site.ledger()[-1].event == "site-destroyed"
    if how == "namespace":
        kube.wait_gone("Namespace", kube.namespace)


@pytest.mark.e2e
def test_the_order_holds_for_a_provider_whose_objects_have_no_finalizer_at_all(plane, kube):
    api = f"rude{secrets.token_hex(3)}.example.com/v1"
    kinds = ("RudeMachine", "RudePlane", "RudeCluster")
    crds = [install(kube, api, kind, "v1beta2") for kind in kinds]
    refs = {"infrastructureRef": m.ref(api, "RudeCluster", "c"), "controlPlaneRef": m.ref(api, "RudePlane", "c")}
    spec = {"clusterName": "c", "bootstrap": {"dataSecretName": "none"}}
    objects = [
        *(m.manifest(api, kind, "c", {}) for kind in reversed(kinds)),
        m.cluster(**refs),
        m.manifest(m.CORE, "Machine", "w", spec | {"infrastructureRef": m.ref(api, "RudeMachine", "c")}),
    ]
    for how in ("foreground", "manifest", "namespace"):
        kube.apply(objects)
        annotate(kube, "Machine", "w", {PRE_TERMINATE: ""})
        kube.wait(lambda: all(kube.get(f"{api}/{kind}", "c")["metadata"]["ownerReferences"] for kind in kinds))
        marks = Marks(kube, *(f"{api}/{kind}" for kind in kinds))
        ask_to_delete(plane, kube, how, objects)
        says(kube, "Cluster", "c", PRE_TERMINATE)
        assert "Machine w must go first" in refusal(kube, f"{api}/RudePlane", "c")
        annotate(kube, "Machine", "w", {PRE_TERMINATE: None})
        kube.wait_gone("Cluster", "c")
        assert marks.in_order() == [(kind, "c") for kind in kinds], how
    for crd in crds:
        kube.delete("CustomResourceDefinition", crd)


def test_workers_are_drained_in_a_foreground_deletion_and_spared_in_an_orphaning_one(plane, kube):
    site = create(plane, kube, m.sim_cluster(workers=1), m.machine_set(replicas=1))
    (worker,), (orphan,) = (names(kube.list("Machine", labels=f"pool={pool}")) for pool in ("c-md", "c-ms"))
    assert f"belongs to Machine {worker}" in refusal(kube, "SimMachine", worker)
    assert "--keep-hosts" in refusal(kube, "Cluster", "c", "Orphan")

    kube.delete("MachineSet", "c-ms", "Orphan")
    kube.wait_gone("MachineSet", "c-ms")
    workload = kube.workload("c")
    web(workload, worker, min_available=1)
    annotate(kube, "Machine", worker, {PRE_DRAIN: "", PRE_TERMINATE: ""})
    kube.delete("MachineDeployment", "c-md", "Foreground")
    says(kube, "MachineDeployment", "c-md", PRE_DRAIN)
    kube.delete("Machine", worker, "Foreground")  # As the collector does, unless the set gets there first.
    kube.wait_gone("KubeadmConfig", worker)  # So the collector has been at the Machine's parts.
    assert not workload.get("Node", worker)["spec"].get("unschedulable")

    annotate(kube, "Machine", worker, {PRE_DRAIN: None})
    says(kube, "Machine", worker, "web-budget")
    workload.delete("PodDisruptionBudget", "web-budget")
    says(kube, "Machine", worker, PRE_TERMINATE)
    assert (workload.find("Pod", "web"), site.hosts_with("host-destroyed")) == (None, [])

    annotate(kube, "Machine", worker, {PRE_TERMINATE: None})
    kube.wait_gone("MachineDeployment", "c-md")
    assert (site.hosts_with("host-destroyed"), workload.find("Node", worker)) == ([worker], None)

    # Its label names a set that is gone, and it has no owner.
    assert "ownerReferences" not in kube.get("Machine", orphan)["metadata"]
    kube.delete("Cluster", "c")
    kube.wait(lambda: not everything(kube))
    assert not site.living_hosts()


def test_protection_refuses_every_deletion_and_no_edit(plane, kube):
    objects = [*m.sim_cluster(workers=1), m.machine_set(replicas=0), *sim_pool(replicas=0)]
    site = create(plane, kube, objects)
    annotate(kube, "Cluster", "c", {PROTECT: "true"})
    way_out = f"kubectl annotate cluster c -n {kube.namespace} {PROTECT}-"
    covered = [obj for obj in objects if not obj["kind"].endswith(("Template", "Config"))]
    assert delete_file(plane, kube, covered).stderr.count(way_out) == len(covered) == 7
    assert way_out in refusal(kube, "Namespace", kube.namespace)
    for flags in ((), ("--keep-hosts",)):
        refused = plane.run("delete", "cluster", "c", "-n", kube.namespace, *flags, check=False)
        assert (refused.returncode, way_out in refused.stderr) == (1, True)

    (old,) = names(kube.list("Machine", labels="pool=c-md"))
    kube.patch("MachineDeployment", "c-md", {"spec": {"template": {"spec": {"version": "v1.34.2"}}}})
    kube.wait(lambda: len(kube.list("MachineSet", labels="pool=c-md")) == 1 and not kube.find("Machine", old))
    assert site.hosts_with("host-destroyed") == [old]

    annotate(kube, "Cluster", "c", {PROTECT: None})
    plane.run("delete", "cluster", "c", "-n", kube.namespace, "--wait")
    assert not site.living_hosts()


def delete_as_clusterctl_move_does(kube):
    kube.patch("Cluster", "c", {"spec": {"paused": True}})
    left = everything(kube)
    while left:
        owners = {ref["uid"] for obj in left for ref in obj["metadata"].get("ownerReferences", [])}
        for obj in [obj for obj in left if obj["metadata"]["uid"] not in owners]:
            kind, name = obj["kind"], obj["metadata"]["name"]
            annotate(kube, kind, name, {FOR_MOVE: ""})
            kube.delete(kind, name)
            if obj["metadata"].get("finalizers"):
                kube.patch(kind, name, {"metadata": {"finalizers": None}})
            left.remove(obj)


@pytest.mark.parametrize("how", [pytest.param("clusterctl move", marks=pytest.mark.e2e), "--keep-hosts"])
def test_a_cluster_can_leave_the_plane_with_its_hosts_running(plane, kube, how):
    site = create(plane, kube, m.sim_cluster(workers=1), sim_pool(replicas=1))
    kube.wait(lambda: not kube.find("ConfigMap", "c-lock"))
    workload, ledger = kube.workload("c"), site.ledger()
    if how == "--keep-hosts":
        said = plane.run("delete", "cluster", "c", "-n", kube.namespace, how).stdout
        (archive,) = plane.kept.glob(f"{kube.namespace}-c-*.tar.gz")
        assert "left as they are" in said and str(archive) in said
    else:
        delete_as_clusterctl_move_does(kube)
    assert everything(kube) == []
    kube.settle()
    assert (site.ledger(), set(names(workload.list("Node")))) == (ledger, site.living_hosts())


def test_nothing_that_is_missing_or_mistyped_holds_up_a_deletion(plane, kube):
    site = create(plane, kube, m.sim_cluster(workers=1))
    nowhere = m.ref("nowhere.example.com/v1", "Typo", "x")
    lost = [
        m.cluster("typo", infrastructureRef=nowhere, controlPlaneRef=m.ref(m.CONTROL_PLANE, "KubeadmControlPlan", "x")),
        m.control_plane("gone"),
        m.deployment("gone"),
        m.machine_set("gone"),
        sim_pool("gone")[-1],
        m.standalone_machine("gone", "gone")[-1],
        m.standalone_machine("typo", infrastructureRef=nowhere)[-1],
    ]
    kube.apply(lost)
    for obj in lost:
        kube.wait(lambda obj=obj: kube.get(obj["kind"], obj["metadata"]["name"])["metadata"]["finalizers"])
        kube.delete(obj["kind"], obj["metadata"]["name"])
    kube.wait(lambda: not any(kube.find(obj["kind"], obj["metadata"]["name"]) for obj in lost))
    assert not site.hosts_with("host-destroyed")

    # What a manager leaves that crashes between cloning a template and making the Machine.
    (machine_set,) = kube.list("MachineSet")
    owner = {"apiVersion": m.CORE, "kind": "MachineSet"} | {
        key: machine_set["metadata"][key] for key in ("name", "uid")
    }
    metadata = {"labels": machine_set["spec"]["template"]["metadata"]["labels"], "ownerReferences": [owner]}
    kube.create(m.manifest(m.SIM, "SimMachine", "clone", {}, **metadata))
    kube.create(m.manifest(m.BOOTSTRAP, "KubeadmConfig", "clone", {"format": "cloud-config"}, **metadata))
    kube.wait(lambda: not kube.find("SimMachine", "clone") and not kube.find("KubeadmConfig", "clone"))

    kube.patch("Cluster", "c", {"spec": {"paused": True}})
    for kind, name in (("MachineDeployment", "c-md"), ("MachineSet", owner["name"]), ("KubeadmControlPlane", "c-cp")):
        kube.wait_for(kind, name, "Paused")
        kube.delete(kind, name, "Orphan")
        kube.wait(lambda kind=kind, name=name: "orphan" not in kube.get(kind, name)["metadata"]["finalizers"])
        kube.patch(kind, name, {"metadata": {"finalizers": None}})
    kube.delete("Secret", "c-kubeconfig")
    kube.delete("Cluster", "c")
    kube.patch("Cluster", "c", {"spec": {"paused": False}})
    kube.wait(lambda: not everything(kube))
    assert [name[:4] for name in site.hosts_with("host-destroyed")] == ["c-md", "c-cp"]


def test_with_capyard_down_whatever_is_not_about_clusters_goes_on(plane, kube):
    owner = kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "owner"}})["metadata"]
    theirs = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["uid"]}

    def secret(name, *owners):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "ownerReferences": owners}}

    with plane.frozen("controllers"):
        kube.create(secret("plain"))
        kube.create(secret("owned", theirs))
        kube.patch("Secret", "plain", {"stringData": {"a": "b"}})
        kube.delete("Secret", "plain")
        kube.delete("ConfigMap", "owner")
        kube.wait_gone("Secret", "owned")
        kube.delete("Namespace", kube.namespace)
        kube.wait_gone("Namespace", kube.namespace)
