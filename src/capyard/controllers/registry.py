"""Every core controller."""

from typing import Any

from capyard.controllers import (
    addons,
    bootstrap,
    cluster,
    controlplane,
    deployment,
    health,
    machine,
    machineset,
    pool,
    relinking,
)
from capyard.controllers.common import identity
from capyard.controllers.common.supervision import supervised
from capyard.engine.controller import Controller
from capyard.engine.gate import Gate

GATE: Gate = identity.restraint


def controllers() -> list[Controller[Any]]:
    packages = (cluster, machine, machineset, deployment, pool, health, addons, bootstrap, controlplane)
    return [*(supervised(each) for package in packages for each in package.CONTROLLERS), relinking.CONTROLLER]
