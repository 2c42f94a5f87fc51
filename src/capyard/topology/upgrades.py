"""Plans an upgrade: the versions through which the control plane goes, and those at which the workers catch up."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from capyard.api import versions
from capyard.topology.sandbox import Rejected

WIDEST_SKEW = 3


class Plan(NamedTuple):
    """The steps that are left. Each list ends at the target, or is empty."""

    control_plane: tuple[str, ...] = ()
    workers: tuple[str, ...] = ()


def plan(
    target: str,
    control_plane: str,
    workers: Iterable[str],
    allowed: Sequence[str] = (),
    proposed: Plan | None = None,
) -> Plan:
    """Takes the `proposed` plan of an extension, else the last of the `allowed` versions in each minor, else one step.

    Unless the proposal says otherwise, workers stop only where they would fall too far behind. Raises Rejected.
    """
    try:
        oldest = oldest_of(workers, control_plane)
        steps = proposed.control_plane if proposed else _control_plane_steps(target, control_plane, allowed)
        _check("control plane", control_plane, steps, target, widest=1)
        if not oldest:
            return Plan(steps)
        stops = proposed.workers if proposed and proposed.workers else _stops(oldest, [control_plane, *steps], target)
        if strays := [each for each in stops if not any(is_same(each, step) for step in (control_plane, *steps))]:
            raise Rejected(f"Workers cannot be upgraded to {strays[0]}, because the control plane does not stop there")
        _check("workers", oldest, stops, target, widest=WIDEST_SKEW)
    except ValueError as error:
        raise Rejected(f"No upgrade to {target} can be planned: {error}") from None
    return Plan(steps, stops)


def oldest_of(workers: Iterable[str], control_plane: str) -> str:
    """The lowest of the workers' versions, or nothing. Of two builds of one release, the control plane's is later."""
    return min(
        filter(None, workers), key=lambda each: (versions.sort_key(each)[0], is_same(each, control_plane)), default=""
    )


def is_same(a: str, b: str) -> bool:
    """Whether two versions are one, however they are spelled: managed control planes write v1.34 for v1.34.0."""
    return a == b or _parts(a) == _parts(b)


def _parts(version: str) -> object:
    try:
        return versions.parse(version).to_tuple()
    except ValueError:
        return version


def _control_plane_steps(target: str, current: str, allowed: Sequence[str]) -> tuple[str, ...]:
    if is_same(current, target):
        return ()
    first, last = versions.minor_of(current), versions.minor_of(target)
    between = {minor: each for each in allowed if first < (minor := versions.minor_of(each)) < last}
    return (*(between[minor] for minor in sorted(between)), target)


def _stops(oldest: str, steps: Sequence[str], target: str) -> tuple[str, ...]:
    if is_same(oldest, target):
        return ()
    by_minor = {versions.minor_of(each).minor: each for each in steps}
    due = range(versions.minor_of(oldest).minor + WIDEST_SKEW, versions.minor_of(target).minor, WIDEST_SKEW)
    return (*(by_minor[minor] for minor in due if minor in by_minor), target)


def _check(what: str, start: str, steps: Sequence[str], target: str, *, widest: int) -> None:
    for before, after in pairwise((start, *steps)):
        if not versions.is_later(after, before):
            raise Rejected(f"The {what} cannot go from {before} to {after}, which is not a later version")
        if versions.minor_of(after).minor - versions.minor_of(before).minor > widest:
            raise Rejected(
                f"The {what} cannot go from {before} to {after} in one step. Ask for a version in between first, "
                "or list one for each minor version in the class's spec.kubernetesVersions"
            )
    if not is_same(last := (start, *steps)[-1], target):
        raise Rejected(f"The upgrade plan of the {what} ends at {last}, not at {target}")
