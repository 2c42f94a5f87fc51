"""The objects that a topology has now."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster
from capyard.api.common import ContractRef
from capyard.api.contract import ProviderObject
from capyard.api.machine import Machine, MachineSpec
from capyard.api.machineset import MachineSet
from capyard.controllers.topology import reading
from capyard.controllers.topology.reading import Blocked
from capyard.engine.view import View
from capyard.hold import custody, history, topologies
from capyard.kube.objects import Key, Resource, dig, group_kind_of, group_of
from capyard.lifecycle import scale_down
from capyard.ownership import graph
from capyard.topology.blueprint import CONTROL_PLANE, INFRASTRUCTURE, Blueprint, Part, Piece


@dataclass(frozen=True)
class Member:
    """One part of the cluster. What is empty here has yet to be chosen."""

    name: str = ""
    main: Resource | None = None
    version: str = ""
    refs: Mapping[Piece, ContractRef] = field(default_factory=dict)
    referenced_as: str = ""
    is_leaving: bool = False
    """Whether it is being deleted. It is made again once it has gone."""
    replicas: int | None = None
    """How many Machines its MachineSets have, if its MachineDeployment is being made again for them."""


@dataclass(frozen=True)
class Current:
    members: Mapping[Part, Member]
    control_plane: ProviderObject | None


def read(view: View, cluster: Cluster, blueprint: Blueprint) -> Current:
    """Raises Blocked where going on could make an object twice, or take over somebody else's."""
    infrastructure, control_plane = (_referenced(view, cluster, blueprint, part) for part in blueprint.parts[:2])
    members = {
        INFRASTRUCTURE: _member(cluster.spec.infrastructure_ref, infrastructure),
        CONTROL_PLANE: _member(cluster.spec.control_plane_ref, control_plane),
        **{part: _workers(view, cluster, part) for part in blueprint.workers},
    }
    return Current(members, control_plane)


def is_unborn(view: View, cluster: Cluster) -> bool:
    """Whether its infrastructure and control plane may be made: it has never run, or the operator starts it anew."""
    return custody.starts_anew(cluster) or not history.may_have_hosts(cluster, view.in_cluster(Machine, cluster.key))


def check_is_ours(obj: Resource, cluster: Cluster) -> None:
    """Raises Blocked unless the object was made for this Cluster's topology."""
    if graph.is_garbage(obj, cluster):
        raise Blocked(f"Waiting for {obj.kind} {obj.name}, of an earlier Cluster {cluster.name}, to be deleted")
    if cluster.key not in topologies.by_topology(obj):
        raise Blocked(
            f"{obj.kind} {obj.name} was not made for this topology. Use another name, or to hand it over, label it "
            f"{keys.TOPOLOGY_OWNED}= and {keys.CLUSTER_NAME}={cluster.name}"
        )


def to_remake(cluster: Cluster) -> list[str]:
    """The entries whose MachineDeployments the operator has given up waiting for."""
    return [name.strip() for name in cluster.annotations.get(keys.REMAKE, "").split(",") if name.strip()]


def refs_of(spec: MachineSpec) -> dict[Piece, ContractRef]:
    hosts = {Piece.INFRASTRUCTURE: spec.infrastructure_ref}
    return hosts | {Piece.BOOTSTRAP: spec.bootstrap.config_ref} if spec.bootstrap.config_ref else hosts


def _referenced(view: View, cluster: Cluster, blueprint: Blueprint, part: Part) -> ProviderObject | None:
    ref: ContractRef | None = dig(cluster.spec, f"{part.role}Ref")
    if ref is None:
        return None
    api_version, kind = blueprint.sources(part)[Piece.MAIN].api_version, blueprint.kind_of(part, Piece.MAIN)
    if contract.group_kind(ref) != group_kind_of(api_version, kind):
        raise Blocked(f"spec.{part.role}Ref is to a {ref.kind}, but {blueprint.cls} makes a {kind}. Use another class")
    if found := reading.stored(view, api_version, kind, Key(cluster.namespace, ref.name)):
        check_is_ours(found.obj, cluster)
    elif ref.name not in contract.recorded_names(cluster) or not is_unborn(view, cluster):
        raise Blocked(f"{kind} {ref.name} does not exist, and a second one is never made. Restore it")
    return found


def _member(ref: ContractRef | None, found: ProviderObject | None) -> Member:
    if found is None:
        return Member(ref.name if ref else "")
    path = ("machineTemplate",) if found.contract == "v1beta1" else ("machineTemplate", "spec")
    api_version, group, kind, name = (
        found.field(str, "spec", *path, "infrastructureRef", each) or ""
        for each in ("apiVersion", "apiGroup", "kind", "name")
    )
    hosts = ContractRef(api_group=group or group_of(api_version), kind=kind, name=name)
    refs = {Piece.INFRASTRUCTURE: hosts} if name else {}
    return Member(found.obj.name, found.obj, found.version, refs, api_version, found.obj.deleting)


def _workers(view: View, cluster: Cluster, part: Part) -> Member:
    model = topologies.WORKERS[part.role]
    found = view.lookup(model, topologies.by_entry, (cluster.key, part))
    if len(staying := [each for each in found if not each.deleting]) > 1:
        names = conditions.listing(model.KIND.kind, (each.name for each in staying))
        raise Blocked(f"{names} are all labelled for spec.topology.workers.{part}. Delete all but one")
    if not found:
        return _without_a_parent(view, cluster, part)
    main = (staying or found)[0]
    spec: MachineSpec = dig(main, "spec", "template", "spec")
    return Member(main.name, main, spec.version, refs_of(spec), is_leaving=main.deleting)


def _without_a_parent(view: View, cluster: Cluster, part: Part) -> Member:
    """A new MachineDeployment, with new templates, would adopt the entry's MachineSets and replace all Machines."""
    sets = view.lookup(MachineSet, topologies.by_entry, (cluster.key, part))
    remains: list[Resource] = [*sets, *view.lookup(Machine, topologies.by_entry, (cluster.key, part))]
    if all(each.deleting or graph.is_abandoned(view, each) for each in remains):
        return Member(is_leaving=bool(remains))
    if sets and part.entry in to_remake(cluster):
        newest = max(sets, key=scale_down.revision)
        spec, replicas = newest.spec.template.spec, sum(each.spec.replicas or 0 for each in sets)
        return Member(newest.labels.get(keys.DEPLOYMENT_NAME, ""), None, spec.version, refs_of(spec), replicas=replicas)
    left = conditions.listing(remains[0].kind, (each.name for each in sets or remains))
    remake = f"`kubectl annotate cluster {cluster.name} -n {cluster.namespace} {keys.REMAKE}={part.entry}`"
    way_out = f"to have it made again with the same Machines, run {remake}" if sets else "delete those Machines"
    kind = topologies.WORKERS[part.role].KIND.kind
    raise Blocked(f"Waiting for the {kind} of {left}, for spec.topology.workers.{part}. Restore it, or {way_out}")
