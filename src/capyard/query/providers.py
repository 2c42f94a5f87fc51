"""Which providers a management cluster has, whoever installed them, and whether their managers run."""

from collections.abc import Sequence
from dataclasses import dataclass

from capyard.api import keys
from capyard.api.inventory import CORE_PROVIDERS, Entry, ProviderName, ProviderType, ProviderVersion
from capyard.errors import BadInput
from capyard.kube.api import Api, Forbidden, NotFound, Query
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Kind, Resource, Unstructured, dig

DEPLOYMENT = Kind("apps", "v1", "Deployment", "deployments")

FROM_FILE = f"{keys.OURS}from-file"
VARIABLES = f"{keys.OURS}variables"
"""On an inventory entry: the names of the variables that were set when the provider was installed."""


@dataclass(frozen=True, slots=True)
class Installed:
    """An entry of the inventory."""

    release: ProviderVersion
    namespace: str
    variables: Sequence[str] = ()

    def __str__(self) -> str:
        return str(self.release)

    @property
    def provider(self) -> ProviderName:
        return self.release.provider


async def installed(api: Api) -> list[Installed]:
    """The inventory, in the order of installation. It is empty where the cluster has none."""
    try:
        entries = (await api.list(Query(Entry.KIND))).decode(Entry)
    except NotFound:
        return []
    return [_read(entry, type_) for type_ in ProviderType for entry in entries if entry.type == type_]


async def added(api: Api) -> list[Installed]:
    """The inventory without the core and kubeadm providers."""
    return [each for each in await installed(api) if each.provider not in CORE_PROVIDERS]


async def releases(api: Api) -> list[ProviderVersion] | None:
    """The versions of the added providers. None for a user who may not read them, such as one namespace's team."""
    try:
        return [each.release for each in await added(api)]
    except Forbidden:
        return None


def _read(entry: Entry, type_: ProviderType) -> Installed:
    from_file = FROM_FILE in entry.annotations
    release = ProviderVersion(type=type_, name=entry.provider_name, version=entry.version, from_file=from_file)
    return Installed(release, entry.namespace, entry.annotations.get(VARIABLES, "").split())


def named(providers: Sequence[Installed], name: str) -> Installed:
    """Finds a provider by its label, or by its name if no other has the same. Raises BadInput."""
    found = [each for each in providers if str(each.provider) == name]
    found = found or [each for each in providers if each.provider.name == name]
    if not found:
        raise BadInput(f"No provider named {name!r} is installed. `capyard get providers` lists those that are.")
    if len({each.provider for each in found}) > 1:
        raise BadInput(f"Several providers are named {name}. Write {' or '.join(str(e.provider) for e in found)}.")
    return found[0]


async def managers(api: Api) -> dict[str, list[Unstructured]]:
    """The Deployments of every provider, by its label."""
    found: dict[str, list[Unstructured]] = {}
    for deployment in (await api.list(Query(DEPLOYMENT, labels=keys.PROVIDER))).decode(Unstructured):
        found.setdefault(deployment.labels[keys.PROVIDER], []).append(deployment)
    return found


def why_down(provider: Installed, deployments: Sequence[Unstructured]) -> str:
    """Why nothing acts on a provider's objects. Empty if each of its managers has a replica that is available."""
    if not deployments:
        return "" if provider.release.from_file else "it has no Deployment"
    down = (each for each in deployments if not dig(each.status, "availableReplicas"))
    return "; ".join(f"Deployment {each.key} {state_of(each)}" for each in down)


def state_of(deployment: Unstructured) -> str:
    """What a Deployment that is not ready says about itself, as the end of a sentence."""
    if dig(deployment.spec, "replicas") == 0:
        return "is scaled to 0"
    conditions = dig(deployment.status, "conditions") or ()
    bad = (each for each in conditions if (each.get("status") == "True") == (each.get("type") == "ReplicaFailure"))
    messages = dict.fromkeys(each["message"].rstrip(".") for each in bad if each.get("message"))
    return ": ".join(["is not available", *messages])


async def own_infrastructure(api: Api) -> list[str]:
    """The names of the providers in the cluster that capyard itself runs, such as `sim`."""
    query = Query(CustomResourceDefinition.KIND, labels=f"{keys.PROVIDER},{keys.PROVIDER_API}", metadata_only=True)
    labels = {crd.labels[keys.PROVIDER] for crd in (await api.list(query)).decode(Resource)}
    return sorted(provider.name for label in labels if (provider := ProviderName.of_label(label)))
