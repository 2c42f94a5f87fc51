"""The controller of a server provider's InfraMachines. It claims a server for each, starts it, and gives it back."""

from datetime import datetime
from typing import NamedTuple

from capyard.api import keys
from capyard.api.common import Condition
from capyard.api.machine import Machine
from capyard.engine.controller import Outcome
from capyard.engine.steps import Step
from capyard.engine.view import View
from capyard.providers.api import Endpoint, Host, Inspection
from capyard.providers.contract import finalizers, hosts, preconditions, reporting
from capyard.providers.contract.reporting import not_ready
from capyard.providers.contract.servers import assignments, calls, selection
from capyard.providers.contract.servers.calls import ServerDriver, ServerSeen, Start
from capyard.providers.kinds import InfraMachine, InfraServer


class _Decision(NamedTuple):
    steps: list[Step]
    ready: Condition
    host: Host | None = None


def decide(driver: ServerDriver, obj: InfraMachine, view: View, now: datetime, seed: int) -> Outcome:
    if keys.MANAGED_BY in obj.annotations:
        return Outcome()
    if restoring := preconditions.restore_id(obj):
        return Outcome(restoring)
    machine = preconditions.owner(view, obj, Machine)
    finalizing = finalizers.ensure(obj, view, is_in_use=bool(machine or obj.spec.provider_id))
    if preconditions.is_suspended(obj, view):
        return Outcome(finalizing, reporting.with_conditions(obj.status, obj, view, now))
    host_id = hosts.locate(driver, obj, view)
    if isinstance(host_id, Condition):
        steps, ready, host = _Decision(finalizers.release(obj) if obj.deleting else [], host_id)
    elif obj.deleting:
        steps, ready, host = _delete(driver, obj, driver.provider_id(*host_id), view)
    else:
        steps, ready, host = _provision(driver, obj, machine, driver.provider_id(*host_id), view)
    status = reporting.with_conditions(hosts.status_of(obj, machine, host), obj, view, now, ready)
    return Outcome([*finalizing, *steps], status)


def _provision(
    driver: ServerDriver, obj: InfraMachine, machine: Machine | None, provider_id: str, view: View
) -> _Decision:
    if machine is None and not obj.spec.provider_id:
        return _Decision([], hosts.waiting_for_machine(obj))
    claimed = sorted(view.lookup(driver.server, assignments.by_claim, (obj.namespace, provider_id)), key=str)
    if not claimed:
        return _claim(driver, obj, machine, provider_id, view)
    inspected: list[tuple[InfraServer, Inspection]] = []
    for server in claimed:
        if isinstance(found := calls.inspect(view, driver, server), Condition):
            return _Decision([], not_ready(found.reason, f"{server.kind} {server.name}: {found.message}"))
        inspected.append((server, found))
    # There are two only if the answer to the first claim was lost.
    (server, found), *spare = sorted(inspected, key=lambda each: each[1].provider_id != provider_id)
    steps = [assignments.unclaim(other, to_clean=None) for other, _ in spare]
    if found.provider_id == provider_id:
        steps += [] if obj.spec.provider_id else [hosts.publish(obj, provider_id)]
        if found.host:
            return _Decision(steps, hosts.readiness(found.host), found.host)
    elif obj.spec.provider_id or found.provider_id or found.unusable:
        return _Decision([*steps, assignments.unclaim(server, to_clean=None)], _claiming(view))
    if machine is None:
        return _Decision(steps, hosts.waiting_for_machine(obj))
    if isinstance(order := hosts.order_of(driver, obj, machine, provider_id, view), Condition):
        return _Decision(steps, order)
    seen = calls.access(view, driver, server)
    assert isinstance(seen, ServerSeen), "it was inspected"
    why = f"start the bootstrap of {server.kind} {server.name}"
    start = Start(seen, order, _endpoint(obj, view), why=why, event="Created")
    creating = not_ready("Creating", view.last_failure or f"Starting {server.kind} {server.name}")
    return _Decision([*steps, start], creating)


def _claim(driver: ServerDriver, obj: InfraMachine, machine: Machine | None, provider_id: str, view: View) -> _Decision:
    """Claims the server that already is this host, or else a free one for a host that has never run."""
    if server := selection.server_that_is(view, driver, obj.namespace, provider_id):
        return _Decision([assignments.claim(server, obj, provider_id)], _claiming(view))
    if obj.spec.provider_id or machine is None:
        kind = driver.server.KIND.kind
        message = f"No {kind} that answers is this host. Bring its {kind} back, or delete the Machine to replace it"
        return _Decision([], not_ready("HostGone", message))
    if isinstance(order := hosts.order_of(driver, obj, machine, provider_id, view), Condition):
        return _Decision([], order)
    if isinstance(chosen := selection.choose(view, driver, obj, order.request), Condition):
        return _Decision([], chosen)
    return _Decision([assignments.claim(chosen, obj, provider_id)], _claiming(view))


def _claiming(view: View) -> Condition:
    return not_ready("Claiming", view.last_failure or "Claiming a server")


def _endpoint(obj: InfraMachine, view: View) -> Endpoint | None:
    cluster = view.cluster_of(obj)
    named = cluster.spec.control_plane_endpoint if cluster else None
    return Endpoint(named.host, named.port) if named and named.host and named.port else None


def _delete(driver: ServerDriver, obj: InfraMachine, provider_id: str, view: View) -> _Decision:
    """Has the host's server wiped, and releases the InfraMachine once that is done or the server is in quarantine."""
    deleting = not_ready("Deleting", view.last_failure or "Giving the server back")
    assignment = (obj.namespace, provider_id)
    if not (release := finalizers.release(obj)):
        return _Decision([], deleting)
    if claimed := view.lookup(driver.server, assignments.by_claim, assignment):
        return _Decision([assignments.unclaim(server, to_clean=provider_id) for server in claimed], deleting)
    given_back = view.lookup(driver.server, assignments.by_clean_up, assignment)
    for server in given_back:
        if assignments.QUARANTINE not in server.annotations:
            return _Decision([], not_ready("Deleting", f"Waiting for {server.kind} {server.name} to be cleaned"))
    if not given_back and (unassigned := selection.server_that_is(view, driver, *assignment)):
        return _Decision([assignments.unclaim(unassigned, to_clean=provider_id)], deleting)
    return _Decision(release, deleting)
