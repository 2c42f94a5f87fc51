import copy
from datetime import timedelta
from functools import cache

import pytest

from capyard.api import in_place, keys
from capyard.kube.patches import merge_patch
from tests.support import topologies as t
from tests.support.patients import Patient, ago, at_v1beta1, finding, name


@cache
def grown():
    return t.grown(t.cluster_class(patches=[t.worker_patch("[{{ .builtin.cluster.uid }}]")]), t.cluster())


@pytest.fixture
def patient():
    return Patient(copy.deepcopy(grown()))


def state(obj, type_, **fields):
    next(each for each in obj["status"]["conditions"] if each["type"] == type_).update(fields)


def test_nothing_is_said_of_a_healthy_cluster_at_either_version(patient):
    assert patient.found() == Patient([at_v1beta1(each) for each in patient.objects]).found() == []


@pytest.mark.parametrize(("lost", "holder"), [("ClusterClass", "Cluster"), ("SimClusterTemplate", "ClusterClass")])
def test_a_missing_class_or_template_is_reported_and_not_the_failure_that_follows(patient, lost, holder):
    state(cluster := patient.one("Cluster"), "TopologyReconciled", status="False", reason="ReconcileFailed")
    assert patient.found() == [finding("TopologyNotReconciled", cluster)]
    patient.remove(patient.one(lost))
    about_the_topology = [each for each in patient.found() if each[0] != "OwnerUIDDead"]
    assert about_the_topology == [finding("DanglingReference", patient.one(holder))]


def test_an_upgrade_is_no_failure(patient):
    state(patient.one("Cluster"), "TopologyReconciled", status="False", reason="ClusterUpgrading")
    assert patient.found() == []


def test_a_cluster_without_its_references_is_reported_only_if_it_has_objects(patient):
    cluster = patient.one("Cluster")
    del cluster["spec"]["infrastructureRef"], cluster["spec"]["controlPlaneRef"], cluster["status"]
    assert patient.found().count(finding("TopologyReferenceMissing", cluster)) == 2
    new = [each for each in patient.objects if name(each) == "k" or each is cluster]
    assert finding("TopologyReferenceMissing", cluster) not in Patient(new).found()


@pytest.mark.parametrize("kind", ["SimCluster", "KubeadmControlPlane", "MachineDeployment"])
def test_a_second_object_for_one_part_is_reported(patient, kind):
    patient.objects.append(merge_patch(patient.one(kind), {"metadata": {"name": "second", "uid": "second"}}))
    assert finding("TopologyDuplicate", patient.one("Cluster")) in patient.found()


@pytest.mark.parametrize(
    ("template", "is_unstable"),
    [("[{{ 9 | randInt 1 }}]", True), ('[shuffle {{ .ago }} {{ "bcrypt" }} {{/* genCA */}} {{ $ago := 1 }}]', False)],
)
def test_a_patch_is_unstable_if_it_calls_a_function_of_chance(patient, template, is_unstable):
    (cls := patient.one("ClusterClass"))["spec"]["patches"] = [t.worker_patch(template)]
    assert patient.found() == [finding("PatchUnstable", cls)] * is_unstable


def test_the_clusters_uid_is_unstable_only_under_upstream(patient):
    metadata = patient.one("Cluster")["metadata"]
    metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if not k.startswith(keys.OURS)}
    assert patient.found() == [finding("PatchUnstable", patient.one("ClusterClass"))]


def test_an_in_place_update_is_stuck_once_it_has_failed_or_lasted_long(patient):
    machine = patient.one("Machine")
    machine["metadata"]["annotations"] = {in_place.IN_PROGRESS: ""}
    state(machine, "Updating", status="True", reason="InPlaceUpdating", lastTransitionTime=ago(minutes=1))
    assert patient.found() == []
    assert patient.found(later=timedelta(minutes=30)) == [finding("InPlaceUpdateStuck", machine)]
    state(machine, "Updating", reason="InPlaceUpdateFailed")
    assert patient.found() == [finding("InPlaceUpdateStuck", machine)]
