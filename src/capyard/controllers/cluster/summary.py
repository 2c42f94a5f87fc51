"""The conditions by which a Cluster speaks for its parts. With them, `capyard get clusters` needs only one list."""

from capyard.api import conditions, summaries
from capyard.api.common import Condition
from capyard.api.contract import ProviderObject, stated_conditions
from capyard.controllers.cluster.facts import Facts
from capyard.engine.view import View
from capyard.kube.objects import Resource, dig
from capyard.lifecycle import expiries


def of(known: Facts, view: View) -> list[Condition]:
    if known.cluster.deleting:
        return []
    found = [_parts(known)]
    if known.initialized and (first := min(expiries.of_cluster(view, known.cluster), default=None)):
        found.append(summaries.expiry(first.kind, first.name, first.at))
    return found


def _parts(known: Facts) -> Condition:
    """Whether the controllers of the parts get on with their work. No other condition of the Cluster tells."""
    parents: list[Resource] = [*known.deployments, *known.pools, *known.sets]
    if isinstance(known.control_plane, ProviderObject):
        parents.append(known.control_plane.obj)
    stalled = [(each, conditions.false(summaries.PARTS, "Paused")) for each in parents if summaries.pause_of(each)]
    stalled += [(each, conditions.false(summaries.PARTS, conditions.STEP_FAILED)) for each in parents if _fails(each)]
    return conditions.aggregate(summaries.PARTS, stalled, reasons=("Reconciled", "Stalled", "Unknown"))


def _fails(part: Resource) -> bool:
    return any(dig(each, "type") == conditions.STEP_FAILED for each in stated_conditions(part) or ())
