"""A Cluster's annotations that say which runtime extensions it relies on, and which it goes without."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from capyard.api import keys
from capyard.kube.objects import Model, Resource


class Reliance(Model):
    """What a Cluster remembers of one extension."""

    hooks: tuple[str, ...]
    uid: str
    """The Cluster's UID when the extension was last seen to select it."""


class _Record(Model):
    version: Literal[1]
    extensions: dict[str, Reliance]


def remembered(cluster: Resource) -> dict[str, Reliance]:
    """By the ExtensionConfig's name. The extensions that are `skipped` are left out."""
    if keys.EXTENSIONS not in cluster.annotations:
        return {}
    try:
        found = msgspec.json.decode(cluster.annotations[keys.EXTENSIONS], type=_Record).extensions
    except msgspec.DecodeError:
        return {}
    return {name: each for name, each in found.items() if name not in skipped(cluster) and keys.is_dns_label(name)}


def encoded(relied_on: Mapping[str, Reliance]) -> str | None:
    """The annotation's value. None if there is nothing to remember."""
    record = _Record(version=1, extensions=dict(sorted(relied_on.items())))
    return msgspec.json.encode(record).decode() if relied_on else None


def skipped(cluster: Resource) -> frozenset[str]:
    """The extensions whose hooks the user has told this Cluster to go on without."""
    return frozenset(filter(None, map(str.strip, cluster.annotations.get(keys.SKIP_EXTENSIONS, "").split(","))))


def how_to_skip(cluster: Resource, name: str) -> str:
    """A sentence with the command that makes a Cluster go on without an extension."""
    setting = f"{keys.SKIP_EXTENSIONS}={','.join(sorted(skipped(cluster) | {name}))}"
    command = f"kubectl annotate cluster {cluster.name} -n {cluster.namespace} {setting} --overwrite"
    return f"To go on without its hooks, run `{command}`"
