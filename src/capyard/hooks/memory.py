"""Remembers on each Cluster which extensions have hooks for it, so that one which goes missing is waited for.

A backup of a namespace holds no ExtensionConfig. Without this record, a restored cluster's hooks would pass unasked.
"""

from collections.abc import Iterator
from typing import Any

from capyard.api import hooks
from capyard.api.cluster import Cluster
from capyard.api.extension import IGNORE, ExtensionConfig
from capyard.api.hooks import Hook
from capyard.api.reliance import Reliance, encoded, how_to_skip, remembered, skipped
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.hooks import registry
from capyard.hooks.registry import Handler


def annotation(view: View, cluster: Cluster) -> str | None:
    """What the Cluster's annotation should be."""
    return encoded(dict(_present(view, cluster)) | dict(_missing(view, cluster)))


def handlers(view: View, hook: Hook[Any, Any], cluster: Cluster) -> tuple[Handler, ...] | Unknown:
    """The handlers of a hook for a cluster. Unknown while one that it remembers, or may have, cannot be found."""
    for name, reliance in _missing(view, cluster):
        if hook.name in reliance.hooks:
            return Unknown(
                f"{hook.name} waits, because {why_missing(view, cluster, name)}. {how_to_skip(cluster, name)}"
            )
    found: list[Handler] = []
    for config in _selecting(view, cluster):
        if isinstance(own := registry.handlers_of(config, hook), Unknown):
            return Unknown(f"{hook.name} waits, because {own.reason}. {how_to_skip(cluster, config.name)}")
        found += own
    return tuple(found)


def why_missing(view: View, cluster: Cluster, name: str) -> str:
    """Why an extension that the Cluster remembers cannot be called, as a clause. Empty if it can, or need not be."""
    config = next((each for each in registry.configs(view) if each.name == name), None)
    if config is None:
        return f"ExtensionConfig {name}, which has hooks for this cluster, does not exist"
    if not registry.selects(view, config, cluster.namespace):
        # For the same Cluster that is somebody's choice. After a restore, the Namespace may have lost its labels.
        is_restored = remembered(cluster)[name].uid != cluster.metadata.uid
        lost = f"the namespaceSelector of ExtensionConfig {name} no longer matches namespace {cluster.namespace}"
        return lost if is_restored else ""
    return "" if registry.is_known(config) else registry.undiscovered(config)


def _missing(view: View, cluster: Cluster) -> Iterator[tuple[str, Reliance]]:
    return ((name, each) for name, each in remembered(cluster).items() if why_missing(view, cluster, name))


def _present(view: View, cluster: Cluster) -> Iterator[tuple[str, Reliance]]:
    """A lifecycle hook whose failures are ignored is not remembered, since it may be skipped anyway."""
    lifecycle = hooks.LIFECYCLE if cluster.spec.topology else frozenset()
    for config in _selecting(view, cluster):
        served = {each.request_hook.hook for each in config.status.handlers}
        required = {each.request_hook.hook for each in config.status.handlers if each.failure_policy != IGNORE}
        if names := (served & hooks.IN_PLACE) | (required & lifecycle):
            yield config.name, Reliance(hooks=tuple(sorted(names)), uid=cluster.metadata.uid)


def _selecting(view: View, cluster: Cluster) -> Iterator[ExtensionConfig]:
    wanted = (each for each in registry.configs(view) if each.name not in skipped(cluster))
    return (each for each in wanted if registry.selects(view, each, cluster.namespace))
