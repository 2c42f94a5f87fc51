"""The counters and conditions that clusters, deployments, sets, pools and control planes compute from Machines."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from capyard.api import conditions, in_place, versions
from capyard.api.common import Condition, OldCondition, ReplicatedStatus, VersionCount
from capyard.api.machine import Machine
from capyard.kube.objects import Resource

HEALTH_CHECK, OWNER_REMEDIATED = "HealthCheckSucceeded", "OwnerRemediated"
"""The conditions of a Machine by which a health check gives its verdict, and asks the owner to act on it."""


class Counts(NamedTuple):
    """The replica counters of a status."""

    replicas: int
    ready: int
    available: int
    up_to_date: int


def count(machines: Sequence[Machine]) -> Counts:
    in_service = (machine for machine in machines if not in_place.is_updating(machine))
    good = Counter(c.type for machine in in_service for c in machine.status.conditions if c.status == conditions.TRUE)
    return Counts(len(machines), good["Ready"], good["Available"], good["UpToDate"])


def version_counts(machines: Iterable[Machine]) -> tuple[VersionCount, ...]:
    """How many Machines run each version, oldest first. The kubelet's version counts where it is known."""
    running = (
        (each.status.node_info and each.status.node_info.kubelet_version) or each.spec.version for each in machines
    )
    return add_versions(VersionCount(version=version, replicas=1) for version in running if version)


def add_versions(counts: Iterable[VersionCount]) -> tuple[VersionCount, ...]:
    total: Counter[str] = Counter()
    for each in counts:
        total[versions.normalize(each.version)] += each.replicas or 0
    ascending = sorted(total, key=versions.sort_key)
    return tuple(VersionCount(version=each, replicas=total[each] or None) for each in ascending if each)


def machines_ready(machines: Sequence[Machine], type_: str = "MachinesReady") -> Condition:
    return _across(machines, "Ready", type_)


def machines_up_to_date(machines: Sequence[Machine], type_: str = "MachinesUpToDate") -> Condition:
    """Leaves out Machines that have no `UpToDate` yet, or every scale-up would flicker to Unknown."""
    return _across(
        [each for each in machines if conditions.find(each.status.conditions, "UpToDate")], "UpToDate", type_
    )


def _across(machines: Sequence[Machine], source: str, type_: str) -> Condition:
    if not machines:
        return conditions.true(type_, "NoReplicas")
    sources = ((machine, conditions.find(machine.status.conditions, source)) for machine in machines)
    return conditions.aggregate(type_, sources, reasons=(source, f"Not{source}", f"{source}Unknown"))


def is_unhealthy(machine: Machine) -> bool:
    return conditions.is_false(machine.status.conditions, HEALTH_CHECK)


def needs_remediation(machine: Machine) -> bool:
    """Whether a health check has asked the Machine's owner to replace it. Read it with `health_checks.members`."""
    return is_unhealthy(machine) and conditions.is_false(machine.status.conditions, OWNER_REMEDIATED)


def remediating(machines: Sequence[Machine]) -> Condition:
    """The condition `Remediating`."""
    if waiting := [machine for machine in machines if needs_remediation(machine)]:
        sources = ((machine, conditions.find(machine.status.conditions, OWNER_REMEDIATED)) for machine in waiting)
        message = conditions.aggregate(OWNER_REMEDIATED, sources, reasons=("", "", "")).message
        return conditions.true("Remediating", "Remediating", message)
    unhealthy = [machine.name for machine in machines if is_unhealthy(machine)]
    message = f"Unhealthy, but not up for replacement: {conditions.listing('Machine', unhealthy)}" if unhealthy else ""
    return conditions.false("Remediating", "NotRemediating", message)


def progress(type_: str, message: str) -> Condition:
    """`ScalingUp`, `ScalingDown`, `RollingOut` or `Deleting`: True exactly when there is something to say."""
    return conditions.true(type_, type_, message) if message else conditions.false(type_, f"Not{type_}")


def scaling_up(existing: int, desired: int, obstacles: Iterable[str] = ()) -> Condition:
    return progress("ScalingUp", _scaling("up", existing, desired, obstacles) if existing < desired else "")


def scaling_down(existing: int, desired: int, obstacles: Iterable[str] = ()) -> Condition:
    return progress("ScalingDown", _scaling("down", existing, desired, obstacles) if existing > desired else "")


def _scaling(direction: str, existing: int, desired: int, obstacles: Iterable[str]) -> str:
    head = f"Scaling {direction} from {existing} to {desired} replicas"
    lines = [f"* {each}" for each in obstacles]
    return "\n".join([f"{head}, held up by:", *lines]) if lines else head


def update_message(machine: Machine) -> str:
    """What a Machine that is being updated in place says of that."""
    found = conditions.find(machine.status.conditions, "Updating")
    return found.message if found and found.status == conditions.TRUE else "In-place update in progress"


def update_progress(machine: Machine) -> str:
    return f"Machine {machine.name}: {update_message(machine)}"


def deletion_obstacles(machines: Iterable[Machine]) -> list[str]:
    """What the Machines that are being deleted are waiting for."""
    by_message: dict[str, list[str]] = {}
    for machine in machines:
        deleting = conditions.find(machine.status.conditions, "Deleting")
        if machine.deleting and deleting and deleting.status == conditions.TRUE and deleting.message:
            by_message.setdefault(deleting.message, []).append(machine.name)
    groups = list(by_message.items())[:3]
    return [conditions.bullet(conditions.listing("Machine", names), text).removeprefix("* ") for text, names in groups]


def deleting(parent: Resource, machines: Sequence[Machine], remark: str = "") -> Condition:
    """The condition `Deleting` of the Machines' parent. `remark` is one more line for its message."""
    if not parent.deleting:
        return progress("Deleting", "")
    lines = [*deletion_obstacles(machines), *filter(None, [remark])]
    head = (
        f"Deleting {conditions.listing('Machine', (each.name for each in machines))}"
        if machines
        else "No Machine is left"
    )
    return progress("Deleting", "\n".join([head, *(f"* {line}" for line in lines)]))


def is_complete(status: ReplicatedStatus) -> bool:
    """Whether there are as many Machines as were asked for, and all are up to date and available."""
    settled = all(conditions.is_false(status.conditions, type_) for type_ in ("ScalingUp", "ScalingDown", "Deleting"))
    outdated = conditions.is_true(status.conditions, "RollingOut")
    return settled and not outdated and status.replicas == status.available_replicas


def ready_nodes(machines: Iterable[Machine]) -> int:
    """The deprecated `readyReplicas`, which follows the Node and ignores readiness gates."""
    return sum(conditions.is_true(machine.status.conditions, "NodeReady") for machine in machines)


def available_nodes(machines: Iterable[Machine]) -> int:
    """The deprecated `availableReplicas`."""
    return ready_nodes(
        each
        for each in machines
        if not each.spec.min_ready_seconds or conditions.is_true(each.status.conditions, "Available")
    )


def old_resized(existing: int, desired: int) -> OldCondition:
    if existing == desired:
        return conditions.old_true("Resized")
    direction = "Up" if existing < desired else "Down"
    message = _scaling(direction.lower(), existing, desired, ())
    return conditions.old_false("Resized", f"Scaling{direction}", "Warning", message)


def old_machines_ready(machines: Iterable[Machine]) -> OldCondition:
    reports = (conditions.find(machine.status.deprecated.v1beta1.conditions, "Ready") for machine in machines)
    waiting = conditions.old_false("Ready", "WaitingForMachines")
    return replace(conditions.old_summary([each or waiting for each in reports], ["Ready"]), type="MachinesReady")
