"""Simulates only one of the clusters of a class that a change treats alike, and gives its plan to the others.

Two clusters are twins if both are healthy and at rest, have the same shape, and get the same fields changed. They may
differ in names and in the texts that their variables put into commands and files, on which no rollout depends.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from capyard.api import keys
from capyard.commands.plan.classes.renders import Renders
from capyard.commands.plan.initial_state import InitialState, controller_of, name_of
from capyard.commands.plan.model import Name, Plan
from capyard.kube.objects import FieldPath, Json, dig
from capyard.ownership.links import CORE_GROUP, MACHINE
from capyard.topology.blueprint import Part, Piece

_AT_REST = {"Cluster": ("TopologyReconciled", "Available"), "Machine": ("Ready", "UpToDate")}
_FREE_TEXT = frozenset(
    {"preKubeadmCommands", "postKubeadmCommands", "bootCommands", "content", "value", "certSANs", "sshAuthorizedKeys"}
)
_PER_OBJECT = ("cloned-from", "conversion-data", "revision", "certificates-expiry", "-from-machine", "hash")
_SETTINGS = ("replicas", "version", "paused", "rollout", "remediation", "deletion", "minReadySeconds", "readinessGates")


class Shape(NamedTuple):
    """What twins have in common, and the names in which they differ."""

    key: Hashable
    owners: dict[Part, Name]
    machines: dict[Part, tuple[str, ...]]


class Simulated(NamedTuple):
    shape: Shape
    plan: Plan


def shape_of(state: InitialState, renders: Renders) -> Shape | None:
    """None for a cluster that needs a simulation of its own."""
    owners = {part: pieces[Piece.MAIN] for part, pieces in renders.stored.items()}
    parts = {ref: part for part, ref in owners.items()}
    machines: dict[Part, list[str]] = {part: [] for part in owners}
    objects = Counter[bytes]()
    if not _is_plain(state):
        return None
    for ref, obj in state.objects.items():
        stated = {
            each["type"]: each["status"]
            for each in dig(obj, "status", "conditions") or ()
            if ref.kind.group == CORE_GROUP
        }
        if (
            any(stated.get(type_) != "True" for type_ in _AT_REST.get(ref.kind.kind, ()))
            or "deletionTimestamp" in obj["metadata"]
        ):
            return None
        owner = ref
        while owner not in parts and (above := controller_of(state.objects[owner])) in state.objects:
            owner = above
        if ref.kind == MACHINE:
            if owner not in parts:
                return None
            machines[parts[owner]].append(ref.key.name)
        if ref.kind.group:
            settings = [dig(obj, "spec", name) for name in _SETTINGS] if ref.kind.group.endswith(CORE_GROUP) else ()
            objects[_encoded([ref.kind, parts.get(owner), stated, settings, _markings(obj)])] += 1
    texts: dict[str, int] = {}
    changes = [(*each[:3], _blanked(each[3:], each.path, each.piece, texts)) for each in renders.differences()]
    topologies = [_without_variables(render.blueprint.topology) for render in (renders.old, renders.new)]
    key = _encoded([renders.new.blueprint.cls.key, topologies, changes, sorted(objects.items())])
    names = {part: name_of(ref) for part, ref in owners.items()}
    return Shape(key, names, {part: tuple(sorted(each)) for part, each in machines.items()})


def is_transferable(simulated: Simulated) -> bool:
    """Whether the plan says nothing that could be true of its own cluster only."""
    shape, plan = simulated
    everything = {name: shape.machines[part] for part, name in shape.owners.items()}
    return (
        not plan.warnings
        and all(each.owner in everything and each.machines in ((), everything[each.owner]) for each in plan.changes)
        and all(each.object in everything for each in plan.provider_decisions)
    )


def transferred(simulated: Simulated, state: InitialState, shape: Shape) -> Plan:
    parts = {name: part for part, name in simulated.shape.owners.items()}
    changes = (
        replace(
            each,
            cluster=str(state.key),
            owner=shape.owners[parts[each.owner]],
            machines=shape.machines[parts[each.owner]] if each.machines else (),
        )
        for each in simulated.plan.changes
    )
    decisions = (replace(each, object=shape.owners[parts[each.object]]) for each in simulated.plan.provider_decisions)
    return replace(simulated.plan, changes=tuple(changes), provider_decisions=tuple(decisions))


def _is_plain(state: InitialState) -> bool:
    """Whether only the class and the Cluster are edited, and neither an extension nor a pool of servers has a say."""
    for ref, obj in state.objects.items():
        if ref.kind.group == f"runtime.{CORE_GROUP}" or ref.kind.kind.startswith("SSH"):
            return False
        is_class = ref.kind.kind == "ClusterClass"
        if is_class and (obj["spec"].get("upgrade") or any("external" in x for x in obj["spec"].get("patches", ()))):
            return False
    own = (edit for ref, edit in state.edits.items() if ref != state.ref and not _is_of_class(ref.kind.kind, edit.new))
    return not (state.pruned or state.paused() or any(edit.has_effect for edit in own))


def _is_of_class(kind: str, obj: Json) -> bool:
    return kind == "ClusterClass" or (
        kind.endswith("Template") and dig(obj, "metadata", "labels", keys.TOPOLOGY_OWNED) is None
    )


def _markings(obj: Json) -> list[object]:
    """The finalizers and annotations that steer controllers, without those whose value is an object's own."""
    annotations = obj["metadata"].get("annotations") or {}
    steering = {
        key: text for key, text in annotations.items() if CORE_GROUP in key and not any(x in key for x in _PER_OBJECT)
    }
    ours = {key: annotations[key] for key in (keys.UPGRADE_PATH, f"{keys.OURS}upgrade") if key in annotations}
    return [steering, ours, sorted(obj["metadata"].get("finalizers") or ())]


def _without_variables(topology: object) -> object:
    def stripped(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: stripped(part) for name, part in value.items() if name != "variables"}
        return list(map(stripped, value)) if isinstance(value, list | tuple) else value

    return stripped(msgspec.to_builtins(topology))


def _blanked(value: Any, path: FieldPath, piece: Piece, texts: dict[str, int]) -> Any:
    """Replaces each free text by a number, which keeps equal texts equal. In a template, all text is free."""
    if isinstance(value, dict):
        return {name: _blanked(part, (*path, name), piece, texts) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_blanked(part, path, piece, texts) for part in value]
    is_free = path[0] == "spec" and (
        piece in (Piece.INFRASTRUCTURE, Piece.BOOTSTRAP) or not _FREE_TEXT.isdisjoint(path)
    )
    return ["text", texts.setdefault(value, len(texts))] if is_free and isinstance(value, str) and value else value


def _encoded(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")
