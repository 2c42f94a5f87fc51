"""One Machine of a control plane, with its config, its host, its Node, its etcd member and its health."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from msgspec import structs

from capyard.api import conditions, keys
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.api.contract import ProviderObject
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.kubeadm import ClusterConfiguration
from capyard.api.machine import Machine
from capyard.controllers.controlplane import health, outdated
from capyard.engine.causes import Difference
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.kube.core import Node
from capyard.kube.etcd import Member
from capyard.kube.objects import Resource
from capyard.lifecycle import kubeconfigs, references, rollout
from capyard.lifecycle.etcd_members import Membership, WorkloadObjects


@dataclass(frozen=True)
class Replica:
    """A Machine of the control plane, with what is known of it."""

    machine: Machine
    config: KubeadmConfig | None
    """It has the cluster configuration that the host joined with, even if the stored config lacks that."""
    infrastructure: ProviderObject | None
    node_name: str
    """Empty until the Machine has had a Node."""
    node: Node | None
    member: Member | None
    health: Mapping[str, Condition]
    """The present state of each readiness gate. The Machine's status may lag behind it."""
    differences: Sequence[Difference] = ()
    """Why the Machine must be replaced. Empty if it is up to date."""

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def parts(self) -> list[Resource]:
        """Its InfraMachine and its config, as far as they exist."""
        return [part for part in (self.infrastructure.obj if self.infrastructure else None, self.config) if part]

    @property
    def has_its_parts(self) -> bool:
        return self.infrastructure is not None and self.config is not None

    @property
    def problems(self) -> list[Condition]:
        """The conditions of its static Pods and its etcd member that are not True."""
        failing = (each for each in self.health.values() if each.status != conditions.TRUE)
        return [each for each in failing if each.type != health.NODE_MARKED]

    @property
    def age_rank(self) -> tuple[datetime | None, str]:
        """Sorts the oldest Machine first."""
        return rollout.born(self.machine), self.name


def read_all(
    view: View,
    control_plane: KubeadmControlPlane,
    cluster: Cluster | None,
    machines: Sequence[Machine],
    objects: WorkloadObjects | Unknown,
    membership: Membership,
    now: datetime,
) -> list[Replica]:
    """The replica of each Machine, compared with the control plane's spec."""
    stored = [_read(view, control_plane, machine, objects, membership) for machine in machines]
    replicas = []
    for replica in stored:
        config = _completed_config(replica, stored, control_plane, cluster)
        differences = outdated.differences(control_plane, replica.machine, config, replica.infrastructure, now)
        replicas.append(replace(replica, config=config, differences=differences))
    return replicas


def _read(
    view: View,
    control_plane: KubeadmControlPlane,
    machine: Machine,
    objects: WorkloadObjects | Unknown,
    membership: Membership,
) -> Replica:
    config = view.get(KubeadmConfig, key) if (key := references.kubeadm_config(machine)) else None
    resolved = view.resolve(machine.namespace, machine.spec.infrastructure_ref)
    infrastructure = resolved if isinstance(resolved, ProviderObject) else None
    match = membership.matches[machine.name]
    gates = {
        type_: health.of_gate(type_, machine, config, objects, membership) for type_ in health.gates(control_plane)
    }
    return Replica(machine, config, infrastructure, match.node_name, match.node, match.member, gates)


def _completed_config(
    replica: Replica, everyone: Sequence[Replica], control_plane: KubeadmControlPlane, cluster: Cluster | None
) -> KubeadmConfig | None:
    """The Machine's config, with what an adopted Machine's may leave out, so that it does not look outdated."""
    if (config := replica.config) is None:
        return None
    spec = config.spec
    if replica.node_name and spec.only_joins:
        # The bootstrap controller had made it a control plane's join, which `kubectl replace` has undone.
        spec = outdated.for_join(spec)
    # `kubeadm join` takes the cluster configuration from the cluster, so a config that a user wrote need not state it.
    is_cloned = replica.infrastructure is not None and keys.CLONED_FROM_NAME in replica.infrastructure.obj.annotations
    if cluster and not is_cloned and outdated.has_joined(spec) and spec.cluster_configuration == ClusterConfiguration():
        spec = structs.replace(spec, cluster_configuration=_joined_with(everyone, control_plane, cluster))
    return structs.replace(config, spec=spec)


def _joined_with(
    everyone: Sequence[Replica], control_plane: KubeadmControlPlane, cluster: Cluster
) -> ClusterConfiguration:
    """The cluster configuration of the Machine that ran `kubeadm init`, or else the control plane's."""
    specs = (each.config.spec for each in everyone if each.config)
    first = (spec for spec in specs if not outdated.has_joined(spec) and not spec.only_joins)
    configuration = next(first, control_plane.spec.kubeadm_config_spec).cluster_configuration
    # With the endpoint the result is never empty. Once it is stored, a later edit of the spec cannot replace it.
    endpoint = configuration.control_plane_endpoint or kubeconfigs.address(cluster.spec.control_plane_endpoint)
    return structs.replace(configuration, control_plane_endpoint=endpoint)
