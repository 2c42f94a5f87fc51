"""The provider API: all that an infrastructure provider is written against.

A `Provider` only makes and destroys things, and a `ServerProvider` only prepares and cleans servers. capyard derives
its kinds (`<Prefix>Cluster`, `<Prefix>Machine` and their templates) and keeps Cluster API's contract for them: start
signals, pausing, finalizers, IDs and conditions.

A *site* is one cluster's infrastructure, and a *host* is one machine in it. The site's ID is generated once into the
InfraCluster's spec, so it survives a restore or a move, which may change names and UIDs.

# Guarantees

- An object has its finalizer, and a site its stored ID, before capyard asks for anything to be made for it.
- `create_host` is called only when the site exists and the bootstrap data is ready. It is never called again once the
  InfraMachine has its provider ID, even if the host is gone.
- capyard removes the finalizer only after `destroy_host` or `destroy_site` has returned, unless the hosts are meant to
  stay: in a move, with `--keep-hosts`, or for a copy of an object.
- No site or host is made for a Cluster that is paused or held. None is destroyed while its object is paused, or by a
  plane that does not own the Cluster.
- A call that raises is tried again, with back-off, and the error shows in the object's conditions.

# Assumptions

- Every method is safe to call again after a crash or a cancellation at any point.
- `site` and `host` return None only if the thing surely does not exist. In doubt, they raise.
- Sites and hosts outlive the process, and any process can find them by the site's ID and the host's name alone.
- The provider stores `SiteRequest.claim` with the site, and returns it unchanged.
- No method blocks the event loop, which all of the provider's controllers share.

# Caveats

- Calls for different objects run concurrently, also within one site. Just after a change of leader, a call from the
  former leader may still be running.
- `destroy_site` may find hosts in the site, and either `destroy_` method may be asked for something that never existed.
- `ensure_site` is called again after each restart of capyard. To store a new claim, it is called even while paused.
- If a user removes the finalizer by hand, capyard never asks for the host to be destroyed.
- A change that the provider does not report through `changed` may go unnoticed for two minutes.
- A provider that keeps no claim cannot tell a former owner of a takeover while the cluster's API is out of its reach.
- Under upstream's core controllers there is no hold, so only pausing and the site's claim stop a call.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import ClassVar, Generic, TypeVar

from capyard.api.schema import Schema
from capyard.errors import Failure
from capyard.kube.objects import Model

__all__ = [
    "Changed",
    "Endpoint",
    "Host",
    "HostRequest",
    "HostState",
    "Inspection",
    "Logs",
    "Model",
    "Provider",
    "ProviderError",
    "Schema",
    "Server",
    "ServerError",
    "ServerProvider",
    "Site",
    "SiteRequest",
]

SiteSpec = TypeVar("SiteSpec", bound=Model)
HostSpec = TypeVar("HostSpec", bound=Model)
ServerSpec = TypeVar("ServerSpec", bound=Model)

Changed = Callable[[str, str | None], None]
"""Tells capyard to look again at a site (its ID and None) or at one of its hosts (the ID and the host's name)."""


class ProviderError(Failure):
    """A failure whose text, with the way out, is shown in the object's conditions. The call is tried again."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class SiteRequest(Generic[SiteSpec]):
    """What a site should be."""

    id: str
    spec: SiteSpec
    cluster: str
    """`namespace/name`, for messages only."""
    endpoint: Endpoint | None
    """The endpoint that the InfraCluster or the Cluster names already, if one does."""
    pod_cidrs: tuple[str, ...] = ()
    service_cidrs: tuple[str, ...] = ()
    claim: str = ""
    """Says whose the site is. Keep it with the site, as a tag for example, and give it back in `Site.claim`."""


@dataclass(frozen=True, slots=True)
class Site:
    """A site as it is now."""

    endpoint: Endpoint
    failure_domains: tuple[str, ...] = ()
    claim: str = ""
    """As the last `ensure_site` gave it. With it, no other namespace or plane can use the site by naming its ID."""
    trouble: str = ""
    """Why it cannot serve just now, with the way out. Raise only if the claim cannot be read: that stops a deletion."""


@dataclass(frozen=True, slots=True)
class HostRequest(Generic[HostSpec]):
    """What a host should be. `name` is unique within its site."""

    name: str
    spec: HostSpec
    provider_id: str
    """What the host's Node must carry as `spec.providerID`."""
    control_plane: bool
    version: str
    """The Kubernetes version, with its `v`. Empty if the Machine names none."""
    failure_domain: str
    bootstrap_data: bytes = field(repr=False)
    """In one of the provider's `bootstrap_formats`."""


class HostState(Enum):
    PREPARING = "Preparing"
    """Asked for, and waiting for something that `Host.message` names, such as an image."""
    BOOTSTRAPPING = "Bootstrapping"
    RUNNING = "Running"
    """The bootstrap data ran to its end, with success."""
    FAILED = "Failed"
    """The bootstrap data failed. `Host.message` holds the failing step and the end of its output."""
    STOPPED = "Stopped"


@dataclass(frozen=True, slots=True)
class Host:
    """A host as it is now."""

    state: HostState
    message: str = ""
    addresses: tuple[str, ...] = ()
    """Internal IP addresses."""
    restartable: bool = False
    """For a stopped host that should be running, as after a power cut. capyard then calls `restart_host`."""


@dataclass(frozen=True, slots=True)
class Logs:
    """The ends of a host's logs, for `capyard logs machine`, which redacts tokens and keys."""

    bootstrap: str
    """What the bootstrap data printed."""
    kubelet: str


class BaseProvider:
    """What both sorts of provider share.

    capyard constructs one with no arguments, and that must have no side effects. Its specs hold only the provider's own
    fields.
    """

    prefix: ClassVar[str]
    """`Sim` gives SimCluster and SimMachine, the part `sim`, and provider IDs `sim://<site>/<host>`."""
    bootstrap_formats: ClassVar[tuple[str, ...]] = ("cloud-config",)
    """What its hosts can run: `cloud-config`, `ignition` or both. A Machine with other data gets no host."""

    @classmethod
    def unusable(cls) -> str | None:
        """Why this provider cannot work on this computer, with the way out. None if it can."""
        return None


class Provider(BaseProvider, ABC, Generic[SiteSpec, HostSpec]):
    """A provider that makes hosts on demand."""

    site_spec: type[SiteSpec]
    host_spec: type[HostSpec]
    pools: ClassVar[bool] = False
    """Adds `<Prefix>MachinePool` and its template. capyard runs such a pool with the calls below."""
    capacity: ClassVar[Mapping[str, str]] = {}
    """A Node's `status.capacity`, if every host has the same. The cluster autoscaler needs it to scale up from zero."""

    @abstractmethod
    async def run(self, changed: Changed) -> None:
        """Do the provider's background work until cancelled. Sites and hosts must outlive the cancellation."""

    @abstractmethod
    async def site(self, site_id: str) -> Site | None:
        """The site, or None if it surely does not exist. Takes over one that another process has left."""

    @abstractmethod
    async def ensure_site(self, request: SiteRequest[SiteSpec]) -> None:
        """Make the site, or bring it in line with a changed spec."""

    @abstractmethod
    async def destroy_site(self, site_id: str) -> None:
        """Remove the site and any host still in it. Also called without `run`, by `capyard down --purge`."""

    @abstractmethod
    async def host(self, site_id: str, name: str) -> Host | None:
        """The host, or None if it surely does not exist."""

    @abstractmethod
    async def create_host(self, site_id: str, request: HostRequest[HostSpec]) -> None:
        """Begin to make the host, unless it exists. Returns as soon as `host` reports it."""

    async def restart_host(self, site_id: str, name: str) -> None:
        """Start a `restartable` host again from its own disk. This must not run its bootstrap data again."""
        raise ProviderError(f"The provider {self.prefix} cannot restart a host. Start it yourself")

    @abstractmethod
    async def destroy_host(self, site_id: str, name: str) -> None:
        """Returns when nothing of the host is left."""

    async def logs(self, site_id: str, name: str, since: datetime | None) -> Logs | None:
        """The host's logs, or None to have its Node asked. The command calls this without `run`: change nothing."""
        return None


@dataclass(frozen=True, slots=True)
class Server(Generic[ServerSpec]):
    """What is needed to log in to one server."""

    spec: ServerSpec
    credentials: Mapping[str, bytes] = field(repr=False, hash=False)
    """The data of the Secret that `spec.secretName` names."""


class ServerError(ProviderError):
    """A server cannot be asked. `reason` is one word for its condition, such as `Unreachable`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Inspection:
    """What a server reports about itself."""

    provider_id: str = ""
    """Of the host that the server is, or was about to become. The server itself must remember it."""
    host: Host | None = None
    """None with a provider ID means that `start` was cut short, and should be called again."""
    version: str = ""
    """The Kubernetes version that it can run as it is, with its `v`."""
    lacks: str = ""
    """If it can run none, why."""
    unusable: str = ""
    """Why it must not be claimed at all, such as that it is somebody's node."""


class ServerProvider(BaseProvider, ABC, Generic[ServerSpec, HostSpec]):
    """A provider whose servers exist already, each as a `<Prefix>Host`.

    capyard claims, returns and quarantines them.
    """

    server_spec: type[ServerSpec]
    host_spec: type[HostSpec]

    def installs(self, spec: HostSpec) -> bool:
        """Whether `start` can give a server another version than it has."""
        return False

    @abstractmethod
    async def inspect(self, server: Server[ServerSpec]) -> Inspection:
        """Ask the server what it is, and change nothing. Raise ServerError if it cannot be asked."""

    @abstractmethod
    async def start(self, server: Server[ServerSpec], request: HostRequest[HostSpec]) -> None:
        """Begin to make a free server this host. Does nothing if it is another, or its bootstrap data has begun."""

    @abstractmethod
    async def clean(self, server: Server[ServerSpec], provider_id: str) -> None:
        """Returns when the server is not that host, or no longer. Any other host stays untouched."""

    async def logs(self, server: Server[ServerSpec], provider_id: str, since: datetime | None) -> Logs | None:
        """The logs of the host that the server is, or None to have its Node asked."""
        return None
