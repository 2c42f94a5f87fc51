"""Pure functions that decide what is to be written, at which API version, with which owners and in which order."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import msgspec

from capyard.api import conversion
from capyard.api.addons import ClusterResourceSet, ClusterResourceSetBinding
from capyard.api.clusterclass import ClusterClass
from capyard.api.machine import Machine
from capyard.commands.transfer import checkpoints, cleaning
from capyard.errors import BadInput
from capyard.kube.objects import GroupKind, Json, Key, Kind, OwnerReference, dig, spelled
from capyard.ownership import table
from capyard.ownership.links import CLUSTER, Link, Ref, ref_of_owner
from capyard.snapshot import cluster_keys
from capyard.snapshot.extensions import EXTENSION, NAME_LABEL
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.object_graph import ObjectGraph
from capyard.snapshot.scope import Members, clusters

BINDING, CLASS = ClusterResourceSetBinding.KIND.group_kind, ClusterClass.KIND.group_kind

_PAUSED_SEPARATELY = (ClusterResourceSet.KIND.group_kind, CLASS)
_MACHINE_MAKERS = {row.parent.KIND.group_kind for row in table.MEMBERS if row.child is Machine}

Kinds = Mapping[tuple[str, str], Kind]
"""How the target takes each saved apiVersion and kind."""


class Edge(NamedTuple):
    """An owner reference as it was saved, and the object that it means."""

    owner: Ref
    """It may be outside the transfer set."""
    saved: OwnerReference


@dataclass(frozen=True, eq=False)
class Item:
    """One object to write."""

    saved: Saved
    """At the target's version, in the target's namespace."""
    kind: Kind
    cluster: Key | None
    """The cluster to which it alone belongs. None for a shared object."""
    owners: list[Edge] = field(default_factory=list)

    def __str__(self) -> str:
        return str(self.saved)

    @property
    def ref(self) -> Ref:
        return self.saved.ref

    @property
    def is_template(self) -> bool:
        return self.kind.kind.endswith("Template")

    @property
    def controller(self) -> Ref | None:
        return next((edge.owner for edge in self.owners if edge.saved.controller), None)

    @property
    def needs_own_pause(self) -> bool:
        """Whether a controller acts on it, as a status shows, and no Cluster's pause covers it."""
        if self.cluster or not self.kind.group or self.is_template or checkpoints.is_paused(self.saved):
            return False
        if self.ref.kind == EXTENSION:  # Its controller changes no cluster.
            return False
        return self.ref.kind in _PAUSED_SEPARATELY or bool(self.saved.body().get("status"))


@dataclass(frozen=True)
class TransferSet:
    """The objects that a restore or a move writes, ready for the target."""

    origin: str
    items: Mapping[Ref, Item]
    stages: Sequence[Sequence[Item]]
    """An object's owners are in earlier stages."""
    clusters: Mapping[Key, Members]
    namespaces: Mapping[str, Json]
    absent: Sequence[tuple[Saved, Link]]
    notes: Sequence[str]
    key_secrets: Mapping[Key, Sequence[Ref]]
    """What each cluster cannot do without once it has run, whether it is here or not."""
    uses: Mapping[Ref, Collection[tuple[GroupKind, str]]]
    """The kind and the field of whatever refers to an object."""
    saved_in: Mapping[str, str]
    """The old name of each namespace that has a new one."""

    def is_paused(self, cluster: Key) -> bool:
        """Whether the operator had paused the Cluster."""
        return checkpoints.is_paused(self.clusters[cluster].cluster)

    def contents(self, cluster: Key) -> str:
        """A digest of a cluster's objects. A controller's report on a paused cluster does not change it."""
        digest = hashlib.sha256()
        for saved in sorted(self.clusters[cluster].objects, key=lambda saved: saved.ref):
            item, head = self.items[saved.ref], saved.head
            metadata = (head.labels, head.annotations) if item.cluster and not item.is_template else ()
            parts = (saved.ref, cleaning.content(saved.body()), metadata, head.deleting)
            digest.update(msgspec.json.encode(parts, order="sorted"))
        return digest.hexdigest()[:16]


