"""Cluster: ties the infrastructure, the control plane and the workers together, and takes them down in order."""

from capyard.api.cluster import Cluster
from capyard.controllers.cluster.decide import decide
from capyard.controllers.cluster.stamping import note_replacement
from capyard.controllers.cluster.status import milestone
from capyard.engine.controller import Controller

CONTROLLERS = (Controller(Cluster, decide, milestone), Controller(Cluster, note_replacement, side_job="custody"))
