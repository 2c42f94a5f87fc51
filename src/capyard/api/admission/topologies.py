"""The checks of a Cluster's topology that need no ClusterClass. `capyard.topology.admission` has the others."""

from capyard.api import keys
from capyard.api.admission import checks
from capyard.api.admission.checks import Findings
from capyard.api.admission.defaults import AUTOSCALER_BOUNDS, parse_size
from capyard.api.cluster import Cluster
from capyard.api.topology import ControlPlaneSettings, DeploymentSettings, DeploymentTopology, MachineSettings
from capyard.kube.admission import forbidden, invalid
from capyard.kube.objects import dig

_SKIP_CLASS_CHECK = "unsafe.topology.cluster.x-k8s.io/disable-update-class-name-check"


def topology(new: Cluster, old: Cluster | None) -> Findings:
    if (spec := new.spec.topology) is None:
        return
    if old and old.spec.topology is None and _SKIP_CLASS_CHECK not in new.annotations:
        yield forbidden("spec.topology", "cannot be set on an existing Cluster, whose objects no class has made")
    yield from checks.version("spec.topology.version", spec.version)
    concurrency = new.annotations.get(keys.UPGRADE_CONCURRENCY, "1")
    if (parse_size(concurrency) or 0) < 1:
        yield invalid(f"metadata.annotations[{keys.UPGRADE_CONCURRENCY}]", concurrency, "must be a number from 1 up")
    for path, part in spec.parts():
        yield from machine_settings(path, part)
        if isinstance(part, DeploymentTopology) and part.replicas is not None and is_autoscaled(part):
            yield invalid(f"{path}.replicas", part.replicas, "cannot be set together with autoscaler annotations")


def machine_settings(path: str, settings: MachineSettings) -> Findings:
    """Checks what a class or a topology says of a control plane or of some workers."""
    yield from checks.metadata(f"{path}.metadata", settings.metadata)
    yield from checks.taints(f"{path}.taints", settings.taints, worker=not isinstance(settings, ControlPlaneSettings))
    if health := dig(settings, "healthCheck"):
        yield from checks.health(f"{path}.healthCheck", health.checks, health.remediation)
        yield from checks.amount(f"{path}.healthCheck.remediation.maxInFlight", dig(health.remediation, "maxInFlight"))
    if isinstance(settings, DeploymentSettings):
        rolling = dig(settings, "rollout", "strategy", "rollingUpdate")
        yield from checks.rolling_update(f"{path}.rollout.strategy.rollingUpdate", rolling)


def is_autoscaled(settings: MachineSettings) -> bool:
    return any(bound in settings.metadata.annotations for bound in AUTOSCALER_BOUNDS)
