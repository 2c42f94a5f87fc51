"""The steps that set and clear the annotations of an update.

Their order is upstream's. The Machine is marked first and its hook is made pending last, so whatever a crash leaves
shows what is still to do.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from capyard.api import hooks, keys
from capyard.api.in_place import ARRIVING, IN_PROGRESS
from capyard.api.machine import Machine, is_control_plane
from capyard.engine.causes import Difference
from capyard.engine.steps import Patch, Premises, Step
from capyard.kube.objects import Json, Resource

ACCEPTED = f"{keys.OURS}update-to"
"""On a control-plane Machine that has been updated: `<digest>/<UID>`, of the accepted specs and of its config."""

_HOOK = hooks.UPDATE_MACHINE.name


@dataclass(frozen=True)
class Mark(Patch):
    """A patch that belongs to an in-place update. Its `causes` say what the update is for."""


@dataclass(frozen=True)
class Commit(Mark):
    """One after which the host will be updated, whatever a later decision finds."""

    @property
    def premises(self) -> Premises:
        return Premises.ALL


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:16]


def begin(machine: Machine, accepted: str, causes: Sequence[Difference]) -> Step:
    patch = _annotating({IN_PROGRESS: "", ACCEPTED: accepted})
    return Commit(machine, patch, why=f"begin to update Machine {machine.name} in place", causes=causes)


def cancel(machine: Machine) -> Step:
    """Takes back an update for which nothing has been written."""
    patch = _annotating({IN_PROGRESS: None, ACCEPTED: None})
    return Mark(machine, patch, why=f"call off the update of Machine {machine.name}")


def on_parts(parts: Iterable[Resource]) -> list[Step]:
    """Marks parts whose specs stay as they are."""
    return [
        Mark(part, _annotating({IN_PROGRESS: ""}), why=f"mark {part.kind} {part.name} for the update")
        for part in parts
        if IN_PROGRESS not in part.annotations
    ]


def hand_to_the_updater(machine: Machine, spec: Json) -> Step:
    """Patches the Machine's own spec, and makes `UpdateMachine` pending. Its parts must have been written."""
    pending = hooks.pending_annotation({*hooks.pending(machine), _HOOK})
    patch = _annotating({IN_PROGRESS: "", ARRIVING: None, **pending}) | {"spec": spec}
    why = f"start the in-place update of Machine {machine.name}"
    return Mark(machine, patch, why=why, event="SuccessfulStartInPlaceUpdate", event_on=machine)


def end(machine: Machine, parts: Iterable[Resource]) -> list[Step]:
    """Clears what is left of the annotations, once the host has been updated."""
    # `kubeadm upgrade` renews a control plane's certificates, so their expiry must be read again.
    stale = (IN_PROGRESS, keys.CERTIFICATES_EXPIRY) if is_control_plane(machine) else (IN_PROGRESS,)
    why = f"end the in-place update of Machine {machine.name}"
    steps: list[Step] = [
        Mark(obj, _annotating(dict.fromkeys((IN_PROGRESS,) if obj is machine else stale)), why=why)
        for obj in (machine, *parts)
        if IN_PROGRESS in obj.annotations
    ]
    done = _annotating(hooks.pending_annotation(hooks.pending(machine) - {_HOOK}))
    return [*steps, Mark(machine, done, why=why, event="SuccessfulInPlaceUpdate")]


def _annotating(annotations: Mapping[str, str | None]) -> Json:
    return {"metadata": {"annotations": dict(annotations)}}
