"""Objects with made-up statuses, for the code that reports on them."""

import msgspec

from capyard.api.contract import ProviderObject
from capyard.kube.objects import Kind, Unstructured

GROUPS = {"KubeadmControlPlane": "controlplane.", "KubeadmConfig": "bootstrap.", "SimMachine": "infrastructure."}


def group(kind):
    return GROUPS.get(kind, "") + "cluster.x-k8s.io"


def ref(kind, name):
    return {"apiGroup": group(kind), "kind": kind, "name": name}


def condition(type_, status="True", message=""):
    return {"type": type_, "status": status, "message": message, "lastTransitionTime": "2030-01-01T00:00:00Z"}


def counts(current, available=None, up_to_date=None):
    return {
        "replicas": current,
        "availableReplicas": current if available is None else available,
        "upToDateReplicas": current if up_to_date is None else up_to_date,
    }


def subject(kind, name, *conditions, spec=(), status=(), owners=(), contract="v1beta2", **metadata):
    references = [
        {"apiVersion": o.obj.api_version, "kind": o.obj.kind, "name": o.obj.name, "uid": o.obj.metadata.uid}
        | {"controller": len(owners) == 1}
        for o in owners
    ]
    body = {
        "apiVersion": f"{group(kind)}/v1beta2",
        "kind": kind,
        "metadata": {"name": name, "namespace": "ns", "uid": f"{kind}-{name}", "generation": 1}
        | {"ownerReferences": references, **metadata},
        "spec": dict(spec),
        "status": {"observedGeneration": 1, "conditions": list(conditions), **dict(status)},
    }
    served = Kind(group(kind), "v1beta2", kind, f"{kind.lower()}s")
    return ProviderObject(msgspec.convert(body, Unstructured), served, contract)


def address(each):
    return each.kind.group_kind, each.obj.key
