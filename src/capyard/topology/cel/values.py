"""CEL's values in Python. Most are the plain ones: `double` is a float, and `duration` a timedelta."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any


class CelError(Exception):
    """An expression is malformed, or has failed. `||` and `&&` ignore a failure that cannot change their result."""


class UInt(int):
    """An unsigned integer."""


class Record(dict[str, Any]):
    """An object with named fields, as opposed to a map."""


@dataclass(frozen=True)
class Optional:
    """A value that may be absent."""

    has_value: bool = False
    value: Any = None


@dataclass(frozen=True)
class TypeValue:
    """What `type(x)` gives."""

    name: str


NONE = Optional()
TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    type(None): "null_type",
    list: "list",
    dict: "map",
    Record: "object",
    datetime: "timestamp",
    timedelta: "duration",
    Optional: "optional",
    TypeValue: "type",
}
"""The library adds its own types."""


def some(value: object) -> Optional:
    return Optional(True, value)


def type_name(value: object) -> str:
    return TYPE_NAMES[type(value)]


def equal(left: Any, right: Any) -> bool:
    """As Python's `==`, except that true is not 1."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(each, right[key]) for key, each in left.items())
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def contains(items: list[Any], wanted: object) -> bool:
    return wanted in items if isinstance(wanted, str) else any(equal(item, wanted) for item in items)
