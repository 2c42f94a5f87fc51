"""A cluster that upstream made and settled must be readable, and admitted as it is."""

import json

import msgspec
import pytest

from capyard.api.admission import default, validate
from capyard.api.kinds import MODELS
from capyard.kube.objects import to_json

BY_KIND = {model.KIND.kind: model for model in MODELS}


@pytest.fixture(scope="module")
def objects(shared_data):
    export = json.loads((shared_data / "backups/kubectl-v1beta2.json").read_text())
    found = [obj for obj in export["items"] if obj["kind"] in BY_KIND]
    assert {"Cluster", "Machine", "KubeadmConfig", "KubeadmControlPlane"} <= {obj["kind"] for obj in found}
    return found


def test_spec_and_status_pass_through_the_models_unchanged(objects):
    for obj in objects:
        again = to_json(msgspec.convert(obj, BY_KIND[obj["kind"]]))
        assert (again.get("spec"), again.get("status")) == (obj.get("spec"), obj.get("status"))


def test_a_restore_adds_no_default_and_meets_no_objection(objects):
    for obj in objects:
        assert default(obj).patches == []
        assert validate(obj) == ([], [])
