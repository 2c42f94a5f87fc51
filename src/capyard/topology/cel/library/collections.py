"""Functions of lists, sets and maps."""

import operator
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from itertools import pairwise
from typing import Any

from capyard.topology.cel.library.overloads import define
from capyard.topology.cel.library.standard import ORDERED, signed, unsigned
from capyard.topology.cel.values import NONE, CelError, Optional, contains, equal, some

_LONGEST_RANGE = 1_000_000
_SUMS: dict[str, Callable[[list[Any]], object]] = {
    "int": lambda items: signed(sum(items)),
    "uint": lambda items: unsigned(sum(items)),
    "double": lambda items: sum(items, 0.0),
    "duration": lambda items: sum(items, timedelta()),
}


def look_up(container: Any, key: Any) -> Optional:
    """An item of a list, a map or an object, which may itself be an optional."""
    if isinstance(container, Optional):
        return look_up(container.value, key) if container.has_value else NONE
    if isinstance(container, list):
        return some(container[int(key)]) if key in range(len(container)) else NONE
    if isinstance(container, dict):
        return some(container[key]) if key in container else NONE
    raise CelError(f"no such key: {key}")


def item(container: Any, key: Any) -> Any:
    found = look_up(container, key)
    if isinstance(container, Optional):
        return found
    if not found.has_value:
        raise CelError(f"index out of bounds: {key}" if isinstance(container, list) else f"no such key: {key}")
    return found.value


def _positions(items: list[Any], wanted: object) -> list[int]:
    return [index for index, each in enumerate(items) if equal(each, wanted)] or [-1]


def _includes(items: list[Any], others: list[Any]) -> bool:
    return all(contains(items, each) for each in others)


def _extreme(choose: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    if not items:
        raise CelError(f"{choose.__name__} called on empty list")
    return choose(items)


def _slice(items: list[Any], start: int, end: int) -> list[Any]:
    if not 0 <= start <= end <= len(items):
        raise CelError(f"cannot slice({start}, {end}) a list of {len(items)} items")
    return items[start:end]


def _flattened(items: list[Any], depth: int = 1) -> list[Any]:
    if depth < 0:
        raise CelError("level must be non-negative")
    parts = (_flattened(each, depth - 1) if depth and isinstance(each, list) else [each] for each in items)
    return [inner for part in parts for inner in part]


def _range(count: int) -> list[int]:
    if count > _LONGEST_RANGE:
        raise CelError("the range is too long")
    return list(range(count))


for container, key in (("list<A>", "int"), ("map<K,A>", "K")):
    define(f"[] {container} {key} -> A", item)
    define(f"[] optional<{container}> {key} -> optional<A>", item)
    define(f"[?] {container} {key} -> optional<A>", look_up)
    define(f"[?] optional<{container}> {key} -> optional<A>", look_up)
for kind in ("string", "bytes", "list<A>", "map<K,A>"):
    define(f"size {kind} -> int", len)
    define(f".size {kind} -> int", len)
for kind in ("string", "bytes", "list<A>"):
    define(f"+ {kind} {kind} -> {kind}", operator.add)
define("in A list<A> -> bool", lambda wanted, items: contains(items, wanted))
define("in K map<K,A> -> bool", lambda wanted, mapping: wanted in mapping)

for kind in ORDERED:
    define(f".isSorted list<{kind}> -> bool", lambda items: all(a <= b for a, b in pairwise(items)))
    define(f".min list<{kind}> -> {kind}", partial(_extreme, min))
    define(f".max list<{kind}> -> {kind}", partial(_extreme, max))
    define(f".sort list<{kind}> -> list<{kind}>", sorted)
for kind, total in _SUMS.items():
    define(f".sum list<{kind}> -> {kind}", total)
define(".indexOf list<A> A -> int", lambda items, wanted: _positions(items, wanted)[0])
define(".lastIndexOf list<A> A -> int", lambda items, wanted: _positions(items, wanted)[-1])
define(".first list<A> -> optional<A>", lambda items: look_up(items, 0))
define(".last list<A> -> optional<A>", lambda items: look_up(items, len(items) - 1))
define(".slice list<A> int int -> list<A>", _slice)
define(".reverse list<A> -> list<A>", lambda items: items[::-1])
define(".distinct list<A> -> list<A>", lambda items: [x for i, x in enumerate(items) if not contains(items[:i], x)])
define(".flatten list<list<A>> -> list<A>", _flattened)
define(".flatten list<dyn> int -> list<dyn>", _flattened)
define("lists.range int -> list<int>", _range)

define("sets.contains list<A> list<A> -> bool", _includes)
define("sets.equivalent list<A> list<A> -> bool", lambda a, b: _includes(a, b) and _includes(b, a))
define("sets.intersects list<A> list<A> -> bool", lambda a, b: any(contains(a, each) for each in b))
