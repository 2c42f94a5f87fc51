"""A RolloutPolicy's freeze, during which edits wait, and healing and scaling go on."""

import asyncio

from capyard.api.rollout_policy import RolloutPolicy
from capyard.kube.objects import Key
from capyard.kube.patches import merge_patch
from tests.simulation import edits
from tests.simulation import objects as o
from tests.simulation.expected_machines import WAITING_KINDS, make_of_group
from tests.simulation.trace import Broken

WEIGHTS = {edits.upgrade: 3, edits.change_template: 2, edits.change_kubeadm: 1}

_KEY = Key("", "policy")
_POLICY = {"apiVersion": "capyard.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": _KEY.name}}
_FREEZE = {"start": "2030-01-01T00:00:00Z", "end": "2040-01-01T00:00:00Z"}


async def begin(stage):
    stage.trace.fault("freeze")
    await _apply(stage, {"clusterSelector": {}, "maxConcurrent": 1, "freezes": [_FREEZE]})
    await asyncio.sleep(30)
    # An older backup would bring back the older specs as the released ones.
    stage.backups.clear()
    stage.expected.is_frozen = True


async def end(stage):
    stage.trace.note(o.OPERATOR, "end the freeze")
    stage.expected.is_frozen = False
    stage.backups.clear()
    for group in stage.plane.groups():
        stage.expected.asked(group)
    if stage.rng.random() < 0.5:
        await _apply(stage, {"clusterSelector": {}, "maxConcurrent": 1})
    else:
        stage.policy = None
        await stage.plane.world.api(o.OPERATOR).delete(RolloutPolicy.KIND, _KEY)
    await asyncio.sleep(30)


def check_that_the_cluster_says_so(stage):
    groups = [each for each in stage.plane.groups() if each["kind"] in WAITING_KINDS]
    waiting = [o.title(each) for each in groups if make_of_group(each) != stage.expected.groups[o.name(each)].make]
    said = [
        each["message"]
        for each in o.conditions(stage.plane.get("Cluster", o.CLUSTER))
        if each["type"] == "RolloutPending"
    ]
    if untold := [each for each in waiting if not any(each in message for message in said)]:
        raise Broken(7, f"the edit of {untold[0]} waits, and the Cluster does not say so")


async def _apply(stage, spec):
    api = stage.plane.world.api(o.OPERATOR)
    await api.patch(RolloutPolicy.KIND, _KEY, _POLICY | {"spec": spec}, how="apply", manager="git")
    stage.policy = merge_patch(stage.plane.world.server.store.get(RolloutPolicy.KIND, _KEY), {"status": None})
