"""Fetches small files over HTTPS, through the environment's proxy and with this computer's authorities."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from http import HTTPStatus

import aiohttp
from yarl import URL

from capyard import __version__
from capyard.cache import DownloadFailed
from capyard.errors import BadInput
from capyard.kube import network, pki, proxies, yaml

_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=15, sock_read=30)
_REDIRECTS = 10
_RETRY_SECONDS = (0.5, 2)


class Refused(DownloadFailed):
    """The server wants a token, or a better one."""


class _Transient(DownloadFailed):
    """Another attempt may succeed."""


def shown(url: URL) -> str:
    """A URL without the login and the query, where secrets can be."""
    return str(url.with_user(None).with_query(None))


def parse_url(text: str, what: str) -> URL:
    """Raises BadInput unless the URL is safe to install programs from."""
    try:
        url = URL(text, encoded=True)
        if url.port and _is_protected(url):
            return url
    except ValueError:
        pass
    raise BadInput(f"{what} must be a path, or a URL that begins with https://.")


def _is_protected(url: URL) -> bool:
    return bool(url.host) and (url.scheme == "https" or (url.scheme == "http" and proxies.is_loopback(url.host or "")))


class Downloads:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return pki.client_context(None)

    async def get(self, url: URL, token: str = "", accept: str = "*/*") -> bytes | None:
        """The body, or None if there is no such file. Raises DownloadFailed."""
        if not (token.isascii() and token.isprintable()):
            raise BadInput(f"The token for {url.host} holds characters that no token has.")
        for seconds in _RETRY_SECONDS:
            try:
                return await self._follow(url, token, accept)
            except _Transient:
                await asyncio.sleep(seconds)
        return await self._follow(url, token, accept)

    async def _follow(self, first: URL, token: str, accept: str) -> bytes | None:
        """Follows redirects itself, since each host has its own proxy and only the first may see the token."""
        url, failed = first.with_user(None) if token else first, f"Cannot download {shown(first)}"
        for _ in range(_REDIRECTS):
            login = {"Authorization": f"Bearer {token}"} if token and url.origin() == first.origin() else {}
            try:
                async with self._session.get(
                    url,
                    headers={"Accept": accept} | login,
                    proxy=proxies.from_environment(url),
                    ssl=self._tls,
                    allow_redirects=False,
                ) as response:
                    if response.status // 100 != 3 or "Location" not in response.headers:
                        return await _body(response, failed)
                    url = url.join(URL(response.headers["Location"], encoded=True))
            except aiohttp.ClientConnectorCertificateError as error:
                cause = error.certificate_error
                why = cause.verify_message if isinstance(cause, ssl.SSLCertVerificationError) else "it is not valid"
                raise DownloadFailed(
                    f"{failed}: the certificate of {url.host} is not trusted ({why}). "
                    "If a proxy or a private authority signs it, name that authority's file in $SSL_CERT_FILE."
                ) from None
            except (aiohttp.ClientError, OSError, ValueError) as error:
                was_cut = isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError)
                failure = _Transient if was_cut else DownloadFailed
                raise failure(f"{failed}: {network.unreachable(str(url.host), error)}.") from None
            if not _is_protected(url):
                raise DownloadFailed(f"{failed}: it redirects to an address that does not begin with https://.")
        raise DownloadFailed(f"{failed}: it redirects without end.")


async def _body(response: aiohttp.ClientResponse, failed: str) -> bytes | None:
    status = response.status
    if status == HTTPStatus.NOT_FOUND:
        return None
    if status == HTTPStatus.TOO_MANY_REQUESTS or (
        status != 200 and response.headers.get("X-RateLimit-Remaining") == "0"
    ):
        raise Refused(f"{failed}: the server's rate limit is reached.")
    if status != HTTPStatus.OK:
        failure = Refused if status in (401, 403) else _Transient if status >= 500 else DownloadFailed
        raise failure(f"{failed}: the server answered {status}.")
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > yaml.MAX_BYTES:
            raise DownloadFailed(f"{failed}: it is larger than the limit of {yaml.MAX_BYTES >> 20} MiB.")
    return bytes(body)


@asynccontextmanager
async def opened() -> AsyncIterator[Downloads]:
    async with aiohttp.ClientSession(
        timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar(), headers={"User-Agent": f"capyard/{__version__}"}
    ) as session:
        yield Downloads(session)
