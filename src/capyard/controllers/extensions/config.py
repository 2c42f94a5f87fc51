"""Decides for an ExtensionConfig: its CA bundle, its handlers and its `Discovered` condition."""

from collections.abc import Hashable
from datetime import datetime

from capyard.api import conditions, keys
from capyard.api.common import DeprecatedConditions, OldConditions
from capyard.api.extension import DISCOVERED, ExtensionConfig, ExtensionConfigStatus, ExtensionHandler
from capyard.controllers.extensions.discovery import Discovery
from capyard.engine.controller import Outcome
from capyard.engine.observations import Unknown
from capyard.engine.steps import Note, Patch, Step
from capyard.engine.view import View
from capyard.hooks import registry
from capyard.kube.core import Secret
from capyard.kube.objects import to_json

_CA_KEY = "ca.crt"


def decide(config: ExtensionConfig, view: View, now: datetime, seed: int) -> Outcome:
    if config.deleting:
        return Outcome()
    ca = _ca_bundle(config, view)
    if isinstance(ca, Unknown):
        return Outcome(status=_status(config, ca, now))
    if ca != config.spec.client_config.ca_bundle:
        patch = to_json({"spec": {"clientConfig": {"caBundle": ca}}})
        return Outcome([Patch(config, patch, why=f"take the CA bundle from Secret {config.ca_secret}")])
    found = view.observe(Discovery(config.name, registry.server_of(config), config.metadata.generation))
    if isinstance(found, Unknown):
        return Outcome(status=_status(config, found, now))
    return Outcome(_note_hooks(config, found.value), _status(config, found.value, now))


def milestone(status: ExtensionConfigStatus) -> Hashable:
    return status.handlers, tuple((each.type, each.status) for each in status.conditions)


def _ca_bundle(config: ExtensionConfig, view: View) -> bytes | Unknown:
    """The bundle that the spec should have. One that it has already stays while the Secret is missing."""
    current = config.spec.client_config.ca_bundle
    if keys.INJECT_CA not in config.annotations:
        return current
    if (key := config.ca_secret) is None:
        return Unknown(f"the annotation {keys.INJECT_CA} must be in the form <namespace>/<name>")
    if (secret := view.named(Secret, key)) is None:
        return current or Unknown(f"the Secret {key}, which is to hold the extension's CA, does not exist")
    return secret.data.get(_CA_KEY) or current or Unknown(f'the Secret {key} does not contain a "{_CA_KEY}" entry')


def _note_hooks(config: ExtensionConfig, handlers: tuple[ExtensionHandler, ...]) -> list[Step]:
    offered = ",".join(sorted({each.request_hook.hook for each in handlers}))
    if offered == config.annotations.get(keys.OFFERED_HOOKS, ""):
        return []
    patch = {"metadata": {"annotations": {keys.OFFERED_HOOKS: offered or None}}}
    return [Note(config, patch, why="note which hooks the extension offers")]


def _status(
    config: ExtensionConfig, found: tuple[ExtensionHandler, ...] | Unknown, now: datetime
) -> ExtensionConfigStatus:
    """The last handlers stay while discovery fails, so that their hooks wait instead of being skipped."""
    status = config.status
    if isinstance(found, Unknown):
        message, handlers = f"Error in discovery: {found.reason}", status.handlers
        new = conditions.false(DISCOVERED, "NotDiscovered", message)
        old = conditions.old_false(DISCOVERED, "DiscoveryFailed", "Error", message)
    else:
        new, old, handlers = conditions.true(DISCOVERED, DISCOVERED), conditions.old_true(DISCOVERED), found
    old_conditions = conditions.merge_old(status.deprecated.v1beta1.conditions, [old], now)
    return ExtensionConfigStatus(
        conditions=conditions.merge(status.conditions, [new], config.metadata.generation, now),
        handlers=handlers,
        deprecated=DeprecatedConditions(v1beta1=OldConditions(conditions=old_conditions)),
    )
