"""Reading stored objects as plain JSON. The checks share no model, key or rule with the controllers."""

NAMESPACE, CLUSTER = "fleet", "c"
KEYS = [f"{CLUSTER}-{purpose}" for purpose in ("ca", "etcd", "proxy", "sa")]
OPERATOR, BYSTANDER = "operator", "bystander"
FINALIZER = "example.com/keep"
HOOK = "pre-drain.delete.hook.machine.cluster.x-k8s.io/example"
BACK_POINTER = "cluster.x-k8s.io/machine"
PARENT_LABELS = {
    "KubeadmControlPlane": "cluster.x-k8s.io/control-plane-name",
    "MachinePool": "cluster.x-k8s.io/pool-name",
    "MachineDeployment": "cluster.x-k8s.io/deployment-name",
    "MachineSet": "cluster.x-k8s.io/set-name",
}


def name(obj):
    return obj["metadata"]["name"]


def title(obj):
    return f"{obj['kind']} {name(obj)}"


def labels(obj):
    return obj["metadata"].get("labels", {})


def annotations(obj):
    return obj["metadata"].get("annotations", {})


def finalizers(obj):
    return obj["metadata"].get("finalizers", [])


def owners(obj):
    return obj["metadata"].get("ownerReferences", [])


def is_deleting(obj):
    return "deletionTimestamp" in obj["metadata"]


def conditions(obj):
    return obj.get("status", {}).get("conditions", [])


def is_control_plane(machine):
    return "cluster.x-k8s.io/control-plane" in labels(machine)


def group_of(machine):
    """The name of the object in which the operator asked for it. None for a Machine that stands alone."""
    return next((labels(machine)[label] for label in PARENT_LABELS.values() if label in labels(machine)), None)


def is_group(obj):
    return obj["kind"] in PARENT_LABELS and PARENT_LABELS["MachineDeployment"] not in labels(obj)
