"""When each certificate of a fleet expires. `Expiry` is what `get certificates -o json` prints."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

import msgspec

from capyard.api import keys
from capyard.api.expiry import PURPOSES, soonest
from capyard.api.machine import Machine
from capyard.kube import kubeconfig, pki
from capyard.kube.api import NotFound, Query
from capyard.kube.client import Client
from capyard.kube.core import Secret
from capyard.kube.objects import Key, Resource, dig
from capyard.query import lookup
from capyard.query.catalog import each

SOON = timedelta(days=30)


class Expiry(msgspec.Struct, frozen=True, order=True, rename="camel"):
    expires: datetime
    namespace: str
    cluster: str
    kind: str
    name: str
    purpose: str


class Certificates(msgspec.Struct, frozen=True):
    """The certificates that were found, and a message for each that could not be read."""

    expiries: list[Expiry]
    """Soonest first."""
    unreadable: list[str]


async def read(client: Client, namespace: str) -> Certificates:
    """Reads the certificates of one namespace's clusters. An empty namespace means all of them."""
    clusters = await lookup.clusters(client, namespace)
    machines = await lookup.listed(client, Query(Machine.KIND, namespace, keys.CONTROL_PLANE))
    found = await of_secrets(client, clusters)
    return Certificates(sorted([*_of_machines(machines), *found.expiries]), found.unreadable)


async def of_secrets(client: Client, clusters: Iterable[Resource]) -> Certificates:
    """Reads the certificates in these Clusters' Secrets."""
    # By name: a user's own CA may have no label, and a list would fetch every bootstrap Secret too.
    wanted = [(cluster, purpose) for cluster in clusters for purpose in PURPOSES]
    secrets = await each(wanted, lambda pair: _secret(client, *pair))
    expiries, unreadable = [], []
    for (cluster, purpose), secret in zip(wanted, secrets, strict=True):
        try:
            if secret and (expires := soonest(secret, purpose)):
                expiries.append(Expiry(expires, cluster.namespace, cluster.name, "Secret", secret.name, purpose))
        except (pki.PkiError, kubeconfig.KubeconfigError) as error:
            unreadable.append(f"cannot read {secret}: {error}")
    return Certificates(sorted(expiries), unreadable)


async def _secret(client: Client, cluster: Resource, purpose: str) -> Secret | None:
    key = Key(cluster.namespace, keys.named_after(cluster.name, purpose))
    try:
        return msgspec.json.decode(await client.get(Secret.KIND, key), type=Secret)
    except NotFound:
        return None


def _of_machines(machines: Iterable[Resource]) -> Iterator[Expiry]:
    for machine in machines:
        if date := dig(machine, "status", "certificatesExpiryDate"):
            cluster = dig(machine, "spec", "clusterName")
            yield Expiry(datetime.fromisoformat(date), machine.namespace, cluster, "Machine", machine.name, "machine")
