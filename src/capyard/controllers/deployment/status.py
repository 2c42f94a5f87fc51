"""Computes a MachineDeployment's status."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions, in_place
from capyard.api.common import Condition, OldCondition
from capyard.api.deployment import MachineDeploymentStatus
from capyard.controllers.deployment.facts import Facts
from capyard.engine.controller import Event
from capyard.kube.selectors import selector_of
from capyard.lifecycle import common_steps, machine_counts
from capyard.messages import first_lines


def milestone(status: MachineDeploymentStatus) -> object:
    return conditions.is_true(status.conditions, "Available"), machine_counts.is_complete(status)


def of(facts: Facts, obstacles: Sequence[str], now: datetime) -> MachineDeploymentStatus:
    """`obstacles` say why no new set can be made."""
    deployment, machines = facts.deployment, facts.machines
    stored, generation = deployment.status, deployment.metadata.generation
    desired = 0 if deployment.deleting else facts.limits.replicas
    counts = machine_counts.count(machines)
    # By their sets too, since the Machines' own conditions take a moment to follow an edit.
    matching = [machine for each in facts.revisions if not each.differences for machine in each.machines]
    blocked = [*obstacles, *_current_sets_obstacles(facts)]
    wanted = [
        _available(facts, counts.available),
        _rolling_out(facts, len(machines) - len(matching), blocked),
        machine_counts.machines_ready(machines),
        machine_counts.machines_up_to_date(machines),
        machine_counts.scaling_up(len(machines), desired, blocked),
        machine_counts.scaling_down(len(machines), desired, machine_counts.deletion_obstacles(machines)),
        machine_counts.remediating(machines),
        machine_counts.deleting(deployment, machines, _held_by_finalizers(facts)),
    ]
    available_nodes = machine_counts.available_nodes(machines)
    old = replace(
        stored.deprecated.v1beta1,
        conditions=conditions.merge_old(
            stored.deprecated.v1beta1.conditions, _old_conditions(facts, available_nodes), now
        ),
        updated_replicas=len(matching),
        ready_replicas=machine_counts.ready_nodes(machines),
        available_replicas=available_nodes,
        unavailable_replicas=max(0, sum(each.desired for each in facts.revisions) - available_nodes),
    )
    shrinking = deployment.deleting or len(machines) > desired
    return replace(
        stored,
        conditions=conditions.merge(stored.conditions, wanted, generation, now),
        deprecated=replace(stored.deprecated, v1beta1=old),
        replicas=counts.replicas,
        ready_replicas=counts.ready,
        available_replicas=counts.available,
        up_to_date_replicas=machine_counts.count(matching).up_to_date,
        versions=machine_counts.version_counts(machines),
        selector=str(selector_of(deployment.spec.selector)),
        phase="ScalingDown" if shrinking else "ScalingUp" if len(machines) < desired else "Running",
        observed_generation=generation,
    )


def events(facts: Facts, new: MachineDeploymentStatus) -> list[Event]:
    """An Event when a rollout begins."""
    was_rolling = conditions.is_true(facts.deployment.status.conditions, "RollingOut")
    if was_rolling or not conditions.is_true(new.conditions, "RollingOut"):
        return []
    return [Event("RollingOut", f"Replacing Machines, because {'; '.join(facts.causes)}")]


def _available(facts: Facts, available: int) -> Condition:
    if facts.deployment.deleting:
        return conditions.false("Available", "NotAvailable", "It is being deleted")
    if available >= facts.limits.least_available:
        return conditions.true("Available", "Available")
    message = f"Machines available: {available}. Needed: {facts.limits.least_available}"
    return conditions.false("Available", "NotAvailable", message)


def _rolling_out(facts: Facts, outdated: int, obstacles: Sequence[str]) -> Condition:
    updating = [each for each in facts.machines if in_place.is_updating(each) and not each.deleting]
    if not (outdated or updating) or facts.deployment.deleting:
        return machine_counts.progress("RollingOut", "")
    lines = [*facts.causes, *(f"Held up by: {each}" for each in (*obstacles, *_obstacles_to_moves(facts)))]
    lines += first_lines([machine_counts.update_progress(each) for each in updating], 3, "... and {} more")
    if facts.on_delete:
        lines.append("The strategy is OnDelete: delete each outdated Machine to have it replaced")
    elif facts.closed:
        lines.append(facts.closed.message)
    elif facts.deployment.spec.paused and facts.current:
        lines.append("Held up by: spec.paused is true, which stops rollouts")
    head = f"Machines to {'update in place or replace' if updating or facts.is_moving else 'replace'}: {outdated}"
    return machine_counts.progress("RollingOut", "\n".join([head, *(f"* {line}" for line in lines)]))


def _obstacles_to_moves(facts: Facts) -> list[str]:
    """Why old sets cannot hand their Machines over, as their own conditions say."""
    sources = (each.set for each in facts.old if in_place.MOVE_TO in each.set.annotations)
    found = (conditions.find(each.status.conditions, "ScalingDown") for each in sources)
    return [line.removeprefix("* ") for each in found if each for line in each.message.splitlines()[1:]]


def _current_sets_obstacles(facts: Facts) -> list[str]:
    """Why the current set cannot grow, as its own conditions say."""
    stored = facts.current.set.status.conditions if facts.current else ()
    scaling, failed = conditions.find(stored, "ScalingUp"), conditions.find(stored, conditions.STEP_FAILED)
    listed = [line.removeprefix("* ") for line in scaling.message.splitlines()[1:]] if scaling else []
    return listed + ([failed.message] if failed else [])


def _held_by_finalizers(facts: Facts) -> str:
    objects = (*(each.set for each in facts.revisions), facts.deployment)
    return next(filter(None, map(common_steps.foreign_finalizers, objects)), "")


def _old_conditions(facts: Facts, available: int) -> list[OldCondition]:
    enough = conditions.old_true("Available")
    if available < facts.limits.least_available:
        message = f"Machines available: {available}. Needed: {facts.limits.least_available}"
        enough = conditions.old_false("Available", "WaitingForAvailableMachines", "Warning", message)
    ready = facts.current and conditions.find(facts.current.set.status.deprecated.v1beta1.conditions, "Ready")
    set_ready = (
        replace(ready, type="MachineSetReady")
        if ready
        else conditions.old_false("MachineSetReady", "WaitingForMachineSet")
    )
    return [enough, set_ready, conditions.old_summary([enough], ["Available"])]
