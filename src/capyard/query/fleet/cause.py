"""One reason why a cluster or a Machine is not as it should be."""

import re
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec

from capyard.api.common import Condition
from capyard.kube.objects import Resource
from capyard.query import object_status

PATIENCE = timedelta(minutes=10)
"""How long a wait may take before it counts as stuck. A health check gives a new Node as long."""
BLOCKED_PATIENCE = timedelta(minutes=1)
"""The same, for a wait that usually needs a person, such as a drain that a disruption budget blocks."""

_BLOCKED = re.compile(
    r"allows no disruption|disruption budget|Waiting for a free |Check that it is running|does not exist|[Nn]ot found"
)
_LONGEST_SUMMARY = 240


class Severity(StrEnum):
    """The gravest comes first."""

    HELD = "Held"
    FAILED = "Failed"
    """Something that was asked for could not be done."""
    DEGRADED = "Degraded"
    """Something that worked has stopped working."""
    PAUSED = "Paused"
    STUCK = "Stuck"
    """A wait has taken too long."""
    WAITING = "Waiting"


class Cause(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What is wrong with which object, and what to do about it."""

    kind: str
    name: str
    severity: Severity
    reason: str
    message: str
    advice: str = ""
    since: datetime | None = None
    final: bool = False
    """Whether only a person can end it."""
    others: tuple[str, ...] = ()
    """The names of further objects of this kind that have the same trouble."""

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.name}" + (f" and {len(self.others)} more" if self.others else "")

    @property
    def summary(self) -> str:
        return first_item(self.message) or self.reason

    def __str__(self) -> str:
        return self.summary if self.kind == "Cluster" else f"{self.subject}: {self.summary}"


def of(obj: Resource, condition: Condition, severity: Severity, *, final: bool = False) -> Cause:
    """The cause that one of an object's conditions states."""
    return Cause(
        kind=obj.kind,
        name=obj.name,
        severity=severity,
        reason=condition.reason or condition.type,
        message=condition.message or f"{condition.type} is {condition.status} ({condition.reason or 'no reason'})",
        since=condition.last_transition_time,
        final=final,
    )


def waiting(obj: Resource, condition: Condition, now: datetime, since: datetime | None = None) -> Cause:
    """A wait, which is stuck once it has lasted too long. `since` is the last progress, if the condition is older."""
    unpaused = pause.last_transition_time if (pause := object_status.by_type(obj).get("Paused")) else None
    began = max(
        filter(None, (condition.last_transition_time, since, unpaused)), default=obj.metadata.creation_timestamp
    )
    patience = BLOCKED_PATIENCE if _BLOCKED.search(condition.message) else PATIENCE
    severity = Severity.STUCK if began and now - began >= patience else Severity.WAITING
    return msgspec.structs.replace(of(obj, condition, severity), since=began)


def first_item(message: str) -> str:
    """A message on one line. Messages are nested lists, and this follows the first item down to its leaf."""
    parts = []
    for line in message.strip().splitlines():
        parts.append(line.strip().removeprefix("* "))
        if not line.endswith(":"):
            break
    text = " ".join(" ".join(parts).split())
    return text if len(text) <= _LONGEST_SUMMARY else text[: _LONGEST_SUMMARY - 3] + "..."
