"""Owners and finalizers: what is found, what `--fix` would write, and what is left alone."""

import random

import msgspec
import pytest

from bench.fleet import fleet
from capyard.api.crds import all_crds, with_v1beta1
from capyard.kube.core import CustomResourceDefinition
from capyard.snapshot.scope import Scope
from tests.support import foreign
from tests.support.patients import Patient, at_v1beta1, finding, name, owner
from tests.support.views import stored

CONTROLLER = {"controller": True, "blockOwnerDeletion": True}


@pytest.fixture
def patient():
    return Patient()


def owned(patient):
    return [obj for obj in patient.objects if obj["metadata"].get("ownerReferences")]


def definitions(*served):
    crds = [with_v1beta1(crd) for crd in all_crds()]
    for crd in crds:
        crd["spec"]["versions"] = [each for each in crd["spec"]["versions"] if each["name"] in served]
    return {crd.defines: crd for crd in msgspec.convert(crds, list[CustomResourceDefinition])}


def set_owner_versions(patient, version):
    for obj in owned(patient):
        for ref in obj["metadata"]["ownerReferences"]:
            ref["apiVersion"] = ref["apiVersion"].replace("v1beta2", version)


def test_every_stripped_owner_is_found_and_comes_back_as_it_was(patient):
    before, expected = patient.ties(), sorted(finding("OwnerMissing", obj) for obj in owned(patient))
    for obj in owned(patient):
        del obj["metadata"]["ownerReferences"]
    assert patient.found() == expected
    assert patient.fix() == len(expected) > 20
    assert patient.ties() == before


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_of_faults_is_fixed_in_one_go(patient, seed):
    before, rng = patient.ties(), random.Random(seed)
    for obj in patient.objects:
        metadata, injury = obj["metadata"], rng.randrange(5)
        if injury == 0:
            metadata.pop("ownerReferences", None)
        for ref in metadata.get("ownerReferences", ()):
            if injury == 1:
                ref["apiVersion"] = ref["apiVersion"].replace("v1beta2", rng.choice(["v1alpha1", "v1beta1"]))
            elif injury == 2:
                ref.pop("controller", None)
        if rng.random() < 0.3 and not obj["kind"].startswith("Sim"):
            metadata.pop("finalizers", None)
    assert patient.fix()
    assert patient.ties() == before
    assert patient.found() == []


@pytest.mark.parametrize(
    ("version", "served", "code"),
    [
        ("v1alpha4", ("v1beta1", "v1beta2"), "OwnerVersionUnserved"),
        ("v1beta1", ("v1beta2",), "OwnerVersionUnserved"),
        ("v1beta1", ("v1beta1", "v1beta2"), "OwnerVersionRetiring"),
        ("v1beta1", (), "OwnerVersionRetiring"),
        ("v1alpha3", (), "OwnerVersionUnserved"),
    ],
)
def test_an_owners_version_is_judged_by_what_is_served(patient, version, served, code):
    before, known = patient.ties(), definitions(*served) if served else {}
    set_owner_versions(patient, version)
    assert patient.found(definitions=known) == sorted(finding(code, obj) for obj in owned(patient))
    patient.fix(definitions=known)
    assert patient.ties() == before


@pytest.mark.parametrize(("served", "codes"), [(("v1beta1", "v1beta2"), []), (("v1beta2",), ["OwnerVersionUnserved"])])
def test_an_address_may_name_its_claim_at_any_served_version_since_its_provider_insists(patient, served, codes):
    claim, address = (
        stored(obj, patient.one("Cluster")["metadata"]["namespace"]) for obj in foreign.address("a", "c", "127.0.0.2")
    )
    address["metadata"]["ownerReferences"] = [owner(claim, apiVersion="ipam.cluster.x-k8s.io/v1beta1", **CONTROLLER)]
    patient.objects += [claim, address]
    found = patient.found(definitions=definitions(*served))
    assert [code for code, kind, _ in found if kind == "IPAddress" and "Owner" in code] == codes


