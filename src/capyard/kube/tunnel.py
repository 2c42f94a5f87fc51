"""Port-forward over WebSocket, in the form that every kubelet and container runtime serves.

Each message begins with its channel: 0 carries data and 1 errors. The server opens each channel with the port's
number, in two bytes.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol

import aiohttp

from capyard.kube.api import Unreachable

PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\0"
_PORT_BYTES = 2
_CHUNK_BYTES = 32 * 1024


class Stream(Protocol):
    """A connection that an API server forwards."""

    async def send(self, data: bytes) -> None: ...

    async def receive(self, far: socket.socket, error_text: bytearray) -> None:
        """Writes the Pod's data to `far`, and adds the server's errors to `error_text`, until the connection ends."""


class Channels:
    """The channels of a WebSocket, as a `Stream`."""

    def __init__(self, websocket: aiohttp.ClientWebSocketResponse) -> None:
        self._websocket = websocket

    async def send(self, data: bytes) -> None:
        await self._websocket.send_bytes(_DATA + data)

    async def receive(self, far: socket.socket, error_text: bytearray) -> None:
        opened: set[bytes] = set()
        async for message in self._websocket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                break
            channel, payload = message.data[:1], message.data[1:]
            if payload and channel not in opened:
                opened.add(channel)
                payload = payload[_PORT_BYTES:]
            if channel == _DATA:
                await asyncio.get_running_loop().sock_sendall(far, payload)
            else:
                error_text += payload


@asynccontextmanager
async def bridge(stream: Stream, destination: str) -> AsyncIterator[socket.socket]:
    """Yields a socket that is joined to the stream.

    If the block fails after the server has sent an error, raises Unreachable with that error.
    """
    near, far = socket.socketpair()
    near.setblocking(False)
    far.setblocking(False)
    error_text = bytearray()
    pumps = [asyncio.create_task(_receive(stream, far, error_text)), asyncio.create_task(_send(stream, far))]
    try:
        yield near
    except Exception as error:
        if error_text:
            raise Unreachable(f"cannot reach {destination}: {error_text.decode(errors='replace')}") from error
        raise
    finally:
        # First, so that a transport still reading the socket sees its end, and lets go before it is closed.
        _hang_up(far)
        for pump in pumps:
            pump.cancel()
        try:
            await asyncio.wait(pumps)
        finally:
            far.close()
            near.close()


async def _receive(stream: Stream, far: socket.socket, error_text: bytearray) -> None:
    with suppress(OSError, aiohttp.ClientError):
        await stream.receive(far, error_text)
    _hang_up(far)


async def _send(stream: Stream, far: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError, aiohttp.ClientError):
        while data := await loop.sock_recv(far, _CHUNK_BYTES):
            await stream.send(data)


def _hang_up(far: socket.socket) -> None:
    with suppress(OSError):
        far.shutdown(socket.SHUT_RDWR)
