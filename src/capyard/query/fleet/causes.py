"""Finds the root cause of a cluster's trouble.

One fault shows in the conditions of many objects. So this goes through a cluster in the order in which its parts
depend on each other, and leaves out what merely follows from something earlier.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from capyard.api import conditions, keys, pause, summaries
from capyard.api.common import Condition
from capyard.kube.objects import Resource, dig
from capyard.query import object_status
from capyard.query.fleet import advice, cause, machines
from capyard.query.fleet.cause import Cause, Severity
from capyard.query.fleet.family import Family

ROLLOUT_PENDING, HALTED = "RolloutPending", "Halted"
UNREACHABLE = "Unreachable"

_ARRIVAL = timedelta(seconds=5)
"""How long an object may be missing, since the objects of one manifest are created one by one."""
_MISSING = re.compile(r"does not exist|do not exist|is not installed|template does not work")
_SKEW = re.compile(r"VersionSkew")
_OBSTACLE = re.compile(r"(?:[Hh]eld up by|be blocked because|is blocked because):?\s*(.+)", re.DOTALL)
_UNDER_WAY = ("ScalingUp", "RollingOut", "ScalingDown", "Remediating")
_BLOCKED = {"ScalingUp": "ScaleUpBlocked", "RollingOut": "RolloutBlocked", "ScalingDown": "ScaleDownBlocked"}
_PASSING = re.compile(r"timed? ?out|deadline|connect|has been modified|unavailable", re.IGNORECASE)
_PAUSED = conditions.true("Paused", "Paused")
_NEEDS_A_PERSON = ("AnotherManager", "Drill", "Replaced", "CAMissing", "CAChanged")


def of_cluster(family: Family, now: datetime) -> list[Cause]:
    """Everything that is wrong with a cluster, or that it waits for. The root cause comes first."""
    found = [*_stops(family), *(_of_deletion(family, now) if family.cluster.deleting else _troubles(family, now))]
    ranked = sorted(_merged(found), key=lambda each: (list(Severity).index(each.severity), not each.final))
    return [advice.added(each, family.cluster.key) for each in ranked]


def is_paused(cluster: Resource) -> bool:
    """Whether a user has paused the Cluster. The pause that comes with a hold does not count."""
    return bool(pause.users_value(cluster)) or keys.PAUSED in cluster.annotations


def is_held(family: Family) -> bool:
    return bool(family.has(conditions.HELD)) or pause.is_for_a_hold(family.cluster)


def _stops(family: Family) -> Iterator[Cause]:
    """The holds and pauses, under which nothing else is acted on."""
    cluster = family.cluster
    if is_held(family):
        held = family.has(conditions.HELD) or conditions.true(conditions.HELD, "Held", "The cluster is held")
        yield cause.of(cluster, held, Severity.HELD, final=held.reason in _NEEDS_A_PERSON)
    for obj in [cluster] if is_paused(cluster) else family.parents:
        if by := summaries.pause_of(obj):
            stated = {each.type: each for each in object_status.conditions_of(obj) if each.status == conditions.TRUE}
            paused = replace(stated.get("Paused", _PAUSED), reason="Paused", message=f"It is paused by {by}")
            # A deployment's spec.paused stops only its rollouts.
            stops_all = obj is cluster or keys.PAUSED in obj.annotations
            yield cause.of(obj, paused, Severity.PAUSED, final=stops_all or "RollingOut" in stated)


def _of_deletion(family: Family, now: datetime) -> Iterator[Cause]:
    going = [found for each in family.machines if each.deleting and (found := machines.cause_of(each, now))]
    yield from going
    if not going:
        deleting = family.has("Deleting") or conditions.true("Deleting", "Deleting", "It is being deleted")
        yield cause.waiting(family.cluster, deleting, now, family.cluster.metadata.deletion_timestamp)


def _troubles(family: Family, now: datetime) -> list[Cause]:
    cluster = family.cluster
    if "Available" not in family.conditions:
        silence = conditions.unknown("Available", "NotReported", "Waiting for its controller's first report")
        return [cause.waiting(cluster, silence, now)]
    found = list(_of_the_cluster_object(family, now))
    if not dig(cluster, "status", "initialization", "infrastructureProvisioned") and found:
        return found
    found += _of_the_control_plane(family, now)
    is_blocked = not family.is_initialized or bool(found)
    is_cut_off = any(each.reason == UNREACHABLE for each in found)
    for each in _of_workers(family, now):
        if not _follows(each, is_blocked=is_blocked, is_cut_off=is_cut_off):
            found.append(each)
    return found or list(_of_the_rest(family, now))


def _follows(found: Cause, *, is_blocked: bool, is_cut_off: bool) -> bool:
    """Whether a worker's trouble is only that the control plane has one."""
    if is_cut_off and found.reason in ("ConnectionDown", "InspectionFailed"):
        return True
    for_the_control_plane = re.search(r"control.?plane|preflight", found.message, re.IGNORECASE)
    is_a_wait = found.severity in (Severity.WAITING, Severity.STUCK) or bool(_SKEW.search(found.message))
    return is_blocked and is_a_wait and bool(for_the_control_plane)


