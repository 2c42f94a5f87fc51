"""The changes that a plan cannot simulate: those to another provider's control plane or pool, or to a topology."""

from collections.abc import Collection, Iterator

from capyard.api.pool import MachinePool
from capyard.commands.plan import fields
from capyard.commands.plan.initial_state import InitialState, name_of, of_kind, ref_of, referred
from capyard.commands.plan.model import ProviderDecision, Reason
from capyard.kube.objects import GroupKind, dig
from capyard.ownership.links import Ref
from capyard.snapshot.model import Saved


def find(state: InitialState, foreign: Collection[GroupKind], *, is_released: bool) -> Iterator[ProviderDecision]:
    """The objects whose provider has something to act on. `is_released` says that a pause or a hold ends."""
    for subject in _subjects(state, foreign):
        reasons = [reason for ref in _read_for(state, subject) for reason in _edited(state, ref, subject)]
        reasons += [Reason(message="the cluster is no longer paused or held")] * is_released
        reasons += [Reason(message="it is deleted")] * (subject in state.pruned or state.ref in state.pruned)
        if reasons:
            yield ProviderDecision(object=name_of(subject), reasons=tuple(reasons))


def _subjects(state: InitialState, foreign: Collection[GroupKind]) -> Iterator[Ref]:
    if dig(state.objects[state.ref], "spec", "topology"):
        yield state.ref
    control_plane = state.target(state.ref, "spec", "controlPlaneRef")
    if control_plane and ref_of(control_plane).kind in foreign:
        yield ref_of(control_plane)
    for ref, pool in of_kind(state.objects, MachinePool):
        infrastructure = referred(pool, "spec", "template", "spec", "infrastructureRef")
        if infrastructure and infrastructure.kind in foreign:
            yield ref


def _read_for(state: InitialState, subject: Ref) -> list[Ref]:
    """The object and everything that it refers to. For a Cluster, that is only its class."""
    found = [subject]
    for ref in found:
        for link in Saved.of(state.objects[ref]).links:
            is_followed = ref != state.ref or "topology" in link.path
            if is_followed and link.target in state.objects and link.target not in (*found, state.ref):
                found.append(link.target)
    return found


def _edited(state: InitialState, ref: Ref, subject: Ref) -> Iterator[Reason]:
    edit = state.edits.get(ref)
    whose = "" if ref == subject else f"{ref.kind.kind} {ref.key.name}: "
    if edit and edit.old:
        for each in fields.changed(edit.old, edit.new):
            if each.field.startswith("spec.topology" if ref == state.ref else "spec"):
                yield Reason(field=each.field, old=each.old, new=each.new, message=whose + each.message)
    elif edit and ref == subject:
        yield Reason(message="it is new")
