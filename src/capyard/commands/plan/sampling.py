"""Simulates only a sample of a large set's Machines, and extrapolates to the rest.

Machines form a group if a controller can tell them apart only by name and age. A few of each group stay, and the
replica counts shrink by the rest. Afterwards the rest get the outcome of those that stayed. That holds only if the
parent finished its work and treated them all alike; otherwise the set is simulated in full.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from capyard.api import conditions, contract, keys, last_change
from capyard.api.clusterclass import ClusterClass
from capyard.api.deployment import MachineDeployment
from capyard.api.health import MachineHealthCheck, RemediationTrigger
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.commands.plan.initial_state import InitialState, Objects, controller_of, of_kind, typed
from capyard.commands.plan.setup import may_be_unhealthy
from capyard.commands.plan.simulation import MachineOutcome, Trace
from capyard.fakeapi.store import with_fields
from capyard.kube.objects import Json, Key, dig
from capyard.lifecycle import scale_down
from capyard.ownership.links import MACHINE, Ref, ref_of

_KEPT = 2
_UNFINISHED = ("ScalingUp", "ScalingDown", "RollingOut")

Parent = MachineDeployment | MachineSet


class _Group(NamedTuple):
    kept: Sequence[Key]
    left_out: Sequence[Key]


class Sample(NamedTuple):
    """How one deployment or standalone set was reduced."""

    parent: Ref
    replicas: int
    """What the parent really asks for."""
    groups: Sequence[_Group]


def sample(
    state: InitialState, excluded: Collection[Ref], failed: Collection[Key] = ()
) -> tuple[InitialState, list[Sample]]:
    """Reduces the state. The `excluded` parents and the `failed` Machines are left as they are."""
    objects, machines = dict(state.objects), typed(state.objects, Machine)
    # Such a health check goes by the share of Machines that are unhealthy.
    triggers = (each.spec.remediation.trigger_if for each in typed(objects, MachineHealthCheck))
    if any(each != RemediationTrigger() for each in triggers) and any(map(may_be_unhealthy, machines)):
        return state, []
    children: defaultdict[Ref | None, list[Machine]] = defaultdict(list)
    for machine in machines:
        children[controller_of(objects[ref_of(machine)])].append(machine)
    sets: defaultdict[Ref | None, list[MachineSet]] = defaultdict(list)
    for each in typed(objects, MachineSet):
        sets[controller_of(objects[ref_of(each)])].append(each)
    families: list[tuple[Parent, list[MachineSet]]] = [(each, [each]) for each in sets[None]]
    families += [(each, sets[ref_of(each)]) for each in typed(objects, MachineDeployment)]
    samples = []
    for parent, own in families:
        members = [(each, children[ref_of(each)]) for each in own if children[ref_of(each)]]
        # Which set shrinks for these depends on how far the replicas have been lowered, and sampling changes that.
        if len(own) > 1 and any(keys.DELETE_MACHINE in each.annotations for _, some in members for each in some):
            continue
        if ref_of(parent) in excluded or _is_sized_by_class(state, parent):
            continue
        if found := _sample_parent(objects, parent, members, failed):
            samples.append(found)
            objects[state.ref] = _with_replicas_of(
                objects[state.ref], parent, objects[found.parent]["spec"]["replicas"]
            )
    left_out = [key for each in samples for group in each.groups for key in group.left_out]
    return replace(state, objects=_without(objects, left_out)), samples


def extrapolate(trace: Trace, sampled: Sample) -> bool:
    """Completes the trace for one parent. Returns False if the sample says nothing sure of the rest."""
    end, outcomes = trace.end.get(sampled.parent), trace.outcomes
    stated = dig(end, "status", "conditions") or ()
    if any(each["type"] in _UNFINISHED and each["status"] == conditions.TRUE for each in stated):
        return False
    if any(len({_summary(outcomes[key]) for key in group.kept}) > 1 for group in sampled.groups):
        return False
    size = trace.sizes[sampled.parent]
    staying = sum(len(group.left_out) for group in sampled.groups if not outcomes[group.kept[0]].deleted)
    creations = [event for event in trace.created.values() if event.parent == sampled.parent]
    missing = (sampled.replicas if end else 0) - size - staying
    if size != (dig(end, "spec", "replicas") or 0) or missing < 0 or (missing and not creations):
        return False
    for group in sampled.groups:
        outcomes.update(dict.fromkeys(group.left_out, outcomes[group.kept[0]]))
    trace.created |= {Key("", f"{sampled.parent}/{number}"): creations[-1] for number in range(missing)}
    for (parent, _), steps in trace.upgraded_again.items():
        steps.extend(steps[:1] * missing if parent == sampled.parent else ())
    if end:
        trace.end[sampled.parent] = with_fields(end, "spec", replicas=sampled.replicas)
    trace.sizes += Counter({sampled.parent: staying + missing})
    return True


def _entry(cluster: Json, parent: Parent) -> Json:
    """What the Cluster's topology says of a deployment. Empty if it says nothing."""
    entries = dig(cluster, "spec", "topology", "workers", "machineDeployments") or ()
    return next((each for each in entries if each["name"] == parent.labels.get(keys.TOPOLOGY_DEPLOYMENT)), {})


