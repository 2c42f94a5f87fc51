"""Reads from the view, once, everything that a decision about a control plane depends on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from capyard.api import downgrades, in_place, keys
from capyard.api.cluster import Cluster
from capyard.api.contract import Missing, ProviderObject
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.machine import Machine
from capyard.api.versions import Minor
from capyard.controllers.controlplane import replica
from capyard.controllers.controlplane.health import NOT_INITIALIZED
from capyard.controllers.controlplane.replica import Replica
from capyard.engine.observations import Known, Unknown
from capyard.engine.view import View, Workload
from capyard.hold import claims, custody, history, rules
from capyard.kube.core import ConfigMap, Node
from capyard.kube.etcd import Member, MemberList
from capyard.kube.objects import Key
from capyard.lifecycle import (
    certificates,
    etcd_members,
    health_checks,
    machine_counts,
)
from capyard.lifecycle.etcd_members import EtcdStatus, WorkloadObjects
from capyard.lifecycle.releases import reading as releases
from capyard.ownership import graph, indexes

SYSTEM = "kube-system"
KUBEADM_CONFIG = Key(SYSTEM, "kubeadm-config")

# Connecting before a host is up only builds up back-off. But some providers name a host only once its cluster runs.
_CONNECT_WITHOUT_PROVIDER_ID = timedelta(seconds=10)


@dataclass(frozen=True)
class Facts:
    """A control plane, its Machines, and what is known of its workload cluster."""

    control_plane: KubeadmControlPlane
    cluster: Cluster | None
    """None unless there is a Cluster that refers to this control plane."""
    replicas: Sequence[Replica]
    unadoptable: Sequence[Machine]
    """The cluster's control-plane Machines that this control plane does not own, and cannot adopt."""
    keys: certificates.Keys
    template: ProviderObject | Missing
    initialized: bool
    """Whether `kubeadm init` has ever finished."""
    is_held: bool
    workload: Workload | Unknown
    etcd: MemberList | Unknown | None
    """None where etcd is external."""
    etcd_observation: EtcdStatus | None
    """How `etcd` was read, for steps to read it again."""
    unmatched_members: Sequence[Member]
    """The members that belong to none of the replicas, as far as can be told."""
    unmatched_nodes: Sequence[Node]
    """The control-plane Nodes that belong to none of the replicas."""
    wake_at: datetime | None

    @property
    def desired(self) -> int:
        """How many Machines there should be."""
        if self.control_plane.deleting:
            return 0
        replicas = self.control_plane.spec.replicas
        return 1 if replicas is None else replicas

    @property
    def staying(self) -> list[Replica]:
        """The replicas that are not being deleted."""
        return [each for each in self.replicas if not each.machine.deleting]

    @property
    def leaving(self) -> list[Replica]:
        """The replicas that are being deleted."""
        return [each for each in self.replicas if each.machine.deleting]

    @property
    def outdated(self) -> list[Replica]:
        return [each for each in self.staying if each.differences]

    @property
    def updating(self) -> list[Replica]:
        """The replicas that are being updated in place. Their programs may stop at any moment."""
        return [each for each in self.staying if in_place.is_updating(each.machine)]

    @property
    def is_joining(self) -> bool:
        """Whether some Machine has yet to get its Node, and so may own an unmatched Node or member."""
        return any(not each.node_name for each in self.replicas)

    @property
    def orphaned_members(self) -> Sequence[Member]:
        """The etcd members that certainly have no Machine."""
        return () if self.is_joining else self.unmatched_members

    @property
    def has_nothing_to_lose(self) -> bool:
        """Whether the cluster has never run. A held cluster never counts, as a restore may have dropped its status."""
        hosts = sum(bool(each.machine.spec.provider_id) for each in self.replicas)
        return not self.initialized and not self.is_held and hosts <= 1

    @property
    def running_minors(self) -> set[Minor]:
        """The minor versions of Kubernetes that the control plane runs."""
        return (
            set() if self.has_nothing_to_lose else downgrades.running_minors([each.machine for each in self.replicas])
        )


class _Initialization(NamedTuple):
    is_done: bool
    """Whether `kubeadm init` has ever finished."""
    check_at: datetime | None = None
    """When to check again, if no watch would tell."""


