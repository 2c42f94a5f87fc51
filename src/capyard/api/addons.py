"""Models: addons."""

from datetime import datetime

from capyard.api.common import Condition, DeprecatedConditions, LabelSelector
from capyard.kube.objects import Kind, Model, Resource


class ResourceRef(Model):
    kind: str
    name: str


class ClusterResourceSetSpec(Model):
    cluster_selector: LabelSelector
    resources: tuple[ResourceRef, ...]
    strategy: str = ""


class ClusterResourceSetStatus(Model):
    conditions: tuple[Condition, ...] = ()
    deprecated: DeprecatedConditions = DeprecatedConditions()
    observed_generation: int | None = None


class ClusterResourceSet(Resource):
    KIND = Kind("addons.cluster.x-k8s.io", "v1beta2", "ClusterResourceSet", "clusterresourcesets")

    spec: ClusterResourceSetSpec
    status: ClusterResourceSetStatus = ClusterResourceSetStatus()


class ResourceBinding(Model):
    applied: bool
    hash: str = ""
    kind: str
    last_applied_time: datetime | None = None
    name: str


class SetBinding(Model):
    cluster_resource_set_name: str
    resources: tuple[ResourceBinding, ...] = ()


class ClusterResourceSetBindingSpec(Model):
    bindings: tuple[SetBinding, ...] = ()
    cluster_name: str


class ClusterResourceSetBinding(Resource):
    KIND = Kind("addons.cluster.x-k8s.io", "v1beta2", "ClusterResourceSetBinding", "clusterresourcesetbindings")

    spec: ClusterResourceSetBindingSpec
