"""Draws what `describe` has found: a cluster's health, the causes of its trouble, and its tree."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from capyard.cli.text import printable, span
from capyard.query import outline
from capyard.query.fleet import words
from capyard.query.fleet.cause import Cause, Severity
from capyard.query.fleet.rows import Health
from capyard.query.outline import Item, Note, Tone
from capyard.query.tree import Description, Node

_HEADER = ("NAME", "STATUS", "AVAILABLE", "UP TO DATE", "VERSION", "SINCE")
_STYLES = {Tone.GOOD: "green", Tone.BAD: "red", Tone.UNSURE: "yellow", Tone.PLAIN: "dim"}
_LABEL_WIDTH = 12
_ASCII = str.maketrans("├└│─", "|`|-")


@dataclass(frozen=True, slots=True)
class _Row:
    stem: str
    cells: tuple[Text, ...]
    note_stem: str = ""
    notes: Sequence[Text] = ()


def print_descriptions(found: Iterable[Description]) -> None:
    console = Console(highlight=False)
    now, width = datetime.now(UTC), console.width if console.is_terminal else None
    for position, each in enumerate(found):
        summary = summary_lines(each, now, width)
        for line in (*[Text()] * bool(position), *summary, Text(), *lines(each.tree, now, width, each.told)):
            if not console.encoding.startswith("utf"):
                line.plain = line.plain.translate(_ASCII).encode("ascii", "replace").decode()
            console.print(line, soft_wrap=True)


def summary_lines(found: Description, now: datetime, width: int | None) -> Iterator[Text]:
    """The cluster's health, and then each cause with what to do, the root cause first."""
    row = found.row
    style = "green" if row.health is Health.HEALTHY else "yellow" if _is_harmless(found.told) else "red"
    states = [words.stopped(row).replace(row.health.lower(), "").strip(","), words.rollout(row.rollout)]
    details = f" ({', '.join(filter(None, states))})" if any(states) else ""
    yield Text.assemble(f"Cluster {row.namespace}/{row.name} is ", (row.health, f"bold {style}"), f"{details}.")
    if row.rollout and not found.told:
        yield from _labelled("Rollout:", row.rollout.message, width)
    for position, cause in enumerate(found.told):
        label = "Also:" if position else "Waiting on:" if cause.severity is Severity.WAITING else "Root cause:"
        since = f", for {span(now - cause.since)}" if cause.since else ""
        yield Text()
        yield from _labelled(label, f"{cause.subject}{since}\n{cause.message}", width)
        if cause.advice:
            yield from _labelled("What to do:", cause.advice, width)


def _is_harmless(causes: Sequence[Cause]) -> bool:
    return all(each.severity in (Severity.WAITING, Severity.PAUSED) for each in causes)


def _labelled(label: str, text: str, width: int | None) -> Iterator[Text]:
    wrapped = (
        part for line in printable(text).expandtabs().splitlines() for part in _wrapped(line, width, _LABEL_WIDTH)
    )
    for position, line in enumerate(wrapped):
        yield Text.assemble((("" if position else label).ljust(_LABEL_WIDTH), "bold"), line)


def _wrapped(line: str, width: int | None, margin: int) -> list[str]:
    indent = " " * (len(line) - len(line.lstrip(" *")) + 2)
    room = max(30, width - margin) if width else len(line) + 1
    return textwrap.wrap(line, room, subsequent_indent=indent, break_on_hyphens=False) or [""]


def lines(root: Node, now: datetime, width: int | None, told: Sequence[Cause] = ()) -> Iterator[Text]:
    """The lines of the tree, with its messages wrapped to `width` if there is one."""
    rows = [_Row("", tuple(Text(title, "bold") for title in _HEADER)), *_rows(outline.of(root, told), "", "", now)]
    table = [(Text.assemble((row.stem, "dim"), row.cells[0]), *row.cells[1:]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row, cells in zip(rows, table, strict=True):
        line = Text("  ").join(cell + " " * (size - len(cell)) for cell, size in zip(cells, widths, strict=True))
        line.rstrip()
        yield line
        for note in row.notes:
            first, *rest = _wrapped(note.plain, width, len(row.note_stem))
            yield Text.assemble((row.note_stem, "dim"), note[: len(first)])
            yield from (Text.assemble((row.note_stem, "dim"), more) for more in rest)


def _rows(item: Item, stem: str, trunk: str, now: datetime) -> Iterator[_Row]:
    replicas = item.replicas
    cells = (
        _name(item),
        Text(item.status, _STYLES[item.tone]),
        Text(f"{replicas.available}/{replicas.desired}" if replicas else ""),
        Text(f"{replicas.up_to_date}/{replicas.desired}" if replicas else ""),
        Text(printable(item.version or "")),
        Text(span(now - item.since) if item.since else ""),
    )
    notes = [line for note in item.notes for line in _note_lines(note)]
    yield _Row(stem, cells, trunk + ("│   " if item.children else "    "), notes)
    for position, child in enumerate(item.children, 1):
        last = position == len(item.children) and not item.hidden
        yield from _rows(child, trunk + ("└─" if last else "├─"), trunk + ("  " if last else "│ "), now)
    if item.hidden:
        yield _Row(trunk + "└─", (Text(f"{item.hidden} more Machines: see -o yaml"), *[Text()] * (len(_HEADER) - 1)))


def _name(item: Item) -> Text:
    if len(item.names) > 1:
        return Text(f"{len(item.names)} Machines")
    return Text.assemble((f"{item.kind}/", "dim"), (item.names[0], "bold"))


def _note_lines(note: Note) -> Iterator[Text]:
    first, *rest = [printable(line).expandtabs() for line in note.lines]
    if not note.label:
        yield Text(first, _STYLES[note.tone])
        return
    if first.lstrip().startswith("* "):
        first, rest = "", [first, *rest]
    yield Text.assemble((printable(note.label), _STYLES[note.tone]), f": {first}".rstrip())
    yield from (Text(f"  {line}") for line in rest)
