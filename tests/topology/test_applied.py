"""The record of what was applied, against the simulator's server-side apply."""

import random

from capyard.api import keys
from capyard.fakeapi.fields import apply_patch, track_update
from capyard.kube.patches import merge_patch
from capyard.topology import applied

KEYED = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
SCHEMA = {"properties": {"spec": {"properties": {"keyed": KEYED, "set": {"x-kubernetes-list-type": "set"}}}}}
THEIRS = {"metadata": {"labels": {"theirs": "x"}}, "spec": {"keyed": [{"name": "theirs"}], "id": "x"}}


def some_object(rng):
    def some(names="abc"):
        return [name for name in names if rng.random() < 0.6]

    spec = {
        "keyed": [{"name": name, **dict.fromkeys(some("xy"), rng.randrange(2))} for name in some()],
        "set": some(),
        "atomic": [{"name": name} for name in some()],
        "nested": {name: {"inner": rng.randrange(2)} for name in some()},
    }
    metadata = {"name": "x", "labels": dict.fromkeys([keys.TOPOLOGY_OWNED, *some()], "")}
    body = {"apiVersion": "a/v1", "kind": "K", "metadata": metadata, "spec": {k: v for k, v in spec.items() if v}}
    return applied.intent(body, "uid")


def content(obj):
    return merge_patch(obj, {"metadata": {"managedFields": None}})


def test_an_apply_after_a_restore_gives_what_it_would_have_given_without_one():
    rng = random.Random(0)
    for _ in range(200):
        first, second = some_object(rng), some_object(rng)
        running = apply_patch(apply_patch({}, first.body, applied.MANAGER, SCHEMA), THEIRS, "provider", SCHEMA)
        restored = track_update({}, content(running), "restorer", SCHEMA)
        entries = applied.reclaimed(restored["metadata"]["managedFields"], first.record)
        reclaimed = merge_patch(restored, {"metadata": {"managedFields": entries}})
        expected, got = (apply_patch(each, second.body, applied.MANAGER, SCHEMA) for each in (running, reclaimed))
        assert content(got) == content(expected)