def _is_sized_by_class(state: InitialState, parent: Parent) -> bool:
    """Whether the topology is about to scale it, or a patch could tell a sample from the real thing."""
    if (replicas := _entry(state.objects[state.ref], parent).get("replicas")) is None:
        return False
    patches = [dig(obj, "spec", "patches") for _, obj in of_kind(state.objects, ClusterClass)]
    return replicas != parent.spec.replicas or any(word in str(patches) for word in ("replicas", "'external'"))


def _with_replicas_of(cluster: Json, parent: Parent, replicas: int) -> Json:
    """The Cluster with a topology that asks for the sample's size, which it would otherwise put back."""
    if "replicas" not in (entry := _entry(cluster, parent)):
        return cluster
    patch = {"topology": {"workers": {"machineDeployments": {entry["name"]: {"replicas": replicas}}}}}
    return cluster | {"spec": last_change.patched(cluster["spec"], patch)}


def _summary(outcome: MachineOutcome) -> Hashable:
    return (True,) if outcome.deleted else (False, *(each.message for each in outcome.updates))


def _sample_parent(
    objects: Objects, parent: Parent, members: Sequence[tuple[MachineSet, list[Machine]]], failed: Collection[Key]
) -> Sample | None:
    replicas = parent.spec.replicas
    is_resizing = any(
        each is not parent and abs((each.spec.replicas or 0) - len(own)) >= _KEPT for each, own in members
    )
    if replicas is None or is_resizing:
        return None
    surplus = sum(len(machines) for _, machines in members) - replicas
    # Of several sets it is for the deployment to say which one shrinks.
    going = max(surplus, 0) if len(members) == 1 else 0
    groups: list[_Group] = []
    shrinkage: dict[Ref, int] = {}
    staying = 0
    for machine_set, machines in members:
        spec = msgspec.structs.replace(machine_set.spec, deletion=parent.spec.deletion)
        order = scale_down.deletion_order(msgspec.structs.replace(machine_set, spec=spec), machines, retiring=False)
        passed_on = {key for each in (parent, machine_set) for key in each.spec.template.metadata.annotations}
        leaving, lasting = (
            _groups([x for x in part if x.key not in failed], passed_on) for part in (order[:going], order[going:])
        )
        groups += leaving + lasting
        shrinkage[ref_of(machine_set)] = sum(len(each.left_out) for each in leaving + lasting)
        staying += sum(len(each.left_out) for each in lasting)
    shrinkage[ref_of(parent)] = staying + max(0, -surplus - _KEPT)
    if shrinkage[ref_of(parent)] > replicas or not (groups or shrinkage[ref_of(parent)]):
        return None
    for ref, by in shrinkage.items():
        objects[ref] = with_fields(objects[ref], "spec", replicas=objects[ref]["spec"].get("replicas", by) - by)
    return Sample(ref_of(parent), replicas, groups)


def _groups(machines: Sequence[Machine], passed_on: Collection[str]) -> list[_Group]:
    alike: defaultdict[Hashable, list[Key]] = defaultdict(list)
    for machine in machines:
        alike[_fingerprint(machine, passed_on)].append(machine.key)
    return [_Group(each[-_KEPT:], each[:-_KEPT]) for each in alike.values() if len(each) > _KEPT]


def _fingerprint(machine: Machine, passed_on: Collection[str]) -> Hashable:
    spec, metadata = machine.spec, machine.metadata
    parts = [ref and contract.group_kind(ref) for ref in (spec.infrastructure_ref, spec.bootstrap.config_ref)]
    settings = spec.version, spec.min_ready_seconds, spec.readiness_gates, spec.taints, spec.deletion
    states = sorted((each.type, each.status) for each in machine.status.conditions)
    # Of any other annotation only its presence has an effect, and many have a value of their own on each Machine.
    annotations = {key: value if key in passed_on else "" for key, value in metadata.annotations.items()}
    of_metadata = metadata.labels, annotations, metadata.finalizers, machine.deleting, bool(spec.provider_id)
    return msgspec.json.encode((parts, settings, states, of_metadata), order="sorted")


def _without(objects: Objects, machines: Sequence[Key]) -> Objects:
    """The objects without these Machines, and without everything that those control."""
    gone = {Ref(MACHINE, key) for key in machines}
    while gone:
        objects = {ref: obj for ref, obj in objects.items() if ref not in gone}
        gone = {ref for ref, obj in objects.items() if controller_of(obj) in gone}
    return objects
