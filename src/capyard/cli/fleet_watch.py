"""`get --watch`: a table that is drawn anew on a terminal, and a line or an object for each change elsewhere."""

import json
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from capyard.cli.fleet_table import Row, Table
from capyard.cli.text import counted, say, warn
from capyard.kube.objects import Key, to_json
from capyard.query.fleet import live
from capyard.query.fleet.rows import Health

if TYPE_CHECKING:
    from rich.text import Text

Update = live.Update[Row]
Changes = Sequence[tuple[str, Row]]
"""Rows, each after the word `added`, `changed` or `deleted`."""


async def follow(updates: AsyncIterator[Update], show: Callable[[Changes, Update], None]) -> None:
    """Shows what each update changes, and says when the server goes away and when it is back."""
    known: Mapping[Key, Row] = {}
    problem = None
    async for update in updates:
        if update.problem and not problem:
            warn(f"{update.problem}. Trying again.")
        elif problem and not update.problem:
            say("The server answers again.")
        changed = ((key, row) for key, row in update.rows.items() if known.get(key) != row)
        changes = [("changed" if key in known else "added", row) for key, row in changed]
        changes += [("deleted", row) for key, row in known.items() if key not in update.rows]
        show(changes, update)
        sys.stdout.flush()
        known, problem = update.rows, update.problem


def as_data(output: str) -> Callable[[Changes, Update], None]:
    """Prints one line of JSON, or one YAML document, for each change."""
    from capyard.kube import yaml

    def show(changes: Changes, _: Update) -> None:
        for event, row in changes:
            data = {"event": event} | to_json(row)
            sys.stdout.write(json.dumps(data) + "\n" if output == "json" else f"---\n{yaml.dump(data)}")

    return show


def as_lines(table: Table) -> Callable[[Changes, Update], None]:
    """Prints the table once, and then each row that changes. A row that has gone has the health `Deleted`."""
    table.least_widths = {"HEALTH": max(map(len, Health)), "ROLLOUT": len("scaling up 10/10")}
    printed: dict[Key, Row] = {}

    def show(changes: Changes, update: Update) -> None:
        is_first, rows = not printed, []
        for event, row in changes:
            key = Key(row.namespace, row.name)
            shown = msgspec.structs.replace(row, health="Deleted", cause=None) if event == "deleted" else row
            if key not in printed or table.differs(shown, printed[key]):
                printed[key] = shown
                rows.append(shown)
        if rows:
            print(*table.lines(rows, update.knows_backups, with_titles=is_first), sep="\n")

    return show


async def redraw(updates: AsyncIterator[Update], new_table: Callable[[], Table]) -> None:
    """Keeps one table on the terminal. If not all rows fit, it shows those that are worst off."""
    from rich.live import Live

    with Live(auto_refresh=False) as screen:
        async for update in updates:
            screen.update(_screen(update, new_table(), screen.console.height - 3), refresh=True)


def _screen(update: Update, table: Table, room: int) -> "Text":
    from rich.text import Text

    rows: list[Row] = list(update.rows.values())
    notes = [f"warning: {update.problem}. Trying again."] if update.problem else []
    if len(rows) > (room := max(1, room - len(notes))):
        notes.append(f"{counted(len(rows) - room, 'more row')}, none worse off than these")
        rows = sorted(rows, key=lambda row: list(Health).index(row.health))[:room]
    lines = table.lines(rows, update.knows_backups)
    return Text.from_ansi("\n".join([*lines, *notes]), no_wrap=True, overflow="ellipsis")
