"""Computes a MachinePool's status."""

from collections.abc import Hashable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from capyard.api import conditions, versions
from capyard.api.common import Condition, VersionCount
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machine import MachineInitialization
from capyard.api.pool import DeprecatedMachinePoolStatus, MachinePoolStatus, ObjectReference, OldMachinePoolStatus
from capyard.controllers.pool.facts import Facts
from capyard.engine.controller import Event, earliest
from capyard.engine.observations import Unknown
from capyard.hold.evidence import CONNECTION_GRACE
from capyard.kube.core import Node
from capyard.lifecycle import machine_counts
from capyard.lifecycle.mirror import mirrored, old_mirrored

_BOOTSTRAP, _INFRASTRUCTURE, _ROLLING_OUT = "BootstrapConfigReady", "InfrastructureReady", "RollingOut"
_WAITS_FOR_CLUSTER = "Waiting for the Cluster's infrastructure"
_OF_HOSTS = ("MachinesReady", "MachinesUpToDate", _ROLLING_OUT)


class Report(NamedTuple):
    """A status, when the passing of time will change it, and the Events that go with it."""

    status: MachinePoolStatus
    wake_at: datetime | None
    events: Sequence[Event]


class _Summary(NamedTuple):
    """What the pool's Machines add up to, or its Nodes where it has no Machines."""

    counts: machine_counts.Counts
    versions: tuple[VersionCount, ...]
    conditions: Sequence[Condition]
    ready_nodes: int
    available_nodes: int
    wake_at: datetime | None = None


def milestone(status: MachinePoolStatus) -> Hashable:
    """The parts of the status that are written at once. The first two tell a provider that it may use the data."""
    has_data = status.initialization.bootstrap_data_secret_created
    return status.observed_generation, has_data, machine_counts.is_complete(status)


def report(facts: Facts, obstacles: Sequence[str], deletion_message: str, now: datetime) -> Report:
    pool, stored, generation = facts.pool, facts.pool.status, facts.pool.metadata.generation
    summary = _of_machines(facts) if facts.has_machines else _of_nodes(facts, now)
    has_data = facts.data_secret_name is not None
    bootstrap = conditions.true(_BOOTSTRAP, "DataSecretProvided")
    if facts.bootstrap is not None:
        bootstrap = mirrored(_BOOTSTRAP, facts.bootstrap, done=has_data)
    infrastructure = _infrastructure(facts)
    held_up_by = [*obstacles, *(each.message for each in (bootstrap, infrastructure) if _is_obstacle(each))]
    existing = max(facts.replicas, len(facts.machines))
    deleting = machine_counts.deleting(pool, facts.machines, deletion_message)
    wanted = [
        _available(facts, summary, infrastructure, obstacles),
        bootstrap,
        infrastructure,
        *summary.conditions,
        machine_counts.scaling_up(facts.replicas, facts.desired, held_up_by),
        machine_counts.scaling_down(existing, facts.desired, machine_counts.deletion_obstacles(facts.machines)),
        machine_counts.remediating(facts.machines),
        replace(deleting, message=deletion_message) if deletion_message and not facts.machines else deleting,
    ]
    node_refs = stored.node_refs if isinstance(facts.node_lookup, Unknown) else tuple(map(_reference, facts.nodes))
    status = MachinePoolStatus(
        conditions=conditions.merge(stored.conditions, wanted, generation, now),
        observed_generation=generation,
        phase=_phase(facts, summary.ready_nodes, has_data=has_data, has_nodes=bool(node_refs)),
        initialization=MachineInitialization(
            bootstrap_data_secret_created=has_data or None, infrastructure_provisioned=facts.provisioned or None
        ),
        node_refs=node_refs,
        replicas=facts.replicas,
        ready_replicas=summary.counts.ready,
        available_replicas=summary.counts.available,
        up_to_date_replicas=summary.counts.up_to_date,
        versions=summary.versions,
        deprecated=DeprecatedMachinePoolStatus(v1beta1=_old_status(facts, summary, now)),
    )
    joined = {each.name for each in node_refs} - {each.name for each in stored.node_refs}
    events = [Event("SuccessfulSetNodeRefs", conditions.listing("Node", joined))] if joined else []
    return Report(status, summary.wake_at, events)


