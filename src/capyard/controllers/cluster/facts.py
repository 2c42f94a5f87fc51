"""Everything that belongs to one Cluster, read from the view once."""

from collections.abc import Sequence
from dataclasses import dataclass

from capyard.api.cluster import Cluster
from capyard.api.common import ConditionGate
from capyard.api.contract import Missing, ProviderObject
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine, is_control_plane
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.engine.view import View
from capyard.hold import control_planes, custody, evidence, history, rules, topologies
from capyard.kube.objects import Resource


@dataclass(frozen=True)
class Facts:
    cluster: Cluster
    infrastructure: ProviderObject | Missing | None
    control_plane: ProviderObject | Missing | None
    """None where the Cluster refers to none, and has no topology."""
    control_plane_machines: Sequence[Machine]
    workers: Sequence[Machine]
    sets: Sequence[MachineSet]
    deployments: Sequence[MachineDeployment]
    pools: Sequence[MachinePool]
    gates: Sequence[ConditionGate] = ()
    """The availability gates of the Cluster, or else of its class."""
    may_start: bool = True
    """Whether providers may be told that the infrastructure is provisioned. That is never taken back."""

    @property
    def machines(self) -> list[Machine]:
        return [*self.control_plane_machines, *self.workers]

    @property
    def everything(self) -> list[Resource]:
        return [*self.pools, *self.deployments, *self.sets, *self.machines]

    @property
    def may_have_hosts(self) -> bool:
        """Whether anything says that the cluster has run, other planes' stamps included."""
        return self.initialized or history.may_have_hosts(self.cluster, self.control_plane_machines)

    @property
    def provisioned(self) -> bool:
        if not self.may_start:
            return False
        if self.infrastructure is None or self.cluster.status.initialization.infrastructure_provisioned:
            return True
        return isinstance(self.infrastructure, ProviderObject) and self.infrastructure.provisioned

    @property
    def initialized(self) -> bool:
        if history.was_initialized(self.cluster):
            return True
        # After a new start, the control plane's status may still be that of its earlier life.
        if self.control_plane is None or custody.starts_anew(self.cluster):
            return any(machine.status.node_ref for machine in self.control_plane_machines)
        return isinstance(self.control_plane, ProviderObject) and self.control_plane.control_plane_initialized


def read(cluster: Cluster, view: View) -> Facts:
    unmade = Missing("Waiting for cluster topology to be reconciled") if cluster.spec.topology else None
    cls = topologies.class_of(view, cluster)
    infrastructure, control_plane = (
        view.resolve(cluster.namespace, ref) if ref else unmade
        for ref in (cluster.spec.infrastructure_ref, cluster.spec.control_plane_ref)
    )
    machines = view.in_cluster(Machine, cluster.key)
    return Facts(
        cluster,
        infrastructure,
        control_plane,
        control_plane_machines=[machine for machine in machines if is_control_plane(machine)],
        workers=[machine for machine in machines if not is_control_plane(machine)],
        sets=view.in_cluster(MachineSet, cluster.key),
        deployments=view.in_cluster(MachineDeployment, cluster.key),
        pools=view.in_cluster(MachinePool, cluster.key),
        gates=cluster.spec.availability_gates or (cls.spec.availability_gates if cls else ()),
        may_start=_may_start(cluster, control_plane, view),
    )


def _may_start(cluster: Cluster, control_plane: ProviderObject | Missing | None, view: View) -> bool:
    """Whether to report the infrastructure as provisioned, on which another provider's control plane makes its keys.

    After that, an API server at the endpoint is no longer evidence that the cluster ran before.
    """
    is_foreign = control_plane is not None and not control_planes.is_kubeadm(cluster)
    if not is_foreign or cluster.status.initialization.infrastructure_provisioned or history.was_initialized(cluster):
        return True
    if rules.cluster_hold(view, cluster.key):
        return bool(cluster.spec.paused)
    # Until the control plane is here, nothing says whether it is made of Machines, and so whether to hold.
    return not (isinstance(control_plane, Missing) and evidence.answers_at_its_endpoint(view, cluster))
