"""The `Api` of a real server, over HTTP. Bodies pass through as bytes, so that the caller decodes them only once."""

import asyncio
import copy
import logging
import random
import re
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, Self
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from capyard import __version__
from capyard.kube import deep_json, discovery, network, proxies, spdy_tunnel, tunnel
from capyard.kube.api import (
    ERRORS,
    ApiError,
    Expired,
    Listing,
    NotFound,
    PatchType,
    Query,
    Unreachable,
    WatchEvent,
)
from capyard.kube.credentials import Credential, Credentials
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import Json, Key, Kind, Model
from capyard.kube.paths import collection_path, object_path

log = logging.getLogger(__name__)

Headers = tuple[tuple[str, str], ...]

_JSON = "application/json"
_ANYTHING = f"{_JSON}, */*"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}
# DEL, the C1 controls, U+2028, U+2029, U+FEFF, U+FFFE and U+FFFF, in UTF-8.
_NOT_TEXT_IN_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]")
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)
_CONNECT_SECONDS = 10
_TIMEOUT = aiohttp.ClientTimeout(total=70, connect=_CONNECT_SECONDS)  # The server gives up after 60 s, and says why.
_RETRIES = 5
_LONGEST_RETRY_SECONDS = 10
_WATCH_SECONDS = (60, 90)
_WATCH_GRACE_SECONDS = 10
_FEW_OBJECTS, _VERY_FEW_OBJECTS = 500, 50
_PAGE = 1000
_NO_WEBSOCKET = (400, 500)  # What a server that forwards only over SPDY answers.


class _Status(Model):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: Json | None = None


class _ListMeta(Model):
    resource_version: str = ""
    more: str = msgspec.field(default="", name="continue")
    remaining_item_count: int | None = None


class _List(Model):
    metadata: _ListMeta = _ListMeta()
    items: list[msgspec.Raw] | None = None

    def listing(self) -> Listing:
        return Listing(self.metadata.resource_version, [bytes(item) for item in self.items or ()])


class _Event(Model):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: msgspec.Raw


