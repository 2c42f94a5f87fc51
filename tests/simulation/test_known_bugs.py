"""The harness can fail: each history is clean, until a known bug is put back."""

import asyncio

import pytest

from capyard.kube.patches import merge_patch
from tests.simulation import bugs, edits, faults, freezes, history, rest, restores, shapes
from tests.simulation import objects as o
from tests.support.pools import sim_pool

_PLAIN = shapes.plain()
_WITH_FINALIZERS = [merge_patch(obj, {"metadata": {"finalizers": [o.FINALIZER]}}) for obj in _PLAIN]
_UPGRADED = history.plain_story(_PLAIN, restores.upgrade_the_api)


async def _orphan_for_a_while(stage):
    """A paused Machine is not adopted."""
    worker, paused = stage.plane.objects("Machine")[-1], "cluster.x-k8s.io/paused"
    await edits.edit(stage, worker, {"metadata": {"ownerReferences": None, "annotations": {paused: ""}}}, o.BYSTANDER)
    await asyncio.sleep(10)
    await edits.edit(stage, worker, {"metadata": {"annotations": {paused: None}}}, o.BYSTANDER)


async def _lose_a_worker_in_a_copy(stage, copy):
    await asyncio.sleep(30)
    await edits.delete(stage, copy.objects("Machine")[-1], plane=copy)
    await asyncio.sleep(600)
    copy.stop()


async def _restore_elsewhere(stage):
    copy = stage.new_copy()
    copy.start()
    await copy.create(shapes.NAMESPACE)
    await restores.deliver(stage, [restores.saved(obj, keeps_owners=False) for obj in stage.plane.objects()], copy)
    return copy


async def _delete_in_a_restored_copy(stage):
    await _lose_a_worker_in_a_copy(stage, await _restore_elsewhere(stage))


async def _delete_in_a_copied_store(stage):
    """With no route to the cluster and another's provider, the copy can see no claim."""
    stage.has_foreign_provider = True
    await history.create(stage, _PLAIN)
    await rest.come_to_rest(stage)
    (copy := stage.new_copy()).has_route = False
    restores.load(copy, stage.plane.objects())
    await _lose_a_worker_in_a_copy(stage, copy)


async def _restore_an_outgrown_pool(stage):
    stage.has_foreign_provider = True
    await history.create(stage, [*shapes.plain(workers=None), *map(shapes.placed, sim_pool(replicas=1))])
    await rest.come_to_rest(stage)
    backup = [restores.saved(obj, keeps_owners=False) for obj in stage.plane.objects()]
    await edits.edit(stage, *stage.plane.objects("MachinePool"), {"spec": {"replicas": 3}})
    await rest.come_to_rest(stage)
    (copy := stage.new_copy()).start()
    await copy.create(shapes.NAMESPACE)
    await restores.deliver(stage, backup, copy)
    await asyncio.sleep(90)
    copy.stop()
    await rest.come_to_rest(stage)


async def _wake_in_the_middle_of_a_deletion(stage):
    """The request has passed validation, and arrives after the scale-down has been called off."""
    (deployment,), leader = stage.plane.objects("MachineDeployment"), stage.plane.leaders["manager"]
    leader.freezes_before = "delete Machine"
    await edits.edit(stage, deployment, {"spec": {"replicas": 0}})
    await asyncio.sleep(5)
    assert not leader.awake.is_set()
    for parent in deployment, *stage.plane.objects("MachineSet"):
        await edits.edit(stage, parent, {"spec": {"replicas": deployment["spec"]["replicas"]}})
    async with faults.frozen(stage, "manager"):
        await rest.come_to_rest(stage)


async def _wake_with_a_watch_of_pools_behind(stage):
    extras = map(shapes.placed, [*sim_pool(replicas=1), shapes.health_check()])
    await history.create(stage, [*shapes.plain(workers=None), *extras])
    await rest.come_to_rest(stage)
    async with faults.frozen(stage, "manager", SimMachinePool=3):
        await edits.edit(stage, *stage.plane.objects("MachinePool"), {"spec": {"replicas": 3}})
    await rest.come_to_rest(stage)


async def _upgrade_during_a_freeze(stage):
    await freezes.begin(stage)
    (control_plane,) = stage.plane.objects("KubeadmControlPlane")
    await edits.edit(stage, control_plane, edits.with_version(control_plane, "v1.34.9"))


_CASES = {
    "no-release": (history.plain_story(_PLAIN, _upgrade_during_a_freeze), 1, "was created, and no edit"),
    "no-gate": (history.plain_story(_PLAIN, _delete_in_a_restored_copy), 8, "does not own"),
    "no-plane-id": (_delete_in_a_copied_store, 8, "does not own"),
    "no-pause": (_restore_an_outgrown_pool, 8, "does not own"),
    "no-fence": (history.plain_story(_PLAIN, _wake_in_the_middle_of_a_deletion), 1, "no edit"),
    "no-validation": (_wake_with_a_watch_of_pools_behind, 1, "no edit"),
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
