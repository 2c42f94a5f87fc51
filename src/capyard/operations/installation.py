"""All that `capyard install` puts into a cluster, or prints."""

from collections.abc import Callable
from functools import partial

import msgspec

from capyard import guards
from capyard.api.admission import webhook_configurations
from capyard.kube.api import Api
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Json
from capyard.kube.webhook import CONVERSION_PATH
from capyard.operations import guarding, webhooks
from capyard.operations.install import stamped, with_conversion
from capyard.operations.selection import Selection
from capyard.operations.versions import definitions, retirement


def printed(selection: Selection, url: str | None, *, v1beta1: bool) -> list[Json]:
    client_config = partial(webhooks.printed_client_config, url)
    crds = definitions.wanted_crds(selection, v1beta1=v1beta1)
    guarded = guards.configurations(client_config, msgspec.convert(crds, list[CustomResourceDefinition]))
    return [
        *(with_conversion(stamped(crd), client_config(CONVERSION_PATH)) for crd in crds),
        *([*webhook_configurations(client_config), *guarded] if selection.controllers else ()),
    ]


async def install(
    api: Api, selection: Selection, url: str | None, v1beta1: bool | None, say: Callable[[str], None]
) -> tuple[int, webhooks.Endpoint | None]:
    """How many CRDs there are, and where the webhooks are if there are any."""
    installed = await definitions.ensure(api, selection, v1beta1=v1beta1, url=url, trust_hashes=False)
    if installed.endpoint:
        await webhooks.register_admission(api, installed.endpoint)
        await guarding.register(api, installed.endpoint)
    await retirement.finish(api, installed, say)
    return len(installed.wanted), installed.endpoint
