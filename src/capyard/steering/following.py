"""Waits for what a command has begun. Where no controller carries an upgrade on, this takes its steps."""

from collections.abc import Sequence
from contextlib import suppress

from capyard.api import keys, last_change, pause, upgrade
from capyard.api.cluster import Cluster
from capyard.api.contract import ProviderObject
from capyard.errors import Failure
from capyard.kube.api import Conflict, Query
from capyard.kube.client import Client
from capyard.kube.objects import Json, Key, dig, to_json
from capyard.kube.patches import merge_patch
from capyard.lifecycle import upgrade_steps
from capyard.lifecycle.upgrade_steps import Halt, Wait, Write
from capyard.query import object_status, waiting
from capyard.query.waiting import Awaited, Stores
from capyard.steering.edits import MANAGER
from capyard.steering.selection import Finder


async def until_topologies_have_acted(client: Client, clusters: Sequence[Key], timeout: float) -> None:
    """Until then, the objects that a topology makes still look finished."""

    def judge(stores: Stores) -> list[Awaited]:
        found = []
        for key in clusters:
            cluster = stores[Query(Cluster.KIND, key.namespace)].get(key)
            seen = object_status.by_type(cluster).get("TopologyReconciled") if cluster else None
            is_stopped = cluster is None or bool(dig(cluster, "spec", "paused"))
            has_acted = cluster and seen and (seen.observed_generation or 0) >= cluster.metadata.generation
            found.append(Awaited(f"Cluster {key}", is_stopped or bool(has_acted), "waiting for its topology"))
        return found

    queries = {Query(Cluster.KIND, key.namespace) for key in clusters}
    if clusters and (pending := await waiting.wait(client, queries, judge, lambda _: None, timeout)):
        raise waiting.timed_out(pending, timeout, "The controllers go on.")


async def advance(finder: Finder, key: Key, *, drives: bool) -> Wait | None:
    """Looks at a recorded upgrade, and takes its next step if it `drives`. None once it is over. Raises Failure."""
    cluster = await finder.cluster(key)
    try:
        record = upgrade.recorded(cluster.obj)
    except upgrade.Unreadable as error:
        raise Failure(f"{cluster.obj}: {error}. {upgrade.ways_out(cluster.obj)}.") from None
    if record is None:
        return None
    if cluster.obj.deleting or dig(cluster.obj, "spec", "paused") or keys.PAUSED in cluster.obj.annotations:
        state = "being deleted" if cluster.obj.deleting else "held" if pause.is_for_a_hold(cluster.obj) else "paused"
        raise Failure(f"{cluster.obj} is {state}, so its upgrade does not go on.")
    match upgrade_steps.decide(record, await finder.parts(cluster)):
        case Halt(message):
            # The Cluster was read first, so a controller may have moved on since.
            if (await Finder(finder.client).cluster(key)).obj.annotations != cluster.obj.annotations:
                return Wait("")
            raise Failure(f"{cluster.obj}: {message}.")
        case Write(patches, left) if drives:
            with suppress(Conflict):
                for subject, patch in patches:
                    await _patch(finder.client, subject, patch)
                # A topology's step has just changed the Cluster itself, so this is left to the next look.
                await _patch(finder.client, cluster, {"metadata": {"annotations": upgrade.annotation(left)}})
        case Wait() as wait:
            return wait
    return Wait("")


async def _patch(client: Client, subject: ProviderObject, patch: Json) -> None:
    old = to_json(subject.obj)
    annotations = last_change.annotation(old, merge_patch(old, patch)) | (dig(patch, "metadata", "annotations") or {})
    metadata = {"resourceVersion": subject.obj.metadata.resource_version, "annotations": annotations}
    await client.patch(subject.kind, subject.obj.key, patch | {"metadata": metadata}, manager=MANAGER)
