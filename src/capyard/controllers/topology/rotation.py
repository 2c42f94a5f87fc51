"""Finds what must change in each part, and gives a new name to each template whose spec would.

Patches can use the templates' names. So the topology is rendered again with the new names, until no further template
changes. One rollout then carries everything, and a template that holds its own name is not replaced for ever.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from capyard.api.cluster import Cluster
from capyard.api.contract import ProviderObject
from capyard.controllers.topology import comparing, current, reading, rendering
from capyard.controllers.topology.comparing import Change
from capyard.controllers.topology.reading import Blocked
from capyard.controllers.topology.rendering import Rendered
from capyard.engine.observations import NotLoaded
from capyard.engine.view import View
from capyard.hold import topologies
from capyard.kube.objects import Key, dig, to_json
from capyard.topology import applied, names
from capyard.topology.applied import Intent
from capyard.topology.blueprint import Blueprint, Part, Piece, is_template
from capyard.topology.choices import Choice, Choices

_MOST_RENDERS = 32


class Item(NamedTuple):
    """An object that there should be."""

    wanted: Intent
    found: ProviderObject | None
    change: Change = Change.SPEC


class Settled(NamedTuple):
    first: Rendered
    """The render with the names that are in use."""
    items: Mapping[Part, Mapping[Piece, Item]]
    alters_a_spec: bool = False
    """Whether that render differs from the spec of an object that exists."""


def settle(view: View, cluster: Cluster, blueprint: Blueprint, choices: Choices, waiting: Collection[Part]) -> Settled:
    """Of the parts that are `waiting`, only the health checks are looked at. Raises Blocked."""
    first = rendering.render(view, cluster, blueprint, choices)
    if earlier := _earlier_uid(view, cluster, first):
        choices = choices._replace(uid=earlier)
        first = rendering.render(view, cluster, blueprint, choices)
    rendered, alters_a_spec = first, False
    for _ in range(_MOST_RENDERS):
        items = _compare_all(view, cluster, rendered, waiting)
        alters_a_spec |= any(_alters_a_spec(item) for each in items.values() for item in each.values())
        renamed = choices._replace(parts=tuple(_rotated(cluster, each, items[each.part]) for each in choices.parts))
        if renamed == choices:
            return Settled(first, items, alters_a_spec)
        choices, rendered = renamed, rendering.render(view, cluster, blueprint, renamed)
    raise Blocked(f"{blueprint.cls} keeps giving other templates. Delete this cluster's unused ones")


def _earlier_uid(view: View, cluster: Cluster, rendered: Rendered) -> str | None:
    """The UID that upstream's patches gave the objects, if the Cluster has been restored since."""
    for wanted in (each for intents in rendered.intents.values() for each in intents.values()):
        if (found := _stored(view, cluster, wanted)) is None:
            continue
        if applied.record_of(found.obj):
            return None
        if earlier := applied.uid_in(to_json(found.obj), wanted.body, cluster.metadata.uid):
            return earlier
    return None


def _stored(view: View, cluster: Cluster, wanted: Intent) -> ProviderObject | None:
    return reading.stored(view, wanted.body["apiVersion"], wanted.kind, Key(cluster.namespace, wanted.name))


def _compare_all(
    view: View, cluster: Cluster, rendered: Rendered, waiting: Collection[Part]
) -> dict[Part, dict[Piece, Item]]:
    """Starts all dry runs before it waits for any."""
    items: dict[Part, dict[Piece, Item]] = {part: {} for part in rendered.intents}
    is_loaded = True
    for part, intents in rendered.intents.items():
        for piece in (each for each in intents if each is Piece.HEALTH_CHECK or part not in waiting):
            try:
                items[part][piece] = _compare(view, cluster, part, piece, intents[piece])
            except NotLoaded:
                is_loaded = False
    if not is_loaded:
        raise NotLoaded
    return items


def _compare(view: View, cluster: Cluster, part: Part, piece: Piece, wanted: Intent) -> Item:
    if (found := _stored(view, cluster, wanted)) is None:
        return Item(wanted, None)
    current.check_is_ours(found.obj, cluster)
    if piece is Piece.MAIN and part.entry and topologies.entry_of(found.obj) != part:
        raise Blocked(f"{wanted} is not the one of {part}. The class's naming template must give each its own name")
    if found.obj.deleting:
        return Item(wanted, found, Change.NONE)
    return Item(wanted, found, comparing.compare(view, wanted, found, is_template=is_template(part, piece)))


def _alters_a_spec(item: Item) -> bool:
    """For anything but a template, `Change.SPEC` only says that it may."""
    if item.found is None or item.change not in (Change.SPEC, Change.MANAGERS):
        return False
    obj, record = item.found.obj, applied.record_of(item.found.obj)
    if record:
        return record.spec != item.wanted.record.spec
    return not applied.contains(to_json(dig(obj, "spec")), item.wanted.body.get("spec") or {})


def _rotated(cluster: Cluster, choice: Choice, items: Mapping[Piece, Item]) -> Choice:
    for piece, item in items.items():
        if is_template(choice.part, piece) and item.found and item.change is Change.SPEC:
            name = names.plain(cluster.name, choice.part, piece, cluster.metadata.uid, after=item.wanted.name)
            choice = choice.renamed(piece, name)
    return choice
