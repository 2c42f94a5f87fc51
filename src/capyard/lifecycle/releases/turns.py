"""Whether a waiting change may be released now, given the windows and how far the other clusters have come."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.api.rollout_policy import Halt, Membership, Pending, Release, RolloutPolicy
from capyard.engine.view import View
from capyard.hold import history
from capyard.kube.objects import Key, Resource
from capyard.kube.selectors import selector_of
from capyard.lifecycle.releases import reading, schedule

PENDING = "RolloutPending"
HALTED = "Halted"

# Longer than the executor lets a step follow its decision.
_CLAIM_LASTS = timedelta(seconds=30)


class Wait(NamedTuple):
    """Why a change is not released."""

    reason: str
    message: str
    until: datetime | None = None


class Go(NamedTuple):
    """The change may be released."""

    is_urgent: bool = False
    """Whether no policy has a say."""
    limited_by: Sequence[RolloutPolicy] = ()
    """The policies on which a place must be claimed first."""


class Failed(NamedTuple):
    cluster: Key
    wave: int
    halt: Halt


class Waves(NamedTuple):
    """What the Releases under one policy say together. It seldom changes, so those who wait are seldom woken."""

    first: int | None
    """The first wave that has a Cluster."""
    busy: int | None
    """The first wave in which a change waits, rolls out or soaks."""
    failures: tuple[Failed, ...]


def by_policy(release: Release) -> Iterable[str]:
    return (each.policy for each in release.spec.policies)


def membership(policy: RolloutPolicy, cluster: Resource) -> Membership:
    waves = (each.name for each in policy.spec.waves if selector_of(each.selector).matches(cluster.labels))
    return Membership(policy=policy.name, wave=next(waves, ""))


def memberships(policies: Iterable[RolloutPolicy], cluster: Resource) -> tuple[Membership, ...]:
    return tuple(membership(each, cluster) for each in policies)


def wave_of(policy: RolloutPolicy, listed: Iterable[Membership]) -> int:
    """A wave's position. Clusters in no wave come last."""
    names = [each.name for each in policy.spec.waves]
    wave = next(each.wave for each in listed if each.policy == policy.name)
    return names.index(wave) if wave in names else len(names)


def is_rolling(release: Release) -> bool:
    """Whether a cluster counts towards `maxConcurrent`. A failed one does not, or no fix could reach the canary."""
    progress = release.spec.progress
    return progress is not None and progress.finished_at is None and not has_failed(release)


def has_failed(release: Release) -> bool:
    return release.spec.halt is not None and release.spec.halt.halts_before is None


def missing_policies(view: View, cluster: Cluster, release: Release) -> list[str]:
    """The policies that a restored or moved Release names, and that have not arrived."""
    if release.spec.cluster_uid == cluster.metadata.uid:
        return []
    return [name for name in by_policy(release) if view.spec_of(RolloutPolicy, Key("", name)) is None]


def turn(view: View, cluster: Cluster, release: Release, pending: Pending, now: datetime) -> Go | Wait:
    """Whether the pending change's turn has come."""
    if pending.fault:
        return Wait("ClassNotReady", f"The change cannot be released: {pending.fault}")
    progress = release.spec.progress
    is_revert = progress is not None and progress.revert == pending.id
    if is_revert or cluster.annotations.get(keys.RELEASE_NOW) == pending.id or not history.was_initialized(cluster):
        return Go(is_urgent=True)
    if missing := missing_policies(view, cluster, release):
        return Wait("PolicyMissing", f"Waits for RolloutPolicy {missing[0]}, which has not been restored")
    policies = reading.policies_of(view, cluster.key)
    for policy in policies:
        if wait := _for_other_clusters(view, policy, cluster, release, pending, now):
            return wait
    if isinstance(hours := schedule.at(policies, now), schedule.Closed):
        return Wait(hours.reason, hours.message, hours.until)
    limited = [] if is_rolling(release) else [each for each in policies if each.spec.max_concurrent]
    waits = (wait for each in limited if (wait := _for_a_place(view, each, cluster.key, now)))
    return next(waits, None) or Go(limited_by=limited)


def claim(cluster: Key, pending: Pending, now: datetime) -> str:
    """What a cluster writes on a policy before it takes a place, so that no two take the last one."""
    return f"{cluster} {pending.id} {now.isoformat(timespec='seconds')}"


def conditions_of(view: View, cluster: Cluster, now: datetime) -> tuple[list[Condition], datetime | None]:
    """The Cluster's conditions about its release, if it has or has had one, and when to look again."""
    release = reading.release_of(view, cluster.key)
    if release is None and conditions.find(cluster.status.conditions, PENDING) is None:
        return [], None
    wait = _wait(view, cluster, release, now) if release and not cluster.deleting else None
    # The Release notes an edit of the topology a moment later than this, and `--wait` must not end in between.
    is_waiting = release is not None and bool(release.spec.pending or reading.with_topology(view, cluster) != cluster)
    released = reading.report(release, is_waiting=is_waiting)
    if isinstance(wait, Wait):
        return [conditions.true(PENDING, wait.reason, wait.message), released], wait.until
    return [conditions.false(PENDING, "NotPending"), released], wait


