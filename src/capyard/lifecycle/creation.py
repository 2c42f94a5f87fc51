"""Makes Machines, with their parts, exactly once each. The parts are the InfraMachine and the bootstrap config.

A process can end at any point, and the answer to a write can be lost. So a batch's names are first recorded on the
parent, on condition that it has not changed, and whoever decides next finishes those same names.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from capyard.api import contract, keys
from capyard.api.common import ContractRef
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machine import Machine, MachineSpec
from capyard.engine.observations import Unknown
from capyard.engine.steps import Create, Delete, Independent, Repair, Step, Steps
from capyard.engine.view import View, watch_spec
from capyard.kube.objects import Json, Key, Resource, dig, to_json
from capyard.lifecycle import lag
from capyard.ownership import graph, indexes, table
from capyard.ownership.table import Flags

_LARGEST_BATCH = 100


@dataclass(frozen=True)
class Blueprint:
    """The bodies that make up one Machine, all of one name."""

    parts: Sequence[Json]
    machine: Json


def metadata(name: str, parent: Resource, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Json:
    """The metadata of a part that is made before its Machine. The parent owns it until the Machine takes over."""
    owners = [to_json(graph.reference(parent, Flags.PLAIN))]
    return {
        "name": name,
        "namespace": parent.namespace,
        "labels": dict(labels),
        "annotations": dict(annotations),
        "ownerReferences": owners,
    }


def clone(
    template: ProviderObject, name: str, parent: Resource, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Json:
    """The object that a template describes. `labels` should hold the cluster's."""
    body: Json = to_json(dig(template.obj, "spec", "template") or {})
    inherited = body.get("metadata", {})
    labels = {**inherited.get("labels", {}), **labels}
    annotations = {**inherited.get("annotations", {}), **annotations, **origin(template)}
    return {
        **body,
        "apiVersion": template.kind.api_version,
        "kind": template.kind.kind.removesuffix("Template"),
        "metadata": metadata(name, parent, labels, annotations),
    }


def origin(template: ProviderObject) -> dict[str, str]:
    """The annotations with which a clone names its template."""
    return {
        keys.CLONED_FROM_NAME: template.obj.name,
        keys.CLONED_FROM_GROUP_KIND: f"{template.kind.kind}.{template.kind.group}",
    }


