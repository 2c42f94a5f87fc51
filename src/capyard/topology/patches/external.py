"""Applies what the extension of an external patch has answered."""

from collections.abc import Iterator, Sequence

import msgspec

from capyard.api.hooks import JSON_PATCH, MERGE_PATCH, ItemPatch, Patch
from capyard.kube.objects import Json, dig, to_json
from capyard.kube.patches import diff, merge_patch
from capyard.topology.patches.operations import perform, pointer_step
from capyard.topology.patches.request import Patched, PatchRequest, Write
from capyard.topology.sandbox import Rejected, blaming


def apply(name: str, changes: Sequence[ItemPatch], request: PatchRequest) -> Patched:
    items = {item.uid: item for item in request.items}
    objects = {uid: item.object for uid, item in items.items()}
    for change in changes:
        if change.uid not in items:
            raise Rejected(f'patch "{name}": the extension answered for "{change.uid}", which it was not asked about')
        with blaming(f'patch "{name}", {items[change.uid]}'):
            objects[change.uid] = _within_reach(objects[change.uid], changed(objects[change.uid], change))
    writes = (Write(name, uid, path) for uid, item in items.items() for path in _paths(diff(item.object, objects[uid])))
    return Patched(objects, tuple(writes))


def changed(template: Json, change: ItemPatch | Patch) -> Json:
    """The object with an extension's patch applied. Raises Rejected, and quotes no value, which may be secret."""
    try:
        if change.patch_type == MERGE_PATCH:
            return dict(merge_patch(template, msgspec.json.decode(change.patch or b"{}", type=Json | None) or {}))
        if change.patch_type != JSON_PATCH:
            raise Rejected(f'the extension answered with the unknown patchType "{change.patch_type}"')
        operations = msgspec.json.decode(change.patch or b"[]", type=list[Json] | None) or []
    except msgspec.DecodeError as error:
        raise Rejected(f"the extension answered with a malformed {change.patch_type}: {error}") from None
    result: Json = to_json(template)
    for operation in operations:
        if not all(isinstance(operation.get(field), str) for field in ("op", "path")):
            raise Rejected("the extension answered with an operation that has no op or no path")
        with blaming(f"{operation['op']} {operation['path']}"):
            perform(operation, result)
    return result


def _within_reach(before: Json, after: Json) -> Json:
    """Takes only the changes to the spec, the labels and the annotations."""
    marks = {name: value for name in ("labels", "annotations") if (value := dig(after, "metadata", name)) is not None}
    spec = {"spec": after["spec"]} if "spec" in after else {}
    return before | {"metadata": before.get("metadata", {}) | marks} | spec


def _paths(changes: Json, prefix: str = "") -> Iterator[str]:
    for name, change in changes.items():
        if isinstance(change, dict) and change:
            yield from _paths(change, prefix + pointer_step(name))
        else:
            yield prefix + pointer_step(name)
