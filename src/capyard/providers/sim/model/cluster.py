"""One site: its hosts, the cluster that they form, and the ledger of what happened to both."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from ipaddress import IPv4Address

from msgspec.structs import replace

from capyard.fakeapi import kinds, pods
from capyard.fakeapi.rest import Rest
from capyard.fakeapi.store import Store, key_of, with_fields
from capyard.kube.objects import Json, Key, Model, dig
from capyard.providers import failures
from capyard.providers.api import Host, HostRequest, HostState
from capyard.providers.sim.model import kubeadm, kubelet, ledger, nodes, userdata, workloads
from capyard.providers.sim.model.etcd import Alarm, Etcd, EtcdError, Member
from capyard.providers.sim.model.hosts import Component, SimHost
from capyard.providers.sim.model.userdata import BootFailure
from capyard.providers.sim.specs import HostSpec

# Reserved for benchmarks (RFC 2544), so that nobody takes a simulated address for a real one.
_FIRST_ADDRESS = IPv4Address("198.18.0.1")


class Facts(Model):
    """A site's state, apart from its hosts and objects."""

    id: str
    cluster: str
    port: int
    address: str = "127.0.0.1"
    failure_domains: tuple[str, ...] = ()
    reachable: bool = True
    hosts_created: int = 0
    identity: kubeadm.Identity | None = None
    etcd: Etcd | None = None
    claim: str = ""


class Commit(Model):
    """What changed in one use of the model, in the form in which it is saved.

    None stands for a host or an object that is gone.
    """

    version: int
    facts: Facts | None = None
    hosts: tuple[tuple[str, SimHost | None], ...] = ()
    objects: tuple[tuple[str, Key, Json | None], ...] = ()
    entries: tuple[ledger.Entry, ...] = ()

    @property
    def empty(self) -> bool:
        return not (self.facts or self.hosts or self.objects or self.entries)


