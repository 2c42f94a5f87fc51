"""etcd's JSON gateway, over HTTP."""

from aiohttp import web

from capyard.providers.sim.live import Live
from capyard.providers.sim.model import gateway
from capyard.providers.sim.server.answers import respond


async def handle(live: Live, host: str, request: web.BaseRequest) -> web.StreamResponse:
    if request.path not in gateway.CALLS:
        return web.Response(status=404)
    if request.method != "POST":
        return web.Response(status=405)
    body = await request.read()
    with live.change() as cluster:
        status, answer = gateway.answer(cluster, host, request.path, body)
    return respond(answer, status)
