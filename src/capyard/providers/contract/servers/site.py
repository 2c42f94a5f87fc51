"""The controller of InfraClusters that make nothing: they have an ID, and the endpoint that the user names."""

from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions, keys
from capyard.engine.controller import Outcome
from capyard.engine.view import View
from capyard.providers.contract import common, sites
from capyard.providers.contract.common import not_ready
from capyard.providers.contract.servers.calls import ServerDriver
from capyard.providers.kinds import InfraCluster, Initialization


def decide(driver: ServerDriver, obj: InfraCluster, view: View, now: datetime, seed: int) -> Outcome:
    if keys.MANAGED_BY in obj.annotations:
        return Outcome()
    keep, status = common.keep_finalizer(obj, view, is_in_use=bool(obj.spec.id)), obj.status
    if common.stands_back(obj, view):
        return Outcome(keep, common.reported(status, obj, view, now))
    if obj.deleting:
        return Outcome(common.release(obj))
    if isinstance(cluster := sites.identified(driver, obj, view), sites.Unidentified):
        return Outcome(cluster.steps, common.reported(status, obj, view, now, cluster.ready))
    if sites.named_endpoint(obj, cluster):
        status = replace(status, initialization=Initialization(provisioned=True))
        ready = conditions.true("Ready", "Ready")
    else:
        ready = not_ready(
            "WaitingForEndpoint", "Set spec.controlPlaneEndpoint to a host and a port that lead to the control plane"
        )
    return Outcome(keep, common.reported(status, obj, view, now, ready))
