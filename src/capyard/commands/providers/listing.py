"""The rows of `capyard get providers`."""

import msgspec

from capyard.api.inventory import CORE_PROVIDERS, ProviderName, ProviderType
from capyard.install import home_namespace
from capyard.kube.api import Api
from capyard.query import providers
from capyard.query.catalog import Catalog


class Row(msgspec.Struct, frozen=True, rename="camel"):
    """One provider. `-o json` prints these fields."""

    name: str
    provider_name: str
    type: ProviderType
    version: str = ""
    namespace: str = ""
    built_in: bool = True
    ready: bool | None = None
    """Whether its managers are available. None for a built-in provider, which has none of its own."""
    message: str = ""


async def rows(api: Api) -> list[Row]:
    await Catalog(api).refuse_workload_cluster()
    installed, managers = await providers.installed(api), await providers.managers(api)
    own = [ProviderName(ProviderType.INFRASTRUCTURE, name) for name in await providers.own_infrastructure(api)]
    found = {provider: Row(str(provider), provider.name, provider.type) for provider in own}
    for each in installed:
        provider = each.provider
        row = Row(str(provider), provider.name, provider.type)
        if provider not in CORE_PROVIDERS or each.namespace != home_namespace.NAME:
            why = providers.why_down(each, managers.get(row.name, ()))
            row = Row(row.name, provider.name, provider.type, each.release.version, each.namespace, False, not why, why)
        found[provider] = row
    return sorted(found.values(), key=lambda row: (not row.built_in, list(ProviderType).index(row.type), row.name))
