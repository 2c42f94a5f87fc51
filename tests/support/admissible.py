"""The least that each kind needs to be admitted, and a short way to write variations of it."""

from capyard.api.kinds import MODELS
from capyard.kube.patches import merge_patch

KINDS = {model.KIND.kind: model.KIND for model in MODELS}


def ref(kind, name="a", group="infrastructure.example.com"):
    return {"apiGroup": group, "kind": kind, "name": name}


def _template_ref(kind):
    return {"templateRef": {"apiVersion": "infrastructure.example.com/v1", "kind": kind, "name": "a"}}


_MACHINE = {"clusterName": "c", "bootstrap": {"dataSecretName": "s"}, "infrastructureRef": ref("Host")}
_WORKERS = {"clusterName": "c", "template": {"spec": _MACHINE}}
_SELECTOR = {"matchLabels": {"a": "b"}}
_SPECS = {
    "Cluster": {"infrastructureRef": ref("Site")},
    "ClusterClass": {"infrastructure": _template_ref("SiteTemplate"), "controlPlane": _template_ref("PlaneTemplate")},
    "Machine": _MACHINE,
    "MachineSet": _WORKERS,
    "MachineDeployment": _WORKERS,
    "MachinePool": _WORKERS,
    "MachineHealthCheck": {"clusterName": "c", "selector": _SELECTOR},
    "MachineDrainRule": {"drain": {"behavior": "Drain"}},
    "KubeadmConfig": {"verbosity": 1},
    "KubeadmConfigTemplate": {"template": {"spec": {"verbosity": 1}}},
    "KubeadmControlPlane": {
        "version": "v1.33.1",
        "machineTemplate": {"spec": {"infrastructureRef": ref("HostTemplate")}},
    },
    "KubeadmControlPlaneTemplate": {"template": {"spec": {"remediation": {"maxRetry": 1}}}},
    "ClusterResourceSet": {"clusterSelector": _SELECTOR, "resources": [{"kind": "ConfigMap", "name": "a"}]},
    "ClusterResourceSetBinding": {"clusterName": "c"},
    "IPAddress": {"address": "192.0.2.7", "prefix": 24, "claimRef": {"name": "a"}, "poolRef": ref("Pool")},
    "IPAddressClaim": {"poolRef": ref("Pool")},
    "ExtensionConfig": {"clientConfig": {"url": "https://extension.invalid"}},
}


def patch_of(changes):
    """The merge patch for `{"spec.replicas": 3}`. None removes a field."""
    patch = {}
    for path, value in changes.items():
        *parents, name = path.split(".")
        target = patch
        for parent in parents:
            target = target.setdefault(parent, {})
        target[name] = value
    return patch


def edited(obj, changes):
    return merge_patch(obj, patch_of(changes))


def minimal(kind, changes=None):
    obj = {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": {"name": "x"}, "spec": _SPECS[kind]}
    return edited(obj, changes or {})
