"""Chooses the next Machine to add, update or remove. Only one change is under way at a time."""

from dataclasses import replace
from datetime import datetime

from capyard.api import contract, downgrades
from capyard.api.machine import Machine
from capyard.controllers.controlplane import (
    kubeadm_sync,
    machines,
    member_removal,
    placement,
    preflight,
    remediation,
    updates,
)
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.plan import Plan
from capyard.engine.causes import REPLICAS
from capyard.engine.observations import Unknown
from capyard.engine.steps import Repair, Step
from capyard.engine.view import View
from capyard.lifecycle import lag, machine_counts


def plan(view: View, facts: Facts, now: datetime, seed: int) -> Plan:
    """Deletions come first, then dead etcd members, then unhealthy Machines, and last scaling and rollouts."""
    deleting = member_removal.at_the_hook(facts)
    remediating = remediation.plan(facts, deleting.blocked_deletions, now)
    if obstacles := preflight.to_any_change(facts):
        resizing = Plan(obstacles=obstacles)
    else:
        resizing = _resize(view, facts, now, seed)
        if removal := member_removal.remove_orphan(facts):
            remediating = replace(
                remediating, steps=[lag.confirm_children(view, facts.control_plane, Machine), *removal]
            )
    steps = _note_rollback(facts) or deleting.steps or remediating.steps or resizing.steps
    if not resizing.is_growing and _may_forget_recorded_name(facts, resizing):
        steps = [*machines.grow(view, facts, 0, "", now, seed), *steps]
    obstacles = [*resizing.obstacles, *machine_counts.deletion_obstacles(each.machine for each in facts.leaving)]
    return Plan(steps, obstacles, deleting.blocked_deletions, remediating.remediations, remediating.wake_at)


def _may_forget_recorded_name(facts: Facts, resizing: Plan) -> bool:
    """A Machine that cannot be added yet keeps its recorded name, since another manager may be creating it."""
    is_blocked = bool(resizing.obstacles) and len(facts.staying) < preflight.max_machines(facts)
    # The name of a Machine that is being deleted must go, or its successor would get it.
    is_used_up = any(each.name in contract.recorded_names(facts.control_plane) for each in facts.leaving)
    return is_used_up or not is_blocked


def _note_rollback(facts: Facts) -> list[Step]:
    control_plane = facts.control_plane
    minor = downgrades.rolling_back_to(control_plane, facts.running_minors)
    if minor == control_plane.annotations.get(downgrades.ROLLING_BACK):
        return []
    why = f"record the rollback to {minor}" if minor else "end the rollback"
    return [Repair(control_plane, annotations={downgrades.ROLLING_BACK: minor}, why=why)]


def _resize(view: View, facts: Facts, now: datetime, seed: int) -> Plan:
    if not facts.replicas:
        return _initialize(view, facts, now, seed)
    if not facts.staying and not facts.has_nothing_to_lose:
        # The last Machine has the cluster's only data, so its successor joins before it leaves.
        waits_at_hook = all(member_removal.HOOK in each.machine.annotations for each in facts.leaving)
        obstacles = preflight.to_replacing(facts) if waits_at_hook else preflight.to_resizing(facts)
        return _add_one(view, facts, obstacles, "to take over from the last one", now, seed)
    if facts.updating and len(facts.staying) >= facts.desired:
        return updates.go_on(view, facts)
    # The updater is asked before a rollout adds a Machine, so that nothing is rolled while it is down.
    is_rolling = bool(facts.outdated) and facts.desired <= len(facts.staying) <= preflight.max_machines(facts)
    in_place = is_rolling and updates.is_possible(view, facts, placement.next_to_leave(facts))
    if isinstance(in_place, Unknown):
        return Plan(obstacles=[in_place.reason])
    if len(facts.staying) < preflight.max_machines(facts):
        obstacles = preflight.to_resizing(facts)
        if obstacles and not facts.leaving and remediation.awaits_replacement(facts):
            obstacles = preflight.to_replacing(facts)
        why = "to replace an outdated one" if facts.outdated else f"to reach {facts.desired} replicas"
        return _add_one(view, facts, obstacles, why, now, seed)
    # Of two etcd members neither can stop, but one can leave.
    if in_place and (facts.etcd is None or len(facts.staying) > 2):
        return updates.begin(view, facts, placement.next_to_leave(facts))
    if facts.outdated or len(facts.staying) > facts.desired:
        return _remove_one(facts)
    return Plan()


def _initialize(view: View, facts: Facts, now: datetime, seed: int) -> Plan:
    assert facts.cluster
    if facts.initialized:
        return Plan(obstacles=["The cluster has run before, so it is not initialised again. Restore its Machines"])
    if obstacles := preflight.to_creating(facts):
        return Plan(obstacles=obstacles)
    first = machines.grow(view, facts, 1, "to initialise the control plane", now, seed)
    return Plan(first, is_growing=True)


def _add_one(view: View, facts: Facts, obstacles: list[str], why: str, now: datetime, seed: int) -> Plan:
    if obstacles := preflight.to_creating(facts) + obstacles:
        return Plan(obstacles=obstacles)
    prepared = kubeadm_sync.before_a_change(facts)
    if prepared.obstacles:
        return prepared
    return Plan([*prepared.steps, *machines.grow(view, facts, 1, why, now, seed)], is_growing=True)


def _remove_one(facts: Facts) -> Plan:
    outgoing = placement.next_to_leave(facts)
    obstacles = preflight.to_resizing(facts, outgoing)
    if len(facts.staying) <= facts.desired:
        obstacles += preflight.to_creating(facts)
    if member_removal.HOOK not in outgoing.machine.annotations:
        obstacles.append(f"Waiting for Machine {outgoing.name} to be given the hook that takes it out of etcd")
    if not obstacles and (risk := member_removal.risk(facts, outgoing)):
        obstacles.append(f"Machine {outgoing.name} is not removed, because {risk}")
    if obstacles:
        return Plan(obstacles=obstacles)
    prepared = kubeadm_sync.before_a_change(facts)
    if prepared.obstacles:
        return prepared
    why = f"because {outgoing.differences[0]}" if outgoing.differences else f"to reach {facts.desired} replicas"
    delete = member_removal.delete(facts, outgoing, why, "FailedScaleDown", outgoing.differences or [REPLICAS])
    return Plan([*prepared.steps, *delete])
