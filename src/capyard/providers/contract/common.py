"""What a provider's controllers do alike."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.engine.knowledge import Unknown
from capyard.engine.steps import ConfirmGone, Repair, Step
from capyard.engine.view import View
from capyard.kube.objects import GroupKind, Key, Resource
from capyard.ownership import custody, graph, indexes
from capyard.providers.contract.calls import Driver, Naming, SiteSeen
from capyard.providers.kinds import GROUP, InfraCluster, InfraMachine, InfraPool, InfraStatus

R = TypeVar("R", bound=Resource)
S = TypeVar("S", bound=InfraStatus)

DUPLICATE = "DuplicateID"
_NEVER_SEEN = "WaitingForRestore"


def finalizer(kind: str) -> str:
    return f"{kind.lower()}.{GROUP}"


def keep_finalizer(obj: Resource, view: View, *, is_in_use: bool = True) -> list[Step]:
    """Nothing is destroyed for an object that lacks it.

    A copy of another plane's object has it too, or a deletion that waits for a takeover would leave the host behind.
    The copy is marked instead, since its Cluster may be removed by force.
    """
    if obj.deleting and _is_anothers(obj, view):
        return release(obj)
    if obj.deleting and _awaits_its_cluster(obj, view):
        key = indexes.cluster_key(obj)
        gone = ConfirmGone(Cluster.KIND, key, why=f"check that Cluster {key.name} does not exist")
        return [gone, *release(obj)] if key.name else release(obj)
    cluster = view.cluster_of(obj)
    if obj.deleting or graph.is_being_removed(obj) or cluster is None:
        return []
    missing = finalizer(obj.kind) if is_in_use and finalizer(obj.kind) not in obj.metadata.finalizers else None
    mark = cluster.metadata.uid if custody.is_anothers(cluster) else None
    if obj.annotations.get(keys.SPARED) != mark:
        why = f"note that {obj.kind} {obj.name} is {'another' if mark else 'this'} plane's"
        return [Repair(obj, add_finalizer=missing, annotations={keys.SPARED: mark}, why=why)]
    return [Repair(obj, add_finalizer=missing, why=f"set the finalizer of {obj.kind} {obj.name}")] if missing else []


def release(obj: Resource) -> list[Step]:
    if finalizer(obj.kind) not in obj.metadata.finalizers:
        return []
    return [Repair(obj, remove_finalizer=finalizer(obj.kind), why=f"release {obj.kind} {obj.name}")]


def _is_anothers(obj: Resource, view: View) -> bool:
    """The mark holds unless the very Cluster that it names has been taken over."""
    cluster, mark = view.cluster_of(obj), obj.annotations.get(keys.SPARED)
    if cluster is None:
        return mark is not None
    return custody.is_anothers(cluster) or mark not in (None, cluster.metadata.uid)


def _awaits_its_cluster(obj: Resource, view: View) -> bool:
    """Restored, and its Cluster has never been here. Only that could tell whether another plane has the hosts."""
    if not isinstance(obj, InfraCluster | InfraMachine | InfraPool) or not release(obj) or view.cluster_of(obj):
        return False
    ready = conditions.find(obj.status.conditions, "Ready")
    return ready is None or ready.reason in (_NEVER_SEEN, DUPLICATE)


def owner_name(obj: Resource, kind: GroupKind) -> str:
    """An owner reference is a provider's signal to start."""
    return next((owner.name for owner in obj.metadata.owner_references if owner.group_kind == kind), "")


def owner(view: View, obj: Resource, model: type[R]) -> R | None:
    """Without its status. A later object of the owner's name is no owner."""
    name = owner_name(obj, model.KIND.group_kind)
    found = view.spec_of(model, Key(obj.namespace, name)) if name else None
    return found if found and graph.bears_uid(obj, found) else None


def stands_back(obj: Resource, view: View) -> bool:
    """Paused, leaving this plane without its hosts, or looked after by somebody else."""
    is_paused = contract.paused(obj, view.cluster_of(obj)).status == conditions.TRUE
    is_only_leaving = obj.deleting and (
        graph.is_being_removed(obj) or _is_anothers(obj, view) or _awaits_its_cluster(obj, view)
    )
    return is_paused or is_only_leaving or keys.MANAGED_BY in obj.annotations


def not_ready(reason: str, message: str) -> Condition:
    return conditions.false("Ready", reason, message)


def reported(status: S, obj: Resource, view: View, now: datetime, *wanted: Condition) -> S:
    paused = contract.paused(obj, view.cluster_of(obj))
    if _awaits_its_cluster(obj, view) and not any(each.reason == DUPLICATE for each in wanted):
        message = "Waiting for its Cluster to be restored. Until then, deleting this destroys no host"
        wanted = (*(each for each in wanted if each.type != "Ready"), not_ready(_NEVER_SEEN, message))
    merged = conditions.merge(status.conditions, [*wanted, paused], obj.metadata.generation, now)
    return replace(status, conditions=merged, observed_generation=obj.metadata.generation)


def milestone(status: InfraStatus) -> bool:
    return conditions.is_true(status.conditions, "Ready")


def _by_site_id(obj: InfraCluster) -> Iterable[str]:
    return (obj.spec.id,)


def holder_of(view: View, driver: Naming, site_id: str) -> InfraCluster | None:
    """The oldest InfraCluster with this ID. A later one is a copy, and must neither use the site nor destroy it."""
    found = view.lookup(driver.models.cluster, _by_site_id, site_id)
    return min(found, key=lambda obj: (obj.metadata.creation_timestamp, obj.key), default=None)


def open_site(view: View, driver: Naming, obj: Resource) -> str | Condition:
    """The ID of the site in which an object's hosts belong, or else why it cannot be used yet."""
    waiting, kind = "WaitingForClusterInfrastructureReady", driver.models.cluster.KIND
    cluster = view.cluster_of(obj)
    if cluster is None:
        return not_ready(waiting, f"Waiting for {obj.kind} {obj.name} to be given to a Cluster that exists")
    ref = cluster.spec.infrastructure_ref
    if ref is None or contract.group_kind(ref) != kind.group_kind:
        return not_ready(waiting, f"A {obj.kind} needs a Cluster whose spec.infrastructureRef names a {kind.kind}")
    site = view.spec_of(driver.models.cluster, Key(obj.namespace, ref.name))
    if site is None or not view.derive(_is_open, driver, site.key, obj.deleting):
        return not_ready(waiting, f"Waiting for {kind.kind} {ref.name} to be ready")
    return str(site.spec.id)


def _is_open(view: View, driver: Naming, key: Key, to_destroy: bool) -> bool:
    site = view.get(driver.models.cluster, key)
    if site is None or not site.spec.id or holder_of(view, driver, site.spec.id) is not site:
        return False
    if to_destroy or site.deleting:
        return to_destroy
    if not isinstance(driver, Driver):
        return True
    state = view.observe(SiteSeen(driver, site.spec.id))
    return not isinstance(state, Unknown) and state.value.site is not None
