"""What must change in the metadata around one object for the graph to match the table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.common import ContractRef
from capyard.api.contract import ProviderObject
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.kube.core import ConfigMap, Secret
from capyard.kube.objects import Key, OwnerReference, Resource, dig, group_of
from capyard.ownership import graph, indexes, links, stripped_owners, table
from capyard.ownership.graph import Objects
from capyard.ownership.table import Flags

Owners = tuple[OwnerReference, ...]


@dataclass(frozen=True)
class Fix:
    """The owner references that an object should have, and the labels that it lacks."""

    obj: Resource
    owners: Owners
    labels: dict[str, str] = field(default_factory=dict)
    adopter: Resource | None = None
    """An owner that is being added, and so must be read live first: the cache may not show its deletion yet."""

    @property
    def needed(self) -> bool:
        return self.owners != self.obj.metadata.owner_references or bool(self.labels)


def missing_finalizer(obj: Resource) -> str | None:
    """A finalizer of ours that the object should have and does not."""
    wanted = [] if obj.deleting or graph.is_being_removed(obj) else table.finalizers_of(type(obj), obj.labels)
    return next((each for each in wanted if each not in obj.metadata.finalizers), None)


def fix_own(objects: Objects, obj: Resource, *, restoring: bool) -> Fix:
    """Corrects an object's references to its parent or its Cluster."""
    owners = _refreshed(objects, obj)
    cluster = objects.cluster_of(obj)
    labels = _cluster_label(obj, obj) if isinstance(obj, table.IN_CLUSTER) else {}
    rows = graph.member_rows(obj)
    parent = graph.parent_of(objects, obj) if obj.controller else graph.adopter(objects, obj, restoring=restoring)
    if parent is not None and not graph.is_orphaning(parent):
        flags = next(row.flags for row in rows if isinstance(parent, row.parent))
        return _owned_by(obj, owners, parent, flags, labels=labels)
    if cluster and obj.controller is None and (made := graph.foreign_maker(objects, obj)):
        maker = graph.foreign_adopter(objects, cluster, made[1])
        # A reference that is there is the provider's, which would put back whatever was corrected in it.
        if maker is None or graph.bears_uid(obj, maker):
            return Fix(obj, owners, labels)
        return _owned_by(obj, owners, maker, made[0].flags, labels=labels)
    standalone = obj.controller is None and not any(row.label in obj.labels for row in rows)
    if isinstance(obj, table.IN_CLUSTER) and standalone and cluster and not graph.is_orphaning(cluster):
        return _owned_by(obj, owners, cluster, Flags.PLAIN, labels=labels)
    for row in table.RECORDED:
        if isinstance(obj, row.child):
            for name in row.names(obj):
                if (owner := objects.spec_of(row.owner, Key(obj.namespace, name))) and not owner.deleting:
                    owners = _owned_by(obj, owners, owner, Flags.PLAIN, shared=True).owners
    return Fix(obj, owners, labels)


def fix_held(objects: Objects, holder: Resource, *, restoring: bool) -> list[Fix]:
    """Corrects the references on all that an object holds: provider objects, templates, Secrets and ConfigMaps."""
    cluster = objects.cluster_of(holder)
    if graph.is_orphaning(holder) or not graph.serves(holder, cluster):
        return []
    fixes = [*_referenced(objects, holder, cluster, restoring), *_named(objects, holder, cluster)]
    fixes += [*_generated(objects, holder), *_shared(objects, holder), *_offered(objects, holder)]
    if isinstance(holder, Cluster):
        fixes += [*_foreign_templates(objects, holder), *_copies_of_templates(objects, holder)]
        # The table does not know every Secret that carries the cluster's label, but all must stay collectable.
        for model in (Secret, ConfigMap):
            outdated = objects.lookup(model, _with_outdated_owner, holder.key)
            fixes += [Fix(child, _refreshed(objects, child, is_complete=not restoring)) for child in outdated]
    return list({fix.obj.metadata.uid: fix for fix in reversed(fixes) if fix.needed}.values())


def _referenced(objects: Objects, holder: Resource, cluster: Cluster | None, restoring: bool) -> Iterator[Fix]:
    for row in table.REFERENCED:
        ref = dig(holder, *row.path) if isinstance(holder, row.holder) else None
        found = objects.resolve(holder.namespace, ref) if ref else None
        if not isinstance(found, ProviderObject):
            continue
        child, owners = found.obj, _refreshed(objects, found.obj)
        if row.template:
            if cluster and child.kind.endswith("Template") and not graph.is_orphaning(cluster):
                yield _owned_by(child, owners, cluster, row.flags, shared=True)
                # Templates that have gone out of use must stay collectable too.
                for other in objects.of_kind(found.kind).lookup(indexes.by_owner_uid, cluster.metadata.uid):
                    yield Fix(other, _refreshed(objects, other))
        elif (
            graph.is_anothers(child, holder)
            or not _adopts(holder, cluster)
            or (restoring and _would_start_a_host(holder, ref, found))
            or _leaves_its_host_behind(holder, ref, cluster)
        ):
            yield Fix(child, owners)
        else:
            # The objects that a topology makes for a pool belong to the Cluster too.
            is_joint = isinstance(holder, MachinePool) and keys.TOPOLOGY_OWNED in child.labels
            labels = _cluster_label(child, holder)
            fix = _owned_by(child, owners, holder, row.flags_for(holder), shared=is_joint, labels=labels)
            if is_joint and cluster and not cluster.deleting:
                joint = _owned_by(child, fix.owners, cluster, Flags.PLAIN, shared=True)
                fix = Fix(child, joint.owners, fix.labels, fix.adopter or joint.adopter)
            yield fix


