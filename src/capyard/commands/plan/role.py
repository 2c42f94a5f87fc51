"""The role for `plan` in a pipeline. It writes nothing, and reads no Secret."""

from capyard.kube.objects import Json
from capyard.ownership.links import CORE_GROUP

NAME = "capyard-plan"

_RBAC = "rbac.authorization.k8s.io"
_GROUPS = ("addons", "bootstrap", "controlplane", "infrastructure", "ipam", "runtime")


def manifests(namespace: str) -> list[Json]:
    """The ClusterRole, and a ServiceAccount in that namespace that has it."""
    readable = [
        ([CORE_GROUP, *(f"{name}.{CORE_GROUP}" for name in _GROUPS), "capyard.dev"], ["*"]),
        ([""], ["configmaps", "namespaces"]),
        (["apiextensions.k8s.io"], ["customresourcedefinitions"]),
    ]
    rules = [{"apiGroups": groups, "resources": kinds, "verbs": ["get", "list"]} for groups, kinds in readable]
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": NAME}}
    account = {"name": NAME, "namespace": namespace}
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": NAME},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        head | {"kind": "ClusterRole", "rules": rules},
        head | {"kind": "ClusterRoleBinding", **binding},
    ]
