"""Finds certificates that have expired or soon will. For a backup too, what counts is today."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.expiry import PURPOSES, soonest
from capyard.api.machine import Machine, certificates_expiry
from capyard.doctor import references
from capyard.doctor.findings import Code, Finding
from capyard.doctor.inventory import Inventory
from capyard.kube import kubeconfig, pki
from capyard.kube.core import Secret
from capyard.kube.objects import dig
from capyard.ownership import indexes
from capyard.ownership.links import Ref, cluster_secret, ref_of
from capyard.query import certificates

_ROTATE = "Rotate the CA on the hosts, as kubeadm's manual describes, and put the new one in this Secret."
_CURES = {
    keys.ETCD_CLIENT: "Have your etcd's CA issue another, put it in this Secret, and roll the control plane.",
    keys.KUBECONFIG: "Unpause the Cluster to have it renewed. Failing that, delete a generated one, or replace yours.",
}
_ROLL = "Replace the Machine, as with the control plane's spec.rollout.after. spec.rollout.before does so in good time."


def check(inventory: Inventory, now: datetime) -> Iterator[Finding]:
    for cluster in inventory.all(Cluster):
        if cluster.deleting:
            continue
        for purpose in PURPOSES:
            if (ref := cluster_secret(cluster.key, purpose)) in inventory.saved:
                yield from _of_secret(inventory, cluster, purpose, ref, now)
        for machine in inventory.lookup(Machine, indexes.control_plane_by_cluster, cluster.key):
            if not machine.deleting:
                yield from _judge(ref_of(machine), _expiry_of(inventory, machine), now, _ROLL)


def _of_secret(inventory: Inventory, cluster: Cluster, purpose: str, ref: Ref, now: datetime) -> Iterator[Finding]:
    try:
        expires = soonest(msgspec.json.decode(inventory.saved[ref].raw, type=Secret), purpose)
    except (pki.PkiError, kubeconfig.KubeconfigError, msgspec.ValidationError):
        # Other control planes fill these Secrets as they like, and a kubeconfig may need a plugin.
        if purpose != keys.KUBECONFIG and references.has_our_keys(inventory, cluster):
            yield Finding(Code.CERTIFICATE_UNREADABLE, ref, "Its tls.crt holds no certificate in PEM.", "Restore it.")
    else:
        yield from _judge(ref, expires, now, _CURES.get(purpose, _ROTATE))


def _expiry_of(inventory: Inventory, machine: Machine) -> datetime | None:
    """When a Machine's certificates expire. A restore drops the status, but keeps the annotation that it came from."""
    saved = inventory.saved[ref_of(machine)]
    annotated = (each.head.annotations for each in (saved, *inventory.object_graph.targets(saved)))
    reported = str(dig(inventory.status(saved.ref), "certificatesExpiryDate"))
    return certificates_expiry(*annotated, {keys.CERTIFICATES_EXPIRY: reported})


def _judge(subject: Ref, expires: datetime | None, now: datetime, cure: str) -> Iterator[Finding]:
    if expires and expires <= now:
        yield Finding(Code.CERTIFICATE_EXPIRED, subject, f"Its certificate expired on {expires:%Y-%m-%d}.", cure)
    elif expires and expires - now < certificates.SOON:
        yield Finding(Code.CERTIFICATE_EXPIRING, subject, f"Its certificate expires on {expires:%Y-%m-%d}.", cure)
