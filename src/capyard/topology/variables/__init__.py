"""The variables of a class: their definitions, and the defaults and checks of the values that a Cluster gives."""

from capyard.topology.variables.definitions import definitions_of, is_ready
from capyard.topology.variables.values import resolve

__all__ = ["definitions_of", "is_ready", "resolve"]
