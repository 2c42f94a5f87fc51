"""A way to an API server on which a test can hold requests back, as a slow network or a full queue does."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from capyard.kube import pki
from tests.support.kube import PATIENCE

_PASSED_ON = ("accept", "content-type", "impersonate-")


class Relay:
    """Signs in with `config` for whoever uses `kubeconfig`."""

    def __init__(self, config, kubeconfig):
        self.kubeconfig, self.held = kubeconfig, []
        self._config, self._pattern, self._loop = config, None, asyncio.new_event_loop()
        self._tls = pki.client_context(config.ca, config.identity, verify=config.verify)

    def hold(self, pattern):
        """From now on, keeps back each request whose "METHOD /path" matches, even if its sender hangs up."""
        self._pattern = re.compile(pattern)

    def release(self):
        """Delivers what was held. Returns the status and text of each answer."""

        async def deliver(request, body, answer):
            async with self._send(request, body) as response:
                answer.set_result(result := (response.status, await response.text()))
            return result

        self._pattern = None
        held, self.held = self.held, []
        return [self._call(deliver(*each)) for each in held]

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    def _send(self, request, body):
        headers = [(name, value) for name, value in request.headers.items() if name.lower().startswith(_PASSED_ON)]
        url = URL(self._config.server + request.raw_path, encoded=True)
        return self._session.request(request.method, url, data=body or None, headers=headers, ssl=self._tls)

    async def _handle(self, request):
        body = await request.read()
        if self._pattern and self._pattern.search(f"{request.method} {request.path}"):
            self.held.append((request, body, answer := self._loop.create_future()))
            status, text = await asyncio.shield(answer)
            return web.Response(status=status, text=text, content_type="application/json")
        async with self._send(request, body) as response:
            relayed = web.StreamResponse(status=response.status, headers={"Content-Type": response.content_type})
            with suppress(ConnectionError):
                await relayed.prepare(request)
                async for chunk in response.content.iter_any():
                    await relayed.write(chunk)
        return relayed

    async def _start(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        cluster = {"server": f"http://127.0.0.1:{self._runner.addresses[0][1]}"}
        content = {
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "clusters": [{"name": "relay", "cluster": cluster}],
        }
        self.kubeconfig.write_text(json.dumps(content))

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()


@contextmanager
def relayed(config, kubeconfig):
    relay = Relay(config, kubeconfig)
    (thread := threading.Thread(target=relay._loop.run_forever)).start()
    try:
        relay._call(relay._start())
        yield relay
    finally:
        try:
            relay._call(relay._stop())
        finally:
            relay._loop.call_soon_threadsafe(relay._loop.stop)
            thread.join()
            relay._loop.close()
