"""Keeps a fleet's rows current, by watching its objects."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

from capyard.api.cluster import Cluster
from capyard.api.machine import Machine
from capyard.kube.api import KubeError, Query
from capyard.kube.client import Client
from capyard.kube.core import ConfigMap
from capyard.kube.informer import Informer
from capyard.kube.objects import Key, Resource
from capyard.kube.store import Store
from capyard.query import lookup
from capyard.query.catalog import Catalog
from capyard.query.fleet import backups, reading, rows
from capyard.query.fleet.family import Family, cluster_of, families
from capyard.query.fleet.reading import Selection
from capyard.query.fleet.rows import ClusterRow, MachineRow

Row = TypeVar("Row", bound=ClusterRow | MachineRow, covariant=True)

_SETTLE_SECONDS = 0.1
_AGEING_SECONDS = 5
"""How often waits are judged again, since one becomes stuck without any change."""
_LOOK_UP_SECONDS = 60
"""How often to look again for a kind that is not served."""
_EXPIRY_SECONDS = 3600


class Update(NamedTuple, Generic[Row]):
    """The fleet as it is now. A row that has not changed is equal to what it was."""

    rows: Mapping[Key, Row]
    knows_backups: bool
    problem: str | None
    """Why the rows may be out of date."""


async def clusters(client: Client, selection: Selection) -> AsyncIterator[Update[ClusterRow]]:
    """Yields the selected Clusters' rows, and again after each change. It outlasts a server that goes away."""
    with _Watches(client, selection.namespace) as watches:
        fleet = _Clusters(client, watches, selection)
        while True:
            yield await fleet.update()
            await watches.change()


async def machines(client: Client, selection: Selection) -> AsyncIterator[Update[MachineRow]]:
    """The same for Machines."""
    with _Watches(client, selection.namespace) as watches:
        found = watches.follow(selection.query(Machine.KIND))
        owners = watches.follow(Query(Cluster.KIND, selection.namespace))
        while True:
            await watches.loaded()
            backed_up = watches.backups()
            made = reading.of_machines(selection.named(found), owners, backed_up)
            yield Update({Key(row.namespace, row.name): row for row in made}, backed_up.is_complete, found.failure)
            await watches.change()


@dataclass
class _Collection:
    """The objects of one watch, by their Cluster."""

    by_cluster: dict[Key, dict[Key, Resource]] = field(default_factory=dict)
    failure: str | None = None
    has_answered: bool = False

    def __iter__(self) -> Iterator[Resource]:
        return (obj for objects in self.by_cluster.values() for obj in objects.values())

    def of(self, clusters: Iterable[Key]) -> Iterator[Resource]:
        return (obj for key in clusters for obj in self.by_cluster.get(key, {}).values())

    def replace(self, old: Resource | None, new: Resource | None) -> None:
        if old:
            del self.by_cluster[_home(old)][old.key]
            if not self.by_cluster[_home(old)]:
                del self.by_cluster[_home(old)]
        if new:
            self.by_cluster.setdefault(_home(new), {})[new.key] = new


def _home(obj: Resource) -> Key:
    return obj.key if obj.kind == Cluster.KIND.kind else cluster_of(obj)


