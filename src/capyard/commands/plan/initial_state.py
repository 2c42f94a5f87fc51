"""What a simulation starts from: one cluster's objects just after the apply, before any controller has acted."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import msgspec

from capyard.api import keys, pause
from capyard.api.addons import ClusterResourceSet
from capyard.api.cluster import Cluster
from capyard.api.conversion import to_current
from capyard.api.kinds import ALL_MODELS
from capyard.api.rollout_policy import RolloutPolicy
from capyard.commands.plan.model import Name
from capyard.errors import BadInput
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.https import Server
from capyard.kube.objects import GroupKind, Json, Key, Resource, Unstructured, dig, group_of
from capyard.kube.patches import merge_patch
from capyard.manifests.reading import Manifest
from capyard.manifests.references import NAMESPACE
from capyard.ownership.links import CLUSTER, INFRASTRUCTURE_GROUP, Ref
from capyard.snapshot import scope
from capyard.snapshot.model import Saved, Snapshot

R = TypeVar("R", bound=Resource)

Objects = dict[Ref, Json]
"""At the current API version. An object is never changed, only replaced."""

Ask = Callable[[Server, str, bytes, int], bytes]
"""Posts a body to a path of a server, within so many seconds."""

SSH_HOST = GroupKind(INFRASTRUCTURE_GROUP, "SSHHost")

# Add-ons have no say about Machines, and their Pods would only stand in the way of a drain. A RolloutPolicy says only
# when things happen, and `turns` tells that.
_NOT_SIMULATED = (ClusterResourceSet.KIND.group, RolloutPolicy.KIND.group)
_MODELS = {model.KIND.group_kind: model for model in ALL_MODELS}


class Edit(NamedTuple):
    """One object of the input, as the server holds it and as it would."""

    manifest: Manifest
    old: Json | None
    new: Json
    has_effect: bool

    @property
    def ref(self) -> Ref:
        return ref_of(self.new)


@dataclass(frozen=True)
class InitialState:
    """One cluster as the simulation finds it."""

    key: Key
    objects: Objects
    definitions: Mapping[GroupKind, CustomResourceDefinition]
    edits: Mapping[Ref, Edit]
    now: datetime
    observed: datetime
    """When the conditions were read, as far as that is known."""
    servers: Sequence[Json]
    """The namespace's SSHHosts, free ones too."""
    has_all_servers: bool
    pruned: Sequence[Ref] = ()
    """The objects that are deleted as the simulation begins."""
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    extensions: Ask | None = None
    """Asks a real runtime extension. None in a plan from a backup."""
    snapshot: Mapping[Ref, Saved] = field(default_factory=dict)
    """Everything that was read, before any edit. It also has what the edits make the cluster stop using."""
    shared: dict[Hashable, Any] = field(default_factory=dict)
    """What has been worked out for one cluster of a plan, and holds for others too."""

    @property
    def ref(self) -> Ref:
        return Ref(CLUSTER, self.key)

    @property
    def cluster(self) -> Cluster:
        return msgspec.convert(self.objects[self.ref], Cluster)

    @property
    def is_edited(self) -> bool:
        return bool(self.pruned) or any(edit.has_effect for edit in self.edits.values())

    def before(self, ref: Ref) -> Json | None:
        """An object as it was before the apply. None if it did not exist."""
        return self.edits[ref].old if ref in self.edits else self.objects.get(ref)

    def target(self, holder: Ref, *path: str) -> Json | None:
        """The object that the reference at this path of `holder` names, if it exists."""
        ref = referred(self.objects[holder], *path)
        return self.objects.get(ref) if ref else None

    def paused(self) -> list[Ref]:
        return [ref for ref, obj in self.objects.items() if _unpausing(ref, obj)]

    def unpaused(self, refs: Iterable[Ref]) -> "InitialState":
        lifted = {ref: merge_patch(self.objects[ref], _unpausing(ref, self.objects[ref])) for ref in refs}
        return replace(self, objects=self.objects | lifted)


