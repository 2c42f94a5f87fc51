from ipaddress import IPv4Address, IPv4Network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capyard.providers.api import Endpoint, ProviderError
from capyard.providers.local import addresses

ranges = st.builds(
    lambda start, length: str(IPv4Network((start, length), strict=False)),
    st.sampled_from(["10.0.0.0", "10.77.1.0", "10.244.0.0", "172.28.0.0", "172.29.76.0", "192.168.76.0"]),
    st.integers(8, 24),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(ranges, max_size=1), st.lists(ranges, max_size=1))
def test_machines_keep_clear_of_the_clusters_ranges(pods, services):
    network = addresses.plan(pods, services)
    assert not any(IPv4Network(network.site).overlaps(IPv4Network(taken)) for taken in [network.pods, *services])
    assert IPv4Address(network.address(254)) in IPv4Network(network.site)
    if pods:
        assert (network.pods, network.pods_by_node) == (pods[0], True)
    else:
        assert not any(IPv4Network(network.pods).overlaps(IPv4Network(taken)) for taken in services)
        assert IPv4Network(network.pods_of(254)).subnet_of(IPv4Network(network.pods))


@pytest.mark.parametrize(
    ("pods", "complaint"),
    [
        (["nonsense"], "pods.cidrBlocks: 'nonsense'"),
        (["fd00::/56"], "one IPv4 range"),
        (["10.1.0.0/16", "fd00::/56"], "one IPv4 range"),
        (["0.0.0.0/0"], "no room"),
    ],
)
def test_ranges_that_cannot_work_are_refused(pods, complaint):
    with pytest.raises(ProviderError, match=complaint):
        addresses.plan(pods, [])


def test_a_freed_address_is_used_again_only_after_all_others():
    assert addresses.next_number(0, set()) == 2
    assert addresses.next_number(5, {3, 6}) == 7
    assert addresses.next_number(254, {2}) == 3
    with pytest.raises(ProviderError, match="room for 253"):
        addresses.next_number(9, set(range(2, 255)))


@pytest.mark.parametrize("endpoint", [Endpoint("api.example", 25000), Endpoint("127.0.0.1", 6443)])
def test_an_endpoint_that_machines_cannot_serve_is_refused(endpoint):
    with pytest.raises(ProviderError, match=r"Leave spec\.controlPlaneEndpoint out"):
        addresses.check_endpoint(endpoint)
