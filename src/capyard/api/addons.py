"""ClusterResourceSet: manifests to apply to workload clusters; and the binding that records what each has had."""

from datetime import datetime
from typing import Annotated

from capyard.api.common import ClusterName, Conditions, DeprecatedConditions, LabelSelector, ObservedGeneration
from capyard.api.schema import NonEmpty, Schema, Text253, Text256
from capyard.kube.objects import Kind, Model, Resource

_GROUP = "addons.cluster.x-k8s.io"


class ResourceRef(Model):
    """A ConfigMap or Secret in this namespace whose values are manifests."""

    kind: Annotated[
        str,
        Schema("A Secret must have the type addons.cluster.x-k8s.io/resource-set.", enum=("Secret", "ConfigMap")),
    ]
    name: Annotated[Text253, Schema("The object's name.")]


class ClusterResourceSetSpec(Model):
    """What to apply, and where."""

    cluster_selector: Annotated[
        LabelSelector, Schema("Which Clusters in this namespace get the manifests. Not empty, and immutable.")
    ]
    resources: Annotated[tuple[ResourceRef, ...], Schema("Where the manifests are.", length=(1, 100))]
    strategy: Annotated[
        str,
        Schema(
            "ApplyOnce, the default, or Reconcile to apply them again whenever they change. Immutable.",
            enum=("ApplyOnce", "Reconcile"),
        ),
    ] = ""


class ClusterResourceSetStatus(NonEmpty):
    """Whether the manifests have been applied."""

    conditions: Conditions = ()
    observed_generation: ObservedGeneration = None
    deprecated: DeprecatedConditions = DeprecatedConditions()


class ClusterResourceSet(Resource):
    """Applies manifests, such as a network plugin's, to every matching Cluster."""

    KIND = Kind(_GROUP, "v1beta2", "ClusterResourceSet", "clusterresourcesets")

    spec: ClusterResourceSetSpec
    status: ClusterResourceSetStatus = ClusterResourceSetStatus()


class ResourceBinding(ResourceRef):
    """What became of one ConfigMap's or Secret's manifests."""

    applied: Annotated[bool, Schema("Whether they were all applied.")]
    hash: Annotated[Text256, Schema("Their hash at the time, by which a change is noticed.")] = ""
    last_applied_time: Annotated[datetime | None, Schema("When they were last applied.")] = None


class SetBinding(Model):
    """What the Cluster has had from one ClusterResourceSet."""

    cluster_resource_set_name: Annotated[Text253, Schema("The ClusterResourceSet's name.")]
    resources: Annotated[tuple[ResourceBinding, ...], Schema("One entry for each resource.", length=(None, 100))] = ()


class ClusterResourceSetBindingSpec(Model):
    """The record. It is in the spec so that it survives a restore."""

    cluster_name: ClusterName
    bindings: Annotated[tuple[SetBinding, ...], Schema("One entry for each set.", length=(None, 100))] = ()


class ClusterResourceSetBinding(Resource):
    """Records which manifests of which ClusterResourceSets one Cluster has had."""

    KIND = Kind(_GROUP, "v1beta2", "ClusterResourceSetBinding", "clusterresourcesetbindings")

    spec: ClusterResourceSetBindingSpec