def _wait(view: View, cluster: Cluster, release: Release, now: datetime) -> Wait | datetime | None:
    """What the cluster waits for, or else when that may change."""
    if (pending := release.spec.pending) and isinstance(found := turn(view, cluster, release, pending, now), Wait):
        lines = [found.message, *(f"* {each}" for each in pending.changes), f"To roll out now, run `{_now(cluster)}`"]
        return found._replace(message="\n".join(lines))
    if (halt := release.spec.halt) and has_failed(release):
        return Wait(HALTED, _halted(Failed(cluster.key, 0, halt)))
    if not is_rolling(release):
        return None
    if isinstance(hours := reading.hours(view, cluster.key, now), schedule.Closed):
        message = f"{hours.message}, to replace the rest of its workers\nTo go on now, run `{_now(cluster)}`"
        return Wait(hours.reason, message, hours.until)
    return hours.until


def _now(cluster: Cluster) -> str:
    return f"capyard rollout release cluster/{cluster.name} -n {cluster.namespace}"


def _for_other_clusters(
    view: View, policy: RolloutPolicy, cluster: Cluster, release: Release, pending: Pending, now: datetime
) -> Wait | None:
    waves, own = view.derive(_waves, policy.name), wave_of(policy, [membership(policy, cluster)])
    for failed in waves.failures:
        # A cluster that has failed itself must be able to take a fix.
        is_behind = failed.wave < own or (
            failed.wave == own and failed.cluster != cluster.key and not has_failed(release)
        )
        if is_behind and (failed.halt.halts_before is None or pending.since <= failed.halt.halts_before):
            return Wait(HALTED, _halted(failed))
    if waves.busy is not None and waves.busy < own:
        return Wait("Wave", f"Waits for wave {policy.spec.waves[waves.busy].name} of RolloutPolicy {policy.name}")
    settled = pending.since + timedelta(seconds=policy.spec.settle_seconds)
    if waves.first is not None and waves.first < own and now < settled:
        seconds = policy.spec.settle_seconds
        return Wait("Wave", f"Waits {seconds} s for the change to reach the earlier waves of {policy.name}", settled)
    return None


def way_on(failed: Key) -> str:
    """What to do about a Cluster's failed rollout."""
    accept = f"capyard rollout accept cluster/{failed.name} -n {failed.namespace}"
    return f"Correct or revert the change. To go on all the same, run `{accept}`"


def _halted(failed: Failed) -> str:
    cause = f"the rollout of Cluster {failed.cluster} has failed: {failed.halt.message}"
    return f"Halted, because {cause}. {way_on(failed.cluster)}"


def _for_a_place(view: View, policy: RolloutPolicy, cluster: Key, now: datetime) -> Wait | None:
    limit = policy.spec.max_concurrent
    message = (
        f"Waits for its turn: RolloutPolicy {policy.name} lets {limit} Cluster{'s' * (limit != 1)} roll out at once"
    )
    if view.derive(_is_full, policy.name):
        return Wait("Limit", message)
    # The watch of Releases is in order. Once it shows the last release that was claimed, it shows all before.
    holder, expires = view.derive(_open_claim, policy.name) or (cluster, now)
    return Wait("Limit", message, expires) if holder != cluster and now < expires else None


def _under(view: View, name: str) -> Iterator[tuple[RolloutPolicy, Release]]:
    if policy := next((each for each in view.derive(reading.all_policies) if each.name == name), None):
        yield from ((policy, release) for release in view.lookup(Release, by_policy, name))


def _waves(view: View, name: str) -> Waves:
    members = [(wave_of(policy, release.spec.policies), release) for policy, release in _under(view, name)]
    return Waves(
        first=min((wave for wave, _ in members), default=None),
        busy=min((wave for wave, each in members if each.spec.pending or each.spec.progress), default=None),
        failures=tuple(Failed(each.key, wave, each.spec.halt) for wave, each in members if each.spec.halt),
    )


def _is_full(view: View, name: str) -> bool:
    rolling = [policy for policy, release in _under(view, name) if is_rolling(release)]
    return bool(rolling) and len(rolling) >= (rolling[0].spec.max_concurrent or len(rolling) + 1)


def _open_claim(view: View, name: str) -> tuple[Key, datetime] | None:
    """The cluster that has claimed a place, and has not been seen to take it."""
    policy = view.get(RolloutPolicy, Key("", name))
    try:
        holder, change, at = (policy.annotations.get(keys.LAST_RELEASE, "") if policy else "").split()
        key, expires = Key(*holder.split("/")), datetime.fromisoformat(at) + _CLAIM_LASTS
    except (ValueError, TypeError):
        return None
    release = reading.release_of(view, key)
    is_open = release is not None and release.spec.pending is not None and release.spec.pending.id == change
    return (key, expires) if is_open else None
