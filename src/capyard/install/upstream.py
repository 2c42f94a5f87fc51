"""Looks for upstream's core and kubeadm controllers in a cluster, since ours must never run beside them."""

from datetime import UTC, datetime

from capyard.errors import Failure
from capyard.kube.api import Api, Query
from capyard.kube.election import Lease
from capyard.kube.objects import Kind, Unstructured
from capyard.kube.selectors import field_is
from capyard.query.providers import DEPLOYMENT

_LABELS = "cluster.x-k8s.io/provider in (cluster-api,bootstrap-kubeadm,control-plane-kubeadm)"
REGISTRATIONS = tuple(
    Kind("admissionregistration.k8s.io", "v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
_LEASES = (
    "controller-leader-election-capi",
    "kubeadm-bootstrap-manager-leader-election-capi",
    "kubeadm-control-plane-manager-leader-election-capi",
)


async def check_is_gone(api: Api) -> None:
    """Raises Failure if any sign of them is there."""
    if found := await _find_upstream(api):
        raise Failure(
            f"Upstream Cluster API is installed in this cluster, with the {found}. Nothing was changed. To replace it, "
            "first run `clusterctl delete --core cluster-api --bootstrap kubeadm --control-plane kubeadm`, which keeps "
            "the CRDs and their objects. To add only a provider or the guards, use `--only sim` or `--only guards`."
        )


async def _find_upstream(api: Api) -> str | None:
    """Names the first sign of them. Their webhooks count even if nothing serves them, as they refuse every write."""
    for kind in (DEPLOYMENT, *REGISTRATIONS):
        for found in (await api.list(Query(kind, labels=_LABELS))).decode(Unstructured):
            if kind != DEPLOYMENT or found.spec.get("replicas") or found.status.get("replicas"):
                return f"{kind.kind} {found.key}"
    for name in _LEASES:
        for lease in (await api.list(Query(Lease.KIND, fields=field_is("metadata.name", name)))).decode(Lease):
            if lease.looks_held(datetime.now(UTC)):
                return f"{lease}, which {lease.spec.holder_identity} holds"
    return None
