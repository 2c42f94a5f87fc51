"""clusterctl's inventory of installed providers, and the way in which it names them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple, Self

from capyard.api import keys
from capyard.kube.objects import Json, Kind, Model, Resource

CLUSTERCTL = "clusterctl.cluster.x-k8s.io"
"""The inventory's API group. Everything that a provider installs also has it as a label."""


class ProviderType(StrEnum):
    """In the order in which providers are installed."""

    CORE = "CoreProvider"
    BOOTSTRAP = "BootstrapProvider"
    CONTROL_PLANE = "ControlPlaneProvider"
    INFRASTRUCTURE = "InfrastructureProvider"
    IPAM = "IPAMProvider"
    RUNTIME_EXTENSION = "RuntimeExtensionProvider"
    ADDON = "AddonProvider"

    @property
    def word(self) -> str:
        """The type as labels and flags spell it, such as `control-plane`."""
        return self.name.lower().replace("_", "-")


class ProviderName(NamedTuple):
    """A provider. Its name alone is not enough: `rke2` is a bootstrap provider and a control-plane provider."""

    type: ProviderType
    name: str

    def __str__(self) -> str:
        """The value of the label `cluster.x-k8s.io/provider`, such as `infrastructure-aws`."""
        return self.name if self.type is ProviderType.CORE else f"{self.type.word}-{self.name}"

    @classmethod
    def of_label(cls, label: str) -> Self | None:
        found = (cls(each, label.removeprefix(f"{each.word}-")) for each in ProviderType)
        return next((each for each in found if each.name != label), None)

    def is_called(self, text: str) -> bool:
        return text in (self.name, str(self))

    @property
    def labels(self) -> dict[str, str]:
        """The labels of all its components."""
        return {CLUSTERCTL: "", keys.PROVIDER: str(self)}


CORE_PROVIDERS = (
    ProviderName(ProviderType.CORE, "cluster-api"),
    ProviderName(ProviderType.BOOTSTRAP, "kubeadm"),
    ProviderName(ProviderType.CONTROL_PLANE, "kubeadm"),
)
"""The providers whose work capyard's controllers do."""

OWN_INFRASTRUCTURE = ("local", "sim", "ssh")


class ProviderVersion(Model):
    """A provider at one version. Backups store this."""

    type: ProviderType
    name: str
    version: str = ""
    from_file: bool = False
    """Whether it came from `--components`, and so has no repository."""

    def __str__(self) -> str:
        return f"{self.provider} {self.version}".strip()

    @property
    def provider(self) -> ProviderName:
        return ProviderName(self.type, self.name)


def init_command(providers: Iterable[ProviderVersion]) -> str:
    """The command that installs these providers."""
    flags = (
        f"--components {each.name}=FILE" if each.from_file else f"--{each.type.word} {each.name}:{each.version}"
        for each in providers
    )
    return " ".join(["capyard init", *(flag.removesuffix(":") for flag in flags)])


class Entry(Resource):
    """One installed provider. The entry is named by the provider's label, and lies in its namespace."""

    KIND = Kind(CLUSTERCTL, "v1alpha3", "Provider", "providers")

    provider_name: str = ""
    type: str = ""
    version: str = ""


def entry_manifest(provider: ProviderName, namespace: str, version: str) -> Json:
    labels = provider.labels | {f"{CLUSTERCTL}/core": "inventory"}
    return {
        "apiVersion": Entry.KIND.api_version,
        "kind": Entry.KIND.kind,
        "metadata": {"namespace": namespace, "name": str(provider), "labels": labels},
        "providerName": provider.name,
        "type": provider.type.value,
        "version": version,
    }
