"""Every core controller. Each package names its own in `CONTROLLERS`."""

import importlib
import importlib.util
from typing import Any

from capyard.controllers.common.supervision import supervised
from capyard.engine.controller import Controller

_PACKAGES = ("cluster", "machine", "machineset", "deployment", "pool", "health", "addons", "bootstrap", "controlplane")


def controllers() -> list[Controller[Any]]:
    names = (f"capyard.controllers.{name}" for name in _PACKAGES)
    packages = (importlib.import_module(name) for name in names if importlib.util.find_spec(name))
    return [supervised(controller) for package in packages for controller in getattr(package, "CONTROLLERS", ())]
