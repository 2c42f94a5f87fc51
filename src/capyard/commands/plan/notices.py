"""A plan's warnings. Each reports what admission or the simulated controllers did, and predicts nothing itself."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from capyard.api import conditions, upgrade
from capyard.api.admission.defaults import default
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.deployment import MachineDeployment
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.commands.plan import fields, machine_changes
from capyard.commands.plan.initial_state import Edit, InitialState, controller_of, is_ours, name_of, of_kind, referred
from capyard.commands.plan.model import Code, MachineChange, Notice, Summary
from capyard.commands.plan.omitted_fields import Omission
from capyard.commands.plan.simulation import Obstacle, Trace
from capyard.kube.objects import Json, dig
from capyard.lifecycle import rollout
from capyard.messages import first_lines
from capyard.ownership.links import Ref

_PARENTS = (KubeadmControlPlane, MachineDeployment, MachineSet, MachinePool)
_TEMPLATE_REFS = (
    ("spec", "machineTemplate", "spec", "infrastructureRef"),
    ("spec", "template", "spec", "infrastructureRef"),
    ("spec", "template", "spec", "bootstrap", "configRef"),
)
_CAUSES_SHOWN = 5
_UNFINISHED = (conditions.STEP_FAILED, "RollingOut", "ScalingUp", "ScalingDown")


def of_run(state: InitialState, trace: Trace, changes: Sequence[MachineChange]) -> Iterator[Notice]:
    """The warnings that follow from one simulation."""
    for edit in state.edits.values():
        yield from _replicas_left_out(edit)
        yield from _set_edit(edit)
    yield from _template_edits(state, trace, changes)
    yield from _hooks(trace)
    yield from trace.about_extensions
    yield from _never_settling(trace) if trace.never_settled else _unfinished(trace)
    yield from _later(state, trace)
    yield from _of_the_cluster(state, trace)


def held(state: InitialState) -> Iterator[Notice]:
    found = conditions.find(state.cluster.status.conditions, conditions.HELD)
    if found and found.status == conditions.TRUE:
        yield _notice("held", state.ref, f"it is held. The plan is for when the hold is lifted.\n{found.message}")


def lifted(paused: Sequence[Ref]) -> Iterator[Notice]:
    """The warning for a plan that was made as if these objects were not paused."""
    yield _notice("paused", paused[0], f"{_are_paused(paused)}. The plan is for when that is lifted")


def postponed(paused: Sequence[Ref], then: Summary) -> Iterator[Notice]:
    """The warning for a plan in which these objects stay paused. `then` is what follows once they are not."""
    yield _notice("paused", paused[0], f"{_are_paused(paused)}. Once that is lifted, Machines: {then}")


def fields_left_out(omitted: Sequence[Omission], otherwise: Summary) -> Iterator[Notice]:
    """The warnings for fields that only another tool would remove. `otherwise` is what would follow from that."""
    for edit, _, names in omitted:
        message = (
            f"{edit.manifest.place} leaves out {', '.join(names)}. `capyard apply` removes only what it is known to "
            f"have set. With a tool that removes this too, Machines: {otherwise}"
        )
        yield _notice("fields-left-out", edit.ref, message)


def _are_paused(paused: Sequence[Ref]) -> str:
    return "it is paused" + f", as are {len(paused) - 1} more of the cluster's objects" * (len(paused) > 1)


def _replicas_left_out(edit: Edit) -> Iterator[Notice]:
    body, kinds = edit.manifest.body, [model.KIND.group_kind for model in _PARENTS]
    if edit.ref.kind not in kinds or edit.old is None or dig(body, "spec", "replicas") is not None:
        return
    live, stored, alone = (
        dig(obj, "spec", "replicas") or 0 for obj in (edit.old, edit.new, default(body, edit.old).object)
    )
    left_out = f"{edit.manifest.place} leaves out spec.replicas"
    if stored < live:
        yield _notice("replicas-left-out", edit.ref, f"{left_out}, so it falls from {live} to {stored}. Write it in")
    elif alone < live:
        message = (
            f"{left_out}. `capyard apply` keeps {live}, since it removes only what it is known to have set. "
            f"A tool that removes the field, or replaces the object, would scale it down to {alone}"
        )
        yield _notice("replicas-left-out", edit.ref, message)


def _template_edits(state: InitialState, trace: Trace, changes: Sequence[MachineChange]) -> Iterator[Notice]:
    made = Counter[object]()
    for change in changes:
        made[change.owner] += change.count * (change.action in ("create", "replace"))
    for parent, obj in _parents(state.objects):
        for ref in (referred(obj, *path) for path in _TEMPLATE_REFS):
            edit = state.edits.get(ref) if ref and ref.kind.kind.endswith("Template") else None
            if not edit or not edit.old or trace.sizes[parent] <= made[name_of(parent)]:
                continue
            if edited := [each.field for each in fields.changed(edit.old, edit.new) if each.field.startswith("spec")]:
                can_roll = parent.kind != MachineSet.KIND.group_kind
                advice = "Give the template a new name" + ", or set spec.rollout.after" * can_roll
                message = (
                    f"an edit inside a template rolls nothing. The Machines of {parent.kind.kind} {parent.key.name} "
                    f"stay as they are, and only later ones get {', '.join(edited)}. {advice}"
                )
                yield _notice("template-edit", edit.ref, message)


def _set_edit(edit: Edit) -> Iterator[Notice]:
    if edit.ref.kind != MachineSet.KIND.group_kind or edit.old is None or controller_of(edit.new):
        return
    old, new = (msgspec.convert(obj, MachineSet) for obj in (edit.old, edit.new))
    edited = [each.field for each in rollout.template_differences(old.spec.template.spec, new.spec.template.spec)]
    if edited and old.spec.replicas:
        message = f"a MachineSet rolls nothing, so only later Machines get {', '.join(edited)}. Use a MachineDeployment"
        yield _notice("template-edit", edit.ref, message)


def _hooks(trace: Trace) -> Iterator[Notice]:
    waiting: dict[tuple[Ref, str], list[str]] = {}
    for key, outcome in trace.outcomes.items():
        if outcome.deleted:
            for what in dict.fromkeys(outcome.awaited):
                waiting.setdefault((outcome.deleted.parent, what), []).append(key.name)
    for (parent, what), names in waiting.items():
        message = (
            f"the deletion of {conditions.listing('Machine', names)} will wait for {what}, until its owner removes it"
        )
        yield _notice("hook", parent, message)


def _unfinished(trace: Trace) -> Iterator[Notice]:
    """Warns of each parent that had not finished its work when nothing more happened."""
    parents = dict(_parents(trace.end))
    for ref, obj in parents.items():
        infrastructure = referred(obj, "spec", "template", "spec", "infrastructureRef")
        if ref.kind == MachinePool.KIND.group_kind and infrastructure and infrastructure.kind in trace.foreign:
            continue
        stated = {each["type"]: each for each in dig(obj, "status", "conditions") or () if each["status"] == "True"}
        said = [stated[type_].get("message", "") for type_ in _UNFINISHED if type_ in stated]
        obstacles = trace.obstacles[ref]
        if "Paused" in stated or dig(obj, "spec", "paused"):
            continue
        if skew := next((each for each in said if "VersionSkew" in each), None):
            yield _notice("version-skew", ref, f"a version skew blocks it.\n{skew}")
        if any(each.is_blocking for each in obstacles):
            # The simulated parent would only describe the stand-in for the real cause.
            yield _blocked(ref, _causes(obstacles))
        elif said and not skew:
            yield _blocked(ref, [*said, *_causes(obstacles)])
    for ref, obstacles in trace.obstacles.items():
        if ref not in parents and any(each.is_blocking for each in obstacles):
            yield _blocked(ref, _causes(obstacles))


def _blocked(ref: Ref, lines: Sequence[str]) -> Notice:
    return _notice("blocked", ref, "\n".join(["it will not finish by itself.", *lines]))


def _causes(obstacles: Sequence[Obstacle]) -> list[str]:
    machines: dict[str, list[str]] = {}
    for obstacle in obstacles:
        machines.setdefault(obstacle.cause, []).append(obstacle.machine)
    lines = [conditions.bullet(conditions.listing("Machine", names), cause) for cause, names in machines.items()]
    return first_lines(lines, _CAUSES_SHOWN)


def _never_settling(trace: Trace) -> Iterator[Notice]:
    for ref in trace.never_settled:
        steps = trace.short_lived.get(ref)
        cause = (
            f"each new Machine is replaced again, {machine_changes.deletion_reason(steps[-1])}"
            if steps
            else "it is written again and again"
        )
        yield _notice("never-settles", ref, f"it never settles: {cause}. The counts are those of the first round")


def _of_the_cluster(state: InitialState, trace: Trace) -> Iterator[Notice]:
    for each in dig(trace.end.get(state.ref), "status", "conditions") or ():
        if (each["type"], each.get("reason")) == (upgrade.CONDITION, upgrade.HALTED):
            yield _notice("blocked", state.ref, f"its upgrade halts. {each['message']}")
        elif (each["type"], each.get("reason")) == ("TopologyReconciled", "ReconcileFailed"):
            yield _notice("blocked", state.ref, f"its topology cannot be applied.\n{each['message']}")


def _later(state: InitialState, trace: Trace) -> Iterator[Notice]:
    for ref, obj in of_kind(state.objects, KubeadmControlPlane, MachineDeployment):
        if (after := dig(obj, "spec", "rollout", "after")) and datetime.fromisoformat(after) > trace.ended:
            yield _notice("later", ref, f"spec.rollout.after asks for a rollout at {after}, which is not counted")


def _parents(objects: dict[Ref, Json]) -> Iterator[tuple[Ref, Json]]:
    """The parents of Machines, without the sets of a deployment, which reports for them."""
    for ref, obj in of_kind(objects, *_PARENTS):
        owner = controller_of(obj)
        if not (ref.kind == MachineSet.KIND.group_kind and owner and is_ours(owner.kind) and owner in objects):
            yield ref, obj


def _notice(code: Code, about: Ref, message: str) -> Notice:
    return Notice(code=code, object=name_of(about), message=message)
