"""The functions of a patch's template: Go's own and Sprig's, with repeatable results and a limit on their work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple
from functools import wraps
from typing import Any

from gotpl import BudgetExceededError
from gotpl.funcs.sprig import hermetic_text_func_map, semver
from gotpl.runtime.callables import PreparedFunctionRegistry
from gotpl.runtime.results import unwrap_function_result
from gotpl.runtime.sync_vm import _builtin_functions
from gotpl.runtime.values import INVALID, UNTYPED_NIL

from capyard.api.templates import printf
from capyard.topology.patch_inputs import UNSTABLE

Function = Callable[..., Any]

MAX_SIZE = 1 << 20
"""Of a template's output, and of any value on the way there."""
IDENTITY = "(template)"
"""A function that returns its argument. No template can spell this name."""

# Work is counted in characters. A call, and each part of a list or a map, count as several.
_MAX_WORK, _CALL_WORK, _PART_WORK = 10 * MAX_SIZE, 200, 8
_work_left: ContextVar[int] = ContextVar("work_left")


@contextmanager
def metered() -> Iterator[None]:
    """Gives the functions that are called in the block one budget."""
    token = _work_left.set(_MAX_WORK)
    try:
        yield
    finally:
        _work_left.reset(token)


def _spend(work: int) -> None:
    _work_left.set(left := _work_left.get() - max(work, 0))
    if left < 0:
        raise BudgetExceededError("the template does too much work")


def _size(value: object) -> int:
    """Stops at the limit, since a value may hold itself, or the same part many times."""
    size, pending = 0, [value]
    while pending and size <= MAX_SIZE:
        if isinstance(part := pending.pop(), str):
            size += len(part)
        elif isinstance(part, dict | list):
            size += _PART_WORK * len(part)
            pending += (*part, *part.values()) if isinstance(part, dict) else part
    if size > MAX_SIZE:
        raise BudgetExceededError(f"the template makes a value of more than {MAX_SIZE >> 20} MiB")
    return size


class Version(semver.Version):
    """What `semver` returns, with the methods of Go's type that gotpl lacks."""

    ADDED_METHODS = (
        *("String", "IncMajor", "IncMinor", "IncPatch"),
        *("LessThan", "LessThanEqual", "GreaterThan", "GreaterThanEqual", "Equal"),
    )

    def String(self) -> str:
        return str(self)

    def LessThan(self, other: semver.Version) -> bool:
        return self.Compare(other) < 0

    def LessThanEqual(self, other: semver.Version) -> bool:
        return self.Compare(other) <= 0

    def GreaterThan(self, other: semver.Version) -> bool:
        return self.Compare(other) > 0

    def GreaterThanEqual(self, other: semver.Version) -> bool:
        return self.Compare(other) >= 0

    def Equal(self, other: semver.Version) -> bool:
        return self.Compare(other) == 0

    def IncMajor(self) -> "Version":
        return self._release(self.Major + 1, 0, 0)

    def IncMinor(self) -> "Version":
        return self._release(self.Major, self.Minor + 1, 0)

    def IncPatch(self) -> "Version":
        return self._release(self.Major, self.Minor, self.Patch + (not self.Prerelease()))

    def _release(self, *numbers: int) -> "Version":
        prefix = "v" if self.Original().startswith("v") else ""
        return _semver(prefix + ".".join(map(str, numbers)))


def _semver(text: str) -> Version:
    return Version(*astuple(semver.semver(text)))


_GO = {name: function for name, function in _builtin_functions("go").items() if name != "call"}


def _eq(value: object, other: object, *more: object) -> bool:
    """Go finds nil unequal to any other value, where gotpl fails."""
    return any(value is each if value is None or each is None else _GO["eq"](value, each) for each in (other, *more))


def _indenting(spaces: int, text: str) -> int:
    return spaces * (text.count("\n") + 1)


def _counting(*numbers: int) -> int:
    return 2 * _PART_WORK * (max(0, *numbers) - min(0, *numbers))


def _matching(pattern: str, text: str, last: object = "") -> int:
    return len(text) * (len(pattern) + len(str(last)))


_REPLACED: dict[str, Function] = {
    IDENTITY: lambda value=None: value,
    "eq": _eq,
    "ne": lambda value, other: not _eq(value, other),
    "printf": printf,
    "semver": _semver,
    # Go gives these in a random order.
    "keys": lambda *maps: [key for each in maps for key in sorted(each)],
    "values": lambda mapping: [mapping[key] for key in sorted(mapping)],
}
_ESTIMATES: dict[str, Callable[..., int]] = {
    "repeat": lambda count, text: count * len(text),
    "indent": _indenting,
    "nindent": _indenting,
    "replace": lambda old, new, text: text.count(old) * len(new),
    "join": lambda separator, items: len(separator) * len(items if isinstance(items, list) else ""),
    "wrapWith": lambda width, separator, text: len(separator) * len(text) // max(width, 1),
    "until": _counting,
    "untilStep": lambda start, stop, step: _counting((stop - start) // (step or 1)),
    "seq": lambda *numbers: _counting(*numbers) if len(numbers) < 2 else _counting(numbers[-1] - numbers[0]),
    "uniq": lambda items: _PART_WORK * len(items) ** 2,
    "round": lambda value, digits, *_: digits,
    "derivePassword": lambda *_: MAX_SIZE,
    **{f"regex{verb}": _matching for verb in ("Match", "Find", "FindAll", "Split", "ReplaceAll", "ReplaceAllLiteral")},
}
"""The work of the functions that can do far more than the size of their arguments suggests."""
_MAP_ARGUMENTS = {
    **dict.fromkeys(("get", "set", "unset", "hasKey", "pick", "omit", "values"), slice(1)),
    **dict.fromkeys(("keys", "merge", "mergeOverwrite"), slice(None)),
    "pluck": slice(1, None),
}
"""Where Go reads a missing value as an empty map."""


def _adapted(name: str, function: Function) -> Function:
    plain = name[4].lower() + name[5:] if name.startswith("must") else name
    estimate, maps = _ESTIMATES.get(plain), _MAP_ARGUMENTS.get(plain, slice(0))
    nil = UNTYPED_NIL if name in ("print", "printf", "println") else None

    @wraps(function)  # gotpl checks the arguments against the signature.
    def call(*given: object) -> object:
        arguments = [nil if each is None or each is INVALID or each is UNTYPED_NIL else each for each in given]
        arguments[maps] = [{} if each is None else each for each in arguments[maps]]
        _spend(_CALL_WORK + (estimate(*arguments) if estimate else 0))
        _spend(sum(len(each) for each in arguments if isinstance(each, str | list)))
        result = unwrap_function_result(function(*arguments))
        _spend(_size(result))
        return INVALID if result is None else result

    return call


ALL = PreparedFunctionRegistry(
    {
        name: _adapted(name, function)
        for name, function in (_GO | hermetic_text_func_map() | _REPLACED).items()
        if name not in UNSTABLE
    }
)
