"""The example cluster, varied for tests, and what they ask of it."""

from pathlib import Path

from capyard.kube import yaml
from tests.support.kube import is_true, names

EXAMPLE = Path(__file__).parents[2] / "examples/local.yaml"
BUSYBOX = "capyard.local/busybox:1"
SLOW = 900
"""Seconds. The first run builds the node image, and a busy computer is several times slower."""


def cluster(name, *, control_planes=1, workers=1, version="v1.34.3"):
    """The example's objects by kind."""
    text = EXAMPLE.read_text().replace("demo", name).replace("v1.34.3", version)
    objects = {document.value["kind"]: document.value for document in yaml.load_all(text.encode(), EXAMPLE.name)}
    objects["KubeadmControlPlane"]["spec"]["replicas"] = control_planes
    objects["MachineDeployment"]["spec"]["replicas"] = workers
    return objects


def machines(kube, name):
    return kube.list("Machine", labels=f"cluster.x-k8s.io/cluster-name={name}")


def ready_nodes(kube, name, count):
    """The Nodes, once there are so many, each Ready and matched with an available Machine."""
    kube.wait(lambda: sum(is_true(each, "Available") for each in machines(kube, name)) >= count, timeout=SLOW)
    workload = kube.workload(name)

    def matched():
        found, nodes = machines(kube, name), workload.list("Node")
        expected = {machine["status"]["nodeRef"]["name"]: machine["spec"]["providerID"] for machine in found}
        actual = {node["metadata"]["name"]: node["spec"]["providerID"] for node in nodes if is_true(node, "Ready")}
        return len(found) == len(nodes) == count and actual == expected and nodes

    return kube.wait(matched, f"{count} Ready Nodes in {name}", SLOW)


def pod(name, script, node=None):
    container = {"name": name, "image": BUSYBOX, "args": ["sh", "-c", script]}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": spec | ({"nodeName": node} if node else {}),
    }


def serve(workload, text):
    """Starts a pod behind the Service `web`, wherever the scheduler puts it."""
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    service["spec"] = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    workload.wait(lambda: workload.apply(service, pod("web", f"echo {text} >/tmp/index.html; httpd -f -h /tmp")))
    return workload.wait_for("Pod", "web", "Ready", timeout=SLOW)


def fetch(workload, name, url, node=None):
    """What a new pod gets from the URL, once it gets anything."""
    workload.wait(lambda: workload.apply(pod(name, f"until wget -qO- -T 3 {url} 2>/dev/null; do sleep 1; done", node)))
    workload.wait(lambda: workload.get("Pod", name)["status"]["phase"] == "Succeeded", f"an answer from {url}", SLOW)
    return workload.request("GET", f"{workload.path('Pod', name)}/log").strip()


def control_plane_node(workload):
    return names(workload.list("Node", labels="node-role.kubernetes.io/control-plane"))[0]
