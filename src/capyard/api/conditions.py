"""Builds, merges and sums up conditions. The functions named `old_...` do so in the deprecated form of v1beta1."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from capyard.api.common import Condition, OldCondition
from capyard.kube.objects import Resource
from capyard.messages import first_names

TRUE, FALSE, UNKNOWN = "True", "False", "Unknown"

HELD = "Held"
REMOTE_PROBE = "RemoteConnectionProbe"
STEP_FAILED = "StepFailed"
STEP_WITHHELD = "StepWithheld"

GOOD_WHEN_FALSE = frozenset(
    {
        "ScalingUp",
        "ScalingDown",
        "Remediating",
        "RollingOut",
        "RolloutPending",
        "Updating",
        "Upgrading",
        "Deleting",
        "Paused",
        HELD,
        STEP_FAILED,
        STEP_WITHHELD,
    }
)
"""The conditions of negative polarity."""

_LONGEST_MESSAGE = 10_000
_NAMES_SHOWN = 3
# Conditions are sorted by type, except that these come first or last.
_SORT_RANKS = {"Available": -2, "Ready": -1, "Paused": 1, "Deleting": 2}

C = TypeVar("C", Condition, OldCondition)


def true(type_: str, reason: str, message: str = "") -> Condition:
    return Condition(type=type_, status=TRUE, reason=reason, message=message)


def false(type_: str, reason: str, message: str = "") -> Condition:
    return Condition(type=type_, status=FALSE, reason=reason, message=message)


def unknown(type_: str, reason: str, message: str = "") -> Condition:
    return Condition(type=type_, status=UNKNOWN, reason=reason, message=message)


def old_true(type_: str) -> OldCondition:
    return OldCondition(type=type_, status=TRUE)


def old_false(type_: str, reason: str, severity: str = "Info", message: str = "") -> OldCondition:
    return OldCondition(type=type_, status=FALSE, reason=reason, severity=severity, message=message)


def old_unknown(type_: str, reason: str, message: str = "") -> OldCondition:
    return OldCondition(type=type_, status=UNKNOWN, reason=reason, message=message)


def find(conditions: Iterable[C], type_: str) -> C | None:
    return next((each for each in conditions if each.type == type_), None)


def is_true(conditions: Iterable[Condition] | Iterable[OldCondition], type_: str) -> bool:
    return any(each.type == type_ and each.status == TRUE for each in conditions)


def is_false(conditions: Iterable[Condition] | Iterable[OldCondition], type_: str) -> bool:
    return any(each.type == type_ and each.status == FALSE for each in conditions)


def names_a_failure(reason: str) -> bool:
    """Whether a provider's reason says that it has failed. The contract names none, but their words are much alike."""
    return any(word in reason for word in ("Fail", "Error", "Invalid", "Duplicate", "Gone", "Stopped", "Terminated"))


def merge(
    existing: Sequence[Condition],
    wanted: Iterable[Condition],
    generation: int,
    now: datetime,
    drop: Collection[str] = (),
) -> tuple[Condition, ...]:
    """The conditions to store: the `existing` ones, updated with the `wanted` ones, without the types in `drop`.

    Other writers' conditions stay. A transition time changes only when the condition's status does.
    """
    current = (replace(each, observed_generation=generation) for each in wanted)
    return _merge(existing, current, now, drop)


def merge_old(
    existing: Sequence[OldCondition], wanted: Iterable[OldCondition], now: datetime, drop: Collection[str] = ()
) -> tuple[OldCondition, ...]:
    """As `merge`, for deprecated conditions."""
    return _merge(existing, wanted, now, drop)


def _merge(existing: Sequence[C], wanted: Iterable[C], now: datetime, drop: Collection[str]) -> tuple[C, ...]:
    merged = {each.type: each for each in existing if each.type not in drop}
    for condition in wanted:
        before = merged.get(condition.type)
        since = before.last_transition_time if before and before.status == condition.status else now
        message = condition.message[:_LONGEST_MESSAGE]
        merged[condition.type] = replace(condition, last_transition_time=since, message=message)
    return tuple(sorted(merged.values(), key=lambda each: (_SORT_RANKS.get(each.type, 0), each.type)))


