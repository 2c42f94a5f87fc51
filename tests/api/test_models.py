"""Templates are cloned through the models, so decoding and encoding must lose nothing that has meaning."""

import msgspec
import pytest

from capyard.api.bootstrap import KubeadmConfigSpec
from capyard.api.drainrule import PodMatch
from capyard.api.kinds import MODELS
from capyard.api.machine import Bootstrap, MachineDeletion, MachineStatus
from capyard.api.openapi import schema_of
from capyard.kube.objects import to_json


def example(schema, falsy):
    """A value with every field of the schema. If `falsy`, its numbers are 0 and its booleans false."""
    match schema:
        case {"properties": properties}:
            return {name: example(each, falsy) for name, each in properties.items()}
        case {"additionalProperties": values}:
            return {"key": example(values, falsy)}
        case {"items": items}:
            return [example(items, falsy)]
        case {"format": "date-time"}:
            return "2026-01-02T03:04:05Z"
        case {"type": "string"}:
            return "text"
        case {"type": "boolean"}:
            return not falsy
        case {"type": "object"}:
            return {"name": "text"}
    return 0 if falsy else 7


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("falsy", [False, True])
def test_every_field_survives_even_with_a_value_that_the_schema_would_refuse(model, falsy):
    obj = example(schema_of(model), falsy)
    assert to_json(msgspec.json.decode(msgspec.json.encode(obj), type=model)) == obj


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (Bootstrap, {"dataSecretName": ""}),
        (KubeadmConfigSpec, {"joinConfiguration": {"controlPlane": {}}}),
        (KubeadmConfigSpec, {"initConfiguration": {"nodeRegistration": {"taints": []}}}),
        (KubeadmConfigSpec, {"clusterConfiguration": {"scheduler": {"extraArgs": [{"name": "a", "value": ""}]}}}),
        (PodMatch, {"selector": {}}),
        (MachineDeletion, {"nodeDrainTimeoutSeconds": 0}),
    ],
)
def test_an_empty_value_that_means_something_differs_from_none(model, value):
    decoded = msgspec.convert(value, model)
    assert to_json(decoded) == value
    assert decoded != model()


def test_an_absent_status_can_be_read_to_any_depth_and_adds_nothing_when_written():
    status = msgspec.convert({}, MachineStatus)
    assert status.initialization.infrastructure_provisioned is None
    assert status.deprecated.v1beta1.conditions == ()
    assert to_json(status) == {}
