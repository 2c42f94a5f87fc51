"""What the target has of the cargo already, and what of that is in the way. Nothing is written here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec

from capyard.kube.api import ApiError
from capyard.kube.core import Namespace
from capyard.kube.objects import Json, Key
from capyard.kube.patches import diff
from capyard.operations.catalog import each
from capyard.operations.references import CLUSTER
from capyard.operations.snapshots.links import Ref
from capyard.operations.snapshots.model import Saved
from capyard.operations.transfer import cleaning, gaps, marks
from capyard.operations.transfer.cargo import BINDING, Cargo, Item
from capyard.operations.transfer.destination import MANAGER, Destination, refuse
from capyard.operations.transfer.marks import Mark, Stage
from capyard.ownership import teardown

_FIELDS_SHOWN = 3


@dataclass
class Survey:
    cargo: Cargo
    live: dict[Ref, Saved]
    """What the target has of the cargo, and of what the cargo refers to."""
    new_namespaces: list[str]
    begun: dict[Key, Mark] = field(default_factory=dict)
    """The clusters that an earlier run left paused."""
    running: set[Key] = field(default_factory=set)
    """The clusters that the target manages already. Nothing of them is written."""
    gaps: dict[Key, list[str]] = field(default_factory=dict)
    """Why a cluster must not be unpaused."""
    warnings: list[str] = field(default_factory=list)

    @property
    def to_create(self) -> list[Item]:
        return [item for ref, item in self.cargo.items.items() if ref not in self.live and self.concerns(item)]

    @property
    def all_gaps(self) -> list[str]:
        return [line for lines in self.gaps.values() for line in lines]

    def concerns(self, item: Item) -> bool:
        return item.cluster not in self.running


async def survey(target: Destination, cargo: Cargo, *, reuse_shared: bool, moving: bool = False) -> Survey:
    """Raises BadInput with all that is in the way."""
    found = await look(target, cargo)
    problems = list(_claim_clusters(target, found, moving))
    if not problems:
        present = [item for ref, item in cargo.items.items() if item.cluster in found.running or ref in found.live]
        problems = _summed_up(
            found, present, await each(present, lambda item: _clash(target, found, item, reuse_shared))
        )
    judged = gaps.judge(cargo, found.live, found.running)
    found.gaps, found.warnings = judged.gaps, [*cargo.notes, *judged.warnings]
    if problems := problems + judged.fatal:
        refuse(problems)
    return found


async def look(target: Destination, cargo: Cargo) -> Survey:
    names = list(cargo.namespaces)
    exist = await each(names, lambda name: _has_namespace(target, name))
    new = [name for name, exists in zip(names, exist, strict=True) if not exists]
    outside = {edge.owner for item in cargo.items.values() for edge in item.owners} | gaps.needed(cargo)

    async def read(ref: Ref) -> Saved | None:
        if item := cargo.items.get(ref):
            return None if ref.key.namespace in new else await target.get(item.kind, ref.key)
        try:
            return await target.find(ref)
        except ApiError as error:
            if error.code >= 500:
                raise
            return None

    refs = sorted(outside | cargo.items.keys())
    return Survey(cargo, {ref: live for ref, live in zip(refs, await each(refs, read), strict=True) if live}, new)


async def _differences(target: Destination, item: Item, live: Saved) -> list[str]:
    """The fields that differ, but never their values. What the target's admission would fill in is no difference."""
    wanted, has = cleaning.content(item.saved.body()), cleaning.content(live.body())
    if patch := diff(has, wanted):
        try:
            result = await target.api.patch(item.kind, item.ref.key, patch, manager=MANAGER, dry_run=True)
        except ApiError as error:  # Such as for an immutable field.
            if error.code >= 500:
                raise
        else:
            patch = diff(has, cleaning.content(msgspec.json.decode(result)))
    return list(_paths(patch))


def _paths(patch: Json) -> Iterator[str]:
    for name, value in patch.items():
        yield from (f"{name}.{path}" for path in _paths(value)) if value and isinstance(value, dict) else [name]


async def _has_namespace(target: Destination, name: str) -> bool:
    try:
        return await target.get(Namespace.KIND, Key("", name)) is not None
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        return True  # A tenant's, who could not create it either.


def way_to_remove(cluster: Key) -> str:
    return f"`{teardown.keeping_hosts(cluster)}`"


def _claim_clusters(target: Destination, found: Survey, moving: bool) -> Iterator[str]:
    for key in found.cargo.clusters:
        if (live := found.live.get(Ref(CLUSTER, key))) is None:
            continue
        mark = marks.in_force(live)
        if live.head.deleting:
            yield f"{live} is being deleted on {target}; wait until it is gone"
        elif mark and mark.move and not moving:
            yield f"{live} {marks.BEING_MOVED}"
        elif mark is None:
            found.running.add(key)
        elif mark.stage in (Stage.ARRIVING, Stage.ARRIVED) and mark.contents == found.cargo.contents(key):
            found.begun[key] = mark
        else:
            yield f"{live} is paused by the restore of another backup; {way_to_remove(key)} removes it and no host"


async def _clash(target: Destination, found: Survey, item: Item, reuse_shared: bool) -> str:
    live, is_key = found.live.get(item.ref), gaps.is_key_secret(item)
    if item.cluster in found.begun and not is_key:
        return ""
    # What controllers make comes and goes in a running cluster, which is no less the same one for that.
    is_generated = bool(item.controller) or item.ref.kind == BINDING or item.saved.head.deleting
    if item.cluster in found.running and not is_key and (is_generated or (item.owners and not item.kind.group)):
        return ""
    if live is None:
        return "is missing"
    if live.head.deleting:
        return "is being deleted"
    if item.cluster and item.cluster not in found.running and not item.is_template:
        ours = {found.live[edge.owner].head.metadata.uid for edge in item.owners if edge.owner in found.live}
        if other := next((each for each in live.head.metadata.owner_references if each.uid not in ours), None):
            return f"belongs to {other.kind} {other.name}"
    if (reuse_shared and not item.cluster) or not (fields := await _differences(target, item, live)):
        return ""
    return f"differs in {', '.join(fields[:_FIELDS_SHOWN])}{', ...' * (len(fields) > _FIELDS_SHOWN)}"


def _summed_up(found: Survey, items: Collection[Item], clashes: Collection[str]) -> list[str]:
    problems = []
    for item, clash in zip(items, clashes, strict=True):
        if not clash:
            continue
        if item.cluster and item.cluster in found.running:
            problems.append(
                f"Cluster {item.cluster} exists already, and its {item.saved.head.kind} {item.ref.key.name} {clash}; "
                f"to replace it, first run {way_to_remove(item.cluster)}"
            )
        else:
            advice = "" if item.cluster or "deleted" in clash else ", or pass --reuse-shared to use it as it is"
            problems.append(f"{item} exists already, and {clash}; remove it{advice}")
    return problems
