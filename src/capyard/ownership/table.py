"""The ownership table: who owns what, on what evidence, with which finalizer, and in what order it is deleted.

Each dataclass is one way of belonging, and the tuples at the end are the rows. Evidence is only what survives a
restore: specs, names, labels and a Secret's type, but never a status.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from capyard.api import contract, keys, versions
from capyard.api.addons import ClusterResourceSet, ClusterResourceSetBinding
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.common import TemplateRef
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.deployment import MachineDeployment
from capyard.api.health import MachineHealthCheck
from capyard.api.machine import Machine, is_control_plane
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.api.rollout_policy import Release
from capyard.kube.core import ConfigMap, Secret
from capyard.kube.objects import Resource, dig
from capyard.ownership import key_secrets


class Flags(Enum):
    """An owner reference's `controller` and `blockOwnerDeletion`."""

    PLAIN = (None, None)
    CONTROLLER = (True, None)
    BLOCKING = (True, True)


@dataclass(frozen=True)
class Member:
    """The child belongs to a parent of its cluster that selects it, and preferably to the one that `label` names.

    A control plane or a pool has no selector. It selects the children that have the label `marker`.
    """

    child: type[Resource]
    parent: type[Resource]
    label: str
    marker: str = ""
    eligible: Callable[[Any, Any], bool] = lambda child, parent: True
    flags: Flags = Flags.BLOCKING


@dataclass(frozen=True)
class Made:
    """The child belongs to the foreign provider's object that its Cluster refers to at `path`, if that made it.

    `evidence` is given the child, that object's name, and the child's InfraMachine if it is there.
    """

    child: type[Machine]
    path: tuple[str, ...]
    evidence: Callable[[Machine, str, Resource | None], bool]
    flags: Flags = Flags.BLOCKING


@dataclass(frozen=True)
class Generated:
    """The Secrets that `holder` gives the `names` of belong to the foreign provider's object at `path`.

    Providers differ in whom they give these to, so only one that has no owner at all is claimed.
    """

    holder: type[Resource]
    path: tuple[str, ...]
    names: Callable[[Any], list[str]]
    flags: Flags


@dataclass(frozen=True)
class Referenced:
    """The object that `holder` refers to at `path` belongs to the holder.

    A template belongs instead to the holder's Cluster, and to any other Cluster that uses it.
    """

    holder: type[Resource]
    path: tuple[str, ...]
    flags: Flags = Flags.PLAIN
    template: bool = False
    flags_in_topology: Flags | None = None
    """In place of `flags`, if the holder is a Cluster with a topology."""

    def flags_for(self, holder: Resource) -> Flags:
        return self.flags_in_topology if self.flags_in_topology and dig(holder, "spec", "topology") else self.flags


@dataclass(frozen=True)
class Offered:
    """The templates that `holder` names belong to it, beside any other holder of its kind that names them."""

    holder: type[Resource]
    templates: Callable[[Any], list[TemplateRef]]


@dataclass(frozen=True)
class Named:
    """Objects named `<cluster>-<purpose>`, or after the holder itself where there are no purposes, belong to it.

    A Secret that is not of our type is the user's, and is left alone.
    """

    holder: type[Resource]
    child: type[Secret] | type[ConfigMap]
    purposes: tuple[str, ...]
    flags: Flags
    when: Callable[[Any], bool] = lambda holder: True


@dataclass(frozen=True)
class Shared:
    """Objects that `holder` names belong to it, beside any other holder of its kind that names them."""

    holder: type[Resource]
    children: Callable[[Any], list[tuple[type[Resource], str]]]


@dataclass(frozen=True)
class Recorded:
    """The child belongs to every owner of one kind that its own spec names."""

    child: type[Resource]
    owner: type[Resource]
    names: Callable[[Any], list[str]]


@dataclass(frozen=True)
class Stage:
    """Part of a Cluster's deletion, which begins when nothing is left of the stages before it.

    A stage deletes one of these:

    - the object that the Cluster refers to at `path`;
    - the cluster's objects of the `models` that `takes` accepts;
    - objects with the cluster's label and no owner but a clone's maker, whose kind ends like one of `unowned_kinds`.
    """

    reason: str
    path: tuple[str, ...] = ()
    models: tuple[type[Resource], ...] = ()
    takes: Callable[[Any], bool] = lambda obj: True
    unowned_kinds: tuple[str, ...] = ()


def _is_control_plane_machine(obj: Resource) -> bool:
    return isinstance(obj, Machine) and is_control_plane(obj)


def _is_unowned_and_ours(secret: Secret) -> bool:
    return secret.type == keys.SECRET_TYPE and not secret.metadata.owner_references


