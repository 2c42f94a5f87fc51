"""Models: controlplane."""

from datetime import datetime

from capyard.api.bootstrap import KubeadmConfigSpec
from capyard.api.common import Condition, ConditionGate, ContractRef, OldCondition, TemplateMetadata, VersionCount
from capyard.api.machine import MachineDeletion, MachineNaming, MachineTaint
from capyard.kube.objects import Kind, Model, Resource


class ControlPlaneMachineSpec(Model):
    deletion: MachineDeletion = MachineDeletion()
    infrastructure_ref: ContractRef
    readiness_gates: tuple[ConditionGate, ...] = ()
    taints: tuple[MachineTaint, ...] = ()


class ControlPlaneMachineTemplate(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: ControlPlaneMachineSpec


class ControlPlaneRemediation(Model):
    max_retry: int | None = None
    min_healthy_period_seconds: int | None = None
    retry_period_seconds: int | None = None


class RolloutBefore(Model):
    certificates_expiry_days: int | None = None


class ControlPlaneRollingUpdate(Model):
    max_surge: int | str | None = None


class ControlPlaneStrategy(Model):
    rolling_update: ControlPlaneRollingUpdate = ControlPlaneRollingUpdate()
    type: str = ""


class ControlPlaneRollout(Model):
    after: datetime | None = None
    before: RolloutBefore = RolloutBefore()
    strategy: ControlPlaneStrategy = ControlPlaneStrategy()


class KubeadmControlPlaneSpec(Model):
    kubeadm_config_spec: KubeadmConfigSpec = KubeadmConfigSpec()
    machine_naming: MachineNaming = MachineNaming()
    machine_template: ControlPlaneMachineTemplate
    remediation: ControlPlaneRemediation = ControlPlaneRemediation()
    replicas: int | None = None
    rollout: ControlPlaneRollout = ControlPlaneRollout()
    version: str


class OldKubeadmControlPlaneStatus(Model):
    conditions: tuple[OldCondition, ...] = ()
    failure_message: str = ""
    failure_reason: str = ""
    ready_replicas: int | None = None
    unavailable_replicas: int | None = None
    updated_replicas: int | None = None


class DeprecatedKubeadmControlPlaneStatus(Model):
    v1beta1: OldKubeadmControlPlaneStatus = OldKubeadmControlPlaneStatus()


class ControlPlaneInitialization(Model):
    control_plane_initialized: bool | None = None


class LastRemediation(Model):
    machine: str
    retry_count: int
    time: datetime


class KubeadmControlPlaneStatus(Model):
    available_replicas: int | None = None
    conditions: tuple[Condition, ...] = ()
    deprecated: DeprecatedKubeadmControlPlaneStatus = DeprecatedKubeadmControlPlaneStatus()
    initialization: ControlPlaneInitialization = ControlPlaneInitialization()
    last_remediation: LastRemediation | None = None
    observed_generation: int | None = None
    ready_replicas: int | None = None
    replicas: int | None = None
    selector: str = ""
    up_to_date_replicas: int | None = None
    version: str = ""
    versions: tuple[VersionCount, ...] = ()


class KubeadmControlPlane(Resource):
    KIND = Kind("controlplane.cluster.x-k8s.io", "v1beta2", "KubeadmControlPlane", "kubeadmcontrolplanes")

    spec: KubeadmControlPlaneSpec
    status: KubeadmControlPlaneStatus = KubeadmControlPlaneStatus()
