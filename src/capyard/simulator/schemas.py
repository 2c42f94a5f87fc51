"""Applies a CRD's schema as an API server does: drops unknown fields, fills in defaults, and validates the rest.

CEL rules are not evaluated.
"""

import re
from collections.abc import Iterator
from typing import Any

from capyard.kube.admission import FieldError, invalid, required
from capyard.kube.objects import Json
from capyard.topology.variables.schemas import TYPES, limit_problems, type_name

_ANYTHING: Json = {"x-kubernetes-preserve-unknown-fields": True}
_OBJECT_FIELDS = ("apiVersion", "kind", "metadata")


class Conformed:
    """The result of applying a schema: the `object` to store, its `errors`, and the paths of its `unknown` fields.

    As in Kubernetes, a part that is unchanged from `old` is not checked again.
    """

    def __init__(self, obj: Json, old: Json | None, schema: Json) -> None:
        self.errors: list[FieldError] = []
        self.unknown: list[str] = []
        self.object: Json = self._fields(obj, old or {}, schema, "")

    def _value(self, value: Any, old: Any, schema: Json, path: str) -> Any:
        wanted = schema.get("type")
        types = TYPES[wanted] if wanted else (int, str) if "x-kubernetes-int-or-string" in schema else None
        if types is None:
            return value
        if type(value) not in types:
            self.errors.append(invalid(path, type_name(value), f"must be of type {wanted or 'integer or string'}"))
            return value
        if isinstance(value, dict):
            value = self._fields(value, old if isinstance(old, dict) else {}, schema, f"{path}.")
        elif isinstance(value, list):
            known, items = old if isinstance(old, list) else (), schema.get("items", _ANYTHING)
            # An item mostly keeps its place and changes in few fields, so only those are checked.
            before = dict(enumerate(known))
            value = [
                item if item in known else self._value(item, before.get(index), items, f"{path}[{index}]")
                for index, item in enumerate(value)
            ]
        for problem in _problems(value, schema):
            self.errors.append(invalid(path, wanted if isinstance(value, dict | list) else value, problem))
        return value

    def _fields(self, value: Json, old: Json, schema: Json, prefix: str) -> Json:
        named, other = schema.get("properties", {}), schema.get("additionalProperties")
        if other is True or schema.get("x-kubernetes-preserve-unknown-fields"):
            other = _ANYTHING
        is_object = not prefix or "x-kubernetes-embedded-resource" in schema
        kept = {}
        for name, part in value.items():
            if part is None:
                continue
            if part == old.get(name) or (is_object and name in _OBJECT_FIELDS):
                kept[name] = part
            elif inner := named.get(name, other):
                kept[name] = self._value(part, old.get(name), inner, prefix + name)
            else:
                self.unknown.append(prefix + name)
        for name, inner in named.items():
            if "default" in inner and name not in kept:
                kept[name] = self._value(inner["default"], None, inner, prefix + name)
        for name in schema.get("required", ()):
            if name not in kept:
                self.errors.append(required(prefix + name, "this field must be set"))
        return kept


def _problems(value: Any, schema: Json) -> Iterator[str]:
    yield from limit_problems(value, schema)
    if "pattern" in schema and isinstance(value, str) and not _matches(schema["pattern"], value):
        yield f"must match {schema['pattern']}"
    if keys := schema.get("x-kubernetes-list-map-keys"):
        identities = [[item.get(key) for key in keys] for item in value if isinstance(item, dict)]
        if any(each in identities[:index] for index, each in enumerate(identities)):
            yield f"no two items may have the same {' and '.join(keys)}"


def _matches(pattern: str, text: str) -> bool:
    try:
        return re.search(pattern, text) is not None
    except re.error:  # Go's dialect has a little that Python's lacks.
        return True