def _fits_control_plane(machine: Machine, control_plane: KubeadmControlPlane) -> bool:
    config = machine.spec.bootstrap.config_ref
    if config is None or config.kind != KubeadmConfig.KIND.kind:
        return False
    try:
        has, wanted = versions.parse(machine.spec.version), versions.parse(control_plane.spec.version)
    except ValueError:
        return not machine.spec.version
    return has.major == wanted.major and abs(has.minor - wanted.minor) <= 1


def _is_made_by_control_plane(machine: Machine, name: str, host: Resource | None) -> bool:
    """Whether a control plane made the Machine. It would count one made by hand, and might delete it as surplus."""
    labels = machine.labels
    if keys.CONTROL_PLANE not in labels or keys.SET_NAME in labels or keys.POOL_NAME in labels:
        return False
    if keys.CONTROL_PLANE_NAME in labels:
        return labels[keys.CONTROL_PLANE_NAME] in ("", keys.label_value(name))  # k3s leaves it empty.
    # Talos sets no such label. Kubernetes generates a name from a stem of up to 58 characters and these.
    is_generated = re.fullmatch(re.escape(f"{name}-"[:58]) + "[bcdfghjklmnpqrstvwxz24-9]{5}", machine.name)
    return bool(is_generated or (host and keys.CLONED_FROM_NAME in host.annotations))


def _control_planes_secrets(cluster: Cluster) -> list[str]:
    purposes = (*key_secrets.PURPOSES, keys.KUBECONFIG, f"user-{keys.KUBECONFIG}")
    return [keys.named_after(cluster.name, purpose) for purpose in purposes]


def _bootstrap_data(holder: Machine | MachinePool) -> list[str]:
    name = dig(
        holder.spec.template if isinstance(holder, MachinePool) else holder, "spec", "bootstrap", "dataSecretName"
    )
    return [name] if name else []


def _has_no_control_plane(cluster: Cluster) -> bool:
    return cluster.spec.control_plane_ref is None and cluster.spec.topology is None


def _has_external_etcd(control_plane: KubeadmControlPlane) -> bool:
    return control_plane.spec.kubeadm_config_spec.cluster_configuration.etcd.external is not None


def _has_a_name_of_its_own(config: KubeadmConfig) -> bool:
    """A config called `<cluster>-proxy` must not take the cluster's key of that name for its bootstrap data."""
    cluster = contract.cluster_name(config)
    return all(config.name != keys.named_after(cluster, purpose) for purpose in (*_CLUSTER_SECRETS, keys.ETCD_CLIENT))


def _sources(resource_set: ClusterResourceSet) -> list[tuple[type[Resource], str]]:
    return [(Secret if each.kind == "Secret" else ConfigMap, each.name) for each in resource_set.spec.resources]


def _resource_sets(binding: ClusterResourceSetBinding) -> list[str]:
    return [each.cluster_resource_set_name for each in binding.spec.bindings]


# For one kind of child, the first row that finds a parent wins.
MEMBERS = (
    Member(Machine, KubeadmControlPlane, keys.CONTROL_PLANE_NAME, keys.CONTROL_PLANE, _fits_control_plane),
    Member(Machine, MachinePool, keys.POOL_NAME, keys.POOL_NAME),
    Member(Machine, MachineSet, keys.SET_NAME),
    Member(MachineSet, MachineDeployment, keys.DEPLOYMENT_NAME),
)

# These belong to the Cluster that `spec.clusterName` names, unless they have a parent or a label that names one.
IN_CLUSTER: tuple[type[Resource], ...] = (
    MachinePool,
    MachineDeployment,
    MachineSet,
    Machine,
    MachineHealthCheck,
    Release,
)

_INFRASTRUCTURE, _BOOTSTRAP = ("spec", "infrastructureRef"), ("spec", "bootstrap", "configRef")
_CONTROL_PLANE, _TEMPLATE = ("spec", "controlPlaneRef"), ("spec", "template")

REFERENCED = (
    Referenced(Cluster, _INFRASTRUCTURE, flags_in_topology=Flags.BLOCKING),
    Referenced(Cluster, _CONTROL_PLANE, flags_in_topology=Flags.BLOCKING),
    Referenced(Machine, _INFRASTRUCTURE, Flags.BLOCKING),
    Referenced(Machine, _BOOTSTRAP, Flags.BLOCKING),
    Referenced(MachinePool, (*_TEMPLATE, *_INFRASTRUCTURE), Flags.BLOCKING),
    Referenced(MachinePool, (*_TEMPLATE, *_BOOTSTRAP), Flags.BLOCKING),
    Referenced(MachineDeployment, (*_TEMPLATE, *_INFRASTRUCTURE), template=True),
    Referenced(MachineDeployment, (*_TEMPLATE, *_BOOTSTRAP), template=True),
    Referenced(MachineSet, (*_TEMPLATE, *_INFRASTRUCTURE), template=True),
    Referenced(MachineSet, (*_TEMPLATE, *_BOOTSTRAP), template=True),
    Referenced(KubeadmControlPlane, ("spec", "machineTemplate", *_INFRASTRUCTURE), template=True),
)

