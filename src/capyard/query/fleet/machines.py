"""Finds what is wrong with one Machine."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions, keys
from capyard.api.common import Condition
from capyard.kube.objects import Resource, dig
from capyard.query import object_status
from capyard.query.fleet import cause
from capyard.query.fleet.cause import Cause, Severity

_BOOTSTRAP, _HOST, _NODE = "BootstrapConfigReady", "InfrastructureReady", "NodeHealthy"
_CHECKED, _REMEDIATED = "HealthCheckSucceeded", "OwnerRemediated"
# These only sum up the others, or are read on their own.
_DERIVED = ("Ready", "Available", "UpToDate", "NodeReady", "Paused", "Deleting", _REMEDIATED, conditions.STEP_WITHHELD)
_FIRST = (conditions.STEP_FAILED, _BOOTSTRAP, _HOST, _NODE)
_NEVER_MENDS = ("BootstrapFailed", "HostGone", "HostStopped", "DuplicateID", "ObjectDeleted", "NodeDeleted")
_CANNOT_TELL = ("InspectionFailed", "ConnectionDown", "InternalError")


def cause_of(machine: Resource, now: datetime) -> Cause | None:
    """The first thing that keeps a Machine from being Ready, or from going away. None if it is well."""
    stated = object_status.by_type(machine)
    if machine.deleting:
        return _of_deletion(machine, stated, now)
    if not stated:
        silence = conditions.unknown("Ready", "NotReported", "Waiting for its controller's first report")
        return cause.waiting(machine, silence, now)
    if failure := _declared_failure(machine, stated):
        return failure
    unwell = [each for each in stated.values() if each.type not in _DERIVED and not object_status.is_well(each)]
    if _is_true(stated, "Ready"):
        unwell = [each for each in unwell if each.type in (conditions.STEP_FAILED, "Updating")]
    elif not unwell:
        unwell = [stated["Ready"]] if "Ready" in stated else []
    if not unwell:
        return None
    return _judged(machine, stated, min(unwell, key=_order), now)


def _order(condition: Condition) -> tuple[int, bool]:
    """What a Machine needs first comes first. Among the rest, what is known to be bad."""
    rank = _FIRST.index(condition.type) if condition.type in _FIRST else len(_FIRST)
    return rank, condition.status == conditions.UNKNOWN


def _judged(machine: Resource, stated: Mapping[str, Condition], condition: Condition, now: datetime) -> Cause:
    has_run = bool(dig(machine, "status", "nodeRef"))
    if condition.type == conditions.STEP_FAILED:
        return cause.of(machine, condition, Severity.DEGRADED if has_run else Severity.FAILED)
    if condition.type == "Updating" or _is_true(stated, "Updating"):
        if conditions.names_a_failure(condition.reason) and condition.type == "Updating":
            return cause.of(machine, condition, Severity.FAILED)
        return cause.waiting(machine, stated["Updating"], now)
    if condition.reason in _NEVER_MENDS:
        # A health check replaces a lost host, but the successor of one that could not boot has the same template.
        mends = _is_going(stated) or (has_run and _is_checked(stated))
        return cause.of(machine, condition, Severity.DEGRADED if has_run else Severity.FAILED, final=not mends)
    has_failed = conditions.names_a_failure(condition.reason) and condition.reason not in _CANNOT_TELL
    if has_run and (condition.type == _HOST or not _is_joining(machine, stated, condition, now)):
        return cause.of(machine, condition, Severity.DEGRADED)
    if has_failed:
        return cause.of(machine, condition, Severity.FAILED)
    # Each stage has its own time: a Node is awaited from when the host is there.
    earlier = (stated[each].last_transition_time for each in (_BOOTSTRAP, _HOST) if _is_true(stated, each))
    return cause.waiting(machine, condition, now, max(filter(None, earlier), default=None))


def _is_joining(machine: Resource, stated: Mapping[str, Condition], condition: Condition, now: datetime) -> bool:
    """Whether a Node that is not well has only just come. One that has been available, or has gone silent, has not."""
    is_silent = condition.type == _NODE and condition.reason in ("NodeHealthyUnknown", "ConnectionDown")
    joined = object_status.time_at(machine, "status", "lastUpdated") or machine.metadata.creation_timestamp
    if is_silent or condition.type == _CHECKED or joined is None:
        return False
    unavailable_since = stated["Available"].last_transition_time if "Available" in stated else None
    return now - joined < cause.PATIENCE and (unavailable_since or joined) <= joined


def _is_going(stated: Mapping[str, Condition]) -> bool:
    """Whether a rollout or a remediation is about to replace the Machine."""
    if (outdated := stated.get("UpToDate")) and outdated.reason == "NotUpToDate":
        return True
    return _REMEDIATED in stated and _is_checked(stated)


def _is_checked(stated: Mapping[str, Condition]) -> bool:
    """Whether a health check looks after the Machine, and its owner has not refused to replace it."""
    refusal = stated.get(_REMEDIATED)
    return _CHECKED in stated and not (refusal and "CannotBeRemediated" in refusal.reason)


def _declared_failure(machine: Resource, stated: Mapping[str, Condition]) -> Cause | None:
    """A provider's `failureReason`, which the contract says is terminal."""
    old = dig(machine, "status", "deprecated", "v1beta1")
    if not (reason := dig(old, "failureReason")) or _is_true(stated, "Ready"):
        return None
    since = ready.last_transition_time if (ready := stated.get("Ready")) else None
    declared = conditions.false("Ready", reason, dig(old, "failureMessage") or reason)
    mends = _is_going(stated) or _is_checked(stated)
    return replace(cause.of(machine, declared, Severity.FAILED, final=not mends), since=since)


def _of_deletion(machine: Resource, stated: Mapping[str, Condition], now: datetime) -> Cause:
    if keys.PAUSED in machine.annotations:
        paused = conditions.true("Paused", "Paused", f"Its deletion is paused by the annotation {keys.PAUSED}")
        return cause.of(machine, paused, Severity.PAUSED, final=True)
    if _is_true(stated, conditions.STEP_FAILED):
        return cause.of(machine, stated[conditions.STEP_FAILED], Severity.FAILED)
    deleting = stated["Deleting"] if _is_true(stated, "Deleting") else conditions.true("Deleting", "Deleting")
    deleting = replace(deleting, message=deleting.message or "It is being deleted")
    return cause.waiting(machine, deleting, now, machine.metadata.deletion_timestamp)


def _is_true(stated: Mapping[str, Condition], type_: str) -> bool:
    return type_ in stated and stated[type_].status == conditions.TRUE
