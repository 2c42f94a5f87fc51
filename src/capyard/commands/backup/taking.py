"""Takes a backup: waits for a consistent moment, says what is missing, and checks that the archive reads back."""

import asyncio
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from capyard.api.machine import is_control_plane
from capyard.api.machineset import MachineSet
from capyard.errors import BadInput, Failure
from capyard.kube.api import Api
from capyard.kube.objects import dig
from capyard.ownership.links import CLUSTER, MACHINE, SECRET, Ref, ref_of_owner
from capyard.snapshot import archive, encryption, live, load
from capyard.snapshot.builder import SnapshotBuilder
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.object_graph import ObjectGraph
from capyard.snapshot.scope import Scope, is_about_clusters

_PAUSE_SECONDS = 0.5
_GAP_SECONDS = 2
_LONGEST_WAIT_SECONDS = 15


class Gap(NamedTuple):
    """Something that an object needs, and the snapshot lacks."""

    missing: Ref
    holder: Ref
    need: str
    """What the missing object is to the holder."""
    harmless: bool = False
    """The holder is being deleted, so a restore would not miss it."""


@dataclass(frozen=True, slots=True)
class Backup:
    """An archive in memory, with what the user is told about it."""

    data: bytes
    taken: datetime
    clusters: int
    objects: int
    warnings: Sequence[str]
    restorable: Sequence[str] = ()
    """The UIDs of its Clusters. Empty if the user was refused something that they need."""


async def make(api: Api, scope: Scope, origin: str, recipients: Sequence[encryption.Recipient] = ()) -> Backup:
    """Reads the scope from the server and packs it, encrypted if there are recipients. Raises Failure."""
    snapshot, found = await _settled_snapshot(api, scope, origin)
    if scope.namespace and not any(saved.head.namespace == scope.namespace for saved in snapshot.objects):
        raise Failure(f"There is nothing to back up in {scope} of {origin}. Choose another with -n, or all with -A.")
    data = archive.pack(snapshot, str(scope))
    try:
        load.read(io.BytesIO(data), SnapshotBuilder("the archive", lean=True))
    except BadInput as error:
        raise Failure(
            f"No backup was written, as it could not be read back: {error} Choose less with -n or --cluster."
        ) from None
    clusters = [saved.head for saved in snapshot.objects if saved.ref.kind == CLUSTER]
    return Backup(
        encryption.encrypt(data, recipients) if recipients else data,
        snapshot.taken or datetime.now(UTC),
        len(clusters),
        len(snapshot.objects),
        [*([] if clusters else [f"there is no Cluster in {scope}"]), *_warnings(snapshot, found)],
        [] if snapshot.unread else [cluster.metadata.uid for cluster in clusters],
    )


async def _settled_snapshot(api: Api, scope: Scope, origin: str) -> tuple[Snapshot, set[Gap]]:
    """Takes snapshots until one has no new gaps, or time runs out. Returns the last one with its gaps.

    A snapshot from the middle of an apply or a deletion has gaps that soon close. A gap that lasts is the cluster's
    true state.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + _LONGEST_WAIT_SECONDS
    since: dict[Gap, float] = {}
    while True:
        now = clock()
        snapshot = await live.take(api, scope, origin)
        since = {gap: since.get(gap, now) for gap in gaps(snapshot)}
        if now > deadline or all(now - first >= _seconds_to_wait(gap) for gap, first in since.items()):
            return snapshot, set(since)
        del snapshot  # A large fleet's snapshot must not be in memory twice.
        await asyncio.sleep(_PAUSE_SECONDS)


def _seconds_to_wait(gap: Gap) -> float:
    """How long a gap may take to close. A deleted Machine's Secret waits for a busy garbage collector."""
    return _LONGEST_WAIT_SECONDS if gap.holder.kind == SECRET else _GAP_SECONDS


def gaps(snapshot: Snapshot) -> Iterator[Gap]:
    """Finds the referenced objects, owners, Clusters and key Secrets that a snapshot lacks."""
    graph = ObjectGraph(snapshot)
    for holder, link in graph.absent(snapshot.objects):
        # An old revision's templates are often deleted.
        if holder.ref.kind != MachineSet.KIND.group_kind or dig(holder.spec(), "replicas") != 0:
            yield Gap(link.target, holder.ref, ".".join(link.path), holder.head.deleting)
    for saved in snapshot.objects:
        yield from _missing_owners(graph, saved)
        cluster_key = graph.homes.get(saved.ref)
        if (
            cluster_key
            and (cluster := Ref(CLUSTER, cluster_key)) not in graph.objects
            and saved.ref.kind.group == CLUSTER.group
        ):
            yield Gap(cluster, saved.ref, "spec.clusterName", saved.head.deleting)
        elif cluster_key and _was_bootstrapped_with_keys(saved):
            for secret in graph.key_secrets(graph.objects[cluster]):
                if secret not in graph.objects:
                    yield Gap(secret, cluster, "key", graph.objects[cluster].head.deleting)


def _missing_owners(graph: ObjectGraph, saved: Saved) -> Iterator[Gap]:
    """The gaps of an object with no live owner. One is enough, since the others may be out of scope."""
    stated = saved.head.metadata.owner_references
    if not any((owner := graph.owner(saved, each)) and owner.head.metadata.uid == each.uid for each in stated):
        for each in stated:
            if is_about_clusters(each.group_kind.group):
                yield Gap(ref_of_owner(saved.head, each), saved.ref, "owner", saved.head.deleting)


def _was_bootstrapped_with_keys(saved: Saved) -> bool:
    if saved.ref.kind != MACHINE or not is_control_plane(saved.head):
        return False
    return any(link.target.kind == SECRET for link in saved.links)


def _warnings(snapshot: Snapshot, found: set[Gap]) -> Iterator[str]:
    for ref in sorted(snapshot.unread):
        yield f"{ref} is not in the backup: you may not read it"
    by_missing: dict[Ref, list[Gap]] = {}
    for gap in sorted(gap for gap in found if not gap.harmless):
        by_missing.setdefault(gap.missing, []).append(gap)
    for missing, (first, *rest) in by_missing.items():
        others = f", and needed by {len(rest)} more" if rest else ""
        yield f"{missing} is missing, so it is not in the backup; it is the {first.need} of {first.holder}{others}"
