"""Refuses a deletion that would destroy something out of order, or that protection or the hold forbids.

Finalizers order our own kinds, but a provider may start destroying as soon as its object has a deletionTimestamp. The
controllers delete each such object themselves when its turn comes, so a refusal never blocks a teardown.
"""

from collections.abc import Iterable, Sequence

import msgspec

from capyard.api import conditions, contract, keys
from capyard.api.addons import ClusterResourceSet
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.api.rollout_policy import Release
from capyard.engine.gate import Denied
from capyard.guards import callers, definitions, logins, protection
from capyard.guards.objections import Objection
from capyard.guards.reading import Reader
from capyard.hold import stored
from capyard.hooks import deletion as delete_hook
from capyard.kube.admission import Refusal, Request, Verdict
from capyard.kube.core import CustomResourceDefinition, Namespace
from capyard.kube.objects import COLLECTORS_FINALIZERS, ORPHAN, Json, Key, Resource, Unstructured, dig
from capyard.ownership import graph, guarded_kinds, indexes, links, table, teardown
from capyard.ownership.table import Referenced, Stage

_WORKER_KINDS = table.WORKERS.models
"""A Cluster's protection covers the objects of these kinds that have no parent."""

_ROWS = [row for row in table.REFERENCED if not row.template]
_REFERRERS = {row.holder.KIND.group_kind: row.holder for row in _ROWS}
_HOOKS_PASSED = "PreTerminateDeleteHookSucceeded"


async def review(reader: Reader, request: Request, *, plane: str | None, is_listed: bool = False) -> Verdict:
    """Judges one DELETE.

    `plane` is this plane's ID. It is None in front of upstream's controllers, whose requests cannot be told from
    anybody else's. `is_listed` says that the object is among the `ProtectedNames`, so a Cluster in any namespace may
    need it.
    """
    obj = msgspec.convert(request.old_object, Unstructured)  # The request has no name if it is for a collection.
    objection = await _objection(reader, request, obj, plane, is_listed)
    return Verdict(Refusal(403, "Forbidden", f"{obj} cannot be deleted: {objection}") if objection else None)


async def _objection(
    reader: Reader, request: Request, obj: Unstructured, plane: str | None, is_listed: bool
) -> Objection:
    kind = obj.group_kind
    if obj.deleting or graph.is_being_removed(obj) or callers.is_routine(request, obj):
        return None
    if kind == Namespace.KIND.group_kind:
        objection = _check_protection(*await reader.metadata_of(Cluster.KIND, obj.name))
        return objection or (await protection.of_namespace(reader, obj.name) if is_listed else None)
    if kind == CustomResourceDefinition.KIND.group_kind:
        return await definitions.objection(reader, msgspec.convert(request.old_object, CustomResourceDefinition))
    if kind == Cluster.KIND.group_kind:
        return _check_protection(obj) or _check_orphaning(obj, request.options or {})
    if plane is not None and (objection := await _check_delete_hook(reader, request, obj)):
        return objection
    if any(kind == model.KIND.group_kind for model in _WORKER_KINDS):
        return await _check_worker_object(reader, obj)

    is_collector = callers.is_collector(request)
    if _may_stand_for_hosts(reader, obj) and (objection := await _check_provider_object(reader, obj, plane)):
        return objection
    if objection := await _check_needed_object(reader, obj, is_collector, is_listed):
        return objection
    if kind == links.SECRET and (objection := await logins.objection(reader, obj)):
        return objection
    if plane is not None and not kind.group and is_collector:
        return await _check_addon_source(reader, obj)
    return None


async def _check_delete_hook(reader: Reader, request: Request, obj: Resource) -> Objection:
    """Keeps a Cluster's parts until BeforeClusterDelete has passed. The hook itself may delete other things."""
    is_swept = callers.is_collector(request) or not request.name
    if not (is_swept or _may_stand_for_hosts(reader, obj)) or (cluster := await _cluster_of(reader, obj)) is None:
        return None
    if not delete_hook.remembers_hook(cluster) or graph.is_being_removed(cluster):
        return None
    is_ending = cluster.deleting or await _is_terminating(reader, obj.namespace)
    return f"{delete_hook.why(cluster)}. {_advice(cluster)}" if is_ending else None


def _may_stand_for_hosts(reader: Reader, obj: Resource) -> bool:
    """Whether a Cluster, Machine or pool could refer to it for its hosts."""
    if obj.group_kind in links.OUR_KINDS or not obj.group_kind.group or obj.kind.endswith("Template"):
        return obj.group_kind == KubeadmControlPlane.KIND.group_kind
    crd = reader.definition(obj.group_kind)
    return crd is None or guarded_kinds.has_contract(crd)


