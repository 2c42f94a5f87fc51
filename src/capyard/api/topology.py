"""A Cluster's `spec.topology`: its shape, given as choices from a ClusterClass."""

from typing import Annotated, Any

from msgspec import field

from capyard.api.common import DNS_LABEL, ObjectName, TemplateMetadata
from capyard.api.deployment import MaxInFlight, Rollout, RolloutAfter
from capyard.api.health import Checks, Remediation
from capyard.api.machine import MachineDeletion, MinReadySeconds, ReadinessGates, Taints
from capyard.api.machineset import DeletionOrder
from capyard.api.pool import PoolFailureDomains
from capyard.api.schema import NonEmpty, Schema, Text256
from capyard.kube.objects import Model

_Enabled = Annotated[bool | None, Schema("Whether to check health. Default: yes, if this or the class has checks.")]
_Replicas = Annotated[int | None, Schema("How many Machines there should be. Leave it out to let others scale them.")]
_WorkerClass = Annotated[Text256, Schema("Which of the ClusterClass's worker classes to use.")]
_WorkerName = Annotated[ObjectName, Schema("A name for this entry, unique in its list.", length=(1, 63))]


class WorkerDeletion(MachineDeletion):
    """Which Machines go when there are too many, and how long each step of their deletion may take."""

    order: DeletionOrder = ""


class WorkerRemediation(Remediation):
    """Whether, by whom and how fast unhealthy Machines are dealt with."""

    max_in_flight: MaxInFlight = None


class ControlPlaneHealthCheck(NonEmpty):
    """A MachineHealthCheck for the control plane."""

    checks: Checks = Checks()
    remediation: Remediation = Remediation()

    @property
    def is_defined(self) -> bool:
        return self.checks != Checks() or self.remediation != Remediation()


class WorkerHealthCheck(NonEmpty):
    """A MachineHealthCheck for the workers."""

    checks: Checks = Checks()
    remediation: WorkerRemediation = WorkerRemediation()

    @property
    def is_defined(self) -> bool:
        return self.checks != Checks() or self.remediation != WorkerRemediation()


class MachineSettings(Model):
    """What a class and a topology can both say of any Machines. The topology's word wins."""

    metadata: TemplateMetadata = TemplateMetadata()
    taints: Taints = ()


class ControlPlaneSettings(MachineSettings):
    readiness_gates: ReadinessGates = ()
    deletion: MachineDeletion = MachineDeletion()


class DeploymentSettings(MachineSettings):
    failure_domain: Annotated[Text256, Schema("The failure domain for the Machines.")] = ""
    min_ready_seconds: MinReadySeconds = None
    readiness_gates: ReadinessGates = ()
    deletion: WorkerDeletion = WorkerDeletion()


class PoolSettings(MachineSettings):
    failure_domains: PoolFailureDomains = ()
    min_ready_seconds: MinReadySeconds = None
    deletion: MachineDeletion = MachineDeletion()


class Variable(Model):
    """A value for one of the ClusterClass's variables."""

    name: Annotated[Text256, Schema("The variable's name.")]
    value: Annotated[Any, Schema("The value, which must fit the variable's schema.")]


_Variables = Annotated[tuple[Variable, ...], Schema(length=(1, 1000), merge=("name",))]


class VariableOverrides(NonEmpty):
    """Variables that have another value for this part of the cluster."""

    overrides: Annotated[_Variables, Schema("Values that replace those in spec.topology.variables.")] = ()


class ControlPlaneHealthChoice(ControlPlaneHealthCheck):
    """Turns the class's health check for the control plane on or off, or replaces it."""

    enabled: _Enabled = None


class WorkerHealthChoice(WorkerHealthCheck):
    """Turns the class's health check for these workers on or off, or replaces it."""

    enabled: _Enabled = None


class ControlPlaneTopologyRollout(NonEmpty):
    """When control-plane Machines are replaced."""

    after: RolloutAfter = None


class ControlPlaneTopology(ControlPlaneSettings, NonEmpty):
    """The cluster's control plane."""

    replicas: _Replicas = None
    rollout: ControlPlaneTopologyRollout = ControlPlaneTopologyRollout()
    health_check: ControlPlaneHealthChoice = ControlPlaneHealthChoice()
    variables: VariableOverrides = VariableOverrides()


class DeploymentTopology(DeploymentSettings):
    """One MachineDeployment."""

    name: _WorkerName
    class_name: _WorkerClass = field(name="class")
    replicas: _Replicas = None
    rollout: Rollout = Rollout()
    health_check: WorkerHealthChoice = WorkerHealthChoice()
    variables: VariableOverrides = VariableOverrides()


class PoolTopology(PoolSettings):
    """One MachinePool."""

    name: _WorkerName
    class_name: _WorkerClass = field(name="class")
    replicas: _Replicas = None
    failure_domains: Annotated[PoolFailureDomains, Schema(length=(1, 100))] = ()
    variables: VariableOverrides = VariableOverrides()


class WorkersTopology(NonEmpty):
    """The cluster's workers."""

    machine_deployments: Annotated[
        tuple[DeploymentTopology, ...], Schema("The MachineDeployments to keep.", length=(1, 2000), merge=("name",))
    ] = ()
    machine_pools: Annotated[
        tuple[PoolTopology, ...], Schema("The MachinePools to keep.", length=(1, 2000), merge=("name",))
    ] = ()


class ClassRef(Model):
    """The ClusterClass that the cluster is made from."""

    name: ObjectName
    namespace: Annotated[
        str, Schema("Its namespace. Default: the Cluster's.", length=(1, 63), pattern=rf"^{DNS_LABEL}$")
    ] = ""


class Topology(Model):
    """The cluster's shape, as choices from a ClusterClass."""

    class_ref: ClassRef
    version: Annotated[Text256, Schema("The Kubernetes version of the whole cluster.")]
    control_plane: ControlPlaneTopology = ControlPlaneTopology()
    workers: WorkersTopology = WorkersTopology()
    variables: Annotated[_Variables, Schema("Values for the class's variables.")] = ()

    def parts(self) -> list[tuple[str, ControlPlaneTopology | DeploymentTopology | PoolTopology]]:
        """The control plane and each entry of the workers, with its path."""
        path, workers = "spec.topology.workers", self.workers
        return [
            ("spec.topology.controlPlane", self.control_plane),
            *((f"{path}.machineDeployments[{each.name}]", each) for each in workers.machine_deployments),
            *((f"{path}.machinePools[{each.name}]", each) for each in workers.machine_pools),
        ]
