"""Kubernetes' functions of IP addresses, CIDRs and URLs."""

import re
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_address, ip_interface
from urllib.parse import SplitResult, parse_qs, quote

from capyard.topology.cel.library.overloads import define, define_type, succeeds
from capyard.topology.variables import formats

_Address = IPv4Address | IPv6Address
_Cidr = IPv4Interface | IPv6Interface


def _ip(text: str) -> _Address:
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError("an IP address may neither have a zone nor be IPv4-mapped")
    return address


def _cidr(text: str) -> _Cidr:
    address, _, bits = text.partition("/")
    if not re.fullmatch(r"0|[1-9][0-9]{0,2}", bits):
        raise ValueError("a CIDR ends with a prefix length, such as /16")
    return ip_interface((_ip(address), int(bits)))


def _contains(outer: _Cidr, inner: _Cidr) -> bool:
    return inner.ip in outer.network and inner.network.prefixlen >= outer.network.prefixlen


def _is_link_local_multicast(address: _Address) -> bool:
    octets = address.packed
    return octets[:3] == b"\xe0\0\0" if address.version == 4 else address.is_multicast and octets[1] & 0xF == 2


def _is_global_unicast(address: _Address) -> bool:
    """Private addresses count too, as in Go."""
    special = (address.is_unspecified, address.is_loopback, address.is_multicast, address.is_link_local)
    return not any(special) and str(address) != "255.255.255.255"


def _host(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


define_type("IP", IPv4Address, IPv6Address)
define("ip string -> IP", _ip)
define("isIP string -> bool", succeeds(_ip))
define("ip.isCanonical string -> bool", lambda text: str(_ip(text)) == text)
define("string IP -> string", str)
define(".family IP -> int", lambda address: address.version)
define(".isUnspecified IP -> bool", lambda address: address.is_unspecified)
define(".isLoopback IP -> bool", lambda address: address.is_loopback)
define(".isLinkLocalUnicast IP -> bool", lambda address: address.is_link_local)
define(".isLinkLocalMulticast IP -> bool", _is_link_local_multicast)
define(".isGlobalUnicast IP -> bool", _is_global_unicast)

define_type("CIDR", IPv4Interface, IPv6Interface)
define("cidr string -> CIDR", _cidr)
define("isCIDR string -> bool", succeeds(_cidr))
define("string CIDR -> string", str)
define(".ip CIDR -> IP", lambda cidr: cidr.ip)
define(".prefixLength CIDR -> int", lambda cidr: cidr.network.prefixlen)
define(".masked CIDR -> CIDR", lambda cidr: ip_interface(str(cidr.network)))
define(".containsIP CIDR IP -> bool", lambda cidr, address: address in cidr.network)
define(".containsIP CIDR string -> bool", lambda cidr, text: _ip(text) in cidr.network)
define(".containsCIDR CIDR CIDR -> bool", _contains)
define(".containsCIDR CIDR string -> bool", lambda cidr, text: _contains(cidr, _cidr(text)))

define_type("URL", SplitResult)
define("url string -> URL", formats.request_uri)
define("isURL string -> bool", succeeds(formats.request_uri))
define(".getScheme URL -> string", lambda url: url.scheme)
define(".getHost URL -> string", _host)
define(".getHostname URL -> string", lambda url: re.sub(r":[0-9]*$", "", _host(url)).strip("[]"))
define(".getPort URL -> string", lambda url: "".join(re.findall(r":([0-9]*)$", _host(url))))
define(".getEscapedPath URL -> string", lambda url: quote(url.path, safe="/%!$&'()*+,;=:@[]"))
define(".getQuery URL -> map<string,list<string>>", lambda url: parse_qs(url.query, keep_blank_values=True))
