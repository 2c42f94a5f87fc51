"""Reads a management cluster as it was at one moment, without pausing or writing anything.

Every kind is listed at the same revision of the store. Where a server cannot do that, everything is read again until
two readings agree.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from capyard.api import keys
from capyard.api.inventory import CLUSTERCTL
from capyard.errors import Failure
from capyard.kube.api import Api, ApiError, Expired, Forbidden, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.core import ConfigMap, CustomResourceDefinition, Namespace, Secret
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import GroupKind, Key, Kind
from capyard.kube.selectors import field_is
from capyard.manifests.nulls import is_built_in
from capyard.manifests.references import NAMESPACE
from capyard.ownership.links import CLUSTER, Ref
from capyard.query import lookup, providers
from capyard.query.catalog import NOT_INSTALLED, Catalog, each
from capyard.snapshot.extensions import EXTENSION
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.object_graph import ObjectGraph
from capyard.snapshot.scope import MOVE_LABELS, Scope, is_about_clusters, provider_groups, select

_ORIGIN = "the management cluster"
_READINGS = 6
_PLAIN = (Secret.KIND, ConfigMap.KIND)


def reader(config: Config) -> Client:
    """A client that drops the server's warnings. Listing every kind would draw one for each deprecated kind."""
    return Client(config, on_warning=lambda _: None)


async def take_namespaces(api: Api, namespaces: Collection[str]) -> Snapshot:
    """Reads several namespaces for a preview, so not at one moment, and without what this user may not read."""
    known = await _kinds(api)
    taken = await each(sorted(namespaces), lambda name: _take(api, Scope(name), _ORIGIN, known, needs_keys=False))
    objects = {saved.ref: saved for snapshot in taken for saved in snapshot.objects}
    definitions = {kind: crd for snapshot in taken for kind, crd in snapshot.definitions.items()}
    found = {name: saved for snapshot in taken for name, saved in snapshot.namespaces.items()}
    return Snapshot(_ORIGIN, list(objects.values()), definitions, datetime.now(UTC), found)


async def take(api: Api, scope: Scope, origin: str = _ORIGIN, *, needs_keys: bool = True) -> Snapshot:
    """Reads what `select` would choose for the scope, each kind at its storage version. Raises Failure.

    Without `needs_keys`, it is no failure if this user may not list Secrets or ConfigMaps.
    """
    return await _take(api, scope, origin, await _kinds(api), needs_keys)


async def _take(api: Api, scope: Scope, origin: str, known: "_Kinds", needs_keys: bool) -> Snapshot:
    definitions, kinds, searched = known
    if CLUSTER not in kinds:
        await Catalog(api).refuse_workload_cluster()
        raise Failure(f"There are no Clusters to read in {origin}: {NOT_INSTALLED}.")
    earlier = None
    for _ in range(_READINGS):
        revision = await _revision(api, kinds[CLUSTER], scope.namespace or "default")
        reading = _Reading(api, kinds, revision, needs_keys)
        try:
            snapshot = await reading.read(Snapshot(origin, (), definitions, datetime.now(UTC)), searched, scope)
        except Expired:  # The store was compacted meanwhile.
            continue
        except lookup.NoSuchCluster:  # Only the scope's namespace was read, and the server can suggest more.
            raise await lookup.no_such_cluster(api, Key(*scope)) from None
        if reading.exact or _fingerprint(snapshot) == earlier:
            wanted = {kind.group_kind for kind in searched} | {saved.ref.kind for saved in snapshot.objects}
            kept = {kind: crd for kind, crd in definitions.items() if kind in wanted}
            return replace(snapshot, definitions=kept, providers=await providers.releases(api) or ())
        earlier = _fingerprint(snapshot)
    raise Failure(
        f"Found no consistent state of {scope} in {_READINGS} readings: {origin} could not list every kind at one "
        "revision, and the objects kept changing. Try again, or choose less with -n or --cluster."
    )


class _Kinds(NamedTuple):
    definitions: dict[GroupKind, CustomResourceDefinition]
    followed: dict[GroupKind, Kind]
    """The kinds that a reference is followed to."""
    searched: list[Kind]
    """The kinds that are listed even if nothing refers to them."""


async def _kinds(api: Api) -> _Kinds:
    """Finds the kinds from the CRDs, or from discovery if the user may not list CRDs."""

    def is_about(kind: GroupKind) -> bool:
        return is_about_clusters(kind.group) or kind == EXTENSION

    plain = {kind.group_kind: kind for kind in _PLAIN}
    try:
        listing = await api.list(Query(CustomResourceDefinition.KIND))
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        catalog = Catalog(api)
        groups = await each([group for group in await catalog.groups() if not is_built_in(group)], catalog.in_group)
        preferred = {kind.group_kind: kind for group in groups for kind in reversed(group)}
        return _Kinds({}, preferred | plain, [kind for kind in preferred.values() if is_about(kind.group_kind)])
    crds = listing.decode(CustomResourceDefinition)
    stored = {crd.defines: kind for crd in crds if (kind := _as_stored(crd))}
    providers = provider_groups(crds)

    def is_searched(crd: CustomResourceDefinition) -> bool:
        # clusterctl labels what it installs for its own sake, such as cert-manager, as its core.
        labelled = (
            not crd.labels.keys().isdisjoint((CLUSTERCTL, *MOVE_LABELS)) and f"{CLUSTERCTL}/core" not in crd.labels
        )
        return crd.defines in stored and (is_about(crd.defines) or crd.spec.group in providers or labelled)

    searched = [stored[crd.defines] for crd in crds if is_searched(crd)]
    return _Kinds({crd.defines: crd for crd in crds}, stored | plain, searched)


