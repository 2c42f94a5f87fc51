"""One row for each cluster and each Machine. These are what `get clusters -o json` and `get machines -o json` print."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum

import msgspec

from capyard.api import conditions, keys, summaries, versions
from capyard.kube.objects import Resource, dig
from capyard.query import object_status
from capyard.query.fleet import advice, causes, machines
from capyard.query.fleet.cause import Cause, Severity, first_item
from capyard.query.fleet.family import Family, cluster_of


class Health(StrEnum):
    """The gravest comes first. Scripts and alerts rely on these values."""

    UNAVAILABLE = "Unavailable"
    FAILED = "Failed"
    DEGRADED = "Degraded"
    STUCK = "Stuck"
    HELD = "Held"
    PAUSED = "Paused"
    UNKNOWN = "Unknown"
    DELETING = "Deleting"
    PROVISIONING = "Provisioning"
    UPDATING = "Updating"
    HEALTHY = "Healthy"


class _Row(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Counts(_Row, frozen=True, kw_only=True):
    """The Machines of a control plane, or of all workers."""

    desired: int
    current: int
    ready: int
    up_to_date: int
    versions: list[str]
    """The Kubernetes versions that they run, lowest first."""


class Rollout(_Row, frozen=True, kw_only=True):
    """A change that is under way, or waits for its turn."""

    state: str
    """`RollingOut`, `ScalingUp`, `ScalingDown`, `Pending` or `Halted`."""
    done: int
    total: int
    since: datetime | None
    message: str


class ClusterRow(_Row, frozen=True, kw_only=True):
    namespace: str
    name: str
    health: Health
    paused: bool
    held: bool
    cluster_class: str | None = msgspec.field(name="class")
    desired_version: str | None
    """The version that a class's topology asks for."""
    versions: list[str]
    control_plane: Counts
    workers: Counts
    rollout: Rollout | None
    first_expiry: datetime | None
    last_backup: datetime | None
    cause: Cause | None
    provider: str | None
    created: datetime | None
    labels: dict[str, str]


class MachineRow(_Row, frozen=True, kw_only=True):
    namespace: str
    name: str
    cluster: str
    role: str
    """`control-plane` or `worker`."""
    parent: str | None
    health: Health
    phase: str | None
    paused: bool
    held: bool
    version: str | None
    """What the kubelet runs, or else what the spec asks for."""
    desired_version: str | None
    up_to_date: bool | None
    node: str | None
    provider_id: str | None = msgspec.field(name="providerID")
    failure_domain: str | None
    first_expiry: datetime | None
    last_backup: datetime | None
    cause: Cause | None
    created: datetime | None
    labels: dict[str, str]


def of_cluster(
    family: Family, now: datetime, last_backup: datetime | None = None, secrets_expire: datetime | None = None
) -> ClusterRow:
    """`secrets_expire` is needed only where the Cluster does not state its first expiry, as under upstream."""
    cluster, topology = family.cluster, dig(family.cluster, "spec", "topology")
    found = [] if family.speaks_for_itself and _is_left_alone(family) else causes.of_cluster(family, now)
    control_plane, workers = _counts(family, "controlPlane"), _counts(family, "workers")
    rollout = _rollout(family, control_plane, workers)
    stated = summaries.first_expiry(family.conditions.values())
    expiries = (stated, secrets_expire, *map(_expiry, family.machines))
    return ClusterRow(
        namespace=cluster.namespace,
        name=cluster.name,
        health=_health(family, found),
        paused=causes.is_paused(cluster) or any(each.severity is Severity.PAUSED for each in found),
        held=causes.is_held(family),
        cluster_class=dig(topology, "classRef", "name"),
        desired_version=dig(topology, "version"),
        versions=_ascending([*control_plane.versions, *workers.versions]),
        control_plane=control_plane,
        workers=workers,
        rollout=rollout,
        first_expiry=min(filter(None, expiries), default=None),
        last_backup=last_backup,
        cause=found[0] if found else None,
        provider=(dig(cluster, "spec", "infrastructureRef", "kind") or "").removesuffix("Cluster") or None,
        created=cluster.metadata.creation_timestamp,
        labels=cluster.metadata.labels,
    )