def gather(control_plane: KubeadmControlPlane, view: View, now: datetime) -> Facts:
    cluster = view.cluster_of(control_plane)
    cluster = releases.with_topology(view, cluster) if cluster and graph.serves(control_plane, cluster) else None
    machines = sorted(health_checks.members(view, control_plane), key=lambda machine: machine.name)
    keys_found, in_cluster = certificates.Keys({}), machines
    if cluster is not None:
        configuration = control_plane.spec.kubeadm_config_spec.cluster_configuration
        keys_found = certificates.read(view, cluster, configuration)
        in_cluster = view.lookup(Machine, indexes.control_plane_by_cluster, cluster.key)

    is_held = cluster is None or rules.cluster_hold(view, cluster.key) is not None
    initialization = _initialization(view, control_plane, cluster, machines, is_held, now)
    objects: WorkloadObjects | Unknown = NOT_INITIALIZED
    if initialization.is_done and cluster and machines:
        objects = etcd_members.workload_objects(view, cluster.key)
    membership = etcd_members.read(view, control_plane, machines, objects)
    replicas = replica.read_all(view, control_plane, cluster, machines, objects, membership, now)

    names, node_names = {machine.name for machine in machines}, {each.node_name for each in replicas}
    nodes = [] if isinstance(objects, Unknown) else objects.nodes.lookup(_by_role, keys.CONTROL_PLANE_ROLE)
    return Facts(
        control_plane=control_plane,
        cluster=cluster,
        replicas=replicas,
        unadoptable=[machine for machine in in_cluster if machine.name not in names],
        keys=keys_found,
        template=view.resolve(control_plane.namespace, control_plane.spec.machine_template.spec.infrastructure_ref),
        initialized=initialization.is_done,
        is_held=is_held,
        workload=objects if isinstance(objects, Unknown) else objects.workload,
        etcd=membership.etcd,
        etcd_observation=membership.observation,
        unmatched_members=membership.unmatched,
        unmatched_nodes=[node for node in nodes if node.name not in node_names],
        wake_at=initialization.check_at,
    )


def _by_role(node: Node) -> Iterable[str]:
    return (keys.CONTROL_PLANE_ROLE,) if keys.CONTROL_PLANE_ROLE in node.labels else ()


def _initialization(
    view: View,
    control_plane: KubeadmControlPlane,
    cluster: Cluster | None,
    machines: Sequence[Machine],
    is_held: bool,
    now: datetime,
) -> _Initialization:
    """Asks the status, then the Cluster's stamp, and last the workload cluster."""
    was = control_plane.status.initialization.control_plane_initialized
    if (was and not (cluster and custody.starts_anew(cluster))) or (cluster and history.was_initialized(cluster)):
        return _Initialization(True)
    if cluster is None or not machines:
        return _Initialization(False)
    # The spec of a Machine that is being deleted is no longer updated, so its lack of a provider ID proves nothing.
    if not any(machine.spec.provider_id or machine.deleting for machine in machines):
        due = min(each.metadata.creation_timestamp or now for each in machines) + _CONNECT_WITHOUT_PROVIDER_ID
        if now < due:
            return _Initialization(False, check_at=due)
        if not any(machine.spec.bootstrap.data_secret_name for machine in machines):
            return _Initialization(False)
    workload = view.workload(cluster.key)
    found = workload if isinstance(workload, Unknown) else workload.get(ConfigMap, _proof_of_init(machines, is_held))
    return _Initialization(isinstance(found, Known) and found.value is not None)


def _proof_of_init(machines: Sequence[Machine], is_held: bool) -> Key:
    """The ConfigMap of the workload cluster whose presence shows that the cluster has run.

    That is `kubeadm-config`, unless the first Machine is about to be replaced, so that its `kubeadm init` must not
    count. The claim still counts then: capyard writes it only after it has seen the cluster initialised, which a
    management cluster that was restored from an old snapshot no longer remembers.
    """
    first, *others = machines
    is_retry = not others and not is_held and (first.deleting or machine_counts.needs_remediation(first))
    return claims.KEY if is_retry else KUBEADM_CONFIG