def test_where_only_v1beta1_is_served_it_is_right_and_repairs_name_it(patient):
    old = Patient(list(map(at_v1beta1, patient.objects)))
    set_owner_versions(old, "v1beta1")
    before = old.ties()
    assert old.found() == old.found(definitions=definitions("v1beta1")) == []
    for obj in owned(old):
        del obj["metadata"]["ownerReferences"]
    old.fix(definitions=definitions("v1beta1"))
    assert old.ties() == before


def test_sets_get_no_finalizer_that_an_old_upstream_would_never_remove(patient):
    old = Patient(list(map(at_v1beta1, patient.objects)))
    set_owner_versions(old, "v1beta1")
    parents = [old.one("MachineSet"), old.one("MachineDeployment")]
    for obj in parents:
        del obj["metadata"]["finalizers"]
    assert old.found() == sorted(finding("FinalizerMissing", obj) for obj in parents)
    del old.one("Cluster")["status"]["v1beta2"]
    assert old.found() == []


def test_a_dead_uid_is_reported_and_never_rewritten_even_at_an_unserved_version(patient):
    for obj in (injured := [patient.worker(), patient.one("Secret", "c-ca"), patient.worker("SimMachine", 1)]):
        (ref,) = obj["metadata"]["ownerReferences"]
        ref.update(uid="dead", apiVersion=ref["apiVersion"].replace("v1beta2", "v1alpha4"))
    assert patient.found() == sorted(finding("OwnerUIDDead", obj) for obj in injured)
    assert patient.fix() == 0


def test_machines_whose_set_is_gone(patient):
    patient.remove(patient.one("MachineSet"))
    workers = patient.all("Machine", "c-md")
    assert patient.found() == sorted(finding("OwnerUIDDead", each) for each in workers)
    for each in workers:
        del each["metadata"]["ownerReferences"]
    assert patient.found() == sorted(finding("Orphan", each) for each in workers)
    assert patient.fix() == 0


def test_the_bootstrap_secret_that_a_control_plane_took_goes_back(patient):
    before, secret = patient.ties(), patient.one("Secret", name(patient.one("Machine", "c-cp")))
    secret["metadata"]["ownerReferences"] = [owner(patient.one("KubeadmControlPlane"), **CONTROLLER)]
    assert patient.found() == [finding("BootstrapSecretTaken", secret)]
    patient.fix()
    assert patient.ties() == before


@pytest.mark.parametrize(
    ("child", "wrong_owner"),
    [
        (lambda p: p.worker("SimMachine"), lambda p: p.worker(number=1)),
        (lambda p: p.worker("KubeadmConfig"), lambda p: p.one("MachineSet")),
        (lambda p: p.worker(), lambda p: p.one("KubeadmControlPlane")),
        (lambda p: p.worker(), lambda p: p.one("Cluster")),
        (lambda p: p.one("MachineSet"), lambda p: p.one("Cluster")),
        (lambda p: p.one("MachineDeployment"), lambda p: p.one("KubeadmControlPlane")),
        (lambda p: p.one("Secret", "c-kubeconfig"), lambda p: p.one("MachineDeployment")),
    ],
)
def test_a_wrong_owner_is_replaced_and_a_third_partys_reference_stays(patient, child, wrong_owner):
    third_party = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "name": "app", "uid": "1"}
    obj = child(patient)
    obj["metadata"]["ownerReferences"].insert(0, third_party)
    before = patient.ties()
    obj["metadata"]["ownerReferences"] = [third_party, owner(wrong_owner(patient), **CONTROLLER)]
    assert patient.found() == [finding("OwnerWrong", obj)]
    patient.fix()
    assert patient.ties() == before


def test_a_machine_is_not_given_back_to_a_set_that_would_then_delete_one(patient):
    patient.worker()["metadata"]["ownerReferences"] = [owner(patient.one("Cluster"), **CONTROLLER)]
    patient.one("MachineSet")["spec"]["replicas"] = 1
    assert patient.found() == [finding("OwnerWrong", patient.worker())]
    assert patient.fix() == 0


