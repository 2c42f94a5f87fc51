"""Hands a set's surplus Machines to a newer set, and starts the in-place update of those that a set has received."""

from collections.abc import Sequence
from dataclasses import dataclass

from capyard.api import in_place, keys, versions
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.controllers.machineset import preflight
from capyard.engine.causes import Difference
from capyard.engine.steps import Step
from capyard.engine.view import View
from capyard.kube.objects import Json, Key, OwnerReference, to_json
from capyard.lifecycle import creation, machine_counts
from capyard.lifecycle.in_place import marks, specs
from capyard.ownership import graph
from capyard.ownership.table import Flags


@dataclass(frozen=True)
class _Move(marks.Commit):
    owner: OwnerReference | None = None

    @property
    def new_owners(self) -> Sequence[tuple[str, OwnerReference]]:
        return [(self.obj.namespace, self.owner)] if self.owner else []


def is_worth_moving(machine: Machine) -> bool:
    """A Machine that has no host yet, or that somebody wants gone, is deleted as in any rollout."""
    is_unwanted = not {keys.DELETE_MACHINE, keys.REMEDIATE_MACHINE}.isdisjoint(machine.annotations)
    return bool(machine.spec.provider_id) and not is_unwanted and not machine_counts.needs_remediation(machine)


def move(machine_set: MachineSet, machine: Machine, causes: Sequence[Difference], view: View) -> Step | str:
    """The step that gives a Machine to the set that `MOVE_TO` names, or else a message that says what it waits for.

    One patch changes the owner and the labels by which a set adopts, so no restore can give the Machine back.
    """
    name = machine_set.annotations[in_place.MOVE_TO]
    target = view.spec_of(MachineSet, Key(machine_set.namespace, name))
    if target is None or target.deleting or machine_set.name not in in_place.names_in(target, in_place.RECEIVE_FROM):
        return f"Waiting for MachineSet {name} to accept Machines from this set"
    if obstacles := _obstacles(machine, target, view):
        return obstacles[0]
    owner = graph.reference(target, Flags.BLOCKING)
    others = [each for each in machine.metadata.owner_references if each.uid != machine_set.metadata.uid]
    labels = {keys.TEMPLATE_HASH: None, **target.spec.selector.match_labels, keys.SET_NAME: keys.label_value(name)}
    annotations = {in_place.IN_PROGRESS: "", in_place.ARRIVING: ""}
    patch = {"metadata": {"ownerReferences": to_json([*others, owner]), "labels": labels, "annotations": annotations}}
    why = f"move Machine {machine.name} to MachineSet {name}, to update it in place"
    return _Move(machine, patch, owner=owner, why=why, causes=causes, event="SuccessfulMove")


def _obstacles(machine: Machine, target: MachineSet, view: View) -> list[str]:
    if in_place.is_updating(machine):
        return [f"Waiting for Machine {machine.name} to finish its earlier update"]
    if machine.status.node_ref is None:
        return [f"Waiting for Machine {machine.name} to have a Node. To have it replaced instead, delete it"]
    wanted, cluster = target.spec.template.spec, view.cluster_of(target)
    found = creation.missing_templates(view, target.namespace, wanted)
    # A kubelet that is upgraded must no more overtake the control plane than one that joins.
    if cluster and not versions.same_version(machine.spec.version, wanted.version):
        found += preflight.failures(target, cluster, view)
    return found


def start(view: View, machine_set: MachineSet, machine: Machine, manager: str) -> list[Step]:
    """Writes the set's specs to a Machine that has been moved to it, once the set's replicas count that Machine."""
    if machine.deleting or not in_place.is_updating(machine) or in_place.unacknowledged(machine_set, [machine]):
        return []
    found = [view.resolve(machine.namespace, ref) for ref in creation.refs_of(machine.spec)]
    parts = [each for each in found if isinstance(each, ProviderObject)]
    if parts != found or in_place.stage(machine, (each.obj for each in parts)) is not in_place.Stage.STARTING:
        return []
    wanted, steps = machine_set.spec.template.spec, list[Step]()
    templates = {creation.cloned_ref(ref).kind: ref for ref in creation.refs_of(wanted)}
    for part in parts:
        ref = templates.get(part.obj.kind)
        rewrite = specs.from_template(view, part, ref, manager) if ref else None
        if isinstance(rewrite, Missing):
            return []
        steps += [rewrite] if rewrite else marks.on_parts([part.obj])
    spec: Json = {"version": versions.normalize(wanted.version) or None}
    # Without one in the template, the Machine's is the provider's choice.
    spec |= {"failureDomain": wanted.failure_domain} if wanted.failure_domain else {}
    return [*steps, marks.hand_to_the_updater(machine, spec)]
