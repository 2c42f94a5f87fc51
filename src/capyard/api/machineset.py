"""MachineSet: a number of like Machines."""

from typing import Annotated

from capyard.api.common import (
    ClusterName,
    LabelSelector,
    OldAvailableReplicas,
    OldReadyReplicas,
    OldStatus,
    ReplicatedStatus,
    ScaleSelector,
)
from capyard.api.machine import MachineNaming, MachineTemplate
from capyard.api.schema import NonEmpty, Schema
from capyard.kube.objects import Kind, Model, Resource

Replicas = Annotated[
    int | None,
    Schema(
        "How many Machines there should be. Default: 1, or with the autoscaler's min-size and max-size annotations, "
        "the previous number brought within them."
    ),
]
DeletionOrder = Annotated[
    str,
    Schema(
        "Which go first, after those that are unhealthy or annotated cluster.x-k8s.io/delete-machine. Default: Random.",
        enum=("Random", "Newest", "Oldest"),
    ),
]


class SetDeletion(NonEmpty):
    """Which Machines go when there are too many."""

    order: DeletionOrder = ""


class MachineSetSpec(Model):
    """The Machines that there should be."""

    cluster_name: ClusterName
    replicas: Replicas = None
    selector: Annotated[LabelSelector, Schema("Which Machines belong to this. It must match the template's labels.")]
    template: MachineTemplate
    machine_naming: MachineNaming = MachineNaming()
    deletion: SetDeletion = SetDeletion()


class OldMachineSetStatus(OldStatus):
    """The status as clients of v1beta1 read it."""

    ready_replicas: OldReadyReplicas = None
    available_replicas: OldAvailableReplicas = None
    fully_labeled_replicas: Annotated[int | None, Schema("How many Machines have all the template's labels.")] = None


class DeprecatedMachineSetStatus(Model):
    """Fields that are kept only for older API versions."""

    v1beta1: OldMachineSetStatus = OldMachineSetStatus()


class MachineSetStatus(ReplicatedStatus):
    """What was last observed of the set's Machines."""

    selector: ScaleSelector = ""
    deprecated: DeprecatedMachineSetStatus = DeprecatedMachineSetStatus()


class MachineSet(Resource):
    """Keeps a number of Machines in being. A change of template replaces none: a MachineDeployment does that."""

    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineSet", "machinesets")

    spec: MachineSetSpec
    status: MachineSetStatus = MachineSetStatus()
