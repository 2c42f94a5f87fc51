"""Removing a plane for good, with the hosts of its own clusters and no others."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.controllers.common import claims, identity
from capyard.errors import Failure
from capyard.kube import kubeconfig
from capyard.kube.api import Api, KubeError, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.core import ConfigMap
from capyard.kube.objects import Kind, Resource, Unstructured
from capyard.operations import access
from capyard.ownership import custody
from capyard.plane import binaries, credentials, lifecycle
from capyard.plane.home import Home, Settings
from capyard.plane.ports import free_ports, is_free
from capyard.plane.store import connect, running_store
from capyard.providers import kinds, registry
from capyard.providers.api import Provider, ProviderError

R = TypeVar("R", bound=Resource)

_ANSWER_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _Site:
    provider: str
    owner: Unstructured
    doubt: str

    @property
    def id(self) -> str:
        return str(self.owner.spec.get("id", ""))


@dataclass(frozen=True, slots=True)
class _Inventory:
    clusters: list[Resource]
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
            async with connect(home) as api:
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
    except (KubeError, Failure, TimeoutError) as error:
        if not force:
            raise Failure(
                f"Cannot tell whether the plane has clusters: {error}\n"
                "Add --force to remove it all the same, leaving any hosts behind."
            ) from None
        say(f"Cannot tell whether the plane had clusters, so any hosts stay in {settings.hosts}: {error}")
        return _Inventory([], [])


async def _take_inventory(api: Client) -> _Inventory:
    async with asyncio.timeout(_ANSWER_SECONDS):
        clusters = await _objects(api, Cluster.KIND, Cluster)
        found = [
            (name, owner)
            for name, provider in registry.installed().items()
            for owner in await _objects(api, kinds.models_of(provider).cluster.KIND, Unstructured)
        ]

    async def site(provider: str, owner: Unstructured) -> _Site:
        nearby = (each for each in clusters if each.namespace == owner.namespace)
        cluster = next((each for each in nearby if contract.refers_to(each.spec.infrastructure_ref, owner)), None)
        return _Site(provider, owner, await _doubt(api, owner, cluster))

    return _Inventory([*clusters], await asyncio.gather(*(site(*each) for each in found)))


async def _doubt(api: Client, site: Resource, cluster: Cluster | None) -> str:
    """Why the hosts may be another plane's. A drill's plane holds a copy of production's objects, IDs and all."""
    if cluster is None and keys.SPARED in site.annotations:
        return "another plane manages them"
    if cluster is None:
        was_used_here = any(ref.group_kind == Cluster.KIND.group_kind for ref in site.metadata.owner_references)
        return "" if was_used_here and site.metadata.finalizers else "no Cluster of this plane has taken them over"
    if custody.is_anothers(cluster) or await _is_claimed_by_another(api, cluster):
        return "another plane manages them"
    is_taken_over = identity.own_stamp(cluster) and not custody.of(cluster).state
    return "" if is_taken_over or custody.starts_anew(cluster) else "this plane has not taken them over"


async def _is_claimed_by_another(api: Client, cluster: Cluster) -> bool:
    """A plane that was down when it was replaced has no note of that."""
    with suppress(KubeError, Failure, TimeoutError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            async with Client(kubeconfig.from_bytes(await access.kubeconfig_of(api, cluster.key))) as workload:
                stored = msgspec.json.decode(await workload.get(ConfigMap.KIND, claims.KEY), type=ConfigMap)
            return claims.manager_in(stored) not in ("", cluster.metadata.uid)
    return False


async def _objects(api: Api, kind: Kind, model: type[R]) -> list[R]:
    try:
        listing = await api.list(Query(kind))
    except NotFound:
        return []
    return [msgspec.json.decode(item, type=model) for item in listing.items]


async def _destroy(inventory: _Inventory, settings: Settings, say: Callable[[str], None]) -> None:
    os.environ["CAPYARD_HOSTS"] = settings.hosts  # Where the plane's own providers looked.
    providers = registry.installed()
    for site in inventory.sites:
        provider = providers[site.provider]()
        if not isinstance(provider, Provider):
            say(f"Leaving the servers of {site.owner} as they are")
        elif site.id and site.doubt:
            say(f"Leaving the hosts of {site.owner} running, because {site.doubt}")
        elif site.id:
            say(f"Destroying the hosts of {site.owner}")
            try:
                await provider.destroy_site(site.id)
            except ProviderError as error:
                raise Failure(
                    f"Cannot destroy the hosts of {site.owner}: {error}\n"
                    "The plane is stopped and its state is kept, so this command can be run again."
                ) from None
