"""What a provider's two controllers do alike."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from capyard.api import conditions, contract, keys
from capyard.api.common import Condition
from capyard.engine.steps import Repair, Step
from capyard.engine.view import View
from capyard.kube.objects import GroupKind, Resource
from capyard.providers.contract.calls import Driver
from capyard.providers.kinds import GROUP, InfraCluster, InfraStatus

S = TypeVar("S", bound=InfraStatus)


def finalizer(obj: Resource) -> str:
    return f"{obj.kind.lower()}.{GROUP}"


def keep_finalizer(obj: Resource) -> list[Step]:
    if obj.deleting or finalizer(obj) in obj.metadata.finalizers:
        return []
    return [Repair(obj, add_finalizer=finalizer(obj), why=f"set the finalizer of {obj.kind} {obj.name}")]


def release(obj: Resource) -> list[Step]:
    if finalizer(obj) not in obj.metadata.finalizers:
        return []
    return [Repair(obj, remove_finalizer=finalizer(obj), why=f"finish deleting {obj.kind} {obj.name}")]


def owner_name(obj: Resource, kind: GroupKind) -> str:
    """An owner reference is a provider's signal to start."""
    return next((owner.name for owner in obj.metadata.owner_references if owner.group_kind == kind), "")


def stands_back(obj: Resource, view: View) -> bool:
    """Paused, being moved, or looked after by somebody else."""
    is_paused = contract.paused(obj, view.cluster_of(obj)).status == conditions.TRUE
    return is_paused or keys.MANAGED_BY in obj.annotations or (obj.deleting and keys.DELETE_FOR_MOVE in obj.annotations)


def not_ready(reason: str, message: str) -> Condition:
    return conditions.false("Ready", reason, message)


def reported(status: S, obj: Resource, view: View, now: datetime, *wanted: Condition) -> S:
    paused = contract.paused(obj, view.cluster_of(obj))
    merged = conditions.merge(status.conditions, [*wanted, paused], obj.metadata.generation, now)
    return replace(status, conditions=merged, observed_generation=obj.metadata.generation)


def milestone(status: InfraStatus) -> bool:
    return conditions.is_true(status.conditions, "Ready")


def _by_site_id(obj: InfraCluster) -> Iterable[str]:
    return (obj.spec.id,)


def holder_of(view: View, driver: Driver, site_id: str) -> InfraCluster | None:
    """The oldest InfraCluster with this ID. A later one is a copy, and must neither use the site nor destroy it."""
    found = view.lookup(driver.models.cluster, _by_site_id, site_id)
    return min(found, key=lambda obj: (obj.metadata.creation_timestamp, obj.key), default=None)
