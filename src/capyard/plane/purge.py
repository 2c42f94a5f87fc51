"""Removing a plane for good, with the hosts of its own clusters and no others, and with no key that is still in use."""

import asyncio
import errno
import os
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from capyard import places
from capyard.api import contract
from capyard.api.cluster import Cluster
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.commands import key_archive
from capyard.commands.transfer import checkpoints
from capyard.engine.gate import Denied
from capyard.errors import Failure
from capyard.files import explain, sync_tree
from capyard.hold import claims, evidence, gate, probe, record
from capyard.hold.record import Ownership, Record
from capyard.install.plane_id import id_of_home
from capyard.kube import kubeconfig
from capyard.kube.api import Api, KubeError, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.core import Node
from capyard.kube.objects import GroupKind, Key, Kind, Resource, Unstructured
from capyard.messages import first_names
from capyard.ownership import graph, indexes, teardown
from capyard.plane import binaries, credentials, lifecycle
from capyard.plane.home import Home, Settings
from capyard.plane.ports import free_ports, is_free
from capyard.plane.store import connect, running_store
from capyard.providers import kinds, registry
from capyard.providers.api import Provider, ProviderError, Site
from capyard.providers.contract import rights
from capyard.query import access, catalog

R = TypeVar("R", bound=Resource)

_ANSWER_SECONDS = 10
_AGAIN = "The plane is stopped and its state is kept, so this command can be run again."


@dataclass(frozen=True, slots=True)
class _Site:
    provider: str
    owner: Unstructured
    cluster: Cluster | None
    has_all_hosts: bool = True
    """False if some of the cluster's Machines are another provider's, and so outlast the site."""

    @property
    def id(self) -> str:
        return str(self.owner.spec.get("id", ""))


@dataclass(frozen=True, slots=True)
class _Inventory:
    clusters: dict[Key, Cluster]
    sites: list[_Site]
    plane: str = ""
    records: dict[Key, Record] = field(default_factory=dict)
    """FOREIGN where a cluster shows another's claim. A plane that was down when it was replaced has not noted that."""
    is_known: bool = True

    @property
    def inherited(self) -> list[Key]:
        return [key for key, ours in self.records.items() if ours.state is Ownership.INHERITED]


class _Fate(NamedTuple):
    """What a purge does with one site."""

    site: _Site
    destroyer: Provider[Any, Any] | None = None
    remark: str = ""
    may_leave_hosts: bool = True


async def purge(home: Home, settings: Settings, force: bool, say: Callable[[str], None]) -> None:
    """Removes the plane. Without `force`, one that has clusters is left as it was. The caller holds the home's lock."""
    if places.kept().resolve().is_relative_to(home.state.resolve()):
        raise Failure(f"Nothing was purged: $CAPYARD_KEPT is inside {home.state}. Set it to another folder.")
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
    # And this plane's own controllers must not be the ones that answer a probe.
    if not inventory or not all(site.id for site in inventory.sites) or inventory.inherited:
        inventory = await _ask_stopped_plane(home, settings, force, say)
        _refuse_if_used(inventory, force)
    fates = await _fates(inventory, settings)
    are_keys_safe = inventory.is_known and await _save_keys(home, settings, _abandoned(inventory, fates), say)
    await _destroy(fates, say)
    if not are_keys_safe:
        say(f"Moved the plane's data, with any keys, to {_set_aside(home, settings)}. It can serve as a $CAPYARD_HOME")
    home.erase(settings)


def _refuse_if_used(inventory: _Inventory, force: bool) -> None:
    """Refuses for clusters, and for protected ones even with `force`. A protected copy may go: that harms nothing."""
    for key, cluster in inventory.clusters.items():
        if teardown.is_protected(cluster) and inventory.records[key].manages:
            raise Failure(f"Nothing was purged: {teardown.protection(cluster)}.")
    used: list[Resource] = [*inventory.clusters.values()] or [site.owner for site in inventory.sites if site.id]
    if used and not force:
        names = first_names([str(each) for each in used], 5)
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
    if not home.etcd.exists():
        return _Inventory({}, [], is_known=not home.old_data.exists())
    say("Looking for clusters in the stopped plane")
    try:
        async with _store_alone(home, settings) as api:
            inventory = await _take_inventory(api, home)
            unchecked = inventory.inherited if force else []
            for key, state in zip(unchecked, await catalog.each(unchecked, partial(_probe, api)), strict=True):
                inventory.records[key] = inventory.records[key]._replace(state=state)
            return inventory
    except (KubeError, Failure, TimeoutError) as error:
        cause = str(error).partition("\n")[0]  # Further lines are advice, which may be to run this very command.
        if not force:
            raise Failure(
                f"Cannot tell whether the plane has clusters: {cause}\n"
                "Add --force to remove it all the same, leaving any hosts behind and setting its data aside."
            ) from None
        say(f"Cannot tell whether the plane had clusters, so any hosts stay in {settings.hosts}: {cause}")
        return _Inventory({}, [], is_known=False)