def per_cluster(
    snapshot: Snapshot,
    edits: Sequence[Edit] | None,
    now: datetime,
    pruned: Collection[Ref] = (),
    ask: Ask | None = None,
) -> Iterator[InitialState]:
    """A state for each cluster that the edits and deletions have a bearing on, or with None for every cluster."""
    by_ref = {edit.ref: edit for edit in edits or ()}
    unedited = {each.ref: each for each in snapshot.objects}
    saved = unedited | {ref: Saved.of(edit.new) for ref, edit in by_ref.items()}
    servers = [each for each in saved.values() if each.ref.kind == SSH_HOST]
    shared: dict[Hashable, Any] = {}
    namespaces = {**snapshot.namespaces, **{ref.key.name: saved[ref] for ref in by_ref if ref.kind == NAMESPACE}}
    for key, members in scope.clusters(replace(snapshot, objects=list(saved.values()), namespaces=namespaces)).items():
        own = {each.ref: by_ref[each.ref] for each in members.objects if each.ref in by_ref}
        going = [each.ref for each in members.objects if each.ref in pruned]
        if own or going or edits is None:
            relevant = [each for each in members.objects if each.ref.kind.group not in _NOT_SIMULATED]
            # The server's clock may be ahead of ours.
            created = [time for each in relevant if (time := each.head.metadata.creation_timestamp)]
            nearby = [each for each in servers if each.head.namespace == key.namespace]
            yield InitialState(
                key=key,
                objects=current(relevant),
                definitions=snapshot.definitions,
                edits=own | {each.ref: by_ref[each.ref] for each in nearby if each.ref in by_ref},
                now=max([now, *created]),
                observed=snapshot.taken or max(created, default=now),
                servers=[each.body() for each in nearby],
                # The plan of an apply reads whole namespaces.
                has_all_servers=edits is not None and snapshot.writer == "server",
                pruned=going,
                namespace_labels=namespaces[key.namespace].head.labels if key.namespace in namespaces else {},
                extensions=ask,
                snapshot=unedited,
                shared=shared,
            )


def current(saved: Iterable[Saved]) -> Objects:
    """Converts objects to the current API version. Raises BadInput for one that no controller could read."""
    objects = {}
    for each in saved:
        obj = to_current(each.body()).obj
        if pause.is_for_a_hold(each.head):  # A plan is for when the hold has lifted.
            obj = merge_patch(obj, pause.lifting(pause.users_value(msgspec.convert(obj, Unstructured))))
        ref = ref_of(obj)
        try:
            msgspec.convert(obj, _MODELS.get(ref.kind, Resource))
        except msgspec.ValidationError as error:
            raise BadInput(f"{each.place or 'The server'}: {each} cannot be read: {error}. Correct it.") from None
        objects[ref] = obj
    return objects


def ref_of(obj: Json) -> Ref:
    metadata = obj["metadata"]
    kind = GroupKind(group_of(obj["apiVersion"]), obj["kind"])
    return Ref(kind, Key(metadata.get("namespace", ""), metadata["name"]))


def name_of(ref: Ref) -> Name:
    return Name(kind=ref.kind.kind, namespace=ref.key.namespace, name=ref.key.name)


def is_ours(kind: GroupKind) -> bool:
    """Whether it is one of Cluster API's own kinds, and no provider's."""
    return kind in _MODELS


def referred(holder: Json, *path: str) -> Ref | None:
    """The object that the contract reference at this path names."""
    if not (ref := dig(holder, *path)):
        return None
    return Ref(GroupKind(ref["apiGroup"], ref["kind"]), Key(holder["metadata"]["namespace"], ref["name"]))


def owners_of(obj: Json) -> Iterator[tuple[Ref, Json]]:
    """Each owner, with the reference that names it."""
    for owner in obj["metadata"].get("ownerReferences") or ():
        kind = GroupKind(group_of(owner["apiVersion"]), owner["kind"])
        yield Ref(kind, Key(obj["metadata"].get("namespace", ""), owner["name"])), owner


def controller_of(obj: Json) -> Ref | None:
    return next((ref for ref, owner in owners_of(obj) if owner.get("controller")), None)


def of_kind(objects: Objects, *models: type[Resource]) -> Iterator[tuple[Ref, Json]]:
    kinds = {model.KIND.group_kind for model in models}
    return ((ref, obj) for ref, obj in objects.items() if ref.kind in kinds)


def typed(objects: Objects, model: type[R]) -> list[R]:
    """The objects of one kind, decoded."""
    return [msgspec.convert(obj, model) for _, obj in of_kind(objects, model)]


def _unpausing(ref: Ref, obj: Json) -> Json:
    """A merge patch that lifts an object's pause. Empty if it is not paused."""
    patch: Json = {}
    if keys.PAUSED in (obj["metadata"].get("annotations") or ()):
        patch["metadata"] = {"annotations": {keys.PAUSED: None}}
    if is_ours(ref.kind) and dig(obj, "spec", "paused"):
        patch["spec"] = {"paused": None}
    return patch
