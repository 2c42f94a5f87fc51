"""A small TLS server on loopback that answers as a test tells it to, for what a real API server will not do on cue."""

import socket
from contextlib import asynccontextmanager, contextmanager
from functools import cache

from aiohttp import web

from capyard.kube import pki
from capyard.kube.client import Client
from capyard.kube.kubeconfig import Config


@cache
def authority():
    return pki.new_ca("test", algorithm="ECDSA-P256")


def leaf(name, usage):
    return pki.issue(authority(), name, usages=[usage], sans=[name], algorithm="ECDSA-P256")


@asynccontextmanager
async def serving(handler, name="127.0.0.1"):
    """Yields the server's address."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    tls = pki.server_context(leaf(name, "server"), authority().cert, require_client=False)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=512).start()
    try:
        yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def client_of(handler, **settings):
    async with serving(handler) as server, Client(Config(server=server, ca=authority().cert, **settings)) as client:
        yield client


@contextmanager
def closed_port():
    """A port that refuses every connection, and that nobody else can get meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
