"""Finds the type of an expression, and with it the mistakes that can be found before there is a value."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from capyard.topology.cel.evaluator import TYPE_VALUES, call
from capyard.topology.cel.library import OVERLOADS, strings
from capyard.topology.cel.syntax import Call, Collection, Has, Literal, Loop, Name, Node, Select
from capyard.topology.cel.types import BOOL, DYN, INT, Type, field_name
from capyard.topology.cel.values import CelError, type_name

Scope = Mapping[str, Type]

_MOST_ITERATIONS = 10_000_000
_NOT_NULLABLE = ("bool", "int", "uint", "double", "string", "bytes", "list", "map")


class Checker:
    """Checks one expression. Each method raises CelError."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        """The variables that the expression reads."""
        self._iterations = 1
        """How often the node at hand can be evaluated, at worst."""
        self._may_mix = False
        """Whether a list may have items of several types, as among the arguments of `format`."""

    def type_of(self, node: Node, scope: Scope) -> Type:
        match node:
            case Literal(value):
                return Type(type_name(value))
            case Name(name) if name in scope:
                self.names.add(name)
                return scope[name]
            case Name(name) if name in TYPE_VALUES:
                return Type("type")
            case Name(name):
                raise CelError(f"undeclared reference to '{name}'")
            case Select(target, field, is_optional):
                return _field_type(self.type_of(target, scope), field, is_optional)
            case Has(select):
                self.type_of(select, scope)
                return BOOL
            case Call():
                return self._call(node, scope)
            case Collection():
                return self._collection(node, scope)
            case Loop():
                return self._loop(node, scope)

    def _call(self, node: Call, scope: Scope) -> Type:
        name = node.name.removeprefix(".")
        if node.name not in OVERLOADS:
            raise CelError(f"undeclared reference to '{name}'")
        outer, self._may_mix = self._may_mix, self._may_mix or name == "format"
        given = [self.type_of(each, scope) for each in node.arguments]
        self._may_mix = outer
        results = []
        for overload in OVERLOADS[node.name]:
            bound: dict[str, Type] = {}
            if len(overload.parameters) == len(given) and _all_fit(overload.parameters, given, bound):
                results.append(_filled(overload.result, bound))
        if not results:
            raise CelError(f"found no matching overload for '{name}' applied to ({', '.join(map(str, given))})")
        match node:
            case Call("matches" | ".matches" | ".find" | ".findAll", (_, Literal(str(text)), *_)):
                strings.pattern(text)
            case Call("duration" | "timestamp", (Literal(str(text)),)):
                call(name, [text])
        return results[0] if len(set(results)) == 1 else DYN

    def _collection(self, node: Collection, scope: Scope) -> Type:
        values = [(self.type_of(entry.value, scope), entry.is_optional) for entry in node.entries]
        common = self._common(_inside(each, "optional") if is_optional else each for each, is_optional in values)
        if not node.is_map:
            return Type("list", (common,))
        return Type("map", (self._common(self.type_of(each.key, scope) for each in node.entries if each.key), common))

    def _common(self, types: Iterable[Type]) -> Type:
        bound: dict[str, Type] = {}
        for each in types:
            if not _fits(Type("A"), each, bound):
                if self._may_mix:
                    return DYN
                raise CelError(f"expected type '{bound['A']}' but found '{each}'")
        return bound.get("A", DYN)

    def _loop(self, node: Loop, scope: Scope) -> Type:
        target = self.type_of(node.target, scope)
        variables = _loop_variables(node, target)
        inner = {**scope, **dict(zip(node.variables, variables, strict=True))}
        outer, self._iterations = self._iterations, self._iterations * target.longest
        if self._iterations > _MOST_ITERATIONS:
            raise CelError("estimated rule cost exceeds budget; give its lists maxItems, and its maps maxProperties")
        if node.condition:
            expect(BOOL, self.type_of(node.condition, inner))
        body = self.type_of(node.body, inner)
        self._iterations = outer
        if node.macro in ("all", "exists", "exists_one", "filter"):
            expect(BOOL, body)
        match node.macro:
            case "filter" | "sortBy":
                return Type("list", variables, longest=target.longest)
            case "map" | "transformList":
                return Type("list", (body,), longest=target.longest)
            case "transformMap":
                return Type("map", (variables[0], body), longest=target.longest)
            case "optMap":
                return Type("optional", (body,))
            case "transformMapEntry" | "optFlatMap":
                _inside(body, "map" if node.macro == "transformMapEntry" else "optional")
                return body
        return BOOL


def expect(wanted: Type, found: Type) -> None:
    if found not in (wanted, DYN):
        raise CelError(f"expected type '{wanted}' but found '{found}'")


def _loop_variables(node: Loop, target: Type) -> tuple[Type, ...]:
    if node.macro.startswith("opt"):
        return (_inside(target, "optional"),)
    if target.name == "map":
        return target.parameters[: len(node.variables)]
    index = DYN if target == DYN else INT
    return (index, _inside(target, "list"))[-len(node.variables) :]


def _inside(container: Type, name: str) -> Type:
    if container != DYN and container.name != name:
        raise CelError(f"expected type '{name}' but found '{container}'")
    return container.parameters[-1] if container.parameters else DYN


def _field_type(target: Type, written: str, is_optional: bool) -> Type:
    if is_optional or target.name == "optional":
        holder = target.parameters[0] if target.name == "optional" else target
        return Type("optional", (_field_type(holder, written, is_optional=False),))
    if target.name in ("map", "dyn"):
        return _inside(target, "map")
    if (found := target.fields.get(field_name(written))) is None:
        raise CelError(f"undefined field '{written}'")
    return found


def _all_fit(wanted: Iterable[Type], given: Iterable[Type], bound: dict[str, Type]) -> bool:
    return all(_fits(each, other, bound) for each, other in zip(wanted, given, strict=True))


def _fits(wanted: Type, given: Type, bound: dict[str, Type]) -> bool:
    """Whether an argument fits a parameter. Notes in `bound` what each of the signature's letters stands for."""
    if len(wanted.name) == 1:
        earlier = bound.setdefault(wanted.name, given)
        bound[wanted.name] = DYN if given == DYN else earlier
        return _fits(earlier, given, bound)
    names = (wanted.name, given.name)
    if "dyn" in names:
        return True
    if "null_type" in names:
        return not any(name in _NOT_NULLABLE for name in names)
    return wanted.name == given.name and _all_fit(wanted.parameters, given.parameters, bound)


def _filled(result: Type, bound: dict[str, Type]) -> Type:
    if len(result.name) == 1:
        return bound.get(result.name, DYN)
    return replace(result, parameters=tuple(_filled(each, bound) for each in result.parameters))
