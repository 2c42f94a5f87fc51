"""What `apply` would store. A server answers that in a dry run; for a backup, the simulator's server does."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from capyard.api.admission.defaults import default
from capyard.api.conversion import to_current
from capyard.commands import apply
from capyard.commands.plan import initial_state, loading, proposal
from capyard.commands.plan.initial_state import Edit
from capyard.commands.plan.proposal import Proposal
from capyard.kube.client import Client
from capyard.kube.kubeconfig import Config
from capyard.manifests.reading import Manifest
from capyard.manifests.references import NAMESPACE
from capyard.ownership.links import CLUSTER
from capyard.simulator.world import World
from capyard.snapshot.model import Snapshot


def edit(change: apply.Change) -> Edit:
    """Converts one result of the dry run to the current API version."""
    old = to_current(change.live).obj if change.live else None
    # There is no result where the namespace or the kind comes with the same input.
    new = to_current(change.result).obj if change.result else default(to_current(change.manifest.body).obj).object
    return Edit(change.manifest, old, new, has_effect=change.outcome != "unchanged")


async def against_backup(
    snapshot: Snapshot, manifests: Sequence[Manifest], base: Sequence[Manifest] | None, namespace: str | None
) -> Proposal:
    """Checks the manifests against a backup's objects, on the virtual loop. Raises Rejected."""
    world, objects = World(random.Random(0)), initial_state.current(snapshot.objects)
    namespaces = {ref.key.namespace for ref in objects if ref.kind == CLUSTER}
    fallback = namespace or (namespaces.pop() if len(namespaces) == 1 else "default")
    # A backup says nothing of the kinds and namespaces that it has no objects of, so they are taken to exist.
    placed = [each.in_namespace(each.key.namespace or fallback) for each in manifests]
    loading.define(world.server, snapshot.definitions, [*objects.values(), *(each.body for each in placed)])
    declared = {each.key.name for each in manifests if each.group_kind == NAMESPACE}
    for name in sorted({each.key.namespace for each in placed} - declared):
        world.server.load({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for saved in snapshot.namespaces.values():
        world.server.load(saved.body())
    for _, obj in loading.linked(objects):
        world.server.load(obj)
    warnings: list[str] = []
    client = loading.OfflineClient(world.server, "admin", warnings.append)
    client.config = Config(server=snapshot.origin, namespace=fallback)
    found = await proposal.of_manifests(cast(Client, client), manifests, base, namespace, {})
    return replace(found, warnings=[*found.warnings, *proposal.admission_notices(warnings)])
