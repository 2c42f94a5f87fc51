"""IPAddressClaim and IPAddress, through which infrastructure providers get addresses from IPAM providers."""

from typing import Annotated

from capyard.api.common import ClusterName, Conditions, ContractRef, DeprecatedConditions, NameRef
from capyard.api.schema import NonEmpty, Schema
from capyard.kube.objects import Kind, Model, Resource

_GROUP = "ipam.cluster.x-k8s.io"
_Address = Annotated[str, Schema(length=(1, 39))]


class IPAddressSpec(Model):
    """The address and its network. Immutable."""

    address: Annotated[_Address, Schema("The IPv4 or IPv6 address.")]
    prefix: Annotated[int, Schema("The length of its network's prefix.", minimum=0, maximum=128)]
    gateway: Annotated[_Address, Schema("Its network's gateway.")] = ""
    claim_ref: Annotated[NameRef, Schema("The IPAddressClaim that it answers.")]
    pool_ref: Annotated[ContractRef, Schema("The pool that it came from.")]


class IPAddress(Resource):
    """An address that an IPAM provider has given out."""

    KIND = Kind(_GROUP, "v1beta2", "IPAddress", "ipaddresses")

    spec: IPAddressSpec


class IPAddressClaimSpec(Model):
    """What is asked for. Immutable."""

    cluster_name: ClusterName = ""
    pool_ref: Annotated[ContractRef, Schema("The pool to take the address from.")]


class IPAddressClaimStatus(NonEmpty):
    """The IPAM provider's answer."""

    conditions: Conditions = ()
    address_ref: Annotated[NameRef | None, Schema("The IPAddress that was given.")] = None
    deprecated: DeprecatedConditions = DeprecatedConditions()


class IPAddressClaim(Resource):
    """A request for one address from an IPAM provider's pool."""

    KIND = Kind(_GROUP, "v1beta2", "IPAddressClaim", "ipaddressclaims")

    spec: IPAddressClaimSpec
    status: IPAddressClaimStatus = IPAddressClaimStatus()
