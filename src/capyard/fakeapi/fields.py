"""Server-side apply, and the tracking of who set which field in `metadata.managedFields`.

A kind's OpenAPI schema says how each list merges. Built-in kinds have no schema here, so the list's name decides.
"""

from typing import Any

import msgspec

from capyard.fakeapi.patches import SETS, list_key
from capyard.kube.objects import Json

_IDENTITY = ("apiVersion", "kind")
_OWNED_METADATA = ("labels", "annotations", "finalizers", "ownerReferences", "generateName")
_NO_SCHEMA: Json = {}

_Members = dict[str, tuple[str, Any, Json]]
"""The parts of a value that can have an owner of their own: field name, value and schema, by `fieldsV1` label."""


def apply_patch(target: Json, applied: Json, manager: str, schema: Json = _NO_SCHEMA) -> Json:
    """Returns the object after a forced server-side apply.

    Fields that only this manager applied before, and now leaves out, are removed.
    """
    entries = _entries(target)
    if target and not entries:
        entries = [_entry("before-first-apply", "Update", target, _field_set(_ownable(target), schema))]
    others = [entry for entry in entries if not _is_entry_of(entry, manager, "Apply")]
    fields = _field_set(_ownable(applied), schema)
    merged: Json = _merged(target, applied, schema) if target else applied
    for entry in entries:
        if entry not in others:
            kept = [fields, *(other.get("fieldsV1", {}) for other in others)]
            merged = _without(merged, entry.get("fieldsV1", {}), kept, schema)
    if others:
        others = _without_ownership(others, _compare(_ownable(target), _ownable(merged), schema)[1])
    return _with_entries(merged, [*others, _entry(manager, "Apply", applied, fields)])


def track_update(old: Json, new: Json, manager: str, schema: Json = _NO_SCHEMA, subresource: str = "") -> Json:
    """Makes the manager the owner of every field that a write other than an apply has set.

    `old` is empty for a create.
    """
    entries = _entries(new)
    taken, lost = _compare(_ownable(old), _ownable(new), schema)
    if (old and not entries) or not (taken or lost):
        return new
    entries = _without_ownership(entries, lost)
    own = next((entry for entry in entries if _is_entry_of(entry, manager, "Update", subresource)), None)
    entry = _entry(manager, "Update", new, union(own["fieldsV1"] if own else {}, taken))
    others = [each for each in entries if each is not own]
    return _with_entries(new, [*others, entry | {"subresource": subresource} if subresource else entry])


def _entries(obj: Json) -> list[Json]:
    entries: list[Json] = obj.get("metadata", {}).get("managedFields") or []
    return entries


def _entry(manager: str, operation: str, obj: Json, fields: Json) -> Json:
    return {
        "manager": manager,
        "operation": operation,
        "apiVersion": obj.get("apiVersion"),
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }


def _is_entry_of(entry: Json, manager: str, operation: str, subresource: str = "") -> bool:
    return (entry.get("manager"), entry.get("operation"), entry.get("subresource", "")) == (
        manager,
        operation,
        subresource,
    )


def _with_entries(obj: Json, entries: list[Json]) -> Json:
    entries = sorted((each for each in entries if each["fieldsV1"]), key=lambda each: each.get("manager", ""))
    return obj | {"metadata": obj["metadata"] | {"managedFields": entries}}


def _ownable(obj: Json) -> Json:
    """Returns the parts of the object that a manager can own."""
    rest = {name: part for name, part in obj.items() if name not in _IDENTITY}
    metadata = rest.pop("metadata", {})
    owned = {name: metadata[name] for name in _OWNED_METADATA if metadata.get(name)}
    return rest | {"metadata": owned} if owned else rest


