"""Which server a Machine gets, or why there is none."""

from collections import defaultdict
from typing import Any, NamedTuple

from capyard.api import conditions
from capyard.api.common import Condition
from capyard.engine.view import View
from capyard.kube.objects import Key
from capyard.kube.selectors import selector_of
from capyard.ownership.indexes import by_namespace
from capyard.providers.api import HostRequest, Inspection
from capyard.providers.contract import common
from capyard.providers.contract.common import not_ready
from capyard.providers.contract.servers import calls
from capyard.providers.contract.servers.calls import ServerDriver
from capyard.providers.contract.servers.marks import CLAIM, CLEAN_UP, QUARANTINE
from capyard.providers.kinds import InfraMachine, InfraServer

_MARKED = {CLAIM: "claimed", QUARANTINE: "quarantined", CLEAN_UP: "being cleaned"}


class _Offer(NamedTuple):
    key: Key
    labels: dict[str, str]
    found: Inspection | Condition
    obstacle: str


def bearer(view: View, driver: ServerDriver, namespace: str, provider_id: str) -> InfraServer | None:
    """The server that remembers being this host, whatever its object says."""
    for offer in view.derive(_offers, driver, namespace):
        if isinstance(offer.found, Inspection) and offer.found.provider_id == provider_id:
            server = view.get(driver.server, offer.key)
            if server and server.annotations.get(CLEAN_UP) != provider_id:
                return server
    return None


def choose(view: View, driver: ServerDriver, obj: InfraMachine, request: HostRequest[Any]) -> InfraServer | Condition:
    """One that has the right version already comes first."""
    selector, kind = selector_of(obj.spec.host_selector), driver.server.KIND.kind
    offers = [offer for offer in view.derive(_offers, driver, obj.namespace) if selector.matches(offer.labels)]
    fit, unfit = list[tuple[bool, Key]](), defaultdict[str, list[str]](list)
    for offer in offers:
        wrong = "" if offer.obstacle else _mismatch(offer.found, request.version)
        if offer.obstacle or (wrong and not driver.provider.installs(obj.spec)):
            unfit[offer.obstacle or wrong].append(offer.key.name)
        else:
            fit.append((bool(wrong), offer.key))
    if fit and (server := view.get(driver.server, min(fit)[1])):
        return server
    among = f"in namespace {obj.namespace}" + ("" if selector.empty else f" with the labels {selector}")
    reasons = "".join(f"\n* {conditions.listing(kind, names)}: {why}" for why, names in sorted(unfit.items()))
    way_out = f"Add one, or mend one:{reasons}" if reasons else "Add one"
    return not_ready("NoFreeHost", f"Waiting for a free {kind} {among}. {way_out}")


def _mismatch(found: Inspection | Condition, version: str) -> str:
    if isinstance(found, Condition):
        return found.message
    if not found.version:
        return found.lacks
    return f"its Kubernetes is {found.version}, not {version}" if version and version != found.version else ""


def _offers(view: View, driver: ServerDriver, namespace: str) -> tuple[_Offer, ...]:
    """Shared by the Machines that look for a server, and blind to the servers' statuses."""

    def offer(server: InfraServer) -> _Offer:
        found = calls.inspect(view, driver, server)
        return _Offer(server.key, dict(server.labels), found, _obstacle(view, server, found))

    return tuple(offer(each) for each in sorted(view.lookup(driver.server, by_namespace, namespace), key=str))


def _obstacle(view: View, server: InfraServer, found: Inspection | Condition) -> str:
    if marked := [word for mark, word in _MARKED.items() if mark in server.annotations]:
        return marked[0]
    if server.deleting or common.stands_back(server, view):
        return "being deleted" if server.deleting else "paused"
    if isinstance(found, Condition):
        return found.message
    return "claimed elsewhere" if found.provider_id else found.unusable
