"""Tells whether waiting for an object is of any use."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from capyard.api import keys
from capyard.kube.objects import Resource
from capyard.query.fleet import causes
from capyard.query.fleet.cause import Cause
from capyard.query.fleet.family import Family


def of(goal: Resource, family: Family, now: datetime) -> list[Cause]:
    """The causes that keep a Cluster or one of its parts from reaching its spec until a person acts."""
    return [each for each in causes.of_cluster(_needed_by(goal, family), now) if each.final]


def _needed_by(goal: Resource, family: Family) -> Family:
    """The family without the parts that the goal does not depend on."""
    is_control_plane = family.control_plane is not None and goal.group_kind == family.control_plane.group_kind
    needs_it = is_control_plane or not family.has("ControlPlaneAvailable")
    machines = [
        each for each in family.machines if (needs_it and keys.CONTROL_PLANE in each.labels) or _is_of(each, goal)
    ]
    return replace(
        family,
        control_plane=family.control_plane if needs_it else None,
        workers=[each for each in family.workers if (each.kind, each.name) == (goal.kind, goal.name)],
        machines=machines,
    )


def _is_of(machine: Resource, goal: Resource) -> bool:
    owners = (causes.parent_of(machine), ("MachineSet", machine.labels.get(keys.SET_NAME)))
    return (goal.kind, goal.name) == (machine.kind, machine.name) or (goal.kind, keys.label_value(goal.name)) in owners


def described(found: Iterable[Cause]) -> str:
    """The first cause and its advice, indented for an error message. Empty if there is none."""
    first = next(iter(found), None)
    if first is None:
        return ""
    text = f"{first.subject}: {first.message}\n{first.advice}"
    return "  " + text.replace("\n", "\n    ")
