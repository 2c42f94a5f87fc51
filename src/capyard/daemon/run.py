"""Runs capyard's parts in the foreground, against any cluster that has their CRDs.

Every replica serves the webhooks. All else is a leader task, which only the holder of a Lease runs.
"""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from capyard.api.cluster import Cluster
from capyard.api.kinds import ALL_MODELS
from capyard.api.machine import Machine
from capyard.daemon import probes
from capyard.daemon.fencing import Fence
from capyard.daemon.fleet_metrics import FleetGauges
from capyard.daemon.fleet_monitor import FleetMonitor
from capyard.daemon.leader_tasks import LeaderTask, Work
from capyard.daemon.metrics import Gauges, Metrics
from capyard.daemon.plane_id.check import PlaneId
from capyard.daemon.workload_clients import DaemonEnvironment
from capyard.engine.controller import Controller
from capyard.engine.environment import Environment
from capyard.engine.gate import Gate
from capyard.engine.manager import Manager
from capyard.engine.shard import ALL_CLUSTERS, Shard
from capyard.errors import Failure
from capyard.install import home_namespace, inventory, upstream, webhooks
from capyard.install.address import Address
from capyard.install.selection import CONTROLLERS, GUARDS, Selection
from capyard.install.stored_crds import is_served
from capyard.kube import heap, https
from capyard.kube.api import Api
from capyard.kube.client import Client
from capyard.kube.election import Term
from capyard.kube.kubeconfig import Config
from capyard.kube.network import allow_many_connections
from capyard.kube.objects import Kind
from capyard.messages import first_names
from capyard.providers import kinds
from capyard.providers.api import BaseProvider, Provider, ServerProvider
from capyard.providers.contract import servers
from capyard.providers.contract.servers.calls import ServerDriver
from capyard.providers.serve import Served, gate_of
from capyard.query.catalog import Catalog

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Options:
    """The flags of `capyard run`."""

    shard: Shard = ALL_CLUSTERS
    webhook_url: str | None = None
    webhook_listen: Address | None = None
    webhook_client_ca: bytes | None = None
    """If given, only a client with a certificate from this authority may call the webhooks."""
    extension_identity: tuple[Path, Path] | None = None
    """The files of the client certificate and key that runtime extensions are shown."""
    diagnostics: socket.socket | None = None
    ready_socket: socket.socket | None = None
    """A listening socket on which whoever connects is told whether the parts are ready."""


async def run(config: Config, selection: Selection, options: Options) -> None:
    """Runs the selected parts until it is cancelled."""
    metrics = Metrics()
    # The server warns at every write of a finalizer that is named as upstream names it.
    async with (
        Client(config, on_warning=log.debug, on_answer=partial(metrics.answered, "management")) as api,
        asyncio.TaskGroup() as tasks,
    ):
        environment = DaemonEnvironment(config, partial(metrics.answered, "workload"))
        environment.extensions = https.Client.beside(api, config, options.extension_identity)
        replica = _Replica(api, environment, selection, options, metrics, tasks)
        try:
            await replica.start()
            await asyncio.Event().wait()
        finally:  # The group's tasks still run here, so the last steps find the webhooks served.
            await replica.drain()


