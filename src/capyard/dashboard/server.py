"""The dashboard's HTTP server, and who may ask it.

Every user of this computer, and every web page in its browsers, can reach loopback. So all data needs the token. The
page keeps it in its own storage and sends it as a header, since a cookie would also go to every other port.
"""

import asyncio
import base64
import hashlib
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib import resources

import msgspec
from aiohttp import web

from capyard.dashboard.details import Details
from capyard.dashboard.feed import Feed
from capyard.dashboard.findings import Doctor
from capyard.errors import Failure
from capyard.kube.api import KubeError
from capyard.kube.client import Client
from capyard.kube.objects import Json, Key
from capyard.query.fleet import live
from capyard.query.fleet.reading import Selection

HOST = "127.0.0.1"

_HOST_NAMES = (HOST, "localhost")
_SCRIPTS = ("dom.js", "fleet.js", "cluster.js", "main.js")
_NO_TOKEN = "Open the address that `capyard dashboard` printed, with its token."


def _page() -> tuple[str, Mapping[str, str]]:
    """The page as one file, and the headers that let it load and run nothing else."""

    def read(name: str) -> str:
        return resources.files(__package__).joinpath("page", name).read_text(encoding="utf-8")

    def allowed(source: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

    style, script = read("style.css"), "\n".join(map(read, _SCRIPTS))
    policy = f"default-src 'none'; style-src {allowed(style)}; script-src {allowed(script)}; connect-src 'self'; "
    headers = {
        "Content-Security-Policy": policy
        + "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    return read("index.html").replace("/*style*/", style).replace("/*script*/", script), headers


class Dashboard:
    """Serves one selection of clusters. `target` are the flags with which another command reaches the same server."""

    def __init__(self, client: Client, selection: Selection, title: str, target: Sequence[str]) -> None:
        self.token = secrets.token_urlsafe(32)
        self._client, self._selection, self._title = client, selection, title
        self._feed, self._details = Feed(), Details(client)
        self._about_a_cluster: Mapping[str, Callable[[Key], Awaitable[Json]]] = {
            "details": self._details.of_cluster,
            "events": self._details.events_of,
            "findings": Doctor(target).findings_of,
        }
        self._html, self._headers = _page()
        # With this cookie a reload gets the empty page, after the page has taken the token out of its address.
        self._cookie = f"capyard-{secrets.token_hex(4)}", secrets.token_urlsafe(16)

    async def serve(self, listener: socket.socket) -> None:
        """Runs until it is cancelled."""
        # aiohttp would log a malformed request's first line, which may hold the token.
        silent = logging.Logger("dashboard", logging.CRITICAL)
        server = web.Server(self._answer, access_log=None, logger=silent, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            await self._feed.follow(live.clusters(self._client, self._selection))
        finally:
            self._details.close()
            await asyncio.shield(runner.cleanup())

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        # Another name means that somebody's DNS leads here, to get around the browser's same-origin rule.
        if request.headers.get("Host", "").partition(":")[0].lower() not in _HOST_NAMES:
            return self._refusal(403, f"The dashboard answers only as {' or '.join(_HOST_NAMES)}.")
        if request.method not in ("GET", "HEAD"):
            return self._refusal(405, "The dashboard changes nothing.")
        given = request.headers.get("Authorization", "").removeprefix("Bearer ") or request.query.get("token", "")
        has_token, (name, value) = _is_same(given, self.token), self._cookie
        if request.path == "/" and (has_token or _is_same(request.cookies.get(name, ""), value)):
            response = web.Response(text=self._html, content_type="text/html", headers=self._headers)
            response.set_cookie(name, value, httponly=True, samesite="Strict")
            return response
        if not has_token:
            return self._refusal(401, _NO_TOKEN)
        try:
            data = await self._data(request)
        except (Failure, KubeError) as error:
            data = {"error": str(error)}
        if data is None:
            return self._refusal(404, "There is nothing here.")
        return web.Response(body=msgspec.json.encode(data), content_type="application/json", headers=self._headers)

    async def _data(self, request: web.BaseRequest) -> Json | None:
        match request.path.split("/")[1:]:
            case ["api", "fleet"] if (after := request.query.get("after", "0")).isdecimal():
                return await self._feed.after(int(after[:18])) | {"title": self._title}
            case ["api", "clusters", namespace, name, part] if part in self._about_a_cluster:
                if (key := Key(namespace, name)) not in self._feed.rows:
                    raise Failure(f"There is no Cluster {key} in this fleet.")
                return await self._about_a_cluster[part](key)
        return None

    def _refusal(self, status: int, why: str) -> web.Response:
        return web.Response(status=status, text=f"{why}\n", headers=self._headers)


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
