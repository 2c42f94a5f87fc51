"""Gives controllers their objects as they have been released. With no policy, that is as they are."""

import dataclasses
from datetime import datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition, ContractRef
from capyard.api.contract import Missing, ProviderObject
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.deployment import MachineDeployment
from capyard.api.rollout_policy import Release, RolloutPolicy
from capyard.engine.controller import Controller, Outcome, earliest
from capyard.engine.view import View
from capyard.hold import history
from capyard.kube.objects import Key, ObjectMeta, Resource
from capyard.lifecycle.releases import classes, schedule, values
from capyard.ownership import indexes

R = TypeVar("R", MachineDeployment, KubeadmControlPlane)

RELEASED = "Released"
"""The condition with which a controller says from which release the rest of its status was worked out."""
_LAST_DAYS = 7
"""Certificates that expire this soon are renewed outside the windows too."""


def release_of(view: View, cluster: Key) -> Release | None:
    # Not asked for by name, or its absence would be read again before every step that cannot be undone.
    return next((each for each in view.in_cluster(Release, cluster) if each.key == cluster), None)


def policies_of(view: View, cluster: Key) -> tuple[RolloutPolicy, ...]:
    """The policies that select a Cluster, with only their names and specs."""
    return view.derive(_policies_of, cluster)


def is_made_by_topology(obj: Resource, cluster: Cluster | None) -> bool:
    """Whether its spec comes from a topology, in which case that waits for the release instead."""
    return cluster is not None and cluster.spec.topology is not None and keys.TOPOLOGY_OWNED in obj.labels


def released(view: View, obj: R) -> R:
    """A deployment or control plane with the values from which its Machines are to be made."""
    release = release_of(view, indexes.cluster_key(obj))
    return values.as_released(obj, release.spec.values) if release else obj


def with_topology(view: View, obj: Cluster) -> Cluster:
    """A Cluster with the released values in its topology."""
    release = release_of(view, obj.key) if obj.spec.topology else None
    return classes.with_released_topology(obj, release.spec.values) if release else obj


def values_of(view: View, key: Key) -> values.Values | None:
    """A Cluster's released values. None if it has no policy, and empty while its Release is about to be made."""
    release = release_of(view, key)
    return release.spec.values if release else {} if policies_of(view, key) else None


def control_plane(view: View, namespace: str, ref: ContractRef) -> ProviderObject | Missing:
    """Like `View.resolve`, with a KubeadmControlPlane's released values."""
    found = view.resolve(namespace, ref)
    if isinstance(found, ProviderObject) and isinstance(found.obj, KubeadmControlPlane):
        return ProviderObject(released(view, found.obj), found.kind, found.contract)
    return found


def hours(view: View, key: Key, now: datetime) -> schedule.Open | schedule.Closed:
    """Whether a cluster's rollouts may run now. Those of a new cluster always may, and so may an urgent one.

    So may a topology's upgrade that has begun, because workers that wait for their version can neither heal nor scale.
    """
    if (policies := policies_of(view, key)) and (found := view.cluster(key)):
        release = release_of(view, key)
        is_urgent = release and release.spec.progress and release.spec.progress.is_urgent
        if history.was_initialized(found) and not is_urgent and keys.UPGRADE_STEP not in found.annotations:
            return schedule.at(policies, now)
    return schedule.Open(None, None)


def following_releases(controller: Controller[R]) -> Controller[R]:
    """Wraps a controller so that it decides on the released values."""

    def decide(obj: R, view: View, now: datetime, seed: int) -> Outcome:
        cluster = indexes.cluster_key(obj)
        release = release_of(view, cluster)
        if release is None and not policies_of(view, cluster):
            return _reporting(controller.decide(obj, view, now, seed), None, obj, now)
        followed, when = released(view, obj), hours(view, cluster, now)
        if isinstance(followed, KubeadmControlPlane) and isinstance(when, schedule.Closed):
            followed = _renewing_late(followed)
        outcome = controller.decide(followed, view, now, seed)
        if _is_about_to_be_recorded(view, obj, release):
            # An edit that began a rollout now would be undone by the values that are on their way into the Release.
            outcome = dataclasses.replace(outcome, steps=())
        return _reporting(
            dataclasses.replace(outcome, wake_at=earliest(outcome.wake_at, when.until)), release, obj, now
        )

    return dataclasses.replace(controller, decide=decide)


def has_followed(status: Any, release: Release) -> bool:
    """Whether a status was worked out from the values that are released now."""
    found = conditions.find(status.conditions, RELEASED)
    return found is not None and found.message.endswith(release.spec.id)


def report(release: Release | None, *, is_waiting: bool = False) -> Condition:
    """The condition `Released`."""
    if release is None:
        return conditions.true(RELEASED, "NoPolicy")
    message = f"Machines are made from release {release.spec.id}"
    if is_waiting:
        return conditions.false(RELEASED, "Waiting", f"A change waits for its turn under a RolloutPolicy. {message}")
    return conditions.true(RELEASED, RELEASED, message)


def _reporting(outcome: Outcome, release: Release | None, obj: R, now: datetime) -> Outcome:
    status: Any = outcome.status
    if status is None or not (release or conditions.find(status.conditions, RELEASED)):
        return outcome
    wanted = report(release, is_waiting=release is not None and values.is_waiting(obj, release.spec.values, now))
    merged = conditions.merge(status.conditions, [wanted], obj.metadata.generation, now)
    return dataclasses.replace(outcome, status=replace(status, conditions=merged))


def _is_about_to_be_recorded(view: View, obj: Resource, release: Release | None) -> bool:
    cluster = view.cluster_of(obj)
    if obj.deleting or cluster is None or cluster.deleting or is_made_by_topology(obj, cluster):
        return False
    return release is None or values.subject_of(obj) not in release.spec.values


def _renewing_late(obj: KubeadmControlPlane) -> KubeadmControlPlane:
    """Leaves certificates to the next window, unless they are about to expire."""
    before = obj.spec.rollout.before
    if not before.certificates_expiry_days:
        return obj
    before = replace(before, certificates_expiry_days=min(before.certificates_expiry_days, _LAST_DAYS))
    return replace(obj, spec=replace(obj.spec, rollout=replace(obj.spec.rollout, before=before)))


def _policies_of(view: View, key: Key) -> tuple[RolloutPolicy, ...]:
    policies = view.derive(all_policies)
    cluster = view.cluster(key) if policies else None
    return tuple(each for each in policies if cluster and each.selects(cluster))


def all_policies(view: View) -> tuple[RolloutPolicy, ...]:
    """Every policy with only its name and spec, so that its status wakes nobody. Use it through `derive`."""
    found = view.lookup(RolloutPolicy, indexes.by_namespace, "")
    return tuple(RolloutPolicy(metadata=ObjectMeta(name=each.name), spec=each.spec) for each in found)