@asynccontextmanager
async def _store_alone(home: Home, settings: Settings) -> AsyncIterator[Client]:
    """Runs etcd and the API server without any controller."""
    if not is_free(settings.port):
        settings = replace(settings, port=free_ports(1)[0])
    await binaries.obtain(binaries.SERVERS, settings.binaries)
    credentials.ensure(home, settings)
    async with running_store(home, settings, {}, lambda: None) as api:
        yield api


async def _take_inventory(api: Client, home: Home) -> _Inventory:
    async with asyncio.timeout(_ANSWER_SECONDS):
        plane = await id_of_home(api, home.path)
        clusters = await _objects(api, Cluster.KIND, Cluster)
        hosts = await _kinds_of_hosts(api)
        found = [
            (name, owner)
            for name, provider in registry.installed().items()
            for owner in await _objects(api, kinds.models_of(provider).cluster.KIND, Unstructured)
        ]

    def site(provider: str, owner: Unstructured) -> _Site:
        nearby = (each for each in clusters if each.namespace == owner.namespace)
        users = (each for each in nearby if contract.refers_to(each.spec.infrastructure_ref, owner))
        cluster = next((each for each in users if not graph.is_anothers(owner, each)), None)
        models = kinds.models_of(registry.installed()[provider])
        own = {model.KIND.group_kind for model in (models.machine, models.pool) if model}
        return _Site(provider, owner, cluster, has_all_hosts=cluster is None or hosts[cluster.key] <= own)

    by_key = {cluster.key: cluster for cluster in clusters}
    records = await catalog.each(clusters, lambda cluster: _as_claimed(api, cluster, record.of(cluster, plane)))
    return _Inventory(by_key, [site(*each) for each in found], plane, dict(zip(by_key, records, strict=True)))


async def _kinds_of_hosts(api: Client) -> defaultdict[Key, set[GroupKind]]:
    """By Cluster, the kinds of infrastructure that its Machines and pools refer to."""
    found: defaultdict[Key, set[GroupKind]] = defaultdict(set)
    for machine in await _objects(api, Machine.KIND, Machine):
        found[indexes.cluster_key(machine)].add(contract.group_kind(machine.spec.infrastructure_ref))
    for pool in await _objects(api, MachinePool.KIND, MachinePool):
        found[indexes.cluster_key(pool)].add(contract.group_kind(pool.spec.template.spec.infrastructure_ref))
    return found


async def _as_claimed(api: Client, cluster: Cluster, ours: Record) -> Record:
    with suppress(KubeError, Failure, TimeoutError):
        async with _workload(api, cluster.key) as workload:
            if ours.manages and claims.config_map_beats(await claims.fetch(workload), cluster, ours):
                return ours._replace(state=Ownership.FOREIGN)
    return ours


async def _probe(api: Client, cluster: Key) -> Ownership:
    """What the controllers would have found, had they run since the upgrade."""
    with suppress(KubeError, Failure, TimeoutError):
        async with _workload(api, cluster) as workload:
            node = evidence.probe_node(await _objects(workload, Node.KIND, Node), (), ())
            if node and await probe.is_answered(workload, node):
                return Ownership.FOREIGN
    return Ownership.OWNED


@asynccontextmanager
async def _workload(api: Client, cluster: Key) -> AsyncIterator[Client]:
    async with asyncio.timeout(_ANSWER_SECONDS):
        async with Client(kubeconfig.from_bytes(await access.kubeconfig_of(api, cluster))) as workload:
            yield workload


