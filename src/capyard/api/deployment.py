"""Models: deployment."""

from datetime import datetime

from capyard.api.common import Condition, LabelSelector, OldCondition, VersionCount
from capyard.api.machine import MachineNaming, MachineTemplate
from capyard.api.machineset import SetDeletion
from capyard.kube.objects import Kind, Model, Resource


class RollingUpdate(Model):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class RolloutStrategy(Model):
    rolling_update: RollingUpdate = RollingUpdate()
    type: str = ""


class Rollout(Model):
    after: datetime | None = None
    strategy: RolloutStrategy = RolloutStrategy()


class DeploymentRemediation(Model):
    max_in_flight: int | str | None = None


class MachineDeploymentSpec(Model):
    cluster_name: str
    deletion: SetDeletion = SetDeletion()
    machine_naming: MachineNaming = MachineNaming()
    paused: bool | None = None
    remediation: DeploymentRemediation = DeploymentRemediation()
    replicas: int | None = None
    rollout: Rollout = Rollout()
    selector: LabelSelector
    template: MachineTemplate


class OldMachineDeploymentStatus(Model):
    available_replicas: int | None = None
    conditions: tuple[OldCondition, ...] = ()
    ready_replicas: int | None = None
    unavailable_replicas: int | None = None
    updated_replicas: int | None = None


class DeprecatedMachineDeploymentStatus(Model):
    v1beta1: OldMachineDeploymentStatus = OldMachineDeploymentStatus()


class MachineDeploymentStatus(Model):
    available_replicas: int | None = None
    conditions: tuple[Condition, ...] = ()
    deprecated: DeprecatedMachineDeploymentStatus = DeprecatedMachineDeploymentStatus()
    observed_generation: int | None = None
    phase: str = ""
    ready_replicas: int | None = None
    replicas: int | None = None
    selector: str = ""
    up_to_date_replicas: int | None = None
    versions: tuple[VersionCount, ...] = ()


class MachineDeployment(Resource):
    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineDeployment", "machinedeployments")

    spec: MachineDeploymentSpec
    status: MachineDeploymentStatus = MachineDeploymentStatus()
