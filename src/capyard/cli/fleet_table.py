"""The tables of `get clusters` and `get machines`. They use no library, since those commands must start quickly."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from capyard.cli.text import printable, span
from capyard.query.fleet import words
from capyard.query.fleet.rows import ClusterRow, Health, MachineRow

Row = ClusterRow | MachineRow

_RED, _YELLOW, _GREEN, _CYAN = 31, 33, 32, 36
_COLOURS: dict[str, int] = {
    **dict.fromkeys((Health.UNAVAILABLE, Health.FAILED, Health.DEGRADED, Health.STUCK), _RED),
    **dict.fromkeys((Health.HELD, Health.PAUSED, Health.UNKNOWN), _YELLOW),
    Health.HEALTHY: _GREEN,
}
_SHORTEST_CAUSE = 60


class _Moment(NamedTuple):
    now: datetime
    knows_backups: bool

    def left(self, until: datetime | None) -> str:
        return "" if until is None else span(until - self.now) if until > self.now else "expired"

    def age(self, since: datetime | None) -> str:
        return span(self.now - since) if since else ""

    def backup(self, row: Row) -> str:
        return self.age(row.last_backup) or ("never" if self.knows_backups else "unknown")


class _Column(NamedTuple):
    title: str
    cell: Callable[[Any, _Moment], str | None]
    is_wide: bool = False


_NAMES = (_Column("NAMESPACE", lambda row, _: row.namespace), _Column("NAME", lambda row, _: row.name))
_HEALTH = _Column("HEALTH", lambda row, _: row.health)
_LAST = (
    _Column("PAUSED", lambda row, _: words.stopped(row)),
    _Column("EXPIRY", lambda row, at: at.left(row.first_expiry)),
    _Column("BACKUP", lambda row, at: at.backup(row)),
    _Column("AGE", lambda row, at: at.age(row.created)),
    _Column("LABELS", lambda row, _: ",".join(f"{name}={value}" for name, value in row.labels.items()), is_wide=True),
    _Column("CAUSE", lambda row, _: words.cause(row)),
)
CLUSTERS = (
    *_NAMES,
    _HEALTH,
    _Column("CLASS", lambda row, _: row.cluster_class),
    _Column("PROVIDER", lambda row, _: row.provider, is_wide=True),
    _Column("VERSION", lambda row, _: words.versions(row)),
    _Column("CONTROL", lambda row, _: words.ready(row.control_plane)),
    _Column("WORKERS", lambda row, _: words.ready(row.workers)),
    _Column("ROLLOUT", lambda row, _: words.rollout(row.rollout)),
    *_LAST,
)
MACHINES = (
    *_NAMES,
    _Column("CLUSTER", lambda row, _: row.cluster),
    _HEALTH,
    _Column("ROLE", lambda row, _: row.role),
    _Column("VERSION", lambda row, _: row.version),
    _Column("ROLLOUT", lambda row, _: {True: "up to date", False: "outdated", None: ""}[row.up_to_date]),
    _Column("PHASE", lambda row, _: row.phase, is_wide=True),
    _Column("NODE", lambda row, _: row.node, is_wide=True),
    _Column("DOMAIN", lambda row, _: row.failure_domain, is_wide=True),
    _Column("PROVIDER-ID", lambda row, _: row.provider_id, is_wide=True),
    *(column for column in _LAST if column.title != "LABELS"),
)


@dataclass
class Table:
    """Lays rows out. Its columns never get narrower, so that later rows of a watch stay under their titles."""

    columns: Sequence[_Column]
    is_wide: bool
    has_namespaces: bool
    least_widths: Mapping[str, int] = field(default_factory=dict)
    _widths: Sequence[int] = ()

    def lines(self, rows: Sequence[Row], knows_backups: bool, *, with_titles: bool = True) -> list[str]:
        if not self._widths:
            self.columns = [column for column in self.columns if self._is_shown(column, rows)]
            self._widths = [self.least_widths.get(column.title, len(column.title)) for column in self.columns]
        at = _Moment(datetime.now(UTC), knows_backups)
        table = [[column.cell(row, at) or "-" for column in self.columns] for row in rows]
        self._widths = [max(width, 0, *map(len, cells)) for width, *cells in zip(self._widths, *table, strict=True)]
        titles = [[column.title for column in self.columns]] * with_titles
        return self._laid_out([*titles, *table])

    def differs(self, row: Row, earlier: Row) -> bool:
        """Whether the table would show a change between two states of a row."""
        at = _Moment(datetime.now(UTC), knows_backups=True)
        return any(column.cell(row, at) != column.cell(earlier, at) for column in self.columns)

    def _is_shown(self, column: _Column, rows: Sequence[Row]) -> bool:
        if column.title == "NAMESPACE":
            return self.has_namespaces
        if column.title == "CLASS":
            return self.is_wide or any(isinstance(row, ClusterRow) and row.cluster_class for row in rows)
        return self.is_wide or not column.is_wide

    def _laid_out(self, table: Sequence[Sequence[str]]) -> list[str]:
        """On a terminal, health has a colour, and a cause is cut to fit unless the table is wide."""
        is_terminal = sys.stdout.isatty()
        room = max(_SHORTEST_CAUSE, shutil.get_terminal_size().columns - sum(size + 2 for size in self._widths[:-1]))
        coloured = self.columns.index(_HEALTH) if is_terminal and not os.environ.get("NO_COLOR") else None
        lines = []
        for *cells, cause in table:
            padded = [printable(cell).ljust(width) for cell, width in zip(cells, self._widths, strict=False)]
            if coloured and cells[coloured] != _HEALTH.title:
                padded[coloured] = f"\x1b[{_COLOURS.get(cells[coloured], _CYAN)}m{padded[coloured]}\x1b[0m"
            is_cut = is_terminal and not self.is_wide and len(cause) > room
            lines.append("  ".join([*padded, printable(cause[: room - 3] + "..." if is_cut else cause)]))
        return lines
