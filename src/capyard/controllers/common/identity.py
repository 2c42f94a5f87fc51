"""Whether a Cluster is new, is running under our care, or has arrived from somewhere else and must be held.

The evidence is the stamp: the annotation `capyard.dev/seen-<UID>`, whose value is the Cluster's name and, once the
control plane is initialised, a hash of its CA. A restore changes the UID, so it leaves a Cluster with no stamp of its
own. The UID is in the key so that applying an old export cannot overwrite the current stamp.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from capyard.api import contract, keys
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.cluster import Cluster
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.machine import Machine
from capyard.controllers.common import claims, evidence
from capyard.controllers.common.claims import Claim
from capyard.engine.knowledge import Unknown
from capyard.engine.view import View
from capyard.kube import pki
from capyard.kube.objects import Key, Resource
from capyard.ownership import custody, indexes, table, teardown
from capyard.ownership.custody import State

NO_CA = "external"
"""Stands for the hash where the control plane keeps its CA to itself, as managed ones do."""

REPLACED, ALREADY_RUNNING = "Replaced", "AlreadyRunning"


class Stamp(NamedTuple):
    name: str
    ca_hash: str = ""

    def __str__(self) -> str:
        return f"{self.name}/{self.ca_hash}" if self.ca_hash else self.name


class Hold(NamedTuple):
    reason: str
    message: str
    foreign: bool = False
    """Whether the cluster is not this plane's until it has been taken over."""
    only: frozenset[tuple[str, str]] = frozenset()
    """The kind and name of each parent that is held, where the rest of the cluster is not."""


def stamp_key(cluster: Cluster) -> str:
    return keys.STAMP + cluster.metadata.uid


def stamps(cluster: Cluster) -> dict[str, Stamp]:
    found = ((key, value) for key, value in cluster.annotations.items() if key.startswith(keys.STAMP))
    return {key: Stamp(*value.split("/", 1)) for key, value in found}


def own_stamp(cluster: Cluster) -> Stamp | None:
    return stamps(cluster).get(stamp_key(cluster))


def is_stamped_as_run(cluster: Cluster) -> bool:
    """By any plane. A stamp with another name came along with a copied manifest."""
    return any(stamp.name == cluster.name and stamp.ca_hash for stamp in stamps(cluster).values())


def has_run(cluster: Cluster) -> bool:
    """Whether the control plane has ever been initialised. If so, no CA is generated and no `kubeadm init` is run."""
    if custody.starts_anew(cluster):
        return False
    stamp = own_stamp(cluster)
    return bool(stamp and stamp.ca_hash) or bool(cluster.status.initialization.control_plane_initialized)


def is_new(view: View, cluster: Cluster) -> bool:
    """Whether a Cluster with no stamp of its own shows no sign of having run anywhere."""
    if _has_hosts(view, cluster):
        return False
    if stamps(cluster):
        return not is_stamped_as_run(cluster)
    return table.FINALIZERS[Cluster] not in cluster.metadata.finalizers


def _has_hosts(view: View, cluster: Cluster) -> bool:
    return any(machine.spec.provider_id for machine in view.in_cluster(Machine, cluster.key))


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


def has_our_keys(cluster: Cluster, control_plane_machines: Sequence[Machine]) -> bool:
    """Whether the cluster's keys are those that our controllers generate, rather than a foreign control plane's."""
    refs = (machine.spec.bootstrap.config_ref for machine in control_plane_machines)
    by_kubeadm = any(ref and ref.kind == KubeadmConfig.KIND.kind for ref in refs)
    return has_kubeadm_control_plane(cluster) or (cluster.spec.control_plane_ref is None and by_kubeadm)


def lacks_control_plane_machines(view: View, key: Key) -> bool:
    cluster = view.cluster(key)
    is_kubeadm = cluster is not None and has_kubeadm_control_plane(cluster)
    return is_kubeadm and not view.lookup(Machine, indexes.control_plane_by_cluster, key)


def hold(view: View, cluster: Key) -> Hold | None:
    """Why nothing may be created or destroyed anywhere in this cluster."""
    found = verdict(view, cluster)
    return None if found and found.only else found


def restraint(view: View, obj: Resource) -> str:
    """Why only repairs may be done for an object. A hold blocks no deletion, unless the hosts may be another's."""
    if not contract.cluster_name(obj) or (found := verdict(view, indexes.cluster_key(obj))) is None:
        return ""
    if obj.deleting:
        return keeps_hosts(view, indexes.cluster_key(obj))
    return found.message if not found.only or (obj.kind, obj.name) in found.only else ""


def verdict(view: View, cluster: Key) -> Hold | None:
    return view.derive(_verdict, cluster)


