"""Noticing that the API server has begun to serve more kinds."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from capyard.kube.api import Api, KubeError, Query
from capyard.operations.install import CRD, Definition

_QUIET_SECONDS = 1.0


def _served(raw: bytes) -> set[tuple[str, str]]:
    crd = msgspec.json.decode(raw, type=Definition)
    return {(crd.metadata.uid, v.name) for v in crd.spec.versions if v.served and crd.established_at}


async def watch_kinds(api: Api, more: asyncio.Event) -> None:
    """Set the event whenever a kind or a version is served that was not there at first. Runs until cancelled."""
    known: set[tuple[str, str]] | None = None
    while True:
        with suppress(KubeError):  # The API server is restarting, or the watch has expired.
            listing = await api.list(Query(CRD))
            served = set().union(*map(_served, listing.items))
            if known is not None and served - known:
                more.set()
            known = served
            async for event in api.watch(Query(CRD), listing.resource_version):
                if event.type in ("ADDED", "MODIFIED") and (added := _served(event.object) - known):
                    known |= added
                    more.set()
        await asyncio.sleep(1)


async def bursts(event: asyncio.Event) -> AsyncIterator[None]:
    """Yields once for each run of settings of the event, when it is over: CRDs tend to come many at a time."""
    while await event.wait():
        while event.is_set():
            event.clear()
            await asyncio.sleep(_QUIET_SECONDS)
        yield