def of_machine(
    machine: Resource, family: Family | None, now: datetime, last_backup: datetime | None = None
) -> MachineRow:
    """`family` needs only its Cluster. It is None if that does not exist, or may not be read."""
    found = machines.cause_of(machine, now)
    stated, wanted = object_status.by_type(machine), dig(machine, "spec", "version") or None
    paused = keys.PAUSED in machine.annotations or bool(family and causes.is_paused(family.cluster))
    held = bool(family and causes.is_held(family))
    node, current = dig(machine, "status", "nodeRef", "name"), stated.get("UpToDate")
    if found and found.severity is not Severity.WAITING:
        health = Health(found.severity.value)
    elif held or paused:
        health = Health.HELD if held else Health.PAUSED
    elif found:
        is_updating = conditions.is_true(stated.values(), "Updating")
        health = Health.DELETING if machine.deleting else Health.UPDATING if is_updating else Health.PROVISIONING
    else:
        health = Health.HEALTHY
    return MachineRow(
        namespace=machine.namespace,
        name=machine.name,
        cluster=cluster_of(machine).name,
        role="control-plane" if keys.CONTROL_PLANE in machine.labels else "worker",
        parent="/".join(causes.parent_of(machine)).strip("/") or None,
        health=health,
        phase=dig(machine, "status", "phase") or None,
        paused=paused,
        held=held,
        version=dig(machine, "status", "nodeInfo", "kubeletVersion") or wanted,
        desired_version=wanted,
        up_to_date=current.status == conditions.TRUE if current else None,
        node=node,
        provider_id=dig(machine, "spec", "providerID") or None,
        failure_domain=dig(machine, "status", "failureDomain") or dig(machine, "spec", "failureDomain") or None,
        first_expiry=_expiry(machine),
        last_backup=last_backup,
        cause=found and advice.added(found, cluster_of(machine)),
        created=machine.metadata.creation_timestamp,
        labels=machine.metadata.labels,
    )


def _is_left_alone(family: Family) -> bool:
    """Whether the Cluster is not being deleted, paused or held. Its metadata shows that before its status does."""
    cluster = family.cluster
    return not (cluster.deleting or causes.is_paused(cluster) or causes.is_held(family))


def _health(family: Family, found: Sequence[Cause]) -> Health:
    """The gravest state. A fault wins over a hold or a pause, which the row shows apart from this."""
    severities = {each.severity for each in found}
    is_stopped = bool(severities & {Severity.HELD, Severity.PAUSED})
    if is_stopped and (causes.is_paused(family.cluster) or causes.is_held(family)):
        severities.discard(Severity.STUCK)  # Its waits cannot end, and its conditions may be old.
    is_down = not family.has("ControlPlaneAvailable") or any(each.reason == causes.UNREACHABLE for each in found)
    if Severity.DEGRADED in severities and is_down and family.is_initialized and not family.cluster.deleting:
        return Health.UNAVAILABLE
    if grave := next((each for each in Health if each.value in severities), None):
        return grave
    if family.cluster.deleting:
        return Health.DELETING
    if "Available" not in family.conditions:
        return Health.UNKNOWN
    if not found:
        return Health.HEALTHY
    return Health.UPDATING if family.has("Available") or family.has("RollingOut") else Health.PROVISIONING


def _counts(family: Family, part: str) -> Counts:
    stated = dig(family.cluster, "status", part)
    running = [dig(each, "version") for each in dig(stated, "versions") or ()]
    if not running:
        members = (each for each in family.machines if (keys.CONTROL_PLANE in each.labels) == (part == "controlPlane"))
        running = [dig(each, "spec", "version") for each in members]
    if not any(running) and part == "controlPlane":
        running = [dig(family.control_plane, "status", "version") or dig(family.control_plane, "spec", "version")]
    return Counts(
        desired=dig(stated, "desiredReplicas") or 0,
        current=dig(stated, "replicas") or 0,
        ready=dig(stated, "readyReplicas") or 0,
        up_to_date=dig(stated, "upToDateReplicas") or 0,
        versions=_ascending(running),
    )


def _ascending(found: Iterable[object]) -> list[str]:
    distinct = {each for each in found if each and isinstance(each, str)}
    return sorted(distinct, key=versions.sort_key) if len(distinct) > 1 else list(distinct)


def _rollout(family: Family, *parts: Counts) -> Rollout | None:
    types = ("RollingOut", causes.ROLLOUT_PENDING, "ScalingUp", "ScalingDown")
    condition = next(filter(None, map(family.has, types)), None)
    if condition is None or family.cluster.deleting:
        return None
    state, total = condition.type, sum(each.desired for each in parts)
    if state == causes.ROLLOUT_PENDING:
        state, done = causes.HALTED if condition.reason == causes.HALTED else "Pending", 0
    elif state == "RollingOut":
        # A Machine counts once it is up to date and ready. Those that are not ready are taken to be the new ones.
        done = sum(max(0, min(each.desired, each.up_to_date - (each.current - each.ready))) for each in parts)
    else:
        done = sum(each.ready if state == "ScalingUp" else each.current for each in parts)
    message = first_item(condition.message)
    return Rollout(state=state, done=done, total=total, since=condition.last_transition_time, message=message)


def _expiry(machine: Resource) -> datetime | None:
    return object_status.time_at(machine, "status", "certificatesExpiryDate")