class _Watches:
    """Some watches whose changes are awaited together. They run until the `with` block ends."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.touched: set[Key] = set()
        self._client, self._changed = client, asyncio.Event()
        self._collections: dict[Query, _Collection] = {}
        self._informers: list[asyncio.Task[Any]] = []
        self._rested_at = time.monotonic()
        self._records = [self.follow(query) for query in backups.queries(namespace)]

    def __enter__(self) -> "_Watches":
        return self

    def __exit__(self, *_: object) -> None:
        for informer in self._informers:
            informer.cancel()

    def follow(self, query: Query) -> _Collection:
        """The objects of a query, which is watched from the first call on."""
        if query in self._collections:
            return self._collections[query]
        collection = self._collections[query] = _Collection()

        def changed(old: Resource | None, new: Resource | None) -> None:
            collection.replace(old, new)
            self.touched.update(_home(obj) for obj in (old, new) if obj)
            self._changed.set()

        def listed(failure: str | None) -> None:
            collection.failure, collection.has_answered = failure, True
            self._changed.set()

        model = ConfigMap if query.kind == ConfigMap.KIND else reading.model_of(query.kind)
        informer = Informer(self._client, query, model, Store(changed), listed)
        self._informers.append(asyncio.create_task(informer.run()))
        return collection

    async def loaded(self) -> None:
        """Returns once every watch has had its first answer."""
        while not all(each.has_answered for each in self._collections.values()):
            self._changed.clear()
            await self._changed.wait()

    async def change(self) -> None:
        """Returns a moment after a change, or after a few seconds. The costlier an update, the longer the moment."""
        pause = min(max(_SETTLE_SECONDS, 2 * (time.monotonic() - self._rested_at)), 1)
        with suppress(TimeoutError):
            async with asyncio.timeout(_AGEING_SECONDS):
                await self._changed.wait()
        await asyncio.sleep(pause)
        self._changed.clear()
        self._rested_at = time.monotonic()

    def backups(self) -> backups.Backups:
        records = (record for collection in self._records for record in collection)
        return backups.Backups.of(records, is_complete=not any(each.failure for each in self._records))


class _Clusters:
    """Makes a row again only if one of its objects has changed, or if time alone may change it."""

    def __init__(self, client: Client, watches: _Watches, selection: Selection) -> None:
        self._client, self._watches, self._selection = client, watches, selection
        self._clusters = watches.follow(selection.query(Cluster.KIND))
        self._parts = {kind.group_kind: watches.follow(Query(kind, selection.namespace)) for kind in reading.PARTS}
        self._rows: dict[Key, ClusterRow] = {}
        self._backups: backups.Backups | None = None
        self._expiries: dict[Key, datetime] = {}
        self._ask_again: dict[object, float] = {}
        self._aged_at = -math.inf

    async def update(self) -> Update[ClusterRow]:
        watches = self._watches
        await watches.loaded()
        with suppress(KubeError):  # The watch of the Clusters tells of a server that is away.
            await self._follow_control_planes()
            await self._read_expiries()
        await watches.loaded()
        touched, backed_up, now = set(watches.touched), watches.backups(), datetime.now(UTC)
        watches.touched.clear()
        stale = touched if backed_up == self._backups else {*touched, *self._rows}
        if time.monotonic() - self._aged_at >= _AGEING_SECONDS:
            stale |= {key for key, row in self._rows.items() if row.cause}
            self._aged_at = time.monotonic()
        made = {key: row for key, row in self._rows.items() if key not in stale}
        parts = (part for collection in self._parts.values() for part in collection.of(stale))
        for family in families(self._selection.named(self._clusters.of(stale)), parts):
            key = family.cluster.key
            made[key] = rows.of_cluster(family, now, backed_up.last(family.cluster), self._expiries.get(key))
        self._rows, self._backups = dict(sorted(made.items(), key=lambda item: item[0])), backed_up
        return Update(self._rows, backed_up.is_complete, self._clusters.failure)

    async def _follow_control_planes(self) -> None:
        references = (lookup.reference(each, "spec", "controlPlaneRef") for each in self._clusters)
        for wanted in {address[0] for address in references if address} - self._parts.keys():
            if self._is_due(wanted, _LOOK_UP_SECONDS) and (kind := await Catalog(self._client).preferred(wanted)):
                self._parts[wanted] = self._watches.follow(Query(kind, self._selection.namespace))

    async def _read_expiries(self) -> None:
        silent = [cluster for cluster in self._clusters if Family(cluster).lacks_expiry]
        due = [Family(cluster) for cluster in silent if self._is_due(cluster.metadata.uid, _EXPIRY_SECONDS)]
        found = await reading.secrets_expiry(self._client, due)
        self._expiries |= found
        self._watches.touched |= found.keys()

    def _is_due(self, question: object, seconds: float) -> bool:
        if time.monotonic() < self._ask_again.get(question, -math.inf):
            return False
        self._ask_again[question] = time.monotonic() + seconds
        return True