def _foreign_templates(objects: Objects, cluster: Cluster) -> Iterator[Fix]:
    """Gives another provider's control-plane templates to the Cluster, so that they are deleted with it."""
    ref = cluster.spec.control_plane_ref
    found = objects.resolve(cluster.namespace, ref) if ref else None
    for link in links.links_of(found.obj, dig(found.obj, "spec")) if isinstance(found, ProviderObject) else ():
        (group, kind), key = link.target
        if kind.endswith("Template") and key.namespace == cluster.namespace:
            used = objects.resolve(key.namespace, ContractRef(api_group=group, kind=kind, name=key.name))
            # A provider's own reference may block a foreground deletion, until the collector tries again.
            if isinstance(used, ProviderObject) and (cluster.deleting or not graph.bears_uid(used.obj, cluster)):
                yield _owned_by(used.obj, _refreshed(objects, used.obj), cluster, Flags.PLAIN, shared=True)


def _copies_of_templates(objects: Objects, cluster: Cluster) -> Iterator[Fix]:
    """Keeps a topology's templates collectable even if nothing refers to them yet, as in an old backup."""
    cls = objects.spec_of(ClusterClass, key) if (key := cluster.class_key) else None
    for ref in cls.template_refs().values() if cls else ():
        source = ContractRef(api_group=group_of(ref.api_version), kind=ref.kind, name=ref.name)
        if cls and isinstance(found := objects.resolve(cls.namespace, source), ProviderObject):
            for copy in objects.of_kind(found.kind).lookup(indexes.by_owner_uid, cluster.metadata.uid):
                yield Fix(copy, _refreshed(objects, copy))


def _adopts(holder: Resource, cluster: Cluster | None) -> bool:
    """Whether a holder may adopt. One that is deleted without its Cluster may be orphaning, which leaves no trace.

    A Machine always adopts, since its parts are of no use without it.
    """
    return not holder.deleting or isinstance(holder, Machine) or cluster is None or cluster.deleting


def _is_its_host(holder: Resource, ref: object) -> bool:
    return isinstance(holder, Machine) and ref is holder.spec.infrastructure_ref


def _would_start_a_host(holder: Resource, ref: object, child: ProviderObject) -> bool:
    """An owner reference is a provider's signal to start."""
    return _is_its_host(holder, ref) and not child.provider_id and not graph.bears_uid(child.obj, holder)


def _leaves_its_host_behind(holder: Resource, ref: object, cluster: Cluster | None) -> bool:
    """Without a Cluster nothing says whose the host is, and an owner would have it garbage collected."""
    return _is_its_host(holder, ref) and holder.deleting and cluster is None


def _named(objects: Objects, holder: Resource, cluster: Cluster | None) -> Iterator[Fix]:
    for row in table.NAMED:
        if not isinstance(holder, row.holder) or not row.when(holder):
            continue
        names = [keys.named_after(contract.cluster_name(holder), purpose) for purpose in row.purposes]
        for name in names or [holder.name]:
            child = _named_child(objects, row, holder, Key(holder.namespace, name))
            if child is None:
                continue
            owners = _refreshed(objects, child)
            ours = not isinstance(child, Secret) or child.type == keys.SECRET_TYPE
            yield (
                _owned_by(child, owners, holder, row.flags) if ours and _adopts(holder, cluster) else Fix(child, owners)
            )


def _named_child(objects: Objects, row: table.Named, holder: Resource, key: Key) -> Resource | None:
    if row.child is ConfigMap:
        # Asked for by name, the init lock's absence would be read again before each of the Cluster's deletions.
        labelled = objects.lookup(ConfigMap, indexes.by_cluster, indexes.cluster_key(holder))
        return next((each for each in labelled if each.key == key), None)
    # Users supply a cluster's keys, with or without the label. The rest is generated with it.
    return objects.named(Secret, key) if row.purposes else objects.get(row.child, key)


