"""Asks a provider that is written against the provider API for a host's logs.

The command calls the provider itself, with the user's rights. So no log passes through the management cluster.
"""

from datetime import datetime
from typing import Any

from capyard.errors import Failure
from capyard.kube import decoding
from capyard.kube.api import Query
from capyard.kube.client import Client
from capyard.kube.core import Secret
from capyard.kube.objects import Key, Resource
from capyard.providers import kinds, registry
from capyard.providers.api import Logs, Provider, Server, ServerProvider
from capyard.providers.contract.driver import Naming
from capyard.providers.contract.servers import assignments
from capyard.query import lookup


async def read(client: Client, machine: Resource, since: datetime | None) -> Logs | None:
    """None if the provider is of another sort, or keeps no logs. Raises Failure if it has none of this host."""
    address = lookup.reference(machine, "spec", "infrastructureRef")
    known = {kinds.models_of(each).machine.KIND.group_kind: each for each in registry.installed().values()}
    if address is None or address[0] not in known:
        return None
    naming = Naming(known[address[0]]())
    provider, model = naming.provider, naming.models.machine
    provider_id = decoding.stored(await client.get(model.KIND, address[1]), model).spec.provider_id
    if (host := naming.parse(provider_id)) is None:
        raise Failure("It has no host yet.")
    if isinstance(provider, ServerProvider):
        return await provider.logs(await _server(client, naming, machine.namespace, provider_id), provider_id, since)
    return await provider.logs(*host, since) if isinstance(provider, Provider) else None


async def _server(client: Client, naming: Naming, namespace: str, provider_id: str) -> Server[Any]:
    model = naming.models.server
    assert model, "a server provider has servers"
    if reason := naming.provider.unusable():
        raise Failure(f"The {naming.provider.prefix} provider cannot run here: {reason}")
    servers = (await client.list(Query(model.KIND, namespace))).decode(model)
    server = next((each for each in servers if (namespace, provider_id) in assignments.by_claim(each)), None)
    if server is None:
        raise Failure(f"No {model.KIND.kind} is claimed for it.")
    secret = decoding.stored(await client.get(Secret.KIND, Key(namespace, server.spec.secret_name)), Secret)
    return Server(server.spec, secret.data)
