"""Computes a Machine's status."""

from collections.abc import Hashable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from capyard.api import conditions, in_place
from capyard.api.common import Condition, DeprecatedStatus, MachineAddress, NameRef, OldCondition, OldStatus
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machine import Machine, MachineInitialization, MachineStatus, NodeInfo, certificates_expiry
from capyard.controllers.machine import nodes, up_to_date
from capyard.controllers.machine.facts import Facts
from capyard.controllers.machine.nodes import NodeLookup
from capyard.controllers.machine.update import UPDATING
from capyard.engine.controller import Event, earliest
from capyard.engine.observations import Unknown
from capyard.hold import history
from capyard.hold.evidence import CONNECTION_GRACE
from capyard.kube.core import Node
from capyard.lifecycle import deletion_stages
from capyard.lifecycle.deletion_stages import Progress
from capyard.lifecycle.machine_counts import HEALTH_CHECK, OWNER_REMEDIATED
from capyard.lifecycle.mirror import mirrored, old_mirrored

_BOOTSTRAP, _INFRASTRUCTURE = "BootstrapConfigReady", "InfrastructureReady"
_OLD_READY = (_INFRASTRUCTURE, "BootstrapReady", HEALTH_CHECK, OWNER_REMEDIATED, deletion_stages.DRAIN.old_type)
_ADDRESS_TYPES = ("Hostname", "ExternalIP", "InternalIP", "ExternalDNS", "InternalDNS")
_BLANK_NODE_INFO = {field.encode_name: "" for field in msgspec.structs.fields(NodeInfo) if field.required}


class Report(NamedTuple):
    """A status, when the passing of time will change it, and the Events that go with it."""

    status: MachineStatus
    wake_at: datetime | None
    events: Sequence[Event]


def milestone(status: MachineStatus) -> Hashable:
    """The parts of the status that other controllers wait for. A change to them is written at once."""
    deleting = conditions.find(status.conditions, "Deleting")
    return (
        status.node_ref,
        conditions.is_true(status.conditions, "Ready"),
        conditions.is_true(status.conditions, "Available"),
        conditions.is_false(status.conditions, up_to_date.UP_TO_DATE),
        deleting is not None and deleting.reason == deletion_stages.PRE_TERMINATE.reason,
    )


def report(facts: Facts, progress: Progress | None, updating: Condition, now: datetime) -> Report:
    """`progress` is None unless the Machine is being deleted."""
    machine, stored, host = facts.machine, facts.machine.status, facts.infrastructure
    node = facts.node_lookup.node if isinstance(facts.node_lookup, NodeLookup) else None
    node_ref = stored.node_ref or (NameRef(name=node.name) if node else None)
    node_info = _node_info(node) if node else stored.node_info
    has_data = facts.bootstrap is not None and machine.spec.bootstrap.data_secret_name is not None
    provisioned = facts.provisioned and bool(machine.spec.provider_id)

    of_node, grace_ends = _node_conditions(facts, now)
    wanted = [
        _bootstrap_ready(facts, has_data),
        mirrored(_INFRASTRUCTURE, host, done=provisioned),
        *of_node,
        updating,
        _deleting(progress),
    ]
    if facts.comparison is not None:
        wanted.append(up_to_date.condition(facts.comparison, node_info.kubelet_version if node_info else "", updating))
    generation = machine.metadata.generation
    merged = conditions.merge(stored.conditions, wanted, generation, now)
    merged = conditions.merge(merged, [_ready(machine, merged, progress)], generation, now)
    available, available_at = _available(machine, merged, now)

    phase = _phase(machine, has_data, is_running=provisioned and node_ref is not None)
    reporting = host if provisioned and isinstance(host, ProviderObject) else None
    status = MachineStatus(
        conditions=conditions.merge(merged, [available], generation, now),
        observed_generation=generation,
        phase=phase,
        last_updated=stored.last_updated if phase == stored.phase and stored.last_updated else now,
        initialization=MachineInitialization(
            bootstrap_data_secret_created=has_data or None, infrastructure_provisioned=provisioned or None
        ),
        node_ref=node_ref,
        node_info=node_info,
        addresses=_addresses(reporting) if reporting else stored.addresses,
        failure_domain=(reporting.field(str, "status", "failureDomain") or "") if reporting else stored.failure_domain,
        certificates_expiry_date=_certificates_expiry(facts),
        deletion=progress.stage.entered(machine.status.deletion, now) if progress else stored.deletion,
        deprecated=DeprecatedStatus(v1beta1=_old_status(facts, progress, merged, provisioned, now)),
    )
    events = [Event("SuccessfulSetNodeRef", node_ref.name)] if node_ref and not stored.node_ref else []
    return Report(status, earliest(grace_ends, available_at, facts.comparison and facts.comparison.changes_at), events)


