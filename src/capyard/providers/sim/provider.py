"""The Sim provider. It serves the sites that it is asked about, or forwards to the process that serves them already."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from functools import partial

from capyard.kube import heap, network
from capyard.providers.api import Changed, Host, HostRequest, Logs, Provider, ProviderError, Site, SiteRequest
from capyard.providers.sim import commands, control, disk
from capyard.providers.sim.commands import Command, Reply
from capyard.providers.sim.disk import Folder
from capyard.providers.sim.model import kubelet
from capyard.providers.sim.site import ServedSite
from capyard.providers.sim.specs import CAPACITY, HostSpec, SiteSpec

log = logging.getLogger(__name__)

_HANDOVER_TRIES, _HANDOVER_PAUSE = 200, 0.05


class Sim(Provider[SiteSpec, HostSpec]):
    prefix = "Sim"
    bootstrap_formats = ("cloud-config", "ignition")
    pools = True
    capacity = CAPACITY
    site_spec = SiteSpec
    host_spec = HostSpec

    def __init__(self) -> None:
        self._changed: Changed | None = None
        self._served: dict[str, ServedSite] = {}
        self._followers: dict[str, asyncio.Task[None]] = {}
        self._hosts_seen: defaultdict[str, set[str]] = defaultdict(set)
        """For each site that another process serves, the hosts to report again if changes may have been missed."""

    async def run(self, changed: Changed) -> None:
        network.allow_many_connections()
        heap.tune()
        self._changed = changed
        try:
            await asyncio.Event().wait()
        finally:
            self._changed = None
            for follower in self._followers.values():
                follower.cancel()
            while self._served:
                self._served.popitem()[1].close()

    async def site(self, site_id: str) -> Site | None:
        return (await self._ask(site_id, commands.Look())).site

    async def ensure_site(self, request: SiteRequest[SiteSpec]) -> None:
        await self._ask(
            request.id,
            commands.Ensure(spec=request.spec, cluster=request.cluster, endpoint=request.endpoint, claim=request.claim),
        )

    async def destroy_site(self, site_id: str) -> None:
        await self._ask(site_id, commands.Destroy())

    async def host(self, site_id: str, name: str) -> Host | None:
        reply = await self._ask(site_id, commands.Look(host=name))
        if site_id in self._followers:
            self._hosts_seen[site_id].add(name)
        return reply.host

    async def create_host(self, site_id: str, request: HostRequest[HostSpec]) -> None:
        if not (await self._ask(site_id, commands.CreateHost(request=request))).site:
            raise ProviderError(f"the Sim site {site_id} is not in {disk.root()}: check $CAPYARD_HOSTS")

    async def destroy_host(self, site_id: str, name: str) -> None:
        await self._ask(site_id, commands.DestroyHost(host=name))

    async def logs(self, site_id: str, name: str, since: datetime | None) -> Logs:
        """Reads the site's journal, since asking for a site that nobody serves would take it over."""
        try:
            commits = Folder(site_id).peek()
        except OSError as error:
            raise ProviderError(
                f"Sim cannot read its site in {disk.root()} on this computer: {error.strerror}."
            ) from None
        if host := dict(entry for commit in commits for entry in commit.hosts).get(name):
            return kubelet.logs(host, since)
        raise ProviderError("Its host no longer exists.")

    async def _ask(self, site_id: str, command: Command) -> Reply:
        """Performs a command, and retries while the site passes from one process to another."""
        try:
            for _ in range(_HANDOVER_TRIES):
                with suppress(control.HolderGone):
                    return await self._ask_holder(site_id, command)
                await asyncio.sleep(_HANDOVER_PAUSE)
        except OSError as error:
            raise ProviderError(
                f"Sim cannot keep its state in {disk.root()}: {error.strerror}. Cure that, or set $CAPYARD_HOSTS"
            ) from None
        raise ProviderError(f"another process holds the lock in {disk.root() / site_id} but does not serve it: end it")

    async def _ask_holder(self, site_id: str, command: Command) -> Reply:
        """Performs a command in the process that holds the site's lock. If no process holds it, this one takes it."""
        if (served := self._served.get(site_id)) and not served.closed:
            return served.perform(command)
        self._served.pop(site_id, None)
        if not isinstance(command, commands.Ensure) and not (disk.is_site_id(site_id) and Folder(site_id).has_site()):
            return Reply()
        folder = Folder(site_id)
        if folder.acquire():
            served = await self._start_serving(site_id, folder, command)
            return served.perform(command) if served else Reply()
        reply = await control.send(folder.control, command)
        if self._changed and reply.site and site_id not in self._followers:
            self._followers[site_id] = asyncio.create_task(self._follow(site_id, folder))
        return reply

    async def _start_serving(self, site_id: str, folder: Folder, command: Command) -> ServedSite | None:
        listener = served = None
        try:
            if not folder.has_site() and isinstance(command, commands.Ensure):
                listener = ServedSite.create(folder, command)
            if folder.has_site():
                served = self._served[site_id] = ServedSite(folder, partial(self._announce, site_id))
        finally:
            if not served:
                if not folder.has_site():
                    folder.remove()
                folder.release()
        if served:
            await served.open(listener)
        return served

    async def _follow(self, site_id: str, folder: Folder) -> None:
        """Passes on another process's changes, and takes over its site when that process ends."""
        try:
            with suppress(control.HolderGone):
                await control.follow(folder.control, partial(self._announce, site_id))
        finally:
            del self._followers[site_id]
        try:
            await self.site(site_id)
        except ProviderError as error:
            log.warning("cannot take over the site %s: %s", site_id, error)
        self._announce(site_id, None)

    def _announce(self, site_id: str, host: str | None) -> None:
        if self._changed:
            self._changed(site_id, host)
            for missed in () if host else self._hosts_seen.pop(site_id, ()):
                self._changed(site_id, missed)
