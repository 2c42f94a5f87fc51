"""Upgrades the add-ons that kubeadm installs, kube-proxy and CoreDNS, once the control plane has been upgraded."""

from capyard.api import conditions, versions
from capyard.api.common import Condition
from capyard.api.controlplane import KubeadmControlPlane
from capyard.controllers.controlplane import addon_workloads, coredns
from capyard.controllers.controlplane.addon_workloads import DaemonSet, Image
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.plan import Plan
from capyard.engine.observations import Unknown
from capyard.engine.steps import Step
from capyard.engine.view import Workload

SKIP_KUBE_PROXY = "controlplane.cluster.x-k8s.io/skip-kube-proxy"


def plan(facts: Facts) -> Plan:
    """kube-proxy must not be newer than any API server, so the add-ons wait until the control plane is at rest."""
    workload = facts.workload
    at_rest = len(facts.replicas) == facts.desired and not (
        facts.outdated or facts.updating or facts.leaving or facts.unadoptable
    )
    if isinstance(workload, Unknown) or not at_rest:
        return Plan()
    dns = coredns.plan(workload, facts.control_plane)
    return Plan([*_kube_proxy(workload, facts.control_plane), *dns.steps], dns.obstacles)


def condition(planned: Plan) -> Condition:
    if planned.obstacles:
        return conditions.false("AddonsUpdatable", "NotUpdatable", "\n".join(planned.obstacles))
    return conditions.true("AddonsUpdatable", "Updatable")


def _kube_proxy(workload: Workload, control_plane: KubeadmControlPlane) -> list[Step]:
    if SKIP_KUBE_PROXY in control_plane.annotations:
        return []
    if (addon := addon_workloads.find(workload, DaemonSet, "kube-proxy")) is None:
        return []
    repository = control_plane.spec.kubeadm_config_spec.cluster_configuration.image_repository.rstrip("/")
    tag = versions.normalize(control_plane.spec.version).replace("+", "_")
    wanted = Image(repository or addon.image.repository, addon.image.name, tag)
    return [] if wanted == addon.image else [addon_workloads.set_image(workload, addon, wanted)]
