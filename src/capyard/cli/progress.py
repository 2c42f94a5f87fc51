"""Shows on stderr what a command is waiting for: live on a terminal, and as a line for each change elsewhere."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from capyard.cli.text import printable, say
from capyard.query.fleet.cause import first_item
from capyard.query.waiting import Awaited, Report

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


@contextmanager
def progress() -> Iterator[Report]:
    """Yields the function to which a wait reports."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        if console.is_interactive:
            board = _Board(console)
            with Live(board, console=console, refresh_per_second=8, redirect_stdout=False):
                yield board.report
            return
    yield _Lines().report


def reason(awaited: Awaited) -> str:
    """The first problem, on one line."""
    condition = next((each for each in awaited.why if each.message), None)
    return printable(first_item(condition.message)) if condition else ""


def _elapsed(started: float) -> str:
    minutes, seconds = divmod(int(time.monotonic() - started), 60)
    return f"{minutes}:{seconds:02}"


class _Lines:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._said: dict[str, str] = {}

    def report(self, all_awaited: Sequence[Awaited]) -> None:
        for each in all_awaited:
            text = " - ".join(filter(None, (each.state, reason(each))))
            if self._said.get(each.subject) != text:
                self._said[each.subject] = text
                say(f"[{_elapsed(self._started)}] {each.subject}: {text}")


class _Board:
    def __init__(self, console: "Console") -> None:
        from rich.spinner import Spinner

        self._console, self._started = console, time.monotonic()
        self._spinner = Spinner("dots" if console.encoding.startswith("utf") else "line", style="cyan")
        self._awaited: Sequence[Awaited] = ()

    def report(self, all_awaited: Sequence[Awaited]) -> None:
        self._awaited = all_awaited

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.padding import Padding
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        awaited, room = self._awaited, max(1, (self._console.height - 2) // 3)
        shown = awaited if len(awaited) <= room else sorted(awaited, key=lambda each: each.done)[:room]
        width = min(max((len(each.subject) for each in shown), default=0), self._console.width // 2)
        tick = Text("✓" if self._console.encoding.startswith("utf") else "+", "green")
        parts: list[RenderableType] = []
        for each in shown:
            row = Table.grid(padding=(0, 1))
            for size in (1, width, 12, None):
                row.add_column(width=size)
            bar = ProgressBar(each.count[1], each.count[0], complete_style="cyan") if each.count else ""
            row.add_row(tick if each.done else self._spinner, Text(each.subject, no_wrap=True), bar, Text(each.state))
            parts.append(row)
            if why := reason(each):
                parts.append(Padding(Text(why, "dim"), (0, 0, 0, 4)))
        if awaited:
            done = sum(each.done for each in awaited)
            parts.append(Text(f"{done} of {len(awaited)} done after {_elapsed(self._started)}", "dim"))
        return Group(*parts)