def child(
    model: type[Resource], name: str, parent: Resource, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Json:
    """A Machine or MachineSet without its spec. It has its owner and finalizer already, which saves a write."""
    flags = next(row.flags for row in table.MEMBERS if row.child is model and isinstance(parent, row.parent))
    owners = [to_json(graph.reference(parent, flags))]
    born_with = {"ownerReferences": owners, "finalizers": table.finalizers_of(model, labels)}
    return {
        "apiVersion": model.KIND.api_version,
        "kind": model.KIND.kind,
        "metadata": metadata(name, parent, labels, annotations) | born_with,
    }


def refs_of(spec: MachineSpec) -> list[ContractRef]:
    """The references to a Machine's parts, or to a set's templates."""
    return [ref for ref in (spec.bootstrap.config_ref, spec.infrastructure_ref) if ref is not None]


def missing_templates(view: View, namespace: str, spec: MachineSpec) -> list[str]:
    """A message for each reference that does not lead to a template."""
    problems = []
    for ref in refs_of(spec):
        if isinstance(found := view.resolve(namespace, ref), Missing):
            problems.append(found.message)
        elif not ref.kind.endswith("Template"):
            problems.append(f"{found} is not a template. Refer to a {ref.kind}Template")
    return problems


def ref_to(body: Json) -> ContractRef:
    return ContractRef(api_group=body["apiVersion"].partition("/")[0], kind=body["kind"], name=body["metadata"]["name"])


def cloned_ref(template: ContractRef, name: str = "") -> ContractRef:
    """The reference to a clone of the template."""
    return ContractRef(api_group=template.api_group, kind=template.kind.removesuffix("Template"), name=name)


def grow(
    view: View,
    parent: Resource,
    count: int,
    *,
    part_kinds: Sequence[ContractRef],
    new_name: Callable[[], str],
    blueprint: Callable[[str], Blueprint],
    manager: str,
    why: str,
    failure_event: str = "FailedCreate",
) -> Steps:
    """The steps that make `count` more Machines. Call it with 0 too: it then tidies up after the last batch.

    Do not call it while Machines are wanted but held up: the last batch's parts would be cleared away.

    `part_kinds` are references, with any name, to the kinds of a Machine's parts.
    """
    recorded, count = contract.recorded_names(parent), min(count, _LARGEST_BATCH)

    def parts(name: str) -> list[ProviderObject]:
        refs = (ContractRef(api_group=kind.api_group, kind=kind.kind, name=name) for kind in part_kinds)
        return [found for ref in refs if isinstance(found := view.resolve(parent.namespace, ref), ProviderObject)]

    def is_unmade(name: str) -> bool:
        is_made = view.get(Machine, Key(parent.namespace, name)) is not None
        return not is_made and all(_has_no_machine_yet(part.obj, parent) for part in parts(name))

    unfinished = [name for name in recorded if is_unmade(name)]
    names = unfinished[:count]
    # A random name is rejected only if it is taken, so twice as many tries are enough.
    for _ in range(2 * count):
        if len(names) < count and (name := new_name()) not in (*names, *recorded) and is_unmade(name):
            names.append(name)

    def make(name: str) -> list[Step]:
        plan, made = blueprint(name), {part.kind.kind for part in parts(name)}
        bodies = [part for part in plan.parts if part["kind"] not in made]
        return [
            *(
                Create(body, manager, why=f"create {body['kind']} {name}", failure_event=failure_event)
                for body in bodies
            ),
            Create(
                plan.machine,
                manager,
                why=f"create Machine {name} {why}",
                event="SuccessfulCreate",
                failure_event=failure_event,
            ),
        ]

    # The number of Machines decides whether a recorded name is finished or given up, so confirm that number first.
    has_unmade = any(view.get(Machine, Key(parent.namespace, name)) is None for name in recorded)
    steps: list[Step | Independent] = [lag.confirm_children(view, parent, Machine)] if has_unmade else []
    unwanted = (part for name in unfinished[count:] for part in parts(name) if not part.provider_id)
    steps += [Delete(part.obj, why=f"delete {part}, whose Machine was never made") for part in unwanted]
    steps += _delete_leftover_clones(view, parent, part_kinds, spared=[*recorded, *names])
    if names != recorded:
        note = f"record the names {', '.join(names)}" if names else "forget the names of the last batch"
        if not has_unmade and not set(names) <= set(recorded):
            steps += lag.before_more_machines(view, parent)
        steps.append(Repair(parent, annotations={keys.CREATING: ",".join(names) or None}, why=note))
    return [*steps, Independent([make(name) for name in names])] if names else steps


def _has_no_machine_yet(part: Resource, parent: Resource) -> bool:
    return graph.bears_uid(part, parent) and not (part.controller or part.deleting)


def _delete_leftover_clones(
    view: View, parent: Resource, part_kinds: Sequence[ContractRef], spared: Sequence[str]
) -> list[Step]:
    """Deletes clones with no Machine that were left by a manager that records no names, such as upstream's.

    A restored part whose Machine is late looks much the same, but has no owner reference to its parent's live UID.
    """
    kinds = (view.provider_kind(contract.group_kind(ref)) for ref in part_kinds)
    watched = (view.watch(watch_spec(each.kind)) for each in kinds if not isinstance(each, Missing))
    clones = [
        part
        for objects in watched
        if not isinstance(objects, Unknown)
        for part in objects.lookup(indexes.by_owner_uid, parent.metadata.uid)
        if _has_no_machine_yet(part, parent) and part.name not in spared and not dig(part, "spec", "providerID")
    ]
    machines = view.in_cluster(Machine, indexes.cluster_key(parent)) if clones else []
    used = {(contract.group_kind(ref), ref.name) for machine in machines for ref in refs_of(machine.spec)}
    return [
        Delete(part, why=f"delete {part.kind} {part.name}, whose Machine was never made")
        for part in clones
        if (part.group_kind, part.name) not in used and view.get(Machine, part.key) is None
    ]
