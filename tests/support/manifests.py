"""Manifests of Sim clusters, as dicts that a test may edit before it applies them.

    kube.apply(sim_cluster("c", control_planes=3, workers=2))  # with the control plane c-cp and the deployment c-md
    wait_until_complete(kube, "c")

Keyword arguments are merged into the object's spec.
"""

from capyard.kube.patches import merge_patch
from tests.support.kube import is_true
from tests.support.sim import SimSite

CORE = "cluster.x-k8s.io/v1beta2"
BOOTSTRAP = "bootstrap.cluster.x-k8s.io/v1beta2"
CONTROL_PLANE = "controlplane.cluster.x-k8s.io/v1beta2"
SIM = "infrastructure.cluster.x-k8s.io/v1alpha1"
VERSION = "v1.34.3"
CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name"
CONTROL_PLANE_LABEL = "cluster.x-k8s.io/control-plane"


def manifest(api_version, kind, name, spec, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def ref(api_version, kind, name):
    return {"apiGroup": api_version.split("/")[0], "kind": kind, "name": name}


def cluster(name="c", control_plane=True, **spec):
    base = {"infrastructureRef": ref(SIM, "SimCluster", name)}
    if control_plane:
        base["controlPlaneRef"] = ref(CONTROL_PLANE, "KubeadmControlPlane", f"{name}-cp")
    return manifest(CORE, "Cluster", name, merge_patch(base, spec))


def infra_cluster(name="c", **spec):
    return manifest(SIM, "SimCluster", name, spec)


def machine_template(name, **host_spec):
    return manifest(SIM, "SimMachineTemplate", name, {"template": {"spec": host_spec}})


def config_template(name, **config_spec):
    registration = {"joinConfiguration": {"nodeRegistration": {"name": "{{ ds.meta_data.hostname }}"}}}
    return manifest(
        BOOTSTRAP, "KubeadmConfigTemplate", name, {"template": {"spec": merge_patch(registration, config_spec)}}
    )


def control_plane(cluster_name="c", replicas=1, version=VERSION, **spec):
    """Uses the SimMachineTemplate of its own name."""
    name = f"{cluster_name}-cp"
    base = {
        "replicas": replicas,
        "version": version,
        "machineTemplate": {"spec": {"infrastructureRef": ref(SIM, "SimMachineTemplate", name)}},
    }
    return manifest(CONTROL_PLANE, "KubeadmControlPlane", name, merge_patch(base, spec))


def deployment(cluster_name="c", replicas=2, version=VERSION, name=None, kind="MachineDeployment", **spec):
    """Uses the two templates called `<cluster>-md`."""
    name, templates = name or f"{cluster_name}-md", f"{cluster_name}-md"
    labels = {CLUSTER_LABEL: cluster_name, "pool": name}
    machine = {
        "clusterName": cluster_name,
        "version": version,
        "bootstrap": {"configRef": ref(BOOTSTRAP, "KubeadmConfigTemplate", templates)},
        "infrastructureRef": ref(SIM, "SimMachineTemplate", templates),
    }
    base = {
        "clusterName": cluster_name,
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": machine},
    }
    return manifest(CORE, kind, name, merge_patch(base, spec))


def machine_set(cluster_name="c", replicas=2, name=None, **spec):
    return deployment(cluster_name, replicas, name=name or f"{cluster_name}-ms", kind="MachineSet", **spec)


def standalone_machine(name, cluster_name="c", control_plane=False, **spec):
    """A KubeadmConfig, a SimMachine and their Machine."""
    labels = {CLUSTER_LABEL: cluster_name} | ({CONTROL_PLANE_LABEL: ""} if control_plane else {})
    base = {
        "clusterName": cluster_name,
        "version": VERSION,
        "bootstrap": {"configRef": ref(BOOTSTRAP, "KubeadmConfig", name)},
        "infrastructureRef": ref(SIM, "SimMachine", name),
    }
    return [
        manifest(BOOTSTRAP, "KubeadmConfig", name, {"format": "cloud-config"}),
        manifest(SIM, "SimMachine", name, {}),
        manifest(CORE, "Machine", name, merge_patch(base, spec), labels=labels),
    ]


def sim_cluster(name="c", control_planes=1, workers=2, version=VERSION):
    """With `workers=None` there is no MachineDeployment, though its templates are there."""
    objects = [
        machine_template(f"{name}-cp"),
        machine_template(f"{name}-md"),
        config_template(f"{name}-md"),
        infra_cluster(name),
        control_plane(name, control_planes, version),
        cluster(name),
    ]
    return objects if workers is None else [*objects, deployment(name, workers, version)]


def wait_until_complete(kube, name="c"):
    """Until the Cluster is Available, and every control plane, deployment and set has all its Machines, up to date."""

    def complete():
        for kind in ("KubeadmControlPlane", "MachineDeployment", "MachineSet"):
            for obj in kube.list(kind):
                spec, status = obj["spec"], obj.get("status", {})
                if spec.get("clusterName", obj["metadata"].get("labels", {}).get(CLUSTER_LABEL, name)) != name:
                    continue
                counters = ["replicas", "availableReplicas"] + ["upToDateReplicas"] * (kind != "MachineSet")
                if status["observedGeneration"] != obj["metadata"]["generation"] or any(
                    status[counter] != spec["replicas"] for counter in counters
                ):
                    return False
        return is_true(kube.get("Cluster", name), "Available")

    kube.wait(complete, f"Cluster {name} to be complete")


def site_of(plane, kube, name="c"):
    """The simulated hardware behind a cluster, with its ledger."""
    return SimSite(kube.wait(lambda: kube.get("SimCluster", name)["spec"]["id"]), plane.hosts)