class Cluster:
    """The model of one site. To use it, call `advance(now)`, then any operations, then `commit()`."""

    def __init__(self, facts: Facts, now: datetime) -> None:
        self.facts = facts
        self.store = Store(facts.id, now)
        self.hosts: dict[str, SimHost] = {}
        self._committed_facts = facts
        self._changed_hosts: set[str] = set()
        self._entries: list[ledger.Entry] = []

    @classmethod
    def restored(cls, commits: Iterable[Commit], now: datetime) -> "Cluster":
        """Rebuilds the model from a snapshot and the commits after it."""
        snapshot, *later = commits
        assert snapshot.facts
        cluster = cls(snapshot.facts, now)
        for commit in (snapshot, *later):
            cluster.facts = cluster._committed_facts = commit.facts or cluster.facts
            cluster.store.load(commit.version, commit.objects)
            for name, host in commit.hosts:
                cluster._set_host(name, host)
        cluster._changed_hosts.clear()
        return cluster

    def snapshot(self) -> Commit:
        """Returns a commit that holds the complete state."""
        objects = (
            (name, key, obj)
            for name, objects_by_key in self.store.resources().items()
            for key, obj in objects_by_key.items()
        )
        hosts = tuple(self.hosts.items())
        return Commit(version=self.store.version, facts=self.facts, hosts=hosts, objects=tuple(objects))

    def advance(self, now: datetime) -> None:
        """Sets the time, and boots the hosts that are due."""
        self.store.now = now
        while (host := self._next_to_boot()) and host.boots_at and host.boots_at <= now:
            self._boot(host)

    def next_boot(self) -> datetime | None:
        host = self._next_to_boot()
        return host.boots_at if host else None

    def commit(self) -> Commit:
        """Lets the cluster's controllers react, and returns all changes since the last commit."""
        if self.store.pending:
            workloads.settle(self.store, self.live_nodes())
            self._replace_mirror_pods()
        changes = self.store.take_changes()
        commit = Commit(
            version=self.store.version,
            facts=None if self.facts == self._committed_facts else self.facts,
            hosts=tuple((name, self.hosts.get(name)) for name in sorted(self._changed_hosts)),
            objects=tuple((*at, new) for at, new in {(c.resource, c.key): c.new for c in changes}.items()),
            entries=tuple(self._entries),
        )
        self._committed_facts, self._changed_hosts, self._entries = self.facts, set(), []
        return commit

    def note(self, event: ledger.Event, host: str = "", detail: str = "") -> None:
        """Adds an entry to the ledger."""
        facts, now = self.facts, self.store.now
        self._entries.append(
            ledger.Entry(
                format=ledger.FORMAT,
                time=now,
                site=facts.id,
                cluster=facts.cluster,
                event=event,
                host=host,
                detail=detail,
            )
        )

    def report(self, name: str) -> Host | None:
        """Returns the host as the provider API describes it, or None if it does not exist."""
        if (host := self.hosts.get(name)) is None:
            return None
        if not host.powered:
            return Host(HostState.STOPPED, "The host was stopped through Sim's control socket.", (host.address,))
        exits = kubelet.exit_line(host.kubelet_error) if host.kubelet_error else ""
        return Host(host.state, failures.with_kubelets_error(host.message, exits), (host.address,))

    def api_servers(self) -> list[SimHost]:
        """The hosts whose API server answers, oldest first."""
        if self.facts.etcd and not self.facts.etcd.leader:
            return []
        return [host for host in self.hosts.values() if host.control_plane and self.runs(host, "kube-apiserver")]

    def behind_endpoint(self) -> SimHost | None:
        """The host that the site's endpoint leads to: the newest whose API server answers."""
        servers = self.api_servers() if self.facts.reachable else []
        return servers[-1] if servers else None

    def live_nodes(self) -> set[str]:
        """The names of the Nodes whose kubelet runs."""
        return {host.kubelet.node for host in self._powered_hosts() if host.kubelet}

    def runs(self, host: SimHost, name: str) -> bool:
        """Whether the control-plane component of this name is running on the host."""
        components = host.control_plane.components if host.powered and host.control_plane else ()
        return any(each.name == name and not self._crash(host, each) for each in components)

    def create_host(self, request: HostRequest[HostSpec]) -> None:
        if request.name in self.hosts:
            return
        host = SimHost(
            name=request.name,
            provider_id=request.provider_id,
            address=str(_FIRST_ADDRESS + self.facts.hosts_created % 2**17),
            version=request.version,
            zone=request.failure_domain,
            boots_at=self.store.now + timedelta(seconds=request.spec.boot_seconds),
            fail_bootstrap=request.spec.fail_bootstrap,
            bootstrap_data=request.bootstrap_data,
        )
        self.facts = replace(self.facts, hosts_created=self.facts.hosts_created + 1)
        self._set_host(host.name, host)
        self.note("host-created", host.name, "control-plane" if request.control_plane else "worker")
        self.advance(self.store.now)

    def destroy_host(self, name: str) -> None:
        if host := self.hosts.get(name):
            self.note("host-destroyed", name)
            self._set_host(name, None)
            self._stop_reporting(host)

    def destroy(self) -> None:
        for name in list(self.hosts):
            self.note("host-destroyed", name)
            self._set_host(name, None)
        self.note("site-destroyed")

    def set_power(self, name: str, on: bool) -> None:
        if (host := self.hosts[name]).powered == on:
            return
        self.note("host-started" if on else "host-stopped", name)
        self._set_host(name, replace(host, powered=on))
        if on:
            self._start_reporting(self.hosts[name])
            self.advance(self.store.now)
        else:
            self._stop_reporting(host)

    def upgrade_host(self, name: str, version: str) -> None:
        """Has a running host's kubelet and control plane take a new version, as an in-place upgrade does."""
        host = self.hosts[name]
        if host.kubelet is None or host.kubelet.version == version:
            return
        plane = replace(host.control_plane, version=version) if host.control_plane else None
        self._set_host(name, replace(host, kubelet=replace(host.kubelet, version=version), control_plane=plane))
        self.note("host-upgraded", name, version)
        if node := self._node_of(host):
            info = node["status"]["nodeInfo"] | {"kubeletVersion": version}
            self.store.put(kinds.NODE, with_fields(node, "status", nodeInfo=info))

    def remove_member(self, member_id: int) -> None:
        """Removes an etcd member. Raises EtcdError if etcd would refuse."""
        etcd = self.etcd
        member = next((each for each in etcd.members if each.id == member_id), None)
        try:
            remaining = etcd.without(member_id, self._etcd_up())
        except EtcdError as error:
            if member:
                self.note("member-removal-refused", member.name, str(error))
            raise
        assert member
        self.note("member-removed", member.name)
        self._set_etcd(remaining)
        for host in self._powered_hosts():
            if host.provider_id == member.host:
                self._report_static_pods(host)

    def move_leader(self, target: int, asked: Member) -> None:
        """Asks a member to hand etcd's leadership to `target`. Raises EtcdError if etcd would refuse."""
        etcd = self.etcd.led_by(target, asked, self._etcd_up())
        if etcd != self.facts.etcd:
            self.note("leader-moved", next(member.name for member in etcd.members if member.id == target))
            self._set_etcd(etcd)

    def set_alarm(self, alarm: Alarm, active: bool) -> None:
        etcd = self.etcd
        others = tuple(each for each in etcd.alarms if each != alarm)
        self._set_etcd(replace(etcd, alarms=(*others, alarm) if active else others))

    def _set_host(self, name: str, host: SimHost | None) -> None:
        self._changed_hosts.add(name)
        if host:
            self.hosts[name] = host
        else:
            self.hosts.pop(name, None)

    def _powered_hosts(self) -> list[SimHost]:
        return [host for host in self.hosts.values() if host.powered]

    def _next_to_boot(self) -> SimHost | None:
        waiting = [(host.boots_at, host.name) for host in self.hosts.values() if host.boots_at and host.powered]
        return self.hosts[min(waiting)[1]] if waiting else None

    def _boot(self, host: SimHost) -> None:
        booted = replace(host, state=HostState.RUNNING, boots_at=None, booted_at=self.store.now, bootstrap_data=b"")
        try:
            setup = self._run_bootstrap_data(host)
        except BootFailure as failure:
            self.note("boot-failed", host.name, str(failure))
            failed = replace(booted, state=HostState.FAILED, message=str(failure), kubelet_error=failure.kubelet_error)
            self._set_host(host.name, failed)
            return
        if setup is None:
            self._set_host(host.name, replace(booted, message="The bootstrap data runs no kubeadm, so no Node joins."))
            return
        self.admit(booted, setup)

    def admit(self, host: SimHost, setup: kubeadm.Setup) -> None:
        """Makes a running host part of the cluster, as kubeadm does once its checks have passed."""
        if setup.identity and self.facts.identity:
            self._forget_cluster()
        booted = replace(host, kubelet=setup.kubelet, control_plane=setup.control_plane)
        self._set_host(host.name, booted)
        self.note("init" if setup.identity else "join", host.name, setup.kubelet.version)
        if setup.identity:
            etcd = Etcd(id=self._new_id()) if setup.identity.etcd_ca else None
            self.facts = replace(self.facts, identity=setup.identity, etcd=etcd)
        for kind, obj in setup.objects:
            Rest(self.store).create(kind, key_of(obj).namespace, obj)
        if setup.control_plane and (etcd := self.facts.etcd):
            member = Member(id=self._new_id(), name=setup.kubelet.node, host=host.provider_id, address=host.address)
            self.note("member-added", member.name)
            self._set_etcd(replace(etcd, members=(*etcd.members, member)))
        self.store.remove(kinds.NODE.plural, Key("", setup.kubelet.node))
        self._start_reporting(booted)

    def _forget_cluster(self) -> None:
        """Drops the former cluster before a new init.

        Its objects went with its last control-plane host. Its workers keep running, and never join the new cluster.
        """
        for resource, objects_by_key in list(self.store.resources().items()):
            for key in list(objects_by_key):
                self.store.remove(resource, key)
        for host in list(self.hosts.values()):
            if host.kubelet:
                self._set_host(host.name, replace(host, kubelet=None))

    def _run_bootstrap_data(self, host: SimHost) -> kubeadm.Setup | None:
        if host.fail_bootstrap:
            raise BootFailure("runcmd failed before kubeadm ran, because the host's spec sets failBootstrap")
        if (boot := userdata.read(host)) is None:
            return None
        facts, answering = self.facts, bool(self.api_servers())
        exists = any(each.control_plane for each in self.hosts.values())
        cluster_state = kubeadm.ClusterState(
            self.store, facts.port, facts.identity, exists, answering, facts.etcd, self._etcd_up()
        )
        return kubeadm.run(host, boot, cluster_state)

    def _new_id(self) -> int:
        return (self.store.unique().int + self.facts.hosts_created) % 2**64 or 1

    def _node_of(self, host: SimHost) -> Json | None:
        node = self.store.get(kinds.NODE, Key("", host.kubelet.node)) if host.kubelet else None
        return node if dig(node, "spec", "providerID") == host.provider_id else None

    def _running_pods(self, node: Json) -> list[Json]:
        placed = self.store.lookup(kinds.POD, pods.node_of, key_of(node).name)
        return [pod for pod in placed if dig(pod, "status", "phase") == "Running"]

    def _start_reporting(self, host: SimHost) -> None:
        self._elect_leader(host)
        if host.kubelet and not self.store.get(kinds.NODE, Key("", host.kubelet.node)):
            self.store.put(kinds.NODE, nodes.reporting(nodes.new_node(host, host.kubelet), self.store.now))
        elif node := self._node_of(host):
            self.store.put(kinds.NODE, nodes.reporting(node, self.store.now))
            for pod in self._running_pods(node):
                self.store.put(kinds.POD, pods.started(pod, self.store.now))
        self._report_static_pods(host)

    def _stop_reporting(self, host: SimHost) -> None:
        self._elect_leader(host)
        if host.powered and (node := self._node_of(host)):
            self.store.put(kinds.NODE, nodes.unreachable(node, self.store.now))
            for pod in self._running_pods(node):
                self.store.put(kinds.POD, pods.abandoned(pod, self.store.now))

    def _report_static_pods(self, host: SimHost) -> None:
        if host.control_plane and (node := self._node_of(host)):
            for component in host.control_plane.components:
                pod = nodes.mirror_pod(node, component)
                pod = self.store.get(kinds.POD, key_of(pod)) or pod
                self.store.put(kinds.POD, pods.started(pod, self.store.now, self._crash(host, component)))

    def _replace_mirror_pods(self) -> None:
        gone = (change.old for change in self.store.pending if change.old and not change.new)
        emptied = {dig(obj, "spec", "nodeName") for obj in gone if dig(obj, "metadata", "annotations", pods.MIRROR)}
        for host in self._powered_hosts() if emptied else ():
            if host.kubelet and host.kubelet.node in emptied:
                self._report_static_pods(host)

    def _crash(self, host: SimHost, component: Component) -> str:
        """Returns the error with which a static Pod crashes, or an empty string if it runs.

        An API server uses only its own host's etcd.
        """
        if error := nodes.flag_error(component):
            return error
        if component.name == "etcd" and self.facts.etcd and not self.facts.etcd.member_on(host.provider_id):
            return "the member has been permanently removed from the cluster"
        if component.name == "kube-apiserver" and self.facts.etcd and not self.runs(host, "etcd"):
            return "cannot reach etcd"
        return ""

    @property
    def etcd(self) -> Etcd:
        """The stacked etcd. A cluster with external etcd has none, and must not use this."""
        assert self.facts.etcd
        return self.facts.etcd

    def _etcd_up(self) -> set[str]:
        return {host.provider_id for host in self.hosts.values() if host.control_plane and self.runs(host, "etcd")}

    def _set_etcd(self, etcd: Etcd) -> None:
        self.facts = replace(self.facts, etcd=etcd)

    def _elect_leader(self, cause: SimHost) -> None:
        if cause.control_plane and (before := self.facts.etcd):
            self._set_etcd(after := before.elected(self._etcd_up()))
            if before.term > 1 and bool(before.leader) != bool(after.leader):
                self.note("quorum-regained" if after.leader else "quorum-lost", cause.name)
