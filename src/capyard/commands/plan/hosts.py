"""Simulated hosts for one cluster's Machines. They read no bootstrap data, and come up unless known to fail."""

import asyncio
import random
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from capyard.api import conditions
from capyard.api.common import Condition
from capyard.api.kubeadm import ClusterConfiguration
from capyard.commands.plan.failures import MachineFailure, Trouble
from capyard.fakeapi import kinds
from capyard.fakeapi.conditions import with_conditions
from capyard.fakeapi.rest import Rest
from capyard.fakeapi.shapes import Taint
from capyard.fakeapi.store import with_fields
from capyard.kube import pki
from capyard.kube.objects import Json, Key
from capyard.providers.api import HostRequest, HostState
from capyard.providers.sim.model import addons, config, kubeadm
from capyard.providers.sim.model.etcd import Alarm
from capyard.providers.sim.model.hosts import Component, ControlPlane, Kubelet, SimHost
from capyard.providers.sim.specs import HostSpec
from capyard.simulator import clock
from capyard.simulator.environment import SeededMint
from capyard.simulator.hosts import Hosts, Site
from capyard.simulator.provider import WorldSim

BOOT_SECONDS = 20
"""Long enough to tell a step that waits for a host from one that merely comes next."""

_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_FATAL_FLAG = "--invalid"
_ANY_VERSION = "v1.34.0"
_CERTIFICATE_DAYS = 365


class HostParams(NamedTuple):
    """What the simulation needs to know of one host."""

    name: str
    provider_id: str
    version: str
    control_plane: bool
    node: str = ""
    since: datetime | None = None
    crashed: Collection[str] = ()
    """The control plane's programs that do not run."""


