"""The data behind a live view. Watches, polls and connections start at their first read, and stop once unread."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, TypeVar
from weakref import WeakValueDictionary

from capyard.engine.connections import Connections
from capyard.engine.dependencies import Dependencies
from capyard.engine.observations import Known, NotLoaded, Observation, Reachable, Unknown, WatchSpec, WorkloadRef
from capyard.engine.poll_scheduler import PollScheduler
from capyard.engine.shard import FLEET_WIDE
from capyard.engine.view import Derived
from capyard.kube import decoding
from capyard.kube.api import Query
from capyard.kube.informer import Informer
from capyard.kube.objects import Key, Kind, OwnerReference, Resource
from capyard.kube.selectors import parse_fields, parse_labels
from capyard.kube.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

_SWEEP_SECONDS = 10
_LONGEST_READ = 60


class _Watch:
    def __init__(self, query: Query, changed: Callable[[Any, Any], None]) -> None:
        self.store: Store[Any] = Store(changed)
        self.labels, self.fields = parse_labels(query.labels), parse_fields(query.fields)
        self.namespace = query.namespace
        self.listed = asyncio.Event()
        self.failure: Unknown | None = None
        self.task: asyncio.Task[Any] | None = None

    def covers(self, obj: Resource) -> bool:
        return self.namespace in ("", obj.namespace) and self.labels.matches(obj.labels) and self.fields.matches(obj)


@dataclass
class _Poll:
    task: asyncio.Task[None]
    result: Known[Any] | Unknown | None = None


class Caches:
    """Implements `view.Sources`. `wake` is called with each reader whose answers have changed."""

    def __init__(
        self,
        connections: Connections,
        tasks: asyncio.TaskGroup,
        wake: Callable[[Any], None],
        namespace: str = "",
        plane: str = "",
    ) -> None:
        self._namespace, self.plane = namespace, plane
        self.connections, self._tasks, self.clock = connections, tasks, connections.environment.now
        self.dependencies = Dependencies(self, wake)
        self.locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._watches: dict[WatchSpec, _Watch] = {}
        self._by_kind: dict[tuple[WorkloadRef | None, str, str], dict[WatchSpec, _Watch]] = {}
        self._followers: dict[WatchSpec, list[Callable[[Resource, bool], None]]] = {}
        self._polls: dict[Observation[Any], _Poll] = {}
        self._scheduler = PollScheduler()

    def store(self, spec: WatchSpec) -> Store[Any] | Unknown:
        """The store of a watch, which is started if need be. Raises NotLoaded until its first list."""
        watch = self._watches.get(spec) or self._start_watch(spec)
        # The management cluster's last state stays usable, since nothing can be written while it is away.
        if watch.failure and not (watch.listed.is_set() and spec.target is None):
            return watch.failure
        if not watch.listed.is_set():
            raise NotLoaded
        return watch.store

    def observed(self, observation: Observation[T]) -> Known[T] | Unknown:
        """The last result of an observation, which is started if need be. Raises NotLoaded until there is one."""
        poll = self._polls.get(observation) or self._start_poll(observation)
        if poll.result is None:
            raise NotLoaded
        if not self.dependencies.is_read(observation):
            # Its readers had stopped reading it, and whatever made them stop has probably changed the answer too.
            self.refresh(observation)
            raise NotLoaded
        return poll.result

    def derived(self, derived: Derived) -> Any:
        return self.dependencies.value(derived)

    def follow(self, spec: WatchSpec, changed: Callable[[Resource, bool], None]) -> None:
        """Keeps a watch running for good. `changed` gets each changed object, and whether the first list is over."""
        if spec not in self._followers:
            self._start_watch(spec)
        self._followers.setdefault(spec, []).append(changed)

    async def listed(self, spec: WatchSpec) -> None:
        """Waits for the first list of a watch."""
        await self._watches[spec].listed.wait()

    def refresh(self, observation: Observation[Any]) -> None:
        """Drops an observation's result, and reads it again at once."""
        if poll := self._polls.get(observation):
            poll.task.cancel()
            self._start_poll(observation)

    def keep(self, topic: Observation[T], value: T) -> None:
        """Sets the result of an observation that a decision reads, and wakes its readers."""
        if poll := self._polls.get(topic):
            poll.task.cancel()
            poll.result = Known(value, self.clock())
            self.dependencies.changed(topic)

    def cached(self, target: WorkloadRef | None, obj: Resource) -> Resource | None:
        """The newest cached version of an object, in the same model."""
        found = (watch.store.peek(obj.key) for watch in self._watching(target, obj).values())
        return next((each for each in found if each is not None and type(each) is type(obj)), None)

    def peek(self, spec: WatchSpec, key: Key) -> Resource | None:
        """An object from a watch that is running already. The read is not recorded."""
        return watch.store.peek(key) if (watch := self._watches.get(spec)) else None

    def covers(self, spec: WatchSpec, obj: Resource) -> bool:
        """Whether a watch's selectors let an object through."""
        return spec not in self._watches or self._watches[spec].covers(obj)

    def locate(self, owner: OwnerReference, namespace: str) -> tuple[WatchSpec, Key] | None:
        """The watch and the key under which `peek` finds an owner."""
        for spec in self._by_kind.get((None, owner.api_version, owner.kind), ()):
            if self.peek(spec, key := Key(namespace if spec.kind.namespaced else "", owner.name)):
                return spec, key
        return None

    def last_known(self, observation: Observation[T]) -> Known[T] | None:
        poll = self._polls.get(observation)
        return poll.result if poll and isinstance(poll.result, Known) else None

    def wrote(self, target: WorkloadRef | None, kind: Kind, answer: bytes) -> Resource:
        """Shows the answer to a write in every cache that it belongs in."""
        obj = decoding.stored(answer, Resource)
        if target is None and obj.deleting and not obj.metadata.finalizers:
            self.removed(target, obj)
            return obj
        decoded: dict[type[Resource], Resource] = {}
        for spec, watch in self._by_kind.get((target, kind.api_version, kind.kind), {}).items():
            if spec.model not in decoded:
                decoded[spec.model] = decoding.stored_or_placeholder(answer, spec.model)
            if watch.covers(decoded[spec.model]):
                watch.store.wrote(decoded[spec.model])
        return obj

    def removed(self, target: WorkloadRef | None, obj: Resource) -> None:
        """Takes an object that we have deleted out of every cache."""
        for watch in self._watching(target, obj).values():
            watch.store.removed(obj.key, obj.metadata.uid)

    async def sweep(self) -> NoReturn:
        """Stops each watch, poll and connection that no decision was reading at two sweeps in a row."""
        unread: dict[Hashable, None] = {}
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            running = (*(spec for spec in self._watches if spec not in self._followers), *self._polls)
            before, unread = unread, {topic: None for topic in running if not self.dependencies.is_read(topic)}
            for topic in unread:
                if topic in before:
                    self._stop(topic)
            await self.connections.close_all_but({each.target for each in self._polls if isinstance(each, Reachable)})

    def close(self) -> None:
        """Keeps the tasks, which are about to be cancelled, from starting new ones on their way out."""
        self._polls.clear()
        self.dependencies.clear()

    def _watching(self, target: WorkloadRef | None, obj: Resource) -> dict[WatchSpec, _Watch]:
        return self._by_kind.get((target, obj.api_version, obj.kind), {})

    def _start_watch(self, spec: WatchSpec) -> _Watch:
        api, query = self.connections(spec.target), spec.query
        if spec.target is None and spec.kind.namespaced and not spec.namespace and spec.kind not in FLEET_WIDE:
            query = replace(query, namespace=self._namespace)
        watch = self._watches[spec] = _Watch(query, partial(self._on_change, spec))
        self._by_kind.setdefault((spec.target, spec.kind.api_version, spec.kind.kind), {})[spec] = watch
        informer = Informer(api, query, spec.model, watch.store, partial(self._on_list, spec))
        watch.task = self._tasks.create_task(informer.run())
        return watch

    def _on_list(self, spec: WatchSpec, failure: str | None) -> None:
        watch = self._watches[spec]
        before = watch.listed.is_set(), watch.failure
        if failure is None:
            watch.listed.set()
            watch.failure = None
        else:
            watch.failure = self._unknown(failure, watch.failure)
        if (watch.listed.is_set(), watch.failure) != before:
            if failure:
                log.warning(
                    "%s: %s", f"Cluster {spec.target.cluster}" if spec.target else "management cluster", failure
                )
            self.dependencies.changed(spec)

    def _on_change(self, spec: WatchSpec, old: Resource | None, new: Resource | None) -> None:
        watch = self._watches[spec]
        versions = [obj for obj in (old, new) if obj is not None]
        for follower in self._followers.get(spec, ()):
            follower(versions[-1], watch.listed.is_set())
        if any(isinstance(obj, decoding.Placeholder) for obj in versions):
            self.dependencies.changed(spec)  # No index knows of a placeholder, so every reader decides again.
            return
        self.dependencies.changed((spec, versions[0].key))
        for index in watch.store.indexes:
            for value in dict.fromkeys(value for obj in versions for value in index(obj)):
                self.dependencies.changed((spec, index, value))

    def _start_poll(self, observation: Observation[Any]) -> _Poll:
        poll = self._polls[observation] = _Poll(self._tasks.create_task(self._poll(observation)))
        return poll

    async def _poll(self, observation: Observation[Any]) -> None:
        poll, failures = self._polls[observation], 0
        while True:
            before = poll.result
            try:
                async with asyncio.timeout(_LONGEST_READ):
                    if isinstance(observation, Reachable):
                        await self.connections.open(observation.target)
                    value = await observation.read(self.connections)
            except Exception as error:
                log.debug("cannot observe %s", observation, exc_info=True)
                poll.result = self._unknown(str(error) or type(error).__name__, before)
                failures += 1
                differs = poll.result != before
            else:
                if failures:
                    self._scheduler.recovered(observation.group)
                poll.result, failures = Known(value, self.clock()), 0
                differs = not isinstance(before, Known) or before.value != value
            if differs:
                if isinstance(observation, Reachable) and isinstance(poll.result, Unknown):
                    self._forget_cluster(observation.target)
                self.dependencies.changed(observation)
            if isinstance(poll.result, Unknown):
                await self._scheduler.until_retry(observation.group, failures)
            elif (seconds := observation.lasts(poll.result.value)) is not None:
                await self._scheduler.until_renewal(observation.group, seconds)
            else:
                return

    def _unknown(self, reason: str, before: object) -> Unknown:
        return Unknown(reason, before.since if isinstance(before, Unknown) else self.clock().replace(microsecond=0))

    def _forget_cluster(self, target: WorkloadRef) -> None:
        """Stops a cluster's watches. One on a server that has stopped answering can look alive for long."""
        for spec in [spec for spec in self._watches if spec.target == target]:
            self._stop(spec)

    def _stop(self, topic: Hashable) -> None:
        if isinstance(topic, Observation):
            self._polls.pop(topic).task.cancel()
            if isinstance(topic, Reachable):
                self._forget_cluster(topic.target)
        elif isinstance(topic, WatchSpec) and topic in self._watches:
            if task := self._watches.pop(topic).task:
                task.cancel()
            of_kind = (topic.target, topic.kind.api_version, topic.kind.kind)
            del self._by_kind[of_kind][topic]
            if not self._by_kind[of_kind]:
                del self._by_kind[of_kind]
