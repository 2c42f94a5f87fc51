"""Renders a topology: makes its objects, has the class's patches change their templates, and takes the result back.

A patch reaches an object's spec, labels and annotations. What the topology itself has set there is put back.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.topology import ControlPlaneTopology, DeploymentTopology, PoolTopology, Topology, Variable
from capyard.kube.objects import Json, dig, to_json
from capyard.kube.patches import diff
from capyard.topology import builtins, names, objects, variables
from capyard.topology.blueprint import (
    CONTROL_PLANE,
    ENTRY_LABELS,
    INFRASTRUCTURE,
    Blueprint,
    Part,
    Piece,
    is_template,
    labels_of,
)
from capyard.topology.choices import Choice, Choices, choose
from capyard.topology.objects import Group
from capyard.topology.patches import Extensions, Holder, Item, PatchRequest, Write, apply_patches
from capyard.topology.sandbox import Sandbox

_Path = tuple[str, ...]

_METADATA = (("metadata", "labels"), ("metadata", "annotations"))
_INNER = ("spec", "template")
_MACHINES = ("spec", "machineTemplate")
_KEPT = (
    *(("metadata", "labels", key) for key in (keys.CLUSTER_NAME, keys.TOPOLOGY_OWNED, *ENTRY_LABELS.values())),
    *(("metadata", "annotations", key) for key in (keys.CLONED_FROM_NAME, keys.CLONED_FROM_GROUP_KIND)),
)
_TIMEOUTS = ("nodeDrainTimeout", "nodeVolumeDetachTimeout", "nodeDeletionTimeout")
_OF_MACHINES = ("infrastructureRef", "readinessGates", "taints")
_KEPT_IN_A_CONTROL_PLANE = (
    ("spec", "version"),
    ("spec", "replicas"),
    ("spec", "rollout", "after"),
    *((*_MACHINES, name) for name in ("metadata", *_OF_MACHINES, *_TIMEOUTS)),
    *((*_MACHINES, "spec", name) for name in _OF_MACHINES),
    *((*_MACHINES, "spec", "deletion", f"{name}Seconds") for name in _TIMEOUTS),
)


@dataclass(frozen=True)
class Desired:
    """What a topology gives. The objects have no owners, and none of capyard's annotations."""

    groups: Mapping[Part, Group]
    cluster_patch: Json
    """A merge patch of the Cluster: its labels, its references and the defaults of its variables."""
    writes: Sequence[Write] = ()
    """Which patch set which field. Each names its template by `source_of`."""

    def objects(self) -> list[Json]:
        return [obj for group in self.groups.values() for obj in group.values()]


async def render(
    blueprint: Blueprint, choices: Choices, sandbox: Sandbox, extensions: Extensions | None = None
) -> Desired:
    """Raises Rejected if a variable or a patch is at fault."""
    topology = await variables.resolve(blueprint.cls, blueprint.topology, sandbox)
    groups = {choice.part: objects.group(blueprint, choice) for choice in choices.parts}
    writes: Sequence[Write] = ()
    if blueprint.cls.spec.patches:
        overrides = {part: entry.variables.overrides for part, entry in _entries(topology).items()}
        items = [item for each in choices.parts for item in _items(blueprint, each, groups[each.part], overrides)]
        shared = (*topology.variables, builtins.of_cluster(blueprint, choices.uid))
        request = PatchRequest(variables=shared, items=tuple(items))
        patched, writes = await apply_patches(blueprint.cls, request, sandbox, extensions)
        for part, group in groups.items():
            for piece in blueprint.sources(part):
                group[piece] = _patched(part, piece, group[piece], patched[source_of(part, piece)])
    for part in (INFRASTRUCTURE, CONTROL_PLANE):
        groups[part][Piece.MAIN] = _without_an_empty_endpoint(groups[part][Piece.MAIN])
    return Desired(groups, _cluster_patch(blueprint, topology, groups), writes)


async def render_new(
    blueprint: Blueprint, sandbox: Sandbox, extensions: Extensions | None = None, seed: str = ""
) -> Desired:
    """Renders a Cluster that has no objects yet. `seed` stands for its UID. Raises Rejected."""
    chosen = []
    for part in blueprint.parts:
        if (naming := names.naming_of(blueprint, part, seed)).template:
            name = await names.from_template(naming, sandbox, str(blueprint.cls.key))
        else:
            name = names.plain(blueprint.key.name, part, Piece.MAIN, seed)
        chosen.append(choose(blueprint, part, blueprint.topology.version, name, seed, {}))
    return await render(blueprint, Choices(tuple(chosen), seed), sandbox, extensions)


def source_of(part: Part, piece: Piece) -> str:
    """Names the template that a piece is made from, such as `machineDeployments[md-0].bootstrap`."""
    if piece is Piece.MAIN:
        return str(part)
    return f"{part}.{'machineInfrastructure' if part == CONTROL_PLANE else piece}"


