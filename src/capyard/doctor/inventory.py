"""A snapshot's objects in the form that the ownership table reads, and what their absence does and does not prove."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from datetime import datetime
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from capyard.api import contract
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.cluster import Cluster
from capyard.api.common import ContractRef
from capyard.api.contract import Missing, ProviderObject
from capyard.api.conversion import convert, old_kind, to_current
from capyard.api.conversion.served import OLD
from capyard.api.machine import Machine
from capyard.doctor.served_versions import ServedVersions
from capyard.errors import BadInput
from capyard.kube import deep_json
from capyard.kube.core import ConfigMap, Secret
from capyard.kube.objects import GroupKind, Key, Kind, Model, OwnerReference, Resource, Unstructured, dig
from capyard.kube.store import Index, Store
from capyard.ownership import indexes, table
from capyard.ownership.links import CONFIG_MAP, INFRASTRUCTURE_GROUP, MACHINE, SECRET, Ref, is_cluster_api, ref_of_owner
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.object_graph import ObjectGraph
from capyard.snapshot.scope import is_about_clusters, provider_groups

R = TypeVar("R", bound=Resource)
S = TypeVar("S", Secret, ConfigMap)

KUBEADM_CONFIG = KubeadmConfig.KIND.group_kind

_WITH_SPEC = {
    model.KIND.group_kind: model
    for model in (*table.FINALIZERS, *table.IN_CLUSTER, *(row.child for row in table.RECORDED))
}
_OLD_MACHINE = f"{MACHINE.group}/{OLD}"


class _ProviderSpec(Model):
    provider_id: Any = msgspec.field(default=None, name="providerID")


class _TypeAndProviderID(Model):
    type: str = ""
    spec: _ProviderSpec | None = None


class _WithStatus(Model):
    status: Any = None


_decode_few_fields = partial(deep_json.decode, model=_TypeAndProviderID)
_decode_status = partial(deep_json.decode, model=_WithStatus)


class OwnerState(Enum):
    """What has become of the owner that a reference names."""

    LIVE = auto()
    REPLACED = auto()
    GONE = auto()
    UNKNOWN = auto()


class Part(NamedTuple):
    """A provider's object, and the object that refers to it and should own it."""

    holder: Resource
    row: table.Referenced
    child: Ref


def kind_and_name(obj: Resource | OwnerReference) -> str:
    return f"{obj.kind} {obj.name}"


