"""Has a Machine's host updated in place, once its owner has written the new specs. There is no drain and no timeout."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from capyard.api import conditions, hooks, in_place, keys
from capyard.api.common import Condition
from capyard.api.contract import Missing, ProviderObject
from capyard.api.in_place import Stage
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.controllers.machine import nodes
from capyard.controllers.machine.facts import Facts
from capyard.engine.observations import Unknown
from capyard.engine.steps import Steps
from capyard.engine.view import View
from capyard.kube.objects import Resource
from capyard.lifecycle import creation
from capyard.lifecycle.in_place import marks, updaters
from capyard.ownership import graph, indexes

UPDATING = "Updating"

_ETCD_MEMBER = "EtcdMemberHealthy"
_WAY_OUT = "To have it replaced instead, delete the Machine"


class Update(NamedTuple):
    """The condition `Updating`, and the next steps of the update."""

    condition: Condition = conditions.false(UPDATING, "NotUpdating")
    steps: Steps = ()
    wake_at: datetime | None = None


def progress(facts: Facts, view: View, now: datetime) -> Update:
    machine = facts.machine
    parts = [each.obj for each in (facts.infrastructure, facts.bootstrap) if isinstance(each, ProviderObject)]
    match in_place.stage(machine, parts):
        case Stage.NONE if any(in_place.IN_PROGRESS in part.annotations for part in parts):
            # A restore has brought the Machine back older than its parts, whose specs the host may still lack.
            return Update(_going_on(), [*marks.on_parts(parts), marks.hand_to_the_updater(machine, {})])
        case Stage.NONE:
            return Update()
        case Stage.STARTING:
            return Update(_going_on(_what_the_start_needs(facts, view)))
        case Stage.RUNNING:
            return _run(facts, parts, view, now)
        case Stage.ENDING:
            return Update(_going_on(), marks.end(machine, parts))


def _run(facts: Facts, parts: Sequence[Resource], view: View, now: datetime) -> Update:
    machine = facts.machine
    if missing := _missing_parts(facts):
        return Update(_failed(f"{missing[0]}. Restore it"))
    if facts.cluster is None or facts.held or not (facts.provisioned and machine.status.node_ref):
        return Update(_going_on("waiting for the hold to end" if facts.held else "waiting for the Machine's Node"))
    if risk := _risk_to_quorum(machine, view):
        return Update(_going_on(risk))
    updater = updaters.find(view, facts.cluster, hooks.UPDATE_MACHINE)
    if updater is None or isinstance(updater, Unknown):
        return Update(_failed(updater.reason if updater else "no extension has a handler for UpdateMachine"))
    host, *config = map(updaters.shown, parts)
    desired = hooks.MachineObjects(
        machine=updaters.shown_model(machine), infrastructure_machine=host, bootstrap_config=next(iter(config), None)
    )
    call = updater.update(view, now, machine, desired)
    if call.passed:
        return Update(_going_on(), marks.end(machine, parts))
    return Update(_failed(call.failure) if call.failure else _going_on(call.blocking or ""), call.steps, call.wake_at)


def _risk_to_quorum(machine: Machine, view: View) -> str:
    """Another etcd member may have failed since the control plane began the update. This one must then stay up.

    An update that has stopped its member already goes on, since nothing else would start that again.
    """
    if all(gate.condition_type != _ETCD_MEMBER for gate in machine.spec.readiness_gates):
        return ""
    own = conditions.find(machine.status.conditions, _ETCD_MEMBER)
    everyone = view.lookup(Machine, indexes.control_plane_by_cluster, indexes.cluster_key(machine))
    others = [each for each in everyone if each.name != machine.name and _is_member(each)]
    # The control plane reports no health for a Machine that is being deleted, so its Node's must do.
    healthy = sum(conditions.is_true(x.status.conditions, nodes.READY if x.deleting else _ETCD_MEMBER) for x in others)
    if not others or 2 * healthy > len(others) + 1 or (own and own.status != conditions.TRUE):
        return ""
    return "waiting for more healthy etcd members, since etcd would lose quorum if this one stopped"


def _is_member(machine: Machine) -> bool:
    has_left = machine.deleting and keys.CONTROL_PLANE_CLEANUP_HOOK not in machine.annotations
    return machine.status.node_ref is not None and not has_left


def _what_the_start_needs(facts: Facts, view: View) -> str:
    machine, parent = facts.machine, graph.parent_of(view, facts.machine)
    missing = _missing_parts(facts)
    if isinstance(parent, MachineSet):
        missing += creation.missing_templates(view, machine.namespace, parent.spec.template.spec)
    if parent is None:
        missing.append(f"the Machine has no owner to write its new specs. {_WAY_OUT}")
    return missing[0] if missing else ""


def _missing_parts(facts: Facts) -> list[str]:
    return [each.message for each in (facts.infrastructure, facts.bootstrap) if isinstance(each, Missing)]


def _going_on(detail: str = "") -> Condition:
    return conditions.true(
        UPDATING, "InPlaceUpdating", ": ".join(filter(None, ("In-place update in progress", detail)))
    )


def _failed(cause: str) -> Condition:
    return conditions.true(UPDATING, "InPlaceUpdateFailed", f"In-place update cannot go on: {cause}. {_WAY_OUT}")
