"""Serves admission handlers to an API server. Every write waits for it, so it has no router and no access log."""

import logging
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web

from capyard.kube.admission import Handler, Refusal, Request, Verdict
from capyard.kube.api import KubeError
from capyard.kube.objects import Json, Model

log = logging.getLogger(__name__)

# A review holds two objects of up to 3 MiB, and JSON's escapes can take six bytes for one.
_MAX_BODY = 40 << 20


class _Review(Model):
    request: Request


_decode = msgspec.json.Decoder(_Review).decode


@asynccontextmanager
async def serve_webhooks(
    handlers: Mapping[str, Handler], listener: socket.socket, tls: ssl.SSLContext
) -> AsyncIterator[None]:
    """Answers AdmissionReviews at each handler's path, and `/healthz`, on a bound socket."""

    async def route(request: web.BaseRequest) -> web.Response:
        if request.path == "/healthz":
            return web.Response(text="ok")
        if (handler := handlers.get(request.path)) is None:
            return web.Response(status=404, text="no webhook is served at this path")
        try:
            review = _decode(await request.clone(client_max_size=_MAX_BODY).read())
        except msgspec.DecodeError as error:
            return web.Response(status=400, text=f"not an AdmissionReview: {error}")
        verdict = await _judge(handler, review.request, request.path)
        return web.Response(body=_encode(review.request.uid, verdict), content_type="application/json")

    runner = web.ServerRunner(web.Server(route, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()


async def _judge(handler: Handler, request: Request, path: str) -> Verdict:
    """Fails closed: what could not be judged is refused."""
    try:
        return await handler(request)
    except KubeError as error:
        return Verdict(Refusal(500, "InternalError", f"could not check the request, so try again: {error}"))
    except Exception:
        log.exception("%s failed on %s/%s", path, request.namespace, request.name)
        return Verdict(Refusal(500, "InternalError", "the webhook failed; its log says why"))


def _encode(uid: str, verdict: Verdict) -> bytes:
    response: Json = {"uid": uid, "allowed": verdict.refusal is None, "warnings": verdict.warnings}
    if verdict.refusal:
        response["status"] = {"status": "Failure", **verdict.refusal._asdict()}
    elif verdict.patches:
        # msgspec writes bytes as base64, as this field wants.
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(verdict.patches)}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
