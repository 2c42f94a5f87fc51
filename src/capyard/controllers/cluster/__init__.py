"""Cluster: ties the infrastructure, the control plane and the workers together, and takes them down in order."""

from functools import partial
from typing import Any

from capyard.api.cluster import Cluster
from capyard.api.machine import Machine
from capyard.controllers.cluster import ownership_sync
from capyard.controllers.cluster.decide import decide
from capyard.controllers.cluster.status import milestone
from capyard.engine.controller import Controller
from capyard.lifecycle import topologies


def controllers(topology: topologies.Decide) -> tuple[Controller[Any], ...]:
    """`topology` decides for the topology of a Cluster that has one."""
    return (
        Controller(Cluster, partial(decide, topology=topology), milestone),
        Controller(Cluster, ownership_sync.decide, secondary="custody"),
        Controller(Machine, ownership_sync.give_up_claim, secondary="handover"),
    )
