"""Looks at every cluster's health from time to time, for the metrics, and to warn of each failure and long wait.

It reads only the controllers' caches and writes only Events, once for each trouble. So a fleet at rest stays quiet.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

from capyard.api.cluster import Cluster
from capyard.api.contract import ProviderObject
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.engine.controller import Event
from capyard.engine.events import log_fields
from capyard.engine.manager import Manager
from capyard.engine.observations import NotLoaded, Unreadable
from capyard.engine.view import View
from capyard.kube.api import Api
from capyard.kube.core import ConfigMap
from capyard.kube.decoding import Undecodable
from capyard.kube.informer import Informer
from capyard.kube.objects import Key, Resource
from capyard.kube.store import Store
from capyard.query.fleet import backups, causes, rows
from capyard.query.fleet.cause import Cause, Severity
from capyard.query.fleet.family import Family, families
from capyard.query.fleet.rows import ClusterRow

log = logging.getLogger(__name__)

UNREADABLE = (NotLoaded, Unreadable, Undecodable)

_COMPONENT = "fleet-monitor"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_PAUSE_PER_SECOND_OF_WORK = 100
_TROUBLES = (Severity.FAILED, Severity.DEGRADED, Severity.STUCK)
_HAS_ITS_OWN_EVENT = "Retrying"


class Seen(NamedTuple):
    """One cluster, at the last look."""

    cluster: Cluster
    row: ClusterRow
    troubles: Sequence[Cause]
    """Its failures and long waits."""
    reported: frozenset[tuple[str, str]] = frozenset()
    """The UID and the reason of each trouble that has had its Event."""


class FleetMonitor:
    """Runs beside the core controllers' manager, for as long as that leads."""

    def __init__(self, api: Api, manager: Manager, clock: Callable[[], datetime]) -> None:
        self.manager, self._api, self._clock = manager, api, clock
        self.seen: dict[Key, Seen] = {}
        self._records = {query: Store[ConfigMap]() for query in backups.queries(manager.shard.namespace)}
        self._has_listed: dict[object, bool] = {}

    def backups(self) -> backups.Backups | None:
        """None until the records have been read, since no record would pass for no backup."""
        if sum(self._has_listed.values()) < len(self._records):
            return None
        return backups.Backups.of(record for store in self._records.values() for record in store)

    async def run(self) -> None:
        """Runs until it is cancelled. It takes about a hundredth of the processor's time at most."""
        await self.manager.ready.wait()
        async with asyncio.TaskGroup() as tasks:
            for query, store in self._records.items():
                tasks.create_task(Informer(self._api, query, ConfigMap, store, partial(self._listed, query)).run())
            while True:
                pause = await self._look() * _PAUSE_PER_SECOND_OF_WORK
                await asyncio.sleep(min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def _listed(self, query: object, failure: str | None) -> None:
        self._has_listed[query] = failure is None

    async def _look(self) -> float:
        """Brings `seen` up to date, and returns the seconds that it worked."""
        try:
            view = self.manager.view()
            clusters = [each for each in view.of_kind(Cluster.KIND).all() if self.manager.shard.covers(each, view)]
        except UNREADABLE:
            return 0
        self.seen = {each.key: self.seen[each.key] for each in clusters if each.key in self.seen}
        worked = 0.0
        for cluster in clusters:
            before = self.seen.get(cluster.key)
            if isinstance(cluster, Cluster) and not (before and before.cluster is cluster and not before.row.cause):
                started = time.perf_counter()
                try:
                    with suppress(*UNREADABLE):
                        self.seen[cluster.key] = self._look_at(cluster, before)
                except Exception:  # One odd cluster must not end the controllers' term.
                    log.exception("%s: cannot tell its health", cluster, extra=log_fields(cluster))
                    worked += _LONGEST_PAUSE
                worked += time.perf_counter() - started
                await asyncio.sleep(0)
        return worked

    def _look_at(self, cluster: Cluster, before: Seen | None) -> Seen:
        family, now = Family(cluster), self._clock()
        if not family.speaks_for_itself:
            family = _family_of(cluster, self.manager.view())
        row = rows.of_cluster(family, now)
        found = causes.of_cluster(family, now) if row.cause else []
        reported = before.reported if before else frozenset()
        if causes.is_paused(cluster) or row.held:  # Nothing is expected to happen.
            return Seen(cluster, row, (), reported)
        troubles = [each for each in found if each.severity in _TROUBLES]
        current = set()
        for obj, cause in _subjects(family, troubles):
            current.add(identity := (obj.metadata.uid, cause.reason))
            if identity not in reported:
                self._warn(obj, cause)
        return Seen(cluster, row, troubles, frozenset(current))

    def _warn(self, obj: Resource, cause: Cause) -> None:
        is_about_it = obj.kind == cause.kind
        what = f"Still waiting since {cause.since:%Y-%m-%dT%H:%M:%SZ}: " if _is_a_wait(cause) else ""
        text = what + (cause.summary if is_about_it else str(cause))
        if is_about_it or cause.kind != Machine.KIND.kind:
            log.warning("%s: %s", obj, text, extra=log_fields(obj, reason=cause.reason))
        advice = cause.advice.replace(cause.name, obj.name) if is_about_it else cause.advice
        occasion = f"{cause.reason} {cause.name if not is_about_it else ''} {cause.since}"
        self.manager.record(_COMPONENT, obj, Event(cause.reason, f"{text}\n{advice}", warning=True), occasion)


def _is_a_wait(cause: Cause) -> bool:
    return cause.severity is Severity.STUCK and cause.since is not None


def _family_of(cluster: Cluster, view: View) -> Family:
    models = (MachineDeployment, MachinePool, MachineSet, Machine)
    parts: list[Resource] = [part for model in models for part in view.in_cluster(model, cluster.key)]
    ref = cluster.spec.control_plane_ref
    if ref and isinstance(control_plane := view.resolve(cluster.namespace, ref), ProviderObject):
        parts.append(control_plane.obj)
    return families([cluster], parts)[0]


def _subjects(family: Family, troubles: Sequence[Cause]) -> Iterator[tuple[Resource, Cause]]:
    """Each object that has a trouble, and the Cluster for each trouble as a whole."""
    parts = {(each.kind, each.name): each for each in (*family.parents, *family.machines)} if troubles else {}
    for cause in troubles:
        if cause.reason != _HAS_ITS_OWN_EVENT:
            named = (parts.get((cause.kind, name)) for name in (cause.name, *cause.others))
            yield from ((obj, cause) for obj in (*filter(None, named), family.cluster))
