"""The functions and operators that a rule can call. Importing a module registers its functions."""

from capyard.topology.cel.library import collections, network, standard, strings, times, versions
from capyard.topology.cel.library.overloads import OVERLOADS, Overload

__all__ = ["OVERLOADS", "Overload", "collections", "network", "standard", "strings", "times", "versions"]
