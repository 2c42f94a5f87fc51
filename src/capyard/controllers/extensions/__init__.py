"""Discovers each runtime extension's handlers, and notes on each Cluster which extensions it relies on."""

from capyard.api.cluster import Cluster
from capyard.api.extension import ExtensionConfig
from capyard.controllers.extensions import config, reliance
from capyard.engine.controller import Controller

CONTROLLERS = (
    Controller(ExtensionConfig, config.decide, config.milestone),
    Controller(Cluster, reliance.decide, secondary="extensions"),
)
