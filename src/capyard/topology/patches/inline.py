"""Applies the patches that a class spells out itself."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from capyard.api.clusterclass import BUILTIN, ClassPatch, JSONPatch
from capyard.api.hooks import Item
from capyard.kube.objects import FieldPath, Json, spelled, to_json
from capyard.topology.patches.operations import perform
from capyard.topology.patches.request import Patched, PatchRequest, Write
from capyard.topology.patches.selectors import selects
from capyard.topology.sandbox import Rejected, blaming

_STEP = re.compile(r"([^\[\]]*)(?:\[([0-9]{1,9})\])?")


def apply(patches: Sequence[ClassPatch], request: PatchRequest) -> Patched:
    """Runs users' templates, so call it in a sandbox."""
    objects, writes = {}, list[Write]()
    for item in request.items:
        objects[item.uid] = template = to_json(item.object)
        values = _values(request, item)
        for patch in patches:
            with blaming(f'patch "{patch.name}", {item}'):
                for change in _changes(patch, item, values):
                    with blaming(f"{change.op} {change.path}"):
                        perform(_operation(change, values), template)
                    writes.append(Write(patch.name, item.uid, change.path))
    return Patched(objects, tuple(writes))


def variable_path(reference: str) -> FieldPath:
    """The steps of a reference such as `disks[0].size`. Raises Rejected."""
    path: list[str | int] = []
    for text in reference.split("."):
        if not (step := _STEP.fullmatch(text)):
            raise Rejected(f'"{reference}" is not a path such as disks[0].size')
        path += [step[1], int(step[2])] if step[2] else [step[1]]
    return tuple(path)


def _values(request: PatchRequest, item: Item) -> Json:
    """An override replaces its variable whole. The item's builtins join those of the cluster."""
    shared, own = ({each.name: each.value for each in source.variables} for source in (request, item))
    return shared | own | {BUILTIN: shared.get(BUILTIN, {}) | own.get(BUILTIN, {})}


def _changes(patch: ClassPatch, item: Item, values: Json) -> Iterator[JSONPatch]:
    definitions = [each for each in patch.definitions if selects(each.selector, item)]
    if definitions and patch.enabled_if:
        with blaming("enabledIf"):
            if _rendered(patch.enabled_if, values) is not True:
                return
    for definition in definitions:
        yield from definition.json_patches


def _operation(change: JSONPatch, values: Json) -> Json:
    if change.op == "remove":
        return {"op": change.op, "path": change.path}
    if change.value_from is None:
        value = change.value
    elif change.value_from.variable:
        value = _variable(change.value_from.variable, values)
    else:
        value = _rendered(change.value_from.template, values)
    return {"op": change.op, "path": change.path, "value": value}


def _variable(reference: str, values: Json) -> Any:
    path = variable_path(reference)
    value: Any = values
    for depth, step in enumerate(path, 1):
        if step not in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
            remedy = "set it, give it a default, or guard the patch with enabledIf"
            raise Rejected(f'variable "{spelled(path[:depth])}" has no value; {remedy}')
        value = value[step]
    return value


def _rendered(source: str, values: Json) -> Any:
    from capyard.topology.patches import templates  # Slow to import, and on a plane only the workers need it.

    return templates.value_of(source, values)
