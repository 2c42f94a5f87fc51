"""Renders a topology as it was and as it would be, and finds the fields that differ, each with its patch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.common import TemplateRef
from capyard.api.conversion import convert
from capyard.commands.plan import fields
from capyard.commands.plan.initial_state import InitialState, current, is_ours, ref_of
from capyard.fakeapi.store import key_of
from capyard.kube.objects import FieldPath, GroupKind, Json, Key, dig, group_kind_of, group_of
from capyard.ownership.links import Ref
from capyard.simulator import clock
from capyard.topology import desired, names
from capyard.topology.blueprint import CONTROL_PLANE, ENTRY_LABELS, INFRASTRUCTURE, Blueprint, Part, Piece, is_template
from capyard.topology.choices import Choices, choose
from capyard.topology.desired import Desired
from capyard.topology.sandbox import INLINE, Rejected

_REFERENCES = {
    Piece.INFRASTRUCTURE: (
        ("template", "spec", "infrastructureRef"),
        ("machineTemplate", "spec", "infrastructureRef"),
        ("machineTemplate", "infrastructureRef"),
    ),
    Piece.BOOTSTRAP: (("template", "spec", "bootstrap", "configRef"),),
}

Stored = dict[Part, dict[Piece, Ref]]
"""The objects that a topology has made."""


class Render(NamedTuple):
    blueprint: Blueprint
    made: Desired


class Difference(NamedTuple):
    """A field of one of a topology's objects that the change gives another value."""

    part: Part
    piece: Piece
    path: FieldPath
    old: Any
    new: Any


@dataclass(frozen=True)
class Renders:
    stored: Stored
    old: Render
    new: Render

    def differences(self) -> Iterator[Difference]:
        """Of the objects that exist, and stay."""
        before, after = self.old.made.groups, self.new.made.groups
        for part, group in after.items() if self.new is not self.old else ():
            for piece in (each for each in group if each in before.get(part, ())):
                for path, old, new in fields.differences((), before[part][piece], group[piece]):
                    yield Difference(part, piece, path, old, new)

    def origin(self, difference: Difference) -> tuple[list[str], TemplateRef | None]:
        """The patches through which a field changes, and the class's template that it is in."""
        part, piece, path = difference[:3]
        inner = path if is_template(part, piece) else ("spec", "template", *path)
        source, renders = desired.source_of(part, piece), (self.old, self.new)
        writers = [
            {write.patch for write in render.made.writes if write.uid == source and _overlap(write.path, inner)}
            for render in renders
        ]
        patches = [{patch.name: patch for patch in render.blueprint.cls.spec.patches} for render in renders]
        refs = [render.blueprint.sources(part).get(piece) for render in renders]
        bases = [
            ref and dig(render.blueprint.templates[ref], *map(str, inner))
            for render, ref in zip(renders, refs, strict=True)
        ]
        every = sorted(writers[0] | writers[1])
        edited = [x for x in every if patches[0].get(x) != patches[1].get(x) or (x in writers[0]) != (x in writers[1])]
        # With neither a patch nor the template edited, a variable has changed.
        return edited or (every if bases[0] == bases[1] else []), refs[1]


def of(state: InitialState) -> Renders | None:
    """None unless the Cluster has a topology that can be rendered both before and after. No extension is called."""
    if not all(dig(cluster, "spec", "topology") for cluster in (state.before(state.ref), state.objects[state.ref])):
        return None
    stored = _stored(state)

    def earlier(ref: Ref) -> Json | None:
        is_dropped = ref not in state.objects and ref in state.snapshot
        return current([state.snapshot[ref]])[ref] if is_dropped else state.before(ref)

    async def both() -> Renders:
        old, new = _blueprint(state, earlier, "old"), _blueprint(state, state.objects.get, "new")
        before = await _render(state, old, stored)
        return Renders(stored, before, before if new == old else await _render(state, new, stored))

    try:
        return clock.run(both(), state.now)
    except Rejected:  # The simulation reports it.
        return None


async def _render(state: InitialState, blueprint: Blueprint, stored: Stored) -> Render:
    seed, chosen = state.objects[state.ref]["metadata"].get("uid", ""), []
    for part in blueprint.parts:
        used = {piece: ref.key.name for piece, ref in stored.get(part, {}).items()}
        main = used.get(Piece.MAIN) or names.plain(state.key.name, part, Piece.MAIN, seed)
        chosen.append(choose(blueprint, part, blueprint.topology.version, main, seed, used))
    return Render(blueprint, await desired.render(blueprint, Choices(tuple(chosen), seed), INLINE))


def _blueprint(state: InitialState, read: Callable[[Ref], Json | None], side: str) -> Blueprint:
    cluster = msgspec.convert(read(state.ref), Cluster)
    assert cluster.class_key
    if (key := (side, cluster.class_key)) not in state.shared:
        state.shared[key] = _class(state, read, cluster.class_key)
    return Blueprint.of(cluster, *state.shared[key])


def _class(
    state: InitialState, read: Callable[[Ref], Json | None], key: Key
) -> tuple[ClusterClass, Mapping[TemplateRef, Json], str]:
    """A class without its external patches, its templates, and its control plane's contract. Raises Rejected."""
    if (body := read(Ref(ClusterClass.KIND.group_kind, key))) is None:
        raise Rejected(f"ClusterClass {key} does not exist")
    cls, templates = msgspec.convert(body, ClusterClass), {}
    for ref in cls.template_refs().values():
        kind = group_kind_of(ref.api_version, ref.kind)
        if (template := read(Ref(kind, Key(key.namespace, ref.name)))) is None:
            raise Rejected(f"{ref.kind} {ref.name} does not exist")
        templates[ref] = (
            convert(template, ref.api_version) if is_ours(kind) else template | {"apiVersion": ref.api_version}
        )
    ref = cls.spec.control_plane.template_ref
    kind, version = (
        group_kind_of(ref.api_version, ref.kind.removesuffix("Template")),
        ref.api_version.rpartition("/")[2],
    )
    served = contract.provider_kind_at(state.definitions[kind], version) if kind in state.definitions else None
    follows = served.contract if served else version if is_ours(kind) else contract.CONTRACTS[0]
    inline = tuple(patch for patch in cls.spec.patches if not patch.external)
    return replace(cls, spec=replace(cls.spec, patches=inline)), templates, follows


def _stored(state: InitialState) -> Stored:
    mains = {part: state.target(state.ref, "spec", f"{part.role}Ref") for part in (INFRASTRUCTURE, CONTROL_PLANE)}
    for ref, obj in state.objects.items():
        labels = obj["metadata"].get("labels") or {}
        if ref.kind.kind in ("MachineDeployment", "MachinePool") and keys.TOPOLOGY_OWNED in labels:
            mains |= {Part(role, labels[label]): obj for role, label in ENTRY_LABELS.items() if label in labels}
    return {part: {Piece.MAIN: ref_of(main), **templates_of(main)} for part, main in mains.items() if main}


def templates_of(main: Json) -> dict[Piece, Ref]:
    """What a control plane, deployment or pool makes its machines from."""
    return {
        piece: Ref(
            GroupKind(ref.get("apiGroup") or group_of(ref.get("apiVersion", "")), ref["kind"]),
            key_of(main)._replace(name=ref["name"]),
        )
        for piece, paths in _REFERENCES.items()
        for path in paths
        if (ref := dig(main, "spec", *path))
    }


def _overlap(pointer: str, path: FieldPath) -> bool:
    steps = (step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])
    return all(step == str(name) for step, name in zip(steps, path, strict=False))
