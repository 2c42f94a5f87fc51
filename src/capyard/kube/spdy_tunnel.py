"""Port-forward over plain SPDY, for a server that refuses a WebSocket, as upstream's in-memory clusters do.

aiohttp can upgrade a connection only to a WebSocket, so this writes its own request, and uses no proxy.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from yarl import URL

from capyard.kube.credentials import Credential
from capyard.kube.spdy import FIN, PING, RST_STREAM, SYN_REPLY, Codec, Frame

_ERRORS, _DATA = 1, 3
_CHUNK_BYTES = 32 * 1024
_HANDSHAKE_SECONDS = 10
_UPGRADE = (
    ("Connection", "Upgrade"),
    ("Upgrade", "SPDY/3.1"),
    ("X-Stream-Protocol-Version", "portforward.k8s.io"),
    ("Content-Length", "0"),
)


class Stream:
    """One forwarded connection, as a `tunnel.Stream`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int) -> None:
        self._reader, self._writer, self._codec = reader, writer, Codec()
        for stream, use in ((_ERRORS, "error"), (_DATA, "data")):
            headers = {"streamtype": use, "port": str(port), "requestid": "0"}
            writer.write(bytes(self._codec.syn_stream(stream, headers)))
        self._is_accepted = asyncio.Event()

    async def send(self, data: bytes) -> None:
        await self._is_accepted.wait()  # Go's server drops what comes before its reply.
        self._writer.write(bytes(Frame(_DATA, data)))
        await self._writer.drain()

    async def receive(self, far: socket.socket, error_text: bytearray) -> None:
        open_streams = {_ERRORS, _DATA}
        while open_streams and (data := await self._reader.read(_CHUNK_BYTES)):
            for frame in self._codec.receive(data):
                if frame.kind == _DATA:
                    await asyncio.get_running_loop().sock_sendall(far, frame.payload)
                elif frame.kind == _ERRORS:
                    error_text += frame.payload
                elif frame.kind == PING:
                    self._writer.write(bytes(frame))
                elif (frame.kind, frame.stream) == (SYN_REPLY, _DATA):
                    self._is_accepted.set()
                if frame.flags & FIN or frame.kind == RST_STREAM:
                    open_streams.discard(frame.stream)


@asynccontextmanager
async def connect(url: URL, port: int, credential: Credential, server_name: str | None) -> AsyncIterator[Stream]:
    """Raises OSError if the server cannot be reached, or does not agree to SPDY."""
    fields = (("Host", url.host_port_subcomponent), *credential.headers, *_UPGRADE)
    lines = (f"POST {url.raw_path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields), "", "")
    tls = credential.tls if url.scheme == "https" else None
    async with asyncio.timeout(_HANDSHAKE_SECONDS):
        reader, writer = await asyncio.open_connection(url.raw_host, url.port, ssl=tls, server_hostname=server_name)
    try:
        writer.write("\r\n".join(lines).encode())
        answer = b""
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                answer = await reader.readuntil(b"\r\n\r\n")
        if not answer.startswith(b"HTTP/1.1 101 "):
            raise ConnectionRefusedError("the server does not agree to SPDY")
        yield Stream(reader, writer, port)
    finally:
        writer.transport.abort()
