"""Serves an extension over TLS."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from aiohttp import web

from capyard.extensions.extension import Extension

_LARGEST_REQUEST = 40 << 20
_THREADS = 256
"""Handlers mostly wait, and one cluster's must not keep another's from starting."""
_RENEWAL_SECONDS = 60


@asynccontextmanager
async def serving(
    extension: Extension, listener: socket.socket, tls: Callable[[], ssl.SSLContext]
) -> AsyncIterator[None]:
    """Answers requests on a bound socket. `tls` is called again each minute, so that a new certificate is used."""

    async def answer(request: web.Request) -> web.Response:
        body = await extension.answer(request.path, await request.read(), in_threads=True)
        return web.Response(body=body, content_type="application/json")

    async def healthy(request: web.Request) -> web.Response:
        return web.Response(text="ok")

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    current, made_at = tls(), loop.time()

    def use_current(connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, first: object) -> None:
        nonlocal current, made_at
        if loop.time() - made_at > _RENEWAL_SECONDS:
            current, made_at = tls(), loop.time()
        connection.context = current

    first = current
    first.sni_callback = use_current
    app = web.Application(client_max_size=_LARGEST_REQUEST)
    app.add_routes([web.get("/healthz", healthy), web.post("/{path:.*}", answer)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=first, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()