def summary(
    type_: str,
    conditions: Iterable[Condition],
    of: Iterable[str],
    *,
    reasons: tuple[str, str, str],
    negative: Collection[str] = (),
) -> Condition:
    """Sums up several conditions of one object: True if every type in `of` is good, and False if any is bad.

    Otherwise it is Unknown. `reasons` go with True, False and Unknown. `negative` names further types that are good
    when False, as readiness gates can be.
    """
    by_type = {each.type: each for each in conditions}
    bad, unsure = [], []
    for name in dict.fromkeys(of):
        good = FALSE if name in GOOD_WHEN_FALSE or name in negative else TRUE
        if (condition := by_type.get(name)) is None:
            unsure.append(bullet(name, "not reported yet"))
        elif condition.status == UNKNOWN:
            unsure.append(bullet(name, condition.message or condition.reason))
        elif condition.status != good:
            bad.append(bullet(name, condition.message or condition.reason))
    return _combined(type_, bad, unsure, reasons)


class _Line(NamedTuple):
    """What some objects have in common, so that they share a line of a message."""

    is_bad: bool
    """False if their condition is only Unknown."""
    kind: str
    message: str


def aggregate(
    type_: str,
    sources: Iterable[tuple[Resource, Condition | None]],
    *,
    reasons: tuple[str, str, str],
) -> Condition:
    """Sums up one condition across many objects. Objects with the same message share a line.

    For a type that is good when False, the result is True as soon as one source is. `reasons` go with True, False
    and Unknown.
    """
    good = FALSE if type_ in GOOD_WHEN_FALSE else TRUE
    groups: dict[_Line, list[str]] = {}
    for obj, condition in sources:
        if condition is None:
            groups.setdefault(_Line(False, obj.kind, "not reported yet"), []).append(obj.name)
        elif condition.status != good:
            line = _Line(condition.status != UNKNOWN, obj.kind, condition.message or condition.reason)
            groups.setdefault(line, []).append(obj.name)
    ranked = sorted(groups.items(), key=lambda group: (not group[0].is_bad, -len(group[1]), min(group[1])))
    lines = [bullet(listing(line.kind, names), line.message) for line, names in ranked[:_NAMES_SHOWN]]
    if others := sum(len(names) for _, names in ranked[_NAMES_SHOWN:]):
        lines.append(f"* and {others} more")
    if any(line.is_bad for line in groups):
        return _combined(type_, lines, [], reasons, good)
    return _combined(type_, [], lines, reasons, good)


def _combined(
    type_: str, bad: list[str], unsure: list[str], reasons: tuple[str, str, str], good: str = TRUE
) -> Condition:
    if bad:
        status = FALSE if good == TRUE else TRUE
    elif unsure:
        status = UNKNOWN
    else:
        status = good
    reason = reasons[(TRUE, FALSE, UNKNOWN).index(status)]
    return Condition(type=type_, status=status, reason=reason, message="\n".join(bad + unsure))


def old_summary(conditions: Iterable[OldCondition], of: Sequence[str]) -> OldCondition:
    """The deprecated `Ready`: a copy of the worst condition among `of`. Of equally bad ones, the first in `of` wins."""
    ranks = {(FALSE, "Error"): 0, (FALSE, "Warning"): 1, (FALSE, "Info"): 2, (TRUE, ""): 3}
    present = [each for each in conditions if each.type in of]
    if not present:
        return old_true("Ready")
    worst = min(present, key=lambda each: (ranks.get((each.status, each.severity), 4), of.index(each.type)))
    return replace(worst, type="Ready")


def bullet(subject: str, message: str) -> str:
    """One item of a message. A message that is itself a list is nested under it."""
    indented = message.replace("\n", "\n  ")
    return f"* {subject}:\n  {indented}" if message.startswith("* ") else f"* {subject}: {indented}"


def listing(kind: str, names: Iterable[str]) -> str:
    """`Machine a`, or `Machines a, b, c and 2 more`."""
    ordered = sorted(names)
    return f"{kind}{'s' if len(ordered) != 1 else ''} {first_names(ordered, _NAMES_SHOWN)}"
