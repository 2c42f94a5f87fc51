"""What can be asked of a site, by its own process or through its control socket. `do` names the command."""

from capyard.kube.objects import Model
from capyard.providers.api import Endpoint, Host, HostRequest, Site
from capyard.providers.sim.specs import HostSpec, SiteSpec


class _Command(Model, tag_field="do", forbid_unknown_fields=True):
    pass


class Look(_Command, tag="look"):
    host: str = ""


class Ensure(_Command, tag="ensure-site"):
    spec: SiteSpec
    cluster: str
    endpoint: Endpoint | None
    claim: str = ""


class Destroy(_Command, tag="destroy-site"):
    pass


class CreateHost(_Command, tag="create-host"):
    request: HostRequest[HostSpec]


class DestroyHost(_Command, tag="destroy-host"):
    host: str


class Stop(_Command, tag="stop"):
    host: str


class Start(_Command, tag="start"):
    host: str


class Disconnect(_Command, tag="disconnect"):
    pass


class Reconnect(_Command, tag="reconnect"):
    pass


Command = Look | Ensure | Destroy | CreateHost | DestroyHost | Stop | Start | Disconnect | Reconnect


class Reply(Model):
    """The site, and the host that the command named, after the command. None where there is none."""

    site: Site | None = None
    host: Host | None = None
    error: str = ""
