"""Leaves RolloutPolicies and Releases out of a transfer to upstream's controllers, which have no such kinds."""

from dataclasses import replace

from capyard.api import keys
from capyard.api.rollout_policy import GROUP, Release
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from capyard.snapshot.model import Saved, Snapshot

RELEASE = Release.KIND.group_kind


def are_in(snapshot: Snapshot) -> bool:
    return any(saved.ref.kind.group == GROUP for saved in snapshot.objects)


def without_them(snapshot: Snapshot, target: str) -> tuple[Snapshot, list[str]]:
    """The rest of the snapshot, and a note for each Cluster that loses its policy."""
    notes = []
    for saved in (each for each in snapshot.objects if each.ref.kind == RELEASE):
        waiting = "; ".join(dig(saved.body(), "spec", "pending", "changes") or ())
        effect = f"the change that waits for its turn starts at once ({waiting})" if waiting else "no change will wait"
        notes.append(f"{target} has no RolloutPolicies, so for Cluster {saved.head.key} {effect}")
    objects = [_without_flag(saved) for saved in snapshot.objects if saved.ref.kind.group != GROUP]
    return replace(snapshot, objects=objects), notes


def _without_flag(saved: Saved) -> Saved:
    if keys.HAS_RELEASE not in saved.head.annotations:
        return saved
    return Saved.of(merge_patch(saved.body(), {"metadata": {"annotations": {keys.HAS_RELEASE: None}}}), saved.place)
