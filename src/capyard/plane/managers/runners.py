"""Keeps a runner for each Deployment that the home's records allow."""

import asyncio
import logging
from collections.abc import Callable

from capyard.kube.client import Client
from capyard.plane.home import Home, ManagerRecord, Settings
from capyard.plane.managers import container, record
from capyard.plane.managers.manager import Plane
from capyard.plane.managers.runner import Runner
from capyard.plane.process import Part
from capyard.plane.services import Routes

log = logging.getLogger(__name__)


async def run_managers(
    home: Home,
    settings: Settings,
    api: Client,
    api_server: Part,
    routes: Routes,
    publish: Callable[[dict[str, ManagerRecord]], None],
) -> None:
    """Runs until it is cancelled, and then stops the managers. `publish` gets the state of each, by its part's name."""
    plane = Plane(home, settings, api, api_server, routes, await container.has_own_root())
    if not plane.has_own_root:
        log.info("User namespaces are not allowed here, so managers get no root folder of their own")
    runners: dict[str, Runner] = {}
    tasks: dict[str, asyncio.Task[None]] = {}

    def changed() -> None:
        publish({part: runner.report for part, runner in runners.items()})

    async def run(part: str) -> None:
        try:
            await runners[part].run()
        finally:
            del runners[part], tasks[part]
            changed()

    async with asyncio.TaskGroup() as group:
        while True:
            records, _ = record.read_all(home)
            allowed = {each.part: (one, each) for one in records for each in one.deployments}
            for part, task in tasks.items():
                if part not in allowed and not task.cancelling():
                    task.cancel()
            for part, allowance in allowed.items():
                if part not in runners:
                    runners[part] = Runner(plane, *allowance, changed)
                    tasks[part] = group.create_task(run(part))
                    changed()
                runners[part].allow(*allowance)
            await asyncio.sleep(record.POLL_SECONDS)
