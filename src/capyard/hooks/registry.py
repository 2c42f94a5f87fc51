"""Finds the handlers of a hook in the ExtensionConfigs. One that may exist but is not known never looks absent."""

from dataclasses import dataclass, field
from typing import Any

from capyard.api import conditions, hooks, keys
from capyard.api.extension import DEFAULT_PORT, DISCOVERED, IGNORE, ExtensionConfig, ExtensionHandler
from capyard.api.hooks import Hook
from capyard.engine.observations import NotLoaded, Unknown
from capyard.engine.view import View
from capyard.kube.core import Namespace
from capyard.kube.https import Server
from capyard.kube.objects import Key
from capyard.ownership.indexes import by_namespace


@dataclass(frozen=True, slots=True)
class Handler:
    """All that is needed to call one handler."""

    name: str
    """As classes name it: `<handler>.<ExtensionConfig>`."""
    server: Server
    settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    timeout: int = hooks.DEFAULT_TIMEOUT
    is_optional: bool = False
    """Whether its failure policy is Ignore."""

    @property
    def config(self) -> str:
        return self.name.rpartition(".")[2]


def configs(view: View) -> list[ExtensionConfig]:
    """Every ExtensionConfig that is not being deleted."""
    return [each for each in view.lookup(ExtensionConfig, by_namespace, "") if not each.deleting]


def handlers_of(config: ExtensionConfig, hook: Hook[Any, Any]) -> tuple[Handler, ...] | Unknown:
    """One extension's handlers of a hook. Unknown until it has first been asked, or if it had one and is undiscovered.

    An extension that has never answered has none, so a mistyped address stops no cluster.
    """
    if not is_known(config) and (_is_being_asked(config) or hook.name in offered(config)):
        return Unknown(undiscovered(config))
    return tuple(_handler(config, each) for each in config.status.handlers if each.request_hook.hook == hook.name)


def named(view: View, hook: Hook[Any, Any], name: str, namespace: str) -> Handler | Unknown:
    """The handler that a class names, or why it cannot be called."""
    config_name = name.partition(".")[2]
    if not keys.is_dns_label(config_name):
        return Unknown(f"{name!r} is not a handler's name, which has the form <handler>.<ExtensionConfig>")
    config = view.get(ExtensionConfig, Key("", config_name))
    if config is None or config.deleting:
        return Unknown(f"ExtensionConfig {config_name} does not exist, so {name} cannot be called. Apply it")
    if not is_known(config):
        return Unknown(undiscovered(config))
    fitting = {each.name: each for each in config.status.handlers if each.request_hook.hook == hook.name}
    if name not in fitting:
        others = f"It has {', '.join(fitting)}" if fitting else "It has none for that hook"
        return Unknown(f"ExtensionConfig {config_name} has no {hook.name} handler named {name}. {others}")
    if not selects(view, config, namespace):
        return Unknown(f"the namespaceSelector of ExtensionConfig {config_name} does not match namespace {namespace}")
    return _handler(config, fitting[name])


def selects(view: View, config: ExtensionConfig, namespace: str) -> bool:
    """Whether the extension is called for a namespace's clusters."""
    selector = config.spec.namespace_selector
    if selector is None or not (selector.match_labels or selector.match_expressions):
        return True
    found = view.get(Namespace, Key("", namespace))
    if found is None:  # An object is in it, so only its watch lags.
        raise NotLoaded
    return config.selects(found.labels)


def is_known(config: ExtensionConfig) -> bool:
    """Whether the status says which handlers there are. It keeps the last ones while the extension is down."""
    return bool(config.status.handlers) or conditions.is_true(config.status.conditions, DISCOVERED)


def _is_being_asked(config: ExtensionConfig) -> bool:
    """Whether the first discovery with the present spec is yet to end."""
    found = conditions.find(config.status.conditions, DISCOVERED)
    is_current = found is not None and found.observed_generation in (None, config.metadata.generation)
    return not is_current and keys.PAUSED not in config.annotations


def offered(config: ExtensionConfig) -> list[str]:
    """The hooks that the extension last offered. Unlike the status, this survives a restore."""
    return config.annotations.get(keys.OFFERED_HOOKS, "").split(",")


def undiscovered(config: ExtensionConfig) -> str:
    found = conditions.find(config.status.conditions, DISCOVERED)
    why = f": {found.message}" if found else ", since it is paused" if keys.PAUSED in config.annotations else " yet"
    return f"the handlers of ExtensionConfig {config.name} are not known{why}"


def server_of(config: ExtensionConfig) -> Server:
    client = config.spec.client_config
    if (service := client.service) is None:
        return Server(client.url, client.ca_bundle)
    url = f"https://{service.name}.{service.namespace}.svc:{service.port or DEFAULT_PORT}{service.path}"
    return Server(url, client.ca_bundle, Key(service.namespace, service.name))


def _handler(config: ExtensionConfig, found: ExtensionHandler) -> Handler:
    settings, timeout = tuple(sorted(config.spec.settings.items())), found.timeout_seconds or hooks.DEFAULT_TIMEOUT
    return Handler(found.name, server_of(config), settings, timeout, found.failure_policy == IGNORE)
