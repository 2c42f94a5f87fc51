"""The saved state of one simulated host."""

from datetime import datetime, timedelta

from capyard.fakeapi.shapes import Taint
from capyard.kube.objects import Model
from capyard.providers.api import HostState


class Kubelet(Model):
    """How kubeadm set the kubelet up, which is how it registers its Node."""

    node: str
    version: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]


class Component(Model):
    """One static Pod's container."""

    name: str
    image: str
    flags: tuple[str, ...] = ()


class ControlPlane(Model):
    """The static Pods and the serving certificate of a control-plane host."""

    version: str
    components: tuple[Component, ...]
    port: int
    names: tuple[str, ...]
    """The subject alternative names in the API server's certificate."""
    issued: datetime
    validity: timedelta


class SimHost(Model):
    name: str
    provider_id: str
    address: str
    version: str = ""
    zone: str = ""
    powered: bool = True
    state: HostState = HostState.BOOTSTRAPPING
    message: str = ""
    boots_at: datetime | None = None
    booted_at: datetime | None = None
    kubelet_error: str = ""
    """Why the kubelet exits as soon as it starts."""
    fail_bootstrap: bool = False
    bootstrap_data: bytes = b""
    """Kept only until the host has booted."""
    kubelet: Kubelet | None = None
    control_plane: ControlPlane | None = None
