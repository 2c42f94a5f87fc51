"""What doctor says of other providers' clusters."""

import pytest

from capyard.api import keys
from capyard.operations.doctor.findings import FIX
from tests.support.foreign import K3S_KEYS, k3s_cluster
from tests.support.patients import Patient, name
from tests.support.views import stored


@pytest.fixture
def patient():
    return Patient([stored(obj, "default") for obj in k3s_cluster()])


def said(patient, code):
    return {
        each.subject.key.name + "/" + each.subject.kind.kind: each
        for each in patient.examine().findings
        if each.code.text == code
    }


def controller(obj):
    return next(ref["name"] for ref in obj["metadata"]["ownerReferences"] if ref.get("controller"))


def test_a_control_planes_lost_machine_and_secrets_are_named_and_given_back(patient):
    found = said(patient, "OwnerMissing")["first/Machine"]
    assert (found.message, found.cure) == ("It has no owner reference to KThreesControlPlane p.", FIX)
    patient.mend()
    assert {name(obj): controller(obj) for obj in patient.all("Secret")} == {"first": "first"} | {
        f"c-{purpose}": "p" for purpose in (*K3S_KEYS, "kubeconfig")
    }
    assert (controller(patient.one("Machine")), patient.found(), patient.mend()) == ("p", [], 0)


def test_a_machine_whose_control_plane_is_gone_is_an_orphan(patient):
    patient.remove(patient.one("KThreesControlPlane"))
    message = "It has no controller, and KThreesControlPlane p, which made it, does not exist."
    assert said(patient, "Orphan")["first/Machine"].message == message


def test_a_machine_that_was_made_by_hand_is_given_to_its_cluster(patient):
    del patient.one("Machine")["metadata"]["labels"][keys.CONTROL_PLANE_NAME]
    assert said(patient, "OwnerMissing")["first/Machine"].message == "It has no owner reference to Cluster c."