def _infrastructure(facts: Facts) -> Condition:
    """The provider's readiness, and whether a pool that could start still waits for its Cluster, as after a restore.

    AWS's pool controller watches no Cluster. Only the end of this message tells it that the wait is over.
    """
    found = mirrored(_INFRASTRUCTURE, facts.infrastructure, done=facts.provisioned)
    could_start = isinstance(facts.infrastructure, ProviderObject) and facts.data_secret_name is not None
    waits = facts.cluster is not None and not facts.cluster.status.initialization.infrastructure_provisioned
    if could_start and waits and not facts.provisioned and found.status != conditions.TRUE:
        return replace(found, message="\n".join(filter(None, (found.message, _WAITS_FOR_CLUSTER))))
    return found


def _is_obstacle(condition: Condition) -> bool:
    return condition.status != conditions.TRUE and bool(condition.message)


def _reference(node: Node) -> ObjectReference:
    return ObjectReference(api_version=node.api_version, kind=node.kind, name=node.name, uid=node.metadata.uid)


def _of_machines(facts: Facts) -> _Summary:
    machines = facts.machines
    behind = [each.name for each in machines if _is_behind(each.spec.version, facts)]
    reported = [
        machine_counts.machines_ready(machines),
        machine_counts.machines_up_to_date(machines),
        _rolling_out(facts, _behind_message("Machine", behind, facts)),
    ]
    counts, running = machine_counts.count(machines), machine_counts.version_counts(machines)
    return _Summary(
        counts, running, reported, machine_counts.ready_nodes(machines), machine_counts.available_nodes(machines)
    )


def _of_nodes(facts: Facts, now: datetime) -> _Summary:
    if isinstance(facts.node_lookup, Unknown):
        return _during_outage(facts, facts.node_lookup, now)
    nodes, wait = facts.nodes, timedelta(seconds=facts.pool.spec.template.spec.min_ready_seconds or 0)
    due = [_ready_since(node, now) + wait if wait else now for node in nodes if node.ready]
    ready, available = len(due), sum(each <= now for each in due)
    kubelets = {node.name: str(node.status.node_info.get("kubeletVersion", "")) for node in nodes}
    behind = [name for name, version in kubelets.items() if _is_behind(version, facts)]
    outdated = _behind_message("Node", behind, facts)

    problems = []
    if not_ready := [node.name for node in nodes if not node.ready]:
        problems.append(f"* Not Ready: {conditions.listing('Node', not_ready)}")
    if absent := set(facts.provider_ids) - {node.spec.provider_id for node in nodes}:
        problems.append(f"* No Node has joined for {conditions.listing('host', absent)}")
    reported = [
        _across_hosts(facts, "Ready", "\n".join(problems)),
        _across_hosts(facts, "UpToDate", outdated),
        _rolling_out(facts, outdated),
    ]
    counts = machine_counts.Counts(facts.replicas, ready, available, max(facts.replicas - len(behind), 0))
    running = machine_counts.add_versions(VersionCount(version=each, replicas=1) for each in kubelets.values() if each)
    return _Summary(counts, running, reported, ready, available, earliest(*(each for each in due if each > now)))


def _during_outage(facts: Facts, outage: Unknown, now: datetime) -> _Summary:
    """A short outage of the cluster's API changes nothing. After a long one, nothing is counted as ready."""
    stored = facts.pool.status
    kept = [each for each in stored.conditions if each.type in _OF_HOSTS]
    ready, available = stored.ready_replicas or 0, stored.available_replicas or 0
    counts = machine_counts.Counts(facts.replicas, ready, available, stored.up_to_date_replicas or 0)
    if outage.since and now < outage.since + CONNECTION_GRACE and len(kept) == len(_OF_HOSTS):
        return _Summary(counts, stored.versions, kept, ready, available, outage.since + CONNECTION_GRACE)
    message = f"The cluster cannot be reached: {outage.reason}"
    reported = [conditions.unknown(f"Machines{each}", f"{each}Unknown", message) for each in ("Ready", "UpToDate")]
    return _Summary(counts._replace(ready=0, available=0), stored.versions, [*reported, _rolling_out(facts, "")], 0, 0)


def _ready_since(node: Node, now: datetime) -> datetime:
    ready = node.condition("Ready")
    return (ready and ready.last_transition_time) or node.metadata.creation_timestamp or now


