"""Keeps a store in step with an API server: list, then watch, and list again whenever the watch cannot go on."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

import msgspec

from capyard.kube.api import Api, Expired, Query
from capyard.kube.objects import Resource
from capyard.kube.queue import backoff
from capyard.kube.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Resource)

_LONGEST_WAIT = 5.0
_SHORTEST_WATCH = 1.0


class Informer(Generic[T]):
    """`listed` hears of every attempt to list: None if the store is now current, or else why it is not."""

    def __init__(
        self, api: Api, query: Query, model: type[T], store: Store[T], listed: Callable[[str | None], None]
    ) -> None:
        self._api, self._query, self._store, self._listed = api, query, store, listed
        self._decoder = msgspec.json.Decoder(model)

    async def run(self) -> NoReturn:
        failures = 0
        while True:
            try:
                version = await self._list()
            except Exception as error:
                # Whatever a server sends must end no more than this attempt. An object that cannot be read fails the
                # whole list, since leaving it out would pass for its absence.
                self._listed(f"cannot list {self._query.kind.plural}: {error}")
            else:
                self._listed(None)
                started = asyncio.get_running_loop().time()
                await self._watch(version)
                if asyncio.get_running_loop().time() - started > _LONGEST_WAIT:
                    failures = 0
            await asyncio.sleep(backoff(failures, _LONGEST_WAIT))
            failures += 1

    async def _list(self) -> str:
        listing = await self._api.list(self._query)
        self._store.listed([self._decoder.decode(item) for item in listing.items], listing.resource_version)
        return listing.resource_version

    async def _watch(self, version: str) -> None:
        """Returns when only a new list will do."""
        clock = asyncio.get_running_loop().time
        try:
            while True:
                started = clock()
                async for event in self._api.watch(self._query, version):
                    if event.type == "BOOKMARK":
                        version = msgspec.json.decode(event.object, type=Resource).metadata.resource_version
                        continue
                    obj = self._decoder.decode(event.object)
                    version = obj.metadata.resource_version
                    self._store.watched(obj, deleted=event.type == "DELETED")
                await asyncio.sleep(max(0, started + _SHORTEST_WATCH - clock()))
        except Expired:
            log.debug("the watch of %s fell too far behind", self._query.kind.plural)
        except Exception as error:
            log.debug("the watch of %s broke: %s", self._query.kind.plural, error)
