"""Reduces a cluster's tree to what a person should read.

What is well takes little room, so that what is not stands out. Conditions repeat those of the objects below them, so
each message is kept only on the object that it is about.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from enum import StrEnum

import msgspec

from capyard.api import conditions, summaries
from capyard.api.common import Condition
from capyard.query import object_status
from capyard.query.fleet.cause import Cause
from capyard.query.object_status import Replicas
from capyard.query.tree import Node

_NAMED_MACHINES = 5
_MACHINE_ROWS = 12


class Tone(StrEnum):
    GOOD = "good"
    BAD = "bad"
    UNSURE = "unsure"
    PLAIN = "plain"


class Note(msgspec.Struct, frozen=True):
    """A message under an object. A condition's has its type and status as a label."""

    label: str
    tone: Tone
    lines: Sequence[str]


class Item(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """One object, or several Machines that are in the same state."""

    kind: str
    names: Sequence[str]
    status: str
    tone: Tone
    since: datetime | None
    replicas: Replicas | None
    version: str | None
    notes: Sequence[Note]
    children: Sequence["Item"]
    hidden: int
    """How many Machines below it are left out."""


def of(root: Node, told: Sequence[Cause] = ()) -> Item:
    """The outline of a tree. `told` are causes that stand above it, and that it does not repeat."""
    return _item([root], told)[0]


def _item(alike: Sequence[Node], told: Sequence[Cause]) -> tuple[Item, set[str]]:
    """The item, and the lines of every trouble that it and the items below it stand for."""
    node = alike[0]
    groups, hidden = _grouped(_shown(node))
    below = [_item(group, told) for group in groups]
    said = {line for _, lines in below for line in lines} | _lines_of(each.message for each in told)
    status, tone, headline = _status(node)
    notes = list(_notes(node, said, told))
    if notes and len(alike) > 1:
        names = conditions.listing("Machine", (each.name for each in alike))
        notes.insert(0, Note("", Tone.PLAIN, [f"{names}. The first says:"]))
    item = Item(
        kind=node.kind,
        names=[each.name for each in alike],
        status=status,
        tone=tone,
        since=headline.last_transition_time if headline else None,
        replicas=node.replicas,
        version=node.version,
        notes=notes,
        children=[child for child, _ in below],
        hidden=hidden,
    )
    troubles = (condition for each in alike for condition in object_status.troubles(each.conditions))
    return item, said | _lines_of(condition.message or condition.reason for condition in troubles)


def _shown(node: Node) -> list[Node]:
    """The children to draw. Those that add nothing to their parent are left out."""
    if node.kind == "Machine":
        # A Machine repeats its parts' `Ready`, so they appear only if they have more to say.
        return [child for child in node.children if child.missing or _has_more_to_say(child, node)]
    if node.kind == "MachineDeployment":
        sets = [each for each in node.children if each.children or (each.replicas and each.replicas.desired)]
        return list(sets[0].children) if len(sets) == 1 and not _has_more_to_say(sets[0], node) else sets
    return list(node.children)


def _has_more_to_say(node: Node, parent: Node) -> bool:
    said = "\n".join(each.message for each in parent.conditions)
    return not all(
        object_status.repeats(each, said) for each in object_status.troubles(node.conditions) if each.message
    )


def _grouped(nodes: Sequence[Node]) -> tuple[list[list[Node]], int]:
    """The rows to draw, and how many Machines they leave out. Machines with problems come first."""
    others = [[node] for node in nodes if node.kind != "Machine"]
    machines = [node for node in nodes if node.kind == "Machine"]
    alike: dict[object, list[Node]] = {}
    for machine in machines:
        alike.setdefault(_state(machine, machine.name), []).append(machine)
    groups = sorted(alike.values(), key=lambda group: (group[0].well, len(group)))
    if len(machines) <= _NAMED_MACHINES:
        groups = [each for group in groups for each in ([[one] for one in group] if group[0].well else [group])]
    return others + groups[:_MACHINE_ROWS], sum(map(len, groups[_MACHINE_ROWS:]))


def _state(node: Node, name: str) -> object:
    """A value that is equal for Machines that can share a row."""
    said = tuple((c.type, c.status, c.message.replace(name, "")) for c in object_status.troubles(node.conditions))
    parts = tuple(_state(child, name) for child in _shown(node))
    return node.missing, node.deleting, node.version, bool(node.conditions), said, parts


def _status(node: Node) -> tuple[str, Tone, Condition | None]:
    if node.missing:
        return "Missing", Tone.BAD, None
    for name in ("Paused", conditions.HELD, "Deleting"):
        if conditions.is_true(node.conditions, name):
            return name, Tone.UNSURE, conditions.find(node.conditions, name)
    if node.deleting:
        return "Deleting", Tone.UNSURE, None
    for name in ("Ready", "Available") if node.kind == "Machine" else ("Available", "Ready", "MachinesReady"):
        if headline := conditions.find(node.conditions, name):
            quality = name.removeprefix("Machines")
            word = {conditions.TRUE: quality, conditions.FALSE: f"Not{quality}"}.get(headline.status, "Unknown")
            return word, _tone(headline), headline
    return "-", Tone.PLAIN, None


def _tone(condition: Condition) -> Tone:
    if object_status.is_well(condition):
        return Tone.GOOD
    if condition.type.endswith("UpToDate"):
        return Tone.UNSURE
    return Tone.BAD if condition.status == conditions.FALSE or condition.type == conditions.STEP_FAILED else Tone.UNSURE


def _notes(node: Node, said: set[str], told: Sequence[Cause]) -> Iterator[Note]:
    own = _lines_of(each.message for each in told if each.kind == node.kind and node.name in (each.name, *each.others))
    troubles = [each for each in object_status.news(node.conditions) if each.type != summaries.PARTS]
    if node.missing:
        yield Note("", Tone.BAD, [node.missing])
    for condition in troubles:
        label, text = f"{condition.type}={condition.status}", condition.message or condition.reason
        if own and (node.kind == "Machine" or _without(text, own) != text.splitlines()):
            yield Note(label, _tone(condition), ["see above"])
            own = set()
            if node.kind == "Machine":  # All else that is wrong with it follows from that.
                return
        elif condition.type == "Paused" and any(each.kind == "Cluster" and each.reason == "Paused" for each in told):
            continue  # Every object repeats the pause of its Cluster.
        elif rest := _without(text, said) if condition.message else [text]:
            yield Note(label, _tone(condition), rest)


def _lines_of(messages: Iterable[str]) -> set[str]:
    return {line.strip(" *") for message in messages for line in message.splitlines()} - {""}


def _without(message: str, said: set[str]) -> list[str]:
    """A message's lines, without those that quote one in `said`, and without the headings that this leaves empty."""
    kept: list[str] = []
    has_lost_items = False
    for line in reversed(message.splitlines()):
        parts = line.strip(" *").split(": ")
        is_heading = line.endswith(":")
        has_items = bool(kept) and _depth(kept[-1]) > _depth(line)
        is_quote = any(": ".join(parts[start:]) in said for start in range(len(parts)))
        if (is_heading and has_items) or not (is_quote or (is_heading and has_lost_items)):
            kept.append(line)
        else:
            has_lost_items = True
    return kept[::-1]


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip(" *"))
