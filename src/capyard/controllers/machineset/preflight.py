"""The preflight checks: whether a new worker could join the control plane as it is now."""

from collections.abc import Iterator
from typing import NamedTuple

from capyard.api import contract, versions
from capyard.api.bootstrap import KubeadmConfigTemplate
from capyard.api.cluster import Cluster
from capyard.api.common import ContractRef
from capyard.api.contract import Missing, ProviderObject
from capyard.api.keys import SKIP_PREFLIGHT_CHECKS
from capyard.api.machineset import MachineSet
from capyard.engine.view import View
from capyard.lifecycle import topologies
from capyard.lifecycle.releases import reading as releases
from capyard.topology import upgrades

_WIDEST_SKEW = 3


class _ControlPlane(NamedTuple):
    name: str
    version: str
    running: tuple[str, ...]


def failures(machine_set: MachineSet, cluster: Cluster, view: View) -> list[str]:
    """A message for each check that fails and is not skipped."""
    skipped = _skipped(machine_set, view)
    if cluster.spec.control_plane_ref is None or "All" in skipped:
        return []
    control_plane = view.derive(_control_plane, cluster.namespace, cluster.spec.control_plane_ref)
    if isinstance(control_plane, Missing):
        return [control_plane.message]
    if not control_plane.version:
        return []
    try:
        failed = list(_checks(machine_set, releases.with_topology(view, cluster), control_plane))
    except ValueError as error:
        return [f"Cannot compare versions: {error}. Correct it, or annotate {SKIP_PREFLIGHT_CHECKS}=All"]
    return [f'{message} ("{check}" preflight check failed)' for check, message in failed if check not in skipped]


def _checks(machine_set: MachineSet, cluster: Cluster, control_plane: _ControlPlane) -> Iterator[tuple[str, str]]:
    """The name and the message of each check that fails. Raises ValueError for a malformed version."""
    target = versions.parse(control_plane.version)
    if pending := topologies.pending_upgrade(cluster, control_plane.version):
        yield "ControlPlaneIsStable", f"{control_plane.name} has a pending version upgrade to {pending}"
    elif not control_plane.running:
        yield "ControlPlaneIsStable", f"{control_plane.name} is provisioning"
    elif any(contract.is_behind(each, control_plane.version) for each in control_plane.running):
        yield "ControlPlaneIsStable", f"{control_plane.name} is upgrading"
    spec = machine_set.spec.template.spec
    if not spec.version:
        return
    own = versions.parse(spec.version)
    ours, theirs = versions.normalize(spec.version), versions.normalize(control_plane.version)
    if own.minor > target.minor:
        yield "KubernetesVersionSkew", f"{ours} is newer than the control plane's {theirs}. Upgrade that first"
    elif own.minor < target.minor - _WIDEST_SKEW:
        yield (
            "KubernetesVersionSkew",
            f"{ours} is over {_WIDEST_SKEW} minor versions behind the control plane's {theirs}",
        )
    if cluster.spec.topology and not upgrades.is_same(ours, theirs):
        yield "ControlPlaneVersionSkew", f"Waiting for the topology to take {ours} to the control plane's {theirs}"
    config = spec.bootstrap.config_ref
    by_kubeadm = config and contract.group_kind(config) == KubeadmConfigTemplate.KIND.group_kind
    if by_kubeadm and (own.major, own.minor) != (target.major, target.minor):
        yield (
            "KubeadmVersionSkew",
            f"kubeadm {ours} cannot join a control plane at {theirs}. Give both one minor version",
        )


def _skipped(machine_set: MachineSet, view: View) -> set[str]:
    """The checks that the set's annotation skips, or else the bootstrap template's."""
    value, ref = (
        machine_set.annotations.get(SKIP_PREFLIGHT_CHECKS, ""),
        machine_set.spec.template.spec.bootstrap.config_ref,
    )
    if not value and ref and isinstance(template := view.resolve(machine_set.namespace, ref), ProviderObject):
        value = template.obj.annotations.get(SKIP_PREFLIGHT_CHECKS, "")
    return {name.strip() for name in value.split(",")}


def _control_plane(view: View, namespace: str, ref: ContractRef) -> _ControlPlane | Missing:
    found = releases.control_plane(view, namespace, ref)
    if isinstance(found, Missing):
        return found
    return _ControlPlane(str(found), found.version, found.running_versions)
