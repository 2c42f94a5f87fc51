"""CEL's operators, conversions and optionals."""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal

from capyard.topology.cel.library.overloads import define
from capyard.topology.cel.values import NONE, CelError, Optional, TypeValue, UInt, equal, some, type_name

NUMBERS = ("int", "uint", "double")
ORDERED = (*NUMBERS, "bool", "string", "bytes", "duration", "timestamp")
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)


def signed(number: float) -> int:
    if not -(2**63) <= number < 2**63:
        raise CelError("integer overflow")
    return int(number)


def unsigned(number: float) -> UInt:
    if not 0 <= number < 2**64:
        raise CelError("unsigned integer overflow")
    return UInt(number)


def double_text(number: float) -> str:
    """As Go's `%g` prints it."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    exact = Decimal(repr(number)).normalize()
    if -4 <= exact.adjusted() < 6:
        return f"{exact:f}"
    return f"{exact.scaleb(-exact.adjusted()):f}e{exact.adjusted():+03}"


def _quotient(left: int, right: int) -> int:
    """Rounds towards zero."""
    if right == 0:
        raise CelError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _divided(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _read_integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,30}", text):
        raise CelError("the string is not an integer")
    return int(text)


def _read_bool(text: str) -> bool:
    if text not in _BOOLEANS:
        raise CelError("the string is not a boolean")
    return _BOOLEANS[text]


def _value(maybe: Optional) -> object:
    if not maybe.has_value:
        raise CelError("optional.none() has no value")
    return maybe.value


def _then(first: Callable[..., int], second: Callable[[int], int]) -> Callable[..., int]:
    return lambda *arguments: second(first(*arguments))


define("== A A -> bool", equal)
define("!= A A -> bool", lambda left, right: not equal(left, right))
define("! bool -> bool", operator.not_)
# The evaluator runs these three itself, since they may leave an argument out.
define("&& bool bool -> bool", operator.and_)
define("|| bool bool -> bool", operator.or_)
define("?: bool A A -> A", lambda condition, if_true, if_false: if_true if condition else if_false)
for symbol, compare in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
    for left in ORDERED:
        for right in NUMBERS if left in NUMBERS else (left,):
            define(f"{symbol} {left} {right} -> bool", compare)

_ARITHMETIC: dict[str, Callable[..., int]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_DIVISION: dict[str, Callable[..., int]] = {"/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)}
for kind, checked in (("int", signed), ("uint", unsigned)):
    for symbol, calculate in (_ARITHMETIC | _DIVISION).items():
        define(f"{symbol} {kind} {kind} -> {kind}", _then(calculate, checked))
    for source in NUMBERS:
        define(f"{kind} {source} -> {kind}", checked)
    define(f"{kind} string -> {kind}", _then(_read_integer, checked))
    define(f"string {kind} -> string", lambda number: str(int(number)))
for symbol, calculate in _ARITHMETIC.items():
    define(f"{symbol} double double -> double", calculate)
define("/ double double -> double", _divided)
define("- int -> int", lambda number: signed(-number))
define("- double -> double", operator.neg)

for source in (*NUMBERS, "string"):
    define(f"double {source} -> double", float)
define("string double -> string", double_text)
define("string bool -> string", lambda value: str(value).lower())
define("string string -> string", str)
define("string bytes -> string", bytes.decode)
define("bytes string -> bytes", str.encode)
define("bytes bytes -> bytes", bytes)
define("bool bool -> bool", bool)
define("bool string -> bool", _read_bool)
define("dyn A -> dyn", lambda value: value)
define("type A -> type", lambda value: TypeValue(type_name(value)))

define("optional.of A -> optional<A>", some)
define("optional.ofNonZeroValue A -> optional<A>", lambda value: some(value) if value else NONE)
define("optional.none -> optional<A>", lambda: NONE)
define(".hasValue optional<A> -> bool", lambda maybe: maybe.has_value)
define(".value optional<A> -> A", _value)
define(".or optional<A> optional<A> -> optional<A>", lambda maybe, other: maybe if maybe.has_value else other)
define(".orValue optional<A> A -> A", lambda maybe, other: maybe.value if maybe.has_value else other)
for name in ("optional.unwrap", ".unwrapOpt"):
    define(f"{name} list<optional<A>> -> list<A>", lambda items: [each.value for each in items if each.has_value])
