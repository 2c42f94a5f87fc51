"""The common built-in kinds, and the kinds that a CRD adds."""

from functools import lru_cache
from typing import NamedTuple

from capyard.kube.objects import Json, Kind, dig


class Served(NamedTuple):
    """A kind that a server serves."""

    kind: Kind
    short_names: tuple[str, ...] = ()
    has_status: bool = False
    """Whether `status` is a subresource, which writes to the object itself leave alone."""


BUILT_IN: list[Served] = []


def _serve(
    api_version: str, name: str, *short_names: str, namespaced: bool = True, status: bool = False, plural: str = ""
) -> Kind:
    group, _, version = api_version.rpartition("/")
    kind = Kind(group, version, name, plural or f"{name.lower()}s", namespaced)
    BUILT_IN.append(Served(kind, short_names, status))
    return kind


_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = "admissionregistration.k8s.io/v1"

NAMESPACE = _serve("v1", "Namespace", "ns", namespaced=False, status=True)
NODE = _serve("v1", "Node", "no", namespaced=False, status=True)
POD = _serve("v1", "Pod", "po", status=True)
CONFIG_MAP = _serve("v1", "ConfigMap", "cm")
SECRET = _serve("v1", "Secret")
SERVICE = _serve("v1", "Service", "svc", status=True)
SERVICE_ACCOUNT = _serve("v1", "ServiceAccount", "sa")
DAEMON_SET = _serve("apps/v1", "DaemonSet", "ds", status=True)
DEPLOYMENT = _serve("apps/v1", "Deployment", "deploy", status=True)
REPLICA_SET = _serve("apps/v1", "ReplicaSet", "rs", status=True)
STATEFUL_SET = _serve("apps/v1", "StatefulSet", "sts", status=True)
BUDGET = _serve("policy/v1", "PodDisruptionBudget", "pdb", status=True)
_serve(_RBAC, "ClusterRole", namespaced=False)
CLUSTER_ROLE_BINDING = _serve(_RBAC, "ClusterRoleBinding", namespaced=False)
ROLE = _serve(_RBAC, "Role")
_serve(_RBAC, "RoleBinding")
CRD = _serve("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd", "crds", namespaced=False, status=True)
_serve("v1", "Endpoints", "ep", plural="endpoints")
_serve("v1", "Event", "ev")
_serve("v1", "LimitRange", "limits")
_serve("v1", "ResourceQuota", "quota", status=True)
_serve("v1", "PersistentVolume", "pv", namespaced=False, status=True)
_serve("v1", "PersistentVolumeClaim", "pvc", status=True)
_serve("v1", "PodTemplate")
_serve("v1", "ReplicationController", "rc", status=True)
_serve("apps/v1", "ControllerRevision")
_serve("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", status=True)
_serve("batch/v1", "Job", status=True)
_serve("batch/v1", "CronJob", "cj", status=True)
_serve("certificates.k8s.io/v1", "CertificateSigningRequest", "csr", namespaced=False, status=True)
_serve("coordination.k8s.io/v1", "Lease")
_serve("discovery.k8s.io/v1", "EndpointSlice")
_serve("networking.k8s.io/v1", "Ingress", "ing", status=True, plural="ingresses")
_serve("networking.k8s.io/v1", "IngressClass", namespaced=False, plural="ingressclasses")
_serve("networking.k8s.io/v1", "NetworkPolicy", "netpol", plural="networkpolicies")
_serve("node.k8s.io/v1", "RuntimeClass", namespaced=False, plural="runtimeclasses")
_serve("resource.k8s.io/v1", "DeviceClass", namespaced=False, plural="deviceclasses")
_serve("resource.k8s.io/v1", "ResourceClaim", status=True)
_serve("resource.k8s.io/v1", "ResourceClaimTemplate")
_serve("resource.k8s.io/v1", "ResourceSlice", namespaced=False)
_serve("scheduling.k8s.io/v1", "PriorityClass", "pc", namespaced=False, plural="priorityclasses")
_serve("storage.k8s.io/v1", "CSIDriver", namespaced=False)
_serve("storage.k8s.io/v1", "CSINode", namespaced=False)
_serve("storage.k8s.io/v1", "CSIStorageCapacity", plural="csistoragecapacities")
_serve("storage.k8s.io/v1", "StorageClass", "sc", namespaced=False, plural="storageclasses")
_serve("storage.k8s.io/v1", "VolumeAttachment", namespaced=False, status=True)
_serve("storage.k8s.io/v1", "VolumeAttributesClass", "vac", namespaced=False, plural="volumeattributesclasses")
_serve("apiregistration.k8s.io/v1", "APIService", namespaced=False, status=True)
_serve(_ADMISSION, "MutatingWebhookConfiguration", namespaced=False)
_serve(_ADMISSION, "ValidatingWebhookConfiguration", namespaced=False)
_serve(_ADMISSION, "ValidatingAdmissionPolicy", namespaced=False, plural="validatingadmissionpolicies")
_serve(_ADMISSION, "ValidatingAdmissionPolicyBinding", namespaced=False)

SCALABLE = (DEPLOYMENT, REPLICA_SET, STATEFUL_SET)
WORKLOADS = (DAEMON_SET, *SCALABLE)


@lru_cache(maxsize=1024)
def resource_of(kind: Kind) -> str:
    """Returns a name such as `deployments.apps`, under which all versions of the kind are stored.

    Its CRD has that name too.
    """
    return f"{kind.plural}.{kind.group}" if kind.group else kind.plural


def defined_by(crd: Json) -> list[Served]:
    """Returns one entry for each version that the CRD serves."""
    spec, names = crd["spec"], crd["spec"]["names"]
    return [
        Served(
            Kind(spec["group"], version["name"], names["kind"], names["plural"], spec["scope"] == "Namespaced"),
            tuple(names.get("shortNames", ())),
            dig(version, "subresources", "status") is not None,
        )
        for version in spec["versions"]
        if version.get("served")
    ]
