"""Reading any provider's objects through Cluster API's contract, v1beta2 or v1beta1.

Providers define their own schemas. A field of an unexpected type therefore reads as absent, and raises no error.
"""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from capyard.api import conditions, keys, pause, versions
from capyard.api.cluster import Cluster
from capyard.api.common import (
    APIEndpoint,
    Condition,
    ContractRef,
    FailureDomain,
    MachineAddress,
    OldCondition,
    VersionCount,
)
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Kind, Resource, dig, to_json

T = TypeVar("T")

CONTRACTS = ("v1beta2", "v1beta1")
_REASON = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]{0,254}[A-Za-z0-9_])?")


class ProviderKind(NamedTuple):
    """A provider's kind at the API version to read, and the version of the contract that it follows."""

    kind: Kind
    contract: str


def provider_kind(crd: CustomResourceDefinition) -> ProviderKind | None:
    """The version to read, by the CRD's contract labels. None if they name no version that is served."""
    served = {version.name for version in crd.spec.versions if version.served}
    for contract in CONTRACTS:
        if named := served.intersection(_versions_under(contract, crd)):
            return ProviderKind(crd.at(max(named, key=_kubernetes_order)), contract)
    return None


def provider_kind_at(crd: CustomResourceDefinition, version: str) -> ProviderKind | None:
    """The kind at the API version that a class names. None if that is not served."""
    if not any(each.name == version and each.served for each in crd.spec.versions):
        return None
    contract = next((each for each in CONTRACTS if version in _versions_under(each, crd)), CONTRACTS[-1])
    return ProviderKind(crd.at(version), contract)


def _versions_under(contract: str, crd: CustomResourceDefinition) -> list[str]:
    return crd.labels.get(f"cluster.x-k8s.io/{contract}", "").split("_")


def _kubernetes_order(version: str) -> tuple[int, int, int, str]:
    """Sorts API versions as Kubernetes does: alpha, then beta, then stable."""
    if found := re.fullmatch(r"v(\d+)(?:(alpha|beta)(\d+))?", version):
        return {"alpha": 1, "beta": 2, None: 3}[found[2]], int(found[1]), int(found[3] or 0), version
    return 0, 0, 0, version


def group_kind(ref: ContractRef) -> GroupKind:
    return GroupKind(ref.api_group, ref.kind)


def refers_to(ref: ContractRef | None, obj: Resource) -> bool:
    return ref is not None and ref.name == obj.name and group_kind(ref) == obj.group_kind


def cluster_name(obj: Resource) -> str:
    """The Cluster that an object belongs to, by its spec, its label or its owner. Empty if none says."""
    if isinstance(obj, Cluster):
        return obj.name
    # A provider's `spec.clusterName` may mean something else.
    if obj.group_kind.group == Cluster.KIND.group:
        return str(dig(obj, "spec", "clusterName") or "")
    owners = (owner.name for owner in obj.metadata.owner_references if owner.group_kind == Cluster.KIND.group_kind)
    return obj.labels.get(keys.CLUSTER_NAME) or next(owners, "")


def recorded_names(parent: Resource) -> list[str]:
    """The names of the children that a parent has begun to create. A new leader finishes these, and picks no others."""
    return [name for name in parent.annotations.get(keys.CREATING, "").split(",") if name]


def paused(obj: Resource, cluster: Cluster | None) -> Condition:
    """The `Paused` condition. Only a user's pause counts: under the pause that comes with a hold, repairs go on."""
    causes = []
    if cluster is not None and pause.users_value(cluster):
        causes.append(f"Cluster {cluster.name} has spec.paused: true")
    if keys.PAUSED in obj.annotations:
        causes.append(f"this {obj.kind} has the annotation {keys.PAUSED}")
    if causes:
        return conditions.true("Paused", "Paused", f"Nothing is done while {' and '.join(causes)}")
    return conditions.false("Paused", "NotPaused")


def is_endpoint(endpoint: APIEndpoint) -> bool:
    """Whether both the host and the port are set."""
    return bool(endpoint.host and endpoint.port)


