"""Builds a set's Machines, and updates them in place when the set's template changes."""

import random

from msgspec.structs import replace

from capyard.api import keys, naming, versions
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.templates import TemplateError
from capyard.controllers.machineset import moves
from capyard.engine.steps import Steps
from capyard.engine.view import View
from capyard.kube.objects import Key, to_json
from capyard.kube.patches import without_empty
from capyard.lifecycle import creation, propagation, rollout, suffixes
from capyard.ownership import graph

MANAGER = "capi-machineset"


def _labels(machine_set: MachineSet) -> dict[str, str]:
    labels = {
        **machine_set.spec.template.metadata.labels,
        keys.CLUSTER_NAME: machine_set.spec.cluster_name,
        keys.SET_NAME: keys.label_value(machine_set.name),
    }
    if deployment := machine_set.labels.get(keys.DEPLOYMENT_NAME):
        labels[keys.DEPLOYMENT_NAME] = deployment
    return labels


def _name(machine_set: MachineSet, suffix: str) -> str:
    spec = machine_set.spec
    return naming.machine_name(spec.machine_naming, "machineSet", machine_set.name, spec.cluster_name, suffix)


def problems(machine_set: MachineSet, view: View) -> list[str]:
    """What is wrong with the set's templates, as messages for the operator."""
    found = creation.missing_templates(view, machine_set.namespace, machine_set.spec.template.spec)
    try:
        _name(machine_set, "xxxxx")
    except TemplateError as error:
        found.append(f"spec.machineNaming.template does not work: {error}")
    return found


def grow(machine_set: MachineSet, count: int, view: View, rng: random.Random) -> Steps:
    """The steps that make `count` more Machines, each with its own clones of the templates."""
    template = machine_set.spec.template.spec
    labels, annotations = _labels(machine_set), machine_set.spec.template.metadata.annotations
    refs = creation.refs_of(template)

    def blueprint(name: str) -> creation.Blueprint:
        found = (view.resolve(machine_set.namespace, ref) for ref in refs)
        parts = [
            creation.clone(each, name, machine_set, labels, annotations)
            for each in found
            if not isinstance(each, Missing)
        ]
        config = template.bootstrap.config_ref
        spec = replace(
            template,
            cluster_name=machine_set.spec.cluster_name,
            version=versions.normalize(template.version),
            provider_id="",
            infrastructure_ref=creation.cloned_ref(template.infrastructure_ref, name),
            bootstrap=replace(template.bootstrap, config_ref=config and creation.cloned_ref(config, name)),
        )
        machine = creation.child(Machine, name, machine_set, labels, annotations)
        return creation.Blueprint(parts, {**machine, "spec": without_empty(to_json(spec))})

    return creation.grow(
        view,
        machine_set,
        count,
        part_kinds=[creation.cloned_ref(ref) for ref in refs],
        new_name=lambda: _name(machine_set, suffixes.draw(rng)),
        blueprint=blueprint,
        manager=MANAGER,
        why=f"to scale up to {machine_set.spec.replicas}",
    )


def updates(view: View, set_key: Key, machine_key: Key) -> Steps:
    """The in-place changes for one Machine. Derive it, so that one Machine's change does not recompute them all."""
    machine_set, machine = view.spec_of(MachineSet, set_key), view.get(Machine, machine_key)
    if machine_set is None or machine is None or not graph.bears_uid(machine, machine_set):
        return []
    if starting := moves.start(view, machine_set, machine, MANAGER):
        return starting
    template = machine_set.spec.template
    spec = rollout.in_place_changes(machine.spec, template.spec)
    found = (view.resolve(machine.namespace, ref) for ref in creation.refs_of(machine.spec))
    parts = [each.obj for each in found if isinstance(each, ProviderObject)]
    return propagation.to_machine(machine, parts, _labels(machine_set), template.metadata.annotations, spec, MANAGER)
