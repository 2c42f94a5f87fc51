"""Port-forward as Kubernetes' Go client speaks it: SPDY/3.1 frames, carried in a WebSocket's messages."""

import asyncio
import socket
import zlib
from collections.abc import Callable
from contextlib import suppress

from aiohttp import WSMsgType, web

from capyard.kube.spdy import FIN, PING, RST_STREAM, SYN_STREAM, Codec, Frame

PROTOCOL = "SPDY/3.1+portforward.k8s.io"


class Session:
    """One client's WebSocket, with all the connections that it forwards."""

    def __init__(self, websocket: web.WebSocketResponse, connect: Callable[[int], socket.socket]) -> None:
        """`connect` takes a port of the Pod, and raises ConnectionRefusedError if nothing listens there."""
        self._websocket, self._connect = websocket, connect
        self._codec = Codec()
        self._error_streams: dict[str, int] = {}
        """By request ID, until the data stream of that request opens."""
        self._writers: dict[int, asyncio.StreamWriter] = {}
        """By data stream, the connection to the Pod."""
        self._relays: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        """Returns when the client closes the WebSocket, or sends something that is not SPDY."""
        try:
            with suppress(zlib.error, ValueError, KeyError):
                async for message in self._websocket:
                    if message.type is WSMsgType.BINARY:
                        for frame in self._codec.receive(message.data):
                            await self._handle(frame)
        finally:
            for relay in self._relays:
                relay.cancel()
            for writer in self._writers.values():
                writer.close()

    async def _handle(self, frame: Frame) -> None:
        if frame.kind == SYN_STREAM:
            await self._open(frame.stream, self._codec.headers_of(frame))
        elif frame.kind == PING:
            await self._send(frame)
        elif frame.kind == RST_STREAM:
            if writer := self._writers.get(frame.stream):
                writer.close()
        elif (writer := self._writers.get(frame.kind)) and not writer.is_closing():
            with suppress(OSError, RuntimeError):  # The Pod or the client has closed its side already.
                writer.write(frame.payload)
                await writer.drain()
                if frame.flags & FIN:
                    writer.write_eof()

    async def _open(self, stream: int, headers: dict[str, str]) -> None:
        await self._send(self._codec.syn_reply(stream))
        request = headers.get("requestid", "")
        if headers["streamtype"] == "error":
            self._error_streams[request] = stream
            return
        error_stream = self._error_streams.pop(request)
        try:
            reader, self._writers[stream] = await asyncio.open_connection(sock=self._connect(int(headers["port"])))
        except ConnectionRefusedError as error:
            await self._send(Frame(error_stream, str(error).encode(), FIN))
            await self._send(Frame(stream, b"", FIN))
            return
        self._relays.add(relay := asyncio.create_task(self._relay_to_client(reader, stream, error_stream)))
        relay.add_done_callback(self._relays.discard)

    async def _relay_to_client(self, reader: asyncio.StreamReader, stream: int, error_stream: int) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(2**15):
                await self._send(Frame(stream, data))
        self._writers.pop(stream).close()
        with suppress(ConnectionError):
            await self._send(Frame(stream, b"", FIN))
            await self._send(Frame(error_stream, b"", FIN))

    async def _send(self, frame: Frame) -> None:
        await self._websocket.send_bytes(bytes(frame))
