"""Computes a control plane's status, with the current conditions and the deprecated ones of v1beta1."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions, contract, keys
from capyard.api.common import Condition, OldCondition
from capyard.api.contract import Missing
from capyard.api.controlplane import (
    ControlPlaneInitialization,
    DeprecatedKubeadmControlPlaneStatus,
    KubeadmControlPlaneStatus,
)
from capyard.api.machine import Machine
from capyard.controllers.controlplane import expiry, health, preflight, remediation, reports
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.health import NOT_INITIALIZED
from capyard.engine.controller import Event
from capyard.engine.observations import Unknown
from capyard.kube.etcd import MemberList
from capyard.lifecycle import certificates, machine_counts, references

_ETCD, _COMPONENTS = "EtcdClusterHealthy", "ControlPlaneComponentsHealthy"
_OLD_READY = (
    "MachinesCreated",
    "MachinesSpecUpToDate",
    "Resized",
    "MachinesReady",
    "Available",
    "CertificatesAvailable",
)


def milestone(status: KubeadmControlPlaneStatus) -> Hashable:
    """The part of the status that is written at once: joins, workers or users are waiting for it."""
    flags = (conditions.is_true(status.conditions, type_) for type_ in ("Available", "RollingOut"))
    return status.initialization, status.version, machine_counts.is_complete(status), *flags


def status_of(
    facts: Facts, machines: Sequence[Machine], obstacles: Sequence[str], others: Sequence[Condition], now: datetime
) -> KubeadmControlPlaneStatus:
    """`machines` have the conditions that this decision gives them. `others` are ready-made conditions."""
    control_plane, stored = facts.control_plane, facts.control_plane.status
    counts, versions = machine_counts.count(machines), machine_counts.version_counts(machines)
    wanted = [
        conditions.true("Initialized", "Initialized")
        if facts.initialized
        else conditions.false("Initialized", "NotInitialized", NOT_INITIALIZED.reason),
        *_health(facts, machines, now),
        machine_counts.machines_ready(machines),
        machine_counts.machines_up_to_date(machines),
        machine_counts.remediating(machines),
        _rolling_out(facts, obstacles),
        _scaling_up(facts, obstacles),
        machine_counts.scaling_down(len(machines), facts.desired, obstacles),
        *others,
    ]
    if facts.cluster is not None:
        wanted.append(certificates.condition(facts.keys, facts.cluster))
    ready_nodes = machine_counts.ready_nodes(machines)
    old = replace(
        stored.deprecated.v1beta1,
        conditions=_old_conditions(facts, machines, wanted, now),
        ready_replicas=ready_nodes,
        unavailable_replicas=len(machines) - ready_nodes,
        updated_replicas=sum(not each.differences for each in facts.replicas),
    )
    cluster_name = contract.cluster_name(control_plane)
    return KubeadmControlPlaneStatus(
        conditions=conditions.merge(stored.conditions, wanted, control_plane.metadata.generation, now),
        observed_generation=control_plane.metadata.generation,
        initialization=ControlPlaneInitialization(control_plane_initialized=facts.initialized or None),
        selector=f"{keys.CLUSTER_NAME}={cluster_name},{keys.CONTROL_PLANE}" if cluster_name else "",
        replicas=counts.replicas,
        ready_replicas=counts.ready,
        available_replicas=counts.available,
        up_to_date_replicas=counts.up_to_date,
        versions=versions,
        version=versions[0].version if versions else "",
        last_remediation=remediation.last(facts),
        deprecated=DeprecatedKubeadmControlPlaneStatus(v1beta1=old),
    )


def events(facts: Facts, status: KubeadmControlPlaneStatus) -> Iterator[Event]:
    """The Events for what has changed between the stored status and the new one."""
    before = {each.type: each for each in facts.control_plane.status.conditions}
    after = {each.type: each for each in status.conditions}

    def is_new(type_: str, text: str) -> bool:
        return (
            type_ in after
            and text in after[type_].message
            and (type_ not in before or text not in before[type_].message)
        )

    if causes := [cause for cause in _causes(facts) if is_new("RollingOut", cause)]:
        yield Event("RollingOut", f"Replacing Machines because {'; '.join(causes)}")
    if near := [line for line in after[expiry.CONDITION].message.splitlines() if is_new(expiry.CONDITION, line)]:
        yield Event("CertificatesExpiring", "\n".join(near), warning=True)
    for message in preflight.unadoptable_machines(facts):
        if is_new(_COMPONENTS, message):
            yield Event("AdoptionFailed", message, warning=True)
    has_failed = any(problem.reason in ("Failed", "NotHealthy") for each in facts.staying for problem in each.problems)
    for type_ in (_COMPONENTS, _ETCD):
        if has_failed and conditions.is_true(before.values(), type_) and conditions.is_false(after.values(), type_):
            yield Event("ControlPlaneUnhealthy", after[type_].message, warning=True)


def _causes(facts: Facts) -> list[str]:
    return list(dict.fromkeys(str(difference) for each in facts.replicas for difference in each.differences))


def _rolling_out(facts: Facts, obstacles: Sequence[str]) -> Condition:
    updating = [each.name for each in facts.updating]
    names = [each.name for each in facts.replicas if each.differences and each.name not in updating]
    if not (names or updating) or facts.control_plane.deleting:
        return replace(machine_counts.progress("RollingOut", ""), message=_without_config_message(facts))
    lines = [f"Updating {conditions.listing('Machine', updating)} in place"] if updating else []
    if names:
        verb = "Then updating or replacing" if updating else "Replacing"
        lines.append(f"{verb} {conditions.listing('Machine', names)} because:")
        lines += (f"* {each}" for each in _causes(facts))
    if obstacles:
        lines += ["Held up by:", *(f"* {each}" for each in obstacles)]
    return machine_counts.progress("RollingOut", "\n".join(lines))


def _without_config_message(facts: Facts) -> str:
    names = [each.name for each in facts.staying if each.config is None and references.kubeadm_config(each.machine)]
    if not names or facts.control_plane.deleting:
        return ""
    return (
        f"No change of spec.kubeadmConfigSpec replaces {conditions.listing('Machine', names)}, for lack of a "
        "KubeadmConfig to compare with. Restore that, or delete one Machine at a time to have it replaced"
    )


def _scaling_up(facts: Facts, obstacles: Sequence[str]) -> Condition:
    # The last Machine waits for its successor, and no other condition says what that one waits for.
    condition = machine_counts.scaling_up(len(facts.replicas) if facts.staying else 0, facts.desired, obstacles)
    if condition.status == conditions.FALSE and isinstance(facts.template, Missing) and facts.desired:
        return replace(condition, message=f"No Machine could be added: {facts.template.message}")
    return condition


def _health(facts: Facts, machines: Sequence[Machine], now: datetime) -> list[Condition]:
    stored, pods = facts.control_plane.status.conditions, list(health.PROGRAMS)
    nodes = () if facts.is_joining or facts.unadoptable else sorted(node.name for node in facts.unmatched_nodes)
    without_machine = [
        *preflight.unadoptable_machines(facts),
        *(f"Control-plane Node {name} has no Machine" for name in nodes),
    ]
    found = [_aggregate(facts, _COMPONENTS, machines, pods, without_machine)]
    if facts.etcd is not None:
        found.append(_aggregate(facts, _ETCD, machines, [health.ETCD_MEMBER], preflight.orphaned_members(facts)))
    available = _available(facts)
    if reports.grace_ends(facts, now) and not facts.control_plane.deleting and facts.keys.complete:
        available = conditions.find(stored, "Available") or available
    return [*found, available]


def _aggregate(
    facts: Facts, type_: str, machines: Sequence[Machine], sources: Sequence[str], without_machine: Sequence[str]
) -> Condition:
    """One condition that sums up the `sources` conditions of every Machine that has a host."""
    worst = {}
    for machine in machines:
        found = [each for each in machine.status.conditions if each.type in sources]
        if machine.spec.provider_id and found:
            ranks = (conditions.FALSE, conditions.UNKNOWN, conditions.TRUE)
            worst[machine.name] = min(found, key=lambda each: ranks.index(each.status))
    pairs = [(machine, worst[machine.name]) for machine in machines if machine.name in worst]
    condition = conditions.aggregate(type_, pairs, reasons=("Healthy", "NotHealthy", "HealthUnknown"))
    if without_machine:
        lines = [*filter(None, [condition.message]), *(f"* {each}" for each in without_machine)]
        return conditions.false(type_, "NotHealthy", "\n".join(lines))
    if facts.workload is NOT_INITIALIZED or not pairs:
        return health.uninspected(type_, "Waiting for a Machine to run the control plane")
    if isinstance(facts.workload, Unknown) and condition.status == conditions.UNKNOWN:
        return replace(condition, reason="ConnectionDown")
    return condition


def _available(facts: Facts) -> Condition:
    def unavailable(*messages: str) -> Condition:
        return conditions.false("Available", "NotAvailable", "\n".join(messages))

    if facts.control_plane.deleting:
        return unavailable("The control plane is being deleted")
    if not facts.replicas:
        return unavailable("The control plane has no Machine")
    if not facts.initialized:
        return unavailable(NOT_INITIALIZED.reason)
    if not facts.keys.complete:
        return unavailable("The cluster's keys are not all there: see CertificatesAvailable")
    if isinstance(facts.workload, Unknown):
        return health.uninspected("Available", f"The cluster cannot be reached: {facts.workload.reason}")
    if isinstance(facts.etcd, Unknown) and facts.etcd_observation is not None:
        return health.uninspected("Available", f"etcd cannot be inspected: {facts.etcd.reason}")
    if orphans := preflight.orphaned_members(facts):
        return unavailable(*(f"* {each}" for each in orphans))
    # etcd lists its members only if a majority runs. So only alarms are counted: a new member may not answer yet.
    voters = [each for each in facts.etcd.members if not each.learner] if isinstance(facts.etcd, MemberList) else []
    if voters and 2 * sum(not each.alarms for each in voters) <= len(voters):
        return unavailable(
            "Too many etcd members have raised an alarm", *(f"* {each}" for each in _machine_problems(facts))
        )
    if all(each.problems for each in facts.replicas):
        return unavailable(
            "No Machine has a healthy control plane", *(f"* {each}" for each in _machine_problems(facts))
        )
    down = [each.name for each in facts.staying if each.problems and machine_counts.is_unhealthy(each.machine)]
    return conditions.true("Available", "Available", f"Without {conditions.listing('Machine', down)}" if down else "")


def _machine_problems(facts: Facts) -> list[str]:
    return [f"Machine {each.name}: {each.problems[0].message}" for each in facts.replicas if each.problems]


def _old_conditions(
    facts: Facts, machines: Sequence[Machine], current: Sequence[Condition], now: datetime
) -> tuple[OldCondition, ...]:
    stored = facts.control_plane.status.deprecated.v1beta1.conditions
    by_type = {each.type: each for each in current}

    def flag(type_: str, good: bool, reason: str, severity: str = "Info", message: str = "") -> OldCondition:
        return conditions.old_true(type_) if good else conditions.old_false(type_, reason, severity, message)

    def healthy(type_: str) -> OldCondition:
        condition, subject = by_type.get(type_, conditions.true(type_, "")), type_.removesuffix("Healthy")
        if condition.status == conditions.UNKNOWN:
            return conditions.old_unknown(type_, f"{subject}Unknown", condition.message)
        return flag(type_, condition.status == conditions.TRUE, f"{subject}Unhealthy", "Error", condition.message)

    resized = machine_counts.old_resized(len(machines), facts.desired)
    if facts.control_plane.deleting:
        resized = conditions.old_false("Resized", "Deleting")
    rolling, missing = by_type["RollingOut"], facts.template if isinstance(facts.template, Missing) else None
    cloning = "InfrastructureTemplateCloningFailed", "Error", missing.message if missing else ""
    wanted = [
        flag("Available", facts.initialized, "WaitingForKubeadmInit"),
        resized,
        machine_counts.old_machines_ready(machines),
        flag("MachinesCreated", missing is None or len(machines) >= facts.desired, *cloning),
        flag("MachinesSpecUpToDate", not rolling.message, "RollingUpdateInProgress", "Warning", rolling.message),
        healthy(_COMPONENTS),
        healthy(_ETCD),
    ]
    if facts.cluster is not None:
        wanted.append(certificates.old_condition(facts.keys, facts.cluster))
    return conditions.merge_old(stored, [*wanted, conditions.old_summary(wanted, _OLD_READY)], now)
