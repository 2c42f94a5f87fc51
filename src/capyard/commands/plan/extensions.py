"""Runtime extensions in a plan. A hook with effects is never called: it is noted, and taken to pass.

A hook without effects is passed on to the real extension, if the plan is for a live server.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from capyard.api import conditions, hooks
from capyard.api.extension import DISCOVERED, ExtensionConfig
from capyard.api.hooks import Hook, Role
from capyard.commands.plan.initial_state import Ask, InitialState, Objects, name_of, typed
from capyard.commands.plan.model import Notice
from capyard.hooks import registry
from capyard.kube import https
from capyard.kube.api import Api, Forbidden, KubeError, NotFound, Query, Unreachable
from capyard.kube.client import Client
from capyard.kube.https import Server, Transport
from capyard.kube.objects import dig, to_json
from capyard.messages import first_names
from capyard.ownership.links import ref_of
from capyard.snapshot.model import Saved, Snapshot

_PASSED = msgspec.json.encode({"status": hooks.SUCCESS})
_BY_PATH = {hook.path(): hook for hook in hooks.HOOKS.values()}
_OFFLINE = "a plan from a backup calls no extension"
_NOT_APPLIED = "a plan calls no address that has not been applied yet"


class Live:
    """Lets simulations, which have no network, ask real extensions. Create it on the command's own loop."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._answers: dict[tuple[Server, str, bytes], bytes] = {}
        self._down: dict[Server, str] = {}
        """So that a dead extension costs one timeout, however many clusters use it."""

    def post(self, server: Server, path: str, body: bytes, seconds: int) -> bytes:
        """Blocks, so that no virtual time passes."""
        if server in self._down:
            raise Unreachable(self._down[server])
        if (request := (server, path, body)) not in self._answers:
            call = asyncio.run_coroutine_threadsafe(self._transport.post(*request, seconds), self._loop)
            try:
                self._answers[request] = call.result(seconds + 5)
            except (KubeError, TimeoutError) as error:
                self._down[server] = str(error) or f"cannot reach {server}: no answer in time"
                raise Unreachable(self._down[server]) from None
        return self._answers[request]


def beside(api: Api) -> Ask | None:
    """Reaches the extensions of a real server. Its Services are reached through it."""
    if not isinstance(api, Client):
        return None
    return Live(replace(https.Client.beside(api, api.config, https.identity_from_environment()), proxy=api)).post


async def with_all_configs(api: Api, snapshot: Snapshot) -> Snapshot:
    """Adds every ExtensionConfig, since the input may hold a Cluster or a class that is the first to need one."""
    objects = {saved.ref: saved for saved in snapshot.objects}
    with suppress(Forbidden, NotFound):
        listed = map(Saved.of, (await api.list(Query(ExtensionConfig.KIND))).items)
        objects = {saved.ref: saved for saved in listed} | objects
    return replace(snapshot, objects=list(objects.values()))


def as_loaded(state: InitialState) -> Objects:
    """The ExtensionConfigs whose handlers are not known, each saying so. No discovery runs in a plan."""
    unknown = to_json(conditions.false(DISCOVERED, "NotDiscovered", "a plan does not discover extensions"))
    refs = (ref_of(each) for each in typed(state.objects, ExtensionConfig) if not registry.is_known(each))
    return {ref: state.objects[ref] | {"status": {"conditions": [unknown]}} for ref in refs}


@dataclass
class Extensions:
    """Stands in for the extensions in one simulation, and notes what was asked of them."""

    state: InitialState
    called: dict[tuple[str, str], None] = field(default_factory=dict)
    """Each hook with effects and its handler, in the order of their first calls."""
    unanswered: dict[tuple[str, str], str] = field(default_factory=dict)
    """Why each hook and handler could not be asked."""

    async def post(self, server: Server, path: str, body: bytes, seconds: int) -> bytes:
        prefix, _, handler = path.rpartition("/")
        hook = _BY_PATH[prefix]
        config = next(each for each in self._configs(server) if _has_handler(each, hook, handler))
        call = hook.name, f"{handler}.{config.name}"
        if hook.role is not Role.QUESTION:
            self.called[call] = None
            return _PASSED
        try:
            if self.state.extensions is None:
                raise Unreachable(_OFFLINE)
            if self._has_a_new_address(config):
                raise Unreachable(_NOT_APPLIED)
            return self.state.extensions(server, path, body, seconds)
        except Unreachable as error:
            self.unanswered[call] = str(error)
            raise

    def notices(self) -> Iterator[Notice]:
        cluster = name_of(self.state.ref)
        if self.called:
            calls = ", ".join(f"{hook} ({handler})" for hook, handler in self.called)
            message = f"these hooks would be called: {calls}. The plan has called none, and assumes that they pass"
            yield Notice(code="lifecycle-hook", object=cluster, message=message)
        for (hook, handler), why in self.unanswered.items():
            message = (
                f"the plan cannot know what {handler} answers to {hook}, because {why}. "
                "It leaves out whatever waits for that answer, so more Machines may be replaced than it shows"
            )
            yield Notice(code="extension", object=cluster, message=message)
        if unknown := [each.name for each in typed(self.state.objects, ExtensionConfig) if not registry.is_known(each)]:
            message = f"the plan cannot know which hooks ExtensionConfig {first_names(unknown, 3)} has"
            yield Notice(code="extension", object=cluster, message=f"{message}, until it is applied and discovered")

    def _configs(self, server: Server) -> Iterator[ExtensionConfig]:
        return (each for each in typed(self.state.objects, ExtensionConfig) if registry.server_of(each) == server)

    def _has_a_new_address(self, config: ExtensionConfig) -> bool:
        """The input may be anybody's pull request, and a request holds the cluster's variables."""
        edit = self.state.edits.get(ref_of(config))
        return edit is not None and dig(edit.old, "spec", "clientConfig") != dig(edit.new, "spec", "clientConfig")


def _has_handler(config: ExtensionConfig, hook: Hook[Any, Any], handler: str) -> bool:
    wanted = f"{handler}.{config.name}", hook.name
    return any((each.name, each.request_hook.hook) == wanted for each in config.status.handlers)
