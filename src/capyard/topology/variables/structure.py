"""Checks the definitions of variables: their names, and that each schema is one that Kubernetes would accept."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from capyard.api.admission import checks
from capyard.api.clusterclass import BUILTIN, RULE_REASONS, ClassVariable, ValidationRule, ValueSchema
from capyard.kube.admission import FieldError, forbidden, invalid, required
from capyard.kube.objects import Json, to_json
from capyard.topology.cel import types
from capyard.topology.cel.values import CelError
from capyard.topology.sandbox import Rejected, blaming
from capyard.topology.variables import patterns, rules, schemas
from capyard.topology.variables.schemas import INT_OR_STRING, PRESERVE_UNKNOWN, TYPES

_Errors = Iterator[FieldError]
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_IN_COMBINATORS = ("type", "additionalProperties", "default", INT_OR_STRING, PRESERVE_UNKNOWN, rules.RULES)
_INT_OR_STRING_TYPES = [{"type": "integer"}, {"type": "string"}]


class _Nested(msgspec.Struct, rename="camel"):
    """The fields that hold further schemas. The API server does not check those."""

    items: Json | None = None
    additional_properties: Json | None = None
    properties: dict[str, Json] | None = None
    all_of: list[Json] | None = None
    any_of: list[Json] | None = None
    one_of: list[Json] | None = None
    not_: Json | None = msgspec.field(default=None, name="not")


class _Place(NamedTuple):
    """One schema within a variable's."""

    schema: Json
    path: str
    in_list: bool = False
    in_combinator: bool = False


def definition_errors(variables: Sequence[ClassVariable], path: str) -> list[FieldError]:
    """Runs users' rules, so call it in a sandbox."""
    errors, seen = list[FieldError](), set[str]()
    for variable in variables:
        own = f"{path}[{variable.name}]"
        if variable.name == BUILTIN or "." in variable.name or not variable.name:
            errors.append(invalid(f"{own}.name", variable.name, f'cannot be empty or "{BUILTIN}", nor contain a dot'))
        if variable.name in seen:
            errors.append(invalid(f"{own}.name", variable.name, "variable name must be unique"))
        seen.add(variable.name)
        errors += checks.metadata(f"{own}.deprecatedV1Beta1Metadata", variable.deprecated_metadata)
        with blaming(f'variable "{variable.name}"'):
            errors += _schema_errors(
                _Place(to_json(variable.schema.open_api_v3_schema), f"{own}.schema.openAPIV3Schema")
            )
    return errors


def _schema_errors(root: _Place) -> list[FieldError]:
    """Each check relies on the ones before it."""
    try:
        places = list(_places(root))
    except _Malformed as malformed:
        return [malformed.args[0]]
    for check in (_shape_errors, _rule_errors, _sample_errors):
        if errors := [error for place in places for error in check(place)]:
            return errors
    return []


class _Malformed(Exception):
    """Holds the FieldError of a schema that cannot be read."""


def _places(place: _Place) -> Iterator[_Place]:
    schema, path = place.schema, place.path
    try:
        msgspec.convert(schema, ValueSchema)
        nested = msgspec.convert(schema, _Nested)
    except msgspec.ValidationError as error:
        detail, _, field = str(error).partition(" - at `$")
        raise _Malformed(FieldError(path + field.removesuffix("`"), "FieldValueInvalid", detail)) from None
    yield place
    inner = [
        place._replace(schema=each, path=f"{path}.properties[{name}]")
        for name, each in (nested.properties or {}).items()
    ]
    if nested.additional_properties is not None:
        inner.append(place._replace(schema=nested.additional_properties, path=f"{path}.additionalProperties"))
    if nested.items is not None:
        inner.append(place._replace(schema=nested.items, path=f"{path}.items", in_list=True))
    combined = {f"{name}[{index}]": each for name in _COMBINATORS for index, each in enumerate(schema.get(name) or ())}
    if nested.any_of == _INT_OR_STRING_TYPES:
        del combined["anyOf[0]"], combined["anyOf[1]"]
    if nested.not_ is not None:
        combined["not"] = nested.not_
    inner += [place._replace(schema=each, path=f"{path}.{name}", in_combinator=True) for name, each in combined.items()]
    for each in inner:
        yield from _places(each)


def _shape_errors(place: _Place) -> _Errors:
    schema, path, kind = place.schema, place.path, place.schema.get("type")
    if place.in_combinator:
        for keyword in filter(schema.get, _NOT_IN_COMBINATORS):
            yield forbidden(f"{path}.{keyword}", "must not be set within allOf, anyOf, oneOf or not")
    elif not (kind or schema.get(INT_OR_STRING) or schema.get(PRESERVE_UNKNOWN)):
        yield required(f"{path}.type", f"must be one of {', '.join(TYPES)}")
    if kind and kind not in TYPES:
        yield invalid(f"{path}.type", kind, f"must be one of {', '.join(TYPES)}")
    if kind == "array" and schema.get("items") is None:
        yield required(f"{path}.items", "must be specified")
    if schema.get("properties") and schema.get("additionalProperties") is not None:
        yield forbidden(path, "additionalProperties and properties are mutually exclusive")
    if schema.get(INT_OR_STRING) and schema.get(PRESERVE_UNKNOWN):
        yield invalid(f"{path}.{PRESERVE_UNKNOWN}", True, f"must be false if {INT_OR_STRING} is true")
    try:
        patterns.compiled(schema.get("pattern", ""))
    except Rejected as error:
        yield invalid(f"{path}.pattern", schema["pattern"], str(error))
    yield from checks.metadata(f"{path}.x-metadata", msgspec.convert(schema, ValueSchema).metadata)


def _rule_errors(place: _Place) -> _Errors:
    for index, rule in enumerate(msgspec.convert(place.schema, ValueSchema).validations):
        path = f"{place.path}.{rules.RULES}[{index}]"
        for field, text, problem in _rule_problems(rule, place):
            yield invalid(f"{path}.{field}", text, problem)


def _rule_problems(rule: ValidationRule, place: _Place) -> Iterator[tuple[str, str, str]]:
    if re.search(r"[\r\n]", rule.message.strip()) or rule.message.isspace():
        yield "message", rule.message, "must be one line of text"
    elif "\n" in rule.rule.strip() and not rule.message:
        yield "message", "", "must be specified if the rule contains line breaks"
    if rule.reason not in ("", *RULE_REASONS):
        yield "reason", rule.reason, f"must be one of {', '.join(RULE_REASONS)}"
    try:
        if rules.compiled(rule.rule, place.schema, types.BOOL).uses_old_self and place.in_list:
            yield "rule", rule.rule, "oldSelf cannot be used within a list, whose items cannot be correlated"
    except CelError as error:
        yield "rule", rule.rule, f"compilation failed: {error}"
    try:
        rules.compiled(rule.message_expression or "''", place.schema, types.STRING)
    except CelError as error:
        yield "messageExpression", rule.message_expression, f"compilation failed: {error}"
    try:
        rules.field_path(rule.field_path, place.schema)
    except CelError as error:
        yield "fieldPath", rule.field_path, str(error)


def _sample_errors(place: _Place) -> _Errors:
    """The default, the example and the values of an `enum` must fit the schema themselves."""
    schema = place.schema
    samples = {f"enum[{index}]": each for index, each in enumerate(schema.get("enum") or ())}
    for name, value in ({"default": schema.get("default"), "example": schema.get("example")} | samples).items():
        if value is not None:
            path = f"{place.path}.{name}"
            plain = list(schemas.errors(value, schema, path, closed=name == "default"))
            yield from plain or rules.errors(value, None, schema, path)
