"""The MachineSet's decision: create, update, remediate, hand over and delete its Machines."""

import random
from collections.abc import Sequence
from datetime import datetime

from capyard.api import in_place, keys
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.controllers.machineset import machines as children
from capyard.controllers.machineset import moves, obstacles, remediation, status
from capyard.engine.causes import REPLICAS, Difference
from capyard.engine.controller import Outcome
from capyard.engine.steps import Delete, Independent, Patch, Step, Steps
from capyard.engine.view import View
from capyard.lifecycle import common_steps, health_checks, rollout, scale_down
from capyard.lifecycle.releases import reading as releases
from capyard.ownership import graph


def decide(machine_set: MachineSet, view: View, now: datetime, seed: int) -> Outcome:
    machines = health_checks.members(view, machine_set)
    if machine_set.deleting:
        return Outcome(_delete_all(machine_set, machines, view), status.of(machine_set, machines, [], now))

    parent = graph.parent_of(view, machine_set)
    deployment = releases.released(view, parent) if isinstance(parent, MachineDeployment) else None
    # Admission fills in replicas. If they are missing all the same, that does not mean zero.
    shortfall = 0 if machine_set.spec.replicas is None else machine_set.spec.replicas - len(machines)

    held_up_by = obstacles.to_creation(machine_set, view) if shortfall > 0 else []
    growth = [] if held_up_by else children.grow(machine_set, max(shortfall, 0), view, random.Random(seed))
    leaving, waits = _scale_down(machine_set, machines, deployment, view, now) if shortfall < 0 else ({}, [])
    shrinking: Steps = [Independent(list(leaving.values()))] if leaving else []

    staying = [each for each in machines if each.name not in leaving]
    by_machine = remediation.decide(machine_set, staying, deployment, view, now)
    for each in staying:
        by_machine.setdefault(each.name, view.derive(children.updates, machine_set.key, each.key))

    steps = [Independent([[*_cluster_label(machine_set), *growth], *filter(None, (shrinking, *by_machine.values()))])]
    messages = held_up_by or obstacles.selector_conflicts(machine_set, view)
    return Outcome(steps, status.of(machine_set, machines, messages, now, waits), remediation.wake_at(staying, now))


def _delete_all(machine_set: MachineSet, machines: Sequence[Machine], view: View) -> Steps:
    """Machines that are already going still get the set's timeouts, which are the way out of a blocked drain."""
    if not machines:
        return common_steps.release(machine_set)
    chains: list[Steps] = [[_delete(each, "with its MachineSet")] for each in machines if not each.deleting]
    chains += [view.derive(children.updates, machine_set.key, each.key) for each in machines if each.deleting]
    return [Independent(chains)]


def _scale_down(
    machine_set: MachineSet,
    machines: Sequence[Machine],
    deployment: MachineDeployment | None,
    view: View,
    now: datetime,
) -> tuple[dict[str, Steps], list[str]]:
    """The steps that delete or hand over the surplus Machines, by name, and what the others of them wait for.

    Those that are already being deleted count first. One that has only just been received is no surplus.
    """
    retiring = deployment is not None and scale_down.is_retiring(machine_set, deployment)
    uncounted = in_place.unacknowledged(machine_set, machines)
    counted = [each for each in machines if each.name not in uncounted]
    order = scale_down.deletion_order(machine_set, counted, retiring=retiring)
    surplus = [each for each in order[: max(0, len(order) - (machine_set.spec.replicas or 0))] if not each.deleting]
    causes = (deployment and rollout.outdated(machine_set, deployment, now)) or [REPLICAS]
    hands_over = deployment is not None and bool(machine_set.annotations.get(in_place.MOVE_TO))
    leaving: dict[str, Steps] = {}
    waits = []
    for each in surplus:
        # Updates come first: a hook that arrives with the smaller number must be on the Machine before it goes.
        if updates := view.derive(children.updates, machine_set.key, each.key):
            leaving[each.name] = updates
        elif not (hands_over and moves.is_worth_moving(each)):
            leaving[each.name] = [_delete(each, f"to scale down to {machine_set.spec.replicas}", causes)]
        elif isinstance(move := moves.move(machine_set, each, causes, view), str):
            waits.append(move)
        else:
            leaving[each.name] = [move]
    return leaving, list(dict.fromkeys(waits))


def _delete(machine: Machine, why: str, causes: Sequence[Difference] = ()) -> Step:
    return Delete(
        machine,
        why=f"delete Machine {machine.name} {why}",
        causes=causes,
        event="SuccessfulDelete",
        failure_event="FailedDelete",
    )


def _cluster_label(machine_set: MachineSet) -> Steps:
    """Adds the cluster's label to the selector, so that the set selects no Machine of another cluster."""
    spec, label = machine_set.spec, {keys.CLUSTER_NAME: machine_set.spec.cluster_name}
    if label.items() <= spec.selector.match_labels.items() and label.items() <= spec.template.metadata.labels.items():
        return []
    patch = {"spec": {"selector": {"matchLabels": label}, "template": {"metadata": {"labels": label}}}}
    return [Patch(machine_set, patch, why="add the cluster's label to the selector and the template")]
