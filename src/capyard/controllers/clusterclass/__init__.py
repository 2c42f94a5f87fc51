"""The ClusterClass controller: lists a class's variables in its status, and reports on its templates."""

from capyard.api.clusterclass import ClusterClass
from capyard.controllers.clusterclass.decide import decide
from capyard.engine.controller import Controller

# Clusters wait for the variables, so every change of the status is written at once.
CONTROLLERS = (Controller(ClusterClass, decide, milestone=repr),)