@dataclass(frozen=True, slots=True)
class ProviderObject:
    """An infrastructure, bootstrap or control-plane object. Its properties read the same under either contract."""

    obj: Resource
    kind: Kind
    contract: str

    def __str__(self) -> str:
        return f"{self.obj.kind} {self.obj.name}"

    def field(self, type_: type[T], *path: str) -> T | None:
        """The value at a path. None if it is absent or has another type."""
        value = dig(self.obj, *path)
        if value is None or type(value) is type_:
            return value
        try:
            return msgspec.convert(to_json(value), type_)
        except msgspec.ValidationError:
            return None

    def _flag(self, name: str, old_name: str) -> bool:
        path = ("initialization", name) if self.contract == "v1beta2" else (old_name,)
        return dig(self.obj, "status", *path) is True

    @property
    def provisioned(self) -> bool:
        return self._flag("provisioned", "ready")

    @property
    def data_secret_created(self) -> bool:
        return self._flag("dataSecretCreated", "ready")

    @property
    def control_plane_initialized(self) -> bool:
        return self._flag("controlPlaneInitialized", "initialized")

    @property
    def version(self) -> str:
        """The Kubernetes version that a control plane is to have."""
        return self.field(str, "spec", "version") or ""

    @property
    def running_versions(self) -> tuple[str, ...]:
        """The Kubernetes versions that a control plane reports."""
        counted = self.field(tuple[VersionCount, ...], "status", "versions") or ()
        return tuple(filter(None, [each.version for each in counted] or [self.field(str, "status", "version") or ""]))

    @property
    def is_provisioning(self) -> bool:
        return not self.running_versions

    @property
    def is_upgrading(self) -> bool:
        """Whether any part of a control plane is behind its spec. Raises ValueError for a malformed version."""
        return any(is_behind(each, self.version) for each in self.running_versions)

    @property
    def data_secret_name(self) -> str:
        return self.field(str, "status", "dataSecretName") or ""

    @property
    def provider_id(self) -> str:
        return self.field(str, "spec", "providerID") or ""

    @property
    def endpoint(self) -> APIEndpoint | None:
        endpoint = self.field(APIEndpoint, "spec", "controlPlaneEndpoint")
        return endpoint if endpoint and is_endpoint(endpoint) else None

    @property
    def addresses(self) -> tuple[MachineAddress, ...]:
        return self.field(tuple[MachineAddress, ...], "status", "addresses") or ()

    @property
    def failure_domains(self) -> tuple[FailureDomain, ...]:
        domains = dig(self.obj, "status", "failureDomains") or ()
        if isinstance(domains, dict):
            domains = [{**domain, "name": name} for name, domain in domains.items() if isinstance(domain, dict)]
        # One item that our schema refuses would keep the Cluster's status from being written at all.
        by_name = {each.name: each for each in _decoded_list(FailureDomain, domains) if 0 < len(each.name) <= 256}
        return tuple(by_name[name] for name in sorted(by_name)[:100])

    @property
    def failure(self) -> tuple[str, str]:
        """The deprecated `failureReason` and `failureMessage`. Both are empty if the provider reports none."""
        reason, message = (
            self.field(str, "status", name) or self.field(str, "status", "deprecated", "v1beta1", name) or ""
            for name in ("failureReason", "failureMessage")
        )
        return reason, message

    def count(self, name: str) -> int | None:
        """A control plane's replica counter, by its v1beta2 name."""
        if self.contract == "v1beta1" and name == "upToDateReplicas":
            return self.field(int, "status", "updatedReplicas")
        if self.contract == "v1beta1" and name == "availableReplicas":
            total, unavailable = self.count("replicas"), self.count("unavailableReplicas")
            return None if total is None else total - (unavailable or 0)
        return self.field(int, "status", name)

    def condition(self, type_: str) -> Condition | None:
        """One of the provider's conditions, with a reason that our schema accepts."""
        found = _find(type_, stated_conditions(self.obj))
        if found is None or found.status not in (conditions.TRUE, conditions.FALSE, conditions.UNKNOWN):
            return None
        reason = found.reason if _REASON.fullmatch(found.reason) else "NoReasonReported"
        return Condition(type=type_, status=found.status, reason=reason, message=found.message)

    def old_condition(self, type_: str) -> OldCondition | None:
        """The same in the deprecated form of v1beta1."""
        found = _find(type_, dig(self.obj, "status", "deprecated", "v1beta1", "conditions"))
        found = found or _find(type_, dig(self.obj, "status", "conditions"))
        if found is None:
            return None
        if found.status == conditions.TRUE:
            return conditions.old_true(type_)
        severity = (found.severity or "Info") if found.status == conditions.FALSE else ""
        return msgspec.structs.replace(found, severity=severity[:32], reason=found.reason[:256])


def is_behind(running: str, wanted: str) -> bool:
    """Another build of the same release counts too, as in an upgrade from v1.33.1+rke2r1 to v1.33.1+rke2r2."""
    have, want = versions.parse(running), versions.parse(wanted)
    return have < want or (have == want and bool(have.build and want.build) and have.build != want.build)


def stated_conditions(obj: Resource) -> Any:
    """An object's conditions in the current form, unchecked.

    A provider on the v1beta1 contract keeps those in `status.v1beta2.conditions`, if it has any.
    """
    transitional = dig(obj, "status", "v1beta2", "conditions")
    return transitional if isinstance(transitional, list) else dig(obj, "status", "conditions")


def _find(type_: str, listed: Any) -> OldCondition | None:
    matches = [each for each in listed if dig(each, "type") == type_] if isinstance(listed, list | tuple) else []
    return next(iter(_decoded_list(OldCondition, matches)), None)


def _decoded_list(model: type[T], items: Any) -> list[T]:
    try:
        return msgspec.convert(to_json(items), list[model])  # type: ignore[valid-type]
    except msgspec.ValidationError:
        return []


@dataclass(frozen=True, slots=True)
class Missing:
    """A reference that cannot be resolved. The message says why, and what to do."""

    message: str
    absent: bool = True
    """False where the object may well exist but cannot be read, so that nothing may rest on its absence."""


def stands_for_hosts(obj: Resource) -> bool:
    """Whether it is a provider's object whose deletion may destroy a host or a cluster's infrastructure."""
    if obj.group_kind.group in ("", Cluster.KIND.group):
        return False
    return obj.kind.endswith(("Cluster", "ControlPlane", "Pool")) or bool(dig(obj, "spec", "providerID"))
