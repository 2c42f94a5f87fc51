"""Lifting a hold, by the annotation that the Cluster's `Held` condition offers. The controllers do the rest."""

from collections.abc import Callable
from typing import NamedTuple

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.controllers.cluster import waivers
from capyard.controllers.common.identity import REPLACED
from capyard.errors import Failure
from capyard.kube.api import Api, Query
from capyard.kube.objects import Resource
from capyard.operations import standing, waiting
from capyard.operations.waiting import Awaited, Report, Stores
from capyard.ownership import custody


class Offer(NamedTuple):
    findings: str
    annotation: str
    token: str
    is_contested: bool
    """Whether going on takes the cluster from another plane."""

    @property
    def starts_anew(self) -> bool:
        return self.annotation == keys.AS_NEW


def offer_of(cluster: Resource) -> Offer | None:
    held = _current(cluster, conditions.HELD)
    if held is None or held.status != conditions.TRUE or (offered := waivers.offered(held.message)) is None:
        return None
    findings, _, _ = held.message.rpartition("\n")
    return Offer(findings, *offered, held.reason == REPLACED or custody.is_anothers(cluster))


async def awaited_offer(api: Api, cluster: Resource, report: Report, timeout: float) -> Offer | None:
    """None if there is no hold, or one that lifts by itself in the meantime."""
    if not standing.conditions_of(cluster):
        return None
    return await _watch(api, cluster, lambda offer, latest: not _is_asking(latest), report, timeout)


async def accept(api: Api, cluster: Resource, offer: Offer, report: Report, timeout: float) -> None:
    patch = {"metadata": {"uid": cluster.metadata.uid, "annotations": {offer.annotation: offer.token}}}
    await api.patch(Cluster.KIND, cluster.key, patch)

    def is_news(new: Offer, latest: Resource) -> bool:
        # While a cluster is being taken over, the same hold is offered without its other manager.
        return new.token != offer.token and (not offer.is_contested or not _is_asking(latest))

    if new := await _watch(api, cluster, is_news, report, timeout):
        raise Failure(
            f"{cluster} is still held, because the findings have changed. Look, and resume again.\n{new.findings}"
        )


async def _watch(
    api: Api, cluster: Resource, ends: Callable[[Offer, Resource], bool], report: Report, timeout: float
) -> Offer | None:
    """Until the cluster is not held, or until an offer that `ends` the wait."""
    query = Query(Cluster.KIND, cluster.namespace, fields=f"metadata.name={cluster.name}")
    offer = None

    def judge(stores: Stores) -> list[Awaited]:
        nonlocal offer
        latest = next((each for each in stores[query] if each.metadata.uid == cluster.metadata.uid), None)
        if latest is None or _runs(latest):
            offer = None
            return [Awaited(str(cluster), done=True, state="not held")]
        offer = offer_of(latest)
        why = tuple(filter(None, [_current(latest, conditions.HELD)]))
        state = "held" if why else "waiting for its controllers"
        return [Awaited(str(cluster), bool(offer and ends(offer, latest)), state, why)]

    if pending := await waiting.wait(api, [query], judge, report, timeout):
        raise waiting.timed_out(pending, timeout, f"`capyard describe cluster {cluster.name}` shows more.")
    return offer


def _runs(cluster: Resource) -> bool:
    """Upstream's controllers hold nothing, so they have no such condition."""
    paused, held = _current(cluster, "Paused"), _current(cluster, conditions.HELD)
    return bool(paused and paused.status == conditions.FALSE) and not (held and held.status == conditions.TRUE)


def _is_asking(cluster: Resource) -> bool:
    return custody.of(cluster).state == custody.State.ASKED


def _current(cluster: Resource, type_: str) -> Condition | None:
    found = conditions.find(standing.conditions_of(cluster), type_)
    return found if found and found.observed_generation == cluster.metadata.generation else None
