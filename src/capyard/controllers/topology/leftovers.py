"""Deletes what a topology no longer has: dropped entries, their health checks, and templates that nothing uses."""

from collections.abc import Iterator

from capyard.api import contract, hooks, keys
from capyard.api.cluster import Cluster
from capyard.api.contract import Missing
from capyard.api.health import MachineHealthCheck
from capyard.api.machine import Machine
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
from capyard.lifecycle.in_place import updaters
from capyard.ownership import indexes
from capyard.topology.blueprint import Piece


def dropped(view: View, cluster: Cluster, settled: Settled) -> list[Step]:
    """Health checks go first, so that none acts on the Machines that are going."""
    # A Release that is older than an entry leaves it out of the render, though the Cluster still asks for it.
    asked = topologies.entries(cluster)
    wanted = {group[Piece.HEALTH_CHECK].wanted.name for group in settled.items.values() if Piece.HEALTH_CHECK in group}
    gone: list[Resource] = []
    for role, model in topologies.WORKERS.items():
        for each in view.lookup(model, topologies.by_topology, cluster.key):
            if (part := topologies.entry_of(each)) is None or part.role is not role or part in settled.items:
                continue
            if part in asked:
                wanted.add(each.name)
            else:
                gone.append(each)
    checks = view.lookup(MachineHealthCheck, topologies.by_topology, cluster.key)
    found = [*(each for each in checks if each.name not in wanted), *gone]
    return [_delete(each, "which the topology no longer has") for each in found if not each.deleting]


def unused_templates(view: View, cluster: Cluster, now: Current) -> list[Step]:
    """Call it only when nothing else is to be written, so that no template is about to be used."""
    used = {(contract.group_kind(ref), ref.name) for each in now.members.values() for ref in each.refs.values()}
    used |= view.derive(_used_by_workers, cluster.key)
    unused = [each for each in _copies(view, cluster) if (each.group_kind, each.name) not in used and not each.deleting]
    if unused and updaters.find(view, cluster, hooks.UPDATE_MACHINE) is not None:
        unused = [each for each in unused if each.name not in view.derive(_origins, cluster.key)]
    return [_delete(each, "which nothing uses any more") for each in unused]


def _origins(view: View, cluster: Key) -> frozenset[str]:
    """The names of the templates that Machines' parts were made from. An in-place update needs them to drop fields."""
    refs = (ref for each in view.in_cluster(Machine, cluster) for ref in current.refs_of(each.spec).values())
    parts = (view.resolve(cluster.namespace, ref) for ref in refs)
    return frozenset(x.obj.annotations.get(keys.CLONED_FROM_NAME, "") for x in parts if not isinstance(x, Missing))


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
