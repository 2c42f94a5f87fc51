"""The rules in CEL of a variable's schema, under `x-kubernetes-validations`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from capyard.api.clusterclass import ValidationRule
from capyard.kube.admission import FieldError, forbidden, invalid
from capyard.kube.objects import Json, dig
from capyard.topology.cel import types
from capyard.topology.cel.checker import Checker, expect
from capyard.topology.cel.evaluator import Evaluator, OverBudget
from capyard.topology.cel.syntax import Node, parse
from capyard.topology.cel.values import CelError
from capyard.topology.variables import schemas

RULES = "x-kubernetes-validations"
_STEPS = 1_000_000
"""For all the rules of one value together."""
_PATH_STEP = re.compile(r"\.([^.\[\]]+)|\['((?:[^'\\]|\\.)*)'\]")


class Compiled(NamedTuple):
    tree: Node
    uses_old_self: bool


def errors(value: Any, old: Any, schema: Json, path: str) -> list[FieldError]:
    """The rules that a value breaks. It must fit the schema otherwise. `old` is the stored value, if there is one."""
    if old is not None and any(schemas.errors(old, schema, path, closed=False)):  # The schema has changed since.
        old = None
    try:
        return list(_errors(value, old, schema, path, Evaluator(_STEPS)))
    except (OverBudget, RecursionError):
        return [forbidden(path, "the variable's rules exceed their cost budget; give less data, or simplify the rules")]


def compiled(source: str, schema: Json, result: types.Type) -> Compiled:
    """Raises CelError."""
    return _compiled(source, msgspec.json.encode(schema), result)


def field_path(written: str, schema: Json) -> str:
    """A rule's `fieldPath` as the end of an error's path. Raises CelError if the schema has no such field."""
    steps = list(_PATH_STEP.finditer(written))
    if "".join(step[0] for step in steps) != written:
        raise CelError("must be a path such as .a.b or ['a.b']")
    names = [step[1] or re.sub(r"\\(.)", r"\1", step[2]) for step in steps]
    for name in names:
        if (inner := schemas.field_schema(schema, name)) is None:
            raise CelError(f"the schema has no field {name}")
        schema = inner
    return "".join(f".{name}" for name in names)


@lru_cache(maxsize=1024)
def _compiled(source: str, schema: bytes, result: types.Type) -> Compiled:
    own_type, checker = types.of_schema(msgspec.json.decode(schema)), Checker()
    try:
        tree = parse(source)
        expect(result, checker.type_of(tree, {"self": own_type, "oldSelf": own_type}))
    except RecursionError:
        raise CelError("the expression is nested too deeply") from None
    return Compiled(tree, "oldSelf" in checker.names)


def _errors(value: Any, old: Any, schema: Json, path: str, evaluator: Evaluator) -> Iterator[FieldError]:
    for rule in msgspec.convert(schema.get(RULES) or (), list[ValidationRule]) if value is not None else ():
        try:
            yield from _broken(rule, value, old, schema, path, evaluator)
        except (CelError, ValueError, OverflowError) as error:
            yield invalid(path, schemas.shown(value, schema), f"{error} evaluating rule: {rule.message or rule.rule}")
    if isinstance(value, list):  # An item has no identity, and so no old value.
        for index, item in enumerate(value):
            yield from _errors(item, None, schema.get("items") or {}, f"{path}[{index}]", evaluator)
    elif isinstance(value, dict):
        for name, part in value.items():
            yield from _errors(
                part, dig(old, name), schemas.field_schema(schema, name) or {}, f"{path}.{name}", evaluator
            )


def _broken(
    rule: ValidationRule, value: Any, old: Any, schema: Json, path: str, evaluator: Evaluator
) -> Iterator[FieldError]:
    tree, uses_old_self = compiled(rule.rule, schema, types.BOOL)
    if uses_old_self and old is None:
        return
    scope = {"self": types.value_of(value, schema), "oldSelf": None if old is None else types.value_of(old, schema)}
    if evaluator.value_of(tree, scope) is True:
        return
    message = rule.message.strip() or f"failed rule: {rule.rule.strip()}"
    if rule.message_expression:
        with suppress(CelError):  # The fixed message is better than none.
            computed = str(evaluator.value_of(compiled(rule.message_expression, schema, types.STRING).tree, scope))
            message = computed.strip() if computed.strip() and "\n" not in computed.strip() else message
    field = path + field_path(rule.field_path, schema)
    if rule.reason in ("", "FieldValueInvalid"):
        yield invalid(field, schemas.shown(value, schema), message)
    else:
        yield FieldError(field, rule.reason, message)
