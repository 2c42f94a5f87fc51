"""Models: ipam."""

from capyard.api.common import Condition, ContractRef, DeprecatedConditions, NameRef
from capyard.kube.objects import Kind, Model, Resource


class IPAddressSpec(Model):
    address: str
    claim_ref: NameRef
    gateway: str = ""
    pool_ref: ContractRef
    prefix: int


class IPAddress(Resource):
    KIND = Kind("ipam.cluster.x-k8s.io", "v1beta2", "IPAddress", "ipaddresses")

    spec: IPAddressSpec


class IPAddressClaimSpec(Model):
    cluster_name: str = ""
    pool_ref: ContractRef


class IPAddressClaimStatus(Model):
    address_ref: NameRef | None = None
    conditions: tuple[Condition, ...] = ()
    deprecated: DeprecatedConditions = DeprecatedConditions()


class IPAddressClaim(Resource):
    KIND = Kind("ipam.cluster.x-k8s.io", "v1beta2", "IPAddressClaim", "ipaddressclaims")

    spec: IPAddressClaimSpec
    status: IPAddressClaimStatus = IPAddressClaimStatus()