def _of_the_cluster_object(family: Family, now: datetime) -> Iterator[Cause]:
    cluster = family.cluster
    if failed := family.has(conditions.STEP_FAILED):
        yield cause.of(cluster, failed, Severity.FAILED)
    for pending in filter(None, map(family.has, (ROLLOUT_PENDING, "Upgrading"))):
        if pending.reason == HALTED:
            yield cause.of(cluster, pending, Severity.STUCK, final=True)
    if (topology := family.has("TopologyReconciled", conditions.FALSE)) and topology.reason == "ReconcileFailed":
        found = _lacking(cluster, topology, now)
        yield replace(found, final=found.final and not _PASSING.search(topology.message))
    if (infrastructure := family.conditions.get("InfrastructureReady")) and not object_status.is_well(infrastructure):
        has_run = dig(cluster, "status", "initialization", "infrastructureProvisioned")
        yield _of_reference(cluster, "infrastructureRef", infrastructure, now, has_run=bool(has_run))
    if (plane := family.conditions.get("ControlPlaneAvailable")) and plane.reason.startswith("Object"):
        yield _of_reference(cluster, "controlPlaneRef", plane, now, has_run=family.is_initialized)


def _of_reference(cluster: Resource, field: str, condition: Condition, now: datetime, *, has_run: bool) -> Cause:
    """What the Cluster repeats of a provider's object, under that object's name."""
    if condition.reason in ("ObjectDoesNotExist", "ObjectDeleted"):
        return _lacking(cluster, condition, now)
    if has_run:
        found = cause.of(cluster, condition, Severity.DEGRADED)
    elif conditions.names_a_failure(condition.reason) and condition.status == conditions.FALSE:
        found = cause.of(cluster, condition, Severity.FAILED)
    else:
        found = cause.waiting(cluster, condition, now)
    ref = dig(cluster, "spec", field)
    return replace(found, kind=dig(ref, "kind"), name=dig(ref, "name")) if ref else found


def _lacking(obj: Resource, condition: Condition, now: datetime) -> Cause:
    """A failure for want of something that only a person can supply, once it has had a moment to arrive."""
    if condition.last_transition_time and now - condition.last_transition_time < _ARRIVAL:
        return cause.of(obj, condition, Severity.WAITING)
    return cause.of(obj, condition, Severity.FAILED, final=True)


def _of_the_control_plane(family: Family, now: datetime) -> list[Cause]:
    members = [each for each in family.machines if keys.CONTROL_PLANE in each.labels]
    found = _of_group(family.control_plane, members, now)
    probe = family.has(conditions.REMOTE_PROBE, conditions.FALSE)
    if probe and family.is_initialized and dig(family.cluster, "spec", "controlPlaneEndpoint", "host"):
        started = family.has("ControlPlaneInitialized")
        at, lost_at = started and started.last_transition_time, probe.last_transition_time
        if at and lost_at and lost_at <= at:  # It has yet to answer for the first time.
            lost = cause.waiting(family.cluster, probe, now, at)
        else:
            lost = cause.of(family.cluster, probe, Severity.DEGRADED)
        found = [each for each in found if each.reason not in ("ConnectionDown", "InspectionFailed")]
        found.append(replace(lost, reason=UNREACHABLE))
    return found


def _of_workers(family: Family, now: datetime) -> Iterator[Cause]:
    by_parent: dict[tuple[str, str], list[Resource]] = {}
    for machine in family.machines:
        if keys.CONTROL_PLANE not in machine.labels:
            by_parent.setdefault(parent_of(machine), []).append(machine)
    for parent in family.workers:
        yield from _of_group(parent, by_parent.pop((parent.kind, keys.label_value(parent.name)), []), now)
    for members in by_parent.values():
        yield from _of_group(None, members, now)


