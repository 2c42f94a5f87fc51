"""A management cluster as a restore or a move sees it: what it serves, and its objects one by one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import NoReturn

from capyard.api import conversion, pause, upgrade
from capyard.api.conversion import served
from capyard.commands import takeover
from capyard.commands.transfer import policies, transfer_set
from capyard.commands.transfer.transfer_set import TransferSet
from capyard.errors import BadInput
from capyard.kube.api import NotFound, Query
from capyard.kube.client import Client
from capyard.kube.objects import GroupKind, Json, Key, Kind, Resource, group_of
from capyard.messages import first_lines
from capyard.ownership.links import CLUSTER, OUR_KINDS, Ref
from capyard.query import providers
from capyard.query.catalog import NOT_INSTALLED, Catalog, each
from capyard.snapshot import live, provider_needs
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.scope import Scope

MANAGER = pause.TRANSFER
"""The field manager of the pauses, checkpoints and owners that a transfer adds."""

_WRITTEN = (served.CURRENT, served.OLD)
_PROBLEMS_SHOWN = 30


def refuse(problems: list[str], advice: Sequence[str] = ()) -> NoReturn:
    """Raises one BadInput that lists the problems."""
    lines = sorted(set(problems))
    if len(lines) > 1:
        lines = [f"{len(lines)} problems:", *(f"  {line}" for line in first_lines(lines, _PROBLEMS_SHOWN))]
    raise BadInput("\n".join([*lines, *advice]))


class ManagementCluster:
    """The source or the target of a transfer."""

    def __init__(self, api: Client, address: str) -> None:
        self.api, self.address, self.catalog = api, address, Catalog(api)

    def through(self, api: Client) -> "ManagementCluster":
        """The same server, reached through another client."""
        other = copy(self)
        other.api = api
        return other

    async def plane(self) -> str | None:
        """The plane's ID. None under upstream's controllers, and for a user who may not read it."""
        return await self.catalog.once("plane", lambda: takeover.plane_id(self.api))

    def __str__(self) -> str:
        return self.address

    async def kind(self, wanted: GroupKind) -> Kind | None:
        """The kind at the version that will be served the longest. None if it is not served."""
        for version in _WRITTEN if wanted in OUR_KINDS else ():
            if found := await self.catalog.exact(f"{wanted.group}/{version}", wanted.kind):
                return found
        return await self.catalog.preferred(wanted)

    async def get(self, kind: Kind, key: Key) -> Saved | None:
        with suppress(NotFound):
            return Saved.of(await self.api.get(kind, key))
        return None

    async def find(self, ref: Ref) -> Saved | None:
        """Reads an object at whichever version is served."""
        kind = await self.kind(ref.kind)
        return await self.get(kind, ref.key) if kind else None

    async def clusters(self, namespace: str) -> dict[Key, Saved]:
        """The Clusters of a namespace, or of all. Raises BadInput if Cluster API is not installed."""
        if (kind := await self.kind(CLUSTER)) is None:
            await self.catalog.refuse_workload_cluster()
            raise BadInput(f"{self} does not know Clusters: {NOT_INSTALLED}")
        found = map(Saved.of, (await self.api.list(Query(kind, namespace))).items)
        return {saved.head.key: saved for saved in found}

    async def snapshot(self, namespace: str) -> Snapshot:
        return await live.take(self.api, Scope(namespace), self.address)

    async def patch(self, obj: Resource, patch: Json) -> Saved:
        """Patches that very object, and never a later one of its name."""
        kind = await self.catalog.exact(obj.api_version, obj.kind) or await self.api.discover(obj.api_version, obj.kind)
        body = patch | {"metadata": patch["metadata"] | {"uid": obj.metadata.uid}}
        return Saved.of(await self.api.patch(kind, obj.key, body, manager=MANAGER))

    async def pack(self, snapshot: Snapshot, namespaces: Mapping[str, str] | None = None) -> TransferSet:
        """Prepares a snapshot to be written to this server. Raises BadInput unless every kind is served."""
        notes: list[str] = []
        if policies.are_in(snapshot) and await self.kind(policies.RELEASE) is None:
            snapshot, notes = policies.without_them(snapshot, str(self))
        upgrading = [saved for saved in snapshot.objects if upgrade.is_under_way(saved.head)]
        if upgrading and await self.kind(policies.RELEASE) is None:
            notes += [
                f"no controller in {self} carries on the upgrade of {each}. Run `capyard upgrade cluster` again there"
                for each in upgrading
            ]
        types = sorted({(saved.head.api_version, saved.head.kind) for saved in snapshot.objects})
        found = dict(zip(types, await each(types, lambda type_: self._takes(*type_)), strict=True))
        advice = await self._advice_on_providers(snapshot)
        if problems := [why for why in found.values() if isinstance(why, str)]:
            refuse(problems, advice)
        kinds = {type_: kind for type_, kind in found.items() if isinstance(kind, Kind)}
        versions = {kind.group_kind: kind.version for kind in kinds.values()}
        packed = transfer_set.pack(snapshot, kinds, namespaces or {}, versions.get)
        return replace(packed, notes=[*packed.notes, *notes, *advice])

    async def _advice_on_providers(self, snapshot: Snapshot) -> list[str]:
        """The commands that add the providers which the snapshot needs and this server lacks."""
        if not (wanted := provider_needs.needed(snapshot)):
            return []
        present = await self.catalog.once("providers", lambda: providers.releases(self.api))
        return [] if present is None else list(provider_needs.advice(wanted, present, str(self)))

    async def _takes(self, api_version: str, kind: str) -> Kind | str:
        """The version at which to write a saved object, or else why there is none."""
        current = conversion.old_kind({"apiVersion": api_version, "kind": kind})
        wanted = current.group_kind if current else GroupKind(group_of(api_version), kind)
        best = await self.kind(wanted)
        if best is None:
            if await self.kind(CLUSTER) is None:
                await self.catalog.refuse_workload_cluster()
                return f"{self} does not know Clusters: {NOT_INSTALLED}"
            return f"{self} has no CRD for {kind} in {wanted.group}; install its provider there"
        if wanted in OUR_KINDS and best.version in _WRITTEN:
            return best
        return await self.catalog.exact(api_version, kind) or (
            f"{kind} was saved as {api_version}, but {self} serves it as {best.version}, and only its provider can "
            "convert it; install a release of the provider that serves the saved version"
        )
