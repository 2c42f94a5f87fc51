"""Runs one provider against a management cluster, whoever's core controllers run there."""

import asyncio
from functools import partial
from typing import Any

from capyard.engine.controller import Controller
from capyard.engine.executor import Journal, log_step
from capyard.engine.manager import Manager
from capyard.engine.outside import Outside
from capyard.kube.api import Api
from capyard.providers.api import Provider
from capyard.providers.contract import common, hosts, pools, sites
from capyard.providers.contract.calls import Driver, HostSeen, SiteSeen


def controllers(driver: Driver) -> list[Controller[Any]]:
    pool = driver.models.pool
    return [
        Controller(driver.models.cluster, partial(sites.decide, driver), common.milestone),
        Controller(driver.models.machine, partial(hosts.decide, driver), common.milestone),
        *([Controller(pool, partial(pools.decide, driver), pools.milestone)] if pool else []),
    ]


async def serve(
    api: Api,
    provider: Provider[Any, Any],
    ready: asyncio.Event,
    *,
    outside: Outside | None = None,
    journal: Journal = log_step,
) -> None:
    """Until cancelled."""
    driver = Driver(provider)
    manager = Manager(api, controllers(driver), outside=outside, journal=journal)

    def changed(site_id: str, host: str | None) -> None:
        manager.refresh(SiteSeen(driver, site_id) if host is None else HostSeen(driver, site_id, host))

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(provider.run(changed))
        tasks.create_task(manager.run())
        await manager.ready.wait()
        ready.set()
