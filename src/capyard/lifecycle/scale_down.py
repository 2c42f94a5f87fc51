"""The order in which a set deletes its Machines. A deployment uses it too, to foresee what a scale-down will cost."""

from collections.abc import Sequence

from capyard.api import conditions, in_place, keys
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.kube.objects import Resource
from capyard.lifecycle import machine_counts, rollout


def revision(obj: Resource) -> int:
    """The revision of a set or a deployment, or 0 if it has none."""
    return number_in(obj, keys.REVISION)


def is_retiring(machine_set: MachineSet, deployment: Resource) -> bool:
    """Whether the deployment has moved on to a later revision than this set's."""
    return revision(machine_set) < revision(deployment)


def number_in(obj: Resource, annotation: str) -> int:
    """The number that an annotation holds, or 0 if it holds none."""
    value = obj.annotations.get(annotation, "")
    return int(value) if value.isdecimal() and len(value) < 19 else 0


def is_available(machine: Machine) -> bool:
    """An update counts from its annotation on, since the Machine's conditions take a moment to follow."""
    is_out_of_service = machine.deleting or in_place.is_updating(machine)
    return not is_out_of_service and conditions.is_true(machine.status.conditions, "Available")


def deletion_order(machine_set: MachineSet, machines: Sequence[Machine], *, retiring: bool) -> list[Machine]:
    """Those being deleted, those annotated `delete-machine`, those being updated, unhealthy ones, then by age or name.

    A set that is `retiring` in a rollout deletes all its unavailable Machines before any unannotated available one.
    """
    direction = {"Oldest": 1, "Newest": -1}.get(machine_set.spec.deletion.order, 0)

    def rank(machine: Machine) -> tuple[bool, bool, bool, bool, bool, float, str]:
        created = rollout.born(machine)
        return (
            not machine.deleting,
            keys.DELETE_MACHINE not in machine.annotations,
            retiring and is_available(machine),
            not in_place.is_updating(machine),
            _is_healthy(machine),
            direction * created.timestamp() if created else 0,
            machine.name,
        )

    return sorted(machines, key=rank)


def _is_healthy(machine: Machine) -> bool:
    sick = conditions.is_false(machine.status.conditions, "NodeHealthy") or machine_counts.is_unhealthy(machine)
    return machine.status.node_ref is not None and not sick