async def _check_needed_object(reader: Reader, obj: Resource, is_collector: bool, is_listed: bool) -> Objection:
    """For an object that stands for no host, but that a cluster may need, such as a template or a Secret."""
    is_template = obj.kind.endswith("Template")
    owners = [ref.name for ref in obj.metadata.owner_references if ref.group_kind == Cluster.KIND.group_kind]
    # These two cases come with every teardown, which must not cost a list of all the namespace's Clusters.
    if is_collector and is_template and owners:  # Every Cluster that uses a template owns it.
        clusters: Sequence[Resource | None] = [await reader.get(Cluster, Key(obj.namespace, name)) for name in owners]
    elif obj.group_kind.group and obj.controller and keys.CLUSTER_NAME in obj.labels and not is_template:
        clusters = [await _cluster_of(reader, obj)]
    elif is_template:
        clusters = await reader.all(Cluster, obj.namespace)
    else:
        clusters = await reader.metadata_of(Cluster.KIND, obj.namespace)
    objection = await protection.of(reader, obj, filter(None, clusters))
    may_be_of_a_class = obj.group_kind == ClusterClass.KIND.group_kind or (is_template and not owners)
    if is_listed or may_be_of_a_class or (obj.namespace and obj.kind.endswith("Identity")):
        objection = objection or await protection.of(reader, obj, await reader.metadata_of(Cluster.KIND))
    if objection or not is_template:
        return objection
    present = list(filter(None, clusters))
    return await _check_template(reader, obj, present) or await _check_released(reader, obj, present)


async def _check_released(reader: Reader, obj: Resource, clusters: Iterable[Resource]) -> Objection:
    """Git has moved on, and would prune the template from which a waiting cluster still heals and scales."""
    for cluster in (each for each in clusters if keys.HAS_RELEASE in each.annotations and not each.deleting):
        release = (await reader.objects(Release.KIND.group_kind, obj.namespace) or {}).get(cluster.key)
        used = {link.target for link in links.links_of(release, release.spec)} if release else ()
        if links.ref_of(obj) in used and not await _is_terminating(reader, obj.namespace):
            return (
                f"Cluster {cluster.name} makes Machines from it until its RolloutPolicy releases another. Delete it "
                "after that. If the Cluster is being deleted too, the teardown completes all the same"
            )
    return None


async def _check_addon_source(reader: Reader, obj: Resource) -> Objection:
    """In a foreground deletion, the garbage collector does not wait for a ClusterResourceSet to release these."""
    for ref in obj.metadata.owner_references:
        if ref.group_kind == ClusterResourceSet.KIND.group_kind:
            owner = await reader.get(ClusterResourceSet, Key(obj.namespace, ref.name))
            is_live = owner is not None and owner.metadata.uid == ref.uid
            if owner and is_live and table.FINALIZERS[ClusterResourceSet] in owner.metadata.finalizers:
                return f"it outlives {ref.kind} {ref.name}, which is about to release it"
    return None


async def _check_template(reader: Reader, obj: Resource, clusters: Iterable[Resource]) -> Objection:
    """Other people's control planes read their machine template even to delete their Machines."""
    for cluster in clusters:
        ref = dig(cluster, *table.CONTROL_PLANE.path)
        if ref is None or contract.group_kind(ref) == KubeadmControlPlane.KIND.group_kind:
            continue
        user = (await reader.objects(contract.group_kind(ref), obj.namespace) or {}).get(Key(obj.namespace, ref.name))
        # With only the collector's finalizers left it has finished, and may itself be waiting for the template.
        if user is None or (user.deleting and set(user.metadata.finalizers) <= set(COLLECTORS_FINALIZERS)):
            continue
        if any(link.target == links.ref_of(obj) for link in links.links_of(user, user.spec)):
            return f"{user.kind} {user.name} needs it until it has deleted its Machines. {_advice(cluster)}"
    return None


def _check_protection(*clusters: Resource | None) -> Objection:
    return next((teardown.protection(each) for each in clusters if each and teardown.is_protected(each)), None)


def _check_orphaning(cluster: Resource, options: Json) -> Objection:
    by_default = "Orphan" if options.get("orphanDependents", ORPHAN in cluster.metadata.finalizers) else "Background"
    if options.get("propagationPolicy", by_default) != "Orphan":
        return None
    return (
        "orphaning would not spare its machines, as a Cluster finds them by its name. To keep them running, use "
        f"`{teardown.keeping_hosts(cluster.key)}`"
    )


async def _check_worker_object(reader: Reader, obj: Resource) -> Objection:
    """A terminating namespace deletes its kinds in any order, so these must wait until their Cluster is deleted."""
    cluster = await _cluster_of(reader, obj)
    if cluster and not cluster.deleting and await _is_terminating(reader, obj.namespace):
        return _check_protection(cluster) or _advice(cluster)
    return None if obj.controller else _check_protection(cluster)