def _entries(topology: Topology) -> dict[Part, ControlPlaneTopology | DeploymentTopology | PoolTopology]:
    workers = {Part(role, each.name): each for role in ENTRY_LABELS for each in dig(topology.workers, role)}
    return {CONTROL_PLANE: topology.control_plane, **workers}


def _items(
    blueprint: Blueprint, choice: Choice, group: Group, overrides: Mapping[Part, Sequence[Variable]]
) -> Iterable[Item]:
    part, own = choice.part, tuple[Variable, ...]()
    if part != INFRASTRUCTURE:
        own = (*overrides[part], builtins.of_part(blueprint, choice, group[Piece.MAIN]))
    for piece, ref in blueprint.sources(part).items():
        inner = () if is_template(part, piece) else _INNER
        template = _copied(group[piece], blueprint.templates[ref], [(path, (*inner, *path)) for path in _METADATA])
        holder = _holder(blueprint, part, piece, group[Piece.MAIN])
        yield Item(uid=source_of(part, piece), holder_reference=holder, object=template, variables=own)


def _holder(blueprint: Blueprint, part: Part, piece: Piece, main: Json) -> Holder:
    """The object and the field that refer to what is made from a template."""
    api_version, kind, name = main["apiVersion"], main["kind"], main["metadata"]["name"]
    if piece is Piece.MAIN:
        api_version, kind, name = Cluster.KIND.api_version, Cluster.KIND.kind, blueprint.key.name
        path = f"spec.{part.role}Ref"
    elif part == CONTROL_PLANE:
        path = f"spec.machineTemplate{'' if blueprint.contract == 'v1beta1' else '.spec'}.infrastructureRef"
    else:
        path = f"spec.template.spec.{'bootstrap.configRef' if piece is Piece.BOOTSTRAP else 'infrastructureRef'}"
    return Holder(api_version=api_version, kind=kind, namespace=blueprint.key.namespace, name=name, field_path=path)


def _patched(part: Part, piece: Piece, obj: Json, template: Json) -> Json:
    reach: list[tuple[_Path, _Path]] = [((*_INNER, *path), path) for path in (("spec",), *_METADATA)]
    if is_template(part, piece):
        reach = [(path, path) for path in (*_METADATA, *(source for source, _ in reach))]
    kept = (*_KEPT, *_KEPT_IN_A_CONTROL_PLANE) if (part, piece) == (CONTROL_PLANE, Piece.MAIN) else _KEPT
    return _copied(obj, _copied(template, obj, reach), [(path, path) for path in kept])


def _copied(source: Json, target: Json, paths: Iterable[tuple[_Path, _Path]]) -> Json:
    """The target with the source's value at the first path of each pair put at the second, where there is one."""
    values = ((to, value) for at, to in paths if (value := dig(source, *at)) is not None)
    return reduce(lambda result, each: _with(result, *each), values, target)


def _with(parent: Any, path: _Path, value: Any) -> Json:
    fields, name = parent if isinstance(parent, dict) else {}, path[0]
    return fields | {name: _with(fields.get(name), path[1:], value) if path[1:] else value}


def _without_an_empty_endpoint(obj: Json) -> Json:
    """Older providers' templates have an empty host and port, which must not overwrite those that they fill in."""
    endpoint = dig(obj, "spec", "controlPlaneEndpoint")
    if not isinstance(endpoint, dict):
        return obj
    given = {name: value for name, value in endpoint.items() if value not in ("", 0)}
    rest = {name: value for name, value in obj["spec"].items() if name != "controlPlaneEndpoint"}
    return obj | {"spec": rest | {"controlPlaneEndpoint": given} if given else rest}


def _cluster_patch(blueprint: Blueprint, defaulted: Topology, groups: Mapping[Part, Group]) -> Json:
    spec = {f"{part.role}Ref": objects.reference(groups[part][Piece.MAIN]) for part in (INFRASTRUCTURE, CONTROL_PLANE)}
    if defaults := _defaults(blueprint.topology, defaulted):
        spec["topology"] = defaults
    return {"metadata": {"labels": labels_of(blueprint.key.name)}, "spec": spec}


def _defaults(given: Topology, defaulted: Topology) -> Json:
    """Takes only the variables, since the rest of a model that has been copied is written out with its empty parts."""
    after = to_json(given) | ({"variables": to_json(defaulted.variables)} if defaulted.variables else {})
    bodies = [after.get("controlPlane"), *(each for role in ENTRY_LABELS for each in dig(after, "workers", role) or ())]
    for body, entry in zip(bodies, _entries(defaulted).values(), strict=True):
        if entry.variables.overrides:
            body["variables"] = to_json(entry.variables)
    return diff(to_json(given), after)
