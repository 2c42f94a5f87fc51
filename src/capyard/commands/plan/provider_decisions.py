"""The changes that a plan cannot simulate: those to another provider's control plane or pool."""

from collections.abc import Collection, Iterator

from capyard.api.pool import MachinePool
from capyard.commands.plan import fields
from capyard.commands.plan.initial_state import InitialState, name_of, of_kind, ref_of, referred
from capyard.commands.plan.model import Notice, ProviderDecision, Reason
from capyard.commands.plan.simulation import Trace
from capyard.kube.objects import GroupKind
from capyard.ownership.links import Ref
from capyard.snapshot.model import Saved

_REPORTED = ("spec.controlPlaneEndpoint", "spec.providerID", "spec.template.spec.bootstrap.dataSecretName")
"""Fields that only repeat what a provider has said."""
_RENEWED = "spec.joinConfiguration.discovery.bootstrapToken"
"""A pool's token is replaced regularly, which changes no machine."""


def find(state: InitialState, trace: Trace, *, is_released: bool) -> Iterator[ProviderDecision]:
    """The objects whose provider has something to act on. `is_released` says that a pause or a hold ends."""
    for subject in _subjects(state, trace.foreign):
        reasons = [reason for ref in _read_for(state, subject) for reason in _edited(state, ref, subject)]
        reasons += _written(state, trace, subject)
        reasons += [Reason(message="the cluster is no longer paused or held")] * is_released
        reasons += [Reason(message="it is deleted")] * (subject not in trace.end)
        if reasons:
            yield ProviderDecision(object=name_of(subject), reasons=tuple(reasons))


def deletions(state: InitialState, trace: Trace) -> Iterator[Notice]:
    """Such an object may have no Machines, so its deletion would otherwise pass any limit on their number."""
    for subject in (each for each in _subjects(state, trace.foreign) if each not in trace.end):
        message = "it is deleted, and its provider destroys machines that the counts may leave out"
        yield Notice(code="not-counted", object=name_of(subject), message=message)


def _subjects(state: InitialState, foreign: Collection[GroupKind]) -> Iterator[Ref]:
    control_plane = state.target(state.ref, "spec", "controlPlaneRef")
    if control_plane and ref_of(control_plane).kind in foreign:
        yield ref_of(control_plane)
    for ref, pool in of_kind(state.objects, MachinePool):
        infrastructure = referred(pool, "spec", "template", "spec", "infrastructureRef")
        if infrastructure and infrastructure.kind in foreign:
            yield ref


def _read_for(state: InitialState, subject: Ref) -> list[Ref]:
    """The object and everything that it refers to."""
    found = [subject]
    for ref in found:
        for link in Saved.of(state.objects[ref]).links:
            if link.target in state.objects and link.target not in (*found, state.ref):
                found.append(link.target)
    return found


def _edited(state: InitialState, ref: Ref, subject: Ref) -> Iterator[Reason]:
    edit = state.edits.get(ref)
    whose = "" if ref == subject else f"{ref.kind.kind} {ref.key.name}: "
    if edit and edit.old:
        for each in fields.changed(edit.old, edit.new):
            if each.field.startswith("spec"):
                yield Reason(field=each.field, old=each.old, new=each.new, message=whose + each.message)
    elif edit and ref == subject:
        yield Reason(message="it is new")


def _written(state: InitialState, trace: Trace, subject: Ref) -> list[Reason]:
    """What a topology or a recorded upgrade sets in the object, and in a pool's own objects, as the simulation runs."""
    return [
        each
        for ref in _read_for(state, subject)
        if ref in trace.end
        for each in fields.changed(state.objects[ref], trace.end[ref])
        if each.field.startswith("spec") and not each.field.startswith((*_REPORTED, _RENEWED))
    ]
