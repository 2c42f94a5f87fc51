"""Keeps one recorded Deployment running, as the Deployment controller, the kubelet and kube-proxy would."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from capyard.errors import Failure
from capyard.kube import decoding
from capyard.kube.api import Conflict, KubeError, NotFound, Query
from capyard.kube.core import Secret
from capyard.kube.https import LOOPBACK_PORTS
from capyard.kube.informer import Informer
from capyard.kube.objects import Key, Resource
from capyard.kube.store import Store
from capyard.plane.home import ManagerRecord, ManagerState
from capyard.plane.managers import checks, inputs, status
from capyard.plane.managers.deployments import ConfigMap, Deployment, Service, ServiceAccount
from capyard.plane.managers.manager import Manager, Plan, Plane
from capyard.plane.managers.record import Allowed, Record

log = logging.getLogger(__name__)

_MODELS: tuple[type[Resource], ...] = (Deployment, Service, ServiceAccount, Secret, ConfigMap)
_WRITER = "capyard-supervisor"
_BURST_SECONDS, _RETRY_SECONDS = 0.05, 2


class Runner:
    """Runs one Deployment's manager. `report` says how that is, and `changed` is called when it changes."""

    def __init__(self, plane: Plane, record: Record, allowed: Allowed, changed: Callable[[], None]) -> None:
        self._plane, self._record, self._allowed, self._changed = plane, record, allowed, changed
        self._stores: dict[type[Resource], Store[Any]] = {}
        self._wake = asyncio.Event()
        self._manager: Manager | None = None
        self._routed: list[tuple[str, int]] = []
        self.report = ManagerRecord()

    def allow(self, record: Record, allowed: Allowed) -> None:
        """Takes in a new record. The manager runs on unless that changes its plan."""
        if record != self._record:
            self._record, self._allowed = record, allowed
            self._wake.set()

    async def run(self) -> None:
        """Runs until it is cancelled, and then stops the manager."""
        try:
            while True:
                await self._follow(self._record, self._allowed)
        finally:
            self._route([])
            await self._replace_manager(None)

    async def _follow(self, record: Record, allowed: Allowed) -> None:
        """Returns when there is a new record. Listing again then shows all that was applied before it was written."""
        unlisted = set(_MODELS)

        def listed(model: type[Resource], error: str | None) -> None:
            if not error:
                unlisted.discard(model)
                self._wake.set()

        self._stores = {model: Store(lambda old, new: self._wake.set()) for model in _MODELS}
        async with asyncio.TaskGroup() as tasks:
            informers = [
                tasks.create_task(
                    Informer(
                        self._plane.api, Query(model.KIND, allowed.namespace), model, store, partial(listed, model)
                    ).run()
                )
                for model, store in self._stores.items()
            ]
            while record is self._record:
                await self._wake.wait()
                await asyncio.sleep(_BURST_SECONDS)
                self._wake.clear()
                try:
                    if not unlisted and record is self._record:
                        await self._reconcile(record, allowed)
                except Exception as error:  # Whatever one Deployment holds, the plane must run on.
                    log.warning(
                        "Cannot look after %s: %s", allowed.part, error, exc_info=not isinstance(error, KubeError)
                    )
                    asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._wake.set)
            for informer in informers:
                informer.cancel()

    async def _reconcile(self, record: Record, allowed: Allowed) -> None:
        deployment: Deployment | None = self._stores[Deployment].get(allowed.key)
        labels = deployment.spec.template.metadata.labels if deployment else {}
        services = [service for service in self._stores[Service] if service.selects(labels)]
        obstacle = ""
        if not deployment or deployment.deleting or not deployment.spec.replicas:
            await self._replace_manager(None)
        else:
            await self._ensure_default_account(deployment)
            try:
                plan = self._plan(deployment, services, record, allowed)
            except Failure as error:
                obstacle = str(error)  # As in a rollout that is stuck, the old manager runs on.
            else:
                await self._replace_manager(plan)
        self._route(services)
        report = replace(self._report(deployment, obstacle), revision=record.revision)
        try:
            await self._annotate(services)
            if deployment and (patch := status.patch(deployment, report, not obstacle, datetime.now(UTC))):
                await self._patch(deployment, {"status": patch}, "status")
        finally:
            if report != self.report:  # Last, so that whoever waits for the report finds the API in step with it.
                self.report = report
                self._changed()

    def _plan(self, deployment: Deployment, services: list[Service], record: Record, allowed: Allowed) -> Plan:
        for container in deployment.pod.to_run:
            program = allowed.programs.get(container.name)
            if not program or program.code != checks.code_digest(container):
                raise Failure(
                    f"the image or the command of container {container.name} is not the one that `capyard init` "
                    "recorded. Undo the edit, or use `capyard upgrade provider`"
                )
        pod = inputs.collect(deployment, self._data)
        account_key = Key(allowed.namespace, deployment.pod.service_account_name or "default")
        if not (account := self._stores[ServiceAccount].get(account_key)):
            raise Failure(f"ServiceAccount {account_key} does not exist")
        return Plan(pod, allowed.programs, record.env, account.metadata.uid, deployment.pod.webhook_ports(services))

    def _data(self, model: type[Secret | ConfigMap], name: str) -> Mapping[str, bytes] | None:
        match self._stores[model].get(Key(self._allowed.namespace, name)):
            case Secret() as secret:
                return secret.data
            case ConfigMap() as config_map:
                return {key: text.encode() for key, text in config_map.data.items()} | config_map.binary_data
        # Kubernetes would put this into every namespace.
        return (
            {"ca.crt": self._plane.api.config.ca or b""} if (model, name) == (ConfigMap, "kube-root-ca.crt") else None
        )

    async def _ensure_default_account(self, deployment: Deployment) -> None:
        store, key = self._stores[ServiceAccount], Key(deployment.namespace, "default")
        if deployment.pod.service_account_name in ("", key.name) and not store.get(key):
            with suppress(Conflict):
                await self._plane.api.create(ServiceAccount.KIND, {"metadata": key._asdict()}, manager=_WRITER)
            store.wrote(decoding.stored(await self._plane.api.get(ServiceAccount.KIND, key), ServiceAccount))

    async def _replace_manager(self, plan: Plan | None) -> None:
        if self._manager and self._manager.plan != plan:
            log.info("%s %s", "Restarting" if plan else "Stopping", self._allowed.part)
            await self._manager.stop()
            self._manager = None
        if plan and not self._manager:
            self._manager = Manager(self._plane, self._allowed.part, plan, self._wake.set)
            self._manager.start()

    def _report(self, deployment: Deployment | None, obstacle: str) -> ManagerRecord:
        if manager := self._manager:
            is_ready = manager.state is ManagerState.READY
            report = ManagerRecord(
                state=manager.state, is_ready=is_ready, problem=manager.problem, process=manager.record
            )
        else:
            why = "is scaled to 0" if deployment and not deployment.deleting else "does not exist"
            report = ManagerRecord(
                state=ManagerState.STOPPED, problem=f"is stopped, since Deployment {self._allowed.key} {why}"
            )
        if obstacle:
            problem = f"{'keeps its earlier settings' if manager else 'cannot be started'}: {obstacle}"
            return replace(report, state=ManagerState.FAILING, problem=problem)
        return report

    def _loopback_ports(self, service: Service) -> dict[int, int]:
        if not self._manager:
            return {}
        targets, ports = service.targets(self._manager.plan.pod.template.spec.managers[0]), self._manager.ports
        return {port: ports[target] for port, target in targets.items() if target in ports}

    def _route(self, services: list[Service]) -> None:
        for address in self._routed:
            self._plane.routes.pop(address, None)
        routes = {
            (service.spec.cluster_ip, port): loopback
            for service in services
            for port, loopback in self._loopback_ports(service).items()
        }
        self._plane.routes.update(routes)
        self._routed = list(routes)

    async def _annotate(self, services: list[Service]) -> None:
        for service in services:
            ports = self._loopback_ports(service)
            # A Service may select a second Deployment too, and the two must not undo each other's writes for ever.
            is_anothers = not ports and any(address == service.spec.cluster_ip for address, _ in self._plane.routes)
            wanted = json.dumps(ports, sort_keys=True) if ports else None
            if service.annotations.get(LOOPBACK_PORTS) != wanted and not is_anothers:
                await self._patch(service, {"metadata": {"annotations": {LOOPBACK_PORTS: wanted}}})

    async def _patch(self, obj: Resource, patch: object, subresource: str = "") -> None:
        with suppress(NotFound):
            answer = await self._plane.api.patch(obj.KIND, obj.key, patch, subresource=subresource, manager=_WRITER)
            self._stores[type(obj)].wrote(decoding.stored(answer, type(obj)))
