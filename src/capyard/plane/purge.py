"""Removing a plane for good, with the hosts of its own clusters and no others."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from capyard.api.cluster import Cluster
from capyard.errors import Failure
from capyard.kube.api import Api, KubeError, NotFound, Query
from capyard.kube.objects import Kind, Unstructured
from capyard.plane import binaries, credentials, lifecycle
from capyard.plane.home import Home, Settings
from capyard.plane.ports import free_ports, is_free
from capyard.plane.store import connect, running_store
from capyard.providers import kinds, registry
from capyard.providers.api import ProviderError

_ANSWER_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _Site:
    provider: str
    owner: Unstructured

    @property
    def id(self) -> str:
        return str(self.owner.spec.get("id", ""))


@dataclass(frozen=True, slots=True)
class _Inventory:
    clusters: list[Unstructured]
    sites: list[_Site]


async def purge(home: Home, settings: Settings, force: bool, say: Callable[[str], None]) -> None:
    """Call this in a turn. Without `force`, a plane that has clusters is left as it was."""
    inventory = await _ask_running_plane(home)
    if inventory and not force:
        _refuse_if_used(inventory)
    if not inventory and not force and home.running():
        raise Failure(
            "The plane does not answer, so it is unknown whether it has clusters. "
            "Stop it with `capyard down`, then try again."
        )
    await lifecycle.stop(home)
    # A site that had no ID when we asked may have been made while its provider stopped.
    if not inventory or not all(site.id for site in inventory.sites):
        inventory = await _ask_stopped_plane(home, settings, force, say)
        if not force:
            _refuse_if_used(inventory)
    await _destroy(inventory, settings, say)
    home.erase(settings)


def _refuse_if_used(inventory: _Inventory) -> None:
    if used := inventory.clusters or [site.owner for site in inventory.sites if site.id]:
        names = ", ".join(map(str, used[:5])) + (f" and {len(used) - 5} more" if len(used) > 5 else "")
        raise Failure(
            f"This plane still manages {names}. Delete each with `capyard delete cluster NAME`, or add --force, "
            "which destroys their Sim and Local hosts and abandons any other provider's."
        )


async def _ask_running_plane(home: Home) -> _Inventory | None:
    if home.running():
        with suppress(KubeError, Failure, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS), connect(home) as api:
                return await _take_inventory(api)
    return None


async def _ask_stopped_plane(home: Home, settings: Settings, force: bool, say: Callable[[str], None]) -> _Inventory:
    """Start the store alone, where no controller acts on what it holds."""
    if not home.etcd.exists():
        return _Inventory([], [])
    say("Looking for clusters in the stopped plane")
    if not is_free(settings.port):
        settings = replace(settings, port=free_ports(1)[0])
    try:
        await binaries.obtain(binaries.SERVERS, settings.binaries)
        credentials.ensure(home, settings)
        async with running_store(home, settings, {}, lambda: None) as api:
            return await _take_inventory(api)
    except (KubeError, Failure) as error:
        if not force:
            raise Failure(
                f"Cannot tell whether the plane has clusters: {error}\n"
                "Add --force to remove it all the same, leaving any hosts behind."
            ) from None
        say(f"Cannot tell whether the plane had clusters, so any hosts stay in {settings.hosts}: {error}")
        return _Inventory([], [])


async def _take_inventory(api: Api) -> _Inventory:
    sites = [
        _Site(name, owner)
        for name, provider in registry.installed().items()
        for owner in await _objects(api, kinds.models_of(provider).cluster.KIND)
    ]
    return _Inventory(await _objects(api, Cluster.KIND), sites)


async def _objects(api: Api, kind: Kind) -> list[Unstructured]:
    try:
        listing = await api.list(Query(kind))
    except NotFound:
        return []
    return [msgspec.json.decode(item, type=Unstructured) for item in listing.items]


async def _destroy(inventory: _Inventory, settings: Settings, say: Callable[[str], None]) -> None:
    os.environ["CAPYARD_HOSTS"] = settings.hosts  # Where the plane's own providers looked.
    providers = registry.installed()
    for site in inventory.sites:
        if site.id:
            say(f"Destroying the hosts of {site.owner}")
            try:
                await providers[site.provider]().destroy_site(site.id)
            except ProviderError as error:
                raise Failure(
                    f"Cannot destroy the hosts of {site.owner}: {error}\n"
                    "The plane is stopped and its state is kept, so this command can be run again."
                ) from None
