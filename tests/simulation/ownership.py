"""Promise 4, from the manual's table of owners and not from the product's."""

from capyard.kube.objects import dig
from tests.simulation import objects as o

_OWNER_KINDS = {"Cluster", "Machine", "KubeadmConfig", "ClusterResourceSet", *o.PARENT_LABELS}
_CLUSTER = ("Cluster", o.CLUSTER, False)
_OF_THE_CLUSTER = {*o.KEYS, f"{o.CLUSTER}-kubeconfig"}


def flaws(plane):
    objects = plane.objects()
    by_title = {o.title(obj): obj for obj in objects}
    served = {(kind.api_version, kind.kind) for kind in plane.world.server.served_kinds()}
    for obj in objects:
        for ref in o.owners(obj):
            owner = by_title.get(f"{ref['kind']} {ref['name']}")
            if owner is None or owner["metadata"]["uid"] != ref["uid"]:
                yield f"{o.title(obj)} has the dead owner {ref['kind']} {ref['name']}"
            elif (ref["apiVersion"], ref["kind"]) not in served:
                yield f"{o.title(obj)} names its owner at {ref['apiVersion']}, which is not served"
        has = sorted(
            (r["kind"], r["name"], bool(r.get("controller"))) for r in o.owners(obj) if r["kind"] in _OWNER_KINDS
        )
        if (wanted := _owner(obj, objects, by_title)) and has != [wanted]:
            yield f"{o.title(obj)} should have the owner {wanted}, and has {has}"


def holder_of(obj, objects):
    """The Machine or pool that refers to it."""
    return next((each for each in objects if each["kind"] in ("Machine", "MachinePool") and _refers(each, obj)), None)


def _refers(holder, obj):
    spec = holder.get("spec", {})
    spec = dig(spec, "template", "spec") or dig(spec, "machineTemplate", "spec") or spec
    refs = filter(None, (spec.get("infrastructureRef"), dig(spec, "bootstrap", "configRef")))
    return any((ref["kind"], ref["name"]) == (obj["kind"], o.name(obj)) for ref in refs)


def _owner(obj, objects, by_title):
    """Its kind, its name, and whether it is the controller. None where the table gives none."""
    labels, name = o.labels(obj), o.name(obj)
    control_plane = next((o.name(each) for each in objects if each["kind"] == "KubeadmControlPlane"), None)
    match obj["kind"]:
        case "KubeadmControlPlane" | "SimCluster" if "topology.cluster.x-k8s.io/owned" in labels:
            return "Cluster", o.CLUSTER, True
        case "Machine":
            kinds = (kind for kind in ("KubeadmControlPlane", "MachinePool", "MachineSet"))
            return next(
                ((kind, labels[o.PARENT_LABELS[kind]], True) for kind in kinds if o.PARENT_LABELS[kind] in labels),
                _CLUSTER,
            )
        case "MachineSet" if not o.is_group(obj):
            return "MachineDeployment", o.group_of(obj), True
        case (
            "MachineSet"
            | "MachineDeployment"
            | "MachinePool"
            | "MachineHealthCheck"
            | "KubeadmControlPlane"
            | "SimCluster"
            | "Release"
        ):
            return _CLUSTER
        case "SimMachine" | "SimMachinePool" | "KubeadmConfig":
            return (holder := holder_of(obj, objects)) and (holder["kind"], o.name(holder), True)
        case "SimMachineTemplate" | "KubeadmConfigTemplate":
            return _CLUSTER if any(_refers(each, obj) for each in objects if each["kind"] in o.PARENT_LABELS) else None
        case "Secret" if name in _OF_THE_CLUSTER:
            return ("KubeadmControlPlane", control_plane, True) if control_plane else _CLUSTER
        case "Secret" if f"KubeadmConfig {name}" in by_title:
            return "KubeadmConfig", name, True
        case "ClusterResourceSetBinding" | "ConfigMap" if name in (o.CLUSTER, "addon"):
            return "ClusterResourceSet", "addons", False
    return None
