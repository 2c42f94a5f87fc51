"""When a topology's version may change."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from capyard.api import keys, versions
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.contract import ProviderObject
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.kube.objects import dig
from capyard.kube.selectors import selector_of
from capyard.messages import first_names
from capyard.topology.upgrades import is_same

SKIP_VERSION_CHECK = "unsafe.topology.cluster.x-k8s.io/disable-update-version-check"


class Parts(NamedTuple):
    """What a topology has made. The control plane is None if it cannot be found."""

    control_plane: ProviderObject | None
    workers: Sequence[MachineDeployment | MachinePool]
    machines: Sequence[Machine]


def objection_to_step(old: str, new: str, cluster_class: ClusterClass | None, path: Sequence[str] = ()) -> str | None:
    """`path` is the Cluster's own list of versions to go through. Raises ValueError for a malformed version."""
    if versions.parse(new).to_tuple()[:3] < versions.parse(old).to_tuple()[:3]:
        return f"version cannot be decreased from {old} to {new}"
    spec = cluster_class and cluster_class.spec
    has_plan = spec and (spec.kubernetes_versions or spec.upgrade.external.generate_upgrade_plan_extension)
    following, stops = (
        versions.minor_of(old).next,
        {versions.sort_key(x)[0].to_tuple()[:2] for x in path if new in path},
    )
    while following in stops and following < versions.minor_of(new):
        following = following.next
    if not has_plan and versions.minor_of(new) > following:
        remedy = f"upgrade to {following} first, or list the steps in the class's kubernetesVersions"
        return f"version cannot be increased from {old} to {new}; {remedy}"
    return None


def unfinished(cluster: Cluster, version: str, parts: Parts) -> Iterator[str]:
    """What shows that the cluster has not reached its present version. Raises ValueError for a malformed one."""
    if "AfterClusterUpgrade" in cluster.annotations.get(keys.PENDING_HOOKS, "").split(","):
        yield 'the "AfterClusterUpgrade" hook is still blocking'
    if (control_plane := parts.control_plane) is None:
        yield "the control plane's object cannot be found"
    elif not is_same(control_plane.version, version):
        yield f"{version} has not reached the control plane yet, which has {control_plane.version}"
    elif control_plane.is_provisioning:
        yield "the control plane is currently provisioning"
    elif control_plane.is_upgrading:
        yield "the control plane is still completing a previous upgrade"
    if behind := [f"{each.kind} {each.name}" for each in parts.workers if _is_behind(each, version, parts.machines)]:
        yield f"some workers are still completing a previous upgrade: {first_names(behind, 5)}"


def _is_behind(workers: MachineDeployment | MachinePool, version: str, machines: Sequence[Machine]) -> bool:
    if isinstance(workers, MachinePool):
        running = [each.version for each in workers.status.versions]
    else:
        own = [each for each in machines if selector_of(workers.spec.selector).matches(each.labels)]
        running = [each.spec.version for each in own] + [dig(each.status, "nodeInfo", "kubeletVersion") for each in own]
    is_updated = is_same(workers.spec.template.spec.version, version)
    return not is_updated or any(each and not versions.same_release(each, version) for each in running)
