"""The steps that are left of an upgrade, which `capyard upgrade cluster` records in an annotation of the Cluster.

An annotation needs no CRD, so it works on upstream's management clusters, and goes along in a backup or a move.
"""

import msgspec

from capyard.api import keys
from capyard.kube.objects import Model, Resource

ANNOTATION = f"{keys.OURS}upgrade"
CONDITION = "Upgrading"
HALTED = "Halted"
"""The condition's reason where only a person can make the upgrade go on."""

FORMAT = 1


class Move(Model):
    """One object's change of version."""

    kind: str
    name: str
    old: str
    new: str
    template: str = ""
    """The infrastructure template for the new version, where that is another one."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Upgrade(Model):
    version: int
    """Of this format."""
    cluster: str
    """The Cluster's name, so that a copy of its manifest under another name upgrades nothing."""
    to: str
    steps: tuple[tuple[Move, ...], ...]
    """The moves of one step are made together, once the step before has finished."""
    has_begun: bool = False
    """Whether the first step's moves are made. An old version is then somebody's revert, and is not overwritten."""


class Unreadable(Exception):
    """The annotation is damaged, or from a newer capyard."""


def recorded(cluster: Resource) -> Upgrade | None:
    """The upgrade that is under way. Raises Unreadable."""
    if (text := cluster.annotations.get(ANNOTATION)) is None:
        return None
    try:
        upgrade = msgspec.json.decode(text, type=Upgrade)
    except msgspec.DecodeError as error:
        raise Unreadable(f"The annotation {ANNOTATION} cannot be read: {error}") from None
    if upgrade.version != FORMAT:
        raise Unreadable(f"The annotation {ANNOTATION} is from a newer capyard")
    return upgrade if upgrade.cluster == cluster.name else None


def is_under_way(cluster: Resource) -> bool:
    """Whether steps are left. No condition says so under upstream, or in the moment after they were recorded."""
    try:
        return recorded(cluster) is not None
    except Unreadable:
        return True


def annotation(upgrade: Upgrade | None) -> dict[str, str | None]:
    """The patch of the annotations that records an upgrade, or removes one that has no steps left."""
    return {ANNOTATION: msgspec.json.encode(upgrade).decode() if upgrade and upgrade.steps else None}


def ways_out(cluster: Resource) -> str:
    command = f"capyard upgrade cluster {cluster.name} -n {cluster.namespace}"
    return f"Plan it anew with `{command} --to VERSION`, or end it with `{command} --cancel`"