def _bootstrap_ready(facts: Facts, has_data: bool) -> Condition:
    if facts.bootstrap is None:
        return conditions.true(_BOOTSTRAP, "DataSecretProvided")
    # A config that is missing from a live Machine may never have existed here, as after a restore.
    done = has_data and (facts.machine.deleting or isinstance(facts.bootstrap, ProviderObject))
    return mirrored(_BOOTSTRAP, facts.bootstrap, done=done)


def _node_conditions(facts: Facts, now: datetime) -> tuple[list[Condition], datetime | None]:
    """`NodeReady` and `NodeHealthy`, and when to compute them again. A short outage leaves them as they are."""
    lookup, machine = facts.node_lookup, facts.machine
    if isinstance(lookup, NodeLookup) and lookup.node:
        return [nodes.ready(lookup.node), nodes.healthy(lookup.node)], None
    types = (nodes.READY, nodes.HEALTHY)
    kept = [each for each in machine.status.conditions if each.type in types]
    if isinstance(lookup, Unknown) and machine.status.node_ref and len(kept) == len(types):
        grace_ends = (lookup.since or now) + CONNECTION_GRACE
        if now < grace_ends:
            return kept, grace_ends
    return [_without_node(type_, facts) for type_ in types], None


def _without_node(type_: str, facts: Facts) -> Condition:
    machine, lookup = facts.machine, facts.node_lookup
    if facts.cluster is None:
        reason = "ConnectionDown" if machine.spec.provider_id else "InspectionFailed"
        return conditions.unknown(type_, reason, f"Cluster {machine.spec.cluster_name} does not exist")
    if isinstance(lookup, Unknown):
        if not history.was_initialized(facts.cluster) and not facts.held:
            return conditions.unknown(type_, "InspectionFailed", "Waiting for the control plane to be initialized")
        reason = "ConnectionDown" if facts.may_have_node else "InspectionFailed"
        return conditions.unknown(type_, reason, f"The cluster cannot be reached: {lookup.reason}")
    if lookup and lookup.conflict:
        return conditions.unknown(type_, "InternalError", lookup.conflict)
    if lookup and machine.status.node_ref:
        return conditions.false(type_, "NodeDeleted", f"Node {machine.status.node_ref.name} has been deleted")
    if machine.deleting:
        return conditions.unknown(type_, "NodeDoesNotExist", "The Machine has no Node")
    if lookup:
        awaited = f"a Node with providerID {machine.spec.provider_id}"
    else:
        awaited = f"the {machine.spec.infrastructure_ref.kind}'s providerID"
    return conditions.unknown(type_, "InspectionFailed", f"Waiting for {awaited}")


def _deleting(progress: Progress | None) -> Condition:
    if progress is None:
        return conditions.false("Deleting", "NotDeleting")
    return conditions.true("Deleting", progress.stage.reason, progress.message)


def _ready(machine: Machine, present: Sequence[Condition], progress: Progress | None) -> Condition:
    if progress is not None:
        return conditions.false("Ready", "NotReady", f"* Deleting: at the stage {progress.stage.reason}")
    gates = machine.spec.readiness_gates
    checked = [HEALTH_CHECK] if conditions.find(present, HEALTH_CHECK) else []
    return conditions.summary(
        "Ready",
        present,
        [UPDATING, _BOOTSTRAP, _INFRASTRUCTURE, nodes.HEALTHY, *checked, *(gate.condition_type for gate in gates)],
        reasons=("Ready", "NotReady", "ReadyUnknown"),
        negative=[UPDATING, *(gate.condition_type for gate in gates if gate.polarity == "Negative")],
    )


