"""A Debian mirror on loopback, signed with a key of the tests' own."""

import base64
import functools
import hashlib
import http.server
import struct
import threading
from contextlib import contextmanager

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from capyard.debian import archive

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
RELEASE = archive.Release("test", KEY.public_key().public_bytes_raw())
INDEX = "dists/test/main/binary-amd64/Packages.xz"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def clear_signed(text, key=KEY):
    hashed = bytes([4, 1, 22, 8, 0, 0])
    digest = hashlib.sha256(text.replace("\n", "\r\n").encode() + hashed + struct.pack(">BBI", 4, 255, 6)).digest()
    signature = key.sign(digest)
    body = hashed + b"\0\0" + digest[:2] + b"\1\0" + signature[:32] + b"\1\0" + signature[32:]
    packet = base64.b64encode(bytes([0x88, len(body)]) + body).decode()
    return (
        f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{text}\n"
        f"-----BEGIN PGP SIGNATURE-----\n\n{packet}\n-----END PGP SIGNATURE-----\n"
    )


def release_of(index):
    return f"Codename: test\nSHA256:\n {sha256(index)} {len(index)} main/binary-amd64/Packages.xz"


@contextmanager
def served(folder):
    """Yields the address."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
