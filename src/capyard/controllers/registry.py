"""Every core controller."""

from typing import Any

from capyard.controllers import (
    addons,
    bootstrap,
    cluster,
    controlplane,
    deployment,
    extensions,
    health,
    machine,
    machineset,
    pool,
    release,
    relinking,
    upgrade,
)
from capyard.controllers.topology import decide as topology
from capyard.controllers.topology import reading as topology_reading
from capyard.engine.controller import Controller
from capyard.engine.gate import Gate
from capyard.hold import rules
from capyard.lifecycle.common_steps import with_common_steps

GATE: Gate = rules.hold_reason


def controllers() -> list[Controller[Any]]:
    packages = (machine, machineset, deployment, pool, health, addons, bootstrap, controlplane, extensions)
    of_packages = (each for package in packages for each in package.CONTROLLERS)
    with_topologies = (*cluster.controllers(topology.decide), *release.controllers(topology_reading.as_asked))
    return [*map(with_common_steps, (*with_topologies, *of_packages)), relinking.CONTROLLER, upgrade.CONTROLLER]
