"""Turns a model's type annotations into the structural OpenAPI schema that a CRD holds."""

from dataclasses import fields, replace
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from capyard.api.schema import Atomic, NonEmpty, Schema
from capyard.kube.objects import Json, ObjectMeta, Resource

_PLAIN: dict[object, Json] = {
    str: {"type": "string"},
    bytes: {"type": "string", "format": "byte"},
    bool: {"type": "boolean"},
    int: {"type": "integer", "format": "int32"},
    float: {"type": "number"},
    datetime: {"type": "string", "format": "date-time"},
    Any: {"x-kubernetes-preserve-unknown-fields": True},
    # The API server supplies this schema itself, and refuses a description on it.
    ObjectMeta: {"type": "object"},
}
_TYPE_FIELDS = {
    "apiVersion": "The API group and version that this object is written in.",
    "kind": "What sort of object this is.",
}


def schema_of(annotation: Any) -> Json:
    """The schema of a model, or of any type that a model's field can have."""
    bare, marker = _unwrap(annotation)
    schema = _structure(bare, marker)
    least, most = marker.length or (None, None)
    unit = "Items" if schema.get("type") == "array" else "Length"
    keywords = {
        "description": marker.description,
        f"min{unit}": least,
        f"max{unit}": most,
        "minimum": marker.minimum,
        "maximum": marker.maximum,
        "pattern": marker.pattern,
        "enum": marker.enum and list(marker.enum),
        "format": marker.format,
        "default": marker.default,
        "x-kubernetes-validations": [rule._asdict() for rule in marker.rules] if marker.rules else None,
    }
    return schema | {keyword: value for keyword, value in keywords.items() if value is not None}


def _unwrap(annotation: Any) -> tuple[Any, Schema]:
    """The type without `Annotated` and `| None`, and the sum of its markers."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        bare, total = _unwrap(arguments[0])
        for marker in arguments[1:]:
            if isinstance(marker, Schema):
                given = {field.name: getattr(marker, field.name) for field in fields(marker)}
                total = replace(total, **{name: value for name, value in given.items() if value is not None})
        return bare, total
    if origin in (Union, UnionType) and NoneType in arguments:
        return _unwrap(Union[tuple(argument for argument in arguments if argument is not NoneType)])  # noqa: UP007
    return annotation, Schema()


def _structure(bare: Any, marker: Schema) -> Json:
    origin, arguments = get_origin(bare), get_args(bare)
    if origin is tuple:
        schema = {"type": "array", "items": schema_of(arguments[0])}
        if marker.merge is None:
            return schema | {"x-kubernetes-list-type": "atomic"}
        if marker.merge == "unstated":
            return schema
        return schema | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(marker.merge)}
    if origin is dict:
        return {"type": "object", "additionalProperties": schema_of(arguments[1])}
    if origin in (Union, UnionType) and set(arguments) == {int, str}:
        return {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}
    if bare in _PLAIN:
        return _PLAIN[bare]
    if isinstance(bare, type) and issubclass(bare, msgspec.Struct):
        return _object(bare)
    raise TypeError(f"a CRD cannot hold a field of type {bare}")


def _object(model: type[msgspec.Struct]) -> Json:
    members = msgspec.structs.fields(model)
    properties = {member.encode_name: schema_of(member.type) for member in members}
    schema: Json = {"type": "object", "properties": properties}
    if model.__doc__:
        schema["description"] = " ".join(model.__doc__.split())
    if required := sorted(
        member.encode_name for member in members if member.required or _unwrap(member.type)[1].required
    ):
        schema["required"] = required
    if issubclass(model, NonEmpty):
        schema["minProperties"] = 1
    if issubclass(model, Atomic):
        schema["x-kubernetes-map-type"] = "atomic"
    if issubclass(model, Resource):
        for name, description in _TYPE_FIELDS.items():
            properties[name]["description"] = description
    return schema
