"""Which of the objects that have left Git would go, once marks, guards and what goes with a Cluster are counted."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from capyard.commands.plan.initial_state import Edit, name_of
from capyard.commands.plan.model import Code, Notice
from capyard.commands.plan.proposal import Dropped
from capyard.manifests.references import NAMESPACE
from capyard.messages import first_names
from capyard.ownership.links import CLUSTER, Ref
from capyard.snapshot import scope
from capyard.snapshot.model import Saved, Snapshot

_USERS_SHOWN = 3


class Pruning(NamedTuple):
    deleted: list[Ref]
    warnings: list[Notice]


def of(snapshot: Snapshot, dropped: Sequence[Dropped], edits: Mapping[Ref, Edit]) -> Pruning:
    """A tool tries a refused deletion again, so one that only has to wait for its Cluster's counts."""
    if not dropped:
        return Pruning([], [])
    deleted = {each.ref for each in dropped if not each.mark and not each.objection}
    clusters = scope.clusters(snapshot)
    cause: dict[Ref, Ref] = {}
    for key, members in clusters.items():
        if (namespace := Ref(NAMESPACE, key._replace(namespace="", name=key.namespace))) in deleted:
            cause |= {saved.ref: namespace for saved in members.objects if saved.head.namespace == key.namespace}
        elif members.cluster.ref in deleted:
            cause |= {saved.ref: members.cluster.ref for saved in members.own}
    protected = {each.ref.key for each in dropped if each.ref.kind == CLUSTER and each.objection and not each.mark}
    covered = {saved.ref for key in protected & clusters.keys() for saved in clusters[key].objects}

    warnings = []
    for ref, mark, objection in dropped:
        if ref in cause:
            deleted.add(ref)
            if mark:
                warnings.append(_notice("pruned-anyway", ref, f"{mark} does not save it: it goes with {cause[ref]}"))
        elif mark:
            warnings.append(_notice("not-pruned", ref, f"it has left the manifests, and stays because of {mark}"))
        elif objection and (ref.kind == CLUSTER or ref not in covered):
            why = objection.partition(" cannot be deleted: ")[2]
            warnings.append(_notice("prune-refused", ref, f"capyard refuses its deletion, so each sync fails: {why}"))
    deleted |= {ref for ref in cause if ref.kind == CLUSTER}
    return Pruning(sorted(deleted), [*warnings, *_still_needed(snapshot, edits, deleted, deleted | cause.keys())])


def _still_needed(
    snapshot: Snapshot, edits: Mapping[Ref, Edit], deleted: set[Ref], going: set[Ref]
) -> Iterator[Notice]:
    """Warns of each pruned object to which another, that users write, still refers."""
    after = {saved.ref: saved for saved in snapshot.objects} | {ref: Saved.of(x.new) for ref, x in edits.items()}
    users: dict[Ref, list[str]] = {}
    for ref, saved in after.items():
        owner = saved.head.controller
        if ref not in going and (owner is None or owner.group_kind == CLUSTER):
            for target in {link.target for link in saved.links if link.certain} & deleted:
                users.setdefault(target, []).append(str(ref))
    for target, names in sorted(users.items()):
        yield _notice("still-needed", target, f"it is pruned, but {first_names(names, _USERS_SHOWN)} still needs it")


def _notice(code: Code, about: Ref, message: str) -> Notice:
    return Notice(code=code, object=name_of(about), message=message)
