"""Computes a MachineSet's status."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions, in_place
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet, MachineSetStatus
from capyard.kube.selectors import selector_of
from capyard.lifecycle import common_steps, machine_counts


def of(
    machine_set: MachineSet,
    machines: Sequence[Machine],
    obstacles: Sequence[str],
    now: datetime,
    waits: Sequence[str] = (),
) -> MachineSetStatus:
    """`obstacles` say why no Machine can be made, and `waits` why surplus ones cannot be handed to another set."""
    stored, generation = machine_set.status, machine_set.metadata.generation
    replicas = machine_set.spec.replicas
    desired = 0 if machine_set.deleting else len(machines) if replicas is None else replicas
    counts = machine_counts.count(machines)
    staying = len(machines) - len(in_place.unacknowledged(machine_set, machines))
    wanted = [
        machine_counts.machines_ready(machines),
        machine_counts.machines_up_to_date(machines),
        machine_counts.scaling_up(len(machines), desired, obstacles),
        machine_counts.scaling_down(staying, desired, [*waits, *machine_counts.deletion_obstacles(machines)]),
        machine_counts.remediating(machines),
        machine_counts.deleting(machine_set, machines, common_steps.foreign_finalizers(machine_set)),
    ]
    created = conditions.old_true("MachinesCreated")
    if obstacles and len(machines) < desired:
        created = conditions.old_false("MachinesCreated", "PreflightCheckFailed", "Error", "; ".join(obstacles))
    old_wanted = [
        created,
        machine_counts.old_resized(len(machines), desired),
        machine_counts.old_machines_ready(machines),
    ]
    old_wanted.append(conditions.old_summary(old_wanted, ("MachinesCreated", "Resized", "MachinesReady")))
    labels = machine_set.spec.template.metadata.labels.items()
    old = replace(
        stored.deprecated.v1beta1,
        conditions=conditions.merge_old(stored.deprecated.v1beta1.conditions, old_wanted, now),
        fully_labeled_replicas=sum(labels <= machine.labels.items() for machine in machines),
        ready_replicas=machine_counts.ready_nodes(machines),
        available_replicas=machine_counts.available_nodes(machines),
    )
    return replace(
        stored,
        conditions=conditions.merge(stored.conditions, wanted, generation, now),
        deprecated=replace(stored.deprecated, v1beta1=old),
        replicas=counts.replicas,
        ready_replicas=counts.ready,
        available_replicas=counts.available,
        up_to_date_replicas=counts.up_to_date,
        versions=machine_counts.version_counts(machines),
        selector=str(selector_of(machine_set.spec.selector)),
        observed_generation=generation,
    )
