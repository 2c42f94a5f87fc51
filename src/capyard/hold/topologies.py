"""Finds the objects that were made for a Cluster's topology, by their labels.

A Cluster as it is kept in Git has no references, and looks new. Its objects show that it is not: the references are
always written before anything is made.
"""

from collections.abc import Iterable
from typing import NamedTuple

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.contract import Missing
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.kube.objects import GroupKind, Key, Resource, dig, group_kind_of
from capyard.ownership import graph, indexes
from capyard.topology.blueprint import ENTRY_LABELS, Part, Role

WORKERS: dict[Role, type[MachineDeployment | MachinePool]] = {
    Role.DEPLOYMENT: MachineDeployment,
    Role.POOL: MachinePool,
}


class Unreferenced(NamedTuple):
    """A reference that a Cluster lacks, and the objects that it could be to."""

    field: str
    kind: GroupKind
    candidates: list[Resource]

    @property
    def problem(self) -> str:
        if not self.candidates:
            return f"The Cluster has no spec.{self.field}, and no {self.kind.kind} has its labels. Restore that"
        names = ", ".join(each.name for each in self.candidates)
        return f"The Cluster has no spec.{self.field}. Set it to the {self.kind.kind} that is in use, of {names}"


def lacks_references(cluster: Cluster) -> bool:
    return cluster.spec.topology is not None and not (
        cluster.spec.infrastructure_ref and cluster.spec.control_plane_ref
    )


def class_of(view: View, cluster: Cluster) -> ClusterClass | None:
    """The Cluster's class, without its status."""
    return view.spec_of(ClusterClass, key) if (key := cluster.class_key) else None


def unreferenced(view: View, cluster: Cluster, cls: ClusterClass) -> list[Unreferenced]:
    found = []
    for role in (Role.INFRASTRUCTURE, Role.CONTROL_PLANE):
        if dig(cluster.spec, f"{role}Ref") is None:
            ref = dig(cls.spec, role, "templateRef")
            kind = group_kind_of(ref.api_version, ref.kind.removesuffix("Template"))
            found.append(Unreferenced(f"{role}Ref", kind, made_for(view, cluster, kind)))
    return found


def made_for(view: View, cluster: Cluster, kind: GroupKind) -> list[Resource]:
    """The cluster's objects of one kind, less those that an earlier Cluster of its name has left to be collected."""
    if isinstance(served := view.provider_kind(kind), Missing):
        return []
    labelled = view.of_kind(served.kind).lookup(by_topology, cluster.key)
    return [each for each in labelled if not graph.is_garbage(each, cluster)]


def has_a_past(view: View, cluster: Cluster) -> bool:
    """Whether a Cluster with no references was made before: objects of its topology are here, or its API answers."""
    if cluster.spec.infrastructure_ref or cluster.spec.control_plane_ref:
        return False
    cls = class_of(view, cluster)
    templates = {group_kind_of(ref.api_version, ref.kind) for ref in cls.template_refs().values()} if cls else set()
    return (
        any(view.lookup(model, by_topology, cluster.key) for model in (*WORKERS.values(), MachineSet, Machine))
        or (cls is not None and any(each.candidates for each in unreferenced(view, cluster, cls)))
        or any(made_for(view, cluster, kind) for kind in sorted(templates))
        or not isinstance(view.workload(cluster.key), Unknown)
    )


def entries(cluster: Cluster) -> list[Part]:
    """The entries of the topology's workers."""
    workers = dig(cluster.spec, "topology", "workers")
    return [Part(role, entry.name) for role in WORKERS for entry in dig(workers, role) or ()]


def without_objects(view: View, cluster: Cluster) -> list[Part]:
    """The topology's entries that have no MachineDeployment or MachinePool."""
    return [part for part in entries(cluster) if not view.lookup(WORKERS[part.role], by_entry, (cluster.key, part))]


def by_topology(obj: Resource) -> Iterable[Key]:
    """An index of the objects that a topology has made, by their Cluster."""
    return indexes.by_cluster(obj) if keys.TOPOLOGY_OWNED in obj.labels and contract.cluster_name(obj) else ()


def by_entry(obj: Resource) -> Iterable[tuple[Key, Part]]:
    """An index of the same, by their Cluster and their entry in its topology."""
    return [(cluster, part) for cluster in by_topology(obj) if (part := entry_of(obj))]


def entry_of(obj: Resource) -> Part | None:
    return next((Part(role, obj.labels[label]) for role, label in ENTRY_LABELS.items() if label in obj.labels), None)
