"""KubeadmControlPlane and its template: the Machines that run a cluster's API servers and etcd."""

import re
from datetime import datetime
from typing import Annotated

from capyard.api.bootstrap import KubeadmConfigSpec
from capyard.api.common import (
    ContractRef,
    OldReadyReplicas,
    OldStatus,
    OldUnavailableReplicas,
    OldUpdatedReplicas,
    ReplicatedStatus,
    ScaleSelector,
    TemplateMetadata,
)
from capyard.api.deployment import RolloutAfter
from capyard.api.machine import MachineDeletion, MachineNaming, ReadinessGates, Taints
from capyard.api.schema import Natural, NonEmpty, Schema, Text253, Text256
from capyard.kube.objects import Kind, Model, Resource

_GROUP = "controlplane.cluster.x-k8s.io"


class ControlPlaneMachineSpec(Model):
    """Settings for each Machine."""

    infrastructure_ref: Annotated[ContractRef, Schema("The infrastructure provider's template for the hosts.")]
    readiness_gates: ReadinessGates = ()
    taints: Taints = ()
    deletion: MachineDeletion = MachineDeletion()


class ControlPlaneMachineTemplate(Model):
    """What each control-plane Machine is made from."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: ControlPlaneMachineSpec


class ControlPlaneRemediation(NonEmpty):
    """What happens when the replacement of an unhealthy Machine is unhealthy too."""

    max_retry: Annotated[int | None, Schema("How often to try again. Default: no limit.")] = None
    retry_period_seconds: Annotated[Natural, Schema("How long to wait before trying again. Default: 0.")] = None
    min_healthy_period_seconds: Annotated[
        Natural, Schema("How long after a remediation a failure counts as a new one. Default: 3600.")
    ] = None


class RolloutBefore(NonEmpty):
    """Events that Machines are replaced ahead of."""

    certificates_expiry_days: Annotated[
        int | None, Schema("Replace a Machine when its certificates have this many days left.", minimum=7)
    ] = None


class ControlPlaneRollingUpdate(NonEmpty):
    """The pace of a rolling update."""

    max_surge: Annotated[
        int | str | None,
        Schema("1, the default, adds a Machine before one is removed. 0 removes one first, and needs 3 replicas."),
    ] = None


class ControlPlaneStrategy(NonEmpty):
    """How outdated Machines are replaced."""

    type: Annotated[str, Schema("RollingUpdate: one at a time.", enum=("RollingUpdate",), required=True)] = ""
    rolling_update: ControlPlaneRollingUpdate = ControlPlaneRollingUpdate()


class ControlPlaneRollout(NonEmpty):
    """When and how Machines are replaced."""

    after: RolloutAfter = None
    before: RolloutBefore = RolloutBefore()
    strategy: ControlPlaneStrategy = ControlPlaneStrategy()


class ControlPlaneSettings(Model):
    """What a control plane and its template have in common."""

    kubeadm_config_spec: KubeadmConfigSpec = KubeadmConfigSpec()
    rollout: ControlPlaneRollout = ControlPlaneRollout()
    remediation: ControlPlaneRemediation = ControlPlaneRemediation()
    machine_naming: MachineNaming = MachineNaming()

    @property
    def surge(self) -> int:
        """`maxSurge` as Cluster API reads it: text that is no number, a percentage included, is 0."""
        written = self.rollout.strategy.rolling_update.max_surge
        if isinstance(written, str):
            return int(written) if re.fullmatch(r"[-+]?[0-9]{1,18}", written) else 0
        return 1 if written is None else written


class KubeadmControlPlaneSpec(ControlPlaneSettings):
    """The control plane that there should be."""

    replicas: Annotated[
        int | None, Schema("How many Machines there should be: an odd number, unless etcd is external. Default: 1.")
    ] = None
    version: Annotated[
        Text256, Schema("The Kubernetes version, such as v1.34.2. It can rise by one minor version at a time.")
    ]
    machine_template: ControlPlaneMachineTemplate

    @property
    def has_stacked_etcd(self) -> bool:
        """Whether etcd runs on the control plane's own hosts, and is not external."""
        return self.kubeadm_config_spec.cluster_configuration.etcd.external is None


class OldKubeadmControlPlaneStatus(OldStatus):
    """The status as clients of v1beta1 read it."""

    ready_replicas: OldReadyReplicas = None
    unavailable_replicas: OldUnavailableReplicas = None
    updated_replicas: OldUpdatedReplicas = None


class DeprecatedKubeadmControlPlaneStatus(Model):
    """Fields that are kept only for older API versions."""

    v1beta1: OldKubeadmControlPlaneStatus = OldKubeadmControlPlaneStatus()


class ControlPlaneInitialization(NonEmpty):
    """The milestones of first provisioning. Conditions tell the present state."""

    control_plane_initialized: Annotated[bool | None, Schema("Whether kubeadm init has finished.")] = None


class LastRemediation(Model):
    """The latest replacement of an unhealthy Machine."""

    machine: Annotated[Text253, Schema("The Machine that was unhealthy.")]
    time: Annotated[datetime, Schema("When it was remediated.")]
    retry_count: Annotated[int, Schema("How many replacements in a row had failed by then.", minimum=0)]


class KubeadmControlPlaneStatus(ReplicatedStatus):
    """What was last observed of the control plane."""

    initialization: ControlPlaneInitialization = ControlPlaneInitialization()
    version: Annotated[Text256, Schema("The lowest Kubernetes version that a Machine runs. See also versions.")] = ""
    selector: ScaleSelector = ""
    last_remediation: LastRemediation | None = None
    deprecated: DeprecatedKubeadmControlPlaneStatus = DeprecatedKubeadmControlPlaneStatus()


class KubeadmControlPlane(Resource):
    """Keeps a cluster's control-plane Machines, its certificate authorities and its admin kubeconfig."""

    KIND = Kind(_GROUP, "v1beta2", "KubeadmControlPlane", "kubeadmcontrolplanes")

    spec: KubeadmControlPlaneSpec
    status: KubeadmControlPlaneStatus = KubeadmControlPlaneStatus()


class TemplateMachineSpec(NonEmpty):
    """Settings for each Machine."""

    taints: Taints = ()
    deletion: MachineDeletion = MachineDeletion()


class TemplateMachineTemplate(NonEmpty):
    """What each control-plane Machine is made from. The ClusterClass names the hosts' template."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: TemplateMachineSpec = TemplateMachineSpec()


class TemplateControlPlaneSpec(ControlPlaneSettings, NonEmpty):
    """A KubeadmControlPlane's spec, without what a Cluster's topology gives."""

    machine_template: TemplateMachineTemplate = TemplateMachineTemplate()


class KubeadmControlPlaneTemplateBody(NonEmpty):
    """What each KubeadmControlPlane is made from."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: TemplateControlPlaneSpec = TemplateControlPlaneSpec()


class KubeadmControlPlaneTemplateSpec(Model):
    """Holds the template."""

    template: Annotated[KubeadmControlPlaneTemplateBody, Schema(required=True)] = KubeadmControlPlaneTemplateBody()


class KubeadmControlPlaneTemplate(Resource):
    """The control plane of a ClusterClass. To change it, create another, and refer to that in the class."""

    KIND = Kind(_GROUP, "v1beta2", "KubeadmControlPlaneTemplate", "kubeadmcontrolplanetemplates")

    spec: KubeadmControlPlaneTemplateSpec = KubeadmControlPlaneTemplateSpec()
