"""Posts JSON to a server that an object names by URL or by Service, as the API server does to a webhook."""

import os
import ssl
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Protocol

import aiohttp
import msgspec
from yarl import URL

from capyard.kube import decoding, deep_json, network, pki, proxies
from capyard.kube.api import Api, ApiError, NotFound, Unreachable
from capyard.kube.core import Service
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import Key

LOOPBACK_PORTS = "capyard.dev/loopback-ports"
IDENTITY_VARIABLE = "CAPYARD_EXTENSION_CLIENT"
"""With `_CERT` and `_KEY`, the variables that name the files of a client certificate."""

_LARGEST_RESPONSE = 20 << 20
_QUOTED = 200
_Port = Annotated[int, msgspec.Meta(gt=0, lt=2**16)]


@dataclass(frozen=True, slots=True)
class Server:
    """An https address, and the authorities to trust there. With none, the system's are trusted."""

    url: str = field(repr=False)
    ca: bytes = field(default=b"", repr=False)
    service: Key | None = None
    """The Service that the URL names, if it does."""

    def __str__(self) -> str:
        """Leaves out any password or token that the URL holds."""
        return str(URL(self.url).origin())


class Transport(Protocol):
    async def post(self, server: Server, path: str, body: bytes, seconds: int) -> bytes:
        """The body of the response. Raises Unreachable unless one with the status 200 arrives in time."""


@dataclass(frozen=True)
class Client:
    """The real transport. It follows no redirect. Calls are rare, so it keeps no connection open."""

    identity: tuple[Path, Path] | None = None
    """The files of a client certificate and its key. They are read for each call, so a renewal needs no restart."""
    local_plane: Api | None = None
    """An API server on this computer. Its Services have no addresses, but may name ports on loopback."""
    proxy: Api | None = None
    """An API server through which to reach any other Service, for a program outside its cluster."""

    @classmethod
    def beside(cls, api: Api, config: Config, identity: tuple[Path, Path] | None = None) -> "Client":
        """The transport of a program that works on this API server."""
        return cls(identity, api if proxies.is_loopback(URL(config.server).host or "") else None)

    async def post(self, server: Server, path: str, body: bytes, seconds: int) -> bytes:
        base = URL(server.url)
        url = base.with_path(base.path.rstrip("/") + path).with_query(base.query).update_query(timeout=f"{seconds}s")
        if server.service and (port := await self._loopback_port(server.service, base.port)):
            url = url.with_host("127.0.0.1").with_port(port)
        elif server.service and self.proxy:
            return await _through(self.proxy, server.service, url, body, seconds)
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(seconds)) as session,
                session.post(
                    url,
                    data=body,
                    headers={"Content-Type": "application/json"},
                    ssl=self._context(server),
                    server_hostname=base.raw_host,
                    proxy=proxies.from_environment(url),
                    allow_redirects=False,
                ) as response,
            ):
                content = await _read(server, response)
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise network.unreachable(str(server), error, "the caBundle") from None
        if response.status != 200:
            text = content[:_QUOTED].decode(errors="replace").strip()
            raise Unreachable(f"{server} answered with the status {response.status}: {text!r}")
        return content

    def _context(self, server: Server) -> ssl.SSLContext:
        try:
            identity = self.identity and pki.KeyPair(*(each.read_bytes() for each in self.identity))
            return _context(server.ca, identity)
        except (OSError, pki.PkiError) as error:
            raise Unreachable(f"cannot set up TLS for {server}: {error}") from None

    async def _loopback_port(self, key: Key, port: int | None) -> int | None:
        if self.local_plane is None:
            return None
        try:
            service = decoding.stored(await self.local_plane.get(Service.KIND, key), Service)
            ports = msgspec.json.decode(service.annotations.get(LOOPBACK_PORTS, "{}"), type=dict[int, _Port])
        except NotFound:
            raise Unreachable(f"the Service {key} does not exist") from None
        except msgspec.DecodeError as error:
            raise Unreachable(f"cannot read the annotation {LOOPBACK_PORTS} of the Service {key}: {error}") from None
        return ports.get(port or 0)


def identity_from_environment() -> tuple[Path, Path] | None:
    cert, key = (os.environ.get(f"{IDENTITY_VARIABLE}_{part}") for part in ("CERT", "KEY"))
    return (Path(cert), Path(key)) if cert and key else None


async def _through(api: Api, service: Key, url: URL, body: bytes, seconds: int) -> bytes:
    path = f"/api/v1/namespaces/{service.namespace}/services/https:{service.name}:{url.port}/proxy{url.raw_path}"
    try:
        return await api.request("POST", path, deep_json.decode(body), timeout=seconds)
    except ApiError as error:
        raise Unreachable(f"cannot reach the Service {service} through the API server: {error}") from None


@lru_cache(maxsize=64)
def _context(ca: bytes, identity: pki.KeyPair | None) -> ssl.SSLContext:
    return pki.client_context(ca, identity)


async def _read(server: Server, response: aiohttp.ClientResponse) -> bytes:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > _LARGEST_RESPONSE:
            raise Unreachable(f"{server} answered with more than {_LARGEST_RESPONSE >> 20} MiB")
    return bytes(content)