class Inventory:
    """Implements `graph.Objects`. Its objects have no status or data, and `set_owners` repairs them in memory."""

    def __init__(self, snapshot: Snapshot, taken: datetime, namespace: str) -> None:
        self.snapshot, self.taken, self.namespace = snapshot, taken, namespace
        self.live = snapshot.writer == "server"
        self.absence = "does not exist" if self.live else "is not in the backup"
        self.object_graph = ObjectGraph(snapshot)
        self.saved = self.object_graph.objects
        self.served = ServedVersions(snapshot)
        self.unchecked: list[str] = []
        self.unproven: set[GroupKind] = set()
        """The kinds of which something was looked for, and which the snapshot leaves out altogether."""
        self._provider_groups = provider_groups(snapshot.definitions.values())
        self._writes = 0
        by_kind = defaultdict[GroupKind, list[Resource]](list)
        for saved in snapshot.objects:
            by_kind[saved.ref.kind].append(self._typed(saved))
        self.kinds = frozenset(by_kind)
        self._stores = defaultdict[GroupKind, Store[Any]](Store)
        for kind, objects in by_kind.items():
            self._stores[kind].listed(objects, "0")

    def get(self, model: type[R], key: Key) -> R | None:
        found = self._stores[model.KIND.group_kind].get(key)
        return found if isinstance(found, model) else None

    spec_of = get

    def named(self, model: type[S], key: Key) -> S | None:
        return self.get(model, key)

    def lookup(self, model: type[R], index: Index[R], value: Hashable) -> list[R]:
        return [obj for obj in self._stores[model.KIND.group_kind].lookup(index, value) if isinstance(obj, model)]

    def lookup_kind(self, kind: GroupKind, index: Index[Resource], value: Hashable) -> list[Resource]:
        return list(self._stores[kind].lookup(index, value))

    def of_kind(self, kind: Kind) -> Store[Resource]:
        return self._stores[kind.group_kind]

    def cluster_of(self, obj: Resource) -> Cluster | None:
        return self.get(Cluster, indexes.cluster_key(obj))

    def resolve(self, namespace: str, ref: ContractRef) -> ProviderObject | Missing:
        if obj := self._stores[contract.group_kind(ref)].get(Key(namespace, ref.name)):
            return ProviderObject(obj, Kind(ref.api_group, "", ref.kind, ""), contract.CONTRACTS[0])
        return Missing(f"{ref.kind} {ref.name} {self.absence}")

    def all(self, model: type[R]) -> list[R]:
        return [obj for obj in self._stores[model.KIND.group_kind] if isinstance(obj, model)]

    def at(self, ref: Ref) -> Resource:
        """An object that is known to be there, with the repairs so far."""
        found: Resource | None = self._stores[ref.kind].get(ref.key)
        assert found, ref
        return found

    def set_owners(self, obj: Resource, owners: Iterable[OwnerReference], labels: dict[str, str] | None = None) -> None:
        self._writes += 1
        metadata = replace(
            obj.metadata,
            owner_references=tuple(owners),
            labels=obj.metadata.labels | (labels or {}),
            resource_version=str(self._writes),
        )
        self._stores[obj.group_kind].wrote(replace(obj, metadata=metadata))

    def status(self, ref: Ref) -> Any:
        """An object's status as plain JSON, at the version at which it was saved."""
        return _decode_status(self.saved[ref].raw).status

    def owner(self, child: Saved, ref: OwnerReference) -> tuple[Ref, OwnerState]:
        """The object that an owner reference names, and what has become of it."""
        if found := self.object_graph.owner(child, ref):
            uid = found.head.metadata.uid
            return found.ref, OwnerState.LIVE if uid in ("", ref.uid) else OwnerState.REPLACED
        kind, namespace = ref.group_kind, child.head.namespace
        definition = self.snapshot.definitions.get(kind)
        searched = (
            self.is_ours(kind)
            and namespace
            and self.namespace in ("", namespace)
            and (definition is None or definition.spec.scope == "Namespaced")
        )
        return ref_of_owner(child.head, ref), OwnerState.GONE if searched and self.covers(kind) else OwnerState.UNKNOWN

    def is_ours(self, kind: GroupKind) -> bool:
        """Whether the kind is Cluster API's or a provider's."""
        return is_about_clusters(kind.group) or kind.group in self._provider_groups

    def covers(self, kind: GroupKind) -> bool:
        """Whether an object of this kind would be in the snapshot, if it existed and belonged to a cluster."""
        if self.snapshot.writer == "kubectl":
            covered = kind in self.kinds or (is_cluster_api(kind.group) and self._is_meant_to_be_complete)
        else:
            covered = not self.live or bool(self.snapshot.definitions) or not kind.group or is_cluster_api(kind.group)
        if not covered:
            self.unproven.add(kind)
        return covered

    @cached_property
    def _is_meant_to_be_complete(self) -> bool:
        return SECRET in self.kinds and any(kind.group == INFRASTRUCTURE_GROUP for kind in self.kinds)

    @cached_property
    def parts(self) -> list[Part]:
        """Each provider's object that the table gives to the one that refers to it. It may not exist."""
        return [
            Part(holder, row, Ref(contract.group_kind(ref), Key(holder.namespace, ref.name)))
            for row in table.REFERENCED
            if not row.template
            for holder in self.all(row.holder)
            if (ref := dig(holder, *row.path))
        ]

    @cached_property
    def users(self) -> dict[Ref, list[Saved]]:
        """The objects whose specs refer to each object."""
        users = defaultdict[Ref, list[Saved]](list)
        for holder in self.snapshot.objects:
            for target in self.object_graph.targets(holder):
                users[target.ref].append(holder)
        return dict(users)

    def cluster_key(self, ref: Ref) -> Key | None:
        """The Cluster, perhaps gone, that an object belongs to or else is used by."""
        pending, seen = [ref], {ref}
        for each in pending:
            if cluster_key := self.object_graph.homes.get(each):
                return cluster_key
            if saved := self.saved.get(each):
                above = {other.ref: None for other in (*self.object_graph.owners(saved), *self.users.get(each, ()))}
                pending += [other for other in above if other not in seen]
                seen.update(above)
        return None

    def is_being_deleted(self, ref: Ref) -> bool:
        """Whether the object or its cluster is being deleted, so that objects around it go missing on purpose."""
        if self.saved[ref].head.deleting:
            return True
        cluster = self.get(Cluster, cluster_key) if (cluster_key := self.cluster_key(ref)) else None
        return bool(cluster and cluster.deleting)

    @cached_property
    def _uids_by_reference(self) -> dict[Ref, str]:
        return {
            ref_of_owner(saved.head, ref): ref.uid
            for saved in self.snapshot.objects
            for ref in saved.head.metadata.owner_references
        }

    def _typed(self, saved: Saved) -> Resource:
        """Decodes an object, and gives it the API version that a reference to it should name."""
        head, kind = saved.head, saved.ref.kind
        # An export that was cleaned of UIDs still has them in its owner references.
        uid = head.metadata.uid or self._uids_by_reference.get(saved.ref) or str(saved)
        fields: dict[str, Any] = {
            "api_version": self.served.preferred(kind) or head.api_version,
            "kind": head.kind,
            "metadata": replace(head.metadata, uid=uid, resource_version=""),
        }
        try:
            if model := _WITH_SPEC.get(kind):
                return replace(msgspec.convert({"spec": _current_spec(saved)}, model), **fields)
            if kind in (KUBEADM_CONFIG, CONFIG_MAP):
                return KubeadmConfig(**fields) if kind == KUBEADM_CONFIG else ConfigMap(**fields)
            few_fields = _decode_few_fields(saved.raw)
        except msgspec.ValidationError as error:
            if kind in _WITH_SPEC or kind == SECRET:
                self._unreadable(saved, str(error).replace("`$.", "`"))
            return Unstructured(**fields)
        if kind == SECRET:
            return Secret(**fields, type=few_fields.type)
        return Unstructured(**fields, spec=few_fields.spec)

    def _unreadable(self, saved: Saved, cause: str) -> None:
        if not self.live:
            raise BadInput(f"{saved.place}: {saved}: {cause}.")
        self.unchecked.append(f"The spec of {saved}, which cannot be read: {cause}.")


def _current_spec(saved: Saved) -> Any:
    head = saved.head
    obj = {"apiVersion": head.api_version, "kind": head.kind, "spec": saved.spec() or {}}
    if head.api_version == _OLD_MACHINE and saved.ref.kind == MACHINE:  # Seven times as fast, and they are many.
        obj = convert(obj, Machine.KIND.api_version)
    elif old_kind(obj):
        obj = to_current(obj | {"metadata": {"name": head.name, "namespace": head.namespace}}).obj
    return obj.get("spec", {})
