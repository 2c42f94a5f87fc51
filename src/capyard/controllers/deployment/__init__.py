"""The MachineDeployment controller: replaces workers, through MachineSets, when their template changes."""

from capyard.api.deployment import MachineDeployment
from capyard.controllers.deployment.decide import decide
from capyard.controllers.deployment.status import milestone
from capyard.engine.controller import Controller
from capyard.lifecycle.releases.reading import following_releases

CONTROLLERS = (following_releases(Controller(MachineDeployment, decide, milestone)),)
