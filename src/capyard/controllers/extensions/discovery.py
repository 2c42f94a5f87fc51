"""Asks an extension which handlers it has."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from capyard.api import hooks, keys
from capyard.api.extension import FAIL, IGNORE, ExtensionHandler
from capyard.api.hooks import DiscoveredHandler
from capyard.engine.observations import Observation, ObservationContext
from capyard.hooks import protocol
from capyard.hooks.registry import Handler
from capyard.kube.https import Server

_MOST_HANDLERS = 512


@dataclass(frozen=True)
class Discovery(Observation[tuple[ExtensionHandler, ...]]):
    """An extension's handlers, as its ExtensionConfig's status lists them."""

    config: str
    server: Server
    generation: int
    """Makes any edit of the spec ask again at once."""

    async def read(self, context: ObservationContext) -> tuple[ExtensionHandler, ...]:
        extension = Handler(self.config, self.server)
        found = (await protocol.exchange(context.environment, extension, hooks.DISCOVERY, hooks.Request())).handlers
        if faults := protocol.shortened("; ".join(faults_of(found))):
            raise protocol.Refused(f'failed to discover extension "{self.config}": {faults}')
        return tuple(
            ExtensionHandler(
                name=f"{each.name}.{self.config}",
                request_hook=each.request_hook,
                timeout_seconds=hooks.DEFAULT_TIMEOUT if each.timeout_seconds is None else each.timeout_seconds or None,
                failure_policy=each.failure_policy or FAIL,
            )
            # An extension may list them in another order each time.
            for each in sorted(found, key=lambda each: each.name)
        )

    def lasts(self, value: tuple[ExtensionHandler, ...]) -> float:
        return 30

    @property
    def group(self) -> Hashable:
        return self


def faults_of(handlers: Sequence[DiscoveredHandler]) -> Iterator[str]:
    """What is wrong with the handlers that an extension has reported."""
    if len(handlers) > _MOST_HANDLERS:
        yield f"it has more than {_MOST_HANDLERS} handlers"
    for name, count in Counter(each.name for each in handlers).items():
        if count > 1:
            yield f"duplicate name for handler {name} found"
    for each in handlers:
        hook = each.request_hook
        if not keys.is_dns_label(each.name):
            yield f"handler name {each.name} is not valid: use at most 63 lowercase letters, digits and '-'"
        if not 0 <= (each.timeout_seconds or 0) <= hooks.LONGEST_TIMEOUT:
            yield f"handler {each.name} timeoutSeconds {each.timeout_seconds} must be between 0 and 30"
        if each.failure_policy not in (None, FAIL, IGNORE):
            yield f'handler {each.name} failurePolicy {each.failure_policy} must equal "Ignore" or "Fail"'
        if hook.api_version != hooks.API_VERSION or hook.hook not in hooks.HOOKS:
            yield f"handler {each.name} requestHook {hook.api_version}/{hook.hook} is not in the Runtime SDK catalog"
