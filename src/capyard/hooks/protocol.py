"""One request to one handler, and its response."""

from typing import Any

import msgspec

from capyard.api import hooks
from capyard.api.hooks import A, Hook, Q
from capyard.engine.environment import Environment
from capyard.errors import Failure
from capyard.hooks.registry import Handler
from capyard.kube import deep_json
from capyard.kube.api import KubeError
from capyard.kube.objects import Json, dig, to_json

_LONGEST_MESSAGE = 1000


class NoAnswer(Failure):
    """The extension was not reached, or sent no response. The failure policy Ignore covers only this."""


class Refused(Failure):
    """The extension answered that it has failed."""


def encode(handler: Handler, hook: Hook[Q, Any], request: Q) -> bytes:
    """The body of a request. Equal requests give equal bytes."""
    body: Json = {"apiVersion": hooks.API_VERSION, "kind": f"{hook.name}Request", **to_json(request)}
    if settings := dict(handler.settings) | request.settings:
        body["settings"] = settings
    return msgspec.json.encode(body, order="deterministic")


async def send(environment: Environment, handler: Handler, hook: Hook[Any, A], body: bytes) -> A:
    """Returns a successful response. Raises NoAnswer or Refused."""
    what = "discover extension" if hook is hooks.DISCOVERY else "call extension handler"
    failed, path = f'failed to {what} "{handler.name}"', hook.path(handler.name.rpartition(".")[0])
    try:
        answer = deep_json.decode(await environment.extensions.post(handler.server, path, body, handler.timeout))
        if not isinstance(answer, dict):
            raise NoAnswer(f"{failed}: its response is not a JSON object")
        # The status comes first, so that nothing else in a refusal can make it one that Ignore covers.
        if (status := answer.get("status")) != hooks.SUCCESS:
            sort = "failure response" if status == hooks.FAILURE else f'unknown response status "{status or ""}"'
            raise Refused(f"{failed}: got {sort} with message: {shortened(str(dig(answer, 'message') or ''))}")
        return msgspec.convert({name: value for name, value in answer.items() if value is not None}, hook.response)
    except KubeError as error:
        raise NoAnswer(f"{failed}: {error}") from None
    except msgspec.DecodeError as error:
        raise NoAnswer(f"{failed}: cannot decode its response: {error}") from None


async def exchange(environment: Environment, handler: Handler, hook: Hook[Q, A], request: Q) -> A:
    """Encodes a request and sends it."""
    return await send(environment, handler, hook, encode(handler, hook, request))


def shortened(message: str) -> str:
    """An extension's message, at a length that suits a condition."""
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."
