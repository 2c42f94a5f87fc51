"""The frames of SPDY/3.1, as far as Kubernetes' port-forward uses them. It has no flow control, so few kinds matter.

For each connection the client opens an error stream and then a data stream, whose headers name the port and share a
request ID.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_CONTROL = 0x8003 << 16
SYN_STREAM, SYN_REPLY, RST_STREAM, PING = (_CONTROL | number for number in (1, 2, 3, 6))
FIN = 1
_FRAME_HEADER = struct.Struct("!II")
"""A frame's kind, and then one byte of flags with three of length."""
_LARGEST_HEADERS = 2**16

# The zlib dictionary for headers, which section 2.6.10.1 of the SPDY/3.1 specification fixes.
_WORDS = """
    options head post put delete trace accept accept-charset accept-encoding accept-language accept-ranges age allow
    authorization cache-control connection content-base content-encoding content-language content-length
    content-location content-md5 content-range content-type date etag expect expires from host if-match
    if-modified-since if-none-match if-range if-unmodified-since last-modified location max-forwards pragma
    proxy-authenticate proxy-authorization range referer retry-after server te trailer transfer-encoding upgrade
    user-agent vary via warning www-authenticate method get status 200_OK version HTTP/1.1 url public set-cookie
    keep-alive origin
"""
_DICTIONARY = b"".join(len(word).to_bytes(4) + word.replace("_", " ").encode() for word in _WORDS.split()) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized"
    b"403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    b"Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    b"chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,"
    b"text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class Frame(NamedTuple):
    kind: int
    """A control frame's type, or a data frame's stream."""
    payload: bytes
    flags: int = 0

    def __bytes__(self) -> bytes:
        return _FRAME_HEADER.pack(self.kind, self.flags << 24 | len(self.payload)) + self.payload

    @property
    def stream(self) -> int:
        return int.from_bytes(self.payload[:4]) if self.kind & _CONTROL == _CONTROL else self.kind


class Codec:
    """One end of a connection. All headers in one direction share one zlib stream, so their order matters."""

    def __init__(self) -> None:
        self._inflater, self._deflater = zlib.decompressobj(zdict=_DICTIONARY), zlib.compressobj(zdict=_DICTIONARY)
        self._received = b""

    def receive(self, data: bytes) -> Iterator[Frame]:
        """Yields the frames that these bytes complete."""
        self._received += data
        while len(self._received) >= _FRAME_HEADER.size:
            kind, flags_and_length = _FRAME_HEADER.unpack_from(self._received)
            flags, length = divmod(flags_and_length, 2**24)
            if len(self._received) < (end := _FRAME_HEADER.size + length):
                return
            payload, self._received = self._received[_FRAME_HEADER.size : end], self._received[end:]
            yield Frame(kind, payload, flags)

    def syn_stream(self, stream: int, headers: Mapping[str, str]) -> Frame:
        """Six bytes that do not matter here lie between the stream's ID and its headers."""
        return Frame(SYN_STREAM, stream.to_bytes(4) + bytes(6) + self._compressed(headers))

    def syn_reply(self, stream: int) -> Frame:
        return Frame(SYN_REPLY, stream.to_bytes(4) + self._compressed({}))

    def headers_of(self, syn_stream: Frame) -> dict[str, str]:
        """Raises ValueError or `zlib.error` if they are malformed."""
        block = self._inflater.decompress(syn_stream.payload[10:], _LARGEST_HEADERS)
        texts, at = [], 4
        while at < len(block):
            end = at + 4 + int.from_bytes(block[at : at + 4])
            texts.append(block[at + 4 : end].decode())
            at = end
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def _compressed(self, headers: Mapping[str, str]) -> bytes:
        """A block is a count, and then names and values in turn. Each of those follows its length."""
        texts = (text.encode() for pair in headers.items() for text in pair)
        block = len(headers).to_bytes(4) + b"".join(len(text).to_bytes(4) + text for text in texts)
        return self._deflater.compress(block) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
