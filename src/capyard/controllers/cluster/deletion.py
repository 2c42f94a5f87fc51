"""A Cluster goes workers first, then its control plane, then its infrastructure.

It sweeps by `spec.clusterName` rather than by owner, so an orphan cannot hold it up for ever.
"""

from collections.abc import Sequence

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.api.contract import Missing, ProviderObject
from capyard.controllers.cluster.facts import Facts
from capyard.controllers.common import fleet, supervision
from capyard.engine.steps import ConfirmGone, Delete, Independent, Repair, Step, Steps
from capyard.engine.view import View
from capyard.kube.objects import Key, Resource
from capyard.ownership import graph

_CONTROL_PLANE = "WaitingForControlPlaneDeletion"


def decide(known: Facts, view: View) -> tuple[Steps, Condition]:
    cluster = known.cluster
    if workers := [*known.pools, *known.deployments, *known.sets, *known.workers]:
        lines = _remaining(workers) + fleet.deletion_obstacles(known.workers)
        return [_sweep(workers, view)], _waiting("WaitingForWorkersDeletion", lines)
    if pending := _provider_object(cluster, known.control_plane, _CONTROL_PLANE):
        return pending
    if machines := known.control_plane_machines:
        # With its control plane gone, nobody else will take the hook off a Machine.
        unhook = [
            [Repair(each, annotations={keys.CONTROL_PLANE_CLEANUP_HOOK: None}, why=f"release Machine {each.name}")]
            for each in machines
            if keys.CONTROL_PLANE_CLEANUP_HOOK in each.annotations
        ]
        steps = [Independent(unhook) if unhook else _sweep(machines, view)]
        return steps, _waiting(_CONTROL_PLANE, _remaining(machines) + fleet.deletion_obstacles(machines))
    if pending := _provider_object(cluster, known.infrastructure, "WaitingForInfrastructureDeletion"):
        return pending
    release = supervision.release(cluster, event="Deleted")
    done = conditions.true(
        "Deleting", "DeletionCompleted", supervision.foreign_finalizers(cluster) or "Deletion completed"
    )
    return [*_confirmations(known, view), *release] if release else [], done


def _sweep(objects: Sequence[Resource], view: View) -> Independent:
    """Whatever has a parent is left to it."""
    tops = [each for each in objects if not each.deleting and graph.parent_of(view, each) is None]
    return Independent([[Delete(each, why=f"delete {each.kind} {each.name} with its Cluster")] for each in tops])


def _remaining(objects: Sequence[Resource]) -> list[str]:
    kinds = dict.fromkeys(each.kind for each in objects)
    lines = [conditions.listing(kind, (each.name for each in objects if each.kind == kind)) for kind in kinds]
    paused = [each for each in objects if keys.PAUSED in each.annotations]
    return lines + [f"{each.kind} {each.name} is paused. Remove its annotation {keys.PAUSED}" for each in paused[:3]]


def _provider_object(
    cluster: Cluster, found: ProviderObject | Missing | None, reason: str
) -> tuple[Steps, Condition] | None:
    if isinstance(found, Missing) and not found.absent:
        return [], _waiting(reason, [found.message])
    if not isinstance(found, ProviderObject) or graph.is_anothers(found.obj, cluster):
        return None
    steps = [] if found.obj.deleting else [Delete(found.obj, why=f"delete {found} with its Cluster")]
    finalizers = ", ".join(found.obj.metadata.finalizers)
    return steps, _waiting(reason, [f"{found}, whose finalizers are {finalizers}" if finalizers else str(found)])


def _confirmations(known: Facts, view: View) -> list[Step]:
    spec, steps = known.cluster.spec, []
    for ref, found in ((spec.control_plane_ref, known.control_plane), (spec.infrastructure_ref, known.infrastructure)):
        kind = view.provider_kind(contract.group_kind(ref)) if ref and isinstance(found, Missing) else None
        if ref and kind and not isinstance(kind, Missing):
            key = Key(known.cluster.namespace, ref.name)
            steps.append(ConfirmGone(kind.kind, key, why=f"check that {ref.kind} {ref.name} is gone"))
    return list(steps)


def _waiting(reason: str, lines: Sequence[str]) -> Condition:
    return conditions.true(
        "Deleting", reason, "\n".join(["Waiting for these to go:", *(f"* {line}" for line in lines)])
    )
