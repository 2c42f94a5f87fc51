"""Connects the API server to Services, although no Pods run.

The API server opens every connection to a Service through a proxy, which is its "cluster" egress. So webhooks and
conversions keep their `service` as their provider wrote it. Some providers check that, and undo any change.
"""

import asyncio
import ipaddress
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import msgspec

from capyard.files import write_private
from capyard.plane import health
from capyard.plane.home import HOST, Home

ADDRESSES = ipaddress.ip_network("10.96.0.0/24")
"""Only ever written into Service objects. Nothing is sent to them."""

Routes = dict[tuple[str, int], int]
"""The loopback port for each cluster IP and port."""

_NAME = "services"
_REFUSAL = b"HTTP/1.1 503 nothing serves this Service now; see `capyard status`\r\n\r\n"


@asynccontextmanager
async def proxy(home: Home, routes: Routes) -> AsyncIterator[None]:
    """Serves the proxy, and writes the settings that lead the API server to it. `routes` may change meanwhile."""
    transport = {
        "uds": {"udsName": f"{_NAME}.sock"}
    }  # In the API server's working folder: a full path may be too long.
    egress = {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": transport}}
    settings = {"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration"}
    write_private(home.egress_settings, msgspec.json.encode(settings | {"egressSelections": [egress]}))
    server = await asyncio.start_unix_server(partial(_connect, routes), sock=health.listen(home, _NAME))
    try:
        yield
    finally:
        server.close()


def without_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """The variable that keeps the API server's calls to Services away from the user's `$HTTPS_PROXY`."""
    exempt = environment.get("NO_PROXY") or environment.get("no_proxy")
    return {"NO_PROXY": f"{exempt},.svc" if exempt else ".svc"}


async def _connect(routes: Routes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        target = urlsplit("//" + (await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        answers, requests = await asyncio.open_connection(
            *_destination(routes, target.hostname or "", target.port or 0)
        )
    except (OSError, EOFError, LookupError, ValueError):
        writer.write(_REFUSAL)
        writer.close()
        return
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


def _destination(routes: Routes, host: str, port: int) -> tuple[str, int]:
    """Raises KeyError for a cluster IP that nothing serves. Any other host is that of an ExternalName Service."""
    with suppress(ValueError):
        if ipaddress.ip_address(host) in ADDRESSES:
            return HOST, routes[host, port]
    return host, port


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await source.read(1 << 16)) and not sink.is_closing():
            sink.write(data)
            await sink.drain()
    sink.close()
