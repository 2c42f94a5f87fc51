"""KubeadmConfig: the data with which a host boots and becomes a Node."""

from capyard.api.bootstrap import KubeadmConfig
from capyard.controllers.bootstrap.controller import decide
from capyard.engine.controller import Controller

CONTROLLERS = (Controller(KubeadmConfig, decide, milestone=lambda status: status.data_secret_name),)
