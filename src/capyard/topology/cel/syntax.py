"""Reads a CEL expression into a tree."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from capyard.topology.cel.values import CelError, UInt

T = TypeVar("T")


@dataclass(frozen=True)
class Literal:
    value: object


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Select:
    """`target.field`, or `target.?field` if it is optional."""

    target: "Node"
    field: str
    is_optional: bool = False


@dataclass(frozen=True)
class Has:
    select: Select


@dataclass(frozen=True)
class Call:
    """A function or an operator. A method's name begins with a dot, and its receiver is the first argument."""

    name: str
    arguments: tuple["Node", ...]


class Entry(NamedTuple):
    """One item of a list or a map. With `?` in front, its value is an optional, and is left out if absent."""

    key: "Node | None"
    value: "Node"
    is_optional: bool


@dataclass(frozen=True)
class Collection:
    is_map: bool
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Loop:
    """A macro such as `target.all(x, body)` or `target.map(x, condition, body)`."""

    macro: str
    target: "Node"
    variables: tuple[str, ...]
    condition: "Node | None"
    body: "Node"


Node = Literal | Name | Select | Has | Call | Collection | Loop

_TOKEN = re.compile(
    r"""(?P<blank>\s+|//[^\n]*)
    |(?P<raw>(?:[bB]?[rR]|[rR][bB])(?P<q>'{3}|"{3}|'|")(?s:.)*?(?P=q))
    |(?P<text>[bB]?(?:(?P<long>'{3}|"{3})(?s:\\.|.)*?(?P=long)|(?P<short>['"])(?:\\.|[^\\\n])*?(?P=short)))
    |(?P<double>[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)
    |(?P<integer>(?:0[xX][0-9a-fA-F]+|[0-9]+)[uU]?)
    |(?P<name>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<symbol>&&|\|\||[<>=!]=|[-+*/%<>!?:.,()\[\]{}])""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"""\\([abfnrtv\\'"`?]|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|)""")
_BINARY = (("||",), ("&&",), ("<", "<=", ">", ">=", "==", "!=", "in"), ("+", "-"), ("*", "/", "%"))
"""From the loosest to the tightest."""
_CONSTANTS = {"true": True, "false": False, "null": None}
_NAMESPACES = ("sets", "lists", "strings", "optional", "format", "ip")
_MACROS = {
    # By the name and the number of arguments: how many of those are variables.
    **{(name, count): count - 1 for name in ("all", "exists", "exists_one") for count in (2, 3)},
    **{(name, count): 2 for name in ("transformList", "transformMap", "transformMapEntry") for count in (3, 4)},
    **{(name, 2): 1 for name in ("map", "filter", "sortBy", "optMap", "optFlatMap")},
    ("map", 3): 1,
    ("existsOne", 3): 2,
}


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse(source: str) -> Node:
    """Raises CelError."""
    parser = _Parser(list(_tokens(source)))
    tree = parser.expression()
    parser.expect("")
    return tree


def _tokens(source: str) -> Iterator[_Token]:
    position = 0
    while position < len(source):
        if not (found := _TOKEN.match(source, position)):
            raise CelError(f"syntax error at character {position + 1}, {source[position]}")
        if found.lastgroup != "blank":
            yield _Token(str(found.lastgroup), found[0], position + 1)
        position = found.end()
    yield _Token("end", "", position + 1)


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self._tokens = tokens[::-1]

    def expression(self) -> Node:
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        if_true = self._binary(0)
        self.expect(":")
        return Call("?:", (condition, if_true, self.expression()))

    def expect(self, text: str) -> None:
        if not self._take(text):
            raise _unexpected(self._tokens[-1])

    def _take(self, *texts: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].text in texts else None

    def _binary(self, level: int) -> Node:
        if level == len(_BINARY):
            return self._unary()
        left = self._binary(level + 1)
        while operator := self._take(*_BINARY[level]):
            left = Call(operator.text, (left, self._binary(level + 1)))
        return left

    def _unary(self) -> Node:
        if not (operator := self._take("!", "-")):
            return self._suffixes(self._primary())
        if operator.text == "-" and self._tokens[-1].kind == "integer":  # The lowest integer has no positive form.
            return self._suffixes(Literal(_integer("-" + self._tokens.pop().text)))
        return Call(operator.text, (self._unary(),))

    def _suffixes(self, node: Node) -> Node:
        while opening := self._take(".", "["):
            is_optional = bool(self._take("?"))
            if opening.text == "[":
                node = Call("[?]" if is_optional else "[]", (node, self.expression()))
                self.expect("]")
            elif (name := self._tokens.pop()).kind != "name":
                raise _unexpected(name)
            elif not is_optional and self._take("("):
                node = _method(node, name.text, self._listed(self.expression, ")"))
            else:
                node = Select(node, name.text, is_optional)
        return node

    def _primary(self) -> Node:
        match token := self._tokens.pop():
            case _Token("name", text) if text in _CONSTANTS:
                return Literal(_CONSTANTS[text])
            case _Token("name", text):
                return _function(text, self._listed(self.expression, ")")) if self._take("(") else Name(text)
            case _Token("integer", text):
                return Literal(_integer(text))
            case _Token("double", text):
                return Literal(float(text))
            case _Token("raw" | "text", text):
                return Literal(_unquoted(text))
            case _Token("symbol", "("):
                inner = self.expression()
                self.expect(")")
                return inner
            case _Token("symbol", "["):
                return Collection(False, self._listed(self._item, "]"))
            case _Token("symbol", "{"):
                return Collection(True, self._listed(self._pair, "}"))
        raise _unexpected(token)

    def _item(self) -> Entry:
        is_optional = bool(self._take("?"))
        return Entry(None, self.expression(), is_optional)

    def _pair(self) -> Entry:
        _, key, is_optional = self._item()
        self.expect(":")
        return Entry(key, self.expression(), is_optional)

    def _listed(self, read: Callable[[], T], closing: str) -> tuple[T, ...]:
        items = []
        while not self._take(closing):
            items.append(read())
            if self._tokens[-1].text != closing:
                self.expect(",")
        return tuple(items)


def _function(name: str, arguments: tuple[Node, ...]) -> Node:
    match name, arguments:
        case "has", (Select(is_optional=False) as select,):
            return Has(select)
        case "has", _:
            raise CelError("has() takes a field, such as self.name")
    return Call(name, arguments)


def _method(target: Node, name: str, arguments: tuple[Node, ...]) -> Node:
    if count := _MACROS.get((name, len(arguments))):
        variables = tuple(each.name for each in arguments[:count] if isinstance(each, Name))
        if len(set(variables)) < count:
            raise CelError(f"{name}() begins with the names of its variables")
        *condition, body = arguments[count:]
        return Loop("exists_one" if name == "existsOne" else name, target, variables, next(iter(condition), None), body)
    if isinstance(target, Name) and target.name in _NAMESPACES and (target.name != "ip" or name == "isCanonical"):
        return Call(f"{target.name}.{name}", arguments)
    return Call(f".{name}", (target, *arguments))


def _integer(text: str) -> int:
    digits = text.lower().removesuffix("u")
    number = int(digits, 16 if "x" in digits else 10)
    is_unsigned = text[-1] in "uU"
    if not (0 <= number < 2**64 if is_unsigned else -(2**63) <= number < 2**63):
        raise CelError(f"the number {text} is out of range")
    return UInt(number) if is_unsigned else number


def _unquoted(literal: str) -> str | bytes:
    quoted = literal.lstrip("bBrR")
    prefix = literal[: -len(quoted)].lower()
    marks = 3 if len(quoted) >= 6 and quoted[:3] in ("'''", '"""') else 1
    body = quoted[marks:-marks]
    if "b" in prefix:  # One character for each byte, as an escape gives.
        body = body.encode().decode("latin-1")
    try:
        text = body if "r" in prefix else _ESCAPE.sub(_unescaped, body)
        return text.encode("latin-1") if "b" in prefix else text
    except UnicodeError:
        raise CelError(f"{literal} has an escape that is out of range") from None


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[1]:
        raise CelError("a string has an unknown escape; double the backslash, or write r'...'")
    return escape[1] if escape[1] in "`?" else codecs.decode(escape[0].replace("X", "x"), "unicode_escape")


def _unexpected(token: _Token) -> CelError:
    return CelError(f"syntax error at character {token.column}, {token.text or 'the end'}")
