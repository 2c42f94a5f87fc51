"""The parts' log files. Each part appends to its own directly, so that no other process can hold up its writes."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from capyard.plane.home import Home
from capyard.query.logs.lines import Line, parse

LIMIT = 10 << 20
_TAIL_BYTES = 1 << 20
_NO_TIME = datetime.min.replace(tzinfo=UTC)


class _EtcdEntry(msgspec.Struct):
    level: str
    msg: str = ""
    error: str = ""


def parts_with_logs(home: Home) -> list[str]:
    return sorted(path.stem for path in home.logs.glob("*.log"))


def rotate(log: Path) -> None:
    """Keeps a log under twice the limit. It is copied and emptied, not renamed, since its writer holds it open."""
    if log.stat().st_size > LIMIT:
        with log.open("r+b") as file:
            try:
                with _older(log).open("wb") as older:
                    file.seek(-LIMIT, os.SEEK_END)
                    file.readline()
                    shutil.copyfileobj(file, older)
            finally:
                file.truncate(0)  # Even if the copy failed: the disk may be full.


def size(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def exit_cause(log: Path, since: int = 0) -> str:
    """Why a program has exited, from what it logged after the offset `since`.

    That is its last line, unless a Go program has crashed. Then it is the line before the stack traces.
    """
    end = size(log)
    with log.open("rb") as file:
        file.seek(max(since if since <= end else 0, end - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    cause = next(filter(None, map(_go_crash, lines)), None) or (lines[-1].removeprefix("error: ") if lines else "")
    return cause[:600]


def _go_crash(line: str) -> str | None:
    if line.startswith(("panic: ", "fatal error: ")):
        return line
    with suppress(msgspec.DecodeError):
        entry = msgspec.json.decode(line, type=_EtcdEntry)
        if entry.level in ("panic", "fatal"):
            return ": ".join(filter(None, ("panic" if entry.level == "panic" else "", entry.msg, entry.error)))
    return None


class Reader:
    """Reads several parts' logs from their start, and then what is added to them."""

    def __init__(self, home: Home, parts: Sequence[str]) -> None:
        self._home = home
        self._offsets = dict.fromkeys(parts, 0)
        self._last: dict[str, Line] = {}

    def history(self) -> list[Line]:
        """All lines so far, in order of time. A line that begins with no time stays with the line before it."""
        lines = []
        for part in self._offsets:
            older = _older(self._home.log(part))
            lines += self._lines(part, (older.read_bytes() if older.exists() else b"") + self._unread(part))
        return sorted(lines, key=lambda line: line.time or _NO_TIME)

    async def follow(self) -> AsyncIterator[Line]:
        """Yields new lines as they are written, until the home is gone."""
        while self._home.logs.exists():
            for part in self._offsets:
                for line in self._lines(part, self._unread(part)):
                    yield line
            await asyncio.sleep(0.2)

    def _unread(self, part: str) -> bytes:
        with self._home.log(part).open("rb") as file:
            if os.fstat(file.fileno()).st_size < self._offsets[part]:  # Rotated.
                self._offsets[part] = 0
            file.seek(self._offsets[part])
            data = file.read()
        complete = data[: data.rfind(b"\n") + 1]
        self._offsets[part] += len(complete)
        return complete

    def _lines(self, part: str, data: bytes) -> list[Line]:
        lines = parse(part, (text.decode(errors="replace") for text in data.splitlines()), self._last.get(part))
        if lines:
            self._last[part] = lines[-1]
        return lines


def _older(log: Path) -> Path:
    return log.with_name(f"{log.name}.1")
