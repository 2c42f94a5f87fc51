"""Manifests of what a cluster needs besides its own objects."""

import base64

from tests.support import manifests as m
from tests.support.teardown import PROTECT

ADDONS = "addons.cluster.x-k8s.io/v1beta2"


def plain(kind, name, **metadata):
    """A Secret or a ConfigMap."""
    text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: addon, namespace: default}}"
    data = {"value": base64.b64encode(text.encode()).decode() if kind == "Secret" else text}
    typed = {"type": "Opaque"} if kind == "Secret" else {}
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}, "data": data, **typed}


def protected(cluster):
    return cluster | {"metadata": cluster["metadata"] | {"annotations": {PROTECT: "true"}}}


def file_from(secret):
    return {"files": [{"path": f"/etc/{secret}", "contentFrom": {"secret": {"name": secret, "key": "value"}}}]}


def health_check(name="c-health", cluster="c"):
    spec = {"clusterName": cluster, "selector": {"matchLabels": {"pool": f"{cluster}-md"}}}
    return m.manifest(m.CORE, "MachineHealthCheck", name, spec)


def addon(name, labels):
    """From the ConfigMap of its own name."""
    spec = {"clusterSelector": {"matchLabels": labels}, "resources": [{"kind": "ConfigMap", "name": name}]}
    return [plain("ConfigMap", name), m.manifest(ADDONS, "ClusterResourceSet", name, spec)]


def server(name, secret, **metadata):
    spec = {"address": "127.0.0.1", "port": 1, "hostKey": "none", "secretName": secret}
    return m.manifest(m.SIM, "SSHHost", name, spec, **metadata)


def definition(name):
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}}
