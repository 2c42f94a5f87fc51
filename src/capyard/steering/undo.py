"""`capyard rollout undo`."""

from capyard.api import keys, last_change, upgrade
from capyard.api.machineset import MachineSet
from capyard.errors import BadInput, Failure
from capyard.kube.api import Query
from capyard.kube.objects import Json, Resource, dig, to_json
from capyard.kube.patches import diff, merge_patch
from capyard.lifecycle import upgrade_steps
from capyard.lifecycle.upgrade_steps import nested
from capyard.query import lookup
from capyard.steering import edits
from capyard.steering.edits import Edit, Intent
from capyard.steering.selection import Finder, Subject

_OF_MACHINES = ("version", "infrastructureRef", "bootstrap", "failureDomain")


async def undone(finder: Finder, named: Subject, revision: int = 0) -> Intent:
    """Takes back the last change that replaces Machines. Raises Failure if none is known."""
    if revision and (named.part.obj.kind != "MachineDeployment" or named.is_from_topology):
        raise BadInput(f"Only a MachineDeployment that no topology manages has revisions, and {named} is not one.")
    if named.is_from_topology or (named.is_cluster and dig(named.cluster.obj, "spec", "topology")):
        found = [_of_topology(named)]
    elif named.is_cluster:
        found = await _of_rollouts_under_way(finder, named)
    elif patch := await _of_part(finder, named, revision):
        found = [Edit(named.part, patch)]
    else:
        raise Failure(f"{named} has no {f'revision {revision}' if revision else 'earlier settings'} to go back to.")
    intent = Intent(named, "rolled back", found)
    if upgrade.ANNOTATION in named.cluster.obj.annotations:
        intent.edits.append(Edit(named.cluster, annotations=upgrade.annotation(None)))
        intent.warnings.append(f"this also ends the upgrade of {named.cluster.obj}")
    return intent


def _of_topology(subject: Subject) -> Edit:
    cluster = subject.cluster
    if not (patch := last_change.undoing(to_json(cluster.obj))):
        raise Failure(f"The topology of {cluster.obj} has no earlier settings to go back to.")
    if subject.is_cluster:
        return Edit(cluster, patch)
    if own := dig(patch, *edits.topology_path(subject)):
        return edits.of_spec(subject, own)
    command = f"capyard rollout undo cluster/{cluster.obj.name} -n {cluster.obj.namespace}"
    raise Failure(f"The topology's last change was not to the entry of {subject}. `{command}` takes that change back.")


async def _of_rollouts_under_way(finder: Finder, cluster: Subject) -> list[Edit]:
    """Each part has a last change of its own, perhaps of long ago. So only unfinished ones are taken back."""
    found = []
    for subject in await finder.members(cluster):
        rolling = subject.part.condition("RollingOut")
        if rolling and rolling.status == "True" and (patch := await _of_part(finder, subject, 0)):
            found.append(Edit(subject.part, patch))
    if not found:
        raise Failure(f"No rollout of {cluster} is under way. To take a finished one back, name its KIND/NAME.")
    return found


async def _of_part(finder: Finder, subject: Subject, revision: int) -> Json | None:
    """By the record. Upstream's admission keeps none, but during a rollout the old sets and Machines tell."""
    obj = subject.part.obj
    if not revision and (recorded := last_change.undoing(to_json(obj))):
        return recorded
    if obj.kind == "MachineDeployment":
        return await _by_old_set(finder, obj, revision)
    if subject.is_control_plane:
        return await _by_old_machine(finder, subject)
    return None


async def _by_old_set(finder: Finder, deployment: Resource, revision: int) -> Json | None:
    def settings(obj: Resource) -> Json:
        spec = dig(obj, "spec", "template", "spec")
        return {"template": {"spec": {name: spec[name] for name in _OF_MACHINES if name in spec}}}

    query = Query(MachineSet.KIND, deployment.namespace, lookup.labelled(dig(deployment, "spec", "clusterName")))
    numbered = {
        int(number): each
        for each in await lookup.listed(finder.client, query)
        if each.controller and each.controller.uid == deployment.metadata.uid
        if (number := each.annotations.get(keys.REVISION, "")).isdecimal()
    }
    wanted = (number for number in sorted(numbered, reverse=True) if revision in (0, number))
    return next(filter(None, (diff(settings(deployment), settings(numbered[number])) for number in wanted)), None)


async def _by_old_machine(finder: Finder, subject: Subject) -> Json | None:
    """The version and the template of the newest Machine that has another of either."""
    obj, path = subject.part.obj, upgrade_steps.template_path(subject.part.obj)
    machines = [each for each in (await finder.parts(subject.cluster)).machines if keys.CONTROL_PLANE in each.labels]
    for machine in sorted(machines, key=lambda each: str(each.metadata.creation_timestamp), reverse=True):
        patch: Json = {"version": dig(machine, "spec", "version") or upgrade_steps.version_of(obj)}
        if path and (template := await _template_of(finder, machine)):
            patch = merge_patch(patch, nested((*path[1:], "name"), template))
        spec = dig(obj, "spec")
        if changes := diff(spec, merge_patch(spec, patch)):
            return changes
    return None


async def _template_of(finder: Finder, machine: Resource) -> str | None:
    address = lookup.reference(machine, "spec", "infrastructureRef")
    host = await finder.find(*address) if address else None
    return dig(host, "metadata", "annotations", keys.CLONED_FROM_NAME)  # type: ignore[no-any-return]
