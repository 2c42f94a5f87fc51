"""Asks a manager whether it is well, as the kubelet would, but at its loopback ports."""

import asyncio
import ssl
from collections.abc import Mapping
from urllib.parse import quote

from capyard.plane.home import HOST
from capyard.plane.managers.deployments import Container, Probe

_SHORTEST_TIMEOUT = 3  # The usual second is too little on a busy laptop.


async def passes(probe: Probe | None, container: Container, ports: Mapping[int, int]) -> bool:
    """An `exec` probe always passes, and a gRPC one as soon as its port is open."""
    if not probe or not (check := probe.http_get or probe.tcp_socket or probe.grpc):
        return True
    if not (port := ports.get(container.port(check.port) or 0)):
        return False
    tls = None
    if check.scheme == "HTTPS":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    try:
        async with asyncio.timeout(max(probe.timeout_seconds, _SHORTEST_TIMEOUT)):
            reader, writer = await asyncio.open_connection(HOST, port, ssl=tls)
            try:
                if not probe.http_get:
                    return True
                writer.write(f"GET /{quote(check.path.lstrip('/'), '/?=&%')} HTTP/1.0\r\nHost: {HOST}\r\n\r\n".encode())
                status = (await reader.read(1 << 16)).split()[1:2]
                await reader.read()
                return bool(status) and status[0].startswith((b"2", b"3"))
            finally:
                writer.close()
    except OSError:
        return False
