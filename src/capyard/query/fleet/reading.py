"""Reads a fleet once, and no more of it than its rows need."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from difflib import get_close_matches
from http import HTTPStatus
from typing import NamedTuple

from capyard.api.cluster import Cluster
from capyard.api.machine import Machine
from capyard.errors import BadInput, Failure
from capyard.kube import decoding
from capyard.kube.api import ApiError, Forbidden, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.objects import GroupKind, Key, Kind, Resource, Unstructured
from capyard.query import lookup
from capyard.query.catalog import Catalog, each
from capyard.query.fleet import backups, rows
from capyard.query.fleet.family import Family, cluster_of, families
from capyard.query.fleet.rows import ClusterRow, MachineRow

PARTS = tuple(
    Machine.KIND._replace(kind=kind, plural=f"{kind.lower()}s")
    for kind in ("Machine", "MachineDeployment", "MachinePool", "MachineSet")
)
"""The core kinds of a family. Their models are not imported, since that would slow the start of `get`."""
_NAMES_SHOWN = 3


class Selection(NamedTuple):
    """Which objects a command is about. An empty field selects all."""

    namespace: str = ""
    labels: str = ""
    names: tuple[str, ...] = ()
    cluster: str = ""
    """For Machines, the name of their Cluster."""

    def query(self, kind: Kind) -> Query:
        labels = ",".join(filter(None, (self.labels, self.cluster and lookup.labelled(self.cluster))))
        return Query(kind, self.namespace, labels)

    def named(self, objects: Iterable[Resource]) -> list[Resource]:
        """Those of the listed objects that have one of the names, sorted."""
        return sorted((obj for obj in objects if not self.names or obj.name in self.names), key=lambda obj: obj.key)


class Rows(NamedTuple):
    rows: Sequence[ClusterRow] | Sequence[MachineRow]
    knows_backups: bool = True
    """False if the user may not read the backups' records, so that no backup does not mean none."""


def model_of(kind: Kind) -> type[Resource]:
    """Typed models are much quicker to read than dicts, which matters for the kinds that a fleet has most of."""
    return Cluster if kind == Cluster.KIND else Machine if kind == Machine.KIND else Unstructured


async def one(client: Client, key: Key) -> Family:
    """Reads a Cluster and its parts. Raises NoSuchCluster."""
    return (await complete(client, [await lookup.cluster(client, key)], key.namespace))[0]


async def clusters(client: Client, selection: Selection) -> list[Resource]:
    """The selected Clusters. Raises Failure if the server has no such kind, or lacks one that is named."""
    if selection.names and selection.namespace and not selection.labels:
        return await each(selection.names, lambda name: lookup.cluster(client, Key(selection.namespace, name)))
    found = selection.named(await _required(client, selection.query(Cluster.KIND)))
    if not selection.labels and (absent := set(selection.names) - {cluster.name for cluster in found}):
        raise await lookup.no_such_cluster(client, Key(selection.namespace, min(absent)))
    return found


async def cluster_rows(client: Client, selection: Selection) -> Rows:
    """The parts of a Cluster that speaks for itself are not read, so a healthy fleet costs one list."""
    found, backed_up = await asyncio.gather(clusters(client, selection), backups.read(client, selection.namespace))
    known = {cluster.key: Family(cluster) for cluster in found}
    silent = [family.cluster for family in known.values() if not family.speaks_for_itself]
    completed, expiries = await asyncio.gather(
        complete(client, silent, selection.namespace), secrets_expiry(client, known.values())
    )
    known |= {family.cluster.key: family for family in completed}
    now = datetime.now(UTC)
    made = [rows.of_cluster(each, now, backed_up.last(each.cluster), expiries.get(key)) for key, each in known.items()]
    return Rows(made, backed_up.is_complete)


async def machine_rows(client: Client, selection: Selection) -> Rows:
    found, owners, backed_up = await asyncio.gather(
        machines(client, selection),
        _optional(client, Query(Cluster.KIND, selection.namespace)),
        backups.read(client, selection.namespace),
    )
    return Rows(of_machines(found, owners, backed_up), backed_up.is_complete)


