"""The controller of a provider's InfraClusters."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition, FailureDomain
from capyard.engine.controller import Outcome
from capyard.engine.knowledge import Unknown
from capyard.engine.steps import Patch, Steps
from capyard.engine.view import View
from capyard.kube.objects import Key
from capyard.providers.api import Endpoint, Site, SiteRequest
from capyard.providers.contract import common
from capyard.providers.contract.calls import AssignSiteId, DestroySite, Driver, EnsureSite, Naming, SiteSeen
from capyard.providers.contract.common import not_ready
from capyard.providers.kinds import InfraCluster, InfraMachine, Initialization

_Verdict = tuple[Steps, Condition, Site | None]


class Unidentified(NamedTuple):
    steps: Steps
    ready: Condition


def decide(driver: Driver, obj: InfraCluster, view: View, now: datetime, seed: int) -> Outcome:
    if keys.MANAGED_BY in obj.annotations:
        return Outcome()
    if obj.spec.id:
        # Looking at a site is what makes its provider serve it, and a paused cluster must go on running.
        view.observe(SiteSeen(driver, obj.spec.id))
    if common.stands_back(obj, view):
        keep = common.keep_finalizer(obj, view, is_in_use=bool(obj.spec.id))
        return Outcome(keep, common.reported(obj.status, obj, view, now))
    steps, ready, site = _take_down(driver, obj, view) if obj.deleting else _bring_up(driver, obj, view)
    status = obj.status
    if site is not None:
        domains = tuple(FailureDomain(name=name, control_plane=True) for name in sorted(set(site.failure_domains)))
        status = replace(status, initialization=Initialization(provisioned=True), failure_domains=domains)
    return Outcome(steps, common.reported(status, obj, view, now, ready))


def identified(driver: Naming, obj: InfraCluster, view: View) -> Cluster | Unidentified:
    """Its Cluster, once it has an ID that is its own."""
    name = common.owner_name(obj, Cluster.KIND.group_kind)
    cluster = view.cluster(Key(obj.namespace, name)) if name else None
    if cluster is None:
        message = f"Waiting for a Cluster whose spec.infrastructureRef names {obj.kind} {obj.name}"
        return Unidentified((), not_ready("WaitingForCluster", message))
    if not obj.spec.id:
        assign = AssignSiteId(obj, common.finalizer(obj.kind), why=f"give {obj.kind} {obj.name} an ID")
        return Unidentified([assign], _provisioning(view))
    if (holder := common.holder_of(view, driver, obj.spec.id)) and holder.key != obj.key:
        message = f"spec.id is that of {holder}. For a new cluster, create this again without the ID and the endpoint"
        return Unidentified((), not_ready(common.DUPLICATE, message))
    return cluster


def _provisioning(view: View) -> Condition:
    return not_ready("Provisioning", view.last_failure or "Making the cluster's infrastructure")


def _bring_up(driver: Driver, obj: InfraCluster, view: View) -> _Verdict:
    if isinstance(cluster := identified(driver, obj, view), Unidentified):
        return cluster.steps, cluster.ready, None
    seen, steps = SiteSeen(driver, obj.spec.id), common.keep_finalizer(obj, view)
    state = view.observe(seen)
    if isinstance(state, Unknown):
        return steps, conditions.unknown("Ready", "InspectionFailed", state.reason), None
    site, ensured = state.value
    request = _request(obj, cluster)
    if site is None or ensured != request:
        steps.append(EnsureSite(obj, seen, request, why=f"make the infrastructure of {obj.kind} {obj.name}"))
    elif not contract.is_endpoint(obj.spec.control_plane_endpoint):
        endpoint = {"controlPlaneEndpoint": {"host": site.endpoint.host, "port": site.endpoint.port}}
        steps.append(Patch(obj, {"spec": endpoint}, why=f"publish the endpoint of {obj.kind} {obj.name}"))
    if site is None or not contract.is_endpoint(obj.spec.control_plane_endpoint):
        return steps, _provisioning(view), None
    return steps, conditions.true("Ready", "Ready"), site


def named_endpoint(obj: InfraCluster, cluster: Cluster) -> Endpoint | None:
    named = (obj.spec.control_plane_endpoint, cluster.spec.control_plane_endpoint)
    return next((Endpoint(each.host, each.port or 0) for each in named if contract.is_endpoint(each)), None)


def _request(obj: InfraCluster, cluster: Cluster) -> SiteRequest[Any]:
    network = cluster.spec.cluster_network
    return SiteRequest(
        id=obj.spec.id,
        spec=obj.spec,
        cluster=str(cluster.key),
        endpoint=named_endpoint(obj, cluster),
        pod_cidrs=network.pods.cidr_blocks,
        service_cidrs=network.services.cidr_blocks,
    )


def _by_site(host: InfraMachine) -> Iterable[str]:
    """The provider ID up to the host's name."""
    return ("".join(host.spec.provider_id.rpartition("/")[:2]),)


def _take_down(driver: Driver, obj: InfraCluster, view: View) -> _Verdict:
    release = common.release(obj)
    deleting = not_ready("Deleting", view.last_failure or "Removing the cluster's infrastructure")
    holder = common.holder_of(view, driver, obj.spec.id) if obj.spec.id else None
    if holder is None or holder.key != obj.key or not release:
        return release, deleting, None
    in_site = view.lookup(driver.models.machine, _by_site, driver.provider_id(obj.spec.id, ""))
    if hosts := [host for host in in_site if host.namespace == obj.namespace]:
        waiting = conditions.listing(hosts[0].kind, (host.name for host in hosts))
        return (), not_ready("Deleting", f"Waiting for {waiting} to go first. Deleting the Cluster does that"), None
    destroy = DestroySite(SiteSeen(driver, obj.spec.id), why=f"destroy the infrastructure of {obj.kind} {obj.name}")
    return [destroy, *release], deleting, None
