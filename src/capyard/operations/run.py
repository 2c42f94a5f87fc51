"""Running capyard's parts in the foreground, against any cluster that has their CRDs."""

import asyncio
import logging
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from capyard.api.cluster import Cluster
from capyard.api.kinds import MODELS
from capyard.api.machine import Machine
from capyard.errors import Failure
from capyard.kube.api import Api
from capyard.kube.objects import Kind
from capyard.operations import webhooks
from capyard.operations.foreground import READY
from capyard.operations.install import is_served
from capyard.operations.selection import Selection
from capyard.providers import kinds
from capyard.providers.serve import serve

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Options:
    webhook_url: str | None = None
    webhook_listen: webhooks.Address | None = None
    webhook_client_ca: bytes | None = None
    """If given, only a client with a certificate from this authority may call the webhooks."""
    ready_socket: socket.socket | None = None
    """A listening socket on which whoever connects is told whether the parts are ready."""


async def run(api: Api, selection: Selection, options: Options) -> None:
    """Until cancelled."""
    await _require_crds(api, selection)
    ready = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        if options.ready_socket:
            tasks.create_task(_answer_probes(options.ready_socket, ready))
        alone = not selection.controllers
        if selection.guards:  # First, since the controllers' own reads and writes pass through them.
            await _start_webhooks(api, options, tasks, alone=alone)
        started = [_start_controllers(api, tasks, only_relinking=alone)] if selection.guards else []
        for provider in selection.providers.values():
            started.append(asyncio.Event())
            tasks.create_task(serve(api, provider(), started[-1]))
        for event in started:
            await event.wait()
        ready.set()
        log.info("Ready: %s", ", ".join(selection.parts))


async def _start_webhooks(api: Api, options: Options, tasks: asyncio.TaskGroup, *, alone: bool) -> None:
    from capyard.api import admission  # A provider's process does without these.
    from capyard.operations import serving
    from capyard.operations.guarding import Guards

    stored = await webhooks.load(api, webhooks.GUARDS_ALONE if alone else webhooks.ALL)
    endpoint, listener = await webhooks.listen(webhooks.placed(stored, options.webhook_url), options.webhook_listen)
    guards = Guards(api, tasks, alone=alone)
    handlers = {**await guards.handlers(), **({} if alone else admission.handlers(api))}
    endpoint = await serving.start(api, endpoint, listener, handlers, options.webhook_client_ca, tasks)
    if not alone:
        await webhooks.register_admission(api, endpoint)
    await guards.keep_registered(endpoint)
    await webhooks.confirm_reached(api, endpoint)


def _start_controllers(api: Api, tasks: asyncio.TaskGroup, *, only_relinking: bool) -> asyncio.Event:
    """Nobody else's controllers put back all the references that the guards strip."""
    from capyard.controllers import relinking
    from capyard.controllers.registry import controllers
    from capyard.engine.manager import Manager

    manager = Manager(api, [relinking.CONTROLLER] if only_relinking else controllers())
    tasks.create_task(manager.run())
    return manager.ready


async def _answer_probes(listener: socket.socket, ready: asyncio.Event) -> None:
    """Answered on the loop that does the work, so a process that is stuck does not answer."""

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(READY if ready.is_set() else b"starting\n")
        writer.close()

    listener.set_inheritable(False)
    async with await asyncio.start_unix_server(answer, sock=listener):
        await asyncio.Event().wait()


async def _require_crds(api: Api, selection: Selection) -> None:
    core = [model.KIND for model in (MODELS if selection.controllers else (Cluster, Machine))]
    await _require(api, core, "capyard install")
    for name, provider in selection.providers.items():
        await _require(api, [model.KIND for model in kinds.models_of(provider)], f"capyard install --only {name}")


async def _require(api: Api, needed: Sequence[Kind], cure: str) -> None:
    served = await asyncio.gather(*(is_served(api, kind) for kind in needed))
    if missing := [kind for kind, there in zip(needed, served, strict=True) if not there]:
        others = f" and {len(missing) - 1} more kinds" if len(missing) > 1 else ""
        raise Failure(
            f"The cluster has no CRD for {missing[0].kind} ({missing[0].api_version}){others}. Run `{cure}` first."
        )