def _verdict(view: View, key: Key) -> Hold | None:
    cluster = view.cluster(key)
    if cluster is None:
        return Hold("NoCluster", f"Cluster {key.name} does not exist")
    if custody.starts_anew(cluster):
        return None
    if (foreign := _not_taken_over(view, cluster)) or cluster.deleting:
        return foreign
    stamp = own_stamp(cluster)
    if stamp is None or not stamp.ca_hash:
        return _before_it_has_run(view, cluster)
    secret = keys.named_after(key.name, keys.CLUSTER_CA)
    if stamp.ca_hash != NO_CA and (found := ca_hash(view, key)) != stamp.ca_hash:
        if found is None:
            return Hold("CAMissing", f"Cluster {key.name} is held because its Secret {secret} is missing")
        return Hold("CAChanged", f"Cluster {key.name} is held because its Secret {secret} holds another CA")
    if view.derive(lacks_control_plane_machines, key):
        return Hold("NoControlPlane", f"Cluster {key.name} is held because it has no control-plane Machine")
    return _for_unknown_nodes(view, key)


def _not_taken_over(view: View, cluster: Cluster) -> Hold | None:
    state, stamp, uid = custody.of(cluster).state, own_stamp(cluster), cluster.metadata.uid
    claim = claims.read(view, cluster.key) if stamp and stamp.ca_hash else None
    is_contested = isinstance(claim, Claim) and claim.manager not in ("", uid)
    if state == State.REPLACED or (is_contested and isinstance(claim, Claim) and uid in claim.former):
        return Hold(REPLACED, f"Cluster {cluster.name} is held because another plane has taken it over", foreign=True)
    if state == State.ANSWERED:
        return Hold("AnotherManager", f"Cluster {cluster.name} is held because another plane manages it", foreign=True)
    if state == State.RUNNING and not (stamp and stamp.ca_hash):
        return _already_running(cluster)
    if state or is_contested or (stamp is None and not is_new(view, cluster)):
        message = f"Cluster {cluster.name} has run before, and is held until all its parts are here"
        return Hold("Incomplete", message, foreign=True)
    return None


def _already_running(cluster: Cluster) -> Hold:
    message = f"Cluster {cluster.name} looks new, but is held because an API server has answered at its endpoint"
    return Hold(ALREADY_RUNNING, message, foreign=True)


def _before_it_has_run(view: View, cluster: Cluster) -> Hold | None:
    """Once a host has its data, whatever answers is of our making. But a backup from then may be restored years on."""
    machines = view.lookup(Machine, indexes.control_plane_by_cluster, cluster.key)
    if not has_our_keys(cluster, machines) or not evidence.answers_at_its_endpoint(view, cluster):
        return None
    has_started = any(machine.spec.bootstrap.data_secret_name or machine.spec.provider_id for machine in machines)
    return _for_unknown_nodes(view, cluster.key) if has_started else _already_running(cluster)


def _for_unknown_nodes(view: View, cluster: Key) -> Hold | None:
    if not (nodes := view.derive(evidence.ready_without_machine, cluster)):
        return None
    owners = sorted({node.owner for node in nodes})
    parents = {row.parent.KIND.kind: row.parent for row in table.MEMBERS}
    if all(kind in parents and view.spec_of(parents[kind], Key(cluster.namespace, name)) for kind, name in owners):
        who = f"{' and '.join(' '.join(owner) for owner in owners)} {'is' if len(owners) == 1 else 'are'}"
        return Hold("UnknownNodes", f"{who} held because there are Nodes with no Machine", only=frozenset(owners))
    return Hold("UnknownNodes", f"Cluster {cluster.name} is held because there are Nodes with no Machine")


def keeps_hosts(view: View, cluster: Key) -> str:
    """Why even a deletion that was asked for may destroy no host: cleaning up a drill must not destroy production."""
    return view.derive(_keeps_hosts, cluster)


def _keeps_hosts(view: View, key: Key) -> str:
    cluster, found = view.cluster(key), verdict(view, key)
    if cluster is None or found is None or not found.foreign:
        return ""
    way_out = f"To remove its objects from this plane, run `{teardown.keeping_hosts(key)}`"
    if found.reason == REPLACED or custody.is_anothers(cluster):
        return f"No host of Cluster {key.name} is destroyed, because another plane manages it. {way_out}"
    if _has_no_other_manager(view, cluster):
        return ""
    return f"No host of Cluster {key.name} is destroyed until it is known that no other plane manages it. {way_out}"


def _has_no_other_manager(view: View, cluster: Cluster) -> bool:
    state, asked = custody.of(cluster)
    if not isinstance(nodes := evidence.nodes_of(view, cluster.key), Unknown):
        is_put_back = any(node.name == asked and evidence.QUESTION in node.annotations for node in nodes)
        return state == State.SILENT and not is_put_back
    if state in (State.ASKED, State.SILENT):
        return state == State.SILENT
    # What cannot be asked is taken for dead, unless it is seen to run. Its infrastructure alone can take hosts along.
    # Only a Cluster that began here, as a new one, is known to have a hand on no more than its status shows.
    began_here = (stamp := own_stamp(cluster)) is not None and not stamp.ca_hash
    has_provisioned = _has_hosts(view, cluster) or cluster.status.initialization.infrastructure_provisioned
    return not ((has_provisioned or not began_here) and evidence.answers_at_its_endpoint(view, cluster))
