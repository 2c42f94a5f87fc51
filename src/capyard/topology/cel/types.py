"""The static types of CEL, and how a schema and its values appear to a rule."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from capyard.kube.objects import Json
from capyard.topology.cel.values import Record
from capyard.topology.variables import formats
from capyard.topology.variables.schemas import field_schema

_UNBOUNDED = 10_000
"""The size assumed of a list or a map with no limit. Kubernetes assumes more, and so refuses more rules."""
_SCALARS = {"boolean": "bool", "integer": "int", "number": "double", "string": "string"}
_FORMATS = {"byte": "bytes", "duration": "duration", "date": "timestamp", "date-time": "timestamp"}
_ESCAPES = {"underscores": "__", "dot": ".", "dash": "-", "slash": "/"}


@dataclass(frozen=True)
class Type:
    """Such as `list` with the parameter `string`. In a signature, a single capital letter stands for any type."""

    name: str
    parameters: tuple["Type", ...] = ()
    fields: Mapping[str, "Type"] = field(default_factory=dict, compare=False)
    longest: int = field(default=1, compare=False)
    """The most items that a list or a map of a schema can have."""

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})" if self.parameters else self.name


DYN, BOOL, INT, STRING = Type("dyn"), Type("bool"), Type("int"), Type("string")


def of_schema(schema: Json) -> Type:
    kind = schema.get("type", "")
    if kind == "array":
        return Type("list", (of_schema(schema["items"]),), longest=schema.get("maxItems", _UNBOUNDED))
    if kind == "object" and (values := schema.get("additionalProperties")):
        return Type("map", (STRING, of_schema(values)), longest=schema.get("maxProperties", _UNBOUNDED))
    if kind == "object":
        return Type("object", fields={name: of_schema(each) for name, each in (schema.get("properties") or {}).items()})
    if kind == "string" and schema.get("format") in _FORMATS:
        return Type(_FORMATS[schema["format"]])
    return Type(_SCALARS.get(kind, "dyn"))


def value_of(value: Any, schema: Json) -> Any:
    """A JSON value that fits its schema, as a rule sees it."""
    if isinstance(value, list):
        return [value_of(item, schema.get("items") or {}) for item in value]
    if isinstance(value, dict):
        parts = {name: value_of(part, field_schema(schema, name) or {}) for name, part in value.items()}
        return Record(parts) if schema.get("properties") else parts
    match schema.get("type"), _FORMATS.get(schema.get("format", "")):
        case "number", _:
            return float(value)
        case "integer", _:
            return int(value)
        case "string", "bytes":
            return base64.b64decode(value)
        case "string", "duration":
            return timedelta(seconds=formats.duration_seconds(value))
        case "string", "timestamp":
            time = datetime.fromisoformat(value.upper())
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    return value


def field_name(written: str) -> str:
    """The field that a rule means by `x__dash__y` or `__namespace__`."""
    if "__" not in written:
        return written
    return re.sub(r"__([a-z]+)__", lambda found: _ESCAPES.get(found[1], found[1]), written)
