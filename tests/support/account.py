"""Holding the controllers to the rights that `capyard install --print` gives them."""

import json
from contextlib import contextmanager

from capyard.kube import yaml
from capyard.operations.incluster import rights

_REGISTRATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@contextmanager
def under_service_account(plane):
    kube, file = plane.kube("capyard-system"), plane.home / "plane/pki/capyard.kubeconfig"
    kube.apply(rights.manifests([each["metadata"]["name"] for kind in _REGISTRATIONS for each in kube.list(kind)]))
    asked = {"spec": {"expirationSeconds": 86400}}
    token = kube.request("POST", f"{kube.path('ServiceAccount', rights.ACCOUNT)}/token", asked)["status"]["token"]
    unlimited = file.read_bytes()
    (config,) = (document.value for document in yaml.load_all(unlimited, file.name))
    config["users"][0]["user"] = {"token": token}
    file.write_text(json.dumps(config))
    try:
        plane.restart("controllers")
        yield
    finally:
        file.write_bytes(unlimited)


def aggregated_role(group):
    """What a provider outside Cluster API's own groups ships, for upstream's controllers as for ours."""
    metadata = {"name": group, "labels": {"cluster.x-k8s.io/aggregate-to-manager": "true"}}
    rules = [{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules}
