"""What `kubectl get` shows for each kind. Scripts read these tables, so names and order are upstream's."""

from typing import NamedTuple


class Column(NamedTuple):
    name: str
    type: str
    json_path: str
    description: str
    wide: bool = False
    """Shown only with `-o wide`."""


def condition(name: str, condition_type: str = "", *, wide: bool = False) -> Column:
    """The status of one condition, which is called as the column is unless `condition_type` says otherwise."""
    condition_type = condition_type or name
    path = f'.status.conditions[?(@.type=="{condition_type}")].status'
    return Column(name, "string", path, f"The status of the condition {condition_type}", wide)


def _counts(desired: str, status: str, prefix: str = "", *, brief: bool = False) -> tuple[Column, ...]:
    return (
        Column(f"{prefix}Desired", "integer", desired, "How many Machines there should be"),
        Column(f"{prefix}Current", "integer", f"{status}.replicas", "How many Machines exist", brief),
        Column(f"{prefix}Ready", "integer", f"{status}.readyReplicas", "How many are Ready", brief),
        Column(f"{prefix}Available", "integer", f"{status}.availableReplicas", "How many are Available"),
        Column(f"{prefix}Up-to-date", "integer", f"{status}.upToDateReplicas", "How many are UpToDate"),
    )


def _version(spec: str) -> Column:
    return Column("Version", "string", f"{spec}.version", "The Kubernetes version that is asked for")


def _owner(kind: str) -> Column:
    return Column(kind, "string", f'.metadata.ownerReferences[?(@.kind=="{kind}")].name', f"The {kind} that owns it")


def _address(name: str, address_type: str) -> Column:
    path = f'.status.addresses[?(@.type=="{address_type}")].address'
    return Column(name, "string", path, f"The host's {address_type} address", wide=True)


AGE = Column("Age", "date", ".metadata.creationTimestamp", "The time since it was created")
PAUSED = condition("Paused", wide=True)
_CLUSTER = Column("Cluster", "string", ".spec.clusterName", "The Cluster that it belongs to")
CLUSTER_BY_LABEL = _CLUSTER._replace(json_path=r".metadata.labels['cluster\.x-k8s\.io/cluster-name']")
_AVAILABLE = condition("Available")
_PHASE = Column("Phase", "string", ".status.phase", "The stage of its life")
_REPLICAS = _counts(".spec.replicas", ".status")
_TEMPLATE_VERSION = _version(".spec.template.spec")
_NODE = Column("Node Name", "string", ".status.nodeRef.name", "The Machine's Node")
_PROVIDER_ID = Column("Provider ID", "string", ".spec.providerID", "The provider's ID for the host", wide=True)
_CHECKED = Column("Replicas", "integer", ".status.expectedMachines", "How many Machines are checked")
_HEALTHY = Column("Healthy", "integer", ".status.currentHealthy", "How many are healthy")
_POOL = (
    Column("Pool Name", "string", ".spec.poolRef.name", "The name of the address pool"),
    Column("Pool Kind", "string", ".spec.poolRef.kind", "The kind of the address pool"),
)
_PROGRESS = {"clusters": "there are", "waiting": "wait", "rolling": "roll out", "soaking": "soak", "failed": "failed"}

