"""Writes checked manifests, in an order in which each finds what it needs."""

import asyncio
from collections.abc import Callable, Sequence

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.rollout_policy import RolloutPolicy
from capyard.commands.apply.changes import Change
from capyard.commands.apply.requests import dry_run, replace_leftovers, server_side_apply
from capyard.errors import Failure
from capyard.kube import decoding
from capyard.kube.api import ApiError, KubeError, Query
from capyard.kube.client import Client
from capyard.kube.objects import Key, Kind
from capyard.manifests import references, refusals
from capyard.manifests.leftovers import MANAGER
from capyard.manifests.reading import Rejected
from capyard.query.catalog import Catalog, each

_ESTABLISH_SECONDS = 60


async def write(client: Client, changes: Sequence[Change], written: Callable[[Change], None]) -> None:
    """Applies the changes stage by stage, and calls `written` after each object.

    Raises Failure if a write fails, and Rejected if an object fails the check that had to wait for its CRD.
    """
    by_manifest = {change.manifest: change for change in changes}
    unchecked = [change for change in changes if change.deferred]
    done: list[Change] = []

    async def write_one(change: Change) -> None:
        if change.needs_write:
            try:
                await _write(client, change)
            except KubeError as error:
                refused = isinstance(error, ApiError) and refusals.problems(change.manifest, error)[0]
                raise Failure(
                    f"{refused or f'{change.manifest}: {error}'}\n"
                    f"{len(done)} of {len(changes)} objects were applied before that. It is safe to apply again."
                ) from None
        done.append(change)
        written(change)

    for stage in references.stages(by_manifest):
        await each((by_manifest[manifest] for manifest in stage), write_one)
        if policies := [each.key for each in stage if each.group_kind == RolloutPolicy.KIND.group_kind]:
            await _until_in_force(client, policies)
        if unchecked:
            await each({change.kind for change in unchecked}, lambda kind: _until_served(client, kind))
            catalog = Catalog(client)
            found = await each(unchecked, lambda change: dry_run(client, catalog, change))  # noqa: B023
            if problems := [problem for problems in found for problem in problems]:
                raise Rejected(problems, "Only the input's CRDs and Namespaces were applied.")
            unchecked = []


async def _write(client: Client, change: Change) -> None:
    written = change.marked(change.applied_with) if change.applied_with else change
    if change.replaces_leftovers:
        await replace_leftovers(client, written)
    await server_side_apply(client, written)
    if change.applied_with:
        removal = {"metadata": {"annotations": {keys.APPLIED_WITH: None}}}
        await client.patch(change.kind, change.manifest.key, removal, manager=MANAGER)


async def _until_served(client: Client, kind: Kind) -> None:
    """Polls until a new CRD's kind is served. Discovery cannot be watched, and lags behind `Established`."""
    for _ in range(_ESTABLISH_SECONDS * 10):
        if kind in await client.kinds(kind.api_version):
            return
        await asyncio.sleep(0.1)
    raise Failure(
        f"The server does not serve {kind.kind} {_ESTABLISH_SECONDS} s after its CRD was applied. "
        f"See `capyard kubectl -- describe crd {kind.plural}.{kind.group}`."
    )


async def _until_in_force(client: Client, names: Sequence[Key]) -> None:
    """Waits until each selected Cluster has a Release, so that the rest of the input waits for its turn."""
    policies = [decoding.stored(await client.get(RolloutPolicy.KIND, name), RolloutPolicy) for name in names]
    for _ in range(_ESTABLISH_SECONDS * 4):
        clusters = (await client.list(Query(Cluster.KIND))).decode(Cluster)
        late = [each for each in clusters if _lacks_release(each) and any(one.selects(each) for one in policies)]
        if not late:
            return
        await asyncio.sleep(0.25)
    raise Failure(
        f"Cluster {late[0].key} has no Release {_ESTABLISH_SECONDS} s after its RolloutPolicy was applied, so the rest "
        "of the input was not applied. Check that capyard's controllers run. It is safe to apply again."
    )


def _lacks_release(cluster: Cluster) -> bool:
    is_held = conditions.is_true(cluster.status.conditions, conditions.HELD)
    return keys.HAS_RELEASE not in cluster.annotations and not cluster.deleting and not is_held
