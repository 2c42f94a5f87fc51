"""Finds the objects that a command names, with kubectl's spellings, and their clusters."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

import msgspec

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.contract import CONTRACTS, Missing, ProviderKind, ProviderObject
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.errors import BadInput, Failure
from capyard.kube import decoding, deep_json
from capyard.kube.api import NotFound, Query
from capyard.kube.client import Client
from capyard.kube.objects import GroupKind, Json, Key, Kind, Resource, Unstructured, dig
from capyard.lifecycle.upgrade_steps import Parts
from capyard.ownership.links import CLUSTER, CORE_GROUP
from capyard.query import lookup
from capyard.query.catalog import Catalog, each

_CORE = {"cl": Cluster.KIND, "md": MachineDeployment.KIND, "mp": MachinePool.KIND}
_CONTROL_PLANES = f"controlplane.{CORE_GROUP}"


class Selection(NamedTuple):
    words: Sequence[str]
    """`KIND/NAME...`, or `KIND NAME...`, or only `KIND`."""
    namespace: str
    """Empty for all."""
    labels: str = ""

    @property
    def is_everything(self) -> bool:
        return len(self.words) == 1 and "/" not in self.words[0] and not self.labels


class Subject(NamedTuple):
    """A Cluster, control plane, MachineDeployment or MachinePool, with its Cluster."""

    part: ProviderObject
    cluster: ProviderObject

    @property
    def is_cluster(self) -> bool:
        return self.part.obj.group_kind == CLUSTER

    @property
    def is_control_plane(self) -> bool:
        return self.part.obj.group_kind.group != CORE_GROUP

    @property
    def is_from_topology(self) -> bool:
        """Whether the Cluster's topology made it, and would put back what it sets."""
        has_topology = dig(self.cluster.obj, "spec", "topology") is not None
        return has_topology and not self.is_cluster and keys.TOPOLOGY_OWNED in self.part.obj.labels

    def __str__(self) -> str:
        return str(self.part.obj)