MADE = (Made(Machine, _CONTROL_PLANE, _is_made_by_control_plane),)

GENERATED = (
    Generated(Cluster, _CONTROL_PLANE, _control_planes_secrets, Flags.BLOCKING),
    Generated(Machine, _BOOTSTRAP, _bootstrap_data, Flags.CONTROLLER),
    Generated(MachinePool, (*_TEMPLATE, *_BOOTSTRAP), _bootstrap_data, Flags.CONTROLLER),
)

_CLUSTER_SECRETS = (*keys.KEY_SECRETS, keys.KUBECONFIG)

NAMED = (
    Named(KubeadmControlPlane, Secret, _CLUSTER_SECRETS, Flags.BLOCKING),
    Named(KubeadmControlPlane, Secret, (keys.ETCD_CLIENT,), Flags.BLOCKING, _has_external_etcd),
    Named(Cluster, Secret, _CLUSTER_SECRETS, Flags.PLAIN, _has_no_control_plane),
    Named(Cluster, ConfigMap, (keys.INIT_LOCK,), Flags.PLAIN),
    Named(KubeadmConfig, Secret, (), Flags.CONTROLLER, _has_a_name_of_its_own),
)

SHARED = (Shared(ClusterResourceSet, _sources),)

OFFERED = (Offered(ClusterClass, lambda cls: list(cls.template_refs().values())),)

RECORDED = (Recorded(ClusterResourceSetBinding, ClusterResourceSet, _resource_sets),)

# A parent owns a Machine's parts, though not as their controller, only until the Machine has been made.
TEMPORARY_OWNERS = (MachineSet.KIND.group_kind, KubeadmControlPlane.KIND.group_kind)

WORKERS = Stage(
    "WaitingForWorkersDeletion",
    models=(MachinePool, MachineDeployment, MachineSet, Machine),
    takes=lambda obj: not _is_control_plane_machine(obj),
)
CONTROL_PLANE = Stage("WaitingForControlPlaneDeletion", _CONTROL_PLANE)

TEARDOWN = (
    WORKERS,
    CONTROL_PLANE,
    Stage("WaitingForControlPlaneDeletion", models=(Machine,), takes=_is_control_plane_machine),
    Stage("WaitingForInfrastructureDeletion", unowned_kinds=("Machine", "MachinePool", "Config")),
    Stage("WaitingForInfrastructureDeletion", _INFRASTRUCTURE),
    Stage("WaitingForInfrastructureDeletion", models=(Secret,), takes=_is_unowned_and_ours),
)

# Only these stand for hosts, so only these make a later stage wait when it was deleted out of turn.
WITH_HOSTS: tuple[type[Resource], ...] = (MachinePool, Machine)

FINALIZERS: dict[type[Resource], str] = {
    Cluster: "cluster.cluster.x-k8s.io",
    Machine: "machine.cluster.x-k8s.io",
    MachineSet: "cluster.x-k8s.io/machineset",
    MachineDeployment: "cluster.x-k8s.io/machinedeployment",
    MachinePool: "machinepool.cluster.x-k8s.io",
    KubeadmControlPlane: "kubeadm.controlplane.cluster.x-k8s.io",
    ClusterResourceSet: "addons.cluster.x-k8s.io",
}

# Upstream's controllers delete a topology's old templates under these, and expect to find them.
_TOPOLOGY_FINALIZERS: dict[type[Resource], str] = {
    MachineSet: "machineset.topology.cluster.x-k8s.io",
    MachineDeployment: "machinedeployment.topology.cluster.x-k8s.io",
}

_OWNERS: tuple[type[Resource], ...] = (*FINALIZERS, KubeadmConfig, ClusterClass)
OWNERS = {model.KIND.group_kind: model for model in _OWNERS}
"""The kinds that the table knows as owners. A reference to any other kind is somebody else's."""


def finalizers_of(model: type[Resource], labels: Mapping[str, str] | None = None) -> list[str]:
    """Our finalizers for an object with these labels, or else all that one of its kind can have."""
    is_of_a_topology = labels is None or keys.TOPOLOGY_OWNED in labels
    return [*filter(None, (FINALIZERS.get(model), _TOPOLOGY_FINALIZERS.get(model) if is_of_a_topology else None))]
