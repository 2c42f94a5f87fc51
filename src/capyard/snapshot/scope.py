"""Which objects make up a cluster, and which of a snapshot's objects a command is about."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from capyard.api import keys
from capyard.api.clusterclass import ClusterClass
from capyard.api.drainrule import MachineDrainRule
from capyard.api.extension import ExtensionConfig
from capyard.errors import BadInput
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Key, dig
from capyard.ownership.links import CLUSTER, CORE_GROUP, SECRET, Ref, is_cluster_api
from capyard.query import lookup
from capyard.snapshot import extensions
from capyard.snapshot.extensions import EXTENSION
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.object_graph import ObjectGraph

MOVE_LABELS = ("clusterctl.cluster.x-k8s.io/move", "clusterctl.cluster.x-k8s.io/move-hierarchy")

# These describe the controllers that are installed, and no cluster.
_INSTALLATION = {f"{name}.{CORE_GROUP}" for name in ("clusterctl", "operator", "runtime")}
_NAMES_SHOWN = 10


class Scope(NamedTuple):
    """A namespace and a Cluster's name. An empty one means all."""

    namespace: str = ""
    cluster: str = ""

    def __str__(self) -> str:
        if self.cluster:
            return f"Cluster {Key(self.namespace, self.cluster)}"
        return f"namespace {self.namespace}" if self.namespace else "all namespaces"


@dataclass(frozen=True, slots=True)
class Members:
    """The objects that make up one cluster."""

    cluster: Saved
    own: Sequence[Saved]
    """What belongs to this cluster, and is of use to nothing else in the snapshot. The Cluster is among them."""
    shared: Sequence[Saved]
    """What it needs besides: a template with other users, add-ons, identities, a ClusterClass, a user's Secrets."""

    @property
    def objects(self) -> list[Saved]:
        return [*self.own, *self.shared]


def is_about_clusters(group: str) -> bool:
    """Whether a group is Cluster API's, and describes clusters rather than installed controllers."""
    return is_cluster_api(group) and group not in _INSTALLATION


def provider_groups(definitions: Iterable[CustomResourceDefinition]) -> set[str]:
    """The groups in which a CRD claims one of Cluster API's contracts."""
    return {crd.spec.group for crd in definitions if any(name.startswith(f"{CORE_GROUP}/v1") for name in crd.labels)}


def clusters(snapshot: Snapshot) -> dict[Key, Members]:
    """The members of each cluster.

    Pass a snapshot of a complete namespace: only its other objects can show that a member is shared.
    """
    membership = _Membership(snapshot)
    graph = membership.graph
    needs = {key: membership.needs(key) for key in membership.own}
    users = Counter(ref for refs in needs.values() for ref in refs)
    for ref in graph.objects.keys() - users.keys():
        if ref not in graph.homes:
            users.update(target.ref for target in graph.targets(graph.objects[ref]))

    def members(key: Key) -> Members:
        own, shared = list[Saved](), list[Saved]()
        for ref in sorted(needs[key]):
            alone = ref in membership.own[key] and (users[ref] == 1 or ref.kind == CLUSTER)
            (own if alone else shared).append(graph.objects[ref])
        return Members(graph.objects[Ref(CLUSTER, key)], own, shared)

    return {key: members(key) for key in sorted(needs)}


def select(snapshot: Snapshot, scope: Scope) -> Snapshot:
    """The objects in scope, with all that they need from outside it. Raises Failure for a Cluster that is not there."""
    membership = _Membership(snapshot)
    chosen = (
        membership.needs(_only(snapshot, membership.own, scope))
        if scope.cluster
        else membership.within(scope.namespace)
    )
    objects = [saved for saved in snapshot.objects if saved.ref in chosen]
    used = {saved.head.namespace for saved in objects}
    return replace(
        snapshot,
        objects=objects,
        namespaces={name: saved for name, saved in snapshot.namespaces.items() if name in used},
        unread=snapshot.unread and snapshot.unread & {link.target for saved in objects for link in saved.links},
    )


def _only(snapshot: Snapshot, present: Iterable[Key], scope: Scope) -> Key:
    """The one Cluster that the scope names. Raises if there is none, or several."""
    known = sorted(present)
    found = [key for key in known if key.name == scope.cluster and scope.namespace in ("", key.namespace)]
    if len(found) > 1:
        namespaces = ", ".join(key.namespace for key in found)
        raise BadInput(f"{snapshot.origin} has a Cluster {scope.cluster} in each of {namespaces}; choose one with -n.")
    if not found:
        others = ", ".join(map(str, known[:_NAMES_SHOWN])) + ", ..." * (len(known) > _NAMES_SHOWN)
        elsewhere = lookup.namesakes(Key(*scope), known)
        sentences = (f"There is no {scope} in {snapshot.origin}.", f"It has: {others}." if known else "", elsewhere)
        raise lookup.NoSuchCluster(" ".join(filter(None, sentences)))
    return found[0]


def _closure(start: Iterable[Ref], step: Callable[[Ref], Iterable[Ref]]) -> set[Ref]:
    """All that can be reached from `start` by repeating `step`."""
    found = set(start)
    pending = list(found)
    while pending:
        for ref in step(pending.pop()):
            if ref not in found:
                found.add(ref)
                pending.append(ref)
    return found


