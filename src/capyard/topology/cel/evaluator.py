"""Evaluates an expression, and counts its steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from capyard.topology.cel.library import OVERLOADS
from capyard.topology.cel.library.collections import item, look_up
from capyard.topology.cel.syntax import Call, Collection, Has, Literal, Loop, Name, Node, Select
from capyard.topology.cel.types import field_name
from capyard.topology.cel.values import NONE, CelError, Optional, Record, TypeValue, some, type_name

Scope = Mapping[str, Any]

TYPE_VALUES = ("bool", "int", "uint", "double", "string", "bytes", "list", "map", "null_type", "type")
_CONSTANT_TIME = ("size", ".size", "[]", "[?]", ".orValue", ".first", ".last")
_QUADRATIC = ("sets.contains", "sets.equivalent", "sets.intersects", ".distinct")


class OverBudget(Exception):
    """Unlike a CelError, no operator ignores this."""


class Evaluator:
    """Evaluates checked expressions, which share one budget. Each method raises CelError or OverBudget."""

    def __init__(self, steps: int) -> None:
        self._steps_left = steps

    def value_of(self, node: Node, scope: Scope) -> Any:
        self._spend(1)
        match node:
            case Name(name):
                return scope[name] if name in scope else TypeValue(name)
            case Literal(value):
                return value
            case Call():
                return self._call(node, scope)
            case Select(_, _, is_optional):
                return (look_up if is_optional else item)(*self._holder_and_key(node, scope))
            case Has(select):
                return look_up(*self._holder_and_key(select, scope)).has_value
            case Collection():
                return self._collection(node, scope)
            case Loop():
                return self._loop(node, scope)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise OverBudget

    def _spend_on(self, value: object) -> None:
        """Charges for a walk through the value, whose parts may be shared many times."""
        if isinstance(value, str | bytes):
            self._spend(len(value) // 10)
        elif isinstance(value, list | dict):
            self._spend(len(value))
            for part in value.values() if isinstance(value, dict) else value:
                self._spend_on(part)
        elif isinstance(value, Optional):
            self._spend_on(value.value)

    def _holder_and_key(self, node: Select, scope: Scope) -> tuple[Any, str]:
        holder = self.value_of(node.target, scope)
        is_record = isinstance(holder.value if isinstance(holder, Optional) else holder, Record)
        return holder, field_name(node.field) if is_record else node.field

    def _call(self, node: Call, scope: Scope) -> Any:
        name, arguments = node.name, node.arguments
        if name in ("&&", "||"):
            return _decided(name == "||", (partial(self.value_of, each, scope) for each in arguments))
        if name == "?:":
            return self.value_of(arguments[1 if self._holds(arguments[0], scope) else 2], scope)
        values = [self.value_of(each, scope) for each in arguments[:1]]
        if name in (".or", ".orValue") and isinstance(first := values[0], Optional) and first.has_value:
            return first if name == ".or" else first.value
        values += [self.value_of(each, scope) for each in arguments[1:]]
        if name in _QUADRATIC and isinstance(values[0], list) and isinstance(values[-1], list):
            self._spend(len(values[0]) * len(values[-1]))
        if name not in _CONSTANT_TIME and not (name == "in" and isinstance(values[1], dict)):
            for value in values:
                self._spend_on(value)
        result = call(name, values)
        if name == "lists.range":
            self._spend(len(result))
        return result

    def _holds(self, node: Node, scope: Scope) -> bool:
        return _boolean(self.value_of(node, scope))

    def _collection(self, node: Collection, scope: Scope) -> Any:
        pairs = []
        for key, value, is_optional in node.entries:
            found = _optional(self.value_of(value, scope)) if is_optional else some(self.value_of(value, scope))
            if found.has_value:
                pairs.append((key and self.value_of(key, scope), found.value))
        return _map_of(pairs) if node.is_map else [value for _, value in pairs]

    def _loop(self, node: Loop, scope: Scope) -> Any:
        target = self.value_of(node.target, scope)
        scopes = self._scopes(node, target, scope)
        if node.macro in ("all", "exists"):
            return _decided(node.macro == "exists", (partial(self.value_of, node.body, each) for each in scopes))
        pairs = [(each[node.variables[0]], self.value_of(node.body, each)) for each in scopes]
        match node.macro:
            case "exists_one":
                return sum(_boolean(result) for _, result in pairs) == 1
            case "filter":
                return [element for element, result in pairs if _boolean(result)]
            case "sortBy":
                call(".sort", [[result for _, result in pairs]])  # Fails unless the results have an order.
                return [element for element, _ in sorted(pairs, key=lambda pair: pair[1])]
            case "transformMap":
                return dict(pairs)
            case "transformMapEntry":
                return _map_of([entry for _, result in pairs for entry in _entries(result)])
            case "optMap":
                return some(pairs[0][1]) if pairs else NONE
            case "optFlatMap":
                return _optional(pairs[0][1]) if pairs else NONE
        return [result for _, result in pairs]

    def _scopes(self, node: Loop, target: Any, scope: Scope) -> Iterator[Scope]:
        """One scope for each element that meets the loop's condition."""
        if node.macro.startswith("opt"):
            target = [target.value] if _optional(target).has_value else []
        for key, value in _entries(target):
            bound = (key, value) if len(node.variables) == 2 else (key if isinstance(target, dict) else value,)
            inner = {**scope, **dict(zip(node.variables, bound, strict=True))}
            if node.condition is None or self._holds(node.condition, inner):
                yield inner


def call(name: str, arguments: Sequence[Any]) -> Any:
    """Calls the overload that fits the values. Raises CelError."""
    try:
        return _overload(name, tuple(map(_shape, arguments)))(*arguments)
    except (ValueError, ArithmeticError) as error:
        raise CelError(f"{name.removeprefix('.')}: {error}") from None
    except TypeError:  # A list whose items are of several types.
        raise CelError(f"no such overload: {name.removeprefix('.')}") from None


def _shape(value: object) -> tuple[str, ...]:
    """The type of a value and, for a list, that of its first item."""
    return ("list", type_name(value[0])) if isinstance(value, list) and value else (type_name(value),)


@cache
def _overload(name: str, shapes: tuple[tuple[str, ...], ...]) -> Callable[..., Any]:
    for parameters, _, function in OVERLOADS[name]:
        if len(parameters) == len(shapes) and all(
            wanted.name in (given, "dyn") or len(wanted.name) == 1
            for parameter, shape in zip(parameters, shapes, strict=True)
            for wanted, given in zip((parameter, *parameter.parameters), shape, strict=False)
        ):
            return function
    raise CelError(f"no such overload: {name.removeprefix('.')}({', '.join(shape[0] for shape in shapes)})")


def _decided(decisive: bool, terms: Iterable[Callable[[], object]]) -> bool:
    """Any term with the decisive value settles the result, even if another term fails."""
    failure = None
    for term in terms:
        try:
            if _boolean(term()) is decisive:
                return decisive
        except CelError as error:
            failure = failure or error
    if failure:
        raise failure
    return not decisive


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise CelError(f"no such overload: expected a bool, but found {type_name(value)}")
    return value


def _optional(value: object) -> Optional:
    if not isinstance(value, Optional):
        raise CelError(f"no such overload: expected an optional, but found {type_name(value)}")
    return value


def _entries(container: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(container, list | dict):
        raise CelError(f"no such overload: expected a list or a map, but found {type_name(container)}")
    return container.items() if isinstance(container, dict) else enumerate(container)


def _map_of(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    if not all(isinstance(key, str | int) for key, _ in pairs):
        raise CelError("a map's key must be a string, an integer or a boolean")
    return dict(pairs)