def _generated(objects: Objects, holder: Resource) -> Iterator[Fix]:
    for row in table.GENERATED:
        if not isinstance(holder, row.holder) or (ref := graph.foreign_ref(holder, row.path)) is None:
            continue
        for name in row.names(holder):
            secret = objects.get(Secret, Key(holder.namespace, name))
            if (
                secret
                and _has_lost_its_maker(secret, holder, ref)
                and (maker := graph.foreign_adopter(objects, holder, ref))
            ):
                yield _owned_by(secret, (), maker, row.flags)


def _has_lost_its_maker(secret: Secret, holder: Resource, maker: ContractRef) -> bool:
    """Whether a generated Secret has no owner. One whose owners are recorded gets those back instead."""
    cluster = contract.cluster_name(holder)
    # k3s gives its kubeconfig no type, and renews the certificate in it only while it controls the Secret.
    is_untyped = maker.kind == "KThreesControlPlane" and secret.name == keys.named_after(cluster, keys.KUBECONFIG)
    is_generated = (secret.type == keys.SECRET_TYPE or is_untyped) and contract.cluster_name(secret) == cluster
    return (
        is_generated and not secret.metadata.owner_references and stripped_owners.ANNOTATION not in secret.annotations
    )


def _shared(objects: Objects, holder: Resource) -> Iterator[Fix]:
    for row in table.SHARED:
        for model, name in row.children(holder) if isinstance(holder, row.holder) else ():
            key = Key(holder.namespace, name)
            if child := objects.named(Secret, key) if model is Secret else objects.named(ConfigMap, key):
                owners = _refreshed(objects, child)
                # A Secret of another type is listed by mistake, and must not be collected with the holder.
                adopts = not holder.deleting and (not isinstance(child, Secret) or child.type == keys.ADDON_SECRET_TYPE)
                yield _owned_by(child, owners, holder, Flags.PLAIN, shared=True) if adopts else Fix(child, owners)


def _offered(objects: Objects, holder: Resource) -> Iterator[Fix]:
    for row in table.OFFERED:
        for ref in row.templates(holder) if isinstance(holder, row.holder) and not holder.deleting else ():
            named = ContractRef(api_group=group_of(ref.api_version), kind=ref.kind, name=ref.name)
            if isinstance(found := objects.resolve(holder.namespace, named), ProviderObject):
                yield _owned_by(found.obj, _refreshed(objects, found.obj), holder, Flags.PLAIN, shared=True)


def _cluster_label(obj: Resource, holder: Resource) -> dict[str, str]:
    name = contract.cluster_name(holder)
    return {keys.CLUSTER_NAME: name} if name and obj.labels.get(keys.CLUSTER_NAME) != name else {}


def _owned_by(
    child: Resource,
    owners: Owners,
    owner: Resource,
    flags: Flags,
    *,
    shared: bool = False,
    labels: dict[str, str] | None = None,
) -> Fix:
    """Makes `owner` the child's only owner among the table's kinds, or one of them if the child is `shared`.

    References of other kinds are somebody else's, and stay.
    """
    wanted = graph.reference(owner, flags)
    kept = [each for each in owners if shared or each.uid == wanted.uid or each.group_kind not in table.OWNERS]
    outranked = wanted.controller and any(each.controller and each.uid != wanted.uid for each in kept)
    if outranked or graph.is_garbage(child, owner):
        return Fix(child, owners)
    if not graph.bears_uid(child, owner):
        return Fix(child, (*kept, wanted), labels or {}, adopter=owner)
    corrected = (wanted if each.uid == wanted.uid and _flags(each) != _flags(wanted) else each for each in kept)
    return Fix(child, tuple(corrected), labels or {})


def _flags(owner: OwnerReference) -> tuple[bool, bool]:
    return bool(owner.controller), bool(owner.block_owner_deletion)


def _is_outdated(ref: OwnerReference) -> bool:
    model = table.OWNERS.get(ref.group_kind)
    return model is not None and ref.api_version != model.KIND.api_version


def _with_outdated_owner(obj: Resource) -> Iterable[Key]:
    return indexes.by_cluster(obj) if any(map(_is_outdated, obj.metadata.owner_references)) else ()


def _refreshed(objects: Objects, child: Resource, *, is_complete: bool = False) -> Owners:
    """The child's owner references, at the served API version. The garbage collector cannot follow any other.

    A reference to an owner that is not live is left alone, since correcting it would have the child collected. The
    exception is an owner of a kind with no finalizer, which can go before we have corrected anything. Once the cluster
    is complete, such an owner's child is garbage.
    """

    def refresh(ref: OwnerReference) -> OwnerReference:
        if not _is_outdated(ref):
            return ref
        model = table.OWNERS[ref.group_kind]
        owner = objects.spec_of(model, Key(child.namespace, ref.name))
        is_due = owner.metadata.uid == ref.uid if owner else is_complete and model not in table.FINALIZERS
        return replace(ref, api_version=(owner or model.KIND).api_version) if is_due else ref

    return tuple(refresh(ref) for ref in child.metadata.owner_references)
