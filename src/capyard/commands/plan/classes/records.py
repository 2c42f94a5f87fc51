"""Lets the simulator tell what a class has set, where a dry run on the real server would.

The simulator has neither providers' defaults nor conversion. Without this, it could find a change where a default
was added, and miss one where a field was removed.
"""

from dataclasses import replace

from capyard.api import conditions
from capyard.api.conversion import to_current
from capyard.commands.plan.classes.renders import Renders
from capyard.commands.plan.initial_state import InitialState, is_ours
from capyard.fakeapi.fields import apply_patch
from capyard.fakeapi.store import with_fields
from capyard.kube.objects import Json, dig
from capyard.simulator import world
from capyard.topology import applied


def added(state: InitialState, renders: Renders) -> InitialState:
    """If the topology is reconciled, notes on each of its objects that the old render is what was applied to it."""
    cluster, objects = state.cluster, dict(state.objects)
    if not conditions.is_true(cluster.status.conditions, "TopologyReconciled"):
        return state
    for part, group in renders.old.made.groups.items():
        for piece, ref in renders.stored.get(part, {}).items():
            if piece not in group or (obj := objects.get(ref)) is None:
                continue
            intent = applied.intent(group[piece], cluster.metadata.uid)
            noted = {applied.ANNOTATION: intent.body["metadata"]["annotations"][applied.ANNOTATION]}
            obj = with_fields(obj, "metadata", annotations=noted | (obj["metadata"].get("annotations") or {}))
            if is_ours(ref.kind) and intent.body["apiVersion"] != obj["apiVersion"]:
                obj = with_fields(obj, "metadata", managedFields=_managers(to_current(intent.body).obj))
            objects[ref] = obj
    return replace(state, objects=objects)


def _managers(body: Json) -> list[Json]:
    """Who owns which field, spelled at the current API version."""
    crd = next(each for each in world.definitions() if each["spec"]["names"]["kind"] == body["kind"])
    version = next(each for each in crd["spec"]["versions"] if body["apiVersion"].endswith(each["name"]))
    owned = apply_patch({}, body, applied.MANAGER, dig(version, "schema", "openAPIV3Schema"))
    return list(owned["metadata"]["managedFields"])
