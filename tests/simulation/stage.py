"""All that one history shares: its seed's chance, the hosts, the plane of the moment, and those who watch them."""

import asyncio
from contextlib import suppress
from functools import partial
from string import ascii_uppercase

from capyard.fakeapi import kinds
from capyard.kube.objects import Key
from capyard.simulator.hosts import Hosts
from tests.simulation import objects as o
from tests.simulation.expected_machines import ExpectedMachines
from tests.simulation.faulty_api import CALM
from tests.simulation.planes import Plane
from tests.simulation.trace import Trace
from tests.simulation.witness import Witness

_CLAIM = Key("kube-system", "capyard-manager")
_RENEWAL = ("patch KubeadmConfig c-mp", "patch KubeadmConfig c-mp status", "patch Secret c-mp")


class _WatchedHosts(Hosts):
    def __init__(self, changed):
        super().__init__()
        self._changed = changed

    def create_site(self, *arguments):
        site = super().create_site(*arguments)
        site.listeners[partial(self._changed, site)] = None
        return site


class Stage:
    def __init__(self, rng, tasks):
        self.rng, self.tasks, self.trace = rng, tasks, Trace()
        self.hosts = _WatchedHosts(self._site_changed)
        self.expected = ExpectedMachines(self.trace)
        self.witness = Witness(self.trace, self.expected)
        self.fault_rates = CALM
        self.has_foreign_provider = False
        self.is_unowned = False
        self.has_gone_back = False
        """Whether production runs on an old snapshot of its own store."""
        self.has_had_one_plane = True
        """By ID, of production."""
        self.has_lost_objects = False
        """Set once a backup has been restored that was old, or taken in the middle of a deletion."""
        self.manifests, self.backups, self.put_back = [], [], []
        self.topology = None
        """What the topology may write, if the cluster has one."""
        self.policy = None
        """The RolloutPolicy that every plane has, as Git would see to."""
        self.after_write = []
        """Each is called with the process that wrote."""
        self.last_write = (0, "")
        self.plane, self._renewed, self._names = None, 0, iter(ascii_uppercase)

    @property
    def site(self):
        return next(iter(self.hosts.sites.values()), None)

    @property
    def is_claimed(self):
        cluster = self.site and self.site.cluster
        return bool(cluster and (cluster.facts.claim or cluster.store.get(kinds.CONFIG_MAP, _CLAIM)))

    def set_reachable(self, is_reachable):
        """Nothing but the cluster shows that a snapshot is from before its init, unless its site keeps a claim."""
        is_needed = self.has_foreign_provider and self.witness.is_from_before_init
        self.site.set_reachable(is_reachable or is_needed)
        self.expected.is_blind |= self.has_gone_back and not self.site.cluster.facts.reachable

    def nodes(self):
        return self.site.cluster.store.all(kinds.NODE) if self.site else []

    def new_plane(self, *, in_place=False):
        """Production from now on. One that is put back in place keeps its ID, and so owns what it owned."""
        old, self.plane = self.plane, self.new_copy()
        self.has_gone_back = self.witness.is_from_before_init = False
        if in_place:
            self.plane.world.plane = old.world.plane
        if old is None or self.is_unowned:
            self.witness.owner = self.plane.world.plane
        self.has_had_one_plane &= old is None or (in_place and not self.is_unowned)
        self.is_unowned = False
        return self.plane

    def new_copy(self):
        plane = Plane(self, next(self._names))
        plane.world.server.observers.append(partial(self._stored, plane))
        if self.policy:
            plane.world.server.load(self.policy)
        return plane

    def wrote(self, process, what):
        now = asyncio.get_running_loop().time()
        # A pool may start a host at any time, so its token is renewed for as long as it lives.
        if what == "patch KubeadmConfig c-mp":
            self._renewed = now
        is_renewal = "bootstrap-token-" in what or (now - self._renewed < 5 and what in _RENEWAL)
        if not is_renewal:
            self.last_write = (now, f"{process}: {what}")
        for listener in list(self.after_write):
            listener(process)

    async def writes(self, count, patience):
        """Waits for so many more, and returns the process that made the last. None if they do not come."""
        last, seen = asyncio.get_running_loop().create_future(), []

        def listener(process):
            seen.append(process)
            if len(seen) == count and not last.done():
                last.set_result(process)

        self.after_write.append(listener)
        try:
            with suppress(TimeoutError):
                return await asyncio.wait_for(last, patience)
        finally:
            self.after_write.remove(listener)

    def _stored(self, plane, change):
        self.trace.stored(change.new)
        if change.kind.kind == "Event":
            return
        if plane is not self.plane:
            self.witness.stored_in_a_copy(change, plane)
            return
        if change.user.startswith("system:"):
            self.trace.note("collector", f"{change.verb} {o.title(change.new or change.old)}")
        if self.topology:
            self.topology.stored(change)
        self.witness.stored(change, plane)

    def _site_changed(self, site, record):
        for entry in record.entries:
            self.trace.note("hosts", f"{entry.event} {entry.host} {entry.detail}".rstrip())
        self.witness.site_changed(site.cluster, record.entries)
        for entry in record.entries:
            if entry.event in ("host-created", "host-destroyed") and not self.witness.by_hand:
                self.wrote(self.plane.leaders.get("provider"), f"{entry.event} {entry.host}")
