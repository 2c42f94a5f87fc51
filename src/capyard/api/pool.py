"""MachinePool: workers that the infrastructure provider scales as a group."""

from typing import Annotated

from msgspec import field

from capyard.api.common import (
    ClusterName,
    OldAvailableReplicas,
    OldReadyReplicas,
    OldStatus,
    OldUnavailableReplicas,
    ReplicatedStatus,
)
from capyard.api.machine import MachineInitialization, MachineTemplate
from capyard.api.machineset import Replicas
from capyard.api.schema import Atomic, Schema, Text256, Text512
from capyard.kube.objects import Kind, Model, Resource

_PHASES = (
    *("Pending", "Provisioning", "Provisioned", "Running"),
    *("ScalingUp", "ScalingDown", "Scaling"),
    *("Deleting", "Failed", "Unknown"),
)

PoolFailureDomains = Annotated[
    tuple[Text256, ...], Schema("The failure domains to spread the hosts over.", length=(None, 100))
]


class MachinePoolSpec(Model):
    """The hosts that the pool should have."""

    cluster_name: ClusterName
    replicas: Replicas = None
    template: Annotated[
        MachineTemplate, Schema("What the hosts are made from. Its references name objects, not templates.")
    ]
    failure_domains: PoolFailureDomains = ()
    provider_id_list: Annotated[
        tuple[Text512, ...], Schema("The hosts' IDs, copied from the provider.", length=(None, 10000))
    ] = field(default=(), name="providerIDList")


class OldMachinePoolStatus(OldStatus):
    """The status as clients of v1beta1 read it."""

    ready_replicas: OldReadyReplicas = None
    available_replicas: OldAvailableReplicas = None
    unavailable_replicas: OldUnavailableReplicas = None


class DeprecatedMachinePoolStatus(Model):
    """Fields that are kept only for older API versions."""

    v1beta1: OldMachinePoolStatus = OldMachinePoolStatus()


class ObjectReference(Atomic):
    """An object in the workload cluster."""

    api_version: Annotated[str, Schema("The object's API version.")] = ""
    kind: Annotated[str, Schema("The object's kind.")] = ""
    namespace: Annotated[str, Schema("The object's namespace, if it has one.")] = ""
    name: Annotated[str, Schema("The object's name.")] = ""
    uid: Annotated[str, Schema("The object's UID.")] = ""
    resource_version: Annotated[str, Schema("The revision that is meant, if only one is.")] = ""
    field_path: Annotated[str, Schema("The part that is meant, if only one is.")] = ""


class MachinePoolStatus(ReplicatedStatus):
    """What was last observed of the pool."""

    phase: Annotated[str, Schema("The stage of the pool's life, in one word.", enum=_PHASES)] = ""
    initialization: MachineInitialization = MachineInitialization()
    node_refs: Annotated[tuple[ObjectReference, ...], Schema("The pool's Nodes.", length=(None, 10000))] = ()
    deprecated: DeprecatedMachinePoolStatus = DeprecatedMachinePoolStatus()


class MachinePool(Resource):
    """A group of workers that the infrastructure provider makes and replaces itself, such as a scaling group."""

    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachinePool", "machinepools")

    spec: MachinePoolSpec
    status: MachinePoolStatus = MachinePoolStatus()
