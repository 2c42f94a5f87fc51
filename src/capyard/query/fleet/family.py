"""A Cluster with the objects that say how it is doing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from capyard.api import keys, summaries
from capyard.api.common import Condition
from capyard.api.conditions import TRUE
from capyard.kube.objects import Key, Resource, dig, group_of
from capyard.query import object_status

_CORE_GROUP = "cluster.x-k8s.io"


@dataclass(frozen=True)
class Family:
    """The objects may be typed or unstructured. For a Cluster that `speaks_for_itself`, the others may be left out."""

    cluster: Resource
    control_plane: Resource | None = None
    workers: Sequence[Resource] = ()
    """Its MachineDeployments and MachinePools, and the MachineSets that belong to no deployment."""
    machines: Sequence[Resource] = ()

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """The Cluster's own, by type."""
        return object_status.by_type(self.cluster)

    @property
    def parents(self) -> list[Resource]:
        """Everything that makes Machines, the control plane first."""
        return [*filter(None, [self.control_plane]), *self.workers]

    @property
    def is_initialized(self) -> bool:
        return dig(self.cluster, "status", "initialization", "controlPlaneInitialized") is True

    def has(self, type_: str, status: str = TRUE) -> Condition | None:
        """The Cluster's condition of this type, if it has that status."""
        condition = self.conditions.get(type_)
        return condition if condition and condition.status == status else None

    @property
    def lacks_expiry(self) -> bool:
        """Whether it has certificates, and its Cluster does not say when they expire, as under upstream."""
        return self.is_initialized and summaries.EXPIRY not in self.conditions

    @cached_property
    def speaks_for_itself(self) -> bool:
        """Whether the Cluster says that all is well, in a status that would tell of a paused or failing part."""
        is_well = all(object_status.is_well(each) for each in self.conditions.values())
        return is_well and summaries.PARTS in self.conditions and object_status.is_current(self.cluster)


def families(clusters: Iterable[Resource], parts: Iterable[Resource]) -> list[Family]:
    """Sorts control planes, workers' parents and Machines of any clusters into the families of these."""
    control_planes: dict[tuple[str, Key], Resource] = {}
    workers: dict[Key, list[Resource]] = {}
    machines: dict[Key, list[Resource]] = {}
    for part in sorted(parts, key=lambda each: each.key):
        if group_of(part.api_version) != _CORE_GROUP:
            control_planes[part.kind, part.key] = part
        elif part.kind == "Machine":
            machines.setdefault(cluster_of(part), []).append(part)
        elif part.kind != "MachineSet" or part.controller is None:
            workers.setdefault(cluster_of(part), []).append(part)

    def family(cluster: Resource) -> Family:
        ref = dig(cluster, "spec", "controlPlaneRef")
        control_plane = control_planes.get((dig(ref, "kind"), Key(cluster.namespace, dig(ref, "name"))))
        return Family(cluster, control_plane, workers.get(cluster.key, ()), machines.get(cluster.key, ()))

    return [family(cluster) for cluster in clusters]


def cluster_of(part: Resource) -> Key:
    """The Cluster that one of its parts belongs to."""
    is_core = group_of(part.api_version) == _CORE_GROUP
    return Key(part.namespace, dig(part, "spec", "clusterName") if is_core else part.labels.get(keys.CLUSTER_NAME, ""))
