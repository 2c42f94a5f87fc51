"""Reads what the target has of a transfer set already, and finds what is in the way. Nothing is written here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus

from capyard.commands.transfer import addresses, checkpoints, classes, cleaning, missing_objects, sharing
from capyard.commands.transfer.checkpoints import Checkpoint, Stage
from capyard.commands.transfer.management_cluster import MANAGER, ManagementCluster, refuse
from capyard.commands.transfer.transfer_set import BINDING, CLASS, Item, TransferSet
from capyard.kube import deep_json
from capyard.kube.api import ApiError
from capyard.kube.core import Namespace
from capyard.kube.objects import Json, Key, OwnerReference, dig
from capyard.kube.patches import diff
from capyard.ownership import teardown
from capyard.ownership.links import CLUSTER, SECRET, Ref
from capyard.query.catalog import each
from capyard.snapshot.extensions import EXTENSION
from capyard.snapshot.model import Saved

_FIELDS_SHOWN = 3


@dataclass
class Preflight:
    """A transfer set beside the target's objects."""

    transfer: TransferSet
    live: dict[Ref, Saved]
    """The target's objects that are in the transfer set, or that it refers to."""
    new_namespaces: list[str]
    begun: dict[Key, Checkpoint] = field(default_factory=dict)
    """The clusters that an earlier run left paused."""
    running: set[Key] = field(default_factory=set)
    """The clusters that the target manages already. Nothing of them is written."""
    gaps: dict[Key, list[str]] = field(default_factory=dict)
    """Why a cluster must not be unpaused."""
    warnings: list[str] = field(default_factory=list)

    @property
    def to_create(self) -> list[Item]:
        return [item for ref, item in self.transfer.items.items() if ref not in self.live and self.concerns(item)]

    @property
    def all_gaps(self) -> list[str]:
        return [line for lines in self.gaps.values() for line in lines]

    def concerns(self, item: Item) -> bool:
        """Whether the object is to be written, because it is of no cluster or extension that the target has."""
        return item.cluster not in self.running and item.ref not in self.installed

    @cached_property
    def installed(self) -> set[Ref]:
        """The extensions that the target has, with their CA Secrets. Its address and CA are the right ones there."""
        items = self.transfer.items
        configs = [item for ref, item in items.items() if ref.kind == EXTENSION and ref in self.live]
        secrets = (link.target for item in configs for link in item.saved.links)
        theirs = {ref for ref in secrets if ref in items and items[ref].cluster is None}
        return theirs.union(item.ref for item in configs)


async def check_target(
    target: ManagementCluster, transfer: TransferSet, *, reuse_shared: bool, moving: bool = False
) -> Preflight:
    """Reads the target, and raises BadInput with everything that is in the way."""
    found = await read_target(target, transfer)
    problems = list(_classify_clusters(target, found, moving))
    if not problems:
        present = [item for ref, item in transfer.items.items() if item.cluster in found.running or ref in found.live]
        problems = list(filter(None, await each(present, lambda item: _problem(target, found, item, reuse_shared))))
    judged = missing_objects.judge(transfer, found.live, found.running)
    found.gaps, found.warnings = judged.gaps, [*transfer.notes, *judged.warnings]
    found.warnings += [*_about_extensions(found), *await _about_classes(target, found)]
    brought, given, unseen = await addresses.compare(target, list(filter(found.concerns, transfer.items.values())))
    problems += addresses.taken(
        [grant for grant in brought if grant.holder not in found.live], given, transfer.saved_in
    )
    found.warnings += unseen
    if moving:
        found.warnings += addresses.freed([grant for grant in brought if transfer.items[grant.holder].cluster])
    if problems := problems + judged.fatal:
        refuse(problems)
    return found