class Client:
    """A client for one API server. Use it in `async with`. `Api` documents its calls.

    `on_warning` gets the server's warnings, such as those of admission webhooks. `on_answer` gets each request's method
    and HTTP status, which is 0 if there was no answer.
    """

    def __init__(
        self,
        config: Config,
        *,
        on_warning: Callable[[str], None] = log.warning,
        on_answer: Callable[[str, int], None] = lambda method, status: None,
    ) -> None:
        self.config = config
        self._on_warning, self._on_answer = on_warning, on_answer
        self._credentials = Credentials(config)
        self._write_headers: Headers = ()
        self._open_watches: set[aiohttp.ClientResponse] = set()
        self._expiries = 0

    async def __aenter__(self) -> Self:
        server = URL(self.config.server)
        self._base = str(server).rstrip("/")
        self._server_name = (self.config.server_name or None) if server.scheme == "https" else None
        # A connection keeps the buffers of its largest answer, so a watch must not inherit one that carried a list.
        self._session, self._watches = self._new_session(server), self._new_session(server)
        return self

    def _new_session(self, server: URL) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=network.connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self.config.proxy or proxies.from_environment(server),
            timeout=_TIMEOUT,
            headers={
                "User-Agent": f"capyard/{__version__}",
                "Accept": _ANYTHING,
                "Accept-Encoding": "identity" if proxies.is_loopback(server.host or "") else "gzip",
            },
        )

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(self._session.close(), self._watches.close())

    def writing_with(self, headers: Headers) -> Self:
        """A client on the same connections that adds these headers to all but reads. Its watches are its own."""
        other = copy.copy(self)
        other._write_headers, other._open_watches = headers, set()
        return other

    def expire_watches(self) -> None:
        """Makes every watch raise Expired, so that its informer lists again.

        After a store has gone back, a server accepts a watch from a version that it has yet to reach, and says nothing.
        """
        self._expiries += 1
        for response in self._open_watches:
            response.content.set_exception(_expired_by_us())

    async def kinds(self, api_version: str) -> tuple[Kind, ...]:
        """Every kind that the server serves at an API version."""
        return await discovery.kinds(partial(self._call, "GET"), api_version)

    async def discover(self, api_version: str, kind: str) -> Kind:
        for served in await self.kinds(api_version):
            if served.kind == kind:
                return served
        raise NotFound(404, "NotFound", f"the server does not serve {kind} at {api_version}")

    async def get(self, kind: Kind, key: Key) -> bytes:
        return await self._call("GET", object_path(kind, key))

    async def list(self, query: Query) -> Listing:
        """Reads a few objects from etcd, and many from the server's cache once that has caught up.

        The cache of a quiet kind lags by seconds on an old etcd, while a read from etcd decodes every object.
        """
        path, selectors = collection_path(query.kind, query.namespace), _selectors(query)

        async def read(params: Mapping[str, object], retries: int = _RETRIES) -> _List:
            accept = _accept(query, "PartialObjectMetadataList")
            return self._decode_list(await self._call("GET", path, params, accept=accept, retries=retries))

        if query.at:
            page = await read(
                {**selectors, "limit": _PAGE, "resourceVersion": query.at, "resourceVersionMatch": "Exact"}
            )
            listing = page.listing()
            while page.metadata.more:
                page = await read({**selectors, "limit": _PAGE, "continue": page.metadata.more})
                listing.items.extend(page.listing().items)
            return listing
        # Any selector but a name would have the server scan etcd until something matches.
        probe_selectors = selectors if query.namespace and query.fields.startswith("metadata.name=") else {}
        probe = await read({**probe_selectors, "limit": 1})
        if not probe.metadata.more and (probe_selectors == selectors or not probe.items):
            return probe.listing()
        remaining, few = probe.metadata.remaining_item_count, _VERY_FEW_OBJECTS if query.thrifty else _FEW_OBJECTS
        if probe.metadata.more and (remaining is None or remaining > few):
            fresh = {"resourceVersion": probe.metadata.resource_version, "resourceVersionMatch": "NotOlderThan"}
            # A refusal tells how far the cache has got. Reading etcd would slow one that is catching up even more.
            refusals: list[str] = []
            while len(set(refusals)) == len(refusals):
                try:
                    return (await read(selectors | fresh, retries=0)).listing()
                except ApiError as error:
                    if error.code not in (429, 504):
                        raise
                    refusals.append(str(error))
        return (await read(selectors)).listing()

    async def watch(self, query: Query, resource_version: str) -> AsyncIterator[WatchEvent]:
        # The server ends the watch on time, so silence beyond that means that the connection is dead.
        seconds = random.randint(*_WATCH_SECONDS)
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=seconds + _WATCH_GRACE_SECONDS)
        params = _selectors(query) | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": seconds,
        }
        expiries, response = self._expiries, None
        try:
            path = collection_path(query.kind, query.namespace)
            headers = {"Accept": _accept(query, "PartialObjectMetadata")}
            async with await self._open("GET", path, params, None, headers, timeout, _RETRIES) as response:
                if expiries != self._expiries:
                    raise _expired_by_us()
                self._open_watches.add(response)
                pending = bytearray()
                async for chunk in response.content.iter_any():
                    pending += chunk
                    if b"\n" in chunk:
                        *lines, pending = pending.split(b"\n")
                        for line in filter(None, lines):
                            yield _event(line)
        except (*_NETWORK_ERRORS, msgspec.DecodeError) as error:
            raise network.unreachable(self.config.server, error) from None
        finally:
            self._open_watches.discard(response)

    async def create(self, kind: Kind, body: Json, *, manager: str = "", dry_run: bool = False) -> bytes:
        path = collection_path(kind, body.get("metadata", {}).get("namespace", ""))
        return await self._call("POST", path, _write_options(manager, dry_run), body)

    async def patch(
        self,
        kind: Kind,
        key: Key,
        body: object,
        *,
        how: PatchType = "merge",
        subresource: str = "",
        manager: str = "",
        dry_run: bool = False,
    ) -> bytes:
        params = _write_options(manager, dry_run)
        if how == "apply":
            params |= {"fieldManager": manager or "capyard", "force": "true", "fieldValidation": "Strict"}
        path = object_path(kind, key) + (f"/{subresource}" if subresource else "")
        return await self._call("PATCH", path, params, body, content_type=_PATCH_TYPES[how])

    async def delete(self, kind: Kind, key: Key, *, uid: str = "", resource_version: str = "") -> bytes:
        preconditions = {name: value for name, value in (("uid", uid), ("resourceVersion", resource_version)) if value}
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        return await self._call("DELETE", object_path(kind, key), body=options)

    async def request(self, method: str, path: str, body: Json | None = None, *, timeout: float = 30) -> bytes:
        content_type = _PATCH_TYPES["merge"] if method == "PATCH" else _JSON
        limit = aiohttp.ClientTimeout(total=timeout, connect=_CONNECT_SECONDS)
        return await self._call(method, path, body=body, content_type=content_type, timeout=limit, retries=0)

    @asynccontextmanager
    async def tunnel(self, pod: Key, port: int) -> AsyncIterator[socket.socket]:
        path = object_path(Kind("", "v1", "Pod", "pods"), pod) + "/portforward"
        destination = f"port {port} of Pod {pod}"
        url = self._url(path, {"ports": port})
        async with AsyncExitStack() as stack:
            stream: tunnel.Stream
            try:
                stream = tunnel.Channels(await stack.enter_async_context(await self._upgrade(url, destination)))
            except ApiError as refusal:
                if refusal.code not in _NO_WEBSOCKET or self.config.proxy or proxies.from_environment(url):
                    raise
                spdy = spdy_tunnel.connect(url, port, await self._credentials.get(None), self._server_name)
                try:
                    stream = await stack.enter_async_context(spdy)
                except OSError:
                    raise refusal from None
            yield await stack.enter_async_context(tunnel.bridge(stream, destination))

    async def _upgrade(self, url: URL, destination: str) -> aiohttp.ClientWebSocketResponse:
        refused: Credential | None = None
        while True:
            credential = await self._credentials.get(refused)
            try:
                return await self._session.ws_connect(
                    url,
                    protocols=[tunnel.PROTOCOL],
                    headers=credential.headers,
                    ssl=credential.tls,
                    server_hostname=self._server_name,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                )
            except aiohttp.WSServerHandshakeError as error:
                if error.status != 401 or refused or not self._credentials.renewable:
                    message = f"cannot forward {destination}: the API server answered {error.status}"
                    raise _failure(_Status(code=error.status, message=message)) from None
                refused = credential
            except _NETWORK_ERRORS as error:
                raise network.unreachable(self.config.server, error) from None

    async def _call(
        self,
        method: str,
        path: str,
        params: Mapping[str, object] | None = None,
        body: object = None,
        *,
        content_type: str = _JSON,
        accept: str = _ANYTHING,
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
        retries: int = _RETRIES,
    ) -> bytes:
        data = None if body is None else _encode(body, content_type)
        headers = {"Accept": accept} | ({"Content-Type": content_type} if data else {})
        try:
            async with await self._open(method, path, params, data, headers, timeout, retries) as response:
                return await response.read()
        except _NETWORK_ERRORS as error:
            raise network.unreachable(self.config.server, error) from None

    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, object] | None,
        data: bytes | None,
        headers: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
        retries: int,
    ) -> aiohttp.ClientResponse:
        """Sends a request, and returns its successful response with the body unread.

        It is sent again with a new credential after a 401, and up to `retries` times after a Retry-After.
        """
        url, session = self._url(path, params), self._watches if params and "watch" in params else self._session
        refused: Credential | None = None
        while True:
            credential = await self._credentials.get(refused)
            try:
                response = await session.request(
                    method,
                    url,
                    data=data,
                    headers=(*credential.headers, *headers.items(), *(() if method == "GET" else self._write_headers)),
                    ssl=credential.tls,
                    server_hostname=self._server_name,
                    timeout=timeout,
                    allow_redirects=False,
                )
            except _NETWORK_ERRORS:
                self._on_answer(method, 0)
                raise
            self._on_answer(method, response.status)
            for warning in response.headers.getall("Warning", ()):
                if match := re.fullmatch(r'299 \S+ "(.*)"', warning):
                    self._on_warning(re.sub(r"\\(.)", r"\1", match[1]))
            if response.status < 300:
                return response
            async with response:
                failure = self._refusal(response.status, await response.read())
            delay = response.headers.get("Retry-After", "")
            if response.status == 401 and not refused and self._credentials.renewable:
                refused = credential
            elif retries and delay.isdecimal() and (response.status == 429 or response.status >= 500):
                retries -= 1
                await asyncio.sleep(min(int(delay), _LONGEST_RETRY_SECONDS))
            else:
                raise failure

    def _url(self, path: str, params: Mapping[str, object] | None) -> URL:
        query = urlencode({name: value for name, value in params.items() if value}) if params else ""
        return URL(f"{self._base}{path}?{query}" if query else self._base + path, encoded=True)

    def _refusal(self, code: int, body: bytes) -> ApiError:
        if code == 401:
            message = f"{self.config.server} does not accept the kubeconfig's credentials; they may have expired"
            return ApiError(code, "Unauthorized", message)
        with suppress(msgspec.DecodeError):
            if (status := msgspec.json.decode(body, type=_Status)).message:
                return _failure(msgspec.structs.replace(status, code=code))
        text = body[:2000].decode(errors="replace").strip()
        return _failure(_Status(code=code, message=f"{self.config.server} answered {code}: {text}".rstrip(": ")))

    def _decode_list(self, body: bytes) -> _List:
        try:
            return deep_json.decode_envelope(body, _List, depth=2)
        except msgspec.DecodeError:
            raise Unreachable(f"{self.config.server} does not answer like a Kubernetes API server") from None


