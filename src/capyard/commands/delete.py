"""Deleting a cluster, and waiting until nothing of it is left. The controllers and the collector do the work."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from capyard.api.cluster import Cluster
from capyard.api.conditions import STEP_FAILED
from capyard.api.machine import Machine
from capyard.commands import key_archive, removal, takeover
from capyard.errors import Failure
from capyard.hold import record
from capyard.kube.api import ApiError, KubeError, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.core import ConfigMap, Secret
from capyard.kube.objects import GroupKind, Kind, Resource
from capyard.ownership import teardown
from capyard.ownership.links import is_cluster_api
from capyard.query import lookup, object_status, waiting
from capyard.query.catalog import Catalog, each
from capyard.query.fleet import blockers, causes
from capyard.query.fleet.family import Family
from capyard.query.waiting import Awaited, Report, Stores
from capyard.snapshot import scope
from capyard.snapshot.live import take


def check_allowed(cluster: Resource, *, keep_hosts: bool) -> None:
    """Raises Failure for a protected cluster, and for one whose hosts this plane may not destroy."""
    is_a_copy = takeover.is_judged(cluster) and not record.as_noted(cluster).manages
    if teardown.is_protected(cluster) and not is_a_copy:
        raise Failure(f"{teardown.protection(cluster)}.")
    if not keep_hosts and (denied := takeover.denial(cluster)):
        raise Failure(f"{denied.why}.")


async def save_keys(client: Client, cluster: Resource, origin: str, warn: Callable[[str], None]) -> Path | None:
    """Writes a backup with the cluster's keys, and returns its path. None for a copy, which needs none.

    Call it before `keeping_hosts`, whose pause a restore would take for the user's.
    """
    if key_archive.is_plainly_a_copy(cluster):
        return None
    try:
        return await key_archive.archive(client, cluster, origin, warn)
    except (Failure, KubeError) as error:
        raise Failure(f"Nothing was removed, as this may be the only copy of the cluster's keys. {error}") from None


async def keeping_hosts(client: Client, cluster: Resource) -> int:
    """Removes the Cluster and what belongs to it alone. Returns how many other objects went with it."""
    await removal.pause(client, cluster)  # First, so that nothing is added to what is then read.
    members = scope.clusters(await take(client, scope.Scope(cluster.namespace))).get(cluster.key)
    if members is None or members.cluster.head.metadata.uid != cluster.metadata.uid:
        raise Failure(f"{cluster} has been deleted by somebody else meanwhile.")
    await removal.remove(client, cluster, [obj.head for obj in members.own], [obj.head for obj in members.shared])
    return len(members.own) - 1


async def delete(client: Client, cluster: Resource) -> None:
    """Deletes the very Cluster that the user was shown, and never a later one of its name."""
    with suppress(NotFound):
        await client.delete(Cluster.KIND, cluster.key, uid=cluster.metadata.uid)


class Remains:
    """A Cluster and all that goes with it. Owners vanish on the way, so their UIDs are noted beforehand."""

    def __init__(self, cluster: Resource, objects: Sequence[Resource]) -> None:
        self._cluster = cluster
        self._deleted_uids = {cluster.metadata.uid}
        self._at_first = self.among(objects)

    def among(self, objects: Sequence[Resource]) -> list[Resource]:
        """Those of the objects that go with the Cluster.

        One that has another owner too stays, and is not waited for.
        """
        while True:
            found = [obj for obj in objects if self._is_deleted_too(obj)]
            uids = {obj.metadata.uid for obj in found}
            if uids <= self._deleted_uids:
                return found
            self._deleted_uids |= uids

    def awaited(self, objects: Sequence[Resource]) -> list[Awaited]:
        left = self.among(objects)
        live = next((obj for obj in left if obj.metadata.uid == self._cluster.metadata.uid), None)
        machines, total = _machines(left), _machines(self._at_first)
        if machines:
            state = f"{machines} Machine{'s' * (machines > 1)} left"
        elif live:
            state = "being deleted"
        else:
            counts = Counter(obj.kind for obj in left)
            state = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items())) + " left" if left else "gone"
        why = object_status.troubles(object_status.conditions_of(live)) if live else []
        relevant = tuple(each for each in why if each.type in ("Paused", "Deleting", STEP_FAILED))
        count = (max(0, total - machines), total) if total else None
        found = causes.of_cluster(Family(live), datetime.now(UTC)) if live else []
        blocker = blockers.described(each for each in found if each.final)
        return [Awaited(str(self._cluster), not left, state, relevant, count, blocker)]

    def _is_deleted_too(self, obj: Resource) -> bool:
        owners = {owner.uid for owner in obj.metadata.owner_references}
        return obj.metadata.uid == self._cluster.metadata.uid or (bool(owners) and owners <= self._deleted_uids)


async def delete_and_wait(client: Client, cluster: Resource, report: Report, timeout: float) -> None:
    """Deletes the Cluster, and raises Failure if anything of it is left after `timeout` seconds."""
    queries = await _queries(client, cluster)
    lists = dict(zip(queries, await each(queries, lambda query: _readable(client, query)), strict=True))
    remains = Remains(cluster, [obj for objects in lists.values() for obj in objects])
    watched = [query for query, objects in lists.items() if remains.among(objects) or query.kind == Cluster.KIND]
    await delete(client, cluster)

    def judge(stores: Stores) -> list[Awaited]:
        return remains.awaited([obj for store in stores.values() for obj in store])

    if pending := await waiting.wait(client, watched, judge, report, timeout):
        advice = f"The deletion goes on. `capyard describe cluster {cluster.name} -n {cluster.namespace}` shows more."
        raise waiting.timed_out(pending, timeout, advice)


async def _queries(client: Client, cluster: Resource) -> list[Query]:
    catalog = Catalog(client)
    kinds: dict[GroupKind, Kind] = {Cluster.KIND.group_kind: Cluster.KIND}
    for served in await each(filter(is_cluster_api, await catalog.groups()), catalog.in_group):
        for kind in served:
            kinds.setdefault(kind.group_kind, kind)
    return [Query(kind, cluster.namespace) for kind in kinds.values() if kind.namespaced] + [
        Query(model.KIND, cluster.namespace, lookup.labelled(cluster.name)) for model in (Secret, ConfigMap)
    ]


async def _readable(client: Client, query: Query) -> Sequence[Resource]:
    try:
        return await lookup.listed(client, query)
    except (ApiError, msgspec.ValidationError):
        return []  # A kind that this user may not list must not keep them from deleting.


def _machines(objects: Iterable[Resource]) -> int:
    return sum(obj.group_kind == Machine.KIND.group_kind for obj in objects)
