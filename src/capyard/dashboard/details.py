"""What the page shows of one cluster: its causes, its tree, its rollout and its Events."""

import asyncio
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from capyard.api import conditions
from capyard.errors import Failure
from capyard.kube.api import Query
from capyard.kube.client import Client
from capyard.kube.core import EVENT
from capyard.kube.informer import Informer
from capyard.kube.objects import Json, Key, Model, Resource
from capyard.kube.store import Store
from capyard.providers.redaction import redacted
from capyard.query import outline, tree
from capyard.query.catalog import Catalog
from capyard.query.fleet.reading import Selection
from capyard.query.tree import Node

_CATALOG_SECONDS = 60
_NAMESPACES_WATCHED = 4
_MOST_EVENTS = 100


class _Involved(Model):
    kind: str = ""
    name: str = ""


class _Event(Resource):
    KIND = EVENT

    involved_object: _Involved = _Involved()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int | None = None
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def time(self) -> datetime:
        return self.last_timestamp or self.event_time or self.metadata.creation_timestamp or datetime.now(UTC)


class _Events:
    """One namespace's Events. They are watched, since a server can only list them by reading them all."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.store, self._answered, self._failure = Store[_Event](), asyncio.Event(), ""
        self.task = asyncio.create_task(
            Informer(client, Query(EVENT, namespace), _Event, self.store, self._listed).run()
        )

    def _listed(self, failure: str | None) -> None:
        self._failure = failure or ""
        self._answered.set()

    async def all(self) -> list[_Event]:
        await self._answered.wait()
        if self._failure:
            raise Failure(self._failure)
        return list(self.store)


class Details:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._catalog, self._catalog_made = Catalog(client), time.monotonic()
        self._events: dict[str, _Events] = {}

    def close(self) -> None:
        for each in self._events.values():
            each.task.cancel()

    async def of_cluster(self, key: Key) -> Json:
        found = await self._describe(key)
        parents = (node for node in found.tree.children if node.replicas)
        causes = [{"cause": each, "subject": each.subject} for each in found.told]
        return {"causes": causes, "tree": outline.of(found.tree, found.told), "groups": list(map(_group, parents))}

    async def events_of(self, key: Key) -> Json:
        """The latest Events of a cluster's objects, and of the Machines that its parents have had."""
        nodes = list(_below((await self._describe(key)).tree))
        present = {(node.kind, node.name) for node in nodes}
        parents = {node.name for node in nodes if node.replicas and node.kind != "Cluster"}

        def is_ours(about: _Involved) -> bool:
            was_a_child = about.kind.endswith("Machine") and about.name.rpartition("-")[0] in parents
            return was_a_child or (about.kind, about.name) in present

        events = [each for each in await self._watched(key.namespace).all() if is_ours(each.involved_object)]
        events.sort(key=lambda each: (each.time, int(each.metadata.resource_version)), reverse=True)
        return {"events": list(map(_shown, events[:_MOST_EVENTS])), "more": max(0, len(events) - _MOST_EVENTS)}

    async def _describe(self, key: Key) -> tree.Description:
        if time.monotonic() - self._catalog_made > _CATALOG_SECONDS:  # A provider may have been installed since.
            self._catalog, self._catalog_made = Catalog(self._client), time.monotonic()
        return (await tree.describe(self._client, Selection(key.namespace, names=(key.name,)), self._catalog))[0]

    def _watched(self, namespace: str) -> _Events:
        events = self._events.pop(namespace) if namespace in self._events else _Events(self._client, namespace)
        self._events[namespace] = events  # Now the most recent.
        if len(self._events) > _NAMESPACES_WATCHED:
            self._events.pop(next(iter(self._events))).task.cancel()
        return events


def _below(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from _below(child)


def _group(parent: Node) -> Json:
    """A control plane, a deployment or a pool, with how far it has got and the state of each of its Machines."""
    changes = (conditions.find(parent.conditions, each) for each in ("RollingOut", "ScalingUp", "ScalingDown"))
    change = next((each for each in changes if each and each.status == conditions.TRUE), None)
    machines = [node for node in _below(parent) if node.kind == "Machine"]
    return {
        "kind": parent.kind,
        "name": parent.name,
        "version": parent.version,
        "replicas": parent.replicas,
        "change": change and (change.message or change.type),
        "machines": [{"name": each.name, "version": each.version, "state": _state(each)} for each in machines],
    }


def _state(machine: Node) -> str:
    if machine.deleting:
        return "deleting"
    if not conditions.is_true(machine.conditions, "Ready"):
        return "not ready"
    return "outdated" if conditions.is_false(machine.conditions, "UpToDate") else "up to date"


def _shown(event: _Event) -> Json:
    about = event.involved_object
    return {
        "time": event.time,
        "warning": event.type == "Warning",
        "reason": event.reason,
        "object": f"{about.kind}/{about.name}",
        "message": redacted(event.message),
        "count": event.count or 1,
    }
