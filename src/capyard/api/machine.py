"""Models: machine."""

from datetime import datetime

import msgspec

from capyard.api.common import (
    Condition,
    ConditionGate,
    ContractRef,
    DeprecatedStatus,
    MachineAddress,
    NameRef,
    TemplateMetadata,
)
from capyard.kube.objects import Kind, Model, Resource


class MachineDeletion(Model):
    node_deletion_timeout_seconds: int | None = None
    node_drain_timeout_seconds: int | None = None
    node_volume_detach_timeout_seconds: int | None = None


class MachineTaint(Model):
    effect: str
    key: str
    propagation: str
    value: str = ""


class Bootstrap(Model):
    config_ref: ContractRef | None = None
    data_secret_name: str | None = None


class MachineSpec(Model):
    bootstrap: Bootstrap
    cluster_name: str
    deletion: MachineDeletion = MachineDeletion()
    failure_domain: str = ""
    infrastructure_ref: ContractRef
    min_ready_seconds: int | None = None
    provider_id: str = msgspec.field(default="", name="providerID")
    readiness_gates: tuple[ConditionGate, ...] = ()
    taints: tuple[MachineTaint, ...] = ()
    version: str = ""


class MachineDeletionStatus(Model):
    node_drain_start_time: datetime | None = None
    wait_for_node_volume_detach_start_time: datetime | None = None
    wait_for_pre_drain_hook_start_time: datetime | None = None
    wait_for_pre_terminate_hook_start_time: datetime | None = None


class MachineInitialization(Model):
    bootstrap_data_secret_created: bool | None = None
    infrastructure_provisioned: bool | None = None


class NodeSwap(Model):
    capacity: int | None = None


class NodeInfo(Model):
    architecture: str
    boot_id: str = msgspec.field(name="bootID")
    container_runtime_version: str
    kernel_version: str
    kube_proxy_version: str
    kubelet_version: str
    machine_id: str = msgspec.field(name="machineID")
    operating_system: str
    os_image: str
    swap: NodeSwap = NodeSwap()
    system_uuid: str = msgspec.field(name="systemUUID")


class MachineStatus(Model):
    addresses: tuple[MachineAddress, ...] = ()
    certificates_expiry_date: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    deletion: MachineDeletionStatus = MachineDeletionStatus()
    deprecated: DeprecatedStatus = DeprecatedStatus()
    failure_domain: str = ""
    initialization: MachineInitialization = MachineInitialization()
    last_updated: datetime | None = None
    node_info: NodeInfo | None = None
    node_ref: NameRef | None = None
    observed_generation: int | None = None
    phase: str = ""


class Machine(Resource):
    KIND = Kind("cluster.x-k8s.io", "v1beta2", "Machine", "machines")

    spec: MachineSpec
    status: MachineStatus = MachineStatus()


class MachineNaming(Model):
    template: str = ""


class MachineTemplate(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: MachineSpec
