"""Removing a plane for good, with the hosts of its own clusters and no others."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from capyard.api import contract
from capyard.api.cluster import Cluster
from capyard.engine.gate import Denied
from capyard.errors import Failure
from capyard.hold import claims, gate, record
from capyard.hold.record import Ownership, Record
from capyard.kube import kubeconfig
from capyard.kube.api import Api, KubeError, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.objects import Key, Kind, Resource, Unstructured, dig
from capyard.operations import access, catalog
from capyard.operations.plane_id.record import id_of_home
from capyard.operations.transfer import marks
from capyard.ownership import graph, teardown
from capyard.plane import binaries, credentials, lifecycle
from capyard.plane.home import Home, Settings
from capyard.plane.ports import free_ports, is_free
from capyard.plane.store import connect, running_store
from capyard.providers import kinds, registry
from capyard.providers.api import Provider, ProviderError, Site
from capyard.providers.contract import rights

R = TypeVar("R", bound=Resource)

_ANSWER_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _Site:
    provider: str
    owner: Unstructured
    cluster: Cluster | None

    @property
    def id(self) -> str:
        return str(self.owner.spec.get("id", ""))


@dataclass(frozen=True, slots=True)
class _Inventory:
    clusters: dict[Key, Cluster]
    sites: list[_Site]
    plane: str = ""
    records: dict[Key, Record] = field(default_factory=dict)
    """Lowered for the claims that the clusters show. A plane that was down when it was replaced has no note of that."""


async def purge(home: Home, settings: Settings, force: bool, say: Callable[[str], None]) -> None:
    """Call this in a turn. Without `force`, a plane that has clusters is left as it was."""
    inventory = await _ask_running_plane(home)
    if inventory:
        _refuse_if_used(inventory, force)
    if not inventory and not force and home.running():
        raise Failure(
            "The plane does not answer, so it is unknown whether it has clusters. "
            "Stop it with `capyard down`, then try again."
        )
    await lifecycle.stop(home)
    # A site that had no ID when we asked may have been made while its provider stopped.
    if not inventory or not all(site.id for site in inventory.sites):
        inventory = await _ask_stopped_plane(home, settings, force, say)
        _refuse_if_used(inventory, force)
    await _destroy(inventory, settings, say)
    home.erase(settings)


def _refuse_if_used(inventory: _Inventory, force: bool) -> None:
    """A copy's protection is its original's business: removing it harms no host, and loses no key."""
    for key, cluster in inventory.clusters.items():
        if teardown.is_protected(cluster) and inventory.records[key].manages:
            raise Failure(f"Nothing was purged: {teardown.protection(cluster)}.")
    used: list[Resource] = [*inventory.clusters.values()] or [site.owner for site in inventory.sites if site.id]
    if used and not force:
        names = ", ".join(map(str, used[:5])) + (f" and {len(used) - 5} more" if len(used) > 5 else "")
        raise Failure(
            f"This plane still manages {names}. Delete each with `capyard delete cluster NAME`, or add --force, "
            "which destroys the Sim and Local hosts of those that it owns, and abandons all others."
        )


async def _ask_running_plane(home: Home) -> _Inventory | None:
    if home.running():
        with suppress(KubeError, Failure, TimeoutError):
            async with connect(home) as api:
                return await _take_inventory(api, home)
    return None


async def _ask_stopped_plane(home: Home, settings: Settings, force: bool, say: Callable[[str], None]) -> _Inventory:
    """Start the store alone, where no controller acts on what it holds."""
    if not home.etcd.exists():
        return _Inventory({}, [])
    say("Looking for clusters in the stopped plane")
    if not is_free(settings.port):
        settings = replace(settings, port=free_ports(1)[0])
    try:
        await binaries.obtain(binaries.SERVERS, settings.binaries)
        credentials.ensure(home, settings)
        async with running_store(home, settings, {}, lambda: None) as api:
            return await _take_inventory(api, home)
    except (KubeError, Failure, TimeoutError) as error:
        if not force:
            raise Failure(
                f"Cannot tell whether the plane has clusters: {error}\n"
                "Add --force to remove it all the same, leaving any hosts behind."
            ) from None
        say(f"Cannot tell whether the plane had clusters, so any hosts stay in {settings.hosts}: {error}")
        return _Inventory({}, [])


async def _take_inventory(api: Client, home: Home) -> _Inventory:
    async with asyncio.timeout(_ANSWER_SECONDS):
        plane = await id_of_home(api, home.path)
        clusters = await _objects(api, Cluster.KIND, Cluster)
        found = [
            (name, owner)
            for name, provider in registry.installed().items()
            for owner in await _objects(api, kinds.models_of(provider).cluster.KIND, Unstructured)
        ]

    def site(provider: str, owner: Unstructured) -> _Site:
        nearby = (each for each in clusters if each.namespace == owner.namespace)
        users = (each for each in nearby if contract.refers_to(each.spec.infrastructure_ref, owner))
        return _Site(provider, owner, next((each for each in users if not graph.is_anothers(owner, each)), None))

    by_key = {cluster.key: cluster for cluster in clusters}
    records = await catalog.each(clusters, lambda cluster: _as_claimed(api, cluster, record.of(cluster, plane)))
    return _Inventory(by_key, [site(*each) for each in found], plane, dict(zip(by_key, records, strict=True)))


async def _as_claimed(api: Client, cluster: Cluster, ours: Record) -> Record:
    with suppress(KubeError, Failure, TimeoutError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            async with Client(kubeconfig.from_bytes(await access.kubeconfig_of(api, cluster.key))) as workload:
                if ours.manages and claims.map_beats(await claims.fetch(workload), cluster, ours):
                    return ours._replace(state=Ownership.FOREIGN)
    return ours


def _doubt(inventory: _Inventory, site: _Site, found: Site) -> str:
    """Why the hosts may not be this plane's. A drill's plane holds a copy of production's objects, IDs and all."""
    claim, cluster = claims.parse(found.claim), site.cluster
    if cluster is None:
        return "" if rights.names_its_owner(claim, site.owner, inventory.plane) else "its Cluster is not here"
    if marks.ANNOTATION in cluster.annotations:
        return "a move or a restore of it is unfinished"
    ours = inventory.records[cluster.key]
    is_in_use = bool(dig(site.owner, "status", "initialization", "provisioned"))
    if claim and claim.cluster != cluster.key:
        return f"they belong to Cluster {claim.cluster}"
    if claim and ours.manages and not rights.outranks(cluster, ours, claim, is_in_use):
        ours = ours._replace(state=Ownership.FOREIGN)
    if isinstance(gate.may_destroy(cluster, ours), Denied):
        return gate.reason(cluster, ours)
    return "" if claim or is_in_use else "it has never used them"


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
            continue
        if site.id:
            try:
                found = await provider.site(site.id)
                if found and (doubt := _doubt(inventory, site, found)):
                    say(f"Leaving the hosts of {site.owner} running, because {doubt}")
                    continue
                say(f"Destroying the hosts of {site.owner}")
                await provider.destroy_site(site.id)
            except ProviderError as error:
                raise Failure(
                    f"Cannot destroy the hosts of {site.owner}: {error}\n"
                    "The plane is stopped and its state is kept, so this command can be run again."
                ) from None
