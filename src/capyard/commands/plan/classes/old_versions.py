"""Converts for simulated controllers, which read and write templates at the API version that a class names."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, cast

import msgspec

from capyard.api.clusterclass import ClusterClass
from capyard.api.conversion import convert, old_kind
from capyard.api.conversion.served import OLD
from capyard.commands.plan.initial_state import Objects, typed
from capyard.fakeapi.store import with_fields
from capyard.kube import deep_json
from capyard.kube.api import Api, Listing, Query, WatchEvent
from capyard.kube.objects import Json, Key, Kind, to_json
from capyard.ownership.links import CORE_GROUP
from capyard.simulator import world
from capyard.simulator.environment import Wrap, unwrapped
from capyard.simulator.server import Server


def serve(server: Server, objects: Objects) -> Wrap:
    """Serves the kinds that a class names at their old version. Controllers must then be wrapped with the result."""
    refs = (ref for cls in typed(objects, ClusterClass) for ref in cls.template_refs().values())
    old = {ref.kind for ref in refs if old_kind({"apiVersion": ref.api_version, "kind": ref.kind})}
    for crd in world.definitions():
        if {kind := crd["spec"]["names"]["kind"], f"{kind}Template"} & old:
            labelled = with_fields(crd, "metadata", labels=crd["metadata"]["labels"] | {f"{CORE_GROUP}/{OLD}": OLD})
            server.install(
                with_fields(labelled, "spec", versions=[*crd["spec"]["versions"], {"name": OLD, "served": True}])
            )
    return (lambda api: cast(Api, _Converting(api))) if old else unwrapped


class _Converting:
    """An Api that converts our kinds to and from their old version. The simulator's server would only relabel them."""

    def __init__(self, api: Api) -> None:
        self._api: Any = api

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    async def get(self, kind: Kind, key: Key) -> bytes:
        return _at(kind, await self._api.get(_current(kind), key))

    async def list(self, query: Query) -> Listing:
        found: Listing = await self._api.list(replace(query, kind=_current(query.kind)))
        return found._replace(items=[_at(query.kind, item) for item in found.items])

    def watch(self, query: Query, resource_version: str) -> AsyncIterator[WatchEvent]:
        events: AsyncIterator[WatchEvent] = self._api.watch(replace(query, kind=_current(query.kind)), resource_version)
        if _current(query.kind) == query.kind:
            return events
        return (event._replace(object=_at(query.kind, event.object)) async for event in events)

    async def create(self, kind: Kind, body: Json, **options: Any) -> bytes:
        return _at(kind, await self._api.create(_current(kind), _raised(kind, body), **options))

    async def patch(self, kind: Kind, key: Key, body: Any, **options: Any) -> bytes:
        """Of the other sorts of patch, a topology only makes ones of metadata, which is the same at every version."""
        body = _raised(kind, body) if options.get("how") == "apply" else body
        return _at(kind, await self._api.patch(_current(kind), key, body, **options))


def _current(kind: Kind) -> Kind:
    return old_kind({"apiVersion": kind.api_version, "kind": kind.kind}) or kind


def _raised(kind: Kind, body: Json) -> Json:
    return body if (current := _current(kind)) == kind else convert(to_json(body), current.api_version)


def _at(kind: Kind, stored: bytes) -> bytes:
    return (
        stored if _current(kind) == kind else msgspec.json.encode(convert(deep_json.decode(stored), kind.api_version))
    )
