"""Models: machineset."""

from capyard.api.common import Condition, LabelSelector, OldCondition, VersionCount
from capyard.api.machine import MachineNaming, MachineTemplate
from capyard.kube.objects import Kind, Model, Resource


class SetDeletion(Model):
    order: str = ""


class MachineSetSpec(Model):
    cluster_name: str
    deletion: SetDeletion = SetDeletion()
    machine_naming: MachineNaming = MachineNaming()
    replicas: int | None = None
    selector: LabelSelector
    template: MachineTemplate


class OldMachineSetStatus(Model):
    available_replicas: int | None = None
    conditions: tuple[OldCondition, ...] = ()
    failure_message: str = ""
    failure_reason: str = ""
    fully_labeled_replicas: int | None = None
    ready_replicas: int | None = None


class DeprecatedMachineSetStatus(Model):
    v1beta1: OldMachineSetStatus = OldMachineSetStatus()


class MachineSetStatus(Model):
    available_replicas: int | None = None
    conditions: tuple[Condition, ...] = ()
    deprecated: DeprecatedMachineSetStatus = DeprecatedMachineSetStatus()
    observed_generation: int | None = None
    ready_replicas: int | None = None
    replicas: int | None = None
    selector: str = ""
    up_to_date_replicas: int | None = None
    versions: tuple[VersionCount, ...] = ()


class MachineSet(Resource):
    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineSet", "machinesets")

    spec: MachineSetSpec
    status: MachineSetStatus = MachineSetStatus()
