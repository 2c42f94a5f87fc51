"""The hooks that a runtime extension can answer, with their requests and responses as they are on the wire."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, TypeVar

import msgspec

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClassVariable
from capyard.api.extension import RequestHook
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.topology import Variable
from capyard.kube.objects import Json, Model, Resource

API_VERSION = "hooks.runtime.cluster.x-k8s.io/v1alpha1"
SUCCESS, FAILURE = "Success", "Failure"
JSON_PATCH, MERGE_PATCH = "JSONPatch", "JSONMergePatch"
DEFAULT_TIMEOUT, LONGEST_TIMEOUT = 10, 30


class Request(Model):
    """What every request has."""

    settings: dict[str, str] = msgspec.field(default_factory=dict)
    """The ExtensionConfig's settings, and over them those of the class's patch."""


class Response(Model):
    """What every response has. A status of `Failure` stops the action, and shows the message."""

    status: str = SUCCESS
    message: str = ""


class RetryResponse(Response):
    """The response to a hook that can block. Any `retry_after_seconds` but 0 blocks until the next call."""

    retry_after_seconds: int = 0


# Discovery


class DiscoveredHandler(Model):
    name: str
    request_hook: RequestHook
    timeout_seconds: int | None = None
    failure_policy: str | None = None


class DiscoveryResponse(Response):
    handlers: tuple[DiscoveredHandler, ...] = ()


# A cluster's lifecycle


class UpgradeStep(Model):
    version: str = ""


class ClusterRequest(Request):
    cluster: Cluster
    """Without its status."""


class _UpgradeRequest(ClusterRequest):
    control_plane_upgrades: tuple[UpgradeStep, ...] = ()
    """The versions that the control plane has yet to take."""
    workers_upgrades: tuple[UpgradeStep, ...] = ()


class BeforeUpgradeRequest(_UpgradeRequest):
    from_kubernetes_version: str
    to_kubernetes_version: str


class AfterUpgradeRequest(_UpgradeRequest):
    kubernetes_version: str


class UpgradePlanRequest(ClusterRequest):
    from_control_plane_kubernetes_version: str = ""
    from_workers_kubernetes_version: str = ""
    to_kubernetes_version: str = ""


class UpgradePlanResponse(Response):
    control_plane_upgrades: tuple[UpgradeStep, ...] = ()
    workers_upgrades: tuple[UpgradeStep, ...] = ()


# A class's patches


class Holder(Model):
    """The object and the field that refer to a template."""

    api_version: str
    kind: str
    namespace: str
    name: str
    field_path: str


class Item(Model):
    """One template, with the variables that only it has. In a request to validate, it has no `uid`."""

    uid: str = ""
    holder_reference: Holder
    object: Json
    variables: tuple[Variable, ...] = ()

    def __str__(self) -> str:
        return f"{self.object['kind']} of {self.uid}"


class TemplatesRequest(Request):
    variables: tuple[Variable, ...] = ()
    items: tuple[Item, ...]

    def variables_of(self, item: Item) -> dict[str, Any]:
        """The values that apply to one item, by name: the cluster's, and over them the item's own."""
        shared, own = ({each.name: each.value for each in part} for part in (self.variables, item.variables))
        return shared | own | {"builtin": shared.get("builtin", {}) | own.get("builtin", {})}


class Patch(Model):
    """A JSON patch or a JSON merge patch, as encoded JSON."""

    patch_type: str = ""
    patch: bytes = b""


class ItemPatch(Patch):
    uid: str


class PatchesResponse(Response):
    items: tuple[ItemPatch, ...] = ()


class VariablesResponse(Response):
    variables: tuple[ClassVariable, ...] = ()


# In-place updates


class MachineObjects(Model):
    machine: Machine
    infrastructure_machine: Json
    bootstrap_config: Json | None = None


class CanUpdateMachineRequest(Request):
    current: MachineObjects
    desired: MachineObjects


class CanUpdateMachineResponse(Response):
    """The part of the change that the extension can make, as patches to the current objects."""

    machine_patch: Patch | None = None
    infrastructure_machine_patch: Patch | None = None
    bootstrap_config_patch: Patch | None = None


class MachineSetObjects(Model):
    machine_set: MachineSet
    infrastructure_machine_template: Json
    bootstrap_config_template: Json | None = None


class CanUpdateMachineSetRequest(Request):
    current: MachineSetObjects
    desired: MachineSetObjects


class CanUpdateMachineSetResponse(Response):
    """The part of the change that the extension can make, as patches to the current objects."""

    machine_set_patch: Patch | None = None
    infrastructure_machine_template_patch: Patch | None = None
    bootstrap_config_template_patch: Patch | None = None


class UpdateMachineRequest(Request):
    desired: MachineObjects


Q = TypeVar("Q", bound=Request)
A = TypeVar("A", bound=Response)


class Role(Enum):
    """What a call of a hook is."""

    QUESTION = auto()
    """It has no effect, so it may be made at any time, and by `plan`."""
    LIFECYCLE = auto()
    """It announces a stage of a cluster's life."""
    UPDATE = auto()
    """It changes a host."""


