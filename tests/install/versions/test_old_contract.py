"""Which providers are named when v1beta1 is switched off."""

import msgspec

from capyard.api.crds import all_crds
from capyard.install.versions.retirement import on_old_contract
from capyard.kube.core import CustomResourceDefinition
from tests.support.views import crd_of


def crd(group, provider=None, contract=None):
    made = crd_of(f"{group}/v1", "Thing", contract)
    labels = made["metadata"]["labels"] if contract else {}
    made["metadata"]["labels"] = labels | ({"cluster.x-k8s.io/provider": provider} if provider else {})
    return made


def test_providers_are_named_unless_they_declare_the_current_contract():
    crds = [
        *all_crds(),
        crd("ipam.cluster.x-k8s.io", "ipam-in-cluster"),
        crd("infrastructure.cluster.x-k8s.io", "infrastructure-old", "v1beta1"),
        crd("infrastructure.cluster.x-k8s.io", "infrastructure-new", "v1beta2"),
        crd("infrastructure.cluster.x-k8s.io", "infrastructure-new"),
        crd("by-hand.example.com", contract="v1beta1"),
        crd("operator.example.com", "infrastructure-helper"),
        crd("unrelated.example.com"),
    ]
    named = on_old_contract(msgspec.convert(crds, list[CustomResourceDefinition]))
    assert named == ["by-hand.example.com", "infrastructure-old", "ipam-in-cluster"]
