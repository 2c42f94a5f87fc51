"""Validation of Machines, MachineSets, MachineDeployments, MachinePools, health checks and drain rules."""

from capyard.api import keys
from capyard.api.admission import checks
from capyard.api.admission.checks import Findings
from capyard.api.admission.defaults import AUTOSCALER_BOUNDS, parse_size
from capyard.api.deployment import MachineDeployment
from capyard.api.drainrule import MachineDrainRule
from capyard.api.health import MachineHealthCheck
from capyard.api.machine import Machine, MachineSpec, is_control_plane
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.kube.admission import forbidden, invalid, required
from capyard.kube.selectors import selector_of

_PREFLIGHT_CHECKS = (
    "All",
    "ControlPlaneIsStable",
    "ControlPlaneVersionSkew",
    "KubeadmVersionSkew",
    "KubernetesVersionSkew",
)

_Workers = MachineSet | MachineDeployment | MachinePool


def machine(new: Machine, old: Machine | None) -> Findings:
    in_pool = keys.POOL_NAME in new.labels or any(
        owner.kind == "MachinePool" for owner in new.metadata.owner_references
    )
    if not in_pool:
        yield from _bootstrap("spec", new.spec)
    yield from checks.same_cluster(new.spec.cluster_name, old.spec.cluster_name if old else None)
    yield from checks.version("spec.version", new.spec.version)
    yield from checks.taints("spec.taints", new.spec.taints, worker=not is_control_plane(new))


def machine_set(new: MachineSet, old: MachineSet | None) -> Findings:
    yield from _workers(new, old)
    yield from _selected_machines(new)


def deployment(new: MachineDeployment, old: MachineDeployment | None) -> Findings:
    yield from checks.name_fits_a_label(new.name)
    yield from _workers(new, old)
    yield from _selected_machines(new)
    yield from checks.rolling_update("spec.rollout.strategy.rollingUpdate", new.spec.rollout.strategy.rolling_update)
    yield from checks.amount("spec.remediation.maxInFlight", new.spec.remediation.max_in_flight)


def pool(new: MachinePool, old: MachinePool | None) -> Findings:
    yield from _workers(new, old)
    if new.spec.template.spec.taints:
        yield forbidden(
            "spec.template.spec.taints",
            "a MachinePool cannot set taints; use joinConfiguration.nodeRegistration.taints in its KubeadmConfig",
        )


def health_check(new: MachineHealthCheck, old: MachineHealthCheck | None) -> Findings:
    spec = new.spec
    yield from checks.same_cluster(spec.cluster_name, old.spec.cluster_name if old else None)
    yield from checks.selector("spec.selector", spec.selector)
    if selector_of(spec.selector).empty:
        yield required("spec.selector", f"must not be empty; to check every Machine, select by {keys.CLUSTER_NAME}")
    if (selected := spec.selector.match_labels.get(keys.CLUSTER_NAME, spec.cluster_name)) != spec.cluster_name:
        yield invalid(
            "spec.selector", selected, f'selects another cluster than spec.clusterName, "{spec.cluster_name}"'
        )
    yield from checks.health("spec", spec.checks, spec.remediation)


def drain_rule(new: MachineDrainRule, old: MachineDrainRule | None) -> Findings:
    drain = new.spec.drain
    if drain.behavior != "Drain" and drain.order is not None:
        yield invalid("spec.drain.order", drain.order, f"must not be set with {drain.behavior}, which evicts nothing")
    for index, machines in enumerate(new.spec.machines):
        yield from checks.selector(f"spec.machines[{index}].selector", machines.selector)
        yield from checks.selector(f"spec.machines[{index}].clusterSelector", machines.cluster_selector)
    for index, pods in enumerate(new.spec.pods):
        yield from checks.selector(f"spec.pods[{index}].selector", pods.selector)
        yield from checks.selector(f"spec.pods[{index}].namespaceSelector", pods.namespace_selector)


def _bootstrap(path: str, spec: MachineSpec) -> Findings:
    if spec.bootstrap.config_ref is None and spec.bootstrap.data_secret_name is None:
        yield required(f"{path}.bootstrap", "set configRef or dataSecretName")


def _workers(new: _Workers, old: _Workers | None) -> Findings:
    name, template = new.spec.cluster_name, new.spec.template
    yield from checks.same_cluster(name, old.spec.cluster_name if old else None)
    if name != template.spec.cluster_name:
        detail = f'must equal spec.template.spec.clusterName, "{template.spec.cluster_name}"'
        yield invalid("spec.clusterName", name, detail)
    yield from _bootstrap("spec.template.spec", template.spec)
    yield from checks.version("spec.template.spec.version", template.spec.version)
    yield from checks.metadata("spec.template.metadata", template.metadata)
    if new.spec.replicas is None:
        for bound in AUTOSCALER_BOUNDS:
            if bound in new.annotations and parse_size(size := new.annotations[bound]) is None:
                yield invalid(f"metadata.annotations.{bound}", size, "must be an integer, as it sets spec.replicas")


def _selected_machines(new: MachineSet | MachineDeployment) -> Findings:
    spec, labels = new.spec, new.spec.template.metadata.labels
    if malformed := list(checks.selector("spec.selector", spec.selector)):
        yield from malformed
    elif not (selector := selector_of(spec.selector)).matches(labels):
        yield invalid("spec.template.metadata.labels", labels, f'must match spec.selector "{selector}"')
    yield from checks.taints("spec.template.spec.taints", spec.template.spec.taints, worker=True)
    yield from checks.naming(spec.machine_naming, "machineSet")
    skipped = new.annotations.get(keys.SKIP_PREFLIGHT_CHECKS)
    if skipped and any(name.strip() not in _PREFLIGHT_CHECKS for name in skipped.split(",")):
        detail = f"must be a comma-separated choice from {', '.join(_PREFLIGHT_CHECKS)}"
        yield invalid(f"metadata.annotations.{keys.SKIP_PREFLIGHT_CHECKS}", skipped, detail)
