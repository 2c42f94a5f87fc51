"""Every core controller."""

from typing import Any

from capyard.controllers import (
    addons,
    bootstrap,
    cluster,
    clusterclass,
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
from capyard.engine.gate import Denied, Gate
from capyard.engine.view import View
from capyard.hold import rules
from capyard.hooks import deletion
from capyard.kube.objects import Resource
from capyard.lifecycle.common_steps import with_common_steps


def _gate(view: View, obj: Resource) -> Denied | None:
    return rules.hold_reason(view, obj) or deletion.gate(view, obj)


GATE: Gate = _gate


def controllers() -> list[Controller[Any]]:
    packages = (
        clusterclass,
        machine,
        machineset,
        deployment,
        pool,
        health,
        addons,
        bootstrap,
        controlplane,
        extensions,
    )
    of_packages = (each for package in packages for each in package.CONTROLLERS)
    with_topologies = (*cluster.controllers(topology.decide), *release.controllers(topology_reading.as_asked))
    return [*map(with_common_steps, (*with_topologies, *of_packages)), relinking.CONTROLLER, upgrade.CONTROLLER]
