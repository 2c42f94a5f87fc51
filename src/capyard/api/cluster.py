"""Models: cluster."""

from capyard.api.common import (
    APIEndpoint,
    Condition,
    ConditionGate,
    ContractRef,
    DeprecatedStatus,
    FailureDomain,
    VersionCount,
)
from capyard.kube.objects import Kind, Model, Resource


class NetworkRanges(Model):
    cidr_blocks: tuple[str, ...] = ()


class ClusterNetwork(Model):
    api_server_port: int | None = None
    pods: NetworkRanges = NetworkRanges()
    service_domain: str = ""
    services: NetworkRanges = NetworkRanges()


class ClusterSpec(Model):
    availability_gates: tuple[ConditionGate, ...] = ()
    cluster_network: ClusterNetwork = ClusterNetwork()
    control_plane_endpoint: APIEndpoint = APIEndpoint()
    control_plane_ref: ContractRef | None = None
    infrastructure_ref: ContractRef | None = None
    paused: bool | None = None
    topology: dict[str, object] | None = None


class UpgradeStep(Model):
    version: str


class ReplicaSummary(Model):
    available_replicas: int | None = None
    desired_replicas: int | None = None
    ready_replicas: int | None = None
    replicas: int | None = None
    up_to_date_replicas: int | None = None
    upgrade_plan: tuple[UpgradeStep, ...] = ()
    versions: tuple[VersionCount, ...] = ()


class ClusterInitialization(Model):
    control_plane_initialized: bool | None = None
    infrastructure_provisioned: bool | None = None


class ClusterStatus(Model):
    conditions: tuple[Condition, ...] = ()
    control_plane: ReplicaSummary = ReplicaSummary()
    deprecated: DeprecatedStatus = DeprecatedStatus()
    failure_domains: tuple[FailureDomain, ...] = ()
    initialization: ClusterInitialization = ClusterInitialization()
    observed_generation: int | None = None
    phase: str = ""
    workers: ReplicaSummary = ReplicaSummary()


class Cluster(Resource):
    KIND = Kind("cluster.x-k8s.io", "v1beta2", "Cluster", "clusters")

    spec: ClusterSpec
    status: ClusterStatus = ClusterStatus()
