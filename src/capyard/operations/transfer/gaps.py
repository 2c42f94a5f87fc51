"""What the cargo refers to and neither it nor the target has, by what that would cost. Pure."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from capyard.api import keys
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.controlplane import KubeadmControlPlane
from capyard.kube.objects import Key, dig, spelled
from capyard.operations.references import CLUSTER
from capyard.operations.snapshots.links import MACHINE, Ref, cluster_secret
from capyard.operations.snapshots.scope import Members
from capyard.operations.transfer.cargo import Cargo, Item
from capyard.ownership import table

_PARENTS = {row.parent.KIND.group_kind for row in table.MEMBERS}
_HOLDERS = {row.holder.KIND.group_kind for row in table.REFERENCED if not row.template}
_CLAIMS = {row.path[-1] for row in table.REFERENCED if not row.template}


class Verdict(NamedTuple):
    fatal: list[str]
    """Controllers would make a new identity or new infrastructure, and nothing on the cluster could mend that."""
    gaps: dict[Key, list[str]]
    """Controllers would replace a machine."""
    warnings: list[str]


def needed(cargo: Cargo) -> set[Ref]:
    """What the target may supply."""
    secrets = {ref for key, members in cargo.clusters.items() for ref in _key_secrets(key, members)}
    return secrets | {link.target for _, link in cargo.absent}


def is_key_secret(item: Item) -> bool:
    return item.cluster is not None and item.ref in _secrets_of(item.cluster)


def has_run(members: Members) -> bool:
    return any(saved.ref.kind == MACHINE and dig(saved.spec(), "providerID") for saved in members.own)


def judge(cargo: Cargo, on_target: Collection[Ref], skipped: Collection[Key]) -> Verdict:
    verdict = Verdict([], {}, [])
    nowhere = f"is neither in {cargo.origin} nor on the target"
    for key, members in cargo.clusters.items():
        if key in skipped:
            continue
        if members.cluster.head.deleting:
            verdict.gaps.setdefault(key, []).append("It was being deleted when the backup was taken")
        for ref in _key_secrets(key, members):
            if ref not in cargo.items and ref not in on_target:
                verdict.fatal.append(
                    f"{ref} {nowhere}, and Cluster {key.name} has run with the keys in it; "
                    "create it on the target first, from another backup or a control-plane host's /etc/kubernetes/pki"
                )
    for holder, link in cargo.absent:
        cluster = cargo.items[holder.ref].cluster
        if link.target in on_target or cluster in skipped or holder.head.deleting:
            continue
        text = f"{holder}: {spelled(link.path)}: {link.target} {nowhere}"
        if holder.ref.kind not in _HOLDERS or link.path[-1] not in _CLAIMS or cluster is None:
            verdict.warnings.append(text)
        elif holder.ref.kind == CLUSTER and has_run(cargo.clusters[cluster]):
            verdict.fatal.append(f"{text}; use a backup that has it")
        else:
            verdict.gaps.setdefault(cluster, []).append(text)
    for item in cargo.items.values():
        for owner, saved in item.owners if item.cluster not in skipped else ():
            if owner in cargo.items or owner in on_target or (owner.kind == CLUSTER and item.is_template):
                continue
            if item.cluster and saved.controller and owner.kind in _PARENTS and not item.saved.head.deleting:
                verdict.gaps.setdefault(item.cluster, []).append(f"{item}: its owner {owner} {nowhere}")
            else:
                verdict.warnings.append(f"{item} loses its owner {owner}, which {nowhere}")
    return verdict


def _secrets_of(cluster: Key) -> list[Ref]:
    return [cluster_secret(cluster, purpose) for purpose in keys.KEY_SECRETS]


def _key_secrets(key: Key, members: Members) -> Iterator[Ref]:
    """Any other control plane keeps its keys where it likes."""
    kinds = {saved.ref.kind for saved in members.own}
    is_kubeadms = KubeadmControlPlane.KIND.group_kind in kinds or (
        KubeadmConfig.KIND.group_kind in kinds and not dig(members.cluster.spec(), "controlPlaneRef")
    )
    if is_kubeadms and has_run(members):
        yield from _secrets_of(key)
