"""A Cluster's status: what its parts report, added up."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster, ClusterInitialization, ClusterStatus, ReplicaSummary, UpgradeStep
from capyard.api.common import Condition, OldCondition, VersionCount
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machine import Machine
from capyard.controllers.cluster.facts import Facts
from capyard.engine.controller import Event
from capyard.kube.objects import Resource
from capyard.lifecycle import machine_counts, mirror
from capyard.lifecycle.topologies import Report
from capyard.topology.upgrades import Plan

_LONGEST_PLAN = 32
_AVAILABILITY = ("Available", "NotAvailable", "AvailableUnknown")
_NEEDED = ("Deleting", conditions.REMOTE_PROBE, "InfrastructureReady", "ControlPlaneAvailable", "WorkersAvailable")


def milestone(status: ClusterStatus) -> object:
    complete = all(
        part.desired_replicas == part.replicas == part.available_replicas == part.up_to_date_replicas
        for part in (status.control_plane, status.workers)
    )
    available = conditions.is_true(status.conditions, "Available")
    started = status.initialization
    return (
        bool(started.infrastructure_provisioned),
        bool(started.control_plane_initialized),
        conditions.is_true(status.conditions, conditions.HELD),
        available,
        available and complete,
    )


def of(known: Facts, given: Sequence[Condition], now: datetime, topology: Report | None = None) -> ClusterStatus:
    cluster, stored = known.cluster, known.cluster.status
    generation = cluster.metadata.generation
    wanted, old_wanted, needed, gates = [*given, *_conditions(known)], _old_conditions(known), [*_NEEDED], known.gates
    if topology:
        wanted.append(topology.condition)
        old_wanted.append(topology.old_condition)
        needed += [topology.condition.type] if topology.is_fault else []
    merged = conditions.merge(stored.conditions, wanted, generation, now)
    available = conditions.summary(
        "Available",
        merged,
        ("Deleting",) if cluster.deleting else (*needed, *(gate.condition_type for gate in gates)),
        reasons=_AVAILABILITY,
        negative=[gate.condition_type for gate in gates if gate.polarity == "Negative"],
    )
    failures = (
        each.failure for each in (known.infrastructure, known.control_plane) if isinstance(each, ProviderObject)
    )
    reason, message = next(filter(any, failures), ("", ""))
    old = replace(
        stored.deprecated.v1beta1,
        conditions=conditions.merge_old(stored.deprecated.v1beta1.conditions, old_wanted, now),
        failure_reason=reason,
        failure_message=message[:10_000],
    )
    infrastructure = known.infrastructure
    has_domains = known.provisioned and isinstance(infrastructure, ProviderObject)
    workers = _total(_groups(known), [machine for machine in known.workers if _stands_alone(machine)])
    plan = topology.plan if topology else Plan()
    return replace(
        stored,
        conditions=conditions.merge(merged, [available], generation, now),
        deprecated=replace(stored.deprecated, v1beta1=old),
        initialization=ClusterInitialization(
            infrastructure_provisioned=known.provisioned or None, control_plane_initialized=known.initialized or None
        ),
        failure_domains=infrastructure.failure_domains if has_domains else stored.failure_domains,  # type: ignore[union-attr]
        control_plane=_with_plan(
            _control_plane_replicas(known), stored.control_plane, plan.control_plane if plan else None
        ),
        workers=_with_plan(workers, stored.workers, plan.workers if plan else None),
        phase=_phase(known),
        observed_generation=generation,
    )


def _with_plan(new: ReplicaSummary, stored: ReplicaSummary, plan: Sequence[str] | None) -> ReplicaSummary:
    steps = stored.upgrade_plan if plan is None else tuple(UpgradeStep(version=each) for each in plan[:_LONGEST_PLAN])
    return replace(new, upgrade_plan=steps)


def events(cluster: Cluster, new: ClusterStatus) -> list[Event]:
    before, after = cluster.status.initialization, new.initialization
    happened = []
    if after.infrastructure_provisioned and not before.infrastructure_provisioned:
        happened.append(Event("InfrastructureReady", f"The infrastructure of Cluster {cluster.name} is provisioned"))
    if after.control_plane_initialized and not before.control_plane_initialized:
        happened.append(Event("ControlPlaneInitialized", f"The control plane of Cluster {cluster.name} is initialized"))
    if new.phase != cluster.status.phase:
        happened.append(Event(new.phase, f"Cluster {cluster.name} is now in the phase {new.phase}"))
    held = conditions.find(new.conditions, conditions.HELD)
    if held and held.status == conditions.TRUE and not conditions.is_true(cluster.status.conditions, conditions.HELD):
        happened.append(Event(conditions.HELD, held.message, warning=True))
    return happened


def _phase(known: Facts) -> str:
    if known.cluster.deleting:
        return "Deleting"
    if known.provisioned and contract.is_endpoint(known.cluster.spec.control_plane_endpoint):
        return "Provisioned"
    return (
        "Provisioning" if known.cluster.spec.infrastructure_ref or known.cluster.spec.control_plane_ref else "Pending"
    )


def _stands_alone(obj: Resource) -> bool:
    return obj.controller is None and keys.POOL_NAME not in obj.labels


def _groups(known: Facts) -> list[Any]:
    """The pools, deployments and sets that count Machines of their own."""
    return [*known.pools, *known.deployments, *filter(_stands_alone, known.sets)]


def _conditions(known: Facts) -> list[Condition]:
    workers = [machine for machine in known.workers if keys.POOL_NAME not in machine.labels]
    if known.infrastructure is None:
        infrastructure = conditions.true("InfrastructureReady", "Ready")
    else:
        infrastructure = mirror.mirrored("InfrastructureReady", known.infrastructure, done=known.provisioned)
    return [
        infrastructure,
        _initialized(known),
        _control_plane_available(known),
        _workers_available(known),
        machine_counts.machines_ready(known.control_plane_machines, "ControlPlaneMachinesReady"),
        machine_counts.machines_up_to_date(known.control_plane_machines, "ControlPlaneMachinesUpToDate"),
        machine_counts.machines_ready(workers, "WorkerMachinesReady"),
        machine_counts.machines_up_to_date(workers, "WorkerMachinesUpToDate"),
        machine_counts.remediating([*known.control_plane_machines, *workers]),
        *(_progress(known, type_) for type_ in ("RollingOut", "ScalingUp", "ScalingDown")),
    ]


def _initialized(known: Facts) -> Condition:
    type_ = "ControlPlaneInitialized"
    if known.initialized:
        return conditions.true(type_, "Initialized")
    if isinstance(known.control_plane, Missing):
        reason = "ObjectDoesNotExist" if known.control_plane.absent else "InternalError"
        return conditions.unknown(type_, reason, known.control_plane.message)
    if known.control_plane is not None:
        return conditions.false(type_, "NotInitialized", f"Waiting for {known.control_plane} to be initialized")
    message = f"Waiting for a Machine with the label {keys.CONTROL_PLANE} to have a Node"
    return conditions.false(type_, "NotInitialized", message)


def _control_plane_available(known: Facts) -> Condition:
    type_ = "ControlPlaneAvailable"
    if known.control_plane is not None:
        return mirror.mirrored(type_, known.control_plane, done=known.initialized, source="Available")
    if machine_counts.count(known.control_plane_machines).available:
        return conditions.true(type_, "Available")
    return conditions.false(type_, "NotAvailable", f"No Machine with the label {keys.CONTROL_PLANE} is available")


def _workers_available(known: Facts) -> Condition:
    if not (groups := [*known.pools, *known.deployments]):
        return conditions.true("WorkersAvailable", "NoWorkers")
    return conditions.aggregate("WorkersAvailable", _reports(groups, "Available"), reasons=_AVAILABILITY)


def _reports(groups: Iterable[Any], type_: str) -> list[tuple[Resource, Condition | None]]:
    return [(group, conditions.find(group.status.conditions, type_)) for group in groups]


def _progress(known: Facts, type_: str) -> Condition:
    sources = _reports(_groups(known), type_)
    if isinstance(known.control_plane, ProviderObject):
        sources.append((known.control_plane.obj, known.control_plane.condition(type_)))
    reported = [(obj, condition) for obj, condition in sources if condition]
    return conditions.aggregate(type_, reported, reasons=(type_, f"Not{type_}", f"{type_}Unknown"))


def _old_conditions(known: Facts) -> list[OldCondition]:
    initialized = "ControlPlaneInitialized"
    old = [conditions.old_true(initialized)]
    if not known.initialized:
        old = [
            conditions.old_false(
                initialized, "WaitingForControlPlaneProviderInitialized" if known.control_plane else "MissingNodeRef"
            )
        ]
    if found := known.control_plane:
        old.append(
            mirror.old_mirrored("ControlPlaneReady", found, done=known.initialized, waiting="WaitingForControlPlane")
        )
    if found := known.infrastructure:
        old.append(
            mirror.old_mirrored(
                "InfrastructureReady", found, done=known.provisioned, waiting="WaitingForInfrastructure"
            )
        )
    else:
        old.append(conditions.old_true("InfrastructureReady"))
    return [*old, conditions.old_summary(old, ("ControlPlaneReady", "InfrastructureReady"))]


def _control_plane_replicas(known: Facts) -> ReplicaSummary:
    found = known.control_plane
    if not isinstance(found, ProviderObject):
        return _total([], known.control_plane_machines if found is None else [])
    return ReplicaSummary(
        desired_replicas=found.field(int, "spec", "replicas"),
        replicas=found.count("replicas"),
        ready_replicas=found.count("readyReplicas"),
        available_replicas=found.count("availableReplicas"),
        up_to_date_replicas=found.count("upToDateReplicas"),
        versions=machine_counts.add_versions(found.field(tuple[VersionCount, ...], "status", "versions") or ()),
    )


def _total(groups: Sequence[Any], machines: Sequence[Machine]) -> ReplicaSummary:
    if not groups and not machines:
        return ReplicaSummary()
    own = machine_counts.count(machines)
    versions = [*machine_counts.version_counts(machines), *(each for group in groups for each in group.status.versions)]
    return ReplicaSummary(
        desired_replicas=own.replicas + sum(group.spec.replicas or 0 for group in groups),
        replicas=own.replicas + sum(group.status.replicas or 0 for group in groups),
        ready_replicas=own.ready + sum(group.status.ready_replicas or 0 for group in groups),
        available_replicas=own.available + sum(group.status.available_replicas or 0 for group in groups),
        up_to_date_replicas=own.up_to_date + sum(group.status.up_to_date_replicas or 0 for group in groups),
        versions=machine_counts.add_versions(versions),
    )
