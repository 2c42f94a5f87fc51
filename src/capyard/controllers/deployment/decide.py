"""The MachineDeployment's decision: create, scale, update and delete its MachineSets."""

from datetime import datetime

from capyard.api import conditions, keys
from capyard.api.deployment import MachineDeployment
from capyard.api.machineset import MachineSet
from capyard.controllers.deployment import moves, planner, sets, status
from capyard.controllers.deployment.facts import Facts, Revision, gather
from capyard.controllers.deployment.moves import Moves
from capyard.engine.controller import Outcome
from capyard.engine.observations import Unknown
from capyard.engine.steps import Delete, Independent, Patch, Step, Steps
from capyard.engine.view import View
from capyard.lifecycle import common_steps, creation, lag, rollout, scale_down
from capyard.ownership import graph


def decide(deployment: MachineDeployment, view: View, now: datetime, seed: int) -> Outcome:
    facts = gather(deployment, view, now)
    obstacles = [] if deployment.deleting else _obstacles(facts, view)
    steps: Steps
    if deployment.deleting:
        chains = [[_delete(each, "with its MachineDeployment")] for each in facts.revisions if not each.set.deleting]
        steps = [Independent(chains)] if facts.revisions else common_steps.release(deployment)
    elif deployment.spec.replicas is None:
        steps = []
    elif deployment.spec.paused or (facts.current is None and obstacles):
        steps = _scale_without_rollout(facts)
    elif isinstance(planned := moves.plan(facts, view), Unknown):
        steps, obstacles = _scale_without_rollout(facts), [*obstacles, planned.reason]
    else:
        steps = _roll_out(facts, planned, view, now) + _delete_empty_sets(facts)
    going = (each for each in facts.revisions if each.set.deleting)
    if timeouts := [chain for each in going if (chain := sets.update_timeouts(facts, each))]:
        steps = [Independent([steps, *timeouts])]
    wake_at = rollout.still_to_come(deployment.spec.rollout.after, now)
    new = status.of(facts, obstacles, now)
    return Outcome(steps, new, wake_at, status.events(facts, new))


def _obstacles(facts: Facts, view: View) -> list[str]:
    """Why no new set can be made now."""
    deployment, cluster = facts.deployment, view.cluster_of(facts.deployment)
    if cluster is None:
        return [f"Cluster {deployment.spec.cluster_name} does not exist. Create it"]
    if cluster.deleting:
        return [f"Cluster {cluster.name} is being deleted"]
    if deployment.spec.replicas is None:
        return ["spec.replicas is not set. Set it"]
    if contested := graph.contested(view, deployment, MachineSet):
        names = conditions.listing("MachineSet", (each.name for each in contested))
        return [f"Other MachineDeployments select {names} too. Give each the label {keys.DEPLOYMENT_NAME}"]
    paused = ["spec.paused is true, which stops rollouts"] if deployment.spec.paused and facts.current is None else []
    return paused + creation.missing_templates(view, deployment.namespace, deployment.spec.template.spec)


def _roll_out(facts: Facts, planned: Moves, view: View, now: datetime) -> list[Step]:
    """Creates or grows the current set and shrinks the old ones, as far as the strategy allows now."""
    deployment, current, old = facts.deployment, facts.current, facts.old
    before = [each.size(facts.limits.replicas, retiring=each is not current) for each in facts.revisions]
    sizes = dict(zip(facts.revisions, planner.without_annotated(before), strict=True))
    rolling = planner.in_place_update if planned.sources else planner.rolling_update
    strategy = planner.on_delete if facts.on_delete else planner.suspended if facts.closed else rolling
    plan = strategy(facts.limits, sizes[current] if current else planner.Size(0), [sizes[each] for each in old])
    number = max([current.number if current else 0, 1, *(each.number + 1 for each in old)])

    # The number goes on the deployment first, since that is how the other sets learn that they are retiring.
    steps: list[Step] = []
    begun = scale_down.revision(deployment)
    # If the cache has the set of the latest revision that was begun, it has every earlier set too.
    has_seen_all = begun <= number if current else bool(begun) and begun == number - 1
    if not has_seen_all:
        steps.append(lag.confirm_children(view, deployment, MachineSet))
    if begun != number:
        patch = {"metadata": {"annotations": {keys.REVISION: str(number)}}}
        steps.append(Patch(deployment, patch, why=f"begin revision {number}"))
    if planned.needs_the_new_set:
        return [*steps, sets.create(facts, number, 0, view, now)]
    if current is None:
        steps.append(sets.create(facts, number, plan.current, view, now))
    else:
        steps += sets.update(facts, current, number, plan.current, planned)
    for each, replicas in zip(old, plan.old, strict=True):
        if not each.set.deleting:
            steps += sets.update(
                facts, each, each.number, replicas, planned, may_create=not (facts.on_delete or facts.closed)
            )
    return steps


def _scale_without_rollout(facts: Facts) -> list[Step]:
    """Only scales and updates the existing sets, while the deployment is paused or lacks a template or an answer."""
    live, limits = [each for each in facts.revisions if not each.set.deleting], facts.limits
    is_rescaled = any(each.desired and each.sized_for != limits.replicas for each in live)
    before = [each.size(limits.replicas, retiring=False) for each in live]
    sizes = planner.without_rollout(limits, before, is_rescaled=is_rescaled)
    # A Machine that is between two sets is in neither's replicas. A set that is scaled down meanwhile must delete.
    if facts.is_moving and not is_rescaled:
        sizes = [each.expected for each in live]
    planned = Moves() if is_rescaled else None
    return [
        step
        for each, size in zip(live, sizes, strict=True)
        for step in sets.update(facts, each, each.number, size, planned)
    ]


def _delete_empty_sets(facts: Facts) -> list[Step]:
    """Deletes every empty old set once the rollout is complete. As upstream, no history is kept."""
    machines = facts.current.machines if facts.current else None
    has_its_replicas = machines is not None and len(machines) == facts.limits.replicas
    if not has_its_replicas or not all(map(scale_down.is_available, machines or ())):
        return []
    empty = (each for each in facts.old if not each.desired and not each.machines and not each.set.deleting)
    return [_delete(each, "now that it is empty") for each in empty]


def _delete(revision: Revision, why: str) -> Step:
    why = f"delete MachineSet {revision.set.name} {why}"
    return Delete(revision.set, why=why, event="SuccessfulDelete", failure_event="FailedDelete")