def test_two_machines_that_refer_to_one_host(patient):
    patient.worker(number=1)["spec"]["infrastructureRef"] = patient.worker()["spec"]["infrastructureRef"]
    assert patient.found() == [finding("OwnerWrong", patient.worker("SimMachine"))]
    assert patient.fix() == 0


def test_no_owner_is_added_that_would_start_a_host(patient):
    host = patient.worker("SimMachine")
    del host["metadata"]["ownerReferences"], host["spec"]["providerID"]
    assert patient.found() == [finding("OwnerMissing", host)]
    assert patient.fix() == 0


def test_keys_that_a_machines_config_owns_pass_to_a_cluster_with_no_control_plane(patient):
    cluster, first = patient.one("Cluster"), patient.one("Machine", "c-cp")
    patient.remove(patient.one("KubeadmControlPlane"))
    del cluster["spec"]["controlPlaneRef"], first["metadata"]["labels"]["cluster.x-k8s.io/control-plane-name"]
    for obj in (first, patient.one("Secret", "c-kubeconfig")):
        obj["metadata"]["ownerReferences"] = [owner(cluster)]
    secrets = [patient.one("Secret", f"c-{purpose}") for purpose in ("ca", "etcd", "proxy", "sa")]
    for secret in secrets:
        secret["metadata"]["ownerReferences"] = [owner(patient.one("KubeadmConfig", name(first)), **CONTROLLER)]
    secrets[-1]["type"] = "Opaque"
    assert patient.found() == [finding("CADiesWithMachine", secret) for secret in secrets]
    patient.fix()
    assert secrets[0]["metadata"]["ownerReferences"] == [owner(cluster)]
    assert patient.found() == [finding("CADiesWithMachine", secrets[-1])]


def test_what_upstream_and_users_do_differently_is_no_finding(patient):
    cluster = patient.one("Cluster")
    for kind in ("SimCluster", "KubeadmControlPlane"):
        patient.one(kind)["metadata"]["ownerReferences"] = [owner(cluster, **CONTROLLER)]
    for obj in (patient.worker(), patient.worker("SimMachine")):
        obj["metadata"]["ownerReferences"].append(owner(cluster))
    ca = patient.one("Secret", "c-ca")
    ca["type"], ca["metadata"]["ownerReferences"] = "kubernetes.io/tls", []
    unused = patient.one("SimMachineTemplate")
    patient.objects.append(unused | {"metadata": {"name": "unused", "namespace": "default", "uid": "u"}})
    assert patient.found() == []


def test_an_export_without_uids_is_healthy(patient):
    for obj in patient.objects:
        del obj["metadata"]["uid"]
    assert patient.found() == []


def test_a_missing_finalizer_is_added_beside_others_and_a_providers_is_only_reported(patient):
    patient.one("Cluster")["metadata"]["finalizers"] = ["example.com/billing"]
    del patient.worker("SimMachine")["metadata"]["finalizers"]
    host = finding("FinalizerMissing", patient.worker("SimMachine"))
    assert patient.found() == [("FinalizerMissing", "Cluster", "c"), host]
    patient.fix()
    assert patient.one("Cluster")["metadata"]["finalizers"] == ["example.com/billing", "cluster.cluster.x-k8s.io"]
    assert patient.found() == [host]


def test_one_cluster_is_examined_and_fixed_without_its_neighbour():
    both = Patient(fleet(clusters=2, machines=4))
    template = both.one("SimMachineTemplate", "c000-md")
    template["metadata"]["ownerReferences"].append(owner(both.one("Cluster", "c001")))
    for start in ("c000-md", "c001-md"):
        del both.one("MachineSet", start)["metadata"]["ownerReferences"]
    assert both.found(scope=Scope("default", "c000")) == [finding("OwnerMissing", both.one("MachineSet", "c000-md"))]
    assert both.fix(scope=Scope("default", "c000")) == 1
