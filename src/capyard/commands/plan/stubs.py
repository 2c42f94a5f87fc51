"""Stubs for what the simulator cannot run: other providers, and whoever owns a readiness gate or a hook.

Each does at once what our controllers wait for, unless the real one has failed at it.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

from capyard.api import conditions, contract, keys
from capyard.api.bootstrap import IGNITION, KubeadmConfig
from capyard.api.cluster import Cluster
from capyard.api.common import ContractRef
from capyard.api.contract import ProviderObject
from capyard.api.machine import Machine, is_control_plane
from capyard.commands.plan.failures import Failures
from capyard.commands.plan.hosts import BOOT_SECONDS, ClusterHosts, HostParams
from capyard.commands.plan.server_pool import ServerPool
from capyard.controllers.controlplane import health
from capyard.engine.context import StepContext
from capyard.engine.controller import Controller, Outcome
from capyard.engine.steps import Create, Patch, Repair, SetConditions, Step
from capyard.engine.view import View
from capyard.kube.core import Secret
from capyard.kube.objects import GroupKind, Json, Key, to_json
from capyard.kube.patches import merge_patch
from capyard.lifecycle import certificates, deletion_stages, references
from capyard.ownership import graph, table
from capyard.ownership.links import SECRET, links_of
from capyard.ownership.table import Flags

_HOOKS = {
    deletion_stages.PRE_DRAIN.reason: keys.PRE_DRAIN_HOOK,
    deletion_stages.PRE_TERMINATE.reason: keys.PRE_TERMINATE_HOOK,
}
_OUR_GATES = (health.NODE_MARKED, *health.PROGRAMS, health.ETCD_MEMBER)
_WITHOUT_IGNITION = ("LocalMachine", "SSHMachine")
# Under either contract.
_PROVISIONED = {"ready": True, "initialization": {"provisioned": True}, "conditions": None}
_INITIALIZED = {"ready": True, "initialized": True, "initialization": {"controlPlaneInitialized": True}}


@dataclass(frozen=True)
class Release(Repair):
    """Lets a Machine's deletion go on, as the owners of its hooks and finalizers will some day."""

    awaited: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Boot(Step):
    hosts: ClusterHosts
    params: HostParams

    async def perform(self, io: StepContext) -> None:
        io.release_worker()
        await self.hosts.boot(self.params)


@dataclass(frozen=True)
class _Fail(Step):
    hosts: ClusterHosts
    name: str
    cause: str

    async def perform(self, io: StepContext) -> None:
        self.hosts.failing[self.name] = self.cause


@dataclass(frozen=True)
class Stubs:
    """Controllers that act for the `foreign` kinds."""

    hosts: ClusterHosts
    foreign: Collection[GroupKind]
    failures: Failures
    servers: ServerPool
    existing: Collection[Key]
    """The Machines with which the simulation began."""

    def controllers(self) -> list[Controller[Any]]:
        return [
            Controller(Cluster, self._for_cluster, secondary="stand-in"),
            Controller(Machine, self._for_machine, secondary="stand-in"),
        ]

    def _foreign(self, view: View, namespace: str, ref: ContractRef | None) -> ProviderObject | None:
        found = view.resolve(namespace, ref) if ref and contract.group_kind(ref) in self.foreign else None
        return found if isinstance(found, ProviderObject) else None

    def _for_cluster(self, cluster: Cluster, view: View, now: datetime, seed: int) -> Outcome:
        if cluster.deleting or contract.paused(cluster, cluster).status == conditions.TRUE:
            return Outcome()
        infrastructure = self._foreign(view, cluster.namespace, cluster.spec.infrastructure_ref)
        control_plane = self._foreign(view, cluster.namespace, cluster.spec.control_plane_ref)
        if infrastructure and not infrastructure.provisioned and self.failures.of_infrastructure:
            return Outcome()
        source = infrastructure or control_plane
        if source and not (source.endpoint or contract.is_endpoint(cluster.spec.control_plane_endpoint)):
            return Outcome(_report(source, {"spec": {"controlPlaneEndpoint": asdict(self.hosts.site.endpoint)}}))
        if infrastructure and not infrastructure.provisioned:
            return Outcome(_report(infrastructure, {"status": _PROVISIONED}))
        if control_plane is None:
            return Outcome()
        version = control_plane.field(str, "spec", "version")
        running = {"version": version, "versions": [{"version": version}]} if version else {}
        return Outcome(_report(control_plane, {"status": _INITIALIZED | running | {"observedGeneration": None}}))

    def _for_machine(self, machine: Machine, view: View, now: datetime, seed: int) -> Outcome:
        cluster = view.cluster_of(machine)
        if cluster is None or contract.paused(machine, cluster).status == conditions.TRUE:
            return Outcome()
        if machine.deleting:
            return Outcome(_release(machine))
        if machine.spec.infrastructure_ref.name in self.hosts.failing:
            return Outcome(self._spare_from_remediation(machine))
        if machine.spec.bootstrap.data_secret_name is None:
            return Outcome(self._bootstrap(machine, view))
        host = self._foreign(view, machine.namespace, machine.spec.infrastructure_ref)
        if host is None or (host.provisioned and host.provider_id):
            return Outcome(_open_gates(machine, now))
        if not machine.spec.provider_id and (cause := _unusable_format(machine, view)):
            return Outcome(
                [_Fail(self.hosts, host.obj.name, cause, why="fail a host"), *self._spare_from_remediation(machine)]
            )
        if not (machine.spec.provider_id or host.provider_id or self.servers.claim(host.obj)):
            return Outcome(self._spare_from_remediation(machine), wake_at=now + timedelta(seconds=BOOT_SECONDS))
        provider_id = machine.spec.provider_id or host.provider_id or f"assumed://{host.obj.key}"
        params = HostParams(host.obj.name, provider_id, machine.spec.version, is_control_plane(machine))
        boot = [] if machine.spec.provider_id else [_Boot(self.hosts, params, why="boot a host")]
        return Outcome([*boot, *_report(host, {"spec": {"providerID": provider_id}, "status": _PROVISIONED})])

    def _spare_from_remediation(self, machine: Machine) -> list[Step]:
        """Keeps a health check from replacing a new Machine that fails, for ever. A plan counts the first round."""
        if machine.key in self.existing or keys.SKIP_REMEDIATION in machine.annotations:
            return []
        return [Repair(machine, annotations={keys.SKIP_REMEDIATION: ""}, why="end the simulation of remediation")]

    def _bootstrap(self, machine: Machine, view: View) -> list[Step]:
        ref = machine.spec.bootstrap.config_ref
        config = view.resolve(machine.namespace, ref) if ref else None
        if not isinstance(config, ProviderObject) or not graph.bears_uid(config.obj, machine):
            return []
        obj = config.obj
        if isinstance(obj, KubeadmConfig) and _is_for_our_controller(obj, view):
            return []
        if view.get(Secret, obj.key) is None:
            owner = graph.reference(obj, Flags.CONTROLLER)
            body = certificates.secret_body(obj.key, machine.spec.cluster_name, owner, {"value": b"-"})
            return [Create(body, why="make bootstrap data")]
        status = {"ready": True, "initialization": {"dataSecretCreated": True}, "dataSecretName": obj.name}
        return [] if isinstance(obj, KubeadmConfig) else _report(config, {"status": status})


