"""The controller of a provider's InfraMachines. It makes each one's host, reports on it, and destroys it."""

from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from capyard.api import conditions, keys, versions
from capyard.api.common import Condition, MachineAddress
from capyard.api.machine import Machine, is_control_plane
from capyard.api.pool import MachinePool
from capyard.engine.controller import Outcome
from capyard.engine.observations import Unknown
from capyard.engine.steps import Patch, Step, Steps
from capyard.engine.view import View
from capyard.hold import custody
from capyard.kube.objects import Key
from capyard.ownership import indexes
from capyard.providers import failures
from capyard.providers.api import Host, HostRequest, HostState
from capyard.providers.contract import finalizers, preconditions, reporting, rights, sites
from capyard.providers.contract.driver import Driver, HostId, Naming
from capyard.providers.contract.observations import HostSeen
from capyard.providers.contract.reporting import not_ready
from capyard.providers.contract.steps import CreateHost, DestroyHost, HostOrder, RestartHost
from capyard.providers.kinds import InfraMachine, InfraMachineStatus, Initialization
from capyard.providers.redaction import redacted

_REPLACE_IT = "Delete the Machine to have it replaced"


class _HostSettings(NamedTuple):
    data_secret: str | None
    version: str
    failure_domain: str


def decide(driver: Driver, obj: InfraMachine, view: View, now: datetime, seed: int) -> Outcome:
    if keys.MANAGED_BY in obj.annotations:
        return Outcome()
    if restoring := preconditions.restore_id(obj):
        return Outcome(restoring)
    machine = preconditions.owner(view, obj, Machine)
    finalizing = finalizers.ensure(obj, view, is_in_use=bool(machine or obj.spec.provider_id))
    if preconditions.is_suspended(obj, view):
        allowed = [*sites.give_up_claim(driver, obj, view), *finalizing, *_restart_after_a_takeover(driver, obj, view)]
        return Outcome(allowed, reporting.with_conditions(obj.status, obj, view, now))
    host_id = locate(driver, obj, view)
    seen = host_id if isinstance(host_id, Condition) else HostSeen(driver, *host_id)
    host = None
    if obj.deleting:
        steps, ready = _delete(obj, seen), not_ready("Deleting", view.last_failure or "Destroying the host")
    elif isinstance(seen, Condition):
        steps, ready = finalizing, seen
    elif isinstance(state := view.observe(seen), Unknown):
        steps, ready = finalizing, conditions.unknown("Ready", "InspectionFailed", state.reason)
    else:
        host = state.value
        more, ready = _provision(obj, machine, seen, host, view)
        steps = [*finalizing, *more]
    return Outcome(steps, reporting.with_conditions(status_of(obj, machine, host), obj, view, now, ready))


def locate(driver: Naming, obj: InfraMachine, view: View) -> HostId | Condition:
    """Returns the ID that the host has or will have, or a condition that says why it has none."""
    if obj.spec.provider_id:
        if (parsed := driver.parse(obj.spec.provider_id)) is None:
            return not_ready("HostGone", f"spec.providerID is no ID of this provider's. {_REPLACE_IT}")
        if isinstance(found := rights.of(view, driver, parsed.site_id, indexes.cluster_key(obj)), rights.NotTheirs):
            return not_ready(reporting.DUPLICATE_ID, f"spec.providerID names a host of {found.owner}. Delete this copy")
        if parsed.name != obj.name and (
            original := view.spec_of(driver.models.machine, Key(obj.namespace, parsed.name))
        ):
            return not_ready(reporting.DUPLICATE_ID, f"spec.providerID names the host of {original}. Delete this copy")
        return parsed
    site_id = preconditions.usable_site_id(view, driver, obj)
    return site_id if isinstance(site_id, Condition) else HostId(site_id, obj.name)


def _settings(obj: InfraMachine, machine: Machine, view: View) -> _HostSettings:
    """Returns what the host is made with.

    A pool's Machine only mirrors its host, so for a pool's member this comes from the pool.
    """
    spec = machine.spec
    if keys.MEMBER_VERSION not in obj.annotations:
        return _HostSettings(spec.bootstrap.data_secret_name, spec.version, spec.failure_domain)
    pool = preconditions.owner(view, machine, MachinePool)
    data_secret = pool.spec.template.spec.bootstrap.data_secret_name if pool and not pool.deleting else None
    return _HostSettings(data_secret, obj.annotations[keys.MEMBER_VERSION], _failure_domain(obj, machine))


def _failure_domain(obj: InfraMachine, machine: Machine | None) -> str:
    return obj.annotations.get(keys.MEMBER_FAILURE_DOMAIN) or (machine.spec.failure_domain if machine else "")


