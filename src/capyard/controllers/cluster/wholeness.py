"""What is missing from a cluster that has run before, such that acting on it could cost or duplicate a machine."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from capyard.api import keys
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.contract import Missing, ProviderObject
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.controllers.cluster.facts import Facts
from capyard.controllers.common import identity
from capyard.engine.knowledge import Unknown
from capyard.engine.view import View
from capyard.kube.objects import Resource, dig
from capyard.ownership import graph, table

_QUIET = timedelta(minutes=2)


class Finding(NamedTuple):
    text: str
    waivable: bool = True
    """False where going on would mean a new CA or a second `kubeadm init`."""
    until: datetime | None = None
    identity: str = ""
    """What stays the same while the text varies."""


def has_run(known: Facts) -> bool:
    """By any evidence at all, including other planes' stamps."""
    stamped = any(
        stamp.ca_hash and stamp.name == known.cluster.name for stamp in identity.stamps(known.cluster).values()
    )
    return stamped or known.initialized or any(machine.spec.provider_id for machine in known.control_plane_machines)


def of_identity(known: Facts, view: View) -> list[Finding]:
    """Against the CA that the Cluster's own stamp records."""
    cluster, findings = known.cluster, []
    stamp, found = identity.own_stamp(cluster), identity.ca_hash(view, cluster.key)
    secret = keys.named_after(cluster.name, keys.CLUSTER_CA)
    if stamp and stamp.ca_hash not in (identity.NO_CA, found):
        text = f"Secret {secret} holds the CA {found}, not {stamp.ca_hash}" if found else f"Secret {secret} is missing"
        findings.append(Finding(f"{text}. Restore it", waivable=found is not None))
    return findings + list(_control_plane_machines(known, view))


def of_arrival(known: Facts, view: View, now: datetime) -> list[Finding]:
    findings = [*_references(known, view), *_key_secrets(known, view), *_control_plane_machines(known, view)]
    return [*findings, *_parents(known, view), *_nodes(known, view), *_late_arrivals(known, view, now)]


def _control_plane_machines(known: Facts, view: View) -> Iterator[Finding]:
    if identity.lacks_control_plane_machines(view, known.cluster):
        text = "There is no control-plane Machine. Restore them, or delete the Cluster and create it anew"
        yield Finding(text, waivable=False)


def _everything(known: Facts) -> list[Resource]:
    return [*known.pools, *known.deployments, *known.sets, *known.control_plane_machines, *known.workers]


def _references(known: Facts, view: View) -> Iterator[Finding]:
    for holder in (known.cluster, *_everything(known)):
        for row in table.REFERENCED:
            ref = dig(holder, *row.path) if isinstance(holder, row.holder) and not row.template else None
            if ref and not holder.deleting and isinstance(found := view.resolve(holder.namespace, ref), Missing):
                yield Finding(f"{holder.kind} {holder.name}: {found.message}")


def _key_secrets(known: Facts, view: View) -> Iterator[Finding]:
    refs = (machine.spec.bootstrap.config_ref for machine in known.control_plane_machines)
    by_kubeadm = any(ref and ref.kind == KubeadmConfig.KIND.kind for ref in refs)
    if identity.has_kubeadm_control_plane(known.cluster) or (known.control_plane is None and by_kubeadm):
        for purpose in keys.KEY_SECRETS:
            if view.cluster_secret(known.cluster.key, purpose) is None:
                name = keys.named_after(known.cluster.name, purpose)
                yield Finding(f"Secret {name} is missing. Restore it", waivable=False)


def _parents(known: Facts, view: View) -> Iterator[Finding]:
    for child in _everything(known):
        named = [(row, child.labels[row.label]) for row in graph.member_rows(child) if row.label in child.labels]
        if named and child.controller is None and graph.adopter(view, child, restoring=True) is None:
            row, name = named[0]
            if not row.marker or identity.has_kubeadm_control_plane(known.cluster) or row.parent is MachinePool:
                yield Finding(f"{child.kind} {child.name} has lost its {row.parent.KIND.kind} {name}")


def _nodes(known: Facts, view: View) -> Iterator[Finding]:
    workload = view.workload(known.cluster.key)
    nodes = workload if isinstance(workload, Unknown) else workload.nodes()
    if isinstance(nodes, Unknown):
        yield Finding(f"The cluster's API cannot be reached: {nodes.reason}", identity="unreachable")
        return
    machines = (*known.control_plane_machines, *known.workers)
    names, provider_ids = {machine.name for machine in machines}, {machine.spec.provider_id for machine in machines}
    pools = {pool.name for pool in known.pools}
    for node in nodes.all():
        owner, machine = node.annotations.get(keys.NODE_OWNER_NAME), node.annotations.get(keys.NODE_MACHINE)
        if node.annotations.get(keys.NODE_OWNER_KIND) == MachinePool.KIND.kind:
            if owner not in pools:
                yield Finding(f"Node {node.name} points at MachinePool {owner}, which does not exist")
        elif machine and machine not in names and node.spec.provider_id not in provider_ids - {""}:
            yield Finding(f"Node {node.name} points at Machine {machine}, which does not exist")


def _late_arrivals(known: Facts, view: View, now: datetime) -> Iterator[Finding]:
    """Machines with no Node yet leave no other trace, so a parent that is short waits until the restore has ended."""
    control_plane = known.control_plane
    wanted = [(each, each.spec.replicas, len(graph.members(view, each, Machine))) for each in known.sets]
    short: list[Resource] = [each for each, replicas, found in wanted if found < (replicas or 0)]
    short += [each for each in known.deployments if each.spec.replicas and not graph.members(view, each, MachineSet)]
    if isinstance(control_plane, ProviderObject) and identity.has_kubeadm_control_plane(known.cluster):
        replicas = control_plane.field(int, "spec", "replicas") or 0
        short += [control_plane.obj] if len(known.control_plane_machines) < replicas else []
    arrivals = (each.metadata.creation_timestamp for each in (known.cluster, *_everything(known)))
    until = max(filter(None, arrivals), default=now) + _QUIET
    for each in short if now < until else ():
        yield Finding(
            f"{each.kind} {each.name} is short of replicas. Waiting two minutes for more to arrive", until=until
        )