class _Membership:
    """Finds what belongs to each cluster, and then what it uses, without following a path into another cluster."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.graph = graph = ObjectGraph(snapshot)
        direct_members: dict[Key, list[Ref]] = {ref.key: [] for ref in graph.objects if ref.kind == CLUSTER}
        # A class and its templates outlast a cluster, even if they were generated with its label.
        classes = [saved for ref, saved in graph.objects.items() if ref.kind == ClusterClass.KIND.group_kind]
        of_classes = {each.ref for saved in classes for each in (saved, *graph.targets(saved))}
        for ref, home in graph.homes.items():
            if home in direct_members and ref not in of_classes:
                direct_members[home].append(ref)
        self.own = {key: self._belonging(key, refs) for key, refs in direct_members.items()}
        self._owned = Counter(ref for refs in self.own.values() for ref in refs)
        self._provider_groups = provider_groups(snapshot.definitions.values())
        self._portable = [
            ref for ref, saved in graph.objects.items() if ref not in self._owned and self._always_moves(saved)
        ]

    @cached_property
    def _extensions(self) -> list[ExtensionConfig]:
        return list(
            extensions.decoded(each.body() for ref, each in self.graph.objects.items() if ref.kind == EXTENSION)
        )

    def _extensions_of(self, cluster: Key) -> Iterator[Ref]:
        """Those that have hooks for a cluster, or are not discovered and may have. Its class names any others."""
        namespace = self.graph.snapshot.namespaces.get(cluster.namespace)
        labels = namespace.head.labels if namespace else {}
        for config in self._extensions:
            has_topology = bool(dig(self.graph.objects[Ref(CLUSTER, cluster)].spec(), "topology"))
            if extensions.has_hooks_for(config, cluster.namespace, labels, has_topology=has_topology):
                yield Ref(EXTENSION, config.key)

    def needs(self, cluster: Key) -> set[Ref]:
        """All that a cluster owns or uses."""
        graph, own = self.graph, self.own[cluster]
        labels = graph.objects[Ref(CLUSTER, cluster)].head.labels
        addons = (
            ref
            for ref, selector in graph.selectors.items()
            if ref.key.namespace == cluster.namespace and not selector.empty and selector.matches(labels)
        )
        # An identity goes along only if the cluster refers to it, or by its label. Others may be other tenants'.
        portable = (ref for ref in self._portable_to(cluster.namespace) if not self._is_unlabelled_identity(ref))
        owners = (
            owner.ref
            for ref in own
            if ref.kind.group
            for owner in graph.owners(graph.objects[ref])
            if owner.ref not in self._owned and self._is_ours(owner.ref.kind.group)
        )
        others = (*self._co_owned(cluster), *self._extensions_of(cluster))
        return _closure([*own, *addons, *portable, *owners, *others], self._used_by)

    def within(self, namespace: str) -> set[Ref]:
        """All of Cluster API in a namespace, and what that uses. Orphans and unused templates count too."""
        start = [
            ref
            for ref, saved in self.graph.objects.items()
            if namespace in ("", ref.key.namespace) and (ref in self._owned or self._is_related(saved))
        ]
        start += (ref for key in self.own if key.namespace == namespace for ref in self._extensions_of(key))
        start += () if namespace else (ref for ref in self.graph.objects if ref.kind == EXTENSION)
        return _closure([*start, *self._portable_to(namespace)], self._used_by)

    def _belonging(self, cluster: Key, direct_members: list[Ref]) -> set[Ref]:
        homes, parts = self.graph.homes, self.graph.parts
        return _closure(direct_members, lambda ref: [p for p in parts.get(ref, ()) if homes.get(p, cluster) == cluster])

    def _co_owned(self, cluster: Key) -> Iterator[Ref]:
        """What bears another cluster's label, but has no controller and is owned by something of this one too."""
        graph = self.graph
        for owner in (ref for ref in self.own[cluster] if self._owned[ref] == 1):
            for ref in graph.parts.get(owner, ()):
                saved = graph.objects[ref]
                if ref in self.own[cluster] or ref.kind.group == CORE_GROUP or saved.head.controller:
                    continue
                if any(each.ref == owner for each in graph.owners(saved)):
                    yield ref

    def _used_by(self, ref: Ref) -> Iterator[Ref]:
        for target in self.graph.targets(self.graph.objects[ref]):
            kind = target.ref.kind
            is_shareable = not kind.group or kind.kind.endswith(("Template", "Identity", "Pool"))
            if target.ref not in self._owned or is_shareable:
                yield target.ref
        yield from (
            p for p in self.graph.parts.get(ref, ()) if p not in self._owned and not self._has_lost_its_cluster(p)
        )

    def _has_lost_its_cluster(self, unowned: Ref) -> bool:
        """Whether the object names a Cluster that is gone."""
        return unowned in self.graph.homes

    def _is_ours(self, group: str) -> bool:
        return is_about_clusters(group) or group in self._provider_groups

    def _is_related(self, saved: Saved) -> bool:
        return (
            self._is_ours(saved.ref.kind.group)
            or saved.ref in self.graph.homes
            or any(self._is_ours(owner.group_kind.group) for owner in saved.head.metadata.owner_references)
            or (saved.ref.kind == SECRET and saved.body().get("type") in (keys.SECRET_TYPE, keys.ADDON_SECRET_TYPE))
        )

    def _always_moves(self, saved: Saved) -> bool:
        """Whether it goes with the clusters even if none refers to it."""
        definition = self.graph.snapshot.definitions.get(saved.ref.kind)
        return saved.ref.kind == MachineDrainRule.KIND.group_kind or any(
            label in saved.head.labels or (definition and label in definition.labels) for label in MOVE_LABELS
        )

    def _portable_to(self, namespace: str) -> Iterator[Ref]:
        for ref in self._portable:
            providers = ref.kind == SECRET and self.graph.provider_of(ref.key.namespace).startswith("infrastructure-")
            if not namespace or ref.key.namespace in ("", namespace) or providers:
                yield ref

    def _is_unlabelled_identity(self, ref: Ref) -> bool:
        return ref.kind.kind.endswith("Identity") and self.graph.objects[ref].head.labels.keys().isdisjoint(MOVE_LABELS)
