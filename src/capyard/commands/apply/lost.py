"""Objects that `apply` wrote for a cluster earlier, and that the input no longer has. `apply` deletes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from capyard.commands.apply.changes import Change
from capyard.kube.api import Forbidden
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import dig
from capyard.manifests.leftovers import MANAGER
from capyard.ownership.links import CLUSTER, Ref
from capyard.snapshot import live, scope
from capyard.snapshot.model import Saved, Snapshot

ADVICE = "`capyard apply` wrote it earlier, and the input no longer has it. It stays until you delete it"


def among(snapshot: Snapshot, changes: Sequence[Change]) -> Iterator[Ref]:
    """Looks only at the clusters whose Cluster is in the input. Any other input is not meant to be complete."""
    given = {change.ref for change in changes}
    if not _existing_clusters(changes):
        return
    for members in scope.clusters(snapshot).values():
        if members.cluster.ref in given:
            yield from (saved.ref for saved in members.own if saved.ref not in given and _was_applied(saved))


async def on_server(config: Config, changes: Sequence[Change]) -> list[Ref]:
    """Empty for a user who may not list the clusters' objects."""
    namespaces = {ref.key.namespace for ref in _existing_clusters(changes)}
    if namespaces:
        with suppress(Forbidden):
            async with live.reader(config) as api:
                return list(among(await live.take_namespaces(api, namespaces), changes))
    return []


def _existing_clusters(changes: Sequence[Change]) -> list[Ref]:
    return [change.ref for change in changes if change.ref.kind == CLUSTER and change.live]


def _was_applied(saved: Saved) -> bool:
    if saved.head.deleting or MANAGER.encode() not in saved.raw:
        return False
    return any(entry.get("manager") == MANAGER for entry in dig(saved.body(), "metadata", "managedFields") or ())