@dataclass(frozen=True)
class Hook(Generic[Q, A]):
    """One hook, with the types of its request and its response."""

    name: str
    request: type[Q]
    response: type[A]
    role: Role = Role.QUESTION

    def path(self, handler: str = "") -> str:
        """Where an extension serves one handler of this hook."""
        return f"/{API_VERSION}/{self.name.lower()}/{handler}".removesuffix("/")


DISCOVERY = Hook("Discovery", Request, DiscoveryResponse)

BEFORE_CLUSTER_CREATE = Hook("BeforeClusterCreate", ClusterRequest, RetryResponse, Role.LIFECYCLE)
AFTER_CONTROL_PLANE_INITIALIZED = Hook("AfterControlPlaneInitialized", ClusterRequest, Response, Role.LIFECYCLE)
BEFORE_CLUSTER_UPGRADE = Hook("BeforeClusterUpgrade", BeforeUpgradeRequest, RetryResponse, Role.LIFECYCLE)
BEFORE_CONTROL_PLANE_UPGRADE = Hook("BeforeControlPlaneUpgrade", BeforeUpgradeRequest, RetryResponse, Role.LIFECYCLE)
AFTER_CONTROL_PLANE_UPGRADE = Hook("AfterControlPlaneUpgrade", AfterUpgradeRequest, RetryResponse, Role.LIFECYCLE)
BEFORE_WORKERS_UPGRADE = Hook("BeforeWorkersUpgrade", BeforeUpgradeRequest, RetryResponse, Role.LIFECYCLE)
AFTER_WORKERS_UPGRADE = Hook("AfterWorkersUpgrade", AfterUpgradeRequest, RetryResponse, Role.LIFECYCLE)
AFTER_CLUSTER_UPGRADE = Hook("AfterClusterUpgrade", AfterUpgradeRequest, RetryResponse, Role.LIFECYCLE)
BEFORE_CLUSTER_DELETE = Hook("BeforeClusterDelete", ClusterRequest, RetryResponse, Role.LIFECYCLE)

GENERATE_PATCHES = Hook("GeneratePatches", TemplatesRequest, PatchesResponse)
VALIDATE_TOPOLOGY = Hook("ValidateTopology", TemplatesRequest, Response)
DISCOVER_VARIABLES = Hook("DiscoverVariables", Request, VariablesResponse)
GENERATE_UPGRADE_PLAN = Hook("GenerateUpgradePlan", UpgradePlanRequest, UpgradePlanResponse)

CAN_UPDATE_MACHINE = Hook("CanUpdateMachine", CanUpdateMachineRequest, CanUpdateMachineResponse)
CAN_UPDATE_MACHINE_SET = Hook("CanUpdateMachineSet", CanUpdateMachineSetRequest, CanUpdateMachineSetResponse)
UPDATE_MACHINE = Hook("UpdateMachine", UpdateMachineRequest, RetryResponse, Role.UPDATE)

HOOKS: dict[str, Hook[Any, Any]] = {each.name: each for each in list(globals().values()) if isinstance(each, Hook)}
"""Every hook above, by name."""
LIFECYCLE = frozenset(name for name, hook in HOOKS.items() if hook.role is Role.LIFECYCLE)
IN_PLACE = frozenset(hook.name for hook in (CAN_UPDATE_MACHINE, CAN_UPDATE_MACHINE_SET, UPDATE_MACHINE))


def pending(obj: Resource) -> frozenset[str]:
    """The names of the hooks that are yet to be called for an object."""
    return frozenset(filter(None, obj.annotations.get(keys.PENDING_HOOKS, "").split(",")))


def pending_annotation(names: Iterable[str]) -> dict[str, str | None]:
    """The annotation that lists these hooks as pending, for a merge patch."""
    return {keys.PENDING_HOOKS: ",".join(sorted(names)) or None}
