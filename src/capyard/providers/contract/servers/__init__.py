"""The controllers of a provider whose servers exist already: claiming them, returning them, and quarantine."""

from functools import partial
from typing import Any

from capyard.engine.controller import Controller
from capyard.providers.contract import common
from capyard.providers.contract.servers import machines, pool, site
from capyard.providers.contract.servers.calls import ServerDriver


def controllers(driver: ServerDriver) -> list[Controller[Any]]:
    return [
        Controller(driver.models.cluster, partial(site.decide, driver), common.milestone),
        Controller(driver.models.machine, partial(machines.decide, driver), common.milestone),
        Controller(driver.server, partial(pool.decide, driver)),
    ]
