"""Builds a control plane's new Machines, and updates its existing ones in place."""

import random
from datetime import datetime

from msgspec.structs import replace

from capyard.api import contract, keys, naming, versions
from capyard.api.bootstrap import KubeadmConfig, KubeadmConfigSpec
from capyard.api.common import ConditionGate, ContractRef
from capyard.api.contract import ProviderObject
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.kubeadm import ClusterConfiguration
from capyard.api.machine import Bootstrap, Machine, MachineSpec
from capyard.controllers.controlplane import health, outdated, placement
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.replica import Replica
from capyard.engine.steps import Patch, Step, Steps
from capyard.engine.view import View
from capyard.kube.objects import Json, to_json
from capyard.kube.patches import merge_patch, without_empty
from capyard.lifecycle import creation, propagation, rollout, suffixes

REMEDIATION_IN_PROGRESS = "controlplane.cluster.x-k8s.io/remediation-in-progress"
REMEDIATION_FOR = "controlplane.cluster.x-k8s.io/remediation-for"

MANAGER = "capi-kubeadmcontrolplane"
_CONFIG = ContractRef(api_group=KubeadmConfig.KIND.group, kind=KubeadmConfig.KIND.kind, name="")


def cluster_configuration(control_plane: KubeadmControlPlane) -> ClusterConfiguration:
    """The spec's cluster configuration, with the feature gate that kubeadm 1.31 to 1.35 needs.

    The gate makes a joining kubelet talk to its own API server, which may be the only one of its version.
    """
    configuration = control_plane.spec.kubeadm_config_spec.cluster_configuration
    if not (1, 31) <= versions.minor_of(control_plane.spec.version) <= (1, 35):
        return configuration
    return replace(configuration, feature_gates={outdated.LOCAL_MODE_GATE: True} | configuration.feature_gates)


def config_spec(control_plane: KubeadmControlPlane, *, joins: bool) -> KubeadmConfigSpec:
    """The spec of the first Machine's KubeadmConfig, or of one that joins."""
    wanted = replace(control_plane.spec.kubeadm_config_spec, cluster_configuration=cluster_configuration(control_plane))
    return outdated.for_join(wanted) if joins else outdated.for_init(wanted)


def config_body(spec: KubeadmConfigSpec) -> Json:
    """The spec as it is written. An empty `controlPlane` stays, since it makes a join one of the control plane."""
    as_control_plane: Json = {"joinConfiguration": {"controlPlane": {}}} if outdated.has_joined(spec) else {}
    return dict(merge_patch(without_empty(to_json(spec)), as_control_plane))


def grow(view: View, facts: Facts, count: int, why: str, now: datetime, seed: int) -> Steps:
    """Adds one Machine. With a `count` of 0, only cleans up after the previous attempt."""
    control_plane, rng = facts.control_plane, random.Random(seed)
    spec, cluster_name = control_plane.spec, contract.cluster_name(control_plane)

    def new_name() -> str:
        suffix = suffixes.draw(rng)
        return naming.machine_name(spec.machine_naming, "kubeadmControlPlane", control_plane.name, cluster_name, suffix)

    return creation.grow(
        view,
        control_plane,
        count,
        part_kinds=[creation.cloned_ref(spec.machine_template.spec.infrastructure_ref), _CONFIG],
        new_name=new_name,
        blueprint=lambda name: _blueprint(facts, name, now),
        manager=MANAGER,
        why=why,
        failure_event="FailedScaleUp" if facts.replicas else "FailedInitialization",
    )