def _about_extensions(found: Preflight) -> Iterator[str]:
    for ref, item in found.transfer.items.items():
        if ref.kind != EXTENSION:
            continue
        if ref not in found.live:
            yield (
                f"{item} comes along, but its server does not. Until the target reaches that, the hooks and patches "
                "of every cluster that it selects there will wait"
            )
        elif dig(found.live[ref].spec(), "settings") != dig(item.saved.spec(), "settings"):
            yield f"{item} stays as the target has it. Its settings differ, so its patches may replace Machines"


async def _about_classes(target: ManagementCluster, found: Preflight) -> list[str]:
    """Warns of each class or template of the target's that is not known to be what the clusters were made from."""
    transfer = found.transfer
    lines = [
        f"{link.target} is not in {transfer.origin}, so {holder} takes the target's. If that differs, it may replace "
        "Machines"
        for holder, link in transfer.absent
        if link.target.kind == CLASS and link.target in found.live and holder.head.key not in found.running
    ]
    for ref, item in transfer.items.items():
        effect = classes.effect_of_another(transfer, ref, found.running) if ref in found.live else ""
        if effect and (clash := await _clash(target, item, found.live[ref])):
            lines.append(f"{item} stays as the target has it. It {clash}, which {effect}")
    return lines


async def read_target(target: ManagementCluster, transfer: TransferSet) -> Preflight:
    """Reads the target's versions of the objects, and judges nothing."""
    names = list(transfer.namespaces)
    exist = await each(names, lambda name: _has_namespace(target, name))
    new = [name for name, exists in zip(names, exist, strict=True) if not exists]
    outside = {edge.owner for item in transfer.items.values() for edge in item.owners} | missing_objects.needed(
        transfer
    )

    async def read(ref: Ref) -> Saved | None:
        if item := transfer.items.get(ref):
            return None if ref.key.namespace in new else await target.get(item.kind, ref.key)
        try:
            return await target.find(ref)
        except ApiError as error:
            if error.code >= 500:
                raise
            return None

    refs = sorted(outside | transfer.items.keys())
    return Preflight(transfer, {ref: live for ref, live in zip(refs, await each(refs, read), strict=True) if live}, new)


async def is_outdated(target: ManagementCluster, found: Preflight) -> bool:
    """Whether another move or restore has written since the preflight. It shows on Clusters and shared objects."""
    items = [item for ref, item in found.transfer.items.items() if ref.kind == CLUSTER or item.cluster is None]
    now = await each(items, lambda item: target.get(item.kind, item.ref.key))
    return list(map(checkpoints.fingerprint, now)) != [
        checkpoints.fingerprint(found.live.get(item.ref)) for item in items
    ]


async def _differences(target: ManagementCluster, item: Item, live: Saved) -> list[str]:
    """The fields that differ, but never their values. What the target's admission would fill in is no difference."""
    wanted, has = cleaning.content(item.saved.body()), cleaning.content(live.body())
    if patch := diff(has, wanted):
        try:
            result = await target.api.patch(item.kind, item.ref.key, patch, manager=MANAGER, dry_run=True)
        except ApiError as error:  # Such as for an immutable field.
            if error.code >= 500:
                raise
        else:
            patch = diff(has, cleaning.content(deep_json.decode(result)))
    return list(_paths(patch))


def _paths(patch: Json) -> Iterator[str]:
    for name, value in patch.items():
        yield from (f"{name}.{path}" for path in _paths(value)) if value and isinstance(value, dict) else [name]


async def _has_namespace(target: ManagementCluster, name: str) -> bool:
    try:
        return await target.get(Namespace.KIND, Key("", name)) is not None
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        return True  # A user who may not read it could not create it either.


def removal_command(cluster: Key) -> str:
    """The command, in backquotes, that removes a copy and touches no host."""
    return f"`{teardown.keeping_hosts(cluster)}`"


