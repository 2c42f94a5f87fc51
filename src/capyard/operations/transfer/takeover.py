"""Working with capyard's own controllers, which hold a cluster that arrives until it is whole and unmanaged."""

import asyncio
from collections.abc import Callable, Collection

import msgspec

from capyard.api import conditions, contract
from capyard.api.cluster import Cluster
from capyard.kube import decoding
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Json, Key, Resource
from capyard.operations import stored_crds
from capyard.operations.catalog import each
from capyard.operations.snapshots.model import Saved
from capyard.operations.transfer.destination import Destination
from capyard.ownership import custody
from capyard.ownership.custody import Custody

_SECONDS, _POLL_SECONDS = 15, 0.25


async def is_capyards(server: Destination) -> bool:
    definition = await server.catalog.definition(Cluster.KIND)
    return definition is not None and stored_crds.is_ours(msgspec.convert(definition, CustomResourceDefinition))


async def telling(server: Destination, cluster: Resource, patch: Json, found: Custody | None) -> Json:
    """Adds to a Cluster's merge patch what came of asking for another manager.

    Silence spares the controllers the question. An answer keeps any deletion here from destroying the other's hosts.
    """
    if found is None or not await is_capyards(server):
        return patch
    annotations = patch["metadata"]["annotations"] | custody.annotation(cluster, found)
    return patch | {"metadata": patch["metadata"] | {"annotations": annotations}}


async def wait(server: Destination, clusters: Collection[Key], warn: Callable[[str], None]) -> None:
    """Until the controllers manage these clusters. Says why of each that they do not, soon."""
    if not clusters or not await is_capyards(server):
        return
    deadline = asyncio.get_running_loop().time() + _SECONDS
    while True:
        listed = await each({key.namespace for key in clusters}, server.clusters)
        present = {key: saved for found in listed for key, saved in found.items()}
        waiting = [why for key in clusters if key in present and (why := _why_not_managed(present[key]))]
        if not waiting or asyncio.get_running_loop().time() >= deadline:
            break
        await asyncio.sleep(_POLL_SECONDS)
    for why in waiting:
        warn(why)


def _why_not_managed(saved: Saved) -> str:
    cluster = decoding.stored(saved.raw, Cluster)
    if contract.paused(cluster, cluster).status == conditions.TRUE:
        return ""
    held = conditions.find(cluster.status.conditions, conditions.HELD)
    if held is None or held.observed_generation != cluster.metadata.generation:
        return f"No controller has taken up {cluster} yet. Is capyard running there?"
    return held.message if held.status == conditions.TRUE else ""