def pack(
    snapshot: Snapshot,
    kinds: Kinds,
    namespaces: Mapping[str, str],
    provider_versions: Callable[[GroupKind], str | None],
) -> TransferSet:
    """Turns a snapshot into a transfer set. `namespaces` gives new names for old ones."""
    notes: list[str] = []
    graph = ObjectGraph(
        replace(snapshot, objects=list(_adapted(snapshot, kinds, namespaces, provider_versions, notes)))
    )
    _refuse_collisions(graph)
    if left_out := dict(_left_out(graph)):
        notes += [f"{ref} is left out: {why}" for ref, why in left_out.items()]
        graph = ObjectGraph(
            replace(graph.snapshot, objects=[saved for saved in graph.objects.values() if saved.ref not in left_out])
        )
    members = clusters(graph.snapshot)
    belongs_to = {saved.ref: key for key, each in members.items() for saved in each.own}
    by_group_kind = {kind.group_kind: kind for kind in kinds.values()}
    by_uid = {uid: saved for saved in graph.objects.values() if (uid := saved.head.metadata.uid)}
    items = {
        ref: Item(saved, by_group_kind[ref.kind], belongs_to.get(ref), _edges(saved, graph, by_uid))
        for ref, saved in sorted(graph.objects.items())
    }
    stages = _stages(items, graph, notes)
    used = sorted({ref.key.namespace for ref in items} - {""})
    saved_as = {namespaces.get(name, name): saved for name, saved in snapshot.namespaces.items()}
    bodies = {name: _namespace(name, saved_as.get(name)) for name in used}
    uses = _uses(graph)
    return TransferSet(
        origin=snapshot.origin,
        items=items,
        stages=stages,
        clusters=members,
        namespaces=bodies,
        absent=list(graph.absent(each for each in graph.objects.values() if not _is_yet_to_be_patched(each, uses))),
        notes=notes,
        key_secrets={key: cluster_keys.required(each.cluster, each.own) for key, each in members.items()},
        uses=uses,
        saved_in={new: old for old, new in namespaces.items()},
    )


def _uses(graph: ObjectGraph) -> dict[Ref, set[tuple[GroupKind, str]]]:
    uses: dict[Ref, set[tuple[GroupKind, str]]] = {}
    for holder in graph.objects.values():
        for link in holder.links:
            if target := graph.target(holder, link):
                uses.setdefault(target.ref, set()).add((holder.ref.kind, link.path[-1]))
    return uses


def _is_yet_to_be_patched(saved: Saved, uses: Mapping[Ref, Collection[tuple[GroupKind, str]]]) -> bool:
    """Whether only classes use this template. Its names may be placeholders, and its copies have the real ones."""
    return saved.head.kind.endswith("Template") and {kind for kind, _ in uses.get(saved.ref, ())} == {CLASS}


def _adapted(
    snapshot: Snapshot,
    kinds: Kinds,
    namespaces: Mapping[str, str],
    provider_versions: Callable[[GroupKind], str | None],
    notes: list[str],
) -> Iterator[Saved]:
    names = {saved.head.key for saved in snapshot.objects}
    for saved in snapshot.objects:
        kind = kinds[saved.head.api_version, saved.head.kind]
        body = cleaning.as_the_operator_had_it(saved, by_clusterctl=snapshot.writer == "clusterctl")
        body = cleaning.with_original_creation_time(saved, body)
        if body["apiVersion"] != kind.api_version:
            converted = conversion.to_current(body)
            for path, text in (*converted.dropped, *converted.unknown, *converted.invalid):
                notes += [f"{saved}: {spelled(path)}: {text}"] if path[:1] != ("status",) else []
            body = conversion.convert(converted.obj, kind.api_version, provider_versions)
        yield Saved.of(cleaning.in_namespaces(body, namespaces, names) if namespaces else body, saved.place)


def _refuse_collisions(graph: ObjectGraph) -> None:
    for saved in graph.snapshot.objects:
        if graph.objects[saved.ref] is not saved:
            raise BadInput(f"Two objects of {graph.snapshot.origin} would both become {saved}. Nothing was changed.")


