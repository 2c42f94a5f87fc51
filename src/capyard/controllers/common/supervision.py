"""What is done for every object before its own controller is asked: the finalizer, owners, pausing and the hold.

The registry wraps each controller in this, so that none has ownership code of its own and none can forget the hold.
"""

import dataclasses
from datetime import datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from capyard.api import conditions, contract
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.controllers.common import identity
from capyard.engine.controller import Controller, Outcome
from capyard.engine.steps import ConfirmGone, ConfirmLive, Independent, Repair, Step, Steps
from capyard.engine.view import View
from capyard.kube.objects import FOREGROUND, Model, Resource, dig
from capyard.ownership import graph, indexes, repair, table
from capyard.ownership.repair import Fix

R = TypeVar("R", bound=Resource)


def supervised(controller: Controller[R]) -> Controller[R]:
    def decide(obj: R, view: View, now: datetime, seed: int) -> Outcome:
        if graph.is_orphaning(obj) or (obj.deleting and graph.is_being_removed(obj)):
            return Outcome()
        if controller.side_job:
            return _under_hold(view, obj, controller.decide(obj, view, now, seed))

        paused = contract.paused(obj, view.cluster_of(obj))
        if paused.status == conditions.TRUE:
            unchanged = Fix(obj, obj.metadata.owner_references)
            return Outcome(_own_repair(view, unchanged), _with(dig(obj, "status"), paused, obj, now))

        restoring = bool(contract.cluster_name(obj)) and identity.hold(view, indexes.cluster_key(obj)) is not None
        own = _own_repair(view, repair.fix_own(view, obj, restoring=restoring))
        # The stamp waits for nothing, or a quick Machine could make a new cluster look like one that has run.
        if own and isinstance(obj, Cluster) and identity.own_stamp(obj) is None and not view.last_failure:
            return Outcome(own)
        others = [_repair(fix) for fix in repair.fix_held(view, obj, restoring=restoring)]
        repairs = [chain for chain in (own, *others) if chain]
        # Repairs come first, but one that keeps failing must not stop everything else.
        if repairs and (not view.last_failure or repair.missing_finalizer(obj)):
            return Outcome([Independent(repairs)])
        outcome = _under_hold(view, obj, controller.decide(obj, view, now, seed))
        steps = [Independent([*repairs, outcome.steps])] if repairs else outcome.steps
        status = _with(outcome.status or dig(obj, "status"), paused, obj, now)
        return dataclasses.replace(outcome, steps=steps, status=status)

    return dataclasses.replace(controller, decide=decide)


def release(obj: Resource, *, event: str = "") -> Steps:
    """Ends a deletion by removing our finalizer, and no other."""
    finalizer = table.FINALIZERS[type(obj)]
    if finalizer not in obj.metadata.finalizers:
        return []
    return [Repair(obj, remove_finalizer=finalizer, why=f"finish deleting {obj.kind} {obj.name}", event=event)]


def foreign_finalizers(obj: Resource) -> str:
    """What to say of the finalizers that others have put on an object that is being deleted, if there are any."""
    others = [each for each in obj.metadata.finalizers if each not in (table.FINALIZERS[type(obj)], FOREGROUND)]
    if not others or not obj.deleting:
        return ""
    return f"{obj.kind} {obj.name} stays until {', '.join(others)} is removed from its finalizers by whoever added it"


def _under_hold(view: View, obj: Resource, outcome: Outcome) -> Outcome:
    if why := identity.restraint(view, obj):
        return dataclasses.replace(outcome, hold=why)
    name = contract.cluster_name(obj)
    if obj.deleting and outcome.steps and name and view.cluster_of(obj) is None:
        # With no Cluster a deletion knows no pause, no hold, no drain and no quorum.
        gone = ConfirmGone(Cluster.KIND, indexes.cluster_key(obj), why=f"check that Cluster {name} does not exist")
        return dataclasses.replace(outcome, steps=[gone, *outcome.steps])
    return outcome


def _with(status: Any, condition: Condition, obj: Resource, now: datetime) -> Model | None:
    if status is None:
        return None
    merged = conditions.merge(status.conditions, [condition], obj.metadata.generation, now)
    return replace(status, conditions=merged)  # type: ignore[no-any-return]


def _own_repair(view: View, fix: Fix) -> list[Step]:
    obj, annotations = fix.obj, {}
    # In one patch with the finalizer, since a finalizer with no stamp is the sign of a cluster that has run elsewhere.
    if isinstance(obj, Cluster) and not obj.deleting and identity.own_stamp(obj) is None and identity.is_new(view, obj):
        annotations[identity.stamp_key(obj)] = str(identity.Stamp(obj.name))
    return _repair(fix, repair.missing_finalizer(obj), annotations)


def _repair(fix: Fix, finalizer: str | None = None, annotations: dict[str, str] | None = None) -> list[Step]:
    obj = fix.obj
    owners = fix.owners if fix.owners != obj.metadata.owner_references else None
    parts = {"owners": owners is not None, "labels": fix.labels, "finalizer": finalizer, "stamp": annotations}
    if not (changed := [name for name, changes in parts.items() if changes]):
        return []
    adopted = fix.adopter is not None and bool(graph.member_rows(obj)) and not isinstance(fix.adopter, Cluster)
    step = Repair(
        obj,
        owners=owners,
        labels=fix.labels,
        add_finalizer=finalizer,
        annotations=annotations or {},
        why=f"set the {' and '.join(changed)} of {obj.kind} {obj.name}",
        event="SuccessfulAdopt" if adopted else "",
        failure_event="FailedAdopt" if adopted else "",
        event_on=fix.adopter if adopted else None,
    )
    if fix.adopter is None:
        return [step]
    return [ConfirmLive(fix.adopter, why=f"check that {fix.adopter.kind} {fix.adopter.name} can adopt"), step]
