"""The parts' log files. Each part appends to its own directly, so that no other process can hold up its writes."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

from capyard.plane.home import Home

LIMIT = 10 << 20
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


class Line(NamedTuple):
    part: str
    text: str


def parts_with_logs(home: Home) -> list[str]:
    return sorted(path.stem for path in home.logs.glob("*.log"))


def rotate(log: Path) -> None:
    """Keep a log under twice the limit. It is copied and emptied, not renamed, since its writer holds it open."""
    if log.stat().st_size > LIMIT:
        with log.open("r+b") as file:
            try:
                with _older(log).open("wb") as older:
                    file.seek(-LIMIT, os.SEEK_END)
                    file.readline()
                    shutil.copyfileobj(file, older)
            finally:
                file.truncate(0)  # Even if the copy failed: the disk may be full.


def last_words(log: Path) -> str:
    """The last line of a program that has exited, which usually says why."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1].removeprefix("error: ")[:600] if lines else ""


class Reader:
    """Reads several parts' logs from their start, and then what is added to them."""

    def __init__(self, home: Home, parts: Sequence[str]) -> None:
        self._home = home
        self._offsets = dict.fromkeys(parts, 0)

    def history(self) -> list[Line]:
        """In order of time where lines begin with one. A line that does not, stays with the line before it."""
        timed = []
        for part in self._offsets:
            older, time = _older(self._home.log(part)), ""
            for line in _lines(part, (older.read_bytes() if older.exists() else b"") + self._unread(part)):
                time = match[0] if (match := _TIME.match(line.text)) else time
                timed.append((time, line))
        return [line for _, line in sorted(timed, key=lambda entry: entry[0])]

    async def follow(self) -> AsyncIterator[Line]:
        while self._home.logs.exists():
            for part in self._offsets:
                for line in _lines(part, self._unread(part)):
                    yield line
            await asyncio.sleep(0.2)

    def _unread(self, part: str) -> bytes:
        with self._home.log(part).open("rb") as file:
            if os.fstat(file.fileno()).st_size < self._offsets[part]:  # Rotated.
                self._offsets[part] = 0
            file.seek(self._offsets[part])
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self._offsets[part] += len(whole)
        return whole


def _lines(part: str, data: bytes) -> list[Line]:
    return [Line(part, text.decode(errors="replace")) for text in data.splitlines()]


def _older(log: Path) -> Path:
    return log.with_name(f"{log.name}.1")
