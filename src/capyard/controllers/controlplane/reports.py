"""Writes the conditions that a control plane reports on each of its Machines."""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from capyard.api import conditions, in_place, versions
from capyard.api.common import Condition, OldCondition
from capyard.api.machine import Machine
from capyard.controllers.controlplane import health
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.plan import Plan
from capyard.controllers.controlplane.replica import Replica
from capyard.engine.controller import earliest
from capyard.engine.observations import Unknown
from capyard.engine.steps import SetConditions, Step
from capyard.hold.evidence import CONNECTION_GRACE
from capyard.lifecycle import machine_counts

# A tunnel breaks whenever the API server that it passes through is replaced.
_ETCD_GRACE = timedelta(seconds=20)
# A new Machine's Node, Pods and etcd member appear one after the other. Waiting for the rest saves a write for each.
_SETTLING_TIME = timedelta(seconds=3)


class Report(NamedTuple):
    """One Machine's conditions, and the step that writes them if it is time to."""

    machine: Machine
    """The Machine, with the conditions that it should have."""
    steps: list[Step]
    wake_at: datetime | None


def grace_ends(facts: Facts, now: datetime) -> datetime | None:
    """Until when the stored conditions are kept, if the cluster or its etcd has only just stopped answering."""
    for lost, grace in ((facts.workload, CONNECTION_GRACE), (facts.etcd, _ETCD_GRACE)):
        if isinstance(lost, Unknown):
            return lost.since + grace if lost.since and now < lost.since + grace else None
    return None


def report(facts: Facts, plan: Plan, replica: Replica, now: datetime) -> Report:
    machine, grace = replica.machine, grace_ends(facts, now)
    stored, stored_old = machine.status.conditions, machine.status.deprecated.v1beta1.conditions

    gates = [_reported(facts, plan, machine, each, in_grace=grace is not None) for each in replica.health.values()]
    wanted = [*gates, _up_to_date(replica)]
    old = [health.deprecated(each) for each in gates if each.type != health.NODE_MARKED]
    if remediation := plan.remediations.get(machine.name):
        wanted.append(remediation)
        old.append(_old_remediation(remediation))
    merged = conditions.merge(stored, wanted, machine.metadata.generation, now)
    merged_old = conditions.merge_old(stored_old, old, now)

    updated = replace(machine, status=replace(machine.status, conditions=merged))
    if set(merged) == set(stored) and set(merged_old) == set(stored_old):
        return Report(updated, [], grace)
    is_healthy = machine.spec.provider_id and all(each.status == conditions.TRUE for each in gates)
    if not machine.deleting and not is_healthy and (settled := _settled_at(replica, now)):
        return Report(updated, [], earliest(grace, settled))
    step = SetConditions(machine, merged, merged_old, why=f"report the health of Machine {machine.name}")
    return Report(updated, [step], grace)


def _reported(facts: Facts, plan: Plan, machine: Machine, observed: Condition, *, in_grace: bool) -> Condition:
    """What is written for one readiness gate, which is not always what was observed."""
    if machine.deleting and (observed.type != health.NODE_MARKED or observed.status == conditions.UNKNOWN):
        # Only one of the conditions says why the deletion waits.
        explaining_type = health.API_SERVER if facts.etcd is None else health.ETCD_MEMBER
        blocked = plan.blocked_deletions.get(machine.name) if observed.type == explaining_type else None
        return conditions.false(observed.type, "Deleting", blocked or "The Machine is being deleted")
    if in_grace and (isinstance(facts.workload, Unknown) or observed.type == health.ETCD_MEMBER):
        return conditions.find(machine.status.conditions, observed.type) or observed
    return observed


def _settled_at(replica: Replica, now: datetime) -> datetime | None:
    """When a Machine or a Node that has only just been created will have had its `_SETTLING_TIME`."""
    created = (each.metadata.creation_timestamp for each in (replica.machine, replica.node) if each)
    return max((at + _SETTLING_TIME for at in created if at and abs(now - at) < _SETTLING_TIME), default=None)


def _up_to_date(replica: Replica) -> Condition:
    if in_place.is_updating(replica.machine) and not replica.machine.deleting:
        return conditions.false("UpToDate", "Updating", f"* {machine_counts.update_message(replica.machine)}")
    if replica.differences:
        return conditions.false("UpToDate", "NotUpToDate", "\n".join(f"* {each}" for each in replica.differences))
    machine = replica.machine
    running = machine.status.node_info.kubelet_version if machine.status.node_info else ""
    if running and machine.spec.version and not versions.same_release(running, machine.spec.version):
        message = f"* The kubelet is {running}, not {machine.spec.version}. Check the image of the host's template"
        return conditions.false("UpToDate", "Updating", message)
    return conditions.true("UpToDate", "UpToDate")


def _old_remediation(remediation: Condition) -> OldCondition:
    reason = "RemediationInProgress" if remediation.reason == "MachineDeleting" else "WaitingForRemediation"
    return conditions.old_false(remediation.type, reason, "Warning", remediation.message)
