"""When each certificate of one cluster expires, as far as the controllers' caches tell."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from capyard.api import expiry, keys
from capyard.api.cluster import Cluster
from capyard.api.contract import ProviderObject
from capyard.api.machine import Machine
from capyard.engine.view import View
from capyard.hold import control_planes
from capyard.kube import kubeconfig, pki
from capyard.kube.core import Secret
from capyard.kube.objects import Key, dig
from capyard.ownership import indexes


class Expiry(NamedTuple):
    at: datetime
    kind: str
    name: str
    purpose: str


def of_cluster(view: View, cluster: Cluster) -> list[Expiry]:
    """Those of its Secrets and of its control-plane Machines, in no particular order."""
    found = list(view.derive(_of_secrets, cluster.key, _needed(view, cluster)))
    for machine in view.lookup(Machine, indexes.control_plane_by_cluster, cluster.key):
        if at := machine.status.certificates_expiry_date:
            found.append(Expiry(at, machine.kind, machine.name, "machine"))
    return found


def _needed(view: View, cluster: Cluster) -> tuple[str, ...]:
    """The purposes of the Secrets that the control plane reads, and which are watched even without a label."""
    if not (control_planes.is_kubeadm(cluster) and cluster.spec.control_plane_ref):
        return ()
    found = view.resolve(cluster.namespace, cluster.spec.control_plane_ref)
    path = ("spec", "kubeadmConfigSpec", "clusterConfiguration", "etcd", "external")
    has_external_etcd = isinstance(found, ProviderObject) and dig(found.obj, *path)
    return tuple(each for each in expiry.PURPOSES if each != keys.ETCD_CLIENT or has_external_etcd)


def _of_secrets(view: View, cluster: Key, needed: tuple[str, ...]) -> tuple[Expiry, ...]:
    found = []
    for purpose in expiry.PURPOSES:
        key = Key(cluster.namespace, keys.named_after(cluster.name, purpose))
        secret = view.named(Secret, key) if purpose in needed else view.get(Secret, key)
        with suppress(pki.PkiError, kubeconfig.KubeconfigError):
            if secret and (at := expiry.soonest(secret, purpose)):
                found.append(Expiry(at, secret.kind, secret.name, purpose))
    return tuple(found)
