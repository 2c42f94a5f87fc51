"""Whether a Cluster is new, is running under our care, or has arrived from somewhere else and must be held.

The evidence is the stamp: the annotation `capyard.dev/seen-<UID>`, whose value is the Cluster's name and, once the
control plane is initialised, a hash of its CA. A restore changes the UID, so it leaves a Cluster with no stamp of its
own. The UID is in the key so that applying an old export cannot overwrite the current stamp.
"""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.machine import Machine
from capyard.engine.view import View
from capyard.kube import pki
from capyard.kube.objects import Key
from capyard.ownership import indexes, table

NO_CA = "external"
"""Stands for the hash where the control plane keeps its CA to itself, as managed ones do."""


class Stamp(NamedTuple):
    name: str
    ca_hash: str = ""

    def __str__(self) -> str:
        return f"{self.name}/{self.ca_hash}" if self.ca_hash else self.name


class Hold(NamedTuple):
    reason: str
    message: str


def stamp_key(cluster: Cluster) -> str:
    return keys.STAMP + cluster.metadata.uid


def stamps(cluster: Cluster) -> dict[str, Stamp]:
    found = ((key, value) for key, value in cluster.annotations.items() if key.startswith(keys.STAMP))
    return {key: Stamp(*value.split("/", 1)) for key, value in found}


def own_stamp(cluster: Cluster) -> Stamp | None:
    return stamps(cluster).get(stamp_key(cluster))


def has_run(cluster: Cluster) -> bool:
    """Whether the control plane has ever been initialised. If so, no CA is generated and no `kubeadm init` is run."""
    stamp = own_stamp(cluster)
    return bool(stamp and stamp.ca_hash) or bool(cluster.status.initialization.control_plane_initialized)


def is_new(view: View, cluster: Cluster) -> bool:
    """Whether a Cluster with no stamp of its own shows no sign of having run anywhere."""
    if any(machine.spec.provider_id for machine in view.in_cluster(Machine, cluster.key)):
        return False
    if earlier := stamps(cluster).values():
        return not any(stamp.name == cluster.name and stamp.ca_hash for stamp in earlier)
    return table.FINALIZERS[Cluster] not in cluster.metadata.finalizers


def ca_hash(view: View, cluster: Key) -> str | None:
    secret = view.cluster_secret(cluster, keys.CLUSTER_CA)
    return _hash(secret.data.get("tls.crt", b"")) if secret else None


@lru_cache(maxsize=4096)
def _hash(certificate: bytes) -> str:
    """Of the public key where there is one, so that renewing the certificate is no change of identity."""
    try:
        return pki.pin(certificate).removeprefix("sha256:")[:16]
    except pki.PkiError:
        return hashlib.sha256(certificate).hexdigest()[:16]


def has_kubeadm_control_plane(cluster: Cluster) -> bool:
    ref = cluster.spec.control_plane_ref
    return ref is not None and contract.group_kind(ref) == KubeadmControlPlane.KIND.group_kind


def lacks_control_plane_machines(view: View, cluster: Cluster) -> bool:
    return has_kubeadm_control_plane(cluster) and not view.lookup(
        Machine, indexes.control_plane_by_cluster, cluster.key
    )


def hold(view: View, cluster: Key) -> Hold | None:
    """Why nothing may be created or destroyed for this cluster."""
    return view.derive(_hold, cluster)


def _hold(view: View, key: Key) -> Hold | None:
    cluster = view.cluster(key)
    if cluster is None:
        return Hold("NoCluster", f"Cluster {key.name} does not exist")
    if cluster.deleting:
        return None
    stamp = own_stamp(cluster)
    if stamp is None:
        arrived = Hold("Incomplete", f"Cluster {key.name} has run before, and is held until all its parts are here")
        return None if is_new(view, cluster) else arrived
    if not stamp.ca_hash:
        return None
    secret = keys.named_after(key.name, keys.CLUSTER_CA)
    if stamp.ca_hash != NO_CA and (found := ca_hash(view, key)) != stamp.ca_hash:
        if found is None:
            return Hold("CAMissing", f"Cluster {key.name} is held because its Secret {secret} is missing")
        return Hold("CAChanged", f"Cluster {key.name} is held because its Secret {secret} holds another CA")
    if lacks_control_plane_machines(view, cluster):
        return Hold("NoControlPlane", f"Cluster {key.name} is held because it has no control-plane Machine")
    return None
