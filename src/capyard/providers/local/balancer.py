"""The control-plane endpoint: spreads TCP connections over a site's API servers that are ready."""

import asyncio
import contextlib
import itertools
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NoReturn

from capyard.providers.api import Endpoint
from capyard.providers.local.addresses import API_PORT
from capyard.providers.local.guest.kubeadm import API_PORT_FILE
from capyard.providers.local.state import SiteFolder

_CHECK_SECONDS = 1
_CHECK_TIMEOUT = 3
_CONNECT_TIMEOUT = 1
_REFUSALS = 2

# A check sends no credentials and believes nothing but a status code.
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE


@dataclass(eq=False)
class _Backend:
    endpoint: Endpoint
    ready: bool = False
    has_been_ready: bool = False
    connections: set[asyncio.StreamWriter] = field(default_factory=set)

    def hang_up(self) -> None:
        for connection in self.connections:
            connection.transport.abort()


class Balancer:
    def __init__(self, site: SiteFolder) -> None:
        self._site = site
        self._backends: dict[Endpoint, _Backend] = {}
        self._turns = itertools.count()

    async def serve(self, sockets: Iterable[socket.socket]) -> NoReturn:
        async with contextlib.AsyncExitStack() as servers, asyncio.TaskGroup() as tasks:
            for listener in sockets:
                servers.callback((await asyncio.start_server(self._relay, sock=listener)).close)
            checks: dict[Endpoint, asyncio.Task[None]] = {}
            while True:
                wanted = self._api_servers()
                for endpoint in wanted - checks.keys():
                    self._backends[endpoint] = _Backend(endpoint)
                    checks[endpoint] = tasks.create_task(self._check(self._backends[endpoint]))
                for endpoint in checks.keys() - wanted:
                    checks.pop(endpoint).cancel()
                    # A dead machine sends no reset, so its clients would wait for their own time-outs.
                    self._backends.pop(endpoint).hang_up()
                await asyncio.sleep(_CHECK_SECONDS)

    def _api_servers(self) -> set[Endpoint]:
        network = self._site.get().network
        found = set()
        for folder, machine in self._site.machines().items():
            if machine.control_plane and machine.running:
                port = API_PORT
                with contextlib.suppress(FileNotFoundError, ValueError):
                    port = int((folder.report / API_PORT_FILE.name).read_text())
                found.add(Endpoint(network.address(machine.number), port))
        return found

    async def _check(self, backend: _Backend) -> None:
        refusals = 0
        while True:
            answer = await _is_ready(backend.endpoint)
            backend.ready = bool(answer)
            backend.has_been_ready |= backend.ready
            # One whose etcd member was removed stays up and holds its clients. Mere slowness is no reason to cut them.
            refusals = refusals + 1 if answer is False else 0
            if refusals >= _REFUSALS and any(other.ready for other in self._backends.values()):
                backend.hang_up()
            await asyncio.sleep(_CHECK_SECONDS)

    def _candidates(self) -> list[_Backend]:
        """The ready ones in turn. Then the others, since one that is slow to say so is better than none."""
        ready = [backend for backend in self._backends.values() if backend.ready]
        others = [backend for backend in self._backends.values() if not backend.ready]
        turn = next(self._turns) % max(len(ready), 1)
        return ready[turn:] + ready[:turn] + sorted(others, key=lambda backend: not backend.has_been_ready)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            for backend in self._candidates():
                try:
                    async with asyncio.timeout(_CONNECT_TIMEOUT):
                        far_reader, far = await asyncio.open_connection(backend.endpoint.host, backend.endpoint.port)
                except OSError:
                    continue
                backend.connections.add(far)
                await asyncio.gather(_copy(reader, far), _copy(far_reader, writer))
                backend.connections.discard(far)
                return


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while (data := await reader.read(1 << 16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()


async def _is_ready(endpoint: Endpoint) -> bool | None:
    """None if it gave no answer."""
    try:
        async with asyncio.timeout(_CHECK_TIMEOUT):
            reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port, ssl=_UNVERIFIED)
            with contextlib.closing(writer):
                writer.write(b"GET /readyz HTTP/1.0\r\n\r\n")
                status = (await reader.readline()).split()[1:2]
    except OSError:
        return None
    return status in ([b"200"], [b"401"])  # With anonymous requests turned off, 401 is all that can be learnt.
