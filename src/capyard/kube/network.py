"""How connections to an API server are made, and what to tell a user when one fails."""

import asyncio
import os
import resource
import socket
import ssl

import aiohttp
from yarl import URL

from capyard.kube import proxies
from capyard.kube.api import Unreachable

# A host that died sends nothing, just like a quiet watch. These find it out in 25 s.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def connector() -> aiohttp.TCPConnector:
    """A connection pool whose sockets notice a dead peer."""
    # No limit: each watch holds a connection for good, and must never keep a write waiting.
    return aiohttp.TCPConnector(limit=0, socket_factory=_probing_socket)


def allow_many_connections() -> None:
    """Raises the limit on open files. Each cluster takes four or more, and the usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def certificate_of(server: URL) -> bytes:
    """The certificate that a server shows, as PEM, through any proxy. Raises OSError if it shows none."""
    shown: list[bytes] = []

    class CertificateRecorder(aiohttp.ClientResponse):
        async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
            assert connection.transport
            shown.append(peer_certificate(connection.transport))
            raise aiohttp.ClientError  # No answer is needed.

    async with aiohttp.ClientSession(
        response_class=CertificateRecorder, proxy=proxies.from_environment(server)
    ) as session:
        try:
            await session.head(server, ssl=False)
        except aiohttp.ClientError as error:
            if not shown:
                raise OSError(str(unreachable(str(server), error))) from None
    return shown[0]


def peer_certificate(transport: asyncio.BaseTransport) -> bytes:
    return ssl.DER_cert_to_PEM_cert(transport.get_extra_info("ssl_object").getpeercert(binary_form=True)).encode()


def unreachable(server: str, error: BaseException, trusted: str = "the kubeconfig") -> Unreachable:
    """Puts a network error into plain words. aiohttp's own text can hold request headers and a proxy's password."""
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as cause):
            why = f"its certificate does not match {trusted} ({cause.verify_message})"
        case aiohttp.ClientHttpProxyError():
            why = f"the proxy answered {error.status}"
        case TimeoutError():
            why = "no answer in time"
        case aiohttp.ClientConnectorDNSError():
            why = "the name does not resolve"
        case aiohttp.ClientSSLError() | ssl.SSLError():
            why = "the TLS handshake failed"
        case aiohttp.ClientConnectorError(errno=int(number)):
            why = os.strerror(number).lower()
            why += " at the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        case _:
            why = "the connection was lost"
    return Unreachable(f"cannot reach {server}: {why}")


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
