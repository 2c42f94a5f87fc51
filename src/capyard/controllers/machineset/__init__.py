"""MachineSet: keeps a number of like Machines in being."""

from capyard.api.machineset import MachineSet
from capyard.controllers.common import fleet
from capyard.controllers.machineset.decide import decide
from capyard.engine.controller import Controller

CONTROLLERS = (Controller(MachineSet, decide, fleet.is_complete),)
