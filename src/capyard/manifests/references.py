"""The other objects that a manifest refers to, and the order in which to write manifests."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from capyard.api.rollout_policy import RolloutPolicy
from capyard.kube.core import CustomResourceDefinition, Namespace
from capyard.kube.objects import FieldPath, GroupKind, Key, dig, group_of
from capyard.manifests.reading import Manifest
from capyard.ownership.links import CLUSTER, CORE_GROUP, is_cluster_api

NAMESPACE, DEFINITION = Namespace.KIND.group_kind, CustomResourceDefinition.KIND.group_kind
CLASS = GroupKind(CORE_GROUP, "ClusterClass")

# In v1beta2 and v1beta1.
_REFERENCE_FIELDS = (
    "spec.infrastructureRef",
    "spec.controlPlaneRef",
    "spec.bootstrap.configRef",
    "spec.template.spec.infrastructureRef",
    "spec.template.spec.bootstrap.configRef",
    "spec.machineTemplate.spec.infrastructureRef",
    "spec.machineTemplate.infrastructureRef",
    "spec.remediation.templateRef",
    "spec.remediationTemplate",
)

# No controller acts on an object until its Cluster exists. So exported Machines go before the Cluster, and are all
# there when a controller first counts them. Deployments, pools and health checks go after it, so that they never report
# that it is missing.
_PLAIN, _REFERRING = 1, 3
_STAGES = {
    NAMESPACE: 0,
    DEFINITION: 0,
    RolloutPolicy.KIND.group_kind: 0,
    GroupKind(CORE_GROUP, "Machine"): 2,
    CLUSTER: 4,
    GroupKind(CORE_GROUP, "MachineDeployment"): 5,
    GroupKind(CORE_GROUP, "MachinePool"): 5,
    GroupKind(CORE_GROUP, "MachineHealthCheck"): 5,
    # A webhook whose server is still starting would refuse the other objects.
    GroupKind("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): 6,
    GroupKind("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): 6,
}


class Reference(NamedTuple):
    """A field of a manifest, and the object that it names."""

    path: FieldPath
    kind: GroupKind
    key: Key


def references(manifest: Manifest) -> Iterator[Reference]:
    """The references to templates and providers' objects. A malformed one is left for the server to refuse."""
    if not is_cluster_api(manifest.group_kind.group):
        return
    if reference := class_of(manifest):
        yield reference
    stated = [(tuple(field.split(".")), dig(manifest.body, *field.split("."))) for field in _REFERENCE_FIELDS]
    for path, ref in _class_templates(manifest.body.get("spec"), ("spec",)) if manifest.group_kind == CLASS else stated:
        group = dig(ref, "apiGroup") or group_of(str(dig(ref, "apiVersion")))
        kind, name = dig(ref, "kind"), dig(ref, "name")
        if all(isinstance(part, str) and part and "/" not in part for part in (group, kind, name)):
            yield Reference(path, GroupKind(group, kind), Key(manifest.key.namespace, name))


def class_of(manifest: Manifest) -> Reference | None:
    """The class of a Cluster with a topology."""
    path = ("spec", "topology", "classRef")
    name, namespace = (dig(manifest.body, *path, field) for field in ("name", "namespace"))
    if manifest.group_kind == CLUSTER and isinstance(name, str) and name and "/" not in f"{name}{namespace}":
        return Reference(path, CLASS, Key(str(namespace or manifest.key.namespace), name))
    return None


def _class_templates(value: object, path: FieldPath) -> Iterator[tuple[FieldPath, object]]:
    """The templates that a class copies. That of a health check is looked for beside each Cluster."""
    if path[-1] == "templateRef":
        yield path, value
    elif isinstance(value, dict | list) and path[-1] not in ("variables", "patches", "healthCheck"):
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _class_templates(part, (*path, step))


def cluster_of(manifest: Manifest) -> Reference | None:
    """The reference in `spec.clusterName`, if the manifest has one."""
    name = dig(manifest.body, "spec", "clusterName")
    if manifest.group_kind.group == CORE_GROUP and isinstance(name, str) and name:
        return Reference(("spec", "clusterName"), CLUSTER, Key(manifest.key.namespace, name))
    return None


def stages(manifests: Iterable[Manifest]) -> list[list[Manifest]]:
    """Sorts manifests into groups to write one after the other. Within a group, order does not matter."""
    return [list(group) for _, group in groupby(sorted(manifests, key=_stage), key=_stage)]


def _stage(manifest: Manifest) -> int:
    return _STAGES.get(manifest.group_kind, _REFERRING if any(references(manifest)) else _PLAIN)
