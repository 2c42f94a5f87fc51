"""Keeps a Cluster's Release: records what waits, and releases it when its turn comes."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster
from capyard.api.rollout_policy import Halt, Pending, Progress, Release, ReleaseSpec, RolloutPolicy
from capyard.controllers.release import progress
from capyard.engine.controller import Outcome, earliest
from capyard.engine.steps import Create, Delete, Note, Patch, Premises, Step
from capyard.engine.view import View
from capyard.hold import rules
from capyard.kube.objects import Json, Key, to_json
from capyard.kube.patches import diff
from capyard.lifecycle.releases import reading, specs, turns, values
from capyard.ownership import graph
from capyard.ownership.table import Flags


@dataclass(frozen=True)
class Publish(Patch):
    """Releases a change, on which controllers begin to replace Machines."""

    @property
    def premises(self) -> Premises:
        return Premises.ALL


def decide(read_class: specs.ReadClass, cluster: Cluster, view: View, now: datetime, seed: int) -> Outcome:
    release, policies = reading.release_of(view, cluster.key), reading.policies_of(view, cluster.key)
    if release is None and not policies and keys.HAS_RELEASE not in cluster.annotations:
        return Outcome()
    now = now.replace(microsecond=0)
    if cluster.deleting:
        # Its values count to the end, but it must not keep other clusters waiting.
        return Outcome(_note(release, replace(release.spec, policies=()), "leave its policies") if release else ())
    is_held = rules.cluster_hold(view, cluster.key) is not None
    if release is None:
        return Outcome(
            _begin(cluster, policies, specs.wanted(view, cluster, read_class, {}, now).values) if not is_held else ()
        )
    wanted = specs.wanted(view, cluster, read_class, release.spec.values, now)
    spec = _noted(view, cluster, release, policies, specs.pending(release.spec.values, wanted, now))
    if spec != release.spec or is_held or contract.paused(cluster, cluster).status == conditions.TRUE:
        steps = [*_note(release, spec, "note its policies, and what waits"), *_flag(cluster, "true")]
        return Outcome(steps, wake_at=wanted.changes_at)
    if not spec.policies:
        # The Cluster's annotation goes first, or a backup from between the two would wait for the Release.
        return Outcome([*_flag(cluster, None), Delete(release, why=f"delete Release {release.name}: no policy has it")])
    # A new deployment or worker entry replaces nothing, so it counts at once.
    if (current := {subject: spec.values.get(subject, text) for subject, text in wanted.values.items()}) != spec.values:
        why = f"record the new and removed objects in Release {release.name}"
        return Outcome([Patch(release, _changed(release, replace(spec, values=current)), why=why)])
    found = turns.turn(view, cluster, release, spec.pending, now) if spec.pending else None
    if spec.pending and isinstance(found, turns.Go):
        return Outcome(_release(view, release, spec.pending, wanted.values, found, policies, now))
    followed = progress.follow(view, cluster, release, policies, now)
    steps = [*_flag(cluster, "true"), *_note(release, followed.spec, followed.why, followed.event)]
    return Outcome(
        steps,
        wake_at=earliest(wanted.changes_at, followed.wake_at, found.until if isinstance(found, turns.Wait) else None),
    )


def _begin(cluster: Cluster, policies: tuple[RolloutPolicy, ...], found: values.Values) -> list[Step]:
    """Makes the Release. What the specs say now counts as released."""
    if not policies:
        return _flag(cluster, None)
    memberships = turns.memberships(policies, cluster)
    spec = ReleaseSpec(
        cluster_uid=cluster.metadata.uid, policies=memberships, id=values.digest(found), values=dict(found)
    )
    metadata = {
        "namespace": cluster.namespace,
        "name": cluster.name,
        "labels": {keys.CLUSTER_NAME: cluster.name},
        "ownerReferences": [to_json(graph.reference(cluster, Flags.PLAIN))],
    }
    body = {"apiVersion": Release.KIND.api_version, "kind": Release.KIND.kind, "metadata": metadata}
    return [Create(body | {"spec": to_json(spec)}, why=f"create Release {cluster.name}, for its RolloutPolicy")]


def _noted(
    view: View,
    cluster: Cluster,
    release: Release,
    policies: tuple[RolloutPolicy, ...],
    pending: Pending | None,
) -> ReleaseSpec:
    """The spec with the Cluster's policies and its waiting change, which later waves must see even during a pause."""
    spec = release.spec
    if not turns.missing_policies(view, cluster, release):
        memberships = turns.memberships(policies, cluster)
        spec = replace(spec, cluster_uid=cluster.metadata.uid, policies=memberships)
    # In the middle of a restore, the objects that are missing would make it look like another change.
    if spec.pending and rules.cluster_hold(view, cluster.key):
        return spec
    if pending and spec.pending and spec.pending.id == pending.id:
        pending = replace(pending, since=spec.pending.since)
    return replace(spec, pending=pending)


def _release(
    view: View,
    release: Release,
    pending: Pending,
    wanted: values.Values,
    go: turns.Go,
    policies: tuple[RolloutPolicy, ...],
    now: datetime,
) -> list[Step]:
    spec = release.spec
    undone = values.digest({name: text for name, text in spec.values.items() if wanted[name] != text})
    started = Progress(started_at=now, revert=undone, is_urgent=go.is_urgent)
    halt = _superseded(spec, pending, policies)
    new = replace(spec, id=pending.id, values=dict(wanted), pending=None, progress=started, halt=halt)
    claim = {"metadata": {"annotations": {keys.LAST_RELEASE: turns.claim(release.key, pending, now)}}}
    limited = filter(None, (view.get(RolloutPolicy, Key("", each.name)) for each in go.limited_by))
    claims = [Patch(each, claim, why=f"claim a place under RolloutPolicy {each.name}") for each in limited]
    why = f"release the change {pending.id}: {'; '.join(pending.changes)}"
    return [*claims, Publish(release, _changed(release, new), why=why, event="Released")]


def _superseded(spec: ReleaseSpec, pending: Pending, policies: tuple[RolloutPolicy, ...]) -> Halt | None:
    """What is left of a failure once the Cluster is changed again. Others may still be asking for what failed."""
    if spec.halt and spec.halt.halts_before is None:
        settle = timedelta(seconds=max((each.spec.settle_seconds for each in policies), default=0))
        return replace(spec.halt, halts_before=max(spec.halt.at, pending.since - settle))
    if spec.progress and spec.progress.revert == pending.id:
        return Halt(id=spec.id, at=pending.since, message="it was reverted", halts_before=pending.since)
    return spec.halt


def _flag(cluster: Cluster, value: str | None) -> list[Step]:
    """Says on the Cluster whether it has a Release, so that a restore waits for that."""
    if cluster.annotations.get(keys.HAS_RELEASE) == value:
        return []
    return [
        Note(cluster, {"metadata": {"annotations": {keys.HAS_RELEASE: value}}}, why="note whether it has a Release")
    ]


def _note(release: Release, spec: ReleaseSpec, why: str, event: str = "") -> list[Step]:
    return [Note(release, _changed(release, spec), why=why, event=event)] if spec != release.spec else []


def _changed(release: Release, spec: ReleaseSpec) -> Json:
    return {"spec": diff(to_json(release.spec), to_json(spec))}
