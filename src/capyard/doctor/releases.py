"""Finds halted rollouts, and Clusters whose Release or RolloutPolicy is missing."""

from collections.abc import Iterator

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.rollout_policy import Release, RolloutPolicy
from capyard.doctor.findings import Code, Finding
from capyard.doctor.inventory import Inventory
from capyard.kube.objects import Key
from capyard.lifecycle.releases import turns
from capyard.ownership.links import Ref, ref_of

_INCLUDE = "Include the group capyard.dev in backups, with its cluster-scoped RolloutPolicies."


def check(inventory: Inventory) -> Iterator[Finding]:
    for cluster in inventory.all(Cluster):
        ref, release = ref_of(cluster), inventory.get(Release, cluster.key)
        if release is None:
            if keys.HAS_RELEASE in cluster.annotations and not inventory.is_being_deleted(ref):
                yield Finding(Code.RELEASE_MISSING, ref, f"Its Release {inventory.absence}.", _INCLUDE)
            continue
        for name in turns.by_policy(release):
            policy = Ref(RolloutPolicy.KIND.group_kind, Key("", name))
            if policy not in inventory.saved and policy not in inventory.snapshot.unread:
                yield Finding(Code.RELEASE_MISSING, ref, f"Its RolloutPolicy {name} {inventory.absence}.", _INCLUDE)
        if release.spec.halt and turns.has_failed(release):
            yield Finding(
                Code.ROLLOUT_HALTED,
                ref,
                f"Its rollout has failed: {release.spec.halt.message}.",
                f"{turns.way_on(cluster.key)}.",
            )