class _Replica:
    """One process of `capyard run`."""

    def __init__(
        self,
        api: Client,
        environment: Environment,
        selection: Selection,
        options: Options,
        metrics: Metrics,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._api, self._environment, self._selection = api, environment, selection
        self._options, self._metrics, self._tasks = options, metrics, tasks
        self._plane = PlaneId(api, tasks, has_controllers=selection.controllers)
        self._fence = Fence(api)
        self._leader_tasks: list[LeaderTask] = []
        self._elections: list[asyncio.Task[Any]] = []
        self._managers: dict[str, Manager] = {}
        self._is_serving = False
        self._fleet_gauges = FleetGauges()
        metrics.registry.register(Gauges(self._leader_tasks, self._managers))
        metrics.registry.register(self._fleet_gauges)

    async def start(self) -> None:
        """Starts every selected part, and returns once each leads or stands by."""
        ready, selection, options = asyncio.Event(), self._selection, self._options
        if options.ready_socket:
            self._tasks.create_task(probes.answer_supervisor(options.ready_socket, ready))
        if options.diagnostics:
            registry = self._metrics.registry
            self._tasks.create_task(probes.serve_diagnostics(options.diagnostics, registry, lambda: self._is_serving))
        await _require_crds(self._api, selection)
        if selection.controllers:
            allow_many_connections()
            heap.tune()
            self._tasks.create_task(heap.keep_trimmed())
            await upstream.check_is_gone(self._api)
        await home_namespace.ensure(self._api)
        self._tasks.create_task(self._plane.run())
        self._tasks.create_task(self._fence.prepare())
        if selection.guards:  # First, since the controllers' own reads and writes pass through them.
            await self._start_webhooks(alone=not selection.controllers)
            self._start_controllers(only_relinking=not selection.controllers)
        self._is_serving = True
        for name, provider in selection.providers.items():
            self._start_provider(name, provider())
        for leader_task in self._leader_tasks:
            await leader_task.settled.wait()
        ready.set()
        log.info("Ready: %s", ", ".join(selection.parts))

    async def drain(self) -> None:
        """Finishes the steps that are under way, and then hands each Lease back."""
        self._is_serving = False
        await asyncio.gather(*(manager.drain(_DRAIN_SECONDS) for manager in self._managers.values()))
        for task in self._elections:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._elections, return_exceptions=True)

    def _start_leader_task(self, name: str, work: Work, shard: Shard = ALL_CLUSTERS) -> LeaderTask:
        self._leader_tasks.append(leader_task := LeaderTask(self._api, name, work, shard))
        self._elections.append(self._tasks.create_task(leader_task.run()))
        return leader_task

    async def _start_webhooks(self, *, alone: bool) -> None:
        from capyard.install import serving  # A provider's process does without these.
        from capyard.install.guarding import Guards
        from capyard.install.providers.renewing import Renewer
        from capyard.topology.admission import webhooks as admission

        api, options = self._api, self._options
        stored = await webhooks.load(api, webhooks.GUARDS_ALONE if alone else webhooks.ALL)
        endpoint, listener = webhooks.listen(webhooks.placed(stored, options.webhook_url), options.webhook_listen)
        guards = Guards(api, self._tasks, alone=alone)
        handlers = {**await guards.handlers(self._plane.current), **({} if alone else admission.handlers(api))}
        server = await serving.start(api, endpoint, listener, handlers, options.webhook_client_ca, self._tasks)

        async def register(_: Term, done: asyncio.Event) -> str:
            """Registers this replica's address. Where each has its own, that sends the calls to one that lives."""
            async with asyncio.TaskGroup() as term:
                published = await server.publish(term)
                if not alone:
                    await webhooks.register_admission(api, published)
                    await inventory.keep_recorded(api, term)
                    term.create_task(Renewer(api).run())
                await guards.keep_registered(published, term)
                await webhooks.confirm_reached(api, published)
                done.set()
            raise AssertionError("the guards are kept registered until the term ends")

        await self._start_leader_task(GUARDS if alone else "webhooks", register).settled.wait()

    def _start_controllers(self, *, only_relinking: bool) -> None:
        """Guards that run alone need the relinking controller, since upstream does not restore all that they strip."""
        from capyard.controllers import relinking
        from capyard.controllers.registry import GATE, controllers

        name, chosen = ("relinking", [relinking.CONTROLLER]) if only_relinking else (CONTROLLERS, controllers())
        self._manage_when_leading(name, chosen, GATE)

    def _start_provider(self, name: str, provider: BaseProvider) -> None:
        if isinstance(provider, ServerProvider):
            driver = ServerDriver(provider)
            self._manage_when_leading(name, servers.controllers(driver), gate_of(driver))
        elif isinstance(provider, Provider):
            served = Served(provider)
            self._tasks.create_task(served.run())
            self._manage_when_leading(name, served.controllers, served.gate, served.report_to)

    def _manage_when_leading(
        self,
        name: str,
        chosen: Sequence[Controller[Any]],
        gate: Gate,
        on_created: Callable[[Manager], None] = lambda manager: None,
    ) -> None:
        shard, metrics = self._options.shard, self._metrics

        async def manage(term: Term, ready: asyncio.Event) -> str:
            """Runs a new manager in each term, since the caches of an earlier one have missed what others did."""
            plane = await self._plane.check()
            api, meter = await self._fence.enter(term), metrics.reconciled
            manager = Manager(
                api, chosen, gate=gate, plane=plane, term=term, environment=self._environment, shard=shard, meter=meter
            )
            on_created(manager)
            self._managers[name] = manager
            try:
                async with asyncio.TaskGroup() as tasks:
                    jobs = [manager.run(), _relay(manager.ready, ready)]
                    if name == CONTROLLERS:
                        jobs += [self._plane.keep_nodes_listed(api), self._monitor_fleet(api, manager)]
                    started = [tasks.create_task(job) for job in jobs]
                    await self._plane.outdated(plane)
                    for task in started:
                        task.cancel()
            finally:
                del self._managers[name]
            return "the plane's ID has changed"

        self._start_leader_task(name, manage, shard)

    async def _monitor_fleet(self, api: Api, manager: Manager) -> None:
        self._fleet_gauges.monitor = monitor = FleetMonitor(api, manager, self._environment.now)
        try:
            await monitor.run()
        finally:
            self._fleet_gauges.monitor = None


async def _relay(source: asyncio.Event, target: asyncio.Event) -> None:
    await source.wait()
    target.set()


async def _require_crds(api: Api, selection: Selection) -> None:
    core = [model.KIND for model in (ALL_MODELS if selection.controllers else (Cluster, Machine))]
    await _require(api, core, "capyard install")
    for name, provider in selection.providers.items():
        await _require(api, [model.KIND for model in kinds.models_of(provider)], f"capyard install --only {name}")


async def _require(api: Api, needed: Sequence[Kind], command: str) -> None:
    served = await asyncio.gather(*(is_served(api, kind) for kind in needed))
    if missing := [kind for kind, there in zip(needed, served, strict=True) if not there]:
        await Catalog(api).refuse_workload_cluster()
        names = first_names([f"{kind.kind} ({kind.api_version})" for kind in missing], 1, "and {} more kinds")
        raise Failure(f"The cluster has no CRD for {names}. Run `{command}` first.")
