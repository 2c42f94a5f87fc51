"""An extension's handlers, and how a request reaches one."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

import msgspec

from capyard.api import hooks, keys
from capyard.api.extension import FAIL, IGNORE, RequestHook
from capyard.api.hooks import A, Hook, Q
from capyard.kube import deep_json, patches
from capyard.kube.objects import Json, to_json

log = logging.getLogger("capyard.extensions")

Function = Callable[[Q], A | Awaitable[A | None] | None]
_Editor = TypeVar("_Editor", bound=Callable[["Template"], None])


class Refusal(Exception):
    """Raise it in a handler to answer `Failure`. Its text appears in the conditions of the object that waits."""


@dataclass(frozen=True)
class Template:
    """One of a cluster's templates, for a function that edits it."""

    object: Json
    """Edit it in place. Only its spec, labels and annotations count."""
    variables: dict[str, Any]
    """The values that apply to it, by name, with `builtin`."""
    holder: hooks.Holder
    """The object and the field that refer to it."""
    settings: dict[str, str]

    @property
    def kind(self) -> str:
        return str(self.object["kind"])

    @property
    def spec(self) -> Json:
        """The template's `spec.template.spec`, which is added if it has none."""
        spec: Json = self.object.setdefault("spec", {}).setdefault("template", {}).setdefault("spec", {})
        return spec


def patch_between(before: object, after: object) -> hooks.Patch:
    """The patch that turns one object into another. Each is a model or a dict."""
    changes = patches.diff(to_json(before), to_json(after))
    return hooks.Patch(patch_type=hooks.MERGE_PATCH, patch=msgspec.json.encode(changes))


class _Handler(NamedTuple):
    hook: Hook[Any, Any]
    function: Function[Any, Any]
    listing: hooks.DiscoveredHandler


class Extension:
    """A runtime extension. `name` becomes the name of its ExtensionConfig."""

    def __init__(self, name: str) -> None:
        self.name = _checked(name)
        self._handlers: dict[str, _Handler] = {}

    def on(
        self, hook: Hook[Q, A], *, name: str = "", timeout: int = hooks.DEFAULT_TIMEOUT, optional: bool = False
    ) -> Callable[[Function[Q, A]], Function[Q, A]]:
        """Makes a function, plain or async, a handler of a hook. It returns the hook's response, or None for success.

        `name` is by default the function's, with `-` for `_`. `timeout` is in seconds. An `optional` lifecycle hook
        passes while the extension cannot be reached.
        """
        if not 1 <= timeout <= hooks.LONGEST_TIMEOUT:
            raise ValueError(f"a timeout must be from 1 to {hooks.LONGEST_TIMEOUT} seconds, not {timeout}")

        def register(function: Function[Q, A]) -> Function[Q, A]:
            listing = hooks.DiscoveredHandler(
                name=_checked(name or _name_of(function)),
                request_hook=RequestHook(api_version=hooks.API_VERSION, hook=hook.name),
                timeout_seconds=timeout,
                failure_policy=IGNORE if optional else FAIL,
            )
            if any(each.listing.name == listing.name for each in self._handlers.values()):
                raise ValueError(f"two handlers are named {listing.name}. Give one another name=")
            self._handlers[hook.path(listing.name)] = _Handler(hook, function, listing)
            return function

        return register

    def patch(self, edit: _Editor) -> _Editor:
        """Makes a handler of GeneratePatches from a function that edits one template, and is called for each."""

        def generate(request: hooks.TemplatesRequest) -> hooks.PatchesResponse:
            items = []
            for item in request.items:
                edited = to_json(item.object)
                edit(Template(edited, request.variables_of(item), item.holder_reference, request.settings))
                if edited != item.object:
                    found = patch_between(item.object, edited)
                    items.append(hooks.ItemPatch(uid=item.uid, patch_type=found.patch_type, patch=found.patch))
            return hooks.PatchesResponse(items=tuple(items))

        self.on(hooks.GENERATE_PATCHES, name=_name_of(edit))(generate)
        return edit

    @property
    def handlers(self) -> tuple[hooks.DiscoveredHandler, ...]:
        """What the extension answers to discovery."""
        return tuple(each.listing for each in self._handlers.values())

    async def answer(self, path: str, body: bytes, *, in_threads: bool = False) -> bytes:
        """The response to one request. With `in_threads`, a plain function that blocks delays no other request."""
        if path == hooks.DISCOVERY.path():
            return _encoded(hooks.DISCOVERY, hooks.DiscoveryResponse(handlers=self.handlers))
        if (handler := self._handlers.get(path)) is None:
            return _encoded(hooks.DISCOVERY, _failure(f"the extension {self.name} has no handler at {path}"))
        try:
            return _encoded(handler.hook, await _response(handler, body, in_threads))
        except Refusal as refusal:
            return _encoded(handler.hook, _failure(str(refusal)))
        except Exception as error:
            # The exception's own text may hold a secret, and conditions are widely read.
            log.exception("The handler %s failed", handler.listing.name)
            return _encoded(handler.hook, _failure(f"it raised {type(error).__name__}; the extension's log says more"))

    def main(self, arguments: Sequence[str] | None = None) -> NoReturn:
        """Runs the extension's command line, with the commands `serve` and `config`."""
        from capyard.extensions import commands  # Slow to import, and tests of handlers do not need it.

        commands.main(self, arguments)


async def _response(handler: _Handler, body: bytes, in_threads: bool) -> hooks.Response:
    try:
        request = deep_json.decode(body, handler.hook.request)
    except msgspec.DecodeError as error:
        raise Refusal(f"cannot read the request: {error}") from None
    is_plain = not inspect.iscoroutinefunction(handler.function)
    result = (
        await asyncio.to_thread(handler.function, request) if in_threads and is_plain else handler.function(request)
    )
    result = await result if inspect.isawaitable(result) else result
    if result is None:
        return hooks.Response()
    if type(result) not in (handler.hook.response, hooks.Response):
        raise Refusal(f"it returned {type(result).__name__}, not {handler.hook.response.__name__} or None")
    response: hooks.Response = result
    return response


def _failure(message: str) -> hooks.Response:
    return hooks.Response(status=hooks.FAILURE, message=message)


def _encoded(hook: Hook[Any, Any], response: hooks.Response) -> bytes:
    head = {"apiVersion": hooks.API_VERSION, "kind": f"{hook.name}Response", "status": response.status}
    return msgspec.json.encode(head | to_json(response))


def _name_of(function: Callable[..., object]) -> str:
    return function.__name__.strip("_").replace("_", "-").lower()


def _checked(name: str) -> str:
    if not keys.is_dns_label(name):
        raise ValueError(f"the name {name!r} must have at most 63 lowercase letters, digits and '-'")
    return name
