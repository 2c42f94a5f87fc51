"""KubeadmControlPlane: a cluster's keys and kubeconfig, and the Machines that run its API servers and etcd.

`controller.decide` gathers the `facts`, and then asks each part for a plan: `membership` for the next Machine to add or
remove, `deletion` if the control plane is being deleted, and `addons` for kube-proxy and CoreDNS.
"""

from capyard.api.controlplane import KubeadmControlPlane
from capyard.controllers.controlplane import status
from capyard.controllers.controlplane.controller import decide
from capyard.engine.controller import Controller
from capyard.lifecycle.releases.reading import following_releases

CONTROLLERS = (following_releases(Controller(KubeadmControlPlane, decide, milestone=status.milestone)),)
