"""Every kind that capyard defines, for whatever treats them all alike."""

from capyard.api.addons import ClusterResourceSet, ClusterResourceSetBinding
from capyard.api.bootstrap import KubeadmConfig, KubeadmConfigTemplate
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.controlplane import KubeadmControlPlane, KubeadmControlPlaneTemplate
from capyard.api.deployment import MachineDeployment
from capyard.api.drainrule import MachineDrainRule
from capyard.api.extension import ExtensionConfig
from capyard.api.health import MachineHealthCheck
from capyard.api.ipam import IPAddress, IPAddressClaim
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.api.rollout_policy import Release, RolloutPolicy
from capyard.kube.objects import Resource

MODELS: tuple[type[Resource], ...] = (
    Cluster,
    ClusterClass,
    Machine,
    MachineSet,
    MachineDeployment,
    MachinePool,
    MachineHealthCheck,
    MachineDrainRule,
    KubeadmConfig,
    KubeadmConfigTemplate,
    KubeadmControlPlane,
    KubeadmControlPlaneTemplate,
    ClusterResourceSet,
    ClusterResourceSetBinding,
    IPAddress,
    IPAddressClaim,
    ExtensionConfig,
)
"""Cluster API's kinds, each of which has an older version too."""
OWN_MODELS: tuple[type[Resource], ...] = (RolloutPolicy, Release)
"""The kinds that upstream does not have."""
ALL_MODELS = (*MODELS, *OWN_MODELS)
MODEL_OF = {model.KIND.kind: model for model in ALL_MODELS}