class Finder:
    """Reads a server for one command. Each list is made once, so a fleet costs no more requests than a cluster."""

    def __init__(self, client: Client) -> None:
        self.client, self.catalog = client, Catalog(client)

    async def subjects(self, selection: Selection) -> list[Subject]:
        """Raises BadInput for words that cannot be read, and Failure if they name nothing."""
        named = _named(selection.words)
        if any(name for _, name in named) and (selection.labels or not selection.namespace):
            raise BadInput("A name cannot go with -l or -A. Name the namespace with -n.")
        found: dict[lookup.Address, ProviderObject] = {}
        for word, name in named:
            kind = await self._kind(word)
            query = Query(kind.kind, selection.namespace, selection.labels)
            objects = [await self._get(query, name)] if name else await lookup.listed(self.client, query)
            found |= {(obj.group_kind, obj.key): ProviderObject(obj, *kind) for obj in objects}
        if not found:
            where = f"namespace {selection.namespace}" if selection.namespace else "any namespace"
            raise Failure(f"There is no {kind.kind.kind}{' with those labels' * bool(selection.labels)} in {where}.")
        return await each(found.values(), self._with_cluster)

    async def parts(self, cluster: ProviderObject) -> Parts:
        obj, control_plane = cluster.obj, None
        if address := lookup.reference(obj, "spec", "controlPlaneRef"):
            kind = await lookup.provider_kind(self.catalog, address[0])
            if not isinstance(kind, Missing):
                listed = await self._listed(kind.kind, obj.namespace)
                control_plane = next((ProviderObject(x, *kind) for x in listed if x.key == address[1]), None)
        workers = [
            ProviderObject(worker, kind, CONTRACTS[0])
            for kind in (MachineDeployment.KIND, MachinePool.KIND)
            for worker in await self._of_cluster(kind, obj)
            if not worker.deleting
        ]
        return Parts(cluster, control_plane, workers, await self._of_cluster(Machine.KIND, obj))

    async def members(self, subject: Subject) -> list[Subject]:
        """A Cluster's control plane and workers. Any other subject is its own only member."""
        if not subject.is_cluster:
            return [subject]
        return [Subject(part, subject.cluster) for part in (await self.parts(subject.cluster)).parents]

    async def find(self, kind: GroupKind, key: Key) -> Json | None:
        """Any object, at the version that controllers read. None if it does not exist."""
        served = await lookup.provider_kind(self.catalog, kind)
        try:
            return None if isinstance(served, Missing) else deep_json.decode(await self.client.get(served.kind, key))
        except NotFound:
            return None

    async def cluster(self, key: Key) -> ProviderObject:
        found = await self.catalog.once(("cluster", key), lambda: lookup.cluster(self.client, key))
        return ProviderObject(found, Cluster.KIND, CONTRACTS[0])

    async def _with_cluster(self, part: ProviderObject) -> Subject:
        if part.obj.group_kind == CLUSTER:
            return Subject(part, part)
        if not (name := contract.cluster_name(part.obj)):
            raise Failure(f"{part.obj} belongs to no Cluster.")
        return Subject(part, await self.cluster(Key(part.obj.namespace, name)))

    async def _of_cluster(self, kind: Kind, cluster: Resource) -> list[Unstructured]:
        return [
            obj for obj in await self._listed(kind, cluster.namespace) if contract.cluster_name(obj) == cluster.name
        ]

    async def _listed(self, kind: Kind, namespace: str) -> list[Unstructured]:
        async def ask() -> list[Unstructured]:
            try:
                return await lookup.listed(self.client, Query(kind, namespace))
            except NotFound:
                return []

        return await self.catalog.once((kind, namespace), ask)

    async def _get(self, query: Query, name: str) -> Resource:
        key = Key(query.namespace, name)
        if query.kind == Cluster.KIND:
            return (await self.cluster(key)).obj
        try:
            return decoding.stored(await self.client.get(query.kind, key), Unstructured)
        except NotFound:
            close = get_close_matches(name, [obj.name for obj in await self._listed(query.kind, key.namespace)], 10, 0)
        others = f" There {'are' if close[1:] else 'is'}: {', '.join(close)}." if close else ""
        raise Failure(f"There is no {query.kind.kind} {name} in namespace {key.namespace}.{others}")

    async def _kind(self, word: str) -> ProviderKind:
        await lookup.require_clusters(self.client)
        name, _, rest = word.lower().partition(".")
        for short, kind in _CORE.items():
            if name in (short, kind.kind.lower(), kind.plural) and rest in (
                "",
                CORE_GROUP,
                f"{kind.version}.{CORE_GROUP}",
            ):
                return ProviderKind(kind, CONTRACTS[0])
        groups = await self.catalog.groups()
        group = next((each for each in (rest, rest.partition(".")[2]) if each and each in groups), _CONTROL_PLANES)
        for api_version in groups.get(group, ()):
            for served in msgspec.json.decode(await self.client.request("GET", f"/apis/{api_version}"))["resources"]:
                spellings = (served["name"], served["kind"].lower(), *served.get("shortNames", ()))
                is_control_plane = "ControlPlane" in served["kind"] or group == _CONTROL_PLANES
                if name in spellings and is_control_plane and not served["kind"].endswith("Template"):
                    found = await lookup.provider_kind(self.catalog, GroupKind(group, served["kind"]))
                    if not isinstance(found, Missing):
                        return found
        raise BadInput(
            f"{word!r} is not a kind that this command takes. Write cluster, machinedeployment (md), machinepool (mp), "
            "or the kind of a control plane, such as kubeadmcontrolplane (kcp)."
        )


def _named(words: Sequence[str]) -> list[tuple[str, str]]:
    """Each kind with a name. The name is empty where only a kind is given."""
    if words and all(word.count("/") == 1 and all(word.split("/")) for word in words):
        return [(kind, name) for kind, _, name in (word.partition("/") for word in words)]
    if not words or not all(words) or any("/" in word for word in words):
        raise BadInput("Name the objects as KIND/NAME, such as `machinedeployment/workers`, or as KIND NAME.")
    return [(words[0], name) for name in words[1:] or [""]]