def _members(value: Any, schema: Json, name: str) -> _Members:
    if isinstance(value, dict) and schema.get("x-kubernetes-map-type") != "atomic":
        named, other = schema.get("properties", _NO_SCHEMA), schema.get("additionalProperties")
        other = other if isinstance(other, dict) else _NO_SCHEMA
        return {f"f:{field}": (field, part, named.get(field, other)) for field, part in value.items()}
    if not isinstance(value, list):
        return {}
    items = schema.get("items", _NO_SCHEMA)
    if schema.get("x-kubernetes-list-type") == "set" if schema else name in SETS:
        return {f"v:{_text(item)}": ("", item, items) for item in value}
    keys = schema.get("x-kubernetes-list-map-keys") if schema else (key := list_key(name, value)) and [key]
    if not keys or not all(isinstance(item, dict) for item in value):
        return {}
    return {f"k:{_text({key: item[key] for key in keys if key in item})}": ("", item, items) for item in value}


def _text(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _field_set(value: Any, schema: Json, name: str = "") -> Json:
    """Returns all of a value's fields in the `fieldsV1` format."""
    return {
        label: _field_set(part, inner, field) if isinstance(part, dict | list) else {}
        for label, (field, part, inner) in _members(value, schema, name).items()
    }


def _merged(target: Any, applied: Any, schema: Json, name: str = "") -> Any:
    old, new = _members(target, schema, name), _members(applied, schema, name)
    if not old or type(target) is not type(applied) or (applied and not new):
        return applied
    parts = {
        label: _merged(old[label][1], part, inner, field) if label in old else part
        for label, (field, part, inner) in new.items()
    }
    if isinstance(target, dict):
        return target | {new[label][0]: part for label, part in parts.items() if part is not None}
    # The applied items keep their order, and other managers' keep their places among them.
    merged, waiting = [], iter(parts.items())
    for label, (_, part, _) in old.items():
        if label not in new:
            merged.append(part)
            continue
        for placed, item in waiting:
            merged.append(item)
            if placed in old:
                break
    return merged + [item for _, item in waiting]


def _compare(old: Any, new: Any, schema: Json, name: str = "") -> tuple[Json, Json]:
    """Returns two field sets: what was added or changed, and what was changed or removed."""
    before, after = _members(old, schema, name), _members(new, schema, name)
    taken: Json = {}
    lost: Json = {label: {} for label in before if label not in after}
    for label, (field, part, inner) in after.items():
        if label not in before:
            taken[label] = _field_set(part, inner, field)
        elif (was := before[label][1]) != part:
            if not _members(was, inner, field) and not _members(part, inner, field):
                taken[label] = lost[label] = {}
                continue
            for field_set, inside in zip((taken, lost), _compare(was, part, inner, field), strict=True):
                if inside:
                    field_set[label] = inside
    return taken, lost


def _without_ownership(entries: list[Json], lost: Json) -> list[Json]:
    return [entry | {"fieldsV1": _minus(entry.get("fieldsV1", {}), lost)} for entry in entries]


def _minus(fields: Json, lost: Json) -> Json:
    left = dict(fields)
    for label in lost.keys() & fields.keys():
        if lost[label]:
            left[label] = _minus(fields[label], lost[label])
        if not lost[label] or (fields[label] and not left[label]):
            del left[label]
    return left


def union(fields: Json, more: Json) -> Json:
    """Returns the fields that are in either of two sets in the `fieldsV1` format."""
    return fields | {label: union(fields.get(label, {}), inside) for label, inside in more.items()}


def _without(value: Any, owned: Json, kept: list[Json], schema: Json, name: str = "") -> Any:
    """Returns the value without the `owned` fields, except those that are in one of the `kept` field sets."""
    if not owned or not (members := _members(value, schema, name)):
        return value
    left = []
    for label, (field, part, inner) in members.items():
        keepers = [fields[label] for fields in kept if label in fields]
        rest = _without(part, owned.get(label, {}), keepers, inner, field)
        holds_unowned_fields = field and rest and owned.get(label)
        if label not in owned or keepers or holds_unowned_fields:
            left.append((field, rest))
    return dict(left) if isinstance(value, dict) else [part for _, part in left]
