"""The plane is lost, and its objects come back into another."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from capyard.kube.api import Conflict
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from tests.simulation import edits, shapes
from tests.simulation import objects as o
from tests.simulation.expected_machines import stands_for_a_host

_SERVERS = ("uid", "resourceVersion", "creationTimestamp", "generation", "deletionTimestamp")


class Backup(NamedTuple):
    objects: list
    expected: tuple
    put_back: list
    restored: set


def _take(stage):
    return Backup(stage.plane.objects(), stage.expected.saved(), list(stage.put_back), set(stage.plane.restored))


def names_the_site(objects):
    """Nothing ties a backup to the hosts until it names their endpoint."""
    return any(obj["kind"] == "SimCluster" and dig(obj, "spec", "controlPlaneEndpoint") for obj in objects)


async def back_up(stage):
    if names_the_site(stage.plane.objects()):
        stage.trace.note(o.OPERATOR, f"take backup {len(stage.backups)}")
        stage.backups.append(_take(stage))


async def restore(stage):
    rng, backup = stage.rng, _take(stage)
    is_snapshot = rng.random() < 0.35
    is_old = bool(stage.backups and rng.random() < 0.5 and stage.site.cluster.facts.identity)
    stage.plane.stop()
    stage.trace.fault("lost plane")
    if is_old:
        backup = _rewind(stage, rng.randrange(len(stage.backups)))
    stage.has_lost_objects |= is_old or any(map(o.is_deleting, backup.objects))
    await asyncio.sleep(rng.choice([0, 5, 60]))
    if in_place := rng.random() < 0.5:
        stage.trace.fault("restore in place")
    # What nobody has claimed yet is adopted by the plane that goes on with it.
    has_an_id = any(obj["kind"] == "SimCluster" and dig(obj, "spec", "id") for obj in backup.objects)
    stage.is_unowned = not (has_an_id and stage.is_claimed)
    if is_snapshot:
        _from_snapshot(stage, backup, is_upgraded=rng.random() < 0.5, in_place=in_place)
        if is_old and in_place:
            _note_going_back(stage, backup)
    else:
        await object_by_object(stage, backup.objects, in_place=in_place)
    if not in_place and rng.random() < 0.7:
        await asyncio.sleep(rng.choice([0, 5, 60]))
        await take_over(stage)


def _note_going_back(stage, backup):
    stage.has_gone_back = True
    clusters = (obj for obj in backup.objects if obj["kind"] == "Cluster")
    stamps = (o.annotations(each).get(f"capyard.dev/seen-{each['metadata']['uid']}", "") for each in clusters)
    stage.witness.is_from_before_init = not any("/" in stamp for stamp in stamps)
    stage.set_reachable(stage.site.cluster.facts.reachable)


async def take_over(stage):
    """As `capyard resume --take-over` does."""
    for cluster in stage.plane.objects("Cluster"):
        stage.witness.owner = stage.plane.world.plane
        request = {"capyard.dev/take-over": f"{cluster['metadata']['uid']}/{stage.plane.world.plane}"}
        await edits.edit(stage, cluster, {"metadata": {"annotations": request}})


def _rewind(stage, number):
    stage.trace.fault("old restore", f"backup {number}")
    backup = stage.backups[number]
    stage.expected.rewind(backup.expected)
    hosts = {o.name(obj) for obj in backup.objects if obj["kind"] == "SimMachine" and dig(obj, "spec", "providerID")}
    stage.expected.lost = set(stage.expected.members) - hosts
    stage.put_back = list(backup.put_back)
    return backup


def return_to_the_first_snapshot(stage, *, in_place=True):
    stage.plane.stop()
    _from_snapshot(stage, _rewind(stage, 0), is_upgraded=False, in_place=in_place)


async def restore_by_object(stage, *, in_place=True):
    stage.plane.stop()
    await object_by_object(stage, stage.plane.objects(), in_place=in_place)


async def restore_all_but(stage, kind, prefix):
    """Returns the rest, for `deliver`."""
    objects = [saved(obj, keeps_owners=False) for obj in stage.plane.objects()]
    late = [obj for obj in objects if obj["kind"] == kind and o.name(obj).startswith(prefix)]
    stage.plane.stop()
    await begin(stage, [obj for obj in objects if obj not in late], in_place=True)
    return late


async def upgrade_the_api(stage):
    backup = _take(stage)
    stage.plane.stop()
    _from_snapshot(stage, backup, is_upgraded=True, in_place=True)


def _lose_track(stage, present):
    """A Machine that is not there, and that no Node points at, has left no evidence."""
    known = {o.name(obj) for obj in present if stands_for_a_host(obj)}
    ready = (node for node in stage.nodes() if {"type": "Ready", "status": "True"} in map(_state, o.conditions(node)))
    known |= {o.annotations(node).get(o.BACK_POINTER) for node in ready}
    for name, member in stage.expected.members.items():
        if member.stays and name not in known:
            stage.expected.lose(name)


def _state(condition):
    return {"type": condition["type"], "status": condition["status"]}


def _from_snapshot(stage, backup, is_upgraded, in_place):
    stage.trace.fault("etcd snapshot")
    objects = backup.objects
    if is_upgraded:
        stage.trace.fault("API upgrade")
        objects = [_as_an_old_release_wrote(obj) for obj in objects]
    plane = stage.new_plane(in_place=in_place)
    plane.restored = set(backup.restored)
    load(plane, objects)
    for obj in filter(o.is_group, objects):
        stage.expected.asked(obj)
    for obj in filter(stands_for_a_host, objects):
        stage.expected.arrived(obj, plane)
    _lose_track(stage, objects)


def load(plane, objects):
    plane.world.server.load(shapes.NAMESPACE)
    for obj in objects:
        plane.world.server.load(obj)
    plane.has_been_judged.clear()
    plane.start()


def _as_an_old_release_wrote(obj):
    """With owners at a version that is no longer served, and versions of Kubernetes without their `v`."""
    if references := [
        each | {"apiVersion": each["apiVersion"].replace("v1beta2", "v1alpha4")} for each in o.owners(obj)
    ]:
        obj = merge_patch(obj, {"metadata": {"ownerReferences": references}})
    if obj["kind"] == "Machine" and "version" in obj["spec"]:
        return merge_patch(obj, {"spec": {"version": obj["spec"]["version"].removeprefix("v")}})
    if obj["kind"] == "MachineSet":
        version = obj["spec"]["template"]["spec"]["version"].removeprefix("v")
        return merge_patch(obj, {"spec": {"template": {"spec": {"version": version}}}})
    return obj


async def object_by_object(stage, stored, *, in_place=False):
    """As Velero or `kubectl create` would: new UIDs, no status, any order, and nothing paused."""
    rng, trace = stage.rng, stage.trace
    keeps_owners = rng.random() < 0.5
    trace.fault("dead UIDs" if keeps_owners else "no owners")
    objects = [saved(obj, keeps_owners) for obj in rng.sample(stored, len(stored))]
    trace.fault("shuffled restore")
    late = []
    if rng.random() < 0.4 and len(objects) > 3:
        late = rng.sample(objects, rng.randint(1, len(objects) // 3))
        trace.fault("partial restore", f"without {', '.join(map(o.title, late))}")
    await begin(stage, [obj for obj in objects if obj not in late], in_place)
    if late:
        await asyncio.sleep(rng.choice([40, 100, 300]))
        await deliver(stage, late)


async def begin(stage, objects, in_place):
    plane = stage.new_plane(in_place=in_place)
    plane.start()
    await plane.create(shapes.NAMESPACE)
    _lose_track(stage, objects)
    await deliver(stage, objects)


def saved(obj, keeps_owners):
    dropped = dict.fromkeys((*_SERVERS, "deletionGracePeriodSeconds", *(() if keeps_owners else ["ownerReferences"])))
    kept = [each for each in o.finalizers(obj) if each not in ("orphan", "foregroundDeletion")]
    return merge_patch(obj, {"status": None, "metadata": dropped | {"finalizers": kept or None}})


async def deliver(stage, objects, plane=None):
    plane, gap = plane or stage.plane, stage.rng.choice([0, 0.05, 1])
    for obj in objects:
        await asyncio.sleep(stage.rng.uniform(0, gap))
        stage.trace.note(f"{o.OPERATOR} {plane.name}", f"restore {o.title(obj)}")
        with suppress(Conflict):
            await plane.create(obj)
            plane.restored.add(plane.get(obj["kind"], o.name(obj))["metadata"]["uid"])
