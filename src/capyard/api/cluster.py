"""Cluster: the root of everything that makes up one workload cluster."""

from typing import Annotated

from capyard.api import keys
from capyard.api.common import (
    APIEndpoint,
    AvailabilityGates,
    Conditions,
    ContractRef,
    DeprecatedStatus,
    FailureDomain,
    ObservedGeneration,
    ReplicaCounts,
    VersionCount,
)
from capyard.api.schema import NonEmpty, Schema, Text253, Text256
from capyard.api.topology import Topology
from capyard.kube.objects import Key, Kind, Model, Resource

_PHASES = ("Pending", "Provisioning", "Provisioned", "Deleting", "Failed", "Unknown")
_CIDR = Annotated[str, Schema(length=(1, 43))]


class NetworkRanges(Model):
    cidr_blocks: Annotated[
        tuple[_CIDR, ...], Schema("Address ranges, such as 10.244.0.0/16.", length=(1, 100), required=True)
    ] = ()


class ClusterNetwork(NonEmpty):
    """The networks inside the cluster."""

    api_server_port: Annotated[
        int | None,
        Schema("The API's port, for cloud providers. Sim and Local do not read it.", minimum=1, maximum=65535),
    ] = None
    pods: Annotated[NetworkRanges, Schema("Where Pods get their addresses.")] = NetworkRanges()
    services: Annotated[NetworkRanges, Schema("Where Services get their addresses.")] = NetworkRanges()
    service_domain: Annotated[Text253, Schema("The DNS domain of Services, such as cluster.local.")] = ""


class ClusterSpec(NonEmpty):
    """What the cluster is made of."""

    infrastructure_ref: Annotated[
        ContractRef | None, Schema("The provider's object for what the Machines share, such as a load balancer.")
    ] = None
    control_plane_ref: Annotated[
        ContractRef | None, Schema("The object that keeps the control plane, such as a KubeadmControlPlane.")
    ] = None
    control_plane_endpoint: Annotated[
        APIEndpoint, Schema("Where the API server is reached. If left out, it is copied from a provider.")
    ] = APIEndpoint()
    cluster_network: ClusterNetwork = ClusterNetwork()
    availability_gates: AvailabilityGates = ()
    paused: Annotated[bool | None, Schema("Stops every controller from acting on this Cluster's objects.")] = None
    topology: Topology | None = None


class UpgradeStep(Model):
    """One step of an upgrade."""

    version: Annotated[Text256, Schema("The Kubernetes version that the step reaches.")]


class ReplicaSummary(ReplicaCounts):
    desired_replicas: Annotated[int | None, Schema("How many Machines there should be.")] = None
    versions: Annotated[
        tuple[VersionCount, ...], Schema("The Kubernetes versions that they run, lowest first.", length=(1, 32))
    ] = ()
    upgrade_plan: Annotated[
        tuple[UpgradeStep, ...], Schema("The steps left in a topology's upgrade.", length=(1, 32))
    ] = ()


class ClusterInitialization(NonEmpty):
    """The milestones of first provisioning. Conditions tell the present state."""

    infrastructure_provisioned: Annotated[bool | None, Schema("Whether the provider has finished provisioning.")] = None
    control_plane_initialized: Annotated[bool | None, Schema("Whether the API server has begun to serve.")] = None


class ClusterStatus(NonEmpty):
    """What was last observed of the cluster."""

    conditions: Conditions = ()
    observed_generation: ObservedGeneration = None
    phase: Annotated[str, Schema("The stage of the Cluster's life, in one word.", enum=_PHASES)] = ""
    initialization: ClusterInitialization = ClusterInitialization()
    control_plane: Annotated[ReplicaSummary, Schema("Counts of the control-plane Machines.")] = ReplicaSummary()
    workers: Annotated[ReplicaSummary, Schema("Counts of the worker Machines.")] = ReplicaSummary()
    failure_domains: Annotated[
        tuple[FailureDomain, ...],
        Schema("Where Machines can be placed, copied from the provider.", length=(1, 100), merge=("name",)),
    ] = ()
    deprecated: DeprecatedStatus = DeprecatedStatus()


class Cluster(Resource):
    """One Kubernetes cluster. Deleting it deletes all its Machines and infrastructure."""

    KIND = Kind("cluster.x-k8s.io", "v1beta2", "Cluster", "clusters")

    spec: ClusterSpec
    status: ClusterStatus = ClusterStatus()

    @property
    def upgrade_path(self) -> tuple[str, ...]:
        """The versions to pass on the way to the topology's, where its class lists none."""
        return tuple(filter(None, map(str.strip, self.annotations.get(keys.UPGRADE_PATH, "").split(","))))

    @property
    def class_key(self) -> Key | None:
        """The ClusterClass of the Cluster's topology, if it has one."""
        ref = self.spec.topology.class_ref if self.spec.topology else None
        return Key(ref.namespace or self.namespace, ref.name) if ref else None
