"""What is done for every object before its own controller decides: the finalizer, owners and pausing.

The registry wraps each controller in this, so that none has ownership code of its own.
"""

import dataclasses
from datetime import datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from capyard.api import conditions, contract, pause, stamps
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.engine.controller import Controller, Outcome
from capyard.engine.steps import Independent, Note, Premises, Repair, Step, Steps
from capyard.engine.view import View
from capyard.hold import history, record, rules
from capyard.hold.record import FIRST_EPOCH, Ownership, Record
from capyard.kube.objects import FOREGROUND, Model, Resource, dig
from capyard.lifecycle import topologies
from capyard.ownership import graph, indexes, repair, table
from capyard.ownership.repair import Fix
from capyard.ownership.stripped_owners import ADOPTER

R = TypeVar("R", bound=Resource)


def with_common_steps(controller: Controller[R]) -> Controller[R]:
    """Wraps a controller so that it decides only for an object that is not paused, and has its finalizer and owners."""

    def decide(obj: R, view: View, now: datetime, seed: int) -> Outcome:
        if controller.secondary and graph.is_being_removed(obj) and isinstance(obj, Machine):
            return controller.decide(obj, view, now, seed)
        if graph.is_orphaning(obj) or (obj.deleting and graph.is_being_removed(obj)):
            return Outcome()
        if controller.secondary:
            return controller.decide(obj, view, now, seed)

        # Pause before any owner reference is set, since that is a provider's signal to start.
        pausing = _pause_while_held(view, obj) if isinstance(obj, Cluster) else []
        if pausing and not view.last_failure:
            return Outcome(pausing)
        cluster = view.cluster_of(obj)
        paused = contract.paused(obj, cluster)
        if paused.status == conditions.TRUE:
            unchanged = Fix(obj, obj.metadata.owner_references)
            stated = [paused, *_held_in_deletion(view, obj)]
            if isinstance(obj, Cluster) and obj.spec.topology:
                stated.append(topologies.Report(topologies.Reason.PAUSED, paused.message).condition)
            status = _with_conditions(dig(obj, "status"), stated, obj, now)
            return Outcome([*pausing, *_own_repair(view, unchanged)], status)
        # AWS's pool controller watches no Cluster. Only this change of its MachinePool tells it that a pause is over.
        if isinstance(obj, Cluster | MachinePool) and cluster and cluster.spec.paused:
            paused = conditions.true("Paused", conditions.HELD, "Providers are paused for as long as it is held")

        restoring = bool(contract.cluster_name(obj)) and rules.cluster_hold(view, indexes.cluster_key(obj)) is not None
        own = _own_repair(view, repair.fix_own(view, obj, restoring=restoring))
        # Stamp a new Cluster first, or a quick Machine could make it look like one that has run elsewhere.
        if own and isinstance(obj, Cluster) and stamps.own(obj) is None and not view.last_failure:
            return Outcome(own)
        keeps_its_parts = obj.deleting and cluster is None and bool(contract.cluster_name(obj))
        fixes = [] if keeps_its_parts else repair.fix_held(view, obj, restoring=restoring)
        repairs = [chain for chain in (pausing, own, *map(_repair, fixes)) if chain]
        # Repairs come first, but one that keeps failing must not stop everything else.
        if repairs and (not view.last_failure or repair.missing_finalizer(obj)):
            return Outcome([Independent(repairs)])
        outcome = controller.decide(obj, view, now, seed)
        steps = [Independent([*repairs, outcome.steps])] if repairs else outcome.steps
        status = _with_conditions(outcome.status or dig(obj, "status"), [paused], obj, now)
        return dataclasses.replace(outcome, steps=steps, status=status)

    return dataclasses.replace(controller, decide=decide)


def release(obj: Resource, *, event: str = "") -> Steps:
    """Ends a deletion by removing our finalizers, and no others."""
    ours = [each for each in reversed(table.finalizers_of(type(obj))) if each in obj.metadata.finalizers]
    why = f"finish deleting {obj.kind} {obj.name}"
    return [Repair(obj, remove_finalizer=each, why=why, event=event if each == ours[-1] else "") for each in ours]


def foreign_finalizers(obj: Resource) -> str:
    """What to say of the finalizers that others have put on an object that is being deleted, if there are any."""
    others = [each for each in obj.metadata.finalizers if each not in (*table.finalizers_of(type(obj)), FOREGROUND)]
    if not others or not obj.deleting:
        return ""
    return f"{obj.kind} {obj.name} stays until {', '.join(others)} is removed from its finalizers by whoever added it"


def _pause_while_held(view: View, cluster: Cluster) -> list[Step]:
    """Pauses a held Cluster, and lifts that pause afterwards. Other people's controllers obey only `spec.paused`."""
    if graph.is_being_removed(cluster):
        return []
    found, users = rules.any_hold(view, cluster.key), pause.users_value(cluster)
    is_wanted, is_noted = found is not None and found.pauses, pause.is_for_a_hold(cluster)
    if is_wanted and not (is_noted and cluster.spec.paused):
        return [Note(cluster, pause.setting(users), pause.MANAGER, why="pause the Cluster while it is held")]
    if is_noted and not is_wanted:
        return [_Unpause(cluster, pause.lifting(users), pause.MANAGER, why="lift the pause of the hold")]
    return []


@dataclasses.dataclass(frozen=True)
class _Unpause(Note):
    @property
    def premises(self) -> Premises:
        """Providers start to create and destroy as soon as the pause is lifted."""
        return Premises.ALL


def _held_in_deletion(view: View, obj: Resource) -> list[Condition]:
    """Shows `Held` on a paused Cluster that is being deleted, so that nobody expects unpausing to finish that."""
    found = rules.any_hold(view, obj.key) if isinstance(obj, Cluster) and obj.deleting else None
    return [conditions.true(conditions.HELD, found.reason, found.message)] if found else []


def _with_conditions(status: Any, wanted: list[Condition], obj: Resource, now: datetime) -> Model | None:
    if status is None:
        return None
    merged = conditions.merge(status.conditions, wanted, obj.metadata.generation, now)
    return replace(status, conditions=merged)  # type: ignore[no-any-return]


def _own_repair(view: View, fix: Fix) -> list[Step]:
    """Repairs the object's own owners, labels and finalizer, and stamps a new Cluster."""
    obj, annotations = fix.obj, dict[str, str | None]()
    # In one patch with the finalizer, since a finalizer with no stamp is the sign of a cluster that has run elsewhere.
    if isinstance(obj, Cluster) and not obj.deleting and stamps.own(obj) is None and history.is_new(view, obj):
        annotations[stamps.key(obj)] = str(stamps.Stamp(obj.name))
        annotations |= record.annotation(obj, Record(Ownership.OWNED, view.plane, FIRST_EPOCH))
    return _repair(fix, repair.missing_finalizer(obj), annotations)


def _repair(fix: Fix, finalizer: str | None = None, annotations: dict[str, str | None] | None = None) -> list[Step]:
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
        manager=ADOPTER if adopted else "",
        event="SuccessfulAdopt" if adopted else "",
        failure_event="FailedAdopt" if adopted else "",
        event_on=fix.adopter if adopted else None,
    )
    return [step]
