"""Finds objects and Secrets that a cluster needs and that are not there."""

from collections import defaultdict
from collections.abc import Iterator

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.doctor import in_progress
from capyard.doctor.findings import Code, Edge, Finding, Flaw
from capyard.doctor.inventory import KUBEADM_CONFIG, Inventory, kind_and_name
from capyard.hold import control_planes
from capyard.kube.objects import dig, spelled
from capyard.ownership import indexes
from capyard.ownership.links import SECRET, Link, Ref, cluster_secret, ref_of
from capyard.snapshot import cluster_keys
from capyard.snapshot.extensions import EXTENSION
from capyard.snapshot.model import Saved


def check(inventory: Inventory) -> Iterator[Finding]:
    secrets = defaultdict[Ref, list[tuple[Saved, Link]]](list)
    for holder, link in inventory.object_graph.absent(inventory.snapshot.objects):
        if (
            link.target.kind == EXTENSION
            or not _is_needed_by(inventory, holder)
            or not inventory.covers(link.target.kind)
        ):
            continue
        if link.target.kind == SECRET:
            secrets[link.target].append((holder, link))
        else:
            message = f"{spelled(link.path)} names {_named(link.target, holder)}, which {inventory.absence}."
            cure = "Restore or create the missing object, or correct the reference."
            yield Finding(
                Code.DANGLING, holder.ref, message, cure, edges=(Edge(holder.ref, link.target, Flaw.MISSING),)
            )
    for secret, uses in secrets.items():
        yield _missing_secret(inventory, secret, uses)
    for cluster in inventory.all(Cluster):
        yield from _missing_cluster_secrets(inventory, cluster)


def has_our_keys(inventory: Inventory, cluster: Cluster) -> bool:
    """Whether the cluster's keys are kubeadm's, which our controllers generate."""
    return control_planes.has_our_keys(
        cluster, inventory.lookup(Machine, indexes.control_plane_by_cluster, cluster.key)
    )


def _named(target: Ref, holder: Saved) -> str:
    return f"{target.kind.kind} {target.key.name}" if target.key.namespace == holder.head.namespace else str(target)


def _is_needed_by(inventory: Inventory, holder: Saved) -> bool:
    """Whether anything will follow this object's references again."""
    obj, users = inventory.at(holder.ref), inventory.users.get(holder.ref, ())
    if inventory.is_being_deleted(holder.ref) or any(
        owner.head.deleting for owner in inventory.object_graph.owners(holder)
    ):
        return False
    if isinstance(obj, MachineSet):  # People, and topologies, delete the templates of a deployment's old sets.
        return keys.DEPLOYMENT_NAME not in obj.labels
    if obj.kind.endswith("Template"):  # A ClusterClass patches the names in its own.
        return any(user.ref.kind != ClusterClass.KIND.group_kind and _is_user(inventory, user) for user in users)
    if holder.ref.kind == KUBEADM_CONFIG:
        return any(not dig(inventory.at(user.ref), "spec", "bootstrap", "dataSecretName") for user in users)
    # Other programs read one kind after another, and may have passed its parts before they were made.
    return inventory.snapshot.writer in ("server", "capyard") or not in_progress.is_being_made(inventory, obj)


def _is_user(inventory: Inventory, user: Saved) -> bool:
    return not user.head.kind.endswith("Template") and _is_needed_by(inventory, user)


def _missing_secret(inventory: Inventory, secret: Ref, uses: list[tuple[Saved, Link]]) -> Finding:
    (first, link), others = uses[0], list(dict.fromkeys(kind_and_name(holder.head) for holder, _ in uses))[1:]
    also = f" So does {others[0]}." if len(others) == 1 else f" So do {len(others)} more objects." if others else ""
    message = f"It {inventory.absence}, and {kind_and_name(first.head)} names it in {spelled(link.path)}.{also}"
    cure = "Restore or create the Secret, or correct the reference."
    if inventory.snapshot.writer == "clusterctl":
        cure = "clusterctl saves such a Secret only if it is labelled clusterctl.cluster.x-k8s.io/move. Back up again."
    edges = tuple(Edge(holder.ref, secret, Flaw.MISSING) for holder, _ in uses)
    return Finding(Code.SECRET_MISSING, secret, message, cure, edges=edges, about=first.ref)


def _missing_cluster_secrets(inventory: Inventory, cluster: Cluster) -> Iterator[Finding]:
    for secret, cure in () if cluster.deleting else _relied_on(inventory, cluster):
        if secret not in inventory.saved and inventory.covers(SECRET):
            message = f"It {inventory.absence}, and Cluster {cluster.name} has run with it."
            edge = Edge(ref_of(cluster), secret, Flaw.MISSING)
            yield Finding(Code.KEYS_MISSING, secret, message, cure, edges=(edge,), about=edge.owner)


def _relied_on(inventory: Inventory, cluster: Cluster) -> Iterator[tuple[Ref, str]]:
    """The Secrets that a cluster has run with, each with what to do if it is missing."""
    saved, machines = inventory.saved[ref_of(cluster)], inventory.object_graph.machines.get(cluster.key, [])
    if cluster_keys.has_run(saved, machines):
        place = "/etc/kubernetes/pki on " if has_our_keys(inventory, cluster) else ""
        cure = f"Restore it from a backup, or from {place}a control-plane host. Until then, pause."
        yield from ((secret, cure) for secret in inventory.object_graph.key_secrets(saved))
    has_hosts = any(dig(inventory.at(machine.ref), "spec", "providerID") for machine in machines)
    if (has_hosts and control_planes.is_kubeadm(cluster)) or any(
        dig(inventory.status(machine.ref), "nodeRef") for machine in machines
    ):
        cure = "Restore it, or unpause the Cluster: with the CA, the control plane's controller makes another."
        yield cluster_secret(cluster.key, keys.KUBECONFIG), cure
