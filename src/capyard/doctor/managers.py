"""Providers whose managers do not run. Only a server can show that, since a backup has no Deployments."""

from capyard.api.inventory import Entry
from capyard.doctor.findings import Code, Finding
from capyard.kube.api import Api, Forbidden
from capyard.kube.objects import Key
from capyard.ownership.links import Ref
from capyard.query import providers


async def check(api: Api) -> list[Finding]:
    """Finds nothing for a user who may not read the inventory or Deployments."""
    try:
        installed = await providers.added(api)
        managers = await providers.managers(api) if installed else {}
    except Forbidden:
        return []
    if not managers:  # They all run outside the cluster, as in development, so nothing here shows their state.
        return []
    return [
        Finding(
            Code.PROVIDER_DOWN,
            Ref(Entry.KIND.group_kind, Key(each.namespace, str(each.provider))),
            why,
            f"Read its log, with `capyard logs {each.provider}` on the embedded plane, or else with `kubectl logs`. "
            f"`capyard upgrade provider {each.provider}:{each.release.version}` applies it again.",
        )
        for each in installed
        if (why := providers.why_down(each, managers.get(str(each.provider), ())))
    ]
