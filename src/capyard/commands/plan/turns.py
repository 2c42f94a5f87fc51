"""Says when each cluster's turn comes under its RolloutPolicies. The rest of a plan shows what happens then."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.kinds import OWN_MODELS
from capyard.api.rollout_policy import GROUP, Release, ReleaseSpec, RolloutPolicy
from capyard.commands.plan import loading
from capyard.commands.plan.initial_state import InitialState, Objects, ref_of
from capyard.commands.plan.model import Turn
from capyard.controllers.topology.reading import as_asked
from capyard.engine.fixed_view import view_of
from capyard.engine.view import View
from capyard.kube.api import Api, Forbidden, NotFound, Query
from capyard.kube.objects import Json, ObjectMeta, to_json
from capyard.lifecycle.releases import reading, schedule, specs, turns
from capyard.snapshot.model import Saved, Snapshot


async def fleet_of(api: Api) -> list[Json]:
    """Every policy and Release that the user may read. An earlier wave may be in a namespace that is not edited."""
    found: list[Json] = []
    for model in OWN_MODELS:
        with suppress(Forbidden, NotFound):
            found += (Saved.of(item).body() for item in (await api.list(Query(model.KIND))).items)
    return found


def of(states: Sequence[InitialState], snapshot: Snapshot, newer: Iterable[Json], now: datetime) -> Iterator[Turn]:
    """A turn for each cluster that has a change which a policy governs. `newer` objects replace the snapshot's."""
    saved = (each.body() for each in snapshot.objects if each.ref.kind.group == GROUP)
    pruned = {ref for state in states for ref in state.pruned}
    fleet = {ref: obj for obj in (*saved, *newer) if (ref := ref_of(obj)).kind.group == GROUP and ref not in pruned}
    if not fleet:
        return
    clusters = [state.objects[state.ref] for state in states]
    before = view_of([*fleet.values(), *clusters])
    planned = [release for state in states if (release := _planned(state, before, now))]
    after = view_of([*(fleet | {ref_of(obj): obj for obj in map(to_json, planned)}).values(), *clusters])
    for release in planned:
        if cluster := after.cluster(release.key):
            yield from _turn(after, cluster, release, now)


def _planned(state: InitialState, fleet: View, now: datetime) -> Release | None:
    """The cluster's Release as it will be just after the apply. None if no policy governs it."""
    policies, stored = reading.policies_of(fleet, state.key), reading.release_of(fleet, state.key)
    if not policies or state.before(state.ref) is None or state.ref in state.pruned:
        return None
    released = stored.spec.values if stored else {}
    earlier = {ref: obj for ref in state.objects if (obj := state.before(ref))}
    old, new = (_wanted(state, objects, released, now) for objects in (earlier, state.objects))
    spec = (
        stored.spec if stored else ReleaseSpec(cluster_uid=state.cluster.metadata.uid, id="", values=dict(old.values))
    )
    pending = spec.pending if old == new else specs.pending(spec.values, new, now)
    memberships = turns.memberships(policies, state.cluster)
    metadata = (
        stored.metadata
        if stored
        else ObjectMeta(namespace=state.key.namespace, name=state.key.name, labels={keys.CLUSTER_NAME: state.key.name})
    )
    return Release(metadata=metadata, spec=replace(spec, policies=memberships, pending=pending))


def _wanted(state: InitialState, objects: Objects, released: dict[str, str], now: datetime) -> specs.Wanted:
    view = view_of([*objects.values(), *loading.definitions_for(state.definitions, objects.values())])
    cluster = view.get(Cluster, state.key)
    assert cluster is not None
    return specs.wanted(view, cluster, as_asked, released, now)


def _turn(view: View, cluster: Cluster, release: Release, now: datetime) -> Iterator[Turn]:
    if (pending := release.spec.pending) is None:
        return
    policies, found = reading.policies_of(view, cluster.key), turns.turn(view, cluster, release, pending, now)
    waves = [f"wave {each.wave} of {each.policy}" if each.wave else each.policy for each in release.spec.policies]
    start: datetime | None
    if isinstance(found, turns.Go):
        limit = min((each.spec.max_concurrent or 0 for each in found.limited_by), default=0)
        start, message = now, f"Starts as soon as fewer than {limit} roll out" if limit else "Starts at once"
        message = "Starts as soon as no other Cluster rolls out" if limit == 1 else message
    elif found.reason in ("Wave", "Limit") and (start := _earliest(view, policies, release, now)):
        message = f"{found.message}. It starts no sooner than {schedule.spelled(start, policies[0])}"
    else:
        start, message = found.until, found.message
    yield Turn(cluster=str(cluster.key), policies=tuple(waves), not_before=start, message=message)


def _earliest(view: View, policies: Sequence[RolloutPolicy], release: Release, now: datetime) -> datetime | None:
    """The first time in a window at which earlier waves could have soaked, if their rollouts took no time."""
    earliest = now
    for policy in policies:
        own, others = turns.wave_of(policy, release.spec.policies), view.lookup(Release, turns.by_policy, policy.name)
        moment, soak = now, timedelta(seconds=policy.spec.soak_seconds)
        for wave in range(own):
            members = [each.spec for each in others if turns.wave_of(policy, each.spec.policies) == wave]
            ends = [(each.progress.finished_at or moment) + soak for each in members if each.progress]
            if any(each.pending for each in members):
                ends.append((schedule.next_opening([policy], moment) or moment) + soak)
            moment = max([moment, *ends])
        settled = (
            release.spec.pending.since + timedelta(seconds=policy.spec.settle_seconds * bool(own))
            if release.spec.pending
            else now
        )
        earliest = max(earliest, moment, settled)
    return schedule.next_opening(policies, earliest)
