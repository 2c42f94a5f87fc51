"""Properties of conversion, over objects generated from the schemas."""

import json
import random
from functools import cache

import pytest

from capyard.api.conversion import convert, path_as_given, saved_data, to_current
from capyard.api.conversion.schemas import current_schema, old_schema
from capyard.kube.objects import dig, to_json
from capyard.simulator.schemas import Conformed
from tests.support import generated
from tests.support.admissible import KINDS
from tests.support.generated import NOTHING, changes, differences, leaves

COUNT = 25
each_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def objects(kind, version):
    return list(generated.objects(kind, version, COUNT))


def at(version, obj):
    return convert(obj, generated.api_version(obj["kind"], version), lambda kind: "v1beta2")


def without_memory(obj):
    copy = to_json(obj)
    saved_data.take(copy)
    return copy


def is_within(path, remarks):
    return any(path[: len(remark.path)] == remark.path for remark in remarks)


def is_derived(path):
    """These follow from other fields going down, whatever was written."""
    return path[:2] == ("status", "nodeRef") and path[2] != "name"


@each_kind
def test_the_generated_objects_are_valid_and_between_them_have_every_field(kind):
    for version, schema in (("v1beta1", old_schema(kind)), ("v1beta2", current_schema(kind))):
        assert not [error for obj in objects(kind, version) for error in Conformed(obj, None, schema).errors]
        assert objects(kind, version)[0]["spec"].keys() == schema["properties"]["spec"]["properties"].keys()


@each_kind
def test_going_down_and_up_again_loses_nothing(kind):
    for obj in objects(kind, "v1beta2"):
        back = at("v1beta2", at("v1beta1", obj))
        assert (differences if kind in saved_data.KINDS else changes)(obj, back) == {}


@each_kind
def test_going_up_and_down_again_loses_only_what_is_named_as_dropped(kind):
    for obj in objects(kind, "v1beta1"):
        back, dropped = without_memory(at("v1beta1", at("v1beta2", obj))), to_current(obj).dropped
        lost = {
            path: (before, after)
            for path, (before, after) in changes(obj, back).items()
            if not (is_within(path, dropped) or is_derived(path))
            and (path[-1], before, after) != ("namespace", None, generated.NAMESPACE)
            and (kind, path) != ("KubeadmControlPlane", ("status", "ready"))
        }
        assert lost == {}
        assert not [remark for remark in dropped if leaves(back).get(remark.path) not in NOTHING]


@each_kind
def test_a_second_round_trip_changes_nothing_more(kind):
    for obj in objects(kind, "v1beta1"):
        shown = at("v1beta1", at("v1beta2", obj))
        assert differences(shown["spec"], at("v1beta1", at("v1beta2", shown))["spec"]) == {}


@each_kind
def test_whatever_is_stored_can_be_written_back_at_v1beta1(kind):
    for obj in objects(kind, "v1beta2"):
        conformed = Conformed(at("v1beta1", obj), None, old_schema(kind))
        assert (conformed.errors, conformed.unknown) == ([], [])


@each_kind
def test_going_up_leaves_no_unknown_field_and_no_empty_value_that_v1beta2_refuses(kind):
    for obj in objects(kind, "v1beta1"):
        conformed = Conformed(at("v1beta2", obj), None, current_schema(kind))
        # v1beta2 requires more, and a mount with no words in it is a mistake in any version.
        refused = [e for e in conformed.errors if e.reason != "FieldValueRequired" and ".mounts[" not in e.field]
        assert (refused, conformed.unknown) == ([], [])


@pytest.mark.parametrize("kind", sorted(saved_data.KINDS))
def test_an_edit_at_v1beta1_wins_over_the_annotation_and_changes_nothing_else(kind):
    rng = random.Random(kind)
    for obj in objects(kind, "v1beta2"):
        old = at("v1beta1", obj)
        numbers = [path for path, value in leaves(old["spec"]).items() if type(value) is int]
        for *parents, name in rng.sample(numbers, min(2, len(numbers))):
            edited = to_json(old)
            parent = edited["spec"]
            for step in parents:
                parent = parent[step]
            parent[name] = 4321
            ((path, (_, value)),) = [each for each in differences(obj, at("v1beta2", edited)).items() if each[1][1]]
            assert (path_as_given(old, path), value) == (("spec", *parents, name), 4321)


