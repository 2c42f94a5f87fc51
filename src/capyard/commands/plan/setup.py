"""Loads a cluster into the simulator, with hosts for its Machines, throwaway keys, and this plane as its owner.

No real key is used, so it makes no difference whose cluster it is, whether it is held, or whether a backup still has
its Secrets.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec

from capyard.api import conditions, contract, keys, stamps
from capyard.api.cluster import Cluster
from capyard.api.common import APIEndpoint
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.machine import Machine, is_control_plane
from capyard.commands.plan import extensions, loading
from capyard.commands.plan.failures import NEVER_STARTS, Failures, Trouble
from capyard.commands.plan.hosts import ClusterHosts, HostParams
from capyard.commands.plan.initial_state import InitialState, Objects, controller_of, ref_of, typed
from capyard.fakeapi.store import with_fields
from capyard.hold import control_planes, custody, history, record
from capyard.hold.record import FIRST_EPOCH, Ownership, Record
from capyard.kube import yaml
from capyard.kube.objects import GroupKind, Json, Key, dig, to_json
from capyard.lifecycle import certificates, kubeconfigs, machine_counts
from capyard.ownership.links import Ref, cluster_secret
from capyard.providers.api import Endpoint
from capyard.simulator.world import World
from capyard.snapshot.extensions import NAME_LABEL

_HIDDEN_HOST = "control-plane.of-the-provider"
_SITE = "plan"


class Setup(NamedTuple):
    hosts: ClusterHosts
    foreign: set[GroupKind]
    """The kinds whose controllers the simulator does not have."""


def set_up(world: World, state: InitialState, failures: Failures) -> Setup:
    foreign = loading.define(world.server, state.definitions, state.objects.values())
    cluster, machines = state.cluster, typed(state.objects, Machine)
    stuck = {_host_of(each) for each in machines if failures.find(each.key, Trouble.STUCK_PROVIDER)}
    objects = _without_providers_finalizers(state.objects, foreign, stuck)

    infrastructure, site_id = state.target(state.ref, "spec", "infrastructureRef"), _SITE
    if infrastructure and ref_of(infrastructure).kind not in foreign:
        site_id = dig(infrastructure, "spec", "id") or _SITE
        objects[ref_of(infrastructure)] = with_fields(infrastructure, "spec", id=site_id)
    site = world.hosts.create_site(site_id, str(cluster.key), _endpoint(state) or world.hosts.free_endpoint())
    kubeadms = typed(objects, KubeadmControlPlane)
    ours = next((each for each in kubeadms if contract.refers_to(cluster.spec.control_plane_ref, each)), None)
    hosts = ClusterHosts(site, ours.spec.kubeadm_config_spec.cluster_configuration if ours else None)

    for machine in machines:
        for failure in failures.find(machine.key, *NEVER_STARTS):
            hosts.failing[machine.spec.infrastructure_ref.name] = failure.cause
    all_params = ((machine, _params_of(objects, machine, failures)) for machine in machines)
    hosted = [(machine, params) for machine, params in all_params if params and params.name not in hosts.failing]
    if cluster.spec.control_plane_ref and not control_planes.is_kubeadm(cluster):
        with site.change():
            hosts.add(HostParams(_HIDDEN_HOST, _HIDDEN_HOST, "", control_plane=True))
    _populate(hosts, hosted, failures)
    site.set_reachable(not failures.is_unreachable)

    objects |= {ref_of(secret): secret for secret in _secrets(hosts, cluster)}
    objects = dict(loading.linked(objects | extensions.as_loaded(state)))
    objects[state.ref] = _stamped(objects[state.ref], world.plane, has_run=_has_run(cluster, hosted))
    labels = {NAME_LABEL: state.key.namespace, **state.namespace_labels}
    world.server.load(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": state.key.namespace, "labels": labels}}
    )
    for ref, obj in objects.items():
        if ref.kind.group or ref.kind.kind in ("Secret", "ConfigMap"):
            world.server.load(obj)
    return Setup(hosts, foreign)


def may_be_unhealthy(machine: Machine) -> bool:
    """Whether a health check may find fault with the Machine."""
    is_failing = machine.status.node_ref and not conditions.is_true(machine.status.conditions, "NodeReady")
    return bool(is_failing) or machine_counts.is_unhealthy(machine) or keys.REMEDIATE_MACHINE in machine.annotations


def _without_providers_finalizers(objects: Objects, foreign: Collection[GroupKind], stuck: Collection[Ref]) -> Objects:
    """Lets other providers' objects be deleted at once, except those that are `stuck`."""
    finishing = {ref for ref in objects if ref.kind in foreign and ref not in stuck}
    return {
        ref: with_fields(obj, "metadata", finalizers=None) if ref in finishing else obj
        for ref, obj in objects.items()
        if not (ref in finishing and obj["metadata"].get("deletionTimestamp"))
    }


def _host_of(machine: Machine) -> Ref:
    ref = machine.spec.infrastructure_ref
    return Ref(contract.group_kind(ref), Key(machine.namespace, ref.name))


