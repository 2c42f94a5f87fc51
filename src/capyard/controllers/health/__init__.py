"""The MachineHealthCheck controller: judges Machines, and asks others to deal with the unhealthy. It deletes none."""

from capyard.api.health import MachineHealthCheck
from capyard.controllers.health.decide import decide
from capyard.engine.controller import Controller

CONTROLLERS = (Controller(MachineHealthCheck, decide),)