async def machines(client: Client, selection: Selection) -> list[Resource]:
    """The selected Machines. Raises Failure if the server lacks one that is named, or the Cluster that is."""
    listed = await _required(client, selection.query(Machine.KIND))
    if selection.cluster and not listed:
        await clusters(client, Selection(selection.namespace, names=(selection.cluster,)))
    names = sorted({machine.name for machine in listed})
    if absent := next((name for name in selection.names if name not in names), None):
        where = f"namespace {selection.namespace}" if selection.namespace else "any namespace"
        closest = get_close_matches(absent, names, n=_NAMES_SHOWN, cutoff=0.5)
        hint = f"The closest are {', '.join(closest)}." if closest else "`capyard get machines -A` lists all."
        raise Failure(f"There is no Machine {absent} in {where}. {hint}")
    return selection.named(listed)


async def check(client: Client, selection: Selection, kind: Kind) -> None:
    """Raises now what a watch would go on trying for ever, such as a bad selector or a lack of rights."""
    await _required(client, replace(selection.query(kind), fields="metadata.name=-"))


def of_machines(found: Iterable[Resource], owners: Iterable[Resource], backed_up: backups.Backups) -> list[MachineRow]:
    """The Machines' rows, by cluster, with each control plane first."""
    known, now, made = {cluster.key: Family(cluster) for cluster in owners}, datetime.now(UTC), []
    for machine in found:
        family = known.get(cluster_of(machine))
        made.append(rows.of_machine(machine, family, now, backed_up.last(family.cluster) if family else None))
    return sorted(made, key=lambda row: (row.namespace, row.cluster, row.role, row.name))


async def complete(client: Client, found: Sequence[Resource], namespace: str) -> list[Family]:
    """Reads the parts of these Clusters. A kind that the user may not list is left out."""
    if not found:
        return []
    namespaces, labels = {each.namespace for each in found}, lookup.labelled_any({each.name for each in found})
    namespace = namespaces.pop() if len(namespaces) == 1 else namespace
    queries = [Query(kind, namespace, labels) for kind in (*PARTS, *await control_plane_kinds(Catalog(client), found))]
    lists = await each(queries, lambda query: _optional(client, query))
    return families(found, (part for parts in lists for part in parts))


async def control_plane_kinds(catalog: Catalog, found: Iterable[Resource]) -> list[Kind]:
    """The served kinds that these Clusters name as their control planes."""
    references = (lookup.reference(cluster, "spec", "controlPlaneRef") for cluster in found)
    wanted: set[GroupKind] = {address[0] for address in references if address}
    return [kind for kind in await each(sorted(wanted), catalog.preferred) if kind]


async def secrets_expiry(client: Client, found: Iterable[Family]) -> dict[Key, datetime]:
    """When the Secrets of running clusters first expire, where the Cluster does not say and the user may read them."""
    silent = [each.cluster for each in found if each.lacks_expiry]
    if not silent:
        return {}
    from capyard.query import certificates  # Its cryptography is slow to import.

    try:
        expiries = (await certificates.of_secrets(client, silent)).expiries
    except Forbidden:
        return {}
    return {Key(each.namespace, each.cluster): each.expires for each in reversed(expiries)}


async def _required(client: Client, query: Query) -> list[Resource]:
    try:
        return await _listed(client, query)
    except NotFound:
        await lookup.require_clusters(client)
        raise
    except ApiError as error:
        if error.code == HTTPStatus.BAD_REQUEST and query.labels:
            raise BadInput(f"-l {query.labels!r} is no label selector: {error}") from None
        raise


async def _optional(client: Client, query: Query) -> list[Resource]:
    try:
        return await _listed(client, query)
    except (Forbidden, NotFound):
        return []


async def _listed(client: Client, query: Query) -> list[Resource]:
    model = model_of(query.kind)
    return [decoding.stored_or_placeholder(item, model) for item in (await client.list(query)).items]