def _available(machine: Machine, present: Sequence[Condition], now: datetime) -> tuple[Condition, datetime | None]:
    ready = conditions.find(present, "Ready")
    if ready is None or ready.status != conditions.TRUE:
        return conditions.false("Available", "NotReady"), None
    seconds = machine.spec.min_ready_seconds or 0
    due = (ready.last_transition_time or now) + timedelta(seconds=seconds)
    if seconds and now < due:
        return conditions.false("Available", "WaitingForMinReadySeconds", f"Not yet Ready for {seconds} s"), due
    return conditions.true("Available", "Available"), None


def _phase(machine: Machine, has_data: bool, *, is_running: bool) -> str:
    if machine.deleting:
        return "Deleting"
    if in_place.is_updating(machine):
        return "Updating"
    if is_running:
        return "Running"
    if machine.spec.provider_id:
        return "Provisioned"
    return "Provisioning" if has_data else "Pending"


def _node_info(node: Node) -> NodeInfo:
    return msgspec.convert(_BLANK_NODE_INFO | node.status.node_info, NodeInfo)


def _addresses(host: ProviderObject) -> tuple[MachineAddress, ...]:
    """Leaves out addresses that our schema refuses, since one of them would fail the write of the status."""
    return tuple(each for each in host.addresses if each.type in _ADDRESS_TYPES and each.address)


def _certificates_expiry(facts: Facts) -> datetime | None:
    config = facts.bootstrap.obj.annotations if isinstance(facts.bootstrap, ProviderObject) else {}
    return certificates_expiry(facts.machine.annotations, config) if facts.is_control_plane else None


def _old_status(
    facts: Facts, progress: Progress | None, present: Sequence[Condition], provisioned: bool, now: datetime
) -> OldStatus:
    """The deprecated v1beta1 part of the status."""
    machine, host, config = facts.machine, facts.infrastructure, facts.bootstrap
    wanted = [
        old_mirrored(_INFRASTRUCTURE, host, done=provisioned, waiting="WaitingForInfrastructure"),
        _old_node_healthy(facts, present),
        *(progress.old_conditions() if progress else ()),
    ]
    if config is not None:
        has_data = machine.spec.bootstrap.data_secret_name is not None
        if has_data and isinstance(config, ProviderObject):
            wanted.append(conditions.old_true("BootstrapReady"))
        else:
            wanted.append(old_mirrored("BootstrapReady", config, done=has_data, waiting="WaitingForDataSecret"))
    merged = conditions.merge_old(machine.status.deprecated.v1beta1.conditions, wanted, now)
    merged = conditions.merge_old(merged, [conditions.old_summary(merged, _OLD_READY)], now)

    failures = [part.failure for part in (host, config) if isinstance(part, ProviderObject) and any(part.failure)]
    if isinstance(host, Missing) and host.absent and provisioned and not machine.deleting:
        failures.append(("InvalidConfiguration", f"The host was provisioned, but {host.message}"))
    reason, message = failures[0] if failures else ("", "")
    return OldStatus(conditions=merged, failure_reason=reason, failure_message=message[:10_000])


def _old_node_healthy(facts: Facts, present: Sequence[Condition]) -> OldCondition:
    healthy = conditions.find(present, nodes.HEALTHY)
    if facts.node_lookup is None or healthy is None:
        return conditions.old_false(nodes.HEALTHY, "WaitingForNodeRef")
    if facts.machine.deleting and not facts.has_host:
        return conditions.old_false(nodes.HEALTHY, "Deleting")
    match healthy.reason:
        case "NodeHealthy":
            return conditions.old_true(nodes.HEALTHY)
        case "NodeNotHealthy":
            return conditions.old_false(nodes.HEALTHY, "NodeConditionsFailed", "Warning", healthy.message)
        case "NodeHealthyUnknown":
            return conditions.old_unknown(nodes.HEALTHY, "NodeConditionsFailed", healthy.message)
        case "NodeDeleted":
            return conditions.old_false(nodes.HEALTHY, "NodeNotFound", "Error", healthy.message)
        case "InspectionFailed":
            return conditions.old_false(nodes.HEALTHY, "NodeProvisioning", "Warning", healthy.message)
    return conditions.old_unknown(nodes.HEALTHY, "NodeInspectionFailed", healthy.message)
