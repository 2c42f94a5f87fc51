"""The Sim provider for the simulator."""

import asyncio

from msgspec.structs import replace

from capyard.providers.api import Changed, Host, HostRequest, Provider, ProviderError, Site, SiteRequest
from capyard.providers.sim.specs import CAPACITY, HostSpec, SiteSpec
from capyard.simulator.hosts import Hosts


class WorldSim(Provider[SiteSpec, HostSpec]):
    """Has the same kinds as Sim, but keeps its hosts in memory, with no files and no sockets."""

    prefix = "Sim"
    bootstrap_formats = ("cloud-config", "ignition")
    pools = True
    capacity = CAPACITY
    site_spec = SiteSpec
    host_spec = HostSpec

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

    async def run(self, changed: Changed) -> None:
        self._hosts.listeners[changed] = None
        try:
            await asyncio.Event().wait()
        finally:
            del self._hosts.listeners[changed]

    async def site(self, site_id: str) -> Site | None:
        site = self._hosts.sites.get(site_id)
        return Site(site.endpoint, site.cluster.facts.failure_domains, site.cluster.facts.claim) if site else None

    async def ensure_site(self, request: SiteRequest[SiteSpec]) -> None:
        site, named = self._hosts.sites.get(request.id), request.endpoint
        if named and self._hosts.at(named) is not site:
            raise ProviderError(f"this site cannot be served at {named.host}:{named.port}")
        site = site or self._hosts.create_site(request.id, request.cluster, named or self._hosts.free_endpoint())
        with site.change() as cluster:
            cluster.facts = replace(
                cluster.facts,
                cluster=request.cluster,
                failure_domains=request.spec.failure_domains,
                claim=request.claim,
            )

    async def destroy_site(self, site_id: str) -> None:
        self._hosts.destroy(site_id)

    async def host(self, site_id: str, name: str) -> Host | None:
        site = self._hosts.sites.get(site_id)
        return site.cluster.report(name) if site else None

    async def create_host(self, site_id: str, request: HostRequest[HostSpec]) -> None:
        if (site := self._hosts.sites.get(site_id)) is None:
            raise ProviderError(f"the site {site_id} does not exist")
        with site.change() as cluster:
            cluster.create_host(request)

    async def destroy_host(self, site_id: str, name: str) -> None:
        if site := self._hosts.sites.get(site_id):
            with site.change() as cluster:
                cluster.destroy_host(name)