def parent_of(machine: Resource) -> tuple[str, str]:
    """The kind and the name, as a label's value, of what keeps a Machine. Empty for one that stands alone."""
    for kind, label in (("MachineDeployment", keys.DEPLOYMENT_NAME), ("MachinePool", keys.POOL_NAME)):
        if label in machine.labels:
            return kind, machine.labels[label]
    return (owner.kind, keys.label_value(owner.name)) if (owner := machine.controller) else ("", "")


def _of_group(parent: Resource | None, members: Sequence[Resource], now: datetime) -> list[Cause]:
    """The troubles of some Machines, and those of their parent that the Machines do not explain."""
    found = [each for machine in members if (each := machines.cause_of(machine, now))]
    if parent is None:
        return found
    is_shrinking = conditions.is_true(object_status.conditions_of(parent), "ScalingDown")
    is_rolling = conditions.is_true(object_status.conditions_of(parent), "RollingOut")
    if not object_status.is_current(parent) or (is_shrinking and not is_rolling):  # It may be about to delete them.
        found = [replace(each, final=False) for each in found]
    own = _of_parent(parent, members, now)
    return [*found, own] if own and (own.severity is Severity.FAILED or not found) else found


def _of_parent(parent: Resource, members: Sequence[Resource], now: datetime) -> Cause | None:
    stated = object_status.by_type(parent)
    if (failed := stated.get(conditions.STEP_FAILED)) and failed.status == conditions.TRUE:
        return cause.of(parent, failed, Severity.FAILED)
    under_way = [stated[each] for each in _UNDER_WAY if each in stated and stated[each].status == conditions.TRUE]
    progressed = _last_change(members)
    for condition in under_way:
        # Upstream tells of a template that a rollout lacks only in `ScalingUp`, which is False.
        said = (condition, stated.get("ScalingUp", condition)) if condition.type == "RollingOut" else (condition,)
        if found := next(filter(None, (_OBSTACLE.search(each.message) for each in said)), None):
            blocked = replace(condition, reason=_BLOCKED.get(condition.type, condition.reason), message=found[1])
            lines = [line.strip(" *") for line in found[1].splitlines()]
            lacking = next((line for line in lines if _MISSING.search(line) or _SKEW.search(line)), None)
            # After an error, upstream raises the generation only in the conditions.
            is_current = object_status.is_current(parent) or condition.observed_generation == parent.metadata.generation
            if lacking and is_current:
                return _lacking(parent, replace(blocked, message=lacking.removeprefix("Held up by: ")), now)
            return cause.waiting(parent, blocked, now, progressed)
    unwell = (stated[each] for each in ("Available", "MachinesReady") if each in stated)
    first = next(iter(under_way), None) or next((each for each in unwell if not object_status.is_well(each)), None)
    return cause.waiting(parent, first, now, progressed) if first else None


def _last_change(members: Iterable[Resource]) -> datetime | None:
    """When a Machine last became Ready, or stopped being so. A long rollout that makes progress is not stuck."""
    stated = (object_status.by_type(machine).get("Ready") for machine in members)
    return max((each.last_transition_time for each in stated if each and each.last_transition_time), default=None)


def _of_the_rest(family: Family, now: datetime) -> Iterator[Cause]:
    """What only the Cluster's own conditions tell, such as a gate, a hook, or parts that could not be read."""
    types = ["ControlPlaneMachinesReady", "WorkerMachinesReady", "Available", *_UNDER_WAY, "Upgrading", summaries.PARTS]
    for type_ in types if family.has(ROLLOUT_PENDING) else ["TopologyReconciled", *types]:
        if (condition := family.conditions.get(type_)) and not object_status.is_well(condition):
            is_wanted = condition.reason.endswith("Deferred")  # The user has put an upgrade off.
            found = cause.waiting(family.cluster, condition, now, _last_change(family.machines))
            yield replace(found, severity=Severity.WAITING) if is_wanted else found
            return


def _merged(found: Iterable[Cause]) -> list[Cause]:
    """One cause for all the objects that have the same trouble."""
    alike: dict[object, list[Cause]] = {}
    for each in found:
        text = re.sub(r"\d+", "", each.summary.replace(each.name, ""))
        alike.setdefault((each.kind, each.severity, each.reason, each.final, text), []).append(each)
    return [replace(first, others=tuple(each.name for each in rest)) for first, *rest in alike.values()]
