"""The harness can fail: each history is clean, until a known bug is put back."""

import asyncio

import pytest

from capyard.kube.patches import merge_patch
from tests.simulation import bugs, edits, history, restores, shapes
from tests.simulation import objects as o

_PLAIN = shapes.plain()
_WITH_FINALIZERS = [merge_patch(obj, {"metadata": {"finalizers": [o.FINALIZER]}}) for obj in _PLAIN]
_UPGRADED = history.plain_story(_PLAIN, restores.upgrade_the_api)


async def _orphan_for_a_while(stage):
    """A paused Machine is not adopted."""
    worker, paused = stage.plane.objects("Machine")[-1], "cluster.x-k8s.io/paused"
    await edits.edit(stage, worker, {"metadata": {"ownerReferences": None, "annotations": {paused: ""}}}, o.BYSTANDER)
    await asyncio.sleep(10)
    await edits.edit(stage, worker, {"metadata": {"annotations": {paused: None}}}, o.BYSTANDER)


_CASES = {
    "exact-string-versions": (_UPGRADED, 1, "was created, and no edit"),
    "overwritten-finalizers": (history.plain_story(_WITH_FINALIZERS), 5, "removed another party's finalizer"),
    "machine-owned-ca": (history.plain_story(_PLAIN), 4, "Secret c-ca should have the owner"),
    "scaling-before-adoption": (history.plain_story(_PLAIN, _orphan_for_a_while), 1, "no edit"),
    "stale-owner-versions": (_UPGRADED, 4, "v1alpha4, which is not served"),
}


@pytest.mark.parametrize("name", bugs.ALL)
def test_a_known_bug_is_caught(name):
    story, promise, words = _CASES[name]
    clean = history.run(0, story)
    assert not clean.broken, clean.report()

    with bugs.ALL[name]():
        result = history.run(0, story)
    assert result.broken and result.broken.promise == promise and words in str(result.broken), result.report()
