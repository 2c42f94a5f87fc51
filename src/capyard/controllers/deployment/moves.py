"""Decides which old sets hand their Machines to the current set, to have them updated in place."""

from typing import NamedTuple

from capyard.api import hooks, in_place
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machineset import MachineSet
from capyard.controllers.deployment.facts import Facts, Revision
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.lifecycle import creation, rollout
from capyard.lifecycle.in_place import updaters
from capyard.lifecycle.in_place.updaters import Updater


class Moves(NamedTuple):
    """The sets, by name, between which Machines move."""

    target: str = ""
    sources: frozenset[str] = frozenset()
    needs_the_new_set: bool = False
    """The updater is asked about two sets, so nothing may be replaced until the new one exists."""


def plan(facts: Facts, view: View) -> Moves | Unknown:
    """Unknown while the updater has not said what it can do. Until it has, no Machine is replaced."""
    current, cluster = facts.current, view.cluster_of(facts.deployment)
    candidates = [each for each in facts.old if _is_candidate(each, facts)]
    # Once the current set has all its replicas, the Machines that are left are surplus.
    is_full = (current.expected if current else 0) >= facts.limits.replicas
    if not candidates or is_full or facts.on_delete or cluster is None:
        return Moves()
    if (updater := updaters.find(view, cluster, hooks.CAN_UPDATE_MACHINE_SET)) is None:
        return Moves()
    if current is None:
        return Moves(needs_the_new_set=True)
    if isinstance(updater, Unknown):
        return updater
    verdicts = {each.set.name: _can_move(each.set, current.set, updater, view) for each in candidates}
    doubt = next((each for each in verdicts.values() if isinstance(each, Unknown)), None)
    return doubt or Moves(current.set.name, frozenset(name for name, can in verdicts.items() if can))


def annotations(revision: Revision, moves: Moves | None) -> dict[str, str | None]:
    """What a set's annotations should say of its moves. With None, those that are under way go on."""
    machine_set, stored = revision.set, revision.set.annotations
    target, sources = stored.get(in_place.MOVE_TO), stored.get(in_place.RECEIVE_FROM)
    if moves is not None:
        target = moves.target if machine_set.name in moves.sources else None
        sources = ",".join(sorted(moves.sources)) if machine_set.name == moves.target else None
    acknowledged = ",".join(sorted(in_place.arriving(machine_set, revision.machines)))
    return {
        in_place.MOVE_TO: target,
        in_place.RECEIVE_FROM: sources or None,
        in_place.ACKNOWLEDGED: acknowledged or None,
    }


def _is_candidate(old: Revision, facts: Facts) -> bool:
    has_machines = not old.set.deleting and not all(each.deleting for each in old.machines)
    have, want = old.set.spec.template.spec, facts.deployment.spec.template.spec
    return has_machines and rollout.may_update_in_place(have, want, old.differences)


def _can_move(old: MachineSet, new: MachineSet, updater: Updater, view: View) -> bool | Unknown:
    has_begun = old.annotations.get(in_place.MOVE_TO) == new.name
    current, desired = _objects(old, view), _objects(new, view)
    if isinstance(desired, Missing):
        return Unknown(desired.message)
    if isinstance(current, Missing):
        cause = f"Without its old template, nobody can tell whether MachineSet {old.name} can be updated in place"
        return has_begun or Unknown(f"{cause}: {current.message}. Restore it, or set spec.rollout.after")
    can = updater.can_update(view, hooks.CanUpdateMachineSetRequest(current=current, desired=desired))
    if can is False and has_begun:
        return Unknown(
            f"The extension no longer accepts the update of MachineSet {old.name}, which has begun. To have its "
            f"Machines replaced, remove its annotation {in_place.MOVE_TO}"
        )
    return can


def _objects(machine_set: MachineSet, view: View) -> hooks.MachineSetObjects | Missing:
    found = [view.resolve(machine_set.namespace, ref) for ref in creation.refs_of(machine_set.spec.template.spec)]
    if missing := next((each for each in found if isinstance(each, Missing)), None):
        return missing
    *config, host = (updaters.shown(each.obj) for each in found if isinstance(each, ProviderObject))
    return hooks.MachineSetObjects(
        machine_set=updaters.shown_model(machine_set),
        infrastructure_machine_template=host,
        bootstrap_config_template=next(iter(config), None),
    )
