"""What tells clusterctl that capyard is this cluster's core, bootstrap and control-plane provider.

Without it, `clusterctl init` would add upstream's controllers, and `clusterctl move` would refuse to move here.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from capyard.api.cluster import Cluster
from capyard.api.inventory import CORE_PROVIDERS, Entry, entry_manifest
from capyard.install import home_namespace, stored_crds
from capyard.kube import deep_json
from capyard.kube.api import Api, Conflict, KubeError, NotFound, Query
from capyard.kube.core import Node
from capyard.kube.informer import Informer
from capyard.kube.objects import Json, Key, Kind, Resource
from capyard.kube.paths import collection_path
from capyard.kube.store import Store

log = logging.getLogger(__name__)

PROVIDER = Entry.KIND
_CRD_NAME = f"{PROVIDER.plural}.{PROVIDER.group}"
_RELEASE = "v1.14.0"
"""The upstream release whose API is served."""
_ANY_PATCH = "v1.14.999"
"""Above every patch release, all of which have the same API."""
_RETRY_SECONDS = 5


def crd() -> Json:
    """clusterctl's own CRD for the inventory, with only the fields that it needs."""
    fields = {name: {"type": "string"} for name in ("providerName", "type", "version", "watchedNamespace")}
    schema = {
        "type": "object",
        "description": "A provider that clusterctl counts as installed.",
        "properties": fields,
    }
    return {
        "apiVersion": stored_crds.CRD.api_version,
        "kind": stored_crds.CRD.kind,
        "metadata": {"name": _CRD_NAME},
        "spec": {
            "group": PROVIDER.group,
            "names": {"kind": PROVIDER.kind, "plural": PROVIDER.plural},
            "scope": "Namespaced",
            "versions": [
                {"name": PROVIDER.version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }


def missing_crds(existing: Mapping[str, object]) -> list[Json]:
    """The inventory's CRD, unless the cluster has one. One that clusterctl has put there stays as it is."""
    return [] if _CRD_NAME in existing else [crd()]


def version_to_show(*, has_clusters: bool, has_nodes: bool) -> str:
    """No single version suits all of clusterctl's commands.

    `move` needs the target's version to be at least the source's, so a plane with nothing to move away shows a high
    one. But `init` and `upgrade` download files of that release, so a cluster that can run Pods shows a real one.
    """
    return _RELEASE if has_clusters or has_nodes else _ANY_PATCH


async def keep_recorded(api: Api, tasks: asyncio.TaskGroup) -> None:
    """Records the entries, and starts a task that updates them when the first Cluster comes or the last one goes."""
    if not await stored_crds.is_served(api, PROVIDER):
        return
    has_nodes = await _has_any(api, Node.KIND)
    version = version_to_show(has_clusters=await _has_any(api, Cluster.KIND), has_nodes=has_nodes)
    await _record(api, version)
    if not has_nodes:
        tasks.create_task(_follow_clusters(api, version))


async def remove(api: Api) -> None:
    """Deletes capyard's own entries, so that `clusterctl init` installs upstream's providers again."""
    for provider in CORE_PROVIDERS:
        with suppress(NotFound):
            await api.delete(PROVIDER, Key(home_namespace.NAME, str(provider)))


async def _has_any(api: Api, kind: Kind) -> bool:
    page = await api.request("GET", f"{collection_path(kind, '')}?limit=1")
    return bool(deep_json.decode(page)["items"])


async def _follow_clusters(api: Api, recorded: str) -> None:
    changed = asyncio.Event()
    clusters = Store[Resource](lambda old, new: None if old and new else changed.set())
    query = Query(Cluster.KIND, metadata_only=True)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(
            Informer(api, query, Resource, clusters, lambda error: None if error else changed.set()).run()
        )
        while await changed.wait():
            changed.clear()
            try:
                if (version := version_to_show(has_clusters=any(clusters), has_nodes=False)) != recorded:
                    await _record(api, version)
                    recorded = version
            except KubeError as error:
                log.warning("Cannot update clusterctl's inventory: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
                changed.set()


async def _record(api: Api, version: str) -> None:
    """clusterctl refuses a provider that is listed twice, so an entry in any namespace will do.

    A version that the operator has put into an entry stays.
    """
    listed = {each.name: each for each in (await api.list(Query(PROVIDER))).decode(Entry)}
    for provider in CORE_PROVIDERS:
        if (entry := listed.get(str(provider))) is None:
            with suppress(Conflict):
                body = entry_manifest(provider, home_namespace.NAME, version)
                await api.create(PROVIDER, body, manager=stored_crds.MANAGER)
        elif entry.namespace == home_namespace.NAME and entry.version in {_RELEASE, _ANY_PATCH} - {version}:
            await api.patch(PROVIDER, entry.key, {"version": version}, manager=stored_crds.MANAGER)
