"""Deletes what a topology no longer has: dropped entries, their health checks, and templates that nothing uses."""

from collections.abc import Iterator

from capyard.api import contract
from capyard.api.cluster import Cluster
from capyard.api.contract import Missing
from capyard.api.health import MachineHealthCheck
from capyard.api.machineset import MachineSet
from capyard.controllers.topology import current
from capyard.controllers.topology.current import Current
from capyard.controllers.topology.rotation import Settled
from capyard.engine.observations import Unknown
from capyard.engine.steps import Delete, Step
from capyard.engine.view import View, watch_spec
from capyard.hold import topologies
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Key, Kind, Resource, dig
from capyard.ownership import indexes
from capyard.topology.blueprint import Piece


def dropped(view: View, cluster: Cluster, settled: Settled) -> list[Step]:
    """Health checks go first, so that none acts on the Machines that are going."""
    wanted = {group[Piece.HEALTH_CHECK].wanted.name for group in settled.items.values() if Piece.HEALTH_CHECK in group}
    checks = view.lookup(MachineHealthCheck, topologies.by_topology, cluster.key)
    found: list[Resource] = [each for each in checks if each.name not in wanted]
    for role, model in topologies.WORKERS.items():
        for each in view.lookup(model, topologies.by_topology, cluster.key):
            if (part := topologies.entry_of(each)) and part.role is role and part not in settled.items:
                found.append(each)
    return [_delete(each, "which the topology no longer has") for each in found if not each.deleting]


def unused_templates(view: View, cluster: Cluster, now: Current) -> list[Step]:
    """Call it only when nothing else is to be written, so that no template is about to be used."""
    used = {(contract.group_kind(ref), ref.name) for each in now.members.values() for ref in each.refs.values()}
    used |= view.derive(_used_by_workers, cluster.key)
    return [
        _delete(template, "which nothing uses any more")
        for template in _copies(view, cluster)
        if (template.group_kind, template.name) not in used and not template.deleting
    ]


def _used_by_workers(view: View, cluster: Key) -> frozenset[tuple[GroupKind, str]]:
    holders = (each for model in (*topologies.WORKERS.values(), MachineSet) for each in view.in_cluster(model, cluster))
    refs = (ref for each in holders for ref in current.refs_of(dig(each, "spec", "template", "spec")).values())
    return frozenset((contract.group_kind(ref), ref.name) for ref in refs)


def _copies(view: View, cluster: Cluster) -> Iterator[Resource]:
    """Of every provider, since a rebase can change their kinds. One that a class or another Cluster owns is spared."""
    for kind in view.derive(_template_kinds):
        if not isinstance(objects := view.watch(watch_spec(kind)), Unknown):
            for template in objects.lookup(topologies.by_topology, cluster.key):
                owners = template.metadata.owner_references
                others = (each for each in owners if each.uid != cluster.metadata.uid)
                if not any(each.group_kind.group == Cluster.KIND.group for each in others):
                    yield template


def _template_kinds(view: View) -> list[Kind]:
    defined = (crd.defines for crd in view.lookup(CustomResourceDefinition, indexes.by_namespace, ""))
    wanted = (each for each in defined if each.kind.endswith(("MachineTemplate", "ConfigTemplate")))
    return [found.kind for each in wanted if not isinstance(found := view.provider_kind(each), Missing)]


def _delete(obj: Resource, why: str) -> Step:
    return Delete(obj, why=f"delete {obj.kind} {obj.name}, {why}", event="TopologyDelete")