def _as_stored(crd: CustomResourceDefinition) -> Kind | None:
    """The kind at its storage version, which loses nothing and needs no conversion webhook, which may be down."""
    served = [version for version in crd.spec.versions if version.served]
    return crd.at(max(reversed(served), key=lambda version: version.storage).name) if served else None


async def _revision(api: Api, cluster: Kind, namespace: str) -> str:
    """The store's current revision. Empty if Secrets or ConfigMaps are in another store, whose count is its own."""
    probes = (Query(kind, namespace, fields=field_is("metadata.name", "-")) for kind in (cluster, *_PLAIN, cluster))
    versions = []
    for probe in probes:
        with suppress(Forbidden):  # The reading reports that, if it matters.
            versions.append((await api.list(probe)).resource_version)
    in_step = all(map(str.isdecimal, versions)) and versions == sorted(versions, key=int)
    return versions[-1] if versions and in_step else ""


def _fingerprint(snapshot: Snapshot) -> dict[Ref, object]:
    """What two readings must agree on. It leaves out status, which on a busy server never stands still."""
    return {
        saved.ref: (
            msgspec.structs.replace(saved.head.metadata, resource_version="", managed_fields=())
            if saved.ref.kind.group
            else saved.head.metadata.resource_version
        )
        for saved in snapshot.objects
    }


class _Reading:
    """One pass over the server. `exact` stays true while every list is at the requested revision."""

    def __init__(self, api: Api, kinds: dict[GroupKind, Kind], revision: str, needs_keys: bool) -> None:
        self.exact, self._needs_keys = bool(revision), needs_keys
        self._api, self._kinds, self._revision = api, kinds, revision
        self._found: dict[Ref, Saved] = {}
        self._asked: set[Query] = set()
        self._forbidden: set[Query] = set()

    async def read(self, empty: Snapshot, searched: list[Kind], scope: Scope) -> Snapshot:
        namespace = scope.namespace
        await self._fetch(Query(kind, namespace) for kind in searched if kind.namespaced)
        # Most of a server's Secrets are nothing to do with clusters, and some are large.
        in_use = {namespace} if namespace else {ref.key.namespace for ref in self._found}
        plain = (Query(kind, name) for kind in _PLAIN for name in sorted(in_use))
        await self._fetch(plain, optional=not self._needs_keys)
        labels = MOVE_LABELS if namespace else (*MOVE_LABELS, keys.CLUSTER_NAME)
        cluster_scoped = [Query(kind) for kind in (*searched, Namespace.KIND) if not kind.namespaced]
        await self._fetch(
            [*cluster_scoped, *(Query(kind, labels=label) for kind in _PLAIN for label in labels)], optional=True
        )
        while True:
            everything = replace(
                empty,
                objects=[self._found[ref] for ref in sorted(self._found) if ref.kind != NAMESPACE],
                namespaces={ref.key.name: saved for ref, saved in self._found.items() if ref.kind == NAMESPACE},
            )
            chosen = select(everything, scope)
            wanted = dict(self._unread_references(ObjectGraph(chosen)))
            if self._asked.issuperset(wanted.values()):
                return replace(
                    chosen, unread=frozenset(ref for ref, query in wanted.items() if query in self._forbidden)
                )
            await self._fetch(wanted.values(), optional=True)

    def _unread_references(self, graph: ObjectGraph) -> Iterator[tuple[Ref, Query]]:
        """References to what no list so far would have held."""
        for holder in graph.objects.values():
            for link in holder.links:
                kind, key = self._kinds.get(link.target.kind), link.target.key
                if kind is None or (key.namespace and graph.target(holder, link)):
                    continue
                collection = Query(kind, key.namespace if kind.namespaced else "")
                if not any(
                    query in self._asked and query not in self._forbidden for query in (collection, Query(kind))
                ):
                    yield link.target, replace(collection, fields=field_is("metadata.name", key.name))

    async def _fetch(self, queries: Iterable[Query], *, optional: bool = False) -> None:
        """Runs the queries that are new. An `optional` one may be forbidden, since it lies outside the namespace."""

        async def fetch(query: Query) -> None:
            self._asked.add(query)
            try:
                listing = await self._api.list(replace(query, at=self._revision))
            except NotFound:  # The CRD is not established yet, or has just gone.
                return
            except ApiError as error:
                if not optional or error.code != HTTPStatus.FORBIDDEN:
                    raise
                self._forbidden.add(query)
                return
            self.exact &= listing.resource_version == self._revision
            for item in listing.items:
                saved = Saved.of(item)
                if not saved.head.kind:  # Lists of built-in kinds leave the type out of their items.
                    saved = Saved.of({"apiVersion": query.kind.api_version, "kind": query.kind.kind} | saved.body())
                self._found[saved.ref] = saved

        await each([query for query in dict.fromkeys(queries) if query not in self._asked], fetch)
