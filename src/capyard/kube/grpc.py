"""Unary gRPC calls over a connection that is already open, for both the client and the server.

The `h2` library speaks HTTP/2. gRPC adds a five-byte prefix to each message, and a status to each response. A request
or response that this module sends must fit in HTTP/2's initial window of 64 KB, as etcd's membership calls do.
"""

import asyncio
from collections.abc import Callable
from typing import cast
from urllib.parse import quote, unquote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error

from capyard.kube.grpc_status import Code, GrpcError

ALPN = "h2"
"""The protocol name that both ends must offer in the TLS handshake."""

_CONTENT_TYPE = ("content-type", "application/grpc")
_PREFIX_BYTES = 5
_READ_BYTES = 64 * 1024
_LARGEST_RESPONSE = 1024 * 1024

Handler = Callable[[str, bytes], bytes]
"""Takes a method's path and the encoded request, and returns the encoded response. Raises GrpcError to refuse."""


class Client:
    """Makes one call at a time."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, authority: str) -> None:
        self._reader, self._writer, self._authority = reader, writer, authority
        self._http = _connect(client_side=True)

    async def call(self, path: str, request: bytes) -> bytes:
        """Returns the encoded response. Raises GrpcError if the server refuses, and OSError if the connection fails."""
        try:
            stream = self._http.get_next_available_stream_id()
            target = [(":method", "POST"), (":scheme", "https"), (":authority", self._authority), (":path", path)]
            self._http.send_headers(stream, [*target, _CONTENT_TYPE, ("te", "trailers")])
            _send_message(self._http, stream, request, end_stream=True)
            headers, body = await self._receive(stream)
        except (H2Error, UnicodeError) as error:
            raise ConnectionError(f"the server does not speak HTTP/2: {error}") from None
        status = headers.get("grpc-status", "")
        if not status.isdecimal():
            raise ConnectionError(f"the server does not speak gRPC: its HTTP status was {headers.get(':status')}")
        if int(status) != Code.OK:
            raise GrpcError(int(status), unquote(headers.get("grpc-message", f"gRPC status {status}")))
        return _message_in(body)

    async def _receive(self, stream: int) -> tuple[dict[str, str], bytes]:
        """Returns the response's headers together with its trailers, and its body."""
        headers, body = dict[str, str](), b""
        while len(body) <= _LARGEST_RESPONSE:
            self._writer.write(self._http.data_to_send())
            if not (data := await self._reader.read(_READ_BYTES)):
                raise ConnectionResetError("the server closed the connection")
            for event in self._http.receive_data(data):
                match event:
                    case events.ResponseReceived() | events.TrailersReceived():
                        headers |= _by_name(event)
                    case events.DataReceived():
                        body += event.data
                        self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    case events.StreamEnded() if event.stream_id == stream:
                        return headers, body
                    case events.StreamReset() if event.stream_id == stream:
                        raise ConnectionResetError("the server cancelled the call")
        raise ConnectionError("the response is too large")


class ServerConnection(asyncio.Protocol):
    """Answers the calls that arrive on one connection."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._http = _connect(client_side=False)
        self._paths: dict[int, str] = {}
        self._bodies: dict[int, bytes] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(self._http.data_to_send())

    def data_received(self, data: bytes) -> None:
        try:
            for event in self._http.receive_data(data):
                self._handle(event)
        except (H2Error, UnicodeError):
            self._transport.abort()
        else:
            self._transport.write(self._http.data_to_send())

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived():
                self._paths[event.stream_id], self._bodies[event.stream_id] = _by_name(event).get(":path", ""), b""
            case events.DataReceived():
                self._bodies[event.stream_id] += event.data
                # Only the connection's window reopens. The stream's own limits the size of a request.
                if event.flow_controlled_length:
                    self._http.increment_flow_control_window(event.flow_controlled_length)
            case events.StreamEnded(stream_id=stream):
                self._respond(stream, self._paths.pop(stream), self._bodies.pop(stream))
            case events.StreamReset(stream_id=stream):
                self._paths.pop(stream, None)
                self._bodies.pop(stream, None)

    def _respond(self, stream: int, path: str, body: bytes) -> None:
        headers = [(":status", "200"), _CONTENT_TYPE]
        try:
            response = self._handler(path, _message_in(body))
        except GrpcError as error:
            status = [("grpc-status", str(int(error.code))), ("grpc-message", quote(str(error), safe=" :"))]
            self._http.send_headers(stream, [*headers, *status], end_stream=True)
        else:
            self._http.send_headers(stream, headers)
            _send_message(self._http, stream, response, end_stream=False)
            self._http.send_headers(stream, [("grpc-status", "0")], end_stream=True)


def _connect(*, client_side: bool) -> H2Connection:
    # Checking headers would be a large part of a poll's cost, and only three of them are ever read.
    config = H2Configuration(
        client_side,
        validate_inbound_headers=False,
        validate_outbound_headers=False,
        normalize_inbound_headers=False,
        normalize_outbound_headers=False,
    )
    connection = H2Connection(config)
    connection.initiate_connection()
    return connection


def _by_name(event: events.RequestReceived | events.ResponseReceived | events.TrailersReceived) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in event.headers}


def _prefix(message: bytes) -> bytes:
    """A zero, for no compression, and then the message's length."""
    return len(message).to_bytes(_PREFIX_BYTES)


def _send_message(http: H2Connection, stream: int, message: bytes, *, end_stream: bool) -> None:
    data, size = _prefix(message) + message, http.max_outbound_frame_size
    for start in range(0, len(data), size):
        http.send_data(stream, data[start : start + size], end_stream=end_stream and start + size >= len(data))


def _message_in(body: bytes) -> bytes:
    message = body[_PREFIX_BYTES:]
    if body[:_PREFIX_BYTES] != _prefix(message):
        raise GrpcError(Code.INTERNAL, "the body is not one uncompressed gRPC message")
    return message