def _across_hosts(facts: Facts, quality: str, problems: str) -> Condition:
    if problems:
        return conditions.false(f"Machines{quality}", f"Not{quality}", problems)
    return conditions.true(f"Machines{quality}", quality if facts.provider_ids else "NoReplicas")


def _is_behind(kubelet: str, facts: Facts) -> bool:
    """Whether a kubelet differs from the pool's version.

    A managed service, which its version's suffix gives away, chooses the patch release itself.
    """
    try:
        has, wanted = versions.parse(kubelet), versions.parse(facts.pool.spec.template.spec.version)
    except ValueError:
        return False
    return (has.major, has.minor) != (wanted.major, wanted.minor) or (not has.prerelease and has.patch != wanted.patch)


def _behind_message(kind: str, names: Sequence[str], facts: Facts) -> str:
    version = versions.normalize(facts.pool.spec.template.spec.version)
    return f"Waiting for the provider to bring {conditions.listing(kind, names)} to {version}" if names else ""


def _rolling_out(facts: Facts, outdated: str) -> Condition:
    """Takes the provider's own `RollingOut` if it is True. From here, only a change of version can be seen."""
    own = facts.infrastructure.condition(_ROLLING_OUT) if isinstance(facts.infrastructure, ProviderObject) else None
    if own and own.status == conditions.TRUE:
        return machine_counts.progress(_ROLLING_OUT, own.message or f"{facts.infrastructure} is replacing hosts")
    return machine_counts.progress(_ROLLING_OUT, outdated)


def _available(facts: Facts, summary: _Summary, infrastructure: Condition, obstacles: Sequence[str]) -> Condition:
    problems = ["* The MachinePool is being deleted"] if facts.pool.deleting else []
    if infrastructure.status != conditions.TRUE:
        problems.append(conditions.bullet(_INFRASTRUCTURE, infrastructure.message or infrastructure.reason))
    if summary.counts.available < facts.desired:
        problems.append(f"* {summary.counts.available} of {facts.desired} replicas are available")
        problems += [f"* {each}" for each in obstacles]
    if problems:
        return conditions.false("Available", "NotAvailable", "\n".join(problems))
    return conditions.true("Available", "Available")


def _phase(facts: Facts, ready: int, *, has_data: bool, has_nodes: bool) -> str:
    if facts.pool.deleting:
        return "Deleting"
    if not facts.provisioned:
        return "Provisioned" if has_nodes else "Provisioning" if has_data else "Pending"
    wanted = facts.pool.spec.replicas or 0
    if ready == wanted:
        return "Running"
    return "Scaling" if facts.is_autoscaled else "ScalingUp" if ready < wanted else "ScalingDown"


def _old_status(facts: Facts, summary: _Summary, now: datetime) -> OldMachinePoolStatus:
    host, config = facts.infrastructure, facts.bootstrap
    wanted = [
        old_mirrored("BootstrapReady", config, done=facts.data_secret_name is not None, waiting="WaitingForDataSecret")
        if config
        else conditions.old_true("BootstrapReady"),
        old_mirrored(_INFRASTRUCTURE, host, done=facts.provisioned, waiting="WaitingForInfrastructure"),
        conditions.old_true("ReplicasReady")
        if facts.provisioned and summary.ready_nodes >= max(facts.replicas, facts.desired)
        else conditions.old_false("ReplicasReady", "WaitingForReplicasReady"),
    ]
    wanted.append(conditions.old_summary(wanted, [each.type for each in wanted]))
    failures = [part.failure for part in (host, config) if isinstance(part, ProviderObject) and any(part.failure)]
    if isinstance(host, Missing) and host.absent and facts.provisioned and not facts.pool.deleting:
        failures.append(("InvalidConfiguration", f"The pool was provisioned, but {host.message}"))
    reason, message = failures[0] if failures else ("", "")
    return OldMachinePoolStatus(
        conditions=conditions.merge_old(facts.pool.status.deprecated.v1beta1.conditions, wanted, now),
        failure_reason=reason,
        failure_message=message[:10_000],
        ready_replicas=summary.ready_nodes,
        available_replicas=summary.available_nodes,
        unavailable_replicas=max(facts.replicas - summary.available_nodes, 0),
    )
