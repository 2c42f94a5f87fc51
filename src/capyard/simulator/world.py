"""One management cluster in memory, with capyard installed. It may share its hosts with other management clusters.

The manager, the provider and the garbage collector are each a coroutine that runs until it is cancelled. Cancelling one
is a crash, and calling it again is a restart.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from capyard import guards
from capyard.api import admission
from capyard.api.crds import all_crds, own_crds
from capyard.controllers import registry
from capyard.engine.controller import Controller
from capyard.engine.executor import Journal, log_step
from capyard.engine.manager import Manager
from capyard.kube.election import Term
from capyard.kube.https import Transport
from capyard.kube.objects import Json
from capyard.providers import kinds
from capyard.providers.serve import serve
from capyard.simulator.collector import Collector
from capyard.simulator.connection import Connection
from capyard.simulator.environment import WorldEnvironment, Wrap, unwrapped
from capyard.simulator.extensions import Extensions
from capyard.simulator.hosts import Hosts
from capyard.simulator.provider import WorldSim
from capyard.simulator.server import Server
from capyard.topology.admission.webhooks import handlers
from capyard.topology.sandbox import INLINE

USER = "capyard"


class World:
    """Create it on the virtual loop, and start its components with `running`."""

    def __init__(
        self,
        rng: random.Random,
        hosts: Hosts | None = None,
        journal: Journal = log_step,
        extensions: Transport | None = None,
    ) -> None:
        """`journal` is told of every step. `extensions` takes the place of the functions in `self.extensions`."""
        self.server, self.hosts = Server(rng), hosts or Hosts()
        self.extensions = Extensions()
        self._transport = extensions or self.extensions
        self._rng, self._journal = rng, journal
        self.plane = f"{rng.getrandbits(48):012x}"
        """The plane's ID, which a caller may replace before any component starts."""
        for crd in definitions():
            self.server.install(crd)
        api, crds = self.api(USER), self.server.definitions.values()
        self.server.admit(
            lambda: [*admission.webhook_configurations(at_path), *guards.configurations(at_path, crds, USER)],
            {**handlers(api, INLINE), **guards.handlers(api, crds, USER, lambda: self.plane)},
        )

    def admit_with_defaults_only(self) -> None:
        """From now on, no webhook refuses anything."""
        mutating = [each for each in admission.webhook_configurations(at_path) if each["kind"].startswith("Mutating")]
        self.server.admit(lambda: mutating, handlers(self.api(USER), INLINE))

    def api(self, user: str = "admin", term: Term | None = None) -> Connection:
        """Returns a client that acts as this user."""
        return Connection(self.server, user, term=term)

    async def manager(
        self,
        wrap: Wrap = unwrapped,
        wrap_workload: Wrap = unwrapped,
        controllers: Sequence[Controller[Any]] | None = None,
        term: Term | None = None,
    ) -> None:
        """Runs capyard's own controllers, or else the given ones."""
        chosen = registry.controllers() if controllers is None else controllers
        api, environment = wrap(self.api(USER, term)), self._environment(wrap_workload)
        await Manager(
            api, chosen, gate=registry.GATE, plane=self.plane, term=term, environment=environment, journal=self._journal
        ).run()

    async def provider(
        self,
        wrap: Wrap = unwrapped,
        sim: WorldSim | None = None,
        term: Term | None = None,
        wrap_workload: Wrap = unwrapped,
    ) -> None:
        """Runs Sim with the same controllers that serve any provider."""
        api, environment = wrap(self.api(USER, term)), self._environment(wrap_workload)
        await serve(
            api,
            sim or WorldSim(self.hosts),
            plane=self.plane,
            term=term,
            environment=environment,
            journal=self._journal,
        )

    async def collector(self) -> None:
        """Runs the garbage collector and the namespace controller."""
        await Collector(self.server).run()

    def _environment(self, wrap: Wrap) -> WorldEnvironment:
        return WorldEnvironment(self.hosts, random.Random(self._rng.getrandbits(64)), wrap, self._transport)


@asynccontextmanager
async def running(*components: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs the coroutines for as long as the block does."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(component) for component in components]
        yield
        for task in tasks:
            task.cancel()


def at_path(path: str) -> Json:
    """A webhook's client configuration, in which the URL is only the key of its handler."""
    return {"url": path}


@cache
def definitions() -> list[Json]:
    """The CRDs of capyard and of Sim."""
    return [*all_crds(), *own_crds(), *kinds.crds(WorldSim)]
