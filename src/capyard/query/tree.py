"""A cluster as a tree of its objects with their conditions. `describe` and the dashboard show it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.api.contract import CONTRACTS, Missing, ProviderObject
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.kube import deep_json
from capyard.kube.api import ApiError, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.objects import GroupKind, Json, Key, Resource, Unstructured, dig, to_json
from capyard.query import lookup, object_status
from capyard.query.catalog import Catalog, each
from capyard.query.fleet import causes, reading, rows
from capyard.query.fleet.cause import Cause
from capyard.query.fleet.family import cluster_of, families
from capyard.query.fleet.reading import Selection
from capyard.query.fleet.rows import ClusterRow
from capyard.query.lookup import Address
from capyard.query.object_status import Replicas

_CAUSES_TOLD = 4
_MEMBERS = (MachineDeployment.KIND, MachinePool.KIND, MachineSet.KIND, Machine.KIND)
_MACHINE_REFERENCES = (("bootstrap", "configRef"), ("infrastructureRef",))
_REFERENCES = {
    Cluster.KIND.group_kind: [("spec", "infrastructureRef"), ("spec", "controlPlaneRef")],
    Machine.KIND.group_kind: [("spec", *path) for path in _MACHINE_REFERENCES],
    MachinePool.KIND.group_kind: [("spec", "template", "spec", *path) for path in _MACHINE_REFERENCES],
}


class Node(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    api_group: str
    kind: str
    namespace: str
    name: str
    missing: str | None = None
    """Why a reference to this object leads nowhere."""
    deleting: bool = False
    version: str | None = None
    replicas: Replicas | None = None
    conditions: Sequence[Condition] = ()
    children: Sequence["Node"] = ()

    @property
    def well(self) -> bool:
        """Whether nothing is wrong with the object, or with any below it."""
        own = not self.missing and not self.deleting and not object_status.troubles(self.conditions)
        return own and all(child.well for child in self.children)


class Description(NamedTuple):
    """All that is known of how one cluster is doing."""

    row: ClusterRow
    causes: Sequence[Cause]
    """The root cause first."""
    tree: Node

    @property
    def told(self) -> Sequence[Cause]:
        """The causes that are worth a paragraph: the root cause, and a few more that are no mere waits."""
        return [*self.causes[:1], *(each for each in self.causes[1:_CAUSES_TOLD] if each.advice)]

    def as_data(self) -> Json:
        """What `describe -o json` prints: the tree's root, with the cluster's health and causes."""
        row = self.row
        summary = {"health": row.health, "cause": row.cause, "otherCauses": self.causes[1:], "rollout": row.rollout}
        data: Json = to_json(summary | {"paused": row.paused, "held": row.held}) | to_json(self.tree)
        return data


async def describe(client: Client, selection: Selection, catalog: Catalog | None = None) -> list[Description]:
    """Reads Clusters, their Machines and those Machines' parents, and the providers' objects that they refer to."""
    catalog, by_namespace = catalog or Catalog(client), dict[str, list[Resource]]()
    for cluster in await reading.clusters(client, selection):
        by_namespace.setdefault(cluster.namespace, []).append(cluster)
    found = await each(by_namespace.values(), lambda clusters: _in_one_namespace(client, catalog, clusters))
    return [description for descriptions in found for description in descriptions]


async def _in_one_namespace(client: Client, catalog: Catalog, found: Sequence[Resource]) -> list[Description]:
    namespace, labelled = found[0].namespace, lookup.labelled_any([cluster.name for cluster in found])
    clusters = [ProviderObject(cluster, Cluster.KIND, CONTRACTS[0]) for cluster in found]
    served = [kind for kind in _MEMBERS if await catalog.exact(kind.api_version, kind.kind)]
    lists = await each(served, lambda kind: lookup.listed(client, Query(kind, namespace, labelled)))
    members: dict[Key, list[ProviderObject]] = {cluster.key: [] for cluster in found}
    for kind, objs in zip(served, lists, strict=True):
        for obj in objs:
            members.get(cluster_of(obj), []).append(ProviderObject(obj, kind, CONTRACTS[0]))

    wanted: dict[GroupKind, list[Key]] = {}
    for subject in itertools.chain(clusters, *members.values()):
        for referenced, target in _references(subject):
            wanted.setdefault(referenced, []).append(target)
    provided: dict[Address, ProviderObject | Missing] = {}
    for of_a_kind in await each(wanted, lambda kind: _provided(client, catalog, kind, wanted[kind], labelled)):
        provided |= of_a_kind
    return [described(cluster, members[cluster.obj.key], provided, datetime.now(UTC)) for cluster in clusters]


def described(
    cluster: ProviderObject,
    members: Sequence[ProviderObject],
    provided: Mapping[Address, ProviderObject | Missing],
    now: datetime,
) -> Description:
    referenced = (provided[address] for address in _references(cluster))
    parts = (subject.obj for subject in (*members, *referenced) if isinstance(subject, ProviderObject))
    (family,) = families([cluster.obj], parts)
    return Description(rows.of_cluster(family, now), causes.of_cluster(family, now), tree(cluster, members, provided))


def tree(
    cluster: ProviderObject, members: Iterable[ProviderObject], provided: Mapping[Address, ProviderObject | Missing]
) -> Node:
    """Builds the tree. Each member stands under its controller, or else under the Cluster."""
    members = sorted(members, key=lambda member: (_MEMBERS.index(member.kind), member.obj.name))
    control_plane = lookup.reference(cluster.obj, "spec", "controlPlaneRef")
    # Only these can be parents, each of a kind below it, so no loop of owners can hide an object.
    ranks = {_address(member): _MEMBERS.index(member.kind) for member in members if member.kind != Machine.KIND}
    ranks |= {control_plane: 0} if control_plane else {}
    below: dict[Address, list[ProviderObject]] = {}
    for member in members:
        owner = member.obj.controller
        parent = (owner.group_kind, Key(member.obj.namespace, owner.name)) if owner else _address(cluster)
        fits = ranks.get(parent, len(_MEMBERS)) < _MEMBERS.index(member.kind)
        below.setdefault(parent if fits else _address(cluster), []).append(member)

    def node(address: Address, subject: ProviderObject | Missing, *, referenced: bool = False) -> Node:
        children = [node(_address(child), child) for child in below.pop(address, ())]
        (group, kind), (namespace, name) = address
        bare = Node(api_group=group, kind=kind, namespace=namespace, name=name, children=children)
        if isinstance(subject, Missing):
            return msgspec.structs.replace(bare, missing=subject.message)
        targets = [] if referenced else [node(ref, provided[ref], referenced=True) for ref in _references(subject)]
        return msgspec.structs.replace(
            bare,
            deleting=subject.obj.deleting,
            version=subject.field(str, "spec", "version") or subject.field(str, "spec", "template", "spec", "version"),
            replicas=_total(subject) if subject is cluster else object_status.replicas_of(subject),
            conditions=object_status.conditions_of(subject.obj),
            children=[*targets, *children],
        )

    return node(_address(cluster), cluster)


def _total(cluster: ProviderObject) -> Replicas:
    def both(counter: str) -> int:
        return sum(dig(cluster.obj, "status", part, counter) or 0 for part in ("controlPlane", "workers"))

    return Replicas(
        desired=both("desiredReplicas"),
        current=both("replicas"),
        ready=both("readyReplicas"),
        available=both("availableReplicas"),
        up_to_date=both("upToDateReplicas"),
    )


def _address(subject: ProviderObject) -> Address:
    return subject.kind.group_kind, subject.obj.key


def _references(subject: ProviderObject) -> list[Address]:
    found = (lookup.reference(subject.obj, *path) for path in _REFERENCES.get(subject.kind.group_kind, ()))
    return [address for address in found if address]


async def _provided(
    client: Client, catalog: Catalog, wanted: GroupKind, targets: list[Key], labelled: str
) -> dict[Address, ProviderObject | Missing]:
    """Reads the objects of one kind. One list finds nearly all, and those with no label yet are read by name."""
    served = await lookup.provider_kind(catalog, wanted)
    if isinstance(served, Missing):
        return {(wanted, key): served for key in targets}
    known: dict[Key, Unstructured] = {}
    if len(targets) > 1:
        with suppress(ApiError):
            known = {
                obj.key: obj for obj in await lookup.listed(client, Query(served.kind, targets[0].namespace, labelled))
            }

    async def find(key: Key) -> ProviderObject | Missing:
        try:
            obj = known.get(key) or deep_json.decode(await client.get(served.kind, key), Unstructured)
        except NotFound:
            return Missing("it does not exist")
        except (ApiError, msgspec.ValidationError) as error:
            return Missing(f"it cannot be read: {error}", absent=False)
        return ProviderObject(obj, *served)

    return {(wanted, key): found for key, found in zip(targets, await each(targets, find), strict=True)}
