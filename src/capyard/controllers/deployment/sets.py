"""Builds a deployment's MachineSets, and updates them in place when the deployment changes."""

import hashlib
from datetime import datetime

from msgspec.structs import replace

from capyard.api import keys, versions
from capyard.api.deployment import MachineDeployment
from capyard.api.machineset import MachineSet
from capyard.controllers.deployment import moves
from capyard.controllers.deployment.facts import DESIRED_REPLICAS, Facts, Revision
from capyard.controllers.deployment.moves import Moves
from capyard.engine.steps import Create, Patch, Step
from capyard.engine.view import View
from capyard.kube.objects import Json, Key, to_json
from capyard.kube.patches import diff, without_empty
from capyard.lifecycle import creation, propagation, rollout, suffixes

MANAGER = "capi-machinedeployment"

_MAX_REPLICAS = "machinedeployment.clusters.x-k8s.io/max-replicas"
_HISTORY = "machinedeployment.clusters.x-k8s.io/revision-history"
_BOOKKEEPING = (keys.REVISION, _HISTORY, DESIRED_REPLICAS, _MAX_REPLICAS)
_LONGEST_PREFIX = 58


def create(facts: Facts, number: int, replicas: int, view: View, now: datetime) -> Step:
    """Creates the set of revision `number`."""
    deployment = facts.deployment
    name, template_hash = _new_name(deployment, number, view)
    template = deployment.spec.template.spec
    template = replace(template, version=versions.normalize(template.version))
    annotations = _annotations(facts) | {keys.REVISION: str(number), keys.BORN: to_json(now.replace(microsecond=0))}
    annotations |= rollout.made_after(deployment.spec.rollout.after, now)
    spec = _inherited_spec(deployment, {keys.TEMPLATE_HASH: template_hash})
    spec |= {"clusterName": deployment.spec.cluster_name, "replicas": replicas}
    spec["template"]["spec"] = to_json(template)
    body = creation.child(
        MachineSet, name, deployment, _labels(deployment, {keys.TEMPLATE_HASH: template_hash}), annotations
    )
    because = f", because {'; '.join(facts.causes)}" if facts.causes else ""
    return Create(
        {**body, "spec": without_empty(spec)},
        MANAGER,
        why=f"create MachineSet {name} with {replicas} replicas{because}",
        event="SuccessfulCreate",
        failure_event="FailedCreate",
    )


def _new_name(deployment: MachineDeployment, number: int, view: View) -> tuple[str, str]:
    """The new set's name and template hash."""
    candidates = suffixes.of_set(deployment.metadata.uid, number)
    while True:
        suffix = next(candidates)
        name = f"{deployment.name}-"[:_LONGEST_PREFIX] + suffix
        if view.get(MachineSet, Key(deployment.namespace, name)) is None:
            digest = hashlib.sha256(repr(deployment.spec.template.spec).encode()).digest()
            return name, f"{int.from_bytes(digest[:4])}-{suffix}"


def update(
    facts: Facts, revision: Revision, number: int, replicas: int, planned: Moves | None, *, may_create: bool = True
) -> list[Step]:
    """One patch for the set's size, its moves and everything that it inherits in place."""
    deployment, machine_set = facts.deployment, revision.set
    # An adopted set has no hash, and goes on telling its Machines from the others' by its own selector.
    template_hash = machine_set.labels.get(keys.TEMPLATE_HASH)
    own = {keys.TEMPLATE_HASH: template_hash} if template_hash else machine_set.spec.selector.match_labels

    annotations = _annotations(facts) | _own_annotations(revision, number)
    if not may_create:
        annotations[keys.DISABLE_MACHINE_CREATE] = "true"
    of_moves = moves.annotations(revision, planned)
    annotations |= {key: value for key, value in of_moves.items() if value}
    metadata = propagation.metadata_changes(machine_set, _labels(deployment, own), annotations, MANAGER)
    # They are removed by name, since after a restore no record says that they are ours.
    if ended := {key: None for key, value in of_moves.items() if not value and key in machine_set.annotations}:
        metadata["annotations"] = metadata.get("annotations", {}) | ended

    stored = to_json(machine_set.spec)
    del stored["template"]["spec"], stored["clusterName"]
    spec = diff(without_empty(stored), without_empty({**_inherited_spec(deployment, own), "replicas": replicas}))
    if in_place := rollout.in_place_changes(machine_set.spec.template.spec, deployment.spec.template.spec):
        spec["template"] = {**spec.get("template", {}), "spec": in_place}
    if not metadata and not spec:
        return []
    patch = {"metadata": metadata, "spec": spec}
    if replicas == revision.desired:
        return [
            Patch(
                machine_set, patch, MANAGER, why=f"update MachineSet {machine_set.name}", failure_event="FailedUpdate"
            )
        ]
    why = f"scale MachineSet {machine_set.name} from {revision.desired} to {replicas} replicas"
    return [Patch(machine_set, patch, MANAGER, why=why, event="SuccessfulScale", failure_event="FailedScale")]


def update_timeouts(facts: Facts, revision: Revision) -> list[Step]:
    """Gives a set that is being deleted the deployment's deletion timeouts, which are the way out of a blocked drain.

    A timeout that the deployment does not set is left alone, so that it can also be given to the set directly.
    """
    machine_set, wanted = revision.set, facts.deployment.spec.template.spec
    changes = rollout.in_place_changes(machine_set.spec.template.spec, wanted).get("deletion") or {}
    if not (deletion := {field: seconds for field, seconds in changes.items() if seconds is not None}):
        return []
    patch = {"spec": {"template": {"spec": {"deletion": deletion}}}}
    why = f"update the deletion timeouts of MachineSet {machine_set.name}"
    return [Patch(machine_set, patch, MANAGER, why=why, failure_event="FailedUpdate")]


def _own_annotations(revision: Revision, number: int) -> dict[str, str]:
    """The annotations that the set does not inherit from the deployment."""
    stored = revision.set.annotations
    kept = {key: stored[key] for key in (_HISTORY, keys.BORN, keys.MADE_AFTER) if key in stored}
    if revision.number and number != revision.number:
        kept[_HISTORY] = ",".join(filter(None, (stored.get(_HISTORY), str(revision.number))))
    return kept | ({keys.REVISION: str(number)} if number else {})


def _labels(deployment: MachineDeployment, own: dict[str, str]) -> dict[str, str]:
    names = {keys.CLUSTER_NAME: deployment.spec.cluster_name, keys.DEPLOYMENT_NAME: keys.label_value(deployment.name)}
    return deployment.spec.template.metadata.labels | own | names


def _annotations(facts: Facts) -> dict[str, str]:
    inherited = propagation.inheritable(facts.deployment.annotations)
    limits = facts.limits
    ours = {DESIRED_REPLICAS: str(limits.replicas), _MAX_REPLICAS: str(limits.replicas + limits.surge)}
    ours[keys.DISABLE_MACHINE_CREATE] = "false"
    return {key: value for key, value in inherited.items() if key not in _BOOKKEEPING} | ours


def _inherited_spec(deployment: MachineDeployment, own: dict[str, str]) -> Json:
    spec, own = deployment.spec, own | {keys.CLUSTER_NAME: deployment.spec.cluster_name}
    metadata = replace(spec.template.metadata, labels=spec.template.metadata.labels | own)
    inherited = {
        "selector": replace(spec.selector, match_labels=spec.selector.match_labels | own),
        "template": {"metadata": metadata},
        "deletion": spec.deletion,
        "machineNaming": spec.machine_naming,
    }
    return dict(to_json(inherited))
