"""Translates an object's managed fields from an old API version to the current one.

Dropping the old entries would be simpler. But a field that nobody manages outlives its removal from a manifest, and a
label outlives its removal from the template that it came from.
"""

from collections.abc import Container
from typing import Any

import msgspec

from capyard.api.conversion import convert
from capyard.api.conversion.schemas import current_schema, old_schema
from capyard.api.conversion.served import old_version
from capyard.kube.objects import Json, dig, group_of

_METADATA = "f:metadata"
# An object with no entry at all would pass entirely to a made-up manager at the next apply.
_NEARLY_NOTHING: Json = {_METADATA: {"f:name": {}}}


def translated(obj: Json, leaving: Container[str]) -> list[Json]:
    """The managed fields of a current object, with none in those API versions. Alphas are taken for v1beta1."""
    old = convert(obj, f"{group_of(obj['apiVersion'])}/{old_version(obj['kind'])}")
    entries: dict[tuple[object, ...], Json] = {}
    for entry in obj["metadata"]["managedFields"]:
        if entry["apiVersion"] in leaving:
            fields = _in_current_terms(entry.get("fieldsV1", {}), old, obj) or _NEARLY_NOTHING
            entry = entry | {"apiVersion": obj["apiVersion"], "fieldsV1": fields}  # noqa: PLW2901
        # One manager's updates in two versions are two entries, of which the server would now keep only the last.
        identity = tuple(map(entry.get, ("manager", "operation", "apiVersion", "subresource")))
        entries[identity] = entry | {
            "fieldsV1": _union(dig(entries.get(identity), "fieldsV1") or {}, entry["fieldsV1"])
        }
    return list(entries.values())


def _in_current_terms(fields: Json, old: Json, current: Json) -> Json:
    """Converts the part of the object that is managed, so that no second list of renamed fields is needed."""
    kind, body = current["kind"], {name: tree for name, tree in fields.items() if name != _METADATA}
    head = {"apiVersion": old["apiVersion"], "kind": kind, "metadata": {}}
    part = convert(_part(old, body, old_schema(kind)) | head, current["apiVersion"])
    result = _fields({name: value for name, value in part.items() if name not in head}, current, current_schema(kind))
    return result | ({_METADATA: fields[_METADATA]} if _METADATA in fields else {})


def _part(value: Any, fields: Json, schema: Json) -> Any:
    if _is_atomic(value, schema):
        return value
    if isinstance(value, dict):
        managed = (name for name in value if f"f:{name}" in fields)
        return {name: _part(value[name], fields[f"f:{name}"], _inner(schema, name)) for name in managed}
    steps = {_canonical(step): tree for step, tree in fields.items() if step != "."}
    items = ((item, steps.get(_step(item, schema))) for item in value)
    return [_key(item, schema, _part(item, tree, schema["items"])) for item, tree in items if tree is not None]


def _fields(part: Any, complete: Any, schema: Json) -> Json:
    """The fields of `part` that `complete` has."""
    if _is_atomic(part, schema) or type(part) is not type(complete):
        return {}
    if isinstance(part, dict):
        shared = (name for name in part if name in complete)
        return {f"f:{name}": _fields(part[name], complete[name], _inner(schema, name)) for name in shared}
    present = {_step(item, schema): item for item in complete}
    items = ((step, item) for item in part if (step := _step(item, schema)) in present)
    trees = {step: _fields(item, present[step], schema["items"]) for step, item in items}
    return {step: tree and {".": {}, **tree} for step, tree in trees.items()}


def _is_atomic(value: object, schema: Json) -> bool:
    if isinstance(value, list):
        return schema.get("x-kubernetes-list-type") not in ("map", "set")
    return not isinstance(value, dict) or schema.get("x-kubernetes-map-type") == "atomic"


def _inner(schema: Json, name: str) -> Json:
    inner = dig(schema, "properties", name) or schema.get("additionalProperties")
    return inner if isinstance(inner, dict) else {}


def _key(item: Any, schema: Json, rest: Any) -> Any:
    """An item's merge keys with the `rest`. A manager of one field of an item need not manage its keys."""
    keys = schema.get("x-kubernetes-list-map-keys")
    return {name: item[name] for name in keys if name in item} | rest if keys else item


def _step(item: Any, schema: Json) -> str:
    prefix = "k:" if "x-kubernetes-list-map-keys" in schema else "v:"
    return prefix + msgspec.json.encode(_key(item, schema, {}), order="sorted").decode()


def _canonical(step: str) -> str:
    """A path element as we would encode it. Go escapes more characters in JSON than it must."""
    return step[:2] + msgspec.json.encode(msgspec.json.decode(step[2:]), order="sorted").decode()


def _union(a: Json, b: Json) -> Json:
    return {step: _union(a.get(step, {}), b.get(step, {})) for step in a | b}