def _left_out(graph: ObjectGraph) -> Iterator[tuple[Ref, str]]:
    """The objects not to write, with the reason: no Cluster's pause would cover them, or nobody would remove them."""
    used = {target.ref for saved in graph.objects.values() for target in graph.targets(saved)}
    needed = {saved.ref for members in clusters(graph.snapshot).values() for saved in members.objects}
    pending: list[tuple[Ref, str]] = []
    for ref, saved in graph.objects.items():
        home, owners = graph.homes.get(ref), saved.head.metadata.owner_references
        is_passive = not ref.kind.group or ref.kind.kind.endswith("Template") or ref.kind in _PAUSED_SEPARATELY
        if home and ref not in needed and not is_passive:
            pending.append((ref, f"its Cluster {home.name} is not in {graph.snapshot.origin}"))
        elif owners and ref not in used and all(_is_temporary(saved, owner) for owner in owners):
            pending += [] if dig(saved.spec(), "providerID") else [(ref, "its Machine was never made")]
    seen = set()
    while pending:
        ref, why = pending.pop()
        if ref not in seen:
            seen.add(ref)
            yield ref, why
            pending += [(part, why) for part in graph.parts.get(ref, ()) if part not in needed]


def _is_temporary(child: Saved, owner: OwnerReference) -> bool:
    """Whether the owner is a set or a control plane that keeps a clone only until its Machine exists."""
    is_part = child.ref.kind.group.startswith(("infrastructure.", "bootstrap.")) and "Pool" not in child.head.kind
    is_clone = is_part and not child.head.kind.endswith("Template")
    return is_clone and not owner.controller and owner.group_kind in _MACHINE_MAKERS and "Pool" not in owner.kind


def _edges(child: Saved, graph: ObjectGraph, by_uid: Mapping[str, Saved]) -> list[Edge]:
    edges: dict[Ref, Edge] = {}
    for owner in child.head.metadata.owner_references:
        found = by_uid.get(owner.uid)
        # The collector takes an owner in another namespace for a dead one.
        if found is None or found.head.kind != owner.kind or found.head.namespace not in ("", child.head.namespace):
            found = graph.owner(child, owner)
        ref = found.ref if found else ref_of_owner(child.head, owner)
        if not _is_temporary(child, owner):
            edges.setdefault(ref, Edge(ref, owner))
    return list(edges.values())


def _stages(items: Mapping[Ref, Item], graph: ObjectGraph, notes: list[str]) -> list[list[Item]]:
    """Sorts the objects, owners first. It drops a reference that closes a cycle, where no foreground deletion ends."""
    after = {ref: {edge.owner for edge in item.owners if edge.owner in items} for ref, item in items.items()}
    for earlier, later in _other_orderings(items, graph):
        after[later].add(earlier)
    while True:
        sorter = TopologicalSorter({ref: sorted(earlier) for ref, earlier in after.items()})
        try:
            sorter.prepare()
            break
        except CycleError as error:
            earlier, later = min(pairwise(error.args[1]), key=lambda pair: _cost_of_dropping(items[pair[1]], pair[0]))
            after[later].remove(earlier)
            for edge in [edge for edge in items[later].owners if edge.owner == earlier]:
                items[later].owners.remove(edge)
                notes.append(f"{later} loses its owner {earlier}, because they own each other")
    stages = []
    while ready := sorted(sorter.get_ready()):
        stages.append([items[ref] for ref in ready])
        sorter.done(*ready)
    return stages


def _other_orderings(items: Mapping[Ref, Item], graph: ObjectGraph) -> Iterator[tuple[Ref, Ref]]:
    """Pairs of objects of which the first should be created earlier, though it is not the other's owner."""
    for holder, parts in graph.parts.items():
        yield from ((holder, part) for part in parts if part != holder and part.kind != CLUSTER)
    for ref, item in items.items():
        if ref.kind == CLUSTER:
            yield from ((target.ref, ref) for target in graph.targets(item.saved) if target.ref.kind == CLASS)
        elif ref.kind == EXTENSION:
            yield from ((secret.ref, ref) for secret in graph.targets(item.saved))
        elif item.cluster:
            yield Ref(CLUSTER, item.cluster), ref
            # Upstream's add-on sets ignore a Cluster's pause. They must know what it has had before they can reach it.
            if (binding := Ref(BINDING, item.cluster)) in items and ref != binding:
                yield binding, ref


def _cost_of_dropping(child: Item, earlier: Ref) -> tuple[bool, bool, bool, Ref]:
    edge = next((edge for edge in child.owners if edge.owner == earlier), None)
    return edge is not None, child.ref.kind != CLUSTER, bool(edge and edge.saved.controller), child.ref


def _namespace(name: str, saved: Saved | None) -> Json:
    labels = {key: value for key, value in saved.head.labels.items() if key != NAME_LABEL} if saved else {}
    annotations = dict(saved.head.annotations) if saved else {}
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
