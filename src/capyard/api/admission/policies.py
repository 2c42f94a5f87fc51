"""The rules for a RolloutPolicy that its schema cannot express, and for the edits that wait under one."""

from contextlib import suppress
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from capyard.api import versions
from capyard.api.admission import checks
from capyard.api.admission.checks import FieldWarning, Findings
from capyard.api.rollout_policy import Release, RolloutPolicy
from capyard.kube.admission import forbidden, invalid
from capyard.kube.objects import Json

# Later dates leave no room to count weeks from.
_LAST_YEAR = 9000


def rollout_policy(new: RolloutPolicy, old: RolloutPolicy | None) -> Findings:
    spec = new.spec
    yield from checks.selector("spec.clusterSelector", spec.cluster_selector)
    try:
        ZoneInfo(spec.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        yield invalid("spec.timeZone", spec.time_zone, "must be the name of a time zone, such as Europe/Berlin or UTC")
    for index, freeze in enumerate(spec.freezes):
        if not freeze.start < freeze.end or freeze.end.year > _LAST_YEAR:
            detail = f"must be after its start, and before the year {_LAST_YEAR}"
            yield invalid(f"spec.freezes[{index}].end", freeze.end.isoformat(), detail)
    for index, wave in enumerate(spec.waves):
        yield from checks.selector(f"spec.waves[{index}].selector", wave.selector)
        if not (wave.selector.match_labels or wave.selector.match_expressions) and index < len(spec.waves) - 1:
            yield FieldWarning(f"spec.waves[{index}].selector", "selects every Cluster, so later waves get none")


def waiting_version(control_plane: Json, release: Release) -> Findings:
    """Two edits that wait for one window must not add up to a skipped minor version."""
    with suppress(ValueError):
        released = release.version_of(f"{control_plane['kind']}/{control_plane['metadata']['name']}")
        asked = control_plane["spec"]["version"]
        if versions.minor_of(asked) > (allowed := versions.minor_of(released).next):
            detail = f"cannot skip a minor version, from {released} to {asked}"
            yield forbidden("spec.version", f"{detail}; its RolloutPolicy has yet to release the upgrade to {allowed}")