COLUMNS: dict[str, tuple[Column, ...]] = {
    "Cluster": (
        Column("ClusterClass", "string", ".spec.topology.classRef.name", "The class that it is made from"),
        _AVAILABLE,
        *_counts(".status.controlPlane.desiredReplicas", ".status.controlPlane", "CP ", brief=True),
        *_counts(".status.workers.desiredReplicas", ".status.workers", "W ", brief=True),
        PAUSED,
        _PHASE,
        AGE,
        _version(".spec.topology"),
    ),
    "ClusterClass": (PAUSED, condition("Variables Ready", "VariablesReady"), AGE),
    "Machine": (
        _CLUSTER,
        _NODE,
        _PROVIDER_ID,
        Column("Failure domain", "string", ".status.failureDomain", "Where the host was placed"),
        condition("Ready"),
        _AVAILABLE,
        condition("Up-to-date", "UpToDate"),
        _address("Internal-IP", "InternalIP"),
        _address("External-IP", "ExternalIP"),
        Column("OS-Image", "string", ".status.nodeInfo.osImage", "The Node's operating system", wide=True),
        PAUSED,
        _PHASE,
        AGE,
        _version(".spec"),
    ),
    "MachineSet": (_CLUSTER, *_REPLICAS, PAUSED, AGE, _TEMPLATE_VERSION),
    "MachineDeployment": (_CLUSTER, _AVAILABLE, *_REPLICAS, PAUSED, _PHASE, AGE, _TEMPLATE_VERSION),
    "MachinePool": (_CLUSTER, *_REPLICAS, PAUSED, _PHASE, AGE, _TEMPLATE_VERSION),
    "MachineHealthCheck": (
        _CLUSTER,
        _CHECKED,
        _HEALTHY,
        PAUSED,
        AGE,
    ),
    "MachineDrainRule": (
        Column("Behavior", "string", ".spec.drain.behavior", "What is done with the Pods"),
        Column("Order", "string", ".spec.drain.order", "When they are evicted, lowest first"),
        AGE,
    ),
    "KubeadmConfig": (
        CLUSTER_BY_LABEL,
        PAUSED,
        Column("Data secret created", "string", ".status.initialization.dataSecretCreated", "Whether the data is made"),
        AGE,
    ),
    "KubeadmConfigTemplate": (_owner("ClusterClass"), _owner("Cluster"), AGE),
    "KubeadmControlPlane": (
        CLUSTER_BY_LABEL,
        _AVAILABLE,
        *_REPLICAS,
        PAUSED,
        Column("Initialized", "boolean", ".status.initialization.controlPlaneInitialized", "Whether init has finished"),
        AGE,
        _version(".spec"),
    ),
    "KubeadmControlPlaneTemplate": (_owner("ClusterClass"), AGE),
    "ClusterResourceSet": (condition("Applied", "ResourcesApplied"), PAUSED, AGE),
    "ClusterResourceSetBinding": (_CLUSTER, AGE),
    "IPAddress": (Column("Address", "string", ".spec.address", "The address that was given out"), *_POOL, AGE),
    "RolloutPolicy": (
        condition("Open"),
        condition("Halted"),
        *(
            Column(name.title(), "integer", f".status.{name}", f"How many of its Clusters {what}")
            for name, what in _PROGRESS.items()
        ),
        AGE,
    ),
    "Release": (
        Column("Wave", "string", ".spec.policies[0].wave", "The Cluster's wave in its first policy"),
        Column("Released", "string", ".spec.id", "The last change that was released"),
        Column("Pending", "string", ".spec.pending.id", "The change that waits"),
        Column("Started", "date", ".spec.progress.startedAt", "The time since the rollout began"),
        Column("Finished", "date", ".spec.progress.finishedAt", "How long it has soaked"),
        Column("Failure", "string", ".spec.halt.message", "Why it halts other Clusters", wide=True),
        AGE,
    ),
    "IPAddressClaim": (*_POOL, AGE),
    "ExtensionConfig": (PAUSED, condition("Discovered"), AGE),
}

_OLD_DESIRED = _REPLICAS[0]._replace(wide=True)
_OLD_REPLICAS = _REPLICAS[1]._replace(name="Replicas")
_OLD_COUNTS = (_OLD_DESIRED, _OLD_REPLICAS, _REPLICAS[2]._replace(description="How many have a Ready Node"))
_OLD_ROLLOUT = (
    *_OLD_COUNTS,
    Column("Updated", "integer", ".status.updatedReplicas", "How many match the spec"),
    Column("Unavailable", "integer", ".status.unavailableReplicas", "How many more must become available"),
)

V1BETA1_COLUMNS: dict[str, tuple[Column, ...]] = {
    **dict.fromkeys(COLUMNS, (AGE,)),
    **{kind: COLUMNS[kind] for kind in ("MachineDrainRule", "IPAddress", "IPAddressClaim")},
    "Cluster": (
        COLUMNS["Cluster"][0]._replace(json_path=".spec.topology.class"),
        _PHASE,
        AGE,
        _version(".spec.topology"),
    ),
    "Machine": (
        _CLUSTER,
        _NODE._replace(name="NodeName"),
        _PROVIDER_ID._replace(name="ProviderID", wide=False),
        _PHASE,
        AGE,
        _version(".spec"),
    ),
    "MachineSet": (
        _CLUSTER,
        *_OLD_COUNTS,
        _REPLICAS[3]._replace(description="How many have had a Ready Node for minReadySeconds"),
        AGE,
        _TEMPLATE_VERSION,
    ),
    "MachineDeployment": (_CLUSTER, *_OLD_ROLLOUT, _PHASE, AGE, _TEMPLATE_VERSION),
    "MachinePool": (_CLUSTER, _OLD_DESIRED, _OLD_REPLICAS._replace(type="string"), _PHASE, AGE, _TEMPLATE_VERSION),
    "MachineHealthCheck": (
        _CLUSTER,
        _CHECKED._replace(name="ExpectedMachines"),
        Column("MaxUnhealthy", "string", ".spec.maxUnhealthy", "How many may be unhealthy before repairs stop"),
        _HEALTHY._replace(name="CurrentHealthy"),
        AGE,
    ),
    "KubeadmConfig": (CLUSTER_BY_LABEL, AGE),
    "KubeadmControlPlane": (
        CLUSTER_BY_LABEL,
        Column("Initialized", "boolean", ".status.initialized", "Whether init has finished"),
        Column("API Server Available", "boolean", ".status.ready", "Whether any Machine is ready"),
        *_OLD_ROLLOUT,
        AGE,
        _version(".spec"),
    ),
}
