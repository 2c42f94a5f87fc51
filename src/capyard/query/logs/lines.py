"""The lines of controllers' logs, and which of them to show."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

_RFC_3339 = re.compile(r'(?:\{"level":"\w+","ts":"|\{"time": ")?(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+]\d\d:?\d\d))')
_KLOG = re.compile(r"[IWEF](\d\d)(\d\d) (\d\d:\d\d:\d\d\.\d+) ")


class Line(NamedTuple):
    part: str
    text: str
    time: datetime | None = None
    """A line that states no time has that of the line before it."""
    entry: str = ""
    """For a line that continues an entry, such as a traceback's, the entry's first line."""


@dataclass(frozen=True)
class Filter:
    """Chooses lines by their time and their cluster. An empty field chooses all."""

    since: datetime | None = None
    namespace: str = ""
    cluster: str = ""

    def __call__(self, line: Line) -> bool:
        if self.since and (line.time is None or line.time < self.since):
            return False
        return not (self.namespace or self.cluster) or bool(self._mention.search(line.entry or line.text))

    @cached_property
    def _mention(self) -> re.Pattern[str]:
        """How capyard's and controller-runtime's lines name a cluster, in text and in JSON."""
        namespace = re.escape(self.namespace) or r"[a-z0-9-]+"
        name = re.escape(self.cluster) or r"[a-z0-9.-]+"
        forms = (
            rf'\b[Cc]luster(?:="?| ){namespace}/{name}(?![\w-]|\.\w)',
            rf'"[Cc]luster": ?\{{"name": ?"{name}", ?"namespace": ?"{namespace}"',
            rf'"namespace": ?"{namespace}".*"cluster": ?"{name}"',
        )
        return re.compile("|".join(forms))


def parse(part: str, texts: Iterable[str], before: Line | None = None) -> list[Line]:
    """Makes lines of a log's texts. One that states no time continues the entry before it, which may be `before`."""
    lines = []
    for text in texts:
        if (time := _time_of(text)) or before is None:
            before = Line(part, text, time)
        else:
            before = Line(part, text, before.time, before.entry or before.text)
        lines.append(before)
    return lines


def _time_of(text: str) -> datetime | None:
    """The time at the start of a line: capyard's and etcd's, or else klog's, which is local and has no year."""
    with suppress(ValueError):
        if found := _RFC_3339.match(text):
            return datetime.fromisoformat(found[1])
        if found := _KLOG.match(text):
            now = datetime.now().astimezone()
            year = now.year - (int(found[1]) > now.month)
            return datetime.fromisoformat(f"{year}-{found[1]}-{found[2]}T{found[3]}").astimezone()
    return None
