"""The steps of an upgrade, by the rule that topologies follow too."""

from collections.abc import Sequence
from typing import NamedTuple

from capyard.api import versions
from capyard.api.upgrade import Move
from capyard.errors import BadInput
from capyard.kube.objects import Resource
from capyard.lifecycle.upgrade_steps import is_behind, version_of
from capyard.topology import upgrades
from capyard.topology.sandbox import Rejected

_MOST_MINORS = 12

Steps = list[tuple[Move, ...]]


class Goal(NamedTuple):
    """The flags --to and --via."""

    to: str
    via: Sequence[str] = ()

    @classmethod
    def of(cls, to: str, via: Sequence[str]) -> "Goal":
        """Raises BadInput."""
        listed = [each.strip() for text in via for each in text.split(",")]
        for flag, version in (("--to", to), *(("--via", each) for each in listed)):
            try:
                versions.parse(version)
            except ValueError as error:
                raise BadInput(f"{flag}: {error}.") from None
        return cls(versions.normalize(to.strip()), list(map(versions.normalize, listed)))

    def path_from(self, subject: Resource) -> list[str]:
        """A version for each minor version after the subject's, up to the target. Raises BadInput."""
        current = version_of(subject)
        try:
            first, last = versions.minor_of(current), versions.minor_of(self.to)
        except ValueError:
            raise BadInput(
                f"{subject} has {f'the version {current!r}' if current else 'no version'}, so it cannot be upgraded."
            ) from None
        if is_behind(self.to, current) and not (_is_short(self.to) and first == last):
            raise BadInput(f"{subject} is at {current}, so {self.to} would be a downgrade.")
        if first.major != last.major or last.minor - first.minor > _MOST_MINORS:
            raise BadInput(f"{subject} is at {current}, which is too far from {self.to}. Is that mistyped?")
        if not _is_short(current) and (short := next(filter(_is_short, (self.to, *self.via)), None)):
            raise BadInput(f"{short} needs a patch number, as in {short}.0.")
        chosen = {versions.minor_of(each): each for each in self.via}
        if len(chosen) < len(set(self.via)) or any(minor >= last for minor in chosen):
            raise BadInput(f"--via takes at most one version of each minor version before {last}.")
        between = [versions.Minor(first.major, minor) for minor in range(first.minor + 1, last.minor)]
        if versions.parse(self.to).build and (lacking := [str(minor) for minor in between if minor not in chosen]):
            raise BadInput(f"The builds of {', '.join(lacking)} cannot be guessed. Name one of each with --via.")
        return [*(chosen.get(minor) or f"{minor}{'.0' * (not _is_short(self.to))}" for minor in between), self.to]


def of_parts(goal: Goal, control_plane: Resource, workers: Sequence[Resource]) -> Steps:
    """Each group of workers stops only where it would otherwise fall too far behind. Raises BadInput."""
    path, current = goal.path_from(control_plane), version_of(control_plane)
    versioned = [each for each in workers if version_of(each)]
    try:
        own = upgrades.plan(goal.to, current, (), path).control_plane
        stops = [upgrades.plan(goal.to, current, [version_of(each)], path).workers for each in versioned]
    except Rejected as error:
        raise BadInput(f"{control_plane}: {error}.") from None
    moves = [
        move for worker, its in zip(versioned, stops, strict=True) for move in through(worker, list(map(_in_full, its)))
    ]
    return in_order(control_plane, own, moves)


def in_order(control_plane: Resource, path: Sequence[str], moves: Sequence[Move]) -> Steps:
    """The control plane's steps, each followed by the workers' moves to its version."""
    steps: Steps = []
    for version, step in ((version_of(control_plane), ()), *((x.new, (x,)) for x in through(control_plane, path))):
        steps += filter(None, (step, tuple(move for move in moves if upgrades.is_same(move.new, version))))
    return steps


def through(obj: Resource, path: Sequence[str]) -> list[Move]:
    """The moves that take one object through these versions."""
    return [
        Move(kind=obj.kind, name=obj.name, old=old, new=new)
        for old, new in zip((version_of(obj), *path), path, strict=False)
    ]


def _is_short(version: str) -> bool:
    """Managed control planes, such as EKS, have versions of two numbers."""
    return version.count(".") < 2


def _in_full(version: str) -> str:
    return f"v{versions.parse(version)}"
