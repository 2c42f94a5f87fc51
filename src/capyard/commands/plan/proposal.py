"""What a plan is about: the writes of an apply, or those of a sync from Git, which also prunes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, cast

import msgspec

from capyard.commands import apply
from capyard.commands.plan import gitops
from capyard.commands.plan.initial_state import name_of
from capyard.commands.plan.model import Notice
from capyard.guards import deletion
from capyard.guards.reading import Reader
from capyard.kube import deep_json
from capyard.kube.admission import Request
from capyard.kube.api import Api, Forbidden, Listing, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Json, Key, Kind
from capyard.manifests.reading import Manifest
from capyard.ownership.links import Ref
from capyard.query.catalog import each
from capyard.snapshot.model import Saved


class Dropped(NamedTuple):
    """An object that exists, and that the base has and the input does not."""

    ref: Ref
    mark: str | None
    """What tells the tool not to prune it."""
    objection: str | None
    """Why a guard would refuse its deletion now."""


@dataclass(frozen=True)
class Proposal:
    changes: Sequence[apply.Change]
    warnings: Sequence[Notice] = ()
    dropped: Sequence[Dropped] = ()
    is_sync: bool = False
    """Whether there is a base. The plan is then only about the clusters that differ."""
    is_complete: bool = False
    """Whether the changes are manifests, so that an object which is not among them may have been lost."""


async def of_manifests(
    client: Client,
    manifests: Sequence[Manifest],
    base: Sequence[Manifest] | None,
    namespace: str | None,
    unusable: Mapping[str, str],
) -> Proposal:
    """Checks the manifests in dry runs. Raises Rejected."""
    if base is None:
        checked = await apply.check(client, manifests, namespace, unusable)
        return Proposal(checked.changes, admission_notices(checked.warnings), is_complete=True)
    encrypted = [each for each in manifests if gitops.is_encrypted(each.body)]
    plain = [each for each in manifests if each not in encrypted]
    checked = await apply.check(client, plain, namespace, unusable, base=base, unchecked=encrypted)
    changes, warnings = [], admission_notices(checked.warnings)
    for change in checked.changes:
        if change.outcome == "unchanged" or not (mark := gitops.why_not_applied(change.manifest.body, change.live)):
            changes.append(change)
        elif change.manifest.body != change.previous:
            message = f"Flux does not apply this change, because of {mark}"
            warnings.append(Notice(code="not-synced", object=name_of(change.ref), message=message))
    return Proposal(changes, warnings, await _dropped(client, changes, checked.dropped), is_sync=True)


def admission_notices(warnings: Sequence[object]) -> list[Notice]:
    return [Notice(code="admission", message=str(warning)) for warning in warnings]


async def _dropped(
    client: Client, changes: Sequence[apply.Change], candidates: Sequence[apply.Change]
) -> list[Dropped]:
    definitions: list[CustomResourceDefinition] = []
    if candidates:
        with suppress(Forbidden):
            definitions = (await client.list(Query(CustomResourceDefinition.KIND))).decode(CustomResourceDefinition)
    applied = cast(Api, _AfterChanges(client, changes))

    async def judge(change: apply.Change) -> Dropped | None:
        key = change.manifest.key
        try:
            live: Json = deep_json.decode(await client.get(change.kind, key))
        except NotFound:
            return None
        except Forbidden:
            live = change.manifest.body
        request = Request(operation="DELETE", namespace=key.namespace, name=key.name, old_object=live)
        refusal = None
        with suppress(Forbidden):
            refusal = (await deletion.review(Reader(applied, definitions), request, plane=None, is_listed=True)).refusal
        return Dropped(change.ref, gitops.why_not_pruned(live), refusal.message if refusal else None)

    return [found for found in await each(candidates, judge) if found]


class _AfterChanges:
    """Reads a server as if the changes were made. A tool prunes last, so a guard sees, say, a protection lifted."""

    def __init__(self, api: Api, changes: Sequence[apply.Change]) -> None:
        self._api = api
        self._results = {
            (change.kind, change.manifest.key): msgspec.json.encode(change.result)
            for change in changes
            if change.outcome == "configured"
        }

    async def get(self, kind: Kind, key: Key) -> bytes:
        return self._results.get((kind, key)) or await self._api.get(kind, key)

    async def list(self, query: Query) -> Listing:
        found = await self._api.list(query)
        return found._replace(items=[self._results.get((query.kind, Saved.of(x).head.key), x) for x in found.items])