def _blueprint(facts: Facts, name: str, now: datetime) -> creation.Blueprint:
    control_plane = facts.control_plane
    assert isinstance(facts.template, ProviderObject)
    labels, annotations = _labels(control_plane), _annotations(control_plane)
    infrastructure = creation.clone(facts.template, name, control_plane, labels, annotations)

    spec = config_body(config_spec(control_plane, joins=bool(facts.replicas)))
    config = {
        "apiVersion": KubeadmConfig.KIND.api_version,
        "kind": KubeadmConfig.KIND.kind,
        "metadata": creation.metadata(name, control_plane, labels, annotations),
        **({"spec": spec} if spec else {}),
    }

    own = {keys.CONTROL_PLANE_CLEANUP_HOOK: ""} | rollout.made_after(control_plane.spec.rollout.after, now)
    if record := control_plane.annotations.get(REMEDIATION_IN_PROGRESS):
        own[REMEDIATION_FOR] = record
    fixed = MachineSpec(
        cluster_name=contract.cluster_name(control_plane),
        version=versions.normalize(control_plane.spec.version),
        failure_domain=placement.next_domain(facts),
        infrastructure_ref=creation.ref_to(infrastructure),
        bootstrap=Bootstrap(config_ref=creation.ref_to(config)),
    )
    machine = creation.child(Machine, name, control_plane, labels, annotations | own)
    machine["spec"] = without_empty(to_json(_with_in_place_fields(fixed, control_plane)))
    return creation.Blueprint([infrastructure, config], machine)


def sync(view: View, control_plane: KubeadmControlPlane, replica: Replica) -> list[Step]:
    """Updates a Machine, its InfraMachine and its config in everything that needs no new host."""
    machine, annotations = replica.machine, _annotations(control_plane)
    if machine.deleting:
        return sync_spec(control_plane, machine)
    own = {key: value for key, value in machine.annotations.items() if key in (REMEDIATION_FOR, keys.MADE_AFTER)}
    own[keys.CONTROL_PLANE_CLEANUP_HOOK] = ""
    spec = rollout.in_place_changes(machine.spec, _with_in_place_fields(machine.spec, control_plane))
    steps = propagation.to_machine(machine, replica.parts, _labels(control_plane), annotations, spec, MANAGER, own=own)
    return [*_record_configuration(view, replica.config), *steps]


def sync_spec(control_plane: KubeadmControlPlane, machine: Machine) -> list[Step]:
    """Updates only a Machine's spec, which holds the timeouts of its deletion."""
    spec = rollout.in_place_changes(machine.spec, _with_in_place_fields(machine.spec, control_plane))
    return [Patch(machine, {"spec": spec}, MANAGER, why=f"update Machine {machine.name} in place")] if spec else []


def _record_configuration(view: View, config: KubeadmConfig | None) -> list[Patch]:
    """Stores what `replica.py` has filled in for an adopted Machine's config."""
    if config is None or config == view.get(KubeadmConfig, config.key):
        return []
    spec = without_empty({"clusterConfiguration": to_json(config.spec.cluster_configuration)})
    patch: Json = {"spec": spec | {"joinConfiguration": {"controlPlane": {}}}}
    return [Patch(config, patch, MANAGER, why=f"record on KubeadmConfig {config.name} what its host joined with")]


def _with_in_place_fields(spec: MachineSpec, control_plane: KubeadmControlPlane) -> MachineSpec:
    settings = control_plane.spec.machine_template.spec
    gates = {type_: ConditionGate(condition_type=type_) for type_ in health.gates(control_plane)}
    for gate in settings.readiness_gates:
        gates.setdefault(gate.condition_type, gate)
    return replace(spec, readiness_gates=tuple(gates.values()), taints=settings.taints, deletion=settings.deletion)


def _labels(control_plane: KubeadmControlPlane) -> dict[str, str]:
    return control_plane.spec.machine_template.metadata.labels | {
        keys.CLUSTER_NAME: contract.cluster_name(control_plane),
        keys.CONTROL_PLANE: "",
        keys.CONTROL_PLANE_NAME: keys.label_value(control_plane.name),
    }


def _annotations(control_plane: KubeadmControlPlane) -> dict[str, str]:
    return propagation.inheritable(control_plane.spec.machine_template.metadata.annotations)