class ClusterHosts:
    """The hosts of the cluster that is being simulated."""

    def __init__(self, site: Site, configuration: ClusterConfiguration | None) -> None:
        """`configuration` is that of the cluster's KubeadmControlPlane, if it has one."""
        self.site = site
        self.failing: dict[str, str] = {}
        """The hosts that never come up, each with the cause."""
        self.ca = pki.new_ca("kubernetes", now=clock.now(), mint=SeededMint(random.Random(0)))
        self._has_etcd = configuration is not None and not configuration.etcd.external
        days = configuration.certificate_validity_period_days if configuration else None
        self._validity = timedelta(days=days or _CERTIFICATE_DAYS)

    async def boot(self, params: HostParams) -> None:
        await asyncio.sleep(BOOT_SECONDS)
        with self.site.change():
            self.add(params)

    def add(self, params: HostParams) -> None:
        """Adds a running host, within `site.change()`. A worker is left out if there is no cluster to join."""
        model, node = self.site.cluster, params.node or params.name
        if (
            params.name in model.hosts
            or params.name in self.failing
            or not (params.control_plane or model.facts.identity)
        ):
            return
        host = SimHost(name=params.name, provider_id=params.provider_id, address="198.18.0.1", state=HostState.RUNNING)
        if params.control_plane:
            model.admit(host, self._control_plane(params, node))
        else:
            kubelet = Kubelet(node=node, version=params.version or _ANY_VERSION, labels={}, taints=())
            model.admit(host, kubeadm.Setup(kubelet))

    def upgrade(self, name: str, version: str) -> None:
        """Has a host take the version of its in-place update."""
        with self.site.change() as model:
            if name in model.hosts:
                model.upgrade_host(name, version)

    def remove(self, name: str) -> None:
        with self.site.change() as model:
            model.destroy_host(name)

    def lose_node(self, params: HostParams) -> None:
        """Stops the host and deletes its Node, within `site.change()`."""
        self.site.cluster.set_power(params.name, on=False)
        self.site.cluster.store.remove(kinds.NODE.plural, Key("", params.node or params.name))

    def fail_node(self, params: HostParams, ready: Condition) -> None:
        """Gives the Node its Machine's `NodeReady` condition, within `site.change()`."""
        if ready.status != conditions.FALSE:
            self.site.cluster.set_power(params.name, on=False)
        self._set_condition(params, "Ready", ready.status, ready.last_transition_time)

    def impair(self, params: HostParams, failure: MachineFailure) -> None:
        """Reproduces a Machine's failure on its host, for the controllers to find, within `site.change()`."""
        model = self.site.cluster
        match failure.trouble:
            case Trouble.DEAD_HOST:
                model.set_power(params.name, on=False)
            case Trouble.NODE_PRESSURE:
                self._set_condition(params, failure.subject, conditions.TRUE, None)
            case Trouble.ETCD_ALARM if model.facts.etcd and (member := model.etcd.member_on(params.provider_id)):
                model.set_alarm(Alarm(member=member.id, alarm="NOSPACE"), active=True)
            case Trouble.STUCK_DRAIN:
                Rest(model.store).create(kinds.POD, "default", _pod_that_stays(params.node or params.name))
            case Trouble.STUCK_VOLUME if node := self._node(params):
                volumes = [{"name": "plan", "devicePath": ""}]
                model.store.put(kinds.NODE, with_fields(node, "status", volumesAttached=volumes))

    def _node(self, params: HostParams) -> Json | None:
        return self.site.cluster.store.get(kinds.NODE, Key("", params.node or params.name))

    def _set_condition(self, params: HostParams, type_: str, status: str, since: datetime | None) -> None:
        if node := self._node(params):
            others = [each for each in node["status"]["conditions"] if each["type"] != type_]
            failing = {"type": type_, "status": status, "message": "as its Machine reports"}
            node = with_fields(node, "status", conditions=others)
            self.site.cluster.store.put(kinds.NODE, with_conditions(node, since or clock.now(), failing))

    def _control_plane(self, params: HostParams, node: str) -> kubeadm.Setup:
        version, role = params.version or _ANY_VERSION, addons.CONTROL_PLANE_ROLE
        kubelet = Kubelet(node=node, version=version, labels={role: ""}, taints=(Taint(key=role, effect="NoSchedule"),))
        plane = ControlPlane(
            version=version,
            components=tuple(
                Component(name=name, image=name, flags=(_FATAL_FLAG,) if name in params.crashed else ())
                for name in (*_PROGRAMS, *["etcd"] * self._has_etcd)
            ),
            port=self.site.endpoint.port,
            names=("kubernetes.default",),
            issued=params.since or clock.now(),
            validity=self._validity,
        )
        if self.site.cluster.facts.identity:
            return kubeadm.Setup(kubelet, plane)
        ca = kubeadm.Authority(certificate=self.ca.cert.decode(), key=self.ca.key.decode())
        identity = kubeadm.Identity(ca=ca, etcd_ca=ca if self._has_etcd else None, shared={}, version=version)
        settings = config.ClusterConfiguration(kubernetes_version=version)
        objects = addons.initial_objects(settings, {}, ca.certificate, lambda phase: "addon" not in phase)
        return kubeadm.Setup(kubelet, plane, identity, list(objects))


def _pod_that_stays(node: str) -> Json:
    """A Pod for which a drain waits until a timeout or an annotation ends it."""
    metadata = {"name": f"on-{node}", "labels": {"cluster.x-k8s.io/drain": "wait-completed"}}
    spec = {"nodeName": node, "containers": [{"name": "plan", "image": "plan"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class PlanSim(WorldSim):
    """The Sim provider, with its new hosts made by `ClusterHosts`."""

    def __init__(self, world_hosts: Hosts, hosts: ClusterHosts) -> None:
        super().__init__(world_hosts)
        self._cluster_hosts = hosts

    async def create_host(self, site_id: str, request: HostRequest[HostSpec]) -> None:
        if request.spec.fail_bootstrap:
            self._cluster_hosts.failing.setdefault(request.name, "its SimMachine sets spec.failBootstrap")
        await self._cluster_hosts.boot(
            HostParams(request.name, request.provider_id, request.version, request.control_plane)
        )
