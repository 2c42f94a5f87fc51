"""MachineDeployment: workers that are replaced, through MachineSets, when their template changes."""

from datetime import datetime
from typing import Annotated

from capyard.api.common import (
    ClusterName,
    LabelSelector,
    OldAvailableReplicas,
    OldConditions,
    OldReadyReplicas,
    OldUnavailableReplicas,
    OldUpdatedReplicas,
    ReplicatedStatus,
    ScaleSelector,
)
from capyard.api.machine import MachineNaming, MachineTemplate
from capyard.api.machineset import Replicas, SetDeletion
from capyard.api.schema import NonEmpty, Schema
from capyard.kube.objects import Kind, Model, Resource

RolloutAfter = Annotated[
    datetime | None, Schema("Once this time has come, Machines from before it are replaced even if nothing changed.")
]
MaxInFlight = Annotated[
    int | str | None,
    Schema("How many unhealthy Machines may be replaced at once: a number or a percentage. Default: no limit."),
]


class RollingUpdate(NonEmpty):
    """The pace of a rolling update. The two limits cannot both be 0."""

    max_surge: Annotated[
        int | str | None,
        Schema("How many Machines may exist above replicas: a number, or a percentage rounded up. Default: 1."),
    ] = None
    max_unavailable: Annotated[
        int | str | None,
        Schema("How many of replicas may be unavailable: a number, or a percentage rounded down. Default: 0."),
    ] = None


class RolloutStrategy(NonEmpty):
    """How outdated Machines are replaced."""

    type: Annotated[
        str,
        Schema(
            "RollingUpdate replaces them a few at a time. OnDelete waits for you to delete each.",
            enum=("RollingUpdate", "OnDelete"),
            required=True,
        ),
    ] = ""
    rolling_update: RollingUpdate = RollingUpdate()


class Rollout(NonEmpty):
    """When and how Machines are replaced."""

    after: RolloutAfter = None
    strategy: RolloutStrategy = RolloutStrategy()


class DeploymentRemediation(NonEmpty):
    """How Machines that fail a health check are replaced."""

    max_in_flight: MaxInFlight = None


class MachineDeploymentSpec(Model):
    """The Machines that there should be, and how to get there."""

    cluster_name: ClusterName
    replicas: Replicas = None
    selector: Annotated[
        LabelSelector, Schema("Which MachineSets and Machines belong to this. It must match the template's labels.")
    ]
    template: MachineTemplate
    rollout: Rollout = Rollout()
    remediation: DeploymentRemediation = DeploymentRemediation()
    machine_naming: MachineNaming = MachineNaming()
    deletion: SetDeletion = SetDeletion()
    paused: Annotated[bool | None, Schema("Stops rollouts. Scaling goes on.")] = None


class OldMachineDeploymentStatus(OldConditions):
    """The status as clients of v1beta1 read it."""

    ready_replicas: OldReadyReplicas = None
    available_replicas: OldAvailableReplicas = None
    unavailable_replicas: OldUnavailableReplicas = None
    updated_replicas: OldUpdatedReplicas = None


class DeprecatedMachineDeploymentStatus(Model):
    """Fields that are kept only for older API versions."""

    v1beta1: OldMachineDeploymentStatus = OldMachineDeploymentStatus()


class MachineDeploymentStatus(ReplicatedStatus):
    """What was last observed of the deployment's Machines."""

    phase: Annotated[
        str,
        Schema(
            "How the number of Machines compares with replicas.",
            enum=("ScalingUp", "ScalingDown", "Running", "Failed", "Unknown"),
        ),
    ] = ""
    selector: ScaleSelector = ""
    deprecated: DeprecatedMachineDeploymentStatus = DeprecatedMachineDeploymentStatus()


class MachineDeployment(Resource):
    """Keeps a number of worker Machines in being, and replaces them when their template changes."""

    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineDeployment", "machinedeployments")

    spec: MachineDeploymentSpec
    status: MachineDeploymentStatus = MachineDeploymentStatus()
