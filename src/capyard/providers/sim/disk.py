"""A site's folder: the lock that says who serves it, a journal of commits, and the ledger beside the folder.

The journal is a header, a snapshot and later commits, one JSON line each. A line counts once its newline is written.
"""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from capyard import places
from capyard.files import try_lock, write_private
from capyard.kube.objects import Model
from capyard.providers.api import ProviderError
from capyard.providers.sim.model.cluster import Commit

_FORMAT = 1
_SITE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")
_SLACK_BYTES = 256 * 1024

_encode = msgspec.json.Encoder().encode_lines


class _Header(Model):
    format: int


def root() -> Path:
    return places.hosts() / "sim"


def is_site_id(text: str) -> bool:
    """Whether the text is a valid site ID.

    An ID has no dot or slash, so it cannot leave the folder, or clash with a ledger's or a port's file.
    """
    return _SITE_ID.fullmatch(text) is not None


class Folder:
    """One site's files. Only the process that has acquired the lock may write them."""

    def __init__(self, site_id: str) -> None:
        if not is_site_id(site_id):
            raise ProviderError(f"{site_id!r} cannot be a Sim site's ID: use at most 128 letters, digits, - and _")
        self.path = root() / site_id
        self.ledger = root() / f"{site_id}.ledger.jsonl"
        self.control = self.path / "control"
        self._journal = self.path / "state.jsonl"
        self._lock: IO[bytes] | None = None
        self._snapshot_bytes = self._journal_bytes = 0
        self._unwritten_entries = b""

    def has_site(self) -> bool:
        try:
            self._journal.stat()
        except FileNotFoundError:
            return False
        return True

    def acquire(self) -> bool:
        """Takes the lock, and creates the folder if needed. Returns False if another process holds the lock."""
        for folder in (places.hosts(), root(), self.path):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.path / "lock"
        try:
            lock = open(path, "ab", buffering=0, opener=_private)  # noqa: SIM115
        except FileNotFoundError:
            return False
        # The last holder may have removed the folder since the file was opened.
        if try_lock(lock) and os.fstat(lock.fileno()).st_nlink:
            self._lock = lock
            return True
        lock.close()
        return False

    def release(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def read(self) -> list[Commit]:
        """Returns the snapshot and the commits after it. Raises ProviderError if the journal is damaged or too new."""
        *lines, _unfinished = self._journal.read_bytes().split(b"\n")
        commits = self._decoded(lines)
        self._snapshot_bytes, self._journal_bytes = len(lines[1]), sum(map(len, lines)) + len(lines)
        self._add_to_ledger(commits[-1])
        return commits

    def peek(self) -> list[Commit]:
        """The same for a process that does not hold the lock. It writes nothing."""
        return self._decoded(self._journal.read_bytes().split(b"\n")[:-1])

    def _decoded(self, lines: list[bytes]) -> list[Commit]:
        try:
            if (found := msgspec.json.decode(lines[0], type=_Header).format) > _FORMAT:
                raise ProviderError(f"{self._journal} has format {found}, from a newer capyard: upgrade this one")
            commits = [msgspec.json.decode(line, type=Commit) for line in lines[1:]]
            if not commits[0].facts:
                raise ValueError("it has no snapshot")
        except (ValueError, IndexError) as error:
            raise ProviderError(f"{self._journal} is damaged ({error}): remove {self.path} to give it up") from None
        return commits

    def append(self, commit: Commit) -> None:
        """Adds a commit to the journal, over any line that a crash left unfinished."""
        self._complete_ledger()
        line = _encode([commit])
        with self._journal.open("r+b") as file:
            file.truncate(self._journal_bytes)
            file.seek(self._journal_bytes)
            file.write(line)
        self._journal_bytes += len(line)
        self._add_to_ledger(commit)

    @property
    def needs_compaction(self) -> bool:
        return self._journal_bytes > 2 * self._snapshot_bytes + _SLACK_BYTES

    def rewrite(self, snapshot: Commit) -> None:
        """Replaces the journal with a snapshot."""
        self._complete_ledger()
        data = _encode([_Header(format=_FORMAT), snapshot])
        write_private(self._journal, data)
        self._snapshot_bytes = self._journal_bytes = len(data)

    def remove(self) -> None:
        self._complete_ledger()
        self._journal.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def _add_to_ledger(self, commit: Commit) -> None:
        """Writes the commit's entries to the ledger.

        The journal has them already, so a failure here only delays the next write.
        """
        self._unwritten_entries = _encode(commit.entries)
        with suppress(OSError):
            self._complete_ledger()

    def _complete_ledger(self) -> None:
        """Writes whatever part of the last commit's entries a crash or a full disk has kept from the ledger."""
        if self._unwritten_entries:
            with open(self.ledger, "a+b", opener=_private) as file:
                file.seek(max(0, file.tell() - len(self._unwritten_entries)))
                tail = file.read()
                start = tail.find(self._unwritten_entries[: self._unwritten_entries.index(b"\n") + 1])
                file.write(self._unwritten_entries[len(tail) - (start if start >= 0 else tail.rfind(b"\n") + 1) :])
            self._unwritten_entries = b""


def _private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)