def _encode(body: object, content_type: str) -> bytes:
    """The server reads an apply as YAML, which refuses some characters of JSON, or takes them for line breaks."""
    data = msgspec.json.encode(body)
    if content_type != _PATCH_TYPES["apply"]:
        return data
    return _NOT_TEXT_IN_YAML.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data)


def _event(line: bytearray) -> WatchEvent:
    event = deep_json.decode_envelope(bytes(line), _Event, depth=1)
    if event.type == "ERROR":
        raise _failure(msgspec.json.decode(event.object, type=_Status))
    return WatchEvent(event.type, bytes(event.object))


def _expired_by_us() -> Expired:
    return Expired(410, "Expired", "the store may have gone back since this watch began")


def _failure(status: _Status) -> ApiError:
    return ERRORS.get(status.code, ApiError)(status.code, status.reason, status.message, status.details)


def _write_options(manager: str, dry_run: bool) -> dict[str, str]:
    return {"fieldManager": manager} | ({"dryRun": "All", "fieldValidation": "Strict"} if dry_run else {})


def _accept(query: Query, partial_kind: str) -> str:
    return f"{_JSON};as={partial_kind};g=meta.k8s.io;v=v1, {_JSON}" if query.metadata_only else _ANYTHING


def _selectors(query: Query) -> dict[str, Any]:
    return {name: value for name, value in (("labelSelector", query.labels), ("fieldSelector", query.fields)) if value}
