"""Dry runs for a user who may only read. An API server asks for the right to write even in a dry run.

So the simulator's server answers instead, with the live object, the live CRD's schema and capyard's own admission.
"""

import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from capyard.api import admission
from capyard.commands.plan import loading
from capyard.commands.plan.initial_state import name_of
from capyard.commands.plan.model import Notice
from capyard.kube import deep_json
from capyard.kube.api import Forbidden, NotFound, PatchType
from capyard.kube.client import Client
from capyard.kube.core import Namespace
from capyard.kube.objects import Json, Key, Kind
from capyard.manifests import refusals
from capyard.manifests.leftovers import MANAGER
from capyard.manifests.reading import Manifest
from capyard.ownership.links import Ref
from capyard.query.catalog import Catalog
from capyard.simulator import world
from capyard.simulator.connection import Connection
from capyard.simulator.server import Server
from capyard.topology.admission.webhooks import handlers
from capyard.topology.sandbox import INLINE


class ReadOnlyClient:
    """A Client whose only writes are dry runs. It makes those itself that the server will not make for this user."""

    def __init__(self, client: Client, base: Sequence[Manifest] | None, warn: Callable[[str], None]) -> None:
        """An object that the user may not even read is taken to be as `base` has it."""
        self._client, self._catalog, self._base = client, Catalog(client), base
        self._server = Server(random.Random(0), partial(datetime.now, UTC))
        self._server.admit(partial(admission.webhook_configurations, world.at_path), handlers(client, INLINE))
        self._local = Connection(self._server, "admin", warn)
        self._refused: set[tuple[Kind, str]] = set()
        self._unreadable: set[tuple[Kind, Key]] = set()
        self.notices: list[Notice] = []

    def __getattr__(self, name: str) -> Any:
        if name == "delete":
            raise AttributeError(name)
        return getattr(self._client, name)

    @property
    def has_stood_in(self) -> bool:
        """Whether any dry run was made here."""
        return bool(self._refused)

    async def get(self, kind: Kind, key: Key) -> bytes:
        return await (self._local if (kind, key) in self._unreadable else self._client).get(kind, key)

    async def create(self, kind: Kind, body: Json, *, manager: str = "", dry_run: bool = False) -> bytes:
        key = Key(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        return await self._dry_run(kind, key, body, lambda api: api.create(kind, body, manager=manager, dry_run=True))

    async def patch(
        self, kind: Kind, key: Key, body: Json, *, how: PatchType = "merge", manager: str = "", dry_run: bool = False
    ) -> bytes:
        return await self._dry_run(
            kind, key, body, lambda api: api.patch(kind, key, body, how=how, manager=manager, dry_run=True)
        )

    async def _dry_run(
        self, kind: Kind, key: Key, body: Json, request: Callable[[Client | Connection], Awaitable[bytes]]
    ) -> bytes:
        if (kind, key.namespace) not in self._refused:
            try:
                return await request(self._client)
            except Forbidden as error:
                if refusals.blames_input(error):
                    raise
                self._refused.add((kind, key.namespace))
        await self._catalog.once(("served", kind), lambda: self._serve(kind))
        if key.namespace:
            await self._catalog.once(("copied", key.namespace), lambda: self._copy_namespace(key.namespace))
        if (kind, key) not in self._unreadable:
            await self._copy(kind, key, body)
        return await request(self._local)

    async def _serve(self, kind: Kind) -> None:
        name = f"{kind.plural}.{kind.group}"
        own = next((crd for crd in world.definitions() if crd["metadata"]["name"] == name), None)
        if crd := await self._catalog.definition(kind) or own:
            self._server.install(crd | {"metadata": {"name": name}})
        if kind not in self._server.served_kinds():
            self._server.install(loading.guessed(kind.group_kind, [kind.version], kind.namespaced, kind.plural))

    async def _copy_namespace(self, name: str) -> None:
        with suppress(NotFound):
            with suppress(Forbidden):
                await self._client.get(Namespace.KIND, Key("", name))
            self._server.load({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    async def _copy(self, kind: Kind, key: Key, body: Json) -> None:
        try:
            self._server.load(deep_json.decode(await self._client.get(kind, key)))
        except NotFound:
            pass
        except Forbidden:
            self._unreadable.add((kind, key))
            if self._base is None:
                message = "this user may not read it, so it is taken to be unchanged. With --base, the plan can tell"
                self.notices.append(Notice(code="assumed", object=name_of(Ref(kind.group_kind, key)), message=message))
            if before := body if self._base is None else self._in_base(kind, key):
                await self._local.patch(kind, key, before, how="apply", manager=MANAGER)

    def _in_base(self, kind: Kind, key: Key) -> Json | None:
        named = (each for each in self._base or () if (each.group_kind, each.key.name) == (kind.group_kind, key.name))
        return next((each.body for each in named if each.key.namespace in ("", key.namespace)), None)
