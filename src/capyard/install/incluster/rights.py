"""The controllers' service account, and all that it may do."""

from collections.abc import Sequence

from capyard.api import rollout_policy
from capyard.api.kinds import MODELS
from capyard.install import home_namespace, inventory
from capyard.kube import fence
from capyard.kube.objects import Json

ACCOUNT = "capyard"

_RBAC = "rbac.authorization.k8s.io"
_CORE = "cluster.x-k8s.io"
# Upstream's labels, which providers in other API groups already put on a ClusterRole of theirs.
_AGGREGATED = (f"{_CORE}/aggregate-to-manager", f"kubeadm.controlplane.{_CORE}/aggregate-to-manager")
READ = ("get", "list", "watch")
MANAGE = (*READ, "create", "patch", "delete")


def manifests(registrations: Sequence[str]) -> list[Json]:
    """The account, its roles and their bindings. `registrations` are the names of our webhook configurations."""
    selectors = [{"matchLabels": {label: "true"}} for label in _AGGREGATED]
    in_home = [
        rule(["coordination.k8s.io"], ["leases"], ["create", "patch"]),
        # A write carries its term by impersonating this same account, with one extra.
        rule([""], ["serviceaccounts"], ["impersonate"], [ACCOUNT]),
        rule([inventory.PROVIDER.group], [inventory.PROVIDER.plural], ["create"]),
    ]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _metadata(ACCOUNT, namespaced=True)},
        *granted("ClusterRole", "capyard-controllers", {"rules": _rules(registrations)}),
        *granted("ClusterRole", "capyard-providers", {"aggregationRule": {"clusterRoleSelectors": selectors}}),
        *granted("Role", "capyard-controllers", {"rules": in_home}),
    ]


def _rules(registrations: Sequence[str]) -> list[Json]:
    managed = [_CORE, *(f"{name}.{_CORE}" for name in ("addons", "bootstrap", "controlplane", "infrastructure"))]
    hooks = ["admissionregistration.k8s.io"], ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
    crds = ["apiextensions.k8s.io"], ["customresourcedefinitions"]
    return [
        rule(managed, ["*"], MANAGE),
        rule([rollout_policy.GROUP], ["*"], MANAGE),
        # For `blockOwnerDeletion`, where the admission plugin OwnerReferencesPermissionEnforcement is on.
        rule(managed, ["*/finalizers"], ["update"]),
        # Only their owner references are written.
        rule([f"{name}.{_CORE}" for name in ("clusterctl", "ipam", "runtime")], ["*"], [*READ, "patch"]),
        rule([""], ["configmaps", "secrets"], MANAGE),
        rule([""], ["events"], ["create"]),
        rule([""], ["namespaces"], READ),
        # To find a runtime extension's port, where the API server is on loopback.
        rule([""], ["services"], ["get"]),
        rule(*crds, READ),
        # To put the webhooks' authority into our own, and nobody else's.
        rule(*crds, ["patch"], sorted(f"{model.KIND.plural}.{model.KIND.group}" for model in MODELS)),
        rule(*hooks, ["get", "patch"], sorted(set(registrations))),
        # To see whether upstream's controllers, or another shard, are at work, and which webhooks need an authority.
        rule(*hooks, ["list", "watch"]),
        rule(["apps"], ["deployments"], ["list"]),
        rule(["coordination.k8s.io"], ["leases"], ["list"]),
        # To see which Nodes' kubelets renew their Leases, which tells this plane from a copy of its etcd.
        rule(["coordination.k8s.io"], ["leases"], ["watch"]),
        rule([""], ["nodes"], ["list", "watch"]),
        # The fence. The server lets only those who can get any Lease make Leases a policy's parameter.
        rule(
            [fence.POLICY.group], [fence.POLICY.plural, fence.BINDING.plural], ["get", "create", "patch"], [fence.NAME]
        ),
        rule(["coordination.k8s.io"], ["leases"], ["get"]),
        rule(["authentication.k8s.io"], [f"userextras/{fence.EXTRA}"], ["impersonate"]),
    ]


def rule(groups: Sequence[str], resources: Sequence[str], verbs: Sequence[str], names: Sequence[str] = ()) -> Json:
    rule = {"apiGroups": [*groups], "resources": [*resources], "verbs": [*verbs]}
    return rule | ({"resourceNames": [*names]} if names else {})


def granted(kind: str, name: str, body: Json) -> list[Json]:
    """A Role or a ClusterRole, and its binding to the account."""
    head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": _metadata(name, namespaced=kind == "Role")}
    binding = {
        "kind": f"{kind}Binding",
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": home_namespace.NAME, "name": ACCOUNT}],
    }
    return [head | body, head | binding]


def _metadata(name: str, *, namespaced: bool) -> Json:
    return {"name": name} | ({"namespace": home_namespace.NAME} if namespaced else {})
