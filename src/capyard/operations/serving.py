"""Serving an endpoint's webhooks for as long as a process runs, under a certificate that is renewed in time."""

import asyncio
import logging
import socket
from collections.abc import Mapping

from msgspec.structs import replace

from capyard.kube import pki
from capyard.kube.admission import Handler
from capyard.kube.api import Api
from capyard.kube.webhook import serve_webhooks
from capyard.operations import renewal, webhooks
from capyard.operations.webhooks import Endpoint

log = logging.getLogger(__name__)


async def start(
    api: Api,
    endpoint: Endpoint,
    listener: socket.socket,
    handlers: Mapping[str, Handler],
    client_ca: bytes | None,
    tasks: asyncio.TaskGroup,
) -> Endpoint:
    """Returns the endpoint as it is stored. Callers queue on the listener, so it can be registered at once."""
    endpoint = await webhooks.publish(api, endpoint)
    tasks.create_task(_serve(api, endpoint, listener, handlers, client_ca))
    log.info("Serving webhooks at %s", endpoint.url)
    return endpoint


async def _serve(
    api: Api, endpoint: Endpoint, listener: socket.socket, handlers: Mapping[str, Handler], client_ca: bytes | None
) -> None:
    with listener:
        while True:
            assert endpoint.serving
            tls = pki.server_context(endpoint.serving, client_ca, require_client=False)
            # On a copy of the socket, so that callers queue and are not refused while the certificate is changed.
            async with serve_webhooks(handlers, listener.dup(), tls):
                while not renewal.is_due(endpoint.serving.cert):
                    await asyncio.sleep(renewal.CHECK_SECONDS)
                endpoint = await webhooks.publish(api, replace(endpoint, reached=True))