def _unusable_format(machine: Machine, view: View) -> str:
    """Why the Machine's provider will refuse its bootstrap data, if that is known."""
    kind, key = machine.spec.infrastructure_ref.kind, references.kubeadm_config(machine)
    config = view.get(KubeadmConfig, key) if key and kind in _WITHOUT_IGNITION else None
    return f"a {kind} cannot run the format ignition" if config and config.spec.format == IGNITION else ""


def _is_for_our_controller(config: KubeadmConfig, view: View) -> bool:
    """Whether our bootstrap controller can make the data. It needs the user's Secrets."""
    sources = (link.target for link in links_of(config, to_json(config.spec)) if link.target.kind == SECRET)
    return all(view.named(Secret, source.key) for source in sources)


def _report(subject: ProviderObject, patch: Json) -> list[Step]:
    """Writes a provider's spec and status. In the simulator its kind has no subresources, so one patch does both."""
    stored = to_json(subject.obj)
    if merge_patch(stored, patch) == stored:
        return []
    return [Patch(subject.obj, patch, why=f"report on {subject}")]


def _open_gates(machine: Machine, now: datetime) -> list[Step]:
    stored = machine.status.conditions
    passed = [
        (conditions.false if gate.polarity == "Negative" else conditions.true)(gate.condition_type, "Assumed")
        for gate in machine.spec.readiness_gates
        if conditions.find(stored, gate.condition_type) is None
        and not (gate.condition_type in _OUR_GATES and keys.CONTROL_PLANE_CLEANUP_HOOK in machine.annotations)
    ]
    if not passed:
        return []
    merged = conditions.merge(stored, passed, machine.metadata.generation, now)
    return [SetConditions(machine, merged, machine.status.deprecated.v1beta1.conditions, why="open readiness gates")]


def _release(machine: Machine) -> list[Step]:
    deleting = conditions.find(machine.status.conditions, "Deleting")
    prefix = _HOOKS.get(deleting.reason) if deleting else None
    hooks = [key for key in machine.annotations if prefix and key.startswith(prefix)]
    if hooks := [key for key in hooks if key != keys.CONTROL_PLANE_CLEANUP_HOOK]:
        awaited = tuple(f"the hook {key}" for key in hooks)
        return [Release(machine, awaited, annotations=dict.fromkeys(hooks), why="release hooks")]
    others = machine.metadata.finalizers if table.FINALIZERS[Machine] not in machine.metadata.finalizers else ()
    return [Release(machine, (f"the finalizer {each}",), remove_finalizer=each, why="release") for each in others]
