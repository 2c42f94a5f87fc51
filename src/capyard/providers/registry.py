"""The providers that come with capyard."""

from typing import Any

from capyard.providers.api import Provider


def installed() -> dict[str, type[Provider[Any, Any]]]:
    """By the name of their part. Imported late, since most commands need none of them."""
    from capyard.providers.local.provider import Local
    from capyard.providers.sim.provider import Sim

    providers: list[type[Provider[Any, Any]]] = [Sim, Local]
    return {provider.prefix.lower(): provider for provider in providers}
