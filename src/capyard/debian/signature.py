"""Checks a Debian release's signature against a pinned key, so that a host needs neither GnuPG nor Debian's keyring.

Only what those releases use is understood: a clear-signed text with a version 4 Ed25519 signature over SHA-256.
"""

import base64
import hashlib
import re
import struct
from collections.abc import Iterator

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

_DOCUMENT = re.compile(
    rb"-----BEGIN PGP SIGNED MESSAGE-----\n(?:Hash: [^\n]*\n)*\n(.*?)\n-----BEGIN PGP SIGNATURE-----\n\n([\w+/=\n]+?)"
    rb"\n(?:=....\n)?-----END PGP SIGNATURE-----\n?",
    re.DOTALL,
)
_TEXT_BY_ED25519_OVER_SHA256 = bytes([4, 1, 22, 8])


def signed_text(document: bytes, key: bytes) -> str | None:
    """The text of the document, if one of its signatures was made with the key (RFC 9580, sections 5.2 and 7)."""
    if not (parts := _DOCUMENT.fullmatch(document)):
        return None
    text = b"\r\n".join(line.removeprefix(b"- ").rstrip(b" \t") for line in parts[1].split(b"\n"))
    try:
        signed = any(_signs(packet, text, key) for packet in _packets(base64.b64decode(parts[2])))
    except (ValueError, IndexError):
        return None
    return text.decode().replace("\r\n", "\n") if signed else None


def _packets(data: bytes) -> Iterator[bytes]:
    while data:
        if data[0] & 0x40 and data[1] < 192:
            start, length = 2, data[1]
        elif data[0] & 0x40:
            start, length = 3, ((data[1] - 192) << 8) + data[2] + 192
        else:
            start = 1 + (1 << (data[0] & 3))
            length = int.from_bytes(data[1:start])
        yield data[start : start + length]
        data = data[start + length :]


def _signs(packet: bytes, text: bytes, key: bytes) -> bool:
    if not packet.startswith(_TEXT_BY_ED25519_OVER_SHA256):
        return False
    hashed_end = 6 + int.from_bytes(packet[4:6])
    digest = hashlib.sha256(text + packet[:hashed_end] + struct.pack(">BBI", 4, 0xFF, hashed_end)).digest()
    rest = packet[hashed_end + 2 + int.from_bytes(packet[hashed_end : hashed_end + 2]) + 2 :]
    signature = b""
    for _half in range(2):
        end = 2 + (int.from_bytes(rest[:2]) + 7) // 8
        signature, rest = signature + rest[2:end].rjust(32, b"\0"), rest[end:]
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, digest)
    except InvalidSignature:
        return False
    return True
