"""Follows a released change: whether it has rolled out, soaked or failed."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.contract import Missing
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.api.rollout_policy import Halt, Progress, Release, ReleaseSpec, RolloutPolicy
from capyard.engine.controller import earliest
from capyard.engine.view import View
from capyard.kube.objects import Resource, dig
from capyard.lifecycle import topologies
from capyard.lifecycle.releases import reading, schedule, turns
from capyard.lifecycle.topologies import Reason

# Scaling up makes a Cluster unavailable for a while too.
_LONGEST_OUTAGE = timedelta(minutes=5)
_APPLIED = (Reason.SUCCEEDED, Reason.DEPLOYMENTS_DEFERRED, Reason.POOLS_DEFERRED)


class Followed(NamedTuple):
    """What the Release should say now."""

    spec: ReleaseSpec
    why: str = ""
    event: str = ""
    wake_at: datetime | None = None


def follow(
    view: View, cluster: Cluster, release: Release, policies: Sequence[RolloutPolicy], now: datetime
) -> Followed:
    spec, progress = release.spec, release.spec.progress
    if spec.halt and cluster.annotations.get(keys.ACCEPT_FAILURE) == spec.halt.id:
        rest = None if turns.has_failed(release) else progress
        return Followed(replace(spec, halt=None, progress=rest), "let the other Clusters go on", "FailureAccepted")
    if progress is None or not policies or turns.has_failed(release):
        return Followed(spec)
    if cluster.annotations.get(keys.RELEASE_NOW) == spec.id and not progress.is_urgent and not progress.finished_at:
        return Followed(replace(spec, progress=replace(progress, is_urgent=True)), "go on outside the windows")
    deadline = timedelta(seconds=min(each.spec.progress_deadline_seconds for each in policies))
    if progress.finished_at:
        soak = timedelta(seconds=max(each.spec.soak_seconds for each in policies))
        return _soaking(cluster, spec, progress.finished_at, soak, min(deadline, _LONGEST_OUTAGE), now)
    if (obstacle := next(_obstacles(view, cluster, release), None)) is None:
        return Followed(
            replace(spec, progress=replace(progress, finished_at=now)), "note the rollout's end", "RolledOut"
        )
    return _rolling(view, cluster, spec, progress, obstacle, deadline, now)


def _rolling(
    view: View,
    cluster: Cluster,
    spec: ReleaseSpec,
    progress: Progress,
    obstacle: str,
    deadline: timedelta,
    now: datetime,
) -> Followed:
    hours = reading.hours(view, cluster.key, now)
    if isinstance(hours, schedule.Closed):
        return Followed(spec, wake_at=hours.until)
    ready = (conditions.find(each.status.conditions, "Available") for each in view.in_cluster(Machine, cluster.key))
    successes = [each.last_transition_time for each in ready if each and each.status == conditions.TRUE]
    due = max(filter(None, [progress.started_at, hours.since, *successes])) + deadline
    if now >= due:
        return _failed(
            spec, f"no Machine has become available for {deadline.total_seconds():.0f} s, and {obstacle}", now
        )
    return Followed(spec, wake_at=earliest(due, hours.until))


def _soaking(
    cluster: Cluster, spec: ReleaseSpec, finished_at: datetime, soak: timedelta, grace: timedelta, now: datetime
) -> Followed:
    """The soak time counts from when the Cluster last became Available."""
    available = conditions.find(cluster.status.conditions, "Available")
    if available is None:
        return Followed(spec)
    since = max(finished_at, available.last_transition_time or finished_at)
    if available.status == conditions.TRUE:
        if now < since + soak:
            return Followed(spec, wake_at=since + soak)
        return Followed(replace(spec, progress=None), "let later waves go on")
    if now < since + grace:
        return Followed(spec, wake_at=since + grace)
    return _failed(spec, f"it has not been Available for {grace.total_seconds():.0f} s of its soak time", now)


def _failed(spec: ReleaseSpec, message: str, now: datetime) -> Followed:
    halt = Halt(id=spec.id, at=now, message=message[:1000])
    return Followed(replace(spec, halt=halt), f"halt the rollout, because {message}", "RolloutHalted")


def _obstacles(view: View, cluster: Cluster, release: Release) -> Iterator[str]:
    """Why the rollout has not ended. A status counts only once it was worked out from the released values."""
    if cluster.spec.topology:
        reported = conditions.find(cluster.status.conditions, topologies.RECONCILED)
        is_applied = reported is not None and reported.reason in _APPLIED
        if not (is_applied and reading.has_followed(cluster.status, release)):
            yield "its topology has not been applied"
    groups: list[Resource] = [
        *view.in_cluster(MachineDeployment, cluster.key),
        *view.in_cluster(MachinePool, cluster.key),
    ]
    if ref := cluster.spec.control_plane_ref:
        if isinstance(found := view.resolve(cluster.namespace, ref), Missing):
            yield found.message
        elif isinstance(found.obj, KubeadmControlPlane):
            groups.insert(0, found.obj)
        elif found.is_upgrading or not _is_observed(found.obj) or _is_rolling_out(found.obj):
            yield f"{found} has not rolled out"
    for group in groups:
        if not group.deleting and not _has_rolled_out(group, release):
            yield f"{group.kind} {group.name} has not rolled out"
    if not conditions.is_true(cluster.status.conditions, "Available"):
        yield "the Cluster is not Available"


def _has_rolled_out(group: Resource, release: Release) -> bool:
    status = dig(group, "status")
    if not _is_observed(group) or not (isinstance(group, MachinePool) or reading.has_followed(status, release)):
        return False
    # Whoever chose OnDelete replaces the Machines in their own time.
    is_rolling = dig(group, "spec", "rollout", "strategy", "type") != "OnDelete" and _is_rolling_out(group)
    return not is_rolling and (status.available_replicas or 0) >= (dig(group, "spec", "replicas") or 0)


def _is_observed(obj: Resource) -> bool:
    """Whether the status is of the present spec. A provider need not say."""
    return dig(obj, "status", "observedGeneration") in (None, obj.metadata.generation)


def _is_rolling_out(obj: Resource) -> bool:
    up_to_date, replicas = (dig(obj, "status", name) for name in ("upToDateReplicas", "replicas"))
    listed = dig(obj, "status", "conditions") or ()
    is_said = any((dig(each, "type"), dig(each, "status")) == ("RollingOut", conditions.TRUE) for each in listed)
    return is_said or (up_to_date is not None and up_to_date < (replicas or 0))
