import json
from typing import Annotated

import pytest

from capyard.api.columns import Column
from capyard.api.crds import all_crds, crd, with_v1beta1
from capyard.api.openapi import schema_of
from capyard.api.schema import Schema, Text256
from capyard.kube.objects import Kind, Model, Resource

CRDS = {definition["metadata"]["name"]: definition for definition in all_crds()}

each_crd = pytest.mark.parametrize("name", CRDS)


def without_prose(value, *, names=False):
    """Drops descriptions and rules' messages, but not the fields that happen to be called so."""
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: without_prose(item, names=key == "properties" and not names)
        for key, item in value.items()
        if names or key not in ("description", "message")
    }


def fields(schema, path=""):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")


@each_crd
def test_a_crd_has_upstreams_shape(shared_data, name):
    upstream = json.loads((shared_data / f"crds/{name}.json").read_text())["spec"]
    upstream["versions"] = [version for version in upstream["versions"] if version["name"] == "v1beta2"]
    assert without_prose(CRDS[name]["spec"]) == without_prose(upstream)


@each_crd
def test_a_crd_that_serves_v1beta1_too_has_upstreams_shape(shared_data, name):
    upstream = json.loads((shared_data / f"crds/{name}.json").read_text())["spec"]
    upstream["versions"] = upstream["versions"][-2:]  # The IPAM kinds have a v1alpha1 too.
    assert without_prose(with_v1beta1(CRDS[name])["spec"]) == without_prose(upstream)


def test_only_the_kubeadm_kinds_gain_the_old_contracts_label_with_v1beta1():
    labels = {name: with_v1beta1(definition)["metadata"]["labels"] for name, definition in CRDS.items()}
    labelled = {name.split(".")[0] for name in CRDS if labels[name].get("cluster.x-k8s.io/v1beta1") == "v1beta1"}
    assert labelled == {
        "kubeadmconfigs",
        "kubeadmconfigtemplates",
        "kubeadmcontrolplanes",
        "kubeadmcontrolplanetemplates",
    }


def test_every_kind_of_the_five_groups_has_a_crd(shared_data):
    missing = {path.stem for path in shared_data.glob("crds/*.json")} - set(CRDS)
    assert missing == {"providers.clusterctl.cluster.x-k8s.io"}


@each_crd
@pytest.mark.parametrize("version", [0, 1])
def test_every_field_has_a_description(name, version):
    schema = with_v1beta1(CRDS[name])["spec"]["versions"][version]["schema"]["openAPIV3Schema"]
    assert schema["description"]
    assert [path for path, field in fields(schema) if not field.get("description")] == [".metadata"]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("machines.cluster.x-k8s.io", {"cluster.x-k8s.io/provider": "cluster-api"}),
        (
            "kubeadmconfigs.bootstrap.cluster.x-k8s.io",
            {"cluster.x-k8s.io/provider": "bootstrap-kubeadm", "cluster.x-k8s.io/v1beta2": "v1beta2"},
        ),
        (
            "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io",
            {"cluster.x-k8s.io/provider": "control-plane-kubeadm", "cluster.x-k8s.io/v1beta2": "v1beta2"},
        ),
    ],
)
def test_labels_name_the_provider_and_the_contract_and_let_clusterctl_move_the_kind(name, labels):
    assert CRDS[name]["metadata"]["labels"] == {"clusterctl.cluster.x-k8s.io": "", **labels}


def test_a_later_marker_wins_and_keeps_the_rest():
    annotation = Annotated[Text256 | None, Schema("First.", pattern="^a$"), Schema("Second.", length=(0, 9))]
    assert schema_of(annotation) == {
        "type": "string",
        "description": "Second.",
        "pattern": "^a$",
        "minLength": 0,
        "maxLength": 9,
    }


def test_a_type_that_no_crd_can_hold_is_named():
    with pytest.raises(TypeError, match=r"set\[str\]"):
        schema_of(set[str])


def test_a_providers_kind_gets_its_labels_and_columns_and_no_needless_subresource():
    class RackSpec(Model):
        slots: int

    class Rack(Resource):
        KIND = Kind("example.com", "v1alpha1", "Rack", "racks")
        spec: RackSpec

    made = crd(Rack, labels={"a": "b"}, columns=[Column("Slots", "integer", ".spec.slots", "How many", wide=True)])
    (version,) = made["spec"]["versions"]
    assert made["metadata"] == {"name": "racks.example.com", "labels": {"clusterctl.cluster.x-k8s.io": "", "a": "b"}}
    assert version["subresources"] == {}
    assert version["additionalPrinterColumns"][0]["priority"] == 10
    assert version["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"] == ["slots"]