def _provision(
    obj: InfraMachine, machine: Machine | None, seen: HostSeen, host: Host | None, view: View
) -> tuple[list[Step], Condition]:
    if obj.spec.provider_id:
        return _restart(obj, seen, host, view) if host and host.restartable else ([], readiness(host))
    if machine is None:
        return [], waiting_for_machine(obj)
    provider_id = seen.driver.provider_id(seen.site_id, seen.name)
    creating = not_ready("Creating", view.last_failure or "Creating the host")
    if host is not None:
        return [publish(obj, provider_id)], creating
    if isinstance(order := order_of(seen.driver, obj, machine, provider_id, view), Condition):
        return [], order
    create = CreateHost(seen, order, why=f"create host {obj.name}", event="Created")
    return [create, publish(obj, provider_id)], creating


def _restart(obj: InfraMachine, seen: HostSeen, host: Host, view: View) -> tuple[list[Step], Condition]:
    cluster = view.cluster_of(obj)
    despite_a_hold = cluster is not None and rights.is_held_by_its_owner(view, seen.driver, seen.site_id, cluster)
    restart = RestartHost(seen, despite_a_hold, why=f"restart host {seen.name}", event="Restarted")
    return [restart], not_ready("Restarting", view.last_failure or host.message or "Restarting the host")


def _restart_after_a_takeover(driver: Driver, obj: InfraMachine, view: View) -> list[Step]:
    """A restore keeps its Cluster paused until the cluster's API answers, which a stopped host's cannot."""
    cluster, host_id = view.cluster_of(obj), driver.parse(obj.spec.provider_id)
    if cluster is None or host_id is None or obj.deleting or keys.PAUSED in obj.annotations:
        return []
    if not rights.is_held_by_its_owner(view, driver, host_id.site_id, cluster):
        return []
    state = view.observe(seen := HostSeen(driver, *host_id))
    if isinstance(state, Unknown) or not (state.value and state.value.restartable):
        return []
    return _restart(obj, seen, state.value, view)[0]


def waiting_for_machine(obj: InfraMachine) -> Condition:
    return not_ready("WaitingForMachine", f"Waiting for a Machine whose spec.infrastructureRef names {obj.name}")


def publish(obj: InfraMachine, provider_id: str) -> Step:
    """Returns the step that sets `spec.providerID`. From then on, a missing host is reported and never made again."""
    return Patch(obj, {"spec": {"providerID": provider_id}}, why=f"publish the provider ID of host {obj.name}")


def order_of(
    driver: Naming, obj: InfraMachine, machine: Machine, provider_id: str, view: View
) -> HostOrder | Condition:
    """Returns what is needed to make the host, or a condition that says what is still missing."""
    data_secret, version, failure_domain = _settings(obj, machine, view)
    if not data_secret:
        return not_ready("WaitingForBootstrapData", f"Waiting for the bootstrap data of Machine {machine.name}")
    if machine.deleting:
        return not_ready("Deleting", f"Machine {machine.name} is being deleted")
    request = HostRequest(
        name=obj.name,
        spec=obj.spec,
        provider_id=provider_id,
        control_plane=is_control_plane(machine),
        version=versions.normalize(version),
        failure_domain=failure_domain,
        bootstrap_data=b"",
    )
    cluster = view.cluster_of(obj)
    return HostOrder(
        request,
        Key(obj.namespace, data_secret),
        cluster is not None and custody.starts_anew(cluster),
        driver.provider.bootstrap_formats,
    )


def readiness(host: Host | None) -> Condition:
    """Returns the `Ready` condition of an InfraMachine that has a provider ID."""
    if host is None:
        return not_ready("HostGone", f"The host no longer exists, and will not be made again. {_REPLACE_IT}")
    match host.state:
        case HostState.RUNNING:
            return conditions.true("Ready", "Ready")
        case HostState.FAILED:
            output = redacted(host.message).strip()
            line = failures.telling_line(output)
            details = [each for each in output.splitlines() if each.strip() != line]
            lines = [f"Bootstrap failed: {line or 'the provider gives no reason'}", *details]
            return not_ready("BootstrapFailed", "\n".join([*lines, f"{_REPLACE_IT}, once the cause is mended"]))
        case HostState.STOPPED:
            return not_ready("HostStopped", f"{host.message.rstrip('.') or 'The host has stopped'}. {_REPLACE_IT}")
    return not_ready(host.state.value, host.message or "The host is starting")


def _delete(obj: InfraMachine, seen: HostSeen | Condition) -> Steps:
    release = finalizers.release(obj)
    if release and isinstance(seen, HostSeen):
        return [DestroyHost(seen, why=f"destroy host {seen.name}"), *release]
    return release


def status_of(obj: InfraMachine, machine: Machine | None, host: Host | None) -> InfraMachineStatus:
    """Returns the status with the host's addresses, and with `provisioned` once the host has run."""
    if host is None or not obj.spec.provider_id:
        return obj.status
    addresses = (MachineAddress(type="InternalIP", address=address) for address in host.addresses)
    status = replace(obj.status, addresses=(MachineAddress(type="Hostname", address=obj.name), *addresses))
    if host.state is HostState.RUNNING or (machine and machine.spec.provider_id):
        domain = status.failure_domain or _failure_domain(obj, machine)
        return replace(status, initialization=Initialization(provisioned=True), failure_domain=domain)
    return status
