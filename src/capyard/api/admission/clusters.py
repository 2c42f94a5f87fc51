"""Validation of a Cluster, and of its add-ons and addresses."""

import ipaddress
import re

from capyard.api.addons import ClusterResourceSet, ClusterResourceSetBinding
from capyard.api.admission import checks, topologies
from capyard.api.admission.checks import Findings
from capyard.api.cluster import Cluster
from capyard.api.ipam import IPAddress, IPAddressClaim
from capyard.kube.admission import forbidden, invalid
from capyard.kube.objects import dig
from capyard.kube.selectors import selector_of

_PARTS = ("infrastructureRef", "controlPlaneRef", "topology")
_IMMUTABLE = "field is immutable; create a new object instead"


def cluster(new: Cluster, old: Cluster | None) -> Findings:
    yield from checks.name_fits_a_label(new.name)
    if not any(dig(new.spec, part) for part in _PARTS):
        yield forbidden("spec", "set spec.topology, or spec.infrastructureRef, spec.controlPlaneRef or both")
    for part in _PARTS:
        if dig(old, "spec", part) and not dig(new.spec, part):
            yield forbidden(f"spec.{part}", "cannot be removed once it is set")
    yield from topologies.topology(new, old)
    for network in ("pods", "services"):
        for index, block in enumerate(dig(new.spec.cluster_network, network, "cidrBlocks")):
            if not _is_cidr(block):
                field = f"spec.clusterNetwork.{network}.cidrBlocks[{index}]"
                yield invalid(field, block, "must be a CIDR, such as 10.244.0.0/16 or fd00::/56")


def resource_set(new: ClusterResourceSet, old: ClusterResourceSet | None) -> Findings:
    spec = new.spec
    yield from checks.selector("spec.clusterSelector", spec.cluster_selector)
    if selector_of(spec.cluster_selector).empty:
        yield invalid("spec.clusterSelector", spec.cluster_selector, "must not be empty; select Clusters by a label")
    if old and spec.strategy != old.spec.strategy:
        yield invalid("spec.strategy", spec.strategy, _IMMUTABLE)
    if old and spec.cluster_selector != old.spec.cluster_selector:
        yield invalid("spec.clusterSelector", spec.cluster_selector, _IMMUTABLE)


def binding(new: ClusterResourceSetBinding, old: ClusterResourceSetBinding | None) -> Findings:
    if old and new.spec.cluster_name != old.spec.cluster_name:
        yield invalid("spec.clusterName", new.spec.cluster_name, _IMMUTABLE)


def claim(new: IPAddressClaim, old: IPAddressClaim | None) -> Findings:
    if old and new.spec != old.spec:
        yield forbidden("spec", _IMMUTABLE)


def address(new: IPAddress, old: IPAddress | None) -> Findings:
    spec = new.spec
    if old and spec != old.spec:
        yield forbidden("spec", _IMMUTABLE)
    if (bits := _address_bits(spec.address)) is None:
        yield invalid("spec.address", spec.address, "must be an IP address, with no prefix length")
    elif spec.prefix > bits:
        yield invalid("spec.prefix", spec.prefix, f"must be at most {bits} for this address")
    if spec.gateway and _address_bits(spec.gateway) is None:
        yield invalid("spec.gateway", spec.gateway, "must be an IP address, with no prefix length")


def address_fits_claim(new: IPAddress, its_claim: IPAddressClaim) -> Findings:
    if new.spec.pool_ref != (pool := its_claim.spec.pool_ref):
        yield invalid("spec.poolRef", new.spec.pool_ref, f"must be the claim's pool, {pool.kind} {pool.name}")


def _address_bits(text: str) -> int | None:
    try:
        return ipaddress.ip_address(text).max_prefixlen
    except ValueError:
        return None


def _is_cidr(text: str) -> bool:
    """Stricter than `ip_network`, which also takes a bare address, a netmask and a zone."""
    match = re.fullmatch(r"([^%]+)/([0-9]+)", text)
    return bool(match and (bits := _address_bits(match[1])) and int(match[2]) <= bits)