def _doubt(inventory: _Inventory, site: _Site, found: Site) -> str | None:
    """Why the hosts may not be this plane's, if so. A drill's plane has a copy of production's objects and IDs."""
    claim, cluster = claims.parse(found.claim), site.cluster
    if cluster is None:
        return None if rights.names_its_owner(claim, site.owner, inventory.plane) else "its Cluster is not here"
    if checkpoints.ANNOTATION in cluster.annotations:
        return "a move or a restore of it is unfinished"
    ours = inventory.records[cluster.key]
    is_in_use = rights.is_using(site.owner, cluster)
    if claim and claim.cluster != cluster.key:
        return f"they belong to Cluster {claim.cluster}"
    if claim and ours.manages and not rights.outranks(cluster, ours, claim, is_in_use):
        ours = ours._replace(state=Ownership.FOREIGN)
    if isinstance(gate.may_destroy(cluster, ours), Denied):
        return gate.reason(cluster, ours)
    return None if claim or is_in_use else "it has never used them"


async def _objects(api: Api, kind: Kind, model: type[R]) -> list[R]:
    try:
        listing = await api.list(Query(kind))
    except NotFound:
        return []
    return listing.decode(model)


async def _fates(inventory: _Inventory, settings: Settings) -> list[_Fate]:
    os.environ["CAPYARD_HOSTS"] = settings.hosts  # Where the plane's own providers looked.
    providers = registry.installed()
    return [await _fate(inventory, site, providers[site.provider]()) for site in inventory.sites]


async def _fate(inventory: _Inventory, site: _Site, provider: object) -> _Fate:
    if not isinstance(provider, Provider):
        return _Fate(site, remark=f"Leaving the servers of {site.owner} as they are")
    if not site.id:
        return _Fate(site, may_leave_hosts=not site.has_all_hosts)
    with _explained(site):
        found = await provider.site(site.id)
    if found and (doubt := _doubt(inventory, site, found)):
        return _Fate(site, remark=f"Leaving the hosts of {site.owner} running, because {doubt}")
    # A site that is not found may be in another folder, or on another computer.
    may_leave_hosts = found is None or not site.has_all_hosts
    return _Fate(site, provider, f"Destroying the hosts of {site.owner}", may_leave_hosts)


def _abandoned(inventory: _Inventory, fates: Sequence[_Fate]) -> list[Cluster]:
    """Those that may go on running, with keys that no other plane is known to have."""
    ending = {fate.site.cluster.key for fate in fates if fate.site.cluster and not fate.may_leave_hosts}
    left = (cluster for key, cluster in inventory.clusters.items() if key not in ending)
    return [cluster for cluster in left if not key_archive.is_plainly_a_copy(cluster)]


async def _save_keys(home: Home, settings: Settings, clusters: Sequence[Cluster], say: Callable[[str], None]) -> bool:
    """Backs each up, and returns whether that worked. An unreadable kind must not make a plane impossible to remove."""
    if not clusters:
        return True
    try:
        async with _store_alone(home, settings) as api:
            for cluster in clusters:
                archive = await key_archive.archive(api, cluster, settings.server, lambda text: say(f"warning: {text}"))
                say(f"Saved {cluster}, with its keys, in {archive}")
    except (KubeError, Failure, TimeoutError) as error:
        say(f"Cannot back up the clusters that are left running: {error}")
        return False
    return True


async def _destroy(fates: Sequence[_Fate], say: Callable[[str], None]) -> None:
    for fate in fates:
        if fate.remark:
            say(fate.remark)
        if fate.destroyer:
            with _explained(fate.site):
                await fate.destroyer.destroy_site(fate.site.id)


@contextmanager
def _explained(site: _Site) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise Failure(f"Cannot destroy the hosts of {site.owner}: {error}\n{_AGAIN}") from None


def _set_aside(home: Home, settings: Settings) -> Path:
    """Moves the store into a home of its own. The copy from before a migration goes too: it may be the readable one."""
    try:
        aside = Home(key_archive.new_folder("home"))
        aside.save(home.settings() or settings)  # A migration may have raised the format since.
        aside.first_start_marker.unlink()
        for source, target in (
            (home.old_data, aside.old_data),
            (home.etcd, aside.etcd),
            (home.managers, aside.managers),
        ):
            if source.exists():
                _move_or_copy(source, target)
        sync_tree(aside.path)
    except OSError as error:
        raise Failure(
            f"Cannot set the plane's data aside, and it may hold the only copy of a cluster's keys: {explain(error)} "
            f"{key_archive.ELSEWHERE}\n{_AGAIN}"
        ) from None
    return aside.path


def _move_or_copy(source: Path, target: Path) -> None:
    """`shutil.move` would delete the source before its copy is on disk."""
    try:
        source.rename(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        try:
            shutil.copytree(source, target, symlinks=True)
        except OSError:
            shutil.rmtree(target, ignore_errors=True)
            raise
