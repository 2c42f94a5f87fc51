"""The Sim provider."""

from capyard.providers.api import Provider
from capyard.providers.sim.specs import HostSpec, SiteSpec


class Sim(Provider[SiteSpec, HostSpec]):
    prefix = "Sim"
    site_spec = SiteSpec
    host_spec = HostSpec