@each_kind
def test_any_part_of_an_object_converts_as_server_side_apply_needs(kind):
    def part_of(value):
        if type(value) is list:
            return [part_of(item) for item in value if rng.random() < 0.7]
        if type(value) is dict:
            return {name: rng.choice([part_of(v)] * 5 + [None]) for name, v in value.items() if rng.random() < 0.7}
        return value

    rng = random.Random(kind)
    for obj in objects(kind, "v1beta2")[:8]:
        for whole, version, schema in ((obj, "v1beta1", old_schema), (at("v1beta1", obj), "v1beta2", current_schema)):
            part = part_of(whole) | {name: whole[name] for name in ("apiVersion", "kind", "metadata")}
            converted = at(version, part)
            pruned = changes(converted, Conformed(converted, None, schema(kind)).object)
            assert [path for path, (before, _) in pruned.items() if before not in NOTHING] == []


@each_kind
def test_values_of_the_wrong_type_are_reported_and_never_raise(kind):
    def spoil(value):
        if rng.random() < 0.1:
            return rng.choice(["text", 7, 1.5, True, [], [3], [{}], {"name": []}])
        if type(value) is list:
            return [spoil(item) for item in value]
        return {name: spoil(part) for name, part in value.items()} if type(value) is dict else value

    rng, reported = random.Random(kind), 0
    for obj in objects(kind, "v1beta1")[:6]:
        shown = at("v1beta1", at("v1beta2", obj))
        for version in ("v1alpha3", "v1beta1"):
            spoilt = spoil(shown)
            head = {"apiVersion": generated.api_version(kind, version), "kind": kind}
            converted = to_current(spoilt | head if type(spoilt) is dict else head)
            assert converted.obj["apiVersion"] == KINDS[kind].api_version
            reported += len(converted.invalid)
    assert reported


@each_kind
def test_every_field_of_the_versions_before_arrives_or_is_named_as_dropped(shared_data, kind):
    path = shared_data / f"crds-v1.4/{KINDS[kind].plural}.{KINDS[kind].group}.json"
    versions = json.loads(path.read_text())["spec"]["versions"] if path.exists() else []
    assert versions or kind == "MachineDrainRule"
    for version in versions:
        api_version = f"{KINDS[kind].group}/{version['name']}"
        for obj in generated.objects_of(version["schema"]["openAPIV3Schema"], api_version, kind, 3):
            converted = to_current(obj)
            assert (converted.unknown, converted.invalid) == ((), ())
            assert Conformed(converted.obj, None, current_schema(kind)).unknown == []
            arrived = list(leaves(without_memory(at("v1beta1", converted.obj))).values())
            missing = {
                path: value
                for path, value in leaves(obj["spec"], ("spec",)).items()
                if value not in (*NOTHING, *arrived) and not is_within(path, converted.dropped)
            }
            assert missing == {}


def test_upstreams_own_cluster_converts_to_what_upstream_served_at_the_other_version(shared_data):
    def saved(version):
        items = json.loads((shared_data / f"backups/kubectl-{version}.json").read_text())["items"]
        return {(obj["kind"], obj["metadata"]["name"]): obj for obj in items if obj["kind"] in KINDS}

    def readable(obj):
        return without_memory(obj), json.loads(dig(obj, "metadata", "annotations", saved_data.ANNOTATION) or "{}")

    old, new = saved("v1beta1"), saved("v1beta2")
    assert len(new) > 15
    for key, obj in new.items():
        assert at("v1beta2", old[key]) == obj
        assert readable(at("v1beta1", obj)) == readable(old[key])