def _classify_clusters(target: ManagementCluster, found: Preflight, moving: bool) -> Iterator[str]:
    """Notes which Clusters on the target are `begun` or `running`, and describes any other as a problem."""
    for key in found.transfer.clusters:
        if (live := found.live.get(Ref(CLUSTER, key))) is None:
            continue
        checkpoint = checkpoints.active(live)
        if live.head.deleting:
            yield f"{live} is being deleted on {target}; wait until it is gone"
        elif checkpoint and checkpoint.move and not moving:
            yield f"{live} {checkpoints.BEING_MOVED}"
        elif checkpoint is None:
            found.running.add(key)
        elif checkpoint.stage in (Stage.ARRIVING, Stage.ARRIVED) and checkpoint.contents == found.transfer.contents(
            key
        ):
            found.begun[key] = checkpoint
        else:
            yield f"{live} is paused by the restore of another backup; {removal_command(key)} removes it and no host"


async def _problem(target: ManagementCluster, found: Preflight, item: Item, reuse_shared: bool) -> str | None:
    live = found.live.get(item.ref)
    is_key = item.cluster is not None and item.ref in found.transfer.key_secrets[item.cluster]
    if item.cluster in found.begun and not is_key:
        return None
    if item.cluster and item.cluster in found.running:
        # What controllers make comes and goes in a running cluster, which is no less the same one for that.
        is_generated = bool(item.controller) or item.ref.kind == BINDING or item.saved.head.deleting
        if not is_key and (is_generated or (item.owners and not item.kind.group)):
            return None
        return (clash := await _clash(target, item, live)) and (
            f"Cluster {item.cluster} exists already, and its {item.saved.head.kind} {item.ref.key.name} {clash}; "
            f"to replace it, first run {removal_command(item.cluster)}"
        )
    return await _in_the_way(target, found, item, live, reuse_shared) if live else None


async def _in_the_way(
    target: ManagementCluster, found: Preflight, item: Item, live: Saved, reuse_shared: bool
) -> str | None:
    """Why the target's object cannot serve for this one. It never advises removing what a cluster there may use."""
    exists, other_owners = f"{item} exists already, and", _other_owners(found, item, live)
    if live.head.deleting:
        return f"{exists} is being deleted; wait until it is gone"
    if item.ref.kind == SECRET and any(kind == EXTENSION for kind, _ in found.transfer.uses.get(item.ref, ())):
        return None  # The target's extension has a CA of its own.
    if item.ref in found.installed:
        return None
    if sharing.is_shared(found.transfer, item, live, other_owners):
        clash = None if reuse_shared else await _clash(target, item, live)
        way_out = "make the two alike, or pass --reuse-shared to use it as it is"
        effect = classes.effect_of_another(found.transfer, item.ref, found.running)
        return clash and f"{exists} {clash}; {way_out}{f', which {effect}' if effect else ''}"
    if other_owners and not item.is_template:
        owner = f"{other_owners[0].kind} {other_owners[0].name}"
        if sharing.is_left_over(found.transfer, item, other_owners):
            return f"{exists} belongs to an earlier {owner}; remove it"
        return f"{exists} belongs to {owner}; it cannot serve both, so the cluster needs another namespace or plane"
    return (clash := await _clash(target, item, live)) and f"{exists} {clash}; remove it"


def _other_owners(found: Preflight, item: Item, live: Saved) -> list[OwnerReference]:
    """The owners of the target's object that do not come with this one."""
    ours = {
        found.live[edge.owner].head.metadata.uid
        for edge in item.owners
        if edge.owner in found.live and not sharing.is_owned_for_another_cluster(found.transfer, item, edge)
    }
    return [each for each in live.head.metadata.owner_references if each.uid not in ours]


async def _clash(target: ManagementCluster, item: Item, live: Saved | None) -> str | None:
    """How the target's object differs from this one, as the end of a sentence. None if they are alike."""
    if live is None:
        return "is missing"
    if live.head.deleting:
        return "is being deleted"
    if not (fields := await _differences(target, item, live)):
        return None
    return f"differs in {', '.join(fields[:_FIELDS_SHOWN])}{', ...' * (len(fields) > _FIELDS_SHOWN)}"
