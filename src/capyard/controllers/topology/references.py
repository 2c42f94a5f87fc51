"""Gives a Cluster its references: to the objects that it has already, or else to names for new ones.

The names are recorded before anything is made, and whoever decides next makes those same objects.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.common import APIEndpoint
from capyard.api.contract import Missing
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.controllers.topology import current
from capyard.controllers.topology.current import Current
from capyard.controllers.topology.reading import Blocked
from capyard.controllers.topology.rendering import Rendered
from capyard.engine.context import Stale, StepContext
from capyard.engine.observations import Known
from capyard.engine.steps import Note, Patch, Premises, Repair, Step
from capyard.engine.view import View
from capyard.hold import custody, evidence, ownership, record, topologies
from capyard.kube.api import Query
from capyard.kube.objects import Json, Key, Kind, Resource, dig, to_json
from capyard.kube.patches import diff, merge_patch
from capyard.topology import objects
from capyard.topology.blueprint import CONTROL_PLANE, INFRASTRUCTURE, Blueprint, Part, Piece


def find(view: View, cluster: Cluster) -> list[Step]:
    """Refers to the objects that have the cluster's labels. That only records what is so, so a hold allows it."""
    if not topologies.lacks_references(cluster) or (cls := topologies.class_of(view, cluster)) is None:
        return []
    # The missing references are the sign that it is not new, and must stay until the hold has recorded that.
    if record.of(cluster, view.plane).manages and ownership.looked_new_but_is_not(view, cluster.key):
        return []
    lacking = topologies.unreferenced(view, cluster, cls)
    found = {each.field: each.candidates[0] for each in lacking if len(each.candidates) == 1}
    if not found:
        return []
    spec = {name: objects.reference(to_json(obj)) for name, obj in found.items()}
    names = " and ".join(f"{obj.kind} {obj.name}" for obj in found.values())
    return [Note(cluster, {"spec": spec}, why=f"refer to {names}, found by their labels", event="TopologyUpdate")]


def check_may_name(view: View, cluster: Cluster, blueprint: Blueprint) -> None:
    """Raises Blocked unless new objects may be made for the references that the Cluster lacks."""
    for each in topologies.unreferenced(view, cluster, blueprint.cls):
        if each.candidates or not current.is_unborn(view, cluster):
            raise Blocked(each.problem)


def running_already(view: View, cluster: Cluster, blueprint: Blueprint, rendered: Rendered) -> list[Step]:
    """If an API server answers where the variables put the endpoint, tells the Cluster, which is then held."""
    has_machines = Piece.INFRASTRUCTURE in blueprint.sources(CONTROL_PLANE)
    if not has_machines or custody.starts_anew(cluster) or contract.is_endpoint(cluster.spec.control_plane_endpoint):
        return []
    given = dig(rendered.desired.groups[INFRASTRUCTURE][Piece.MAIN], "spec", "controlPlaneEndpoint") or {}
    try:
        endpoint = msgspec.convert(given, APIEndpoint)
    except msgspec.ValidationError:
        return []
    if not contract.is_endpoint(endpoint):
        return []
    answer = view.observe(evidence.ServesKubernetes(endpoint.host, endpoint.port or 0, provisioned=False))
    if not isinstance(answer, Known) or not answer.value:
        return []
    patch = {"spec": {"controlPlaneEndpoint": to_json(endpoint)}}
    return [Note(cluster, patch, why="note the endpoint, at which an API server answers already")]


def update(view: View, cluster: Cluster, blueprint: Blueprint, rendered: Rendered) -> list[Step]:
    """Writes the Cluster's labels, the defaults of its variables, and the names of the objects that it lacks."""
    wanted = rendered.desired.cluster_patch
    if blueprint.topology != cluster.spec.topology:
        wanted = merge_patch(wanted, {"spec": {"topology": None}})
    spec = {name: value for name, value in wanted["spec"].items() if name == "topology" or not dig(cluster.spec, name)}
    metadata: Json = diff({"labels": cluster.labels}, {"labels": {**cluster.labels, **wanted["metadata"]["labels"]}})
    if not (named := [value["name"] for name, value in spec.items() if name != "topology"]):
        why = "set the Cluster's labels and the defaults of its variables"
        return [Patch(cluster, {"metadata": metadata, "spec": spec}, why=why)] if metadata or spec else []
    metadata["annotations"] = {keys.CREATING: ",".join([*contract.recorded_names(cluster), *named])}
    served = (view.provider_kind(each.kind) for each in topologies.unreferenced(view, cluster, blueprint.cls))
    kinds = [each.kind for each in served if not isinstance(each, Missing)]
    patch = _RecordNames(cluster, {"metadata": metadata, "spec": spec}, why=f"record the names {', '.join(named)}")
    return [_confirm(view, cluster, [*kinds, Machine.KIND]), patch]


def before_new_workers(view: View, cluster: Cluster, now: Current, made: Sequence[Part]) -> list[Step]:
    """An entry's objects are found by their labels, so check that the watches have missed none."""
    if not made or now.members[CONTROL_PLANE].main is None:
        return []
    kinds = {topologies.WORKERS[part.role].KIND for part in made}
    return [_confirm(view, cluster, [*sorted(kinds), MachineSet.KIND])]


def forget_names(cluster: Cluster, *, were_just_recorded: bool) -> list[Step]:
    """For once the infrastructure and the control plane exist. If one is missing after this, it is only late."""
    if not were_just_recorded and keys.CREATING not in cluster.annotations:
        return []
    return [Repair(cluster, annotations={keys.CREATING: None}, why="forget the names of what has been made")]


def forget_remade(cluster: Cluster) -> list[Step]:
    """For once every entry has its object, so that the annotation cannot cut short a later wait."""
    why = f"remove the annotation {keys.REMAKE}"
    return [Repair(cluster, annotations={keys.REMAKE: None}, why=why)] if keys.REMAKE in cluster.annotations else []


@dataclass(frozen=True)
class _RecordNames(Patch):
    @property
    def premises(self) -> Premises:
        return Premises.ALL


def _confirm(view: View, cluster: Cluster, kinds: Sequence[Kind]) -> Step:
    cached = (obj for kind in kinds for obj in view.of_kind(kind).lookup(topologies.by_topology, cluster.key))
    seen = frozenset(obj.metadata.uid for obj in cached)
    return _ConfirmNoOthers(cluster.key, kinds, seen, why="check that all objects of the topology have been seen")


@dataclass(frozen=True)
class _ConfirmNoOthers(Step):
    cluster: Key
    kinds: Sequence[Kind]
    seen: frozenset[str] = field(repr=False)

    is_repair, log_level = True, logging.DEBUG

    async def perform(self, io: StepContext) -> None:
        labels = f"{keys.CLUSTER_NAME}={self.cluster.name},{keys.TOPOLOGY_OWNED}"
        for kind in self.kinds:
            listing = await io.cluster().api.list(Query(kind, self.cluster.namespace, labels, metadata_only=True))
            if any(each.metadata.uid not in self.seen for each in listing.decode(Resource)):
                raise Stale(f"the watch of {kind.plural} is behind")