async def _check_provider_object(reader: Reader, obj: Resource, plane: str | None) -> Objection:
    """For an InfraCluster, control plane, InfraMachine or InfraMachinePool, by what refers to it."""
    match await _referrer(reader, obj):
        case Cluster() as cluster, row:
            stage = next(stage for stage in table.TEARDOWN if stage.path == row.path)
            if objection := _check_protection(cluster):
                return objection
            if obj.group_kind == KubeadmControlPlane.KIND.group_kind:  # It waits for its turn by itself.
                return None
            return _check_ownership_and_hold(cluster, plane) or await _check_order(reader, cluster, stage)
        case Machine() as machine, row if row.path[-1] == "infrastructureRef":
            return await _check_infra_machine(reader, machine, plane)
        case MachinePool() as pool, row if row.path[-1] == "infrastructureRef":
            its_cluster = await _cluster_of(reader, pool)
            return _check_protection(its_cluster) or _check_ownership_and_hold(its_cluster, plane)
        case None if dig(obj, "spec", "providerID") and (its_cluster := await _cluster_of(reader, obj)):
            if keys.POOL_NAME not in obj.labels and (objection := _check_protection(its_cluster)):
                return objection
            # An incomplete restore leaves a host with no Machine. It is the operator's to delete, if it is ours.
            if await _is_terminating(reader, obj.namespace):
                return _check_ownership_and_hold(its_cluster, plane)
            return _check_ownership(its_cluster, plane, is_scaling_a_pool=keys.POOL_NAME in obj.labels)
    return None


async def _referrer(reader: Reader, obj: Resource) -> tuple[Resource, Referenced] | None:
    """The Cluster, Machine or pool that refers to an object. A restore may have stripped the owners that say so."""
    owners = [ref for ref in obj.metadata.owner_references if ref.group_kind in _REFERRERS]
    candidates = [await reader.get(_REFERRERS[ref.group_kind], Key(obj.namespace, ref.name)) for ref in owners]
    if not any(ref.controller for ref in owners) and not any(_rows(each, obj) for each in candidates):
        candidates = [each for model in _REFERRERS.values() for each in await reader.all(model, obj.namespace)]
    for referrer in filter(None, candidates):
        if (
            (rows := _rows(referrer, obj))
            and not graph.is_garbage(obj, referrer)
            and not graph.is_anothers(obj, referrer)
        ):
            # A managed control plane may be its cluster's infrastructure too, and then goes at the earlier stage.
            return referrer, next((row for row in rows if row.path == table.CONTROL_PLANE.path), rows[0])
    return None


def _rows(referrer: Resource | None, obj: Resource) -> list[Referenced]:
    return [
        row for row in _ROWS if isinstance(referrer, row.holder) and contract.refers_to(dig(referrer, *row.path), obj)
    ]


def _check_ownership(cluster: Cluster, plane: str | None, *, is_scaling_a_pool: bool = False) -> Objection:
    found = None if plane is None else stored.may_destroy(cluster, plane, is_scaling_a_pool=is_scaling_a_pool)
    return found.why if isinstance(found, Denied) else None


def _check_ownership_and_hold(cluster: Cluster | None, plane: str | None) -> Objection:
    """A hold may be for a claim that has been seen and not yet recorded, so then only our controllers may delete."""
    if cluster is None:
        return None
    held = f"Cluster {cluster.name} is held. {_advice(cluster)}" if stored.is_held(cluster) else None
    return _check_ownership(cluster, plane) or held


async def _check_order(reader: Reader, cluster: Cluster, stage: Stage) -> Objection:
    """Refuses while anything from an earlier stage of the Cluster's teardown is left."""
    for model in table.WITH_HOSTS:
        await reader.all(model, cluster.namespace)
    ahead = teardown.hosts_before(reader, cluster.key, stage)
    for ref in filter(None, (dig(cluster, *earlier.path) for earlier in teardown.before(stage) if earlier.path)):
        found = await reader.find(contract.group_kind(ref), Key(cluster.namespace, ref.name))
        ahead += [found] if found and not graph.is_anothers(found, cluster) else []
    return f"{' and '.join(teardown.listed(ahead))} must go first. {_advice(cluster)}" if ahead else None


async def _check_infra_machine(reader: Reader, machine: Machine, plane: str | None) -> Objection:
    """Only its Machine may delete it. But a pool's provider may, until the Machine or namespace is being deleted."""
    if (
        keys.POOL_NAME in machine.labels
        and not machine.deleting
        and not await _is_terminating(reader, machine.namespace)
    ):
        cluster = await _cluster_of(reader, machine)
        return _check_ownership(cluster, plane, is_scaling_a_pool=True) if cluster else None
    # Upstream records this even if its deletion of the host is then refused, so its second try gets through.
    passed = conditions.find(machine.status.deprecated.v1beta1.conditions, _HOOKS_PASSED)
    if plane is None and machine.deleting and passed and passed.status == conditions.TRUE:
        return None
    return f"its host belongs to Machine {machine.name}, which drains it first. {_advice(machine)}"


async def _cluster_of(reader: Reader, obj: Resource) -> Cluster | None:
    key = indexes.cluster_key(obj)
    return await reader.get(Cluster, key) if key.name else None


async def _is_terminating(reader: Reader, namespace: str) -> bool:
    found = await reader.get(Namespace, Key("", namespace))
    return found is not None and found.deleting


def _advice(referrer: Resource) -> str:
    """Tells the refused caller that the teardown goes on without this request."""
    name = f"{referrer.kind} {referrer.name}"
    if referrer.deleting:
        return f"{name} is being deleted, and deletes it in its turn: the teardown completes without this request"
    return f"Deleting {name} deletes it in its turn: if that is asked for too, the teardown completes all the same"
