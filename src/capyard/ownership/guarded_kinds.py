"""Tells from a cluster's CRDs which kinds belong to Cluster API and its providers, and so are guarded."""

from collections.abc import Iterable

from capyard.api import contract, rollout_policy
from capyard.api.cluster import Cluster
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Kind

_CORE = Cluster.KIND.group
_STANDARD = ("addons", "bootstrap", "controlplane", "infrastructure", "ipam", "runtime")


def has_contract(crd: CustomResourceDefinition) -> bool:
    """Whether a CRD has a Cluster API contract label."""
    return any(f"{_CORE}/{each}" in crd.labels for each in contract.CONTRACTS)


def groups(crds: Iterable[CustomResourceDefinition]) -> tuple[str, ...]:
    """The API groups whose objects the owner guard protects, and whose kinds it checks as owners."""
    defined = {crd.spec.group for crd in crds if has_contract(crd) or crd.spec.group.endswith(f".{_CORE}")}
    return tuple(sorted({_CORE, rollout_policy.GROUP, *(f"{name}.{_CORE}" for name in _STANDARD), *defined}))


def served(crd: CustomResourceDefinition) -> Kind | None:
    """A served version of a CRD's kind. The stored one is preferred: it needs no conversion, and is retired last."""
    versions = sorted((each for each in crd.spec.versions if each.served), key=lambda each: not each.storage)
    return crd.at(versions[0].name) if versions and crd.established else None
