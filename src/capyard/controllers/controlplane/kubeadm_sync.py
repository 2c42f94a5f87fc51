"""Keeps the ConfigMap `kubeadm-config` and kubeadm's ClusterRoleBindings up to date, as `kubeadm upgrade` would."""

from collections.abc import Callable
from contextlib import suppress

from capyard.api import keys, versions
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.kubeadm import Image
from capyard.controllers.controlplane import machines
from capyard.controllers.controlplane.facts import KUBEADM_CONFIG, Facts
from capyard.controllers.controlplane.plan import Plan
from capyard.engine.observations import Known, Unknown
from capyard.engine.steps import Create, Patch, Step
from capyard.engine.view import Workload
from capyard.kube import yaml
from capyard.kube.core import ConfigMap
from capyard.kube.objects import Json, Key, Kind, Resource, dig
from capyard.kube.patches import without_empty
from capyard.lifecycle import kubeadm

_FOLLOWS_THE_SPEC = f"{keys.OURS}kept"
"""The annotation of a `kubeadm-config` that capyard has rewritten before."""
_DOCUMENT = "ClusterConfiguration"
_FROM_THE_SPEC = (
    "apiVersion",
    "kubernetesVersion",
    "featureGates",
    "apiServer",
    "controllerManager",
    "scheduler",
    "etcd",
    "certificateValidityPeriod",
    "encryptionAlgorithm",
)
_NOT_IN_V1BETA3 = ("proxy", "caCertificateValidityPeriod")
_RBAC = "rbac.authorization.k8s.io"
# kubeadm makes these only at init and upgrade, and its newer versions need them to join.
_BINDINGS = {
    "kubeadm:cluster-admins": ("cluster-admin", "Group", "kubeadm:cluster-admins"),
    "kubeadm:apiserver-kubelet-client": ("system:kubelet-api-admin", "User", "kube-apiserver-kubelet-client"),
}


class _Binding(Resource):
    KIND = Kind(_RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False)


def before_a_change(facts: Facts) -> Plan:
    """Updates `kubeadm-config` before a Machine is added or removed, since a joining host takes its settings from it.

    The ConfigMap stays as kubeadm wrote it until the first rollout. From then on it follows the spec, so that a
    setting that was taken back cannot reach a later Machine.
    """
    workload = facts.workload
    if isinstance(workload, Unknown):
        return Plan(obstacles=[f"The cluster cannot be reached: {workload.reason}"])
    found = workload.get(ConfigMap, KUBEADM_CONFIG)
    if isinstance(found, Unknown):
        return Plan(obstacles=[f"ConfigMap {KUBEADM_CONFIG} cannot be read: {found.reason}"])
    if not facts.outdated and not (found.value and _FOLLOWS_THE_SPEC in found.value.annotations):
        return Plan()
    rewritten = _rewrite(workload, found.value, lambda document: _updated_from_spec(document, facts.control_plane))
    return Plan([*_bindings(workload, facts.control_plane), *rewritten.steps], rewritten.obstacles)


def record_dns_image(workload: Workload, dns: Image) -> Plan:
    """Records CoreDNS's image in `kubeadm-config`, so that a later `kubeadm upgrade` does not undo it."""

    def with_dns(document: Json) -> Json:
        named = {"imageRepository": dns.image_repository, "imageTag": dns.image_tag}
        others = {key: value for key, value in (dig(document, "dns") or {}).items() if key not in named}
        return document | {"dns": others | {key: value for key, value in named.items() if value}}

    found = workload.get(ConfigMap, KUBEADM_CONFIG)
    if isinstance(found, Unknown):
        return Plan(obstacles=[f"ConfigMap {KUBEADM_CONFIG} cannot be read: {found.reason}"])
    return _rewrite(workload, found.value, with_dns)


def _rewrite(workload: Workload, config_map: ConfigMap | None, change: Callable[[Json], Json]) -> Plan:
    text, document = config_map.data.get(_DOCUMENT) if config_map else None, None
    with suppress(yaml.YamlError):
        # Upstream's in-memory clusters start with an empty text.
        document = {} if text == "" else yaml.load((text or "").encode(), _DOCUMENT)
    if config_map is None or not isinstance(document, dict):
        return Plan(obstacles=[f"ConfigMap {KUBEADM_CONFIG} holds no {_DOCUMENT} that can be read. Restore it"])
    if without_empty(changed := change(document)) == without_empty(document):
        return Plan()
    patch = {"metadata": {"annotations": {_FOLLOWS_THE_SPEC: ""}}, "data": {_DOCUMENT: yaml.dump(changed)}}
    return Plan([Patch(config_map, patch, target=workload.target, why=f"update ConfigMap {KUBEADM_CONFIG}")])


def _updated_from_spec(document: Json, control_plane: KubeadmControlPlane) -> Json:
    timeouts = control_plane.spec.kubeadm_config_spec.init_configuration.timeouts
    wanted = kubeadm.cluster_configuration(
        machines.cluster_configuration(control_plane),
        control_plane.spec.version,
        timeouts.control_plane_component_health_check_seconds,
    )
    dropped = _FROM_THE_SPEC + (_NOT_IN_V1BETA3 if wanted["apiVersion"].endswith("/v1beta3") else ())
    kept = {name: value for name, value in document.items() if name not in dropped}
    return kept | {name: wanted[name] for name in (*_FROM_THE_SPEC, "imageRepository") if wanted.get(name)}


def _bindings(workload: Workload, control_plane: KubeadmControlPlane) -> list[Step]:
    if versions.minor_of(control_plane.spec.version) >= (1, 38):
        return []
    steps: list[Step] = []
    for name, (role, kind, subject) in _BINDINGS.items():
        found = workload.get(_Binding, Key("", name))
        if isinstance(found, Known) and found.value is None:
            body = {
                "apiVersion": _Binding.KIND.api_version,
                "kind": _Binding.KIND.kind,
                "metadata": {"name": name},
                "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
                "subjects": [{"apiGroup": _RBAC, "kind": kind, "name": subject}],
            }
            steps.append(Create(body, target=workload.target, why=f"create ClusterRoleBinding {name}"))
    return steps
