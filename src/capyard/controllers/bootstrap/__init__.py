"""KubeadmConfig: the data with which a host boots and becomes a Node.

`controller` decides when the data is made. `data` puts a `boot` together from `contents`, and has `cloudconfig`, with
`jinja_yaml`, or `ignition` translate it.
`lock` lets only one Machine run `kubeadm init`, and `tokens` keeps the token alive with which the others join.
"""

from capyard.api.bootstrap import KubeadmConfig
from capyard.controllers.bootstrap.controller import decide
from capyard.engine.controller import Controller

CONTROLLERS = (Controller(KubeadmConfig, decide, milestone=lambda status: status.data_secret_name),)
