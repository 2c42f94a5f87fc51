"""Which providers `restore` and `move` ask of their target."""

import msgspec

from capyard.api.inventory import ProviderType, ProviderVersion
from capyard.kube.core import CustomResourceDefinition
from capyard.snapshot import provider_needs
from capyard.snapshot.model import Saved, Snapshot

AWS = ProviderVersion(type=ProviderType.INFRASTRUCTURE, name="aws", version="v2.11.1")
HELM = ProviderVersion(type=ProviderType.ADDON, name="helm", version="v0.6.4")
ORC = ProviderVersion(type=ProviderType.ADDON, name="orc", version="v2.0.0", from_file=True)
HOOKS = ProviderVersion(type=ProviderType.RUNTIME_EXTENSION, name="hooks", version="v1.0.0")


def snapshot(*providers):
    """It has the CRDs of three providers, and an object of only the first."""

    def crd(kind, label):
        spec = {"group": "example.com", "names": {"kind": kind, "plural": kind}}
        body = {"metadata": {"labels": {"cluster.x-k8s.io/provider": label}}, "spec": spec}
        return msgspec.convert(body, CustomResourceDefinition)

    crds = [crd("AWSCluster", "infrastructure-aws"), crd("Chart", "addon-helm"), crd("Image", "addon-orc")]
    objects = [Saved.of({"apiVersion": "example.com/v1", "kind": "AWSCluster", "metadata": {"name": "c"}})]
    return Snapshot("backup", objects, {each.defines: each for each in crds}, providers=providers)


def test_only_a_provider_whose_kinds_are_unused_is_not_needed():
    (line,) = provider_needs.advice(provider_needs.needed(snapshot(AWS, HELM, ORC, HOOKS)), [HOOKS], "target")
    assert "`capyard init --infrastructure aws:v2.11.1 --components orc=FILE`" in line


def test_a_backup_that_records_no_providers_names_them_by_its_crds():
    (line,) = provider_needs.advice(provider_needs.needed(snapshot()), [], "target")
    assert "`capyard init --infrastructure aws`" in line


def test_an_older_version_on_the_target_draws_advice_and_a_newer_one_none():
    older, newer = (msgspec.structs.replace(AWS, version=version) for version in ("v2.9.0", "v2.12.0"))
    (line,) = provider_needs.advice([AWS], [older], "target")
    assert "`capyard upgrade provider infrastructure-aws:v2.11.1`" in line
    assert list(provider_needs.advice([AWS], [newer], "target")) == []