def _endpoint(state: InitialState) -> Endpoint | None:
    providers = (state.target(state.ref, "spec", field) for field in ("infrastructureRef", "controlPlaneRef"))
    for obj in (state.objects[state.ref], *providers):
        try:
            named = msgspec.convert(dig(obj, "spec", "controlPlaneEndpoint"), APIEndpoint)
        except msgspec.ValidationError:
            continue
        if contract.is_endpoint(named):
            return Endpoint(named.host.strip("[]").lower(), named.port or 0)
    return None


def _has_run(cluster: Cluster, hosted: Sequence[tuple[Machine, HostParams]]) -> bool:
    """Whether the cluster is initialised. A host that is still booting counts: in the simulation it is up already."""
    return not custody.starts_anew(cluster) and (bool(hosted) or history.may_have_hosts(cluster, ()))


def _stamped(body: Json, plane: str, *, has_run: bool) -> Json:
    """The Cluster as the plane that owns it would have it, with no hold."""
    cluster = msgspec.convert(body, Cluster)
    dropped = (keys.CUSTODY, keys.DRILL, keys.TAKE_OVER)
    annotations: Json = {key: value for key, value in cluster.annotations.items() if not key.startswith(dropped)}
    annotations[stamps.key(cluster)] = str(stamps.Stamp(cluster.name, stamps.NO_CA * has_run))
    annotations |= record.annotation(cluster, Record(Ownership.OWNED, plane, FIRST_EPOCH + 1))
    body = with_fields(body, "metadata", annotations=annotations)
    return body if has_run else body | {"status": {}}


def _params_of(objects: Objects, machine: Machine, failures: Failures) -> HostParams | None:
    """Describes a Machine's host. None if it has none yet."""
    ref = machine.spec.infrastructure_ref
    part = objects.get(_host_of(machine))
    provider_id, status = machine.spec.provider_id or dig(part, "spec", "providerID"), machine.status
    if not provider_id or not isinstance(provider_id, str):
        return None
    # The control plane takes its hook away once the Machine has left etcd.
    has_left = machine.deleting and keys.CONTROL_PLANE_CLEANUP_HOOK not in machine.annotations
    is_managed = machine.controller and machine.controller.group_kind == KubeadmControlPlane.KIND.group_kind
    # A pool's Machine learns its version from its Node.
    parent = controller_of(objects[Ref(machine.group_kind, machine.key)])
    intended = machine.spec.version or (parent and dig(objects.get(parent), "spec", "template", "spec", "version"))
    return HostParams(
        ref.name,
        provider_id,
        (status.node_info and status.node_info.kubelet_version) or intended or "",
        is_control_plane(machine) and not (is_managed and has_left),
        status.node_ref.name if status.node_ref else "",
        machine.metadata.creation_timestamp,
        [each.subject for each in failures.find(machine.key, Trouble.CRASHED_PROGRAM)],
    )


def _populate(hosts: ClusterHosts, hosted: Sequence[tuple[Machine, HostParams]], failures: Failures) -> None:
    """Adds the existing hosts, and has each fail as its Machine reports.

    A Node that has yet to appear comes up, unless a health check has given up on it.
    """
    with hosts.site.change() as model:
        for _, params in sorted(hosted, key=lambda each: not each[1].control_plane):
            hosts.add(params)
        for machine, params in hosted:
            ready = conditions.find(machine.status.conditions, "NodeReady")
            if params.name not in model.hosts:
                continue
            for failure in failures.of_machines.get(machine.key, ()):
                hosts.impair(params, failure)
            if (ready and ready.reason == "NodeDeleted") or (machine_counts.is_unhealthy(machine) and not params.node):
                hosts.lose_node(params)
            elif ready and ready.reason in ("NodeNotReady", "NodeReadyUnknown"):
                hosts.fail_node(params, ready)


def _secrets(hosts: ClusterHosts, cluster: Cluster) -> Iterator[Json]:
    """The cluster's keys and kubeconfig. They have the type that a user supplies, so no controller renews them."""
    ca, host, port = hosts.ca, hosts.site.endpoint.host, hosts.site.endpoint.port
    address = f"[{host}]" if ":" in host else host
    server = {"server": f"https://{address}:{port}", "certificate-authority-data": ca.cert}
    document = kubeconfigs.document(server, {"token": "-"}, cluster_name="c", user_name="c", context_name="c")
    pair = {certificates.CERT: ca.cert, certificates.KEY: ca.key}
    contents = dict.fromkeys((*keys.KEY_SECRETS, keys.ETCD_CLIENT), pair)
    contents[keys.KUBECONFIG] = {"value": yaml.dump(to_json(document)).encode()}
    for purpose, data in contents.items():
        key = cluster_secret(cluster.key, purpose).key
        metadata = key._asdict() | {"labels": {keys.CLUSTER_NAME: cluster.name}}
        yield {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque", "data": to_json(data)}
