"""Functions of strings: CEL's own and its extension, and Kubernetes' regular expressions and named formats."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from capyard.api import keys
from capyard.topology.cel.library.overloads import OVERLOADS, define, define_type
from capyard.topology.cel.values import NONE, CelError, Optional, some, type_name
from capyard.topology.sandbox import Rejected
from capyard.topology.variables import formats, patterns

_LONGEST = 1 << 22
_QUOTED = str.maketrans(dict(zip('\a\b\f\n\r\t\v\\"', (f"\\{each}" for each in 'abfnrtv\\"'), strict=True)))


def pattern(text: str) -> re.Pattern[str]:
    try:
        return patterns.compiled(text)
    except Rejected as error:
        raise CelError(str(error)) from None


def _within(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise CelError(f"index out of range: {index}")
    return index


def _substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else _within(text, end)
    if _within(text, start) > end:
        raise CelError(f"invalid substring range. start: {start}, end: {end}")
    return text[start:end]


def _split(text: str, separator: str, most: int = -1) -> list[str]:
    parts = text.split(separator) if separator else list(text)
    return parts if not 0 <= most < len(parts) else [*parts[: most - 1], separator.join(parts[most - 1 :])][:most]


def _replace(text: str, old: str, new: str, count: int = -1) -> str:
    _check_length(text.count(old) * len(new))
    return text.replace(old, new, count)


def _join(items: list[str], separator: str = "") -> str:
    _check_length(sum(len(each) + len(separator) for each in items))
    return separator.join(items)


def _check_length(length: int) -> None:
    if length > _LONGEST:
        raise CelError("the string would be too long")


def _find_all(text: str, expression: str, most: int = -1) -> list[str]:
    return [found[0] for found in islice(pattern(expression).finditer(text), most if most >= 0 else None)]


def _quote(text: str) -> str:
    return f'"{text.translate(_QUOTED)}"'


def _shown(value: Any, *, is_nested: bool = False) -> str:
    """What `%s` prints."""
    if isinstance(value, list):
        return f"[{', '.join(_shown(each, is_nested=True) for each in value)}]"
    if isinstance(value, dict):
        pairs = (":".join(_shown(each, is_nested=True) for each in pair) for pair in value.items())
        return f"{{{', '.join(sorted(pairs))}}}"
    if is_nested and isinstance(value, str | float):
        return _quote(value) if isinstance(value, str) else f"{value:f}"
    for overload in OVERLOADS["string"]:
        if overload.parameters[0].name == type_name(value):
            return str(overload.function(value))
    return "null" if value is None else str(getattr(value, "name", value))


def _format(layout: str, values: list[Any]) -> str:
    remaining = values[::-1]

    def clause(found: re.Match[str]) -> str:
        precision, verb = found[1] or ".6", found[2]
        if verb == "%":
            return "%"
        if not remaining:
            raise CelError("format() has more clauses than values")
        value = remaining.pop()
        match verb, value:
            case "s", _:
                return _shown(value)
            case "d" | "b" | "o" | "x" | "X", int():
                return format(value, verb)
            case "x" | "X", str() | bytes():
                digits = (value.encode() if isinstance(value, str) else value).hex()
                return digits.upper() if verb == "X" else digits
            case "f" | "e", float():
                return format(value, f",{precision}{verb}")
        raise CelError(f"%{verb} cannot print a value of type {type_name(value)}")

    return re.sub(r"%(\.[0-9]{1,2})?(.?)", clause, layout)


define(".contains string string -> bool", operator.contains)
define(".startsWith string string -> bool", str.startswith)
define(".endsWith string string -> bool", str.endswith)
define(".charAt string int -> string", lambda text, index: text[_within(text, index) : index + 1])
define(".indexOf string string -> int", str.find)
define(".indexOf string string int -> int", lambda text, part, start: text.find(part, _within(text, start)))
define(".lastIndexOf string string -> int", str.rfind)
define(".lastIndexOf string string int -> int", lambda text, x, end: text.rfind(x, 0, _within(text, end) + len(x)))
define(".lowerAscii string -> string", lambda text: text.encode().lower().decode())
define(".upperAscii string -> string", lambda text: text.encode().upper().decode())
define(".trim string -> string", str.strip)
define(".join list<string> -> string", _join)
define(".join list<string> string -> string", _join)
define(".format string list<dyn> -> string", _format)
define("strings.quote string -> string", _quote)
for last in ("", "int"):
    define(f".substring string int {last} -> string", _substring)
    define(f".split string string {last} -> list<string>", _split)
    define(f".replace string string string {last} -> string", _replace)
    define(f".findAll string string {last} -> list<string>", _find_all)
for name in ("matches", ".matches"):
    define(f"{name} string string -> bool", lambda text, expression: bool(pattern(expression).search(text)))
define(".find string string -> string", lambda text, expression: "".join(_find_all(text, expression, 1)))


@dataclass(frozen=True)
class Format:
    """A named format, such as `format.dns1123Label()`."""

    name: str

    def validate(self, text: str) -> Optional:
        return NONE if _NAMED[self.name](text) else some([f"must have the format {self.name}"])


def _as_prefix(check: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda text: check(text[:-2] + "a" if len(text) > 1 and text.endswith("-") else text)


_NAMES: dict[str, Callable[[str], bool]] = {
    "dns1123Label": partial(formats.fits, "k8s-short-name"),
    "dns1123Subdomain": partial(formats.fits, "k8s-long-name"),
    "dns1035Label": lambda text: text[:1].isalpha() and formats.fits("k8s-short-name", text),
}
_NAMED: dict[str, Callable[[str], bool]] = {
    **_NAMES,
    **{f"{name}Prefix": _as_prefix(check) for name, check in _NAMES.items()},
    **{name: partial(formats.fits, name) for name in ("uri", "uuid", "byte", "date", "datetime")},
    "qualifiedName": keys.is_label_key,
    "labelValue": keys.is_label_value,
}

define_type("Format", Format)
for name in _NAMED:
    define(f"format.{name} -> Format", partial(Format, name))
define("format.named string -> optional<Format>", lambda name: some(Format(name)) if name in _NAMED else NONE)
define(".validate Format string -> optional<list<string>>", Format.validate)
