"""Objects and Secrets that a cluster needs and that are not there."""

from collections import defaultdict
from collections.abc import Iterator

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.controllers.common import identity
from capyard.kube.objects import dig, spelled
from capyard.operations.doctor import motion
from capyard.operations.doctor.findings import Code, Edge, Finding, Flaw
from capyard.operations.doctor.records import KUBEADM_CONFIG, Records, short
from capyard.operations.snapshots.links import SECRET, Link, Ref, cluster_secret, ref_of
from capyard.operations.snapshots.model import Saved
from capyard.ownership import indexes


def check(records: Records) -> Iterator[Finding]:
    secrets = defaultdict[Ref, list[tuple[Saved, Link]]](list)
    for holder, link in records.web.absent(records.snapshot.objects):
        if not _is_needed_by(records, holder) or not records.covers(link.target.kind):
            continue
        if link.target.kind == SECRET:
            secrets[link.target].append((holder, link))
        else:
            message = f"{spelled(link.path)} names {_named(link.target, holder)}, which {records.absence}."
            cure = "Restore or create the missing object, or correct the reference."
            yield Finding(
                Code.DANGLING, holder.ref, message, cure, edges=(Edge(holder.ref, link.target, Flaw.MISSING),)
            )
    for secret, uses in secrets.items():
        yield _missing_secret(records, secret, uses)
    for cluster in records.all(Cluster):
        yield from _missing_cluster_secrets(records, cluster)


def has_our_keys(records: Records, cluster: Cluster) -> bool:
    return identity.has_our_keys(cluster, records.lookup(Machine, indexes.control_plane_by_cluster, cluster.key))


def _named(target: Ref, holder: Saved) -> str:
    return f"{target.kind.kind} {target.key.name}" if target.key.namespace == holder.head.namespace else str(target)


def _is_needed_by(records: Records, holder: Saved) -> bool:
    """Whether anything will follow this object's references again."""
    obj, users = records.at(holder.ref), records.users.get(holder.ref, ())
    if records.is_going(holder.ref) or any(owner.head.deleting for owner in records.web.owners(holder)):
        return False
    if isinstance(obj, MachineSet):  # People, and topologies, delete the templates of a deployment's old sets.
        return keys.DEPLOYMENT_NAME not in obj.labels
    if obj.kind.endswith("Template"):  # A ClusterClass patches the names in its own.
        return any(user.ref.kind != ClusterClass.KIND.group_kind and _is_user(records, user) for user in users)
    if holder.ref.kind == KUBEADM_CONFIG:
        return any(not dig(records.at(user.ref), "spec", "bootstrap", "dataSecretName") for user in users)
    # Other programs read one kind after another, and may have passed its parts before they were made.
    return records.snapshot.writer in ("server", "capyard") or not motion.is_being_made(records, obj)


def _is_user(records: Records, user: Saved) -> bool:
    return not user.head.kind.endswith("Template") and _is_needed_by(records, user)


def _missing_secret(records: Records, secret: Ref, uses: list[tuple[Saved, Link]]) -> Finding:
    (first, link), others = uses[0], list(dict.fromkeys(short(holder.head) for holder, _ in uses))[1:]
    also = f" So does {others[0]}." if len(others) == 1 else f" So do {len(others)} more objects." if others else ""
    message = f"It {records.absence}, and {short(first.head)} names it in {spelled(link.path)}.{also}"
    cure = "Restore or create the Secret, or correct the reference."
    if records.snapshot.writer == "clusterctl":
        cure = "clusterctl saves such a Secret only if it is labelled clusterctl.cluster.x-k8s.io/move. Back up again."
    edges = tuple(Edge(holder.ref, secret, Flaw.MISSING) for holder, _ in uses)
    return Finding(Code.SECRET_MISSING, secret, message, cure, edges=edges, about=first.ref)


def _missing_cluster_secrets(records: Records, cluster: Cluster) -> Iterator[Finding]:
    for purpose in (*keys.KEY_SECRETS, keys.KUBECONFIG):
        secret = cluster_secret(cluster.key, purpose)
        if secret in records.saved or cluster.deleting or not _relies_on(records, cluster, purpose):
            continue
        if not records.covers(SECRET):
            return
        cure = "Restore it from a backup, or from /etc/kubernetes/pki on a control-plane host. Until then, pause."
        if purpose == keys.KUBECONFIG:
            cure = "Restore it, or unpause the Cluster: with the CA, the control plane's controller makes another."
        message = f"It {records.absence}, and Cluster {cluster.name} has run with it."
        edge = Edge(ref_of(cluster), secret, Flaw.MISSING)
        yield Finding(Code.KEYS_MISSING, secret, message, cure, edges=(edge,), about=edge.owner)


def _relies_on(records: Records, cluster: Cluster, purpose: str) -> bool:
    machines = records.lookup(Machine, indexes.by_cluster, cluster.key)
    has_hosts = any(machine.spec.provider_id for machine in machines)
    if purpose != keys.KUBECONFIG:
        return has_hosts and has_our_keys(records, cluster)
    return (has_hosts and identity.has_kubeadm_control_plane(cluster)) or any(
        dig(records.status(ref_of(machine)), "nodeRef") for machine in machines
    )
