"""Download progress on stderr: bars on a terminal, and one line a package elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from capyard import cache

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


class _Downloads:
    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._tasks: dict[cache.Download, TaskID] = {}

    def report(self, package: cache.Download, received: int) -> None:
        self._bars = self._bars or _new_bars()
        if package not in self._tasks:
            self._tasks[package] = self._bars.add_task(f"Downloading {package}", total=package.size)
            if self._bars.disable:
                print(f"Downloading {package} ({package.size / 1e6:.0f} MB)", file=sys.stderr)
            else:
                self._bars.start()
        self._bars.update(self._tasks[package], completed=received)
        if self._bars.finished:
            self.close()

    def close(self) -> None:
        if self._bars and not self._bars.disable:
            self._bars.stop()


@contextmanager
def download_progress() -> Iterator[cache.Progress]:
    downloads = _Downloads()
    try:
        yield downloads.report
    finally:
        downloads.close()


def _new_bars() -> "Progress":
    from rich.console import Console  # Slow to import, and nearly every run has nothing to download.
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    return Progress(
        "{task.description}",
        BarColumn(),
        DownloadColumn(),
        TransferSpeedColumn(),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
    )
