"""Reads what a review needs from the API server, live, since a cache could lag behind the write before."""

from collections.abc import Mapping
from typing import TypeVar

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.api.rollout_policy import TOPOLOGY, Release
from capyard.kube import decoding
from capyard.kube.api import Api, NotFound, Query
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Key, Kind, Resource, Unstructured
from capyard.topology.admission.upgrades import Parts

R = TypeVar("R", bound=Resource)


class Reader:
    """`coming` are classes that are about to be written, and that stand in for the stored ones."""

    def __init__(self, api: Api, coming: Mapping[Key, ClusterClass] = {}) -> None:
        self._api, self._coming = api, coming

    async def cluster_class(self, key: Key) -> ClusterClass | None:
        return self._coming.get(key) or await self._get(ClusterClass, ClusterClass.KIND, key)

    async def clusters_of(self, class_key: Key) -> list[Cluster]:
        """The Clusters of a class, in any namespace."""
        return [each for each in await self._list(Cluster) if each.class_key == class_key]

    async def released_version(self, cluster: Cluster) -> str:
        """The version that a RolloutPolicy has last released for the topology. Empty if there is no policy."""
        release = (
            await self._get(Release, Release.KIND, cluster.key) if keys.HAS_RELEASE in cluster.annotations else None
        )
        return release.version_of(TOPOLOGY) if release else ""

    async def parts_of(self, cluster: Cluster) -> Parts:
        namespace, its = cluster.namespace, f"{keys.CLUSTER_NAME}={cluster.name}"
        deployments = await self._list(MachineDeployment, namespace, f"{its},{keys.TOPOLOGY_OWNED}")
        pools = await self._list(MachinePool, namespace, f"{its},{keys.TOPOLOGY_OWNED}")
        machines = await self._list(Machine, namespace, its)
        return Parts(await self._control_plane(cluster), [*deployments, *pools], machines)

    async def _control_plane(self, cluster: Cluster) -> contract.ProviderObject | None:
        if (ref := cluster.spec.control_plane_ref) is None:
            return None
        name = Key("", f"{ref.kind.lower()}s.{ref.api_group}")  # The contract prescribes the CRD's name.
        crd = await self._get(CustomResourceDefinition, CustomResourceDefinition.KIND, name)
        if (served := contract.provider_kind(crd) if crd else None) is None:
            return None
        obj = await self._get(Unstructured, served.kind, Key(cluster.namespace, ref.name))
        return contract.ProviderObject(obj, served.kind, served.contract) if obj else None

    async def _get(self, model: type[R], kind: Kind, key: Key) -> R | None:
        try:
            return decoding.stored(await self._api.get(kind, key), model)
        except NotFound:
            return None

    async def _list(self, model: type[R], namespace: str = "", labels: str = "") -> list[R]:
        return (await self._api.list(Query(model.KIND, namespace, labels))).decode(model)
