"""Small manifests around one Machine, for testing the Machine and health-check decisions as pure functions."""

from datetime import timedelta

from capyard.api import conditions, keys
from capyard.kube.objects import to_json
from capyard.kube.patches import merge_patch
from tests.support.views import NOW

INFRASTRUCTURE, BOOTSTRAP = "infrastructure.cluster.x-k8s.io", "bootstrap.cluster.x-k8s.io"
FINALIZER = "machine.cluster.x-k8s.io"


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def ago(seconds):
    return to_json(at(-seconds))


def condition(type_, status="True", reason="Because", message="", age=3600):
    return {"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": ago(age)}


def owner(kind, name, api_version="cluster.x-k8s.io/v1beta2", **fields):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "name": name,
        "uid": f"uid-{kind}-{name}",
        "controller": True,
    } | fields


def cluster(**changes):
    reached = [condition(each) for each in ("InfrastructureReady", "ControlPlaneInitialized", "RemoteConnectionProbe")]
    body = {
        "kind": "Cluster",
        "metadata": {"name": "c", "annotations": {f"{keys.STAMP}uid-Cluster-c": "c/external"}},
        "spec": {},
        "status": {"conditions": reached, "initialization": {"controlPlaneInitialized": True}},
    }
    return merge_patch(body, changes)


def machine(name="m", **changes):
    """One that has been given its bootstrap data and its provider ID, and has no status yet."""
    spec = {
        "clusterName": "c",
        "version": "v1.34.1",
        "providerID": f"test://{name}",
        "bootstrap": {"configRef": {"apiGroup": BOOTSTRAP, "kind": "TestConfig", "name": name}, "dataSecretName": name},
        "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": "TestMachine", "name": name},
    }
    return merge_patch(
        {"kind": "Machine", "metadata": {"name": name, "finalizers": [FINALIZER]}, "spec": spec}, changes
    )


def control_plane_machine(name="cp", **changes):
    return merge_patch(machine(name, metadata={"labels": {keys.CONTROL_PLANE: ""}}), changes)


def host(name="m", **changes):
    body = {
        "apiVersion": f"{INFRASTRUCTURE}/v1",
        "kind": "TestMachine",
        "metadata": {"name": name, "ownerReferences": [owner("Machine", name)]},
        "spec": {"providerID": f"test://{name}"},
        "status": {"initialization": {"provisioned": True}},
    }
    return merge_patch(body, changes)


def config(name="m", **changes):
    body = {
        "apiVersion": f"{BOOTSTRAP}/v1",
        "kind": "TestConfig",
        "metadata": {"name": name, "ownerReferences": [owner("Machine", name)]},
        "status": {"initialization": {"dataSecretCreated": True}, "dataSecretName": name},
    }
    return merge_patch(body, changes)


def node(name="m", ready="True", age=3600, **changes):
    calm = [condition(f"{each}Pressure", "False") for each in ("Memory", "Disk", "PID")]
    body = {
        "kind": "Node",
        "metadata": {"name": name},
        "spec": {"providerID": f"test://{name}"},
        "status": {
            "conditions": [condition("Ready", ready, age=age), *calm],
            "nodeInfo": {"kubeletVersion": "v1.34.1"},
        },
    }
    return merge_patch(body, changes)


def pod(name, **changes):
    body = {"kind": "Pod", "metadata": {"name": name}, "spec": {"nodeName": "m"}, "status": {"phase": "Running"}}
    return merge_patch(body, changes)


def with_status(body, outcome):
    return body | {"status": to_json(outcome.status)}


def said(outcome, type_):
    """A condition's status and reason."""
    found = conditions.find(outcome.status.conditions, type_)
    return found and (found.status, found.reason)


def message(outcome, type_):
    return conditions.find(outcome.status.conditions, type_).message
