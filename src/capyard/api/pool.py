"""Models: pool."""

import msgspec

from capyard.api.common import Condition, OldCondition, VersionCount
from capyard.api.machine import MachineInitialization, MachineTemplate
from capyard.kube.objects import Kind, Model, Resource


class MachinePoolSpec(Model):
    cluster_name: str
    failure_domains: tuple[str, ...] = ()
    provider_id_list: tuple[str, ...] = msgspec.field(default=(), name="providerIDList")
    replicas: int | None = None
    template: MachineTemplate


class OldMachinePoolStatus(Model):
    available_replicas: int | None = None
    conditions: tuple[OldCondition, ...] = ()
    failure_message: str = ""
    failure_reason: str = ""
    ready_replicas: int | None = None
    unavailable_replicas: int | None = None


class DeprecatedMachinePoolStatus(Model):
    v1beta1: OldMachinePoolStatus = OldMachinePoolStatus()


class ObjectReference(Model):
    api_version: str = ""
    field_path: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    uid: str = ""


class MachinePoolStatus(Model):
    available_replicas: int | None = None
    conditions: tuple[Condition, ...] = ()
    deprecated: DeprecatedMachinePoolStatus = DeprecatedMachinePoolStatus()
    initialization: MachineInitialization = MachineInitialization()
    node_refs: tuple[ObjectReference, ...] = ()
    observed_generation: int | None = None
    phase: str = ""
    ready_replicas: int | None = None
    replicas: int | None = None
    up_to_date_replicas: int | None = None
    versions: tuple[VersionCount, ...] = ()


class MachinePool(Resource):
    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachinePool", "machinepools")

    spec: MachinePoolSpec
    status: MachinePoolStatus = MachinePoolStatus()
