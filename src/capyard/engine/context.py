"""API clients for steps.

A patch or a delete raises Stale if the object has changed since the decision read it. A create never overwrites. Each
write shows in the next view.
"""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from capyard.engine.caches import Caches
from capyard.engine.environment import Environment
from capyard.engine.observations import Observation, Polled, StepResult, WorkloadRef
from capyard.kube import decoding
from capyard.kube.api import Api, Conflict, NotFound, PatchType
from capyard.kube.objects import Json, Key, Kind, Resource
from capyard.kube.patches import merge_patch

T = TypeVar("T")

MANAGER = "capyard"

# An apply creates a missing object whatever version it names, and no existing object has this one.
_ONLY_IF_MISSING = {"metadata": {"resourceVersion": "1"}}


class Stale(Exception):
    """Something has changed since the decision. That is no failure: the manager decides again."""


class Writer:
    """Writes to one cluster, with preconditions, and puts each answer into the caches."""

    def __init__(self, caches: Caches, target: WorkloadRef | None, written: dict[str, Resource]) -> None:
        self._caches, self._target, self._written = caches, target, written
        self.api: Api = caches.connections(target)

    async def kind_of(self, obj: Resource) -> Kind:
        return obj.KIND if hasattr(obj, "KIND") else await self.discover(obj.api_version, obj.kind)

    async def discover(self, api_version: str, kind: str) -> Kind:
        return await self._caches.connections.discover(self._target, api_version, kind)

    def latest(self, obj: Resource) -> Resource:
        """The object as the decision saw it, or as an earlier step of the same chain left it."""
        return self._written.get(obj.metadata.uid, obj)

    async def create(self, body: Json, *, manager: str = "") -> None:
        """Raises Stale if the object exists. With a `manager`, its fields are recorded as applied by that manager."""
        kind = await self.discover(body["apiVersion"], body["kind"])
        key = Key(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        try:
            if manager:
                applied = merge_patch(body, _ONLY_IF_MISSING)
                answer = await self.api.patch(kind, key, applied, how="apply", manager=manager)
            else:
                answer = await self.api.create(kind, body, manager=MANAGER)
        except Conflict:
            raise Stale(f"{kind.kind} {key} exists already") from None
        self._caches.wrote(self._target, kind, answer)

    async def patch(self, obj: Resource, patch: Json, *, subresource: str = "", manager: str = "") -> None:
        """Sends a merge patch. Raises Stale if the object has changed or is gone."""
        await self._change(obj, patch, "merge", subresource, manager)

    async def apply(self, obj: Resource, body: Json, *, manager: str) -> None:
        """Sends a forced server-side apply. Raises Stale if the object has changed or is gone."""
        # The UID keeps the apply from creating the object again.
        await self._change(obj, merge_patch(body, {"metadata": {"uid": obj.metadata.uid}}), "apply", "", manager)

    async def _change(self, obj: Resource, patch: Json, how: PatchType, subresource: str, manager: str) -> None:
        kind = await self.kind_of(obj)
        async with self._lock(obj):
            version = self._expected_version(obj)
            guarded = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
            try:
                answer = await self.api.patch(
                    kind, obj.key, guarded, how=how, subresource=subresource, manager=manager or MANAGER
                )
            except (Conflict, NotFound) as error:
                self._poll_again(obj)
                raise Stale(str(error)) from None
            self._poll_again(obj)
            self._written[obj.metadata.uid] = self._caches.wrote(self._target, kind, answer)

    async def delete(self, obj: Resource, *, exact: bool = True) -> None:
        """Deletes the object with this UID. If `exact`, raises Stale if it has changed in any way."""
        kind = await self.kind_of(obj)
        was_cached = self._caches.cached(self._target, obj) is not None
        async with self._lock(obj):
            if was_cached and self._caches.cached(self._target, obj) is None:
                return
            version = self._expected_version(obj) if exact else ""
            try:
                answer = await self.api.delete(kind, obj.key, uid=obj.metadata.uid, resource_version=version)
            except Conflict as error:
                raise Stale(str(error)) from None
            except NotFound:
                answer = b"{}"
            if decoding.stored(answer, Resource).deleting:
                self._written[obj.metadata.uid] = self._caches.wrote(self._target, kind, answer)
            else:
                self._caches.removed(self._target, obj)

    def _poll_again(self, obj: Resource) -> None:
        if self._target:
            self._caches.refresh(Polled(self._target, type(obj), obj.key))

    def _lock(self, obj: Resource) -> asyncio.Lock:
        """Our own writes to one object take turns, so the loser learns from the cache and sends nothing."""
        return self._caches.locks.setdefault(obj.metadata.uid, asyncio.Lock())

    def _expected_version(self, obj: Resource) -> str:
        version = self.latest(obj).metadata.resource_version
        if not version:
            raise TypeError(f"{obj} was read without its status, so it cannot be written")
        cached = self._caches.cached(self._target, obj)
        if cached is not None and int(cached.metadata.resource_version) > int(version):
            raise Stale(f"{obj} has changed")
        return version


class StepContext:
    """What the steps of one chain can reach: the clusters, the environment and the clock."""

    def __init__(
        self,
        caches: Caches,
        release_worker: Callable[[], None],
        check: Callable[[], None],
        written: dict[str, Resource],
    ) -> None:
        self._caches, self._written = caches, written
        self.check_premises = check
        """The executor calls it before a step that has premises. A step that waits before it acts calls it again."""
        self.release_worker = release_worker
        """Frees this decision's worker. Call it before a call that may hang, so that no other object has to wait."""

    def branch(self) -> "StepContext":
        """A context for a chain that runs beside others."""
        return StepContext(self._caches, self.release_worker, self.check_premises, dict(self._written))

    def cluster(self, target: WorkloadRef | None = None) -> Writer:
        """The writer for a workload cluster, or by default for the management cluster."""
        if target is not None:
            self.release_worker()
        return Writer(self._caches, target, self._written)

    def refresh(self, observation: Observation[Any]) -> None:
        """Call this after changing what an observation reads, so that no decision sees its old value again."""
        self._caches.refresh(observation)

    def keep(self, topic: StepResult[T], value: T) -> None:
        """Shows a result in the next view. The decision that asked for this step must have read `topic`."""
        self._caches.keep(topic, value)

    @property
    def environment(self) -> Environment:
        return self._caches.connections.environment

    def now(self) -> datetime:
        return self._caches.clock().replace(microsecond=0)
