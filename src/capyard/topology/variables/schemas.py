"""Applies a variable's OpenAPI schema to a value, but for its rules in CEL."""

from collections.abc import Iterator
from typing import Any

import msgspec

from capyard.kube.admission import FieldError, forbidden, invalid, required
from capyard.kube.objects import Json
from capyard.topology.variables import formats, patterns

TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
}
INT_OR_STRING, PRESERVE_UNKNOWN = "x-kubernetes-int-or-string", "x-kubernetes-preserve-unknown-fields"
_SIZES: dict[type, tuple[str, str, str]] = {
    str: ("minLength", "maxLength", "characters"),
    list: ("minItems", "maxItems", "items"),
    dict: ("minProperties", "maxProperties", "fields"),
}
_BITS = {"int32": 32, "int64": 64}


def filled(value: Any, schema: Json) -> Any:
    """The value with the schema's defaults wherever a field is missing or null."""
    if value is None:
        value = schema.get("default")
    if isinstance(value, list):
        return [filled(item, schema.get("items") or {}) for item in value]
    if isinstance(value, dict):
        defaulted = (
            name for name, inner in (schema.get("properties") or {}).items() if inner.get("default") is not None
        )
        return {name: filled(value.get(name), field_schema(schema, name) or {}) for name in (*value, *defaulted)}
    return value


def field_schema(schema: Json, name: str) -> Json | None:
    """The schema of an object's field or of a map's value, if there is one."""
    found: Json | None = (schema.get("properties") or {}).get(name, schema.get("additionalProperties"))
    return found


def errors(value: Any, schema: Json, path: str, *, closed: bool = True) -> Iterator[FieldError]:
    """`closed` refuses the fields that the schema does not name."""
    if objection := _wrong_type(value, schema):
        yield invalid(path, shown(value, schema), objection)
        return
    for problem in (*limit_problems(value, schema), *_other_problems(value, schema)):
        yield invalid(path, shown(value, schema), problem)
    for inner in schema.get("allOf") or ():
        yield from errors(value, inner, path, closed=False)
    if isinstance(value, list):
        is_closed = closed and not schema.get(PRESERVE_UNKNOWN)
        for index, item in enumerate(value):
            yield from errors(item, schema.get("items") or {}, f"{path}[{index}]", closed=is_closed)
    elif isinstance(value, dict):
        yield from _field_errors(value, schema, path, closed)


def shown(value: Any, schema: Json) -> Any:
    """What an error says of a value: all of a short one, and otherwise only its type."""
    if schema.get("format") == "password" or isinstance(value, dict | list) or len(str(value)) > 100:
        return type_name(value)
    return value


def type_name(value: object) -> str:
    return next((name for name, types in TYPES.items() if type(value) in types), "null")


def limit_problems(value: Any, schema: Json) -> Iterator[str]:
    """What is wrong with a value's size or amount, or with it as one of an `enum`."""
    if (allowed := schema.get("enum")) and _canonical(value) not in map(_canonical, allowed):
        yield f"must be one of {', '.join(map(str, allowed))}"
    if sized := _SIZES.get(type(value)):
        minimum, maximum, unit = sized
        if len(value) < (least := schema.get(minimum, 0)):
            yield f"must have {least} or more {unit}"
        if len(value) > (most := schema.get(maximum, len(value))):
            yield f"must have at most {most} {unit}"
    elif type(value) in (int, float):
        yield from _range_problems(value, schema)


def _range_problems(value: float, schema: Json) -> Iterator[str]:
    if bits := _BITS.get(schema.get("format", "")):
        schema = {"minimum": -(2 ** (bits - 1)), "maximum": 2 ** (bits - 1) - 1} | schema
    least, most = schema.get("minimum"), schema.get("maximum")
    if least is not None and (value <= least if schema.get("exclusiveMinimum") else value < least):
        yield f"must be {'greater than' if schema.get('exclusiveMinimum') else 'at least'} {least}"
    if most is not None and (value >= most if schema.get("exclusiveMaximum") else value > most):
        yield f"must be {'less than' if schema.get('exclusiveMaximum') else 'at most'} {most}"


def _wrong_type(value: Any, schema: Json) -> str | None:
    names = ["integer", "string"] if schema.get(INT_OR_STRING) else [schema["type"]] if schema.get("type") else []
    kind = int if isinstance(value, float) and value.is_integer() else type(value)
    if names and not any(kind in TYPES.get(name, ()) for name in names):
        return f"must be of type {' or '.join(names)}"
    return None


def _other_problems(value: Any, schema: Json) -> Iterator[str]:
    def fitting(keyword: str) -> int:
        return sum(not any(errors(value, inner, "", closed=False)) for inner in schema[keyword])

    if isinstance(value, str):
        if (pattern := schema.get("pattern")) and not patterns.compiled(pattern).search(value):
            yield f"must match {pattern}"
        if not formats.fits(schema.get("format", ""), value):
            yield f"must have the format {schema['format']}"
    if schema.get("uniqueItems") and isinstance(value, list) and len(set(map(_canonical, value))) < len(value):
        yield "must not have the same item twice"
    if schema.get("anyOf") and not fitting("anyOf"):
        yield "must fit at least one schema of anyOf"
    if schema.get("oneOf") and (count := fitting("oneOf")) != 1:
        yield f"must fit exactly one schema of oneOf, but fits {count}"
    if schema.get("not") is not None and not any(errors(value, schema["not"], "", closed=False)):
        yield 'must not fit the schema under "not"'


def _field_errors(value: Json, schema: Json, path: str, closed: bool) -> Iterator[FieldError]:
    for name in schema.get("required") or ():
        if name not in value:
            yield required(f"{path}.{name}", "this field must be set")
    for name, part in value.items():
        if (inner := field_schema(schema, name)) is not None:
            yield from errors(part, inner, f"{path}.{name}", closed=closed)
        elif closed and not schema.get(PRESERVE_UNKNOWN):
            known = ", ".join(schema.get("properties") or ()) or "no fields"
            yield forbidden(f"{path}.{name}", f"the field is not specified in the variable's schema, which has {known}")


def _canonical(value: object) -> object:
    """Equal for equal JSON values. Python itself takes true for 1."""
    is_plain = type(value) in (str, int, float)
    return value if is_plain else msgspec.json.encode(value, order="sorted")
