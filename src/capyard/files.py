"""Files: as users name them, and as several processes share them through a crash of any."""

import asyncio
import errno
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

_WAYS_OUT: dict[int | None, str] = {
    errno.ENOSPC: "Free some disk space, then try again.",
    errno.EDQUOT: "Free some disk space, then try again.",
    errno.EACCES: "Run as the user who owns it, or choose another place.",
    errno.EROFS: "Choose a place that can be written.",
}


def local_path(location: str | Path) -> Path:
    """As in a shell, a `~name` that is no user's stays as it is. `Path.expanduser` would raise."""
    return Path(os.path.expanduser(location))  # noqa: PTH111


def write_private(path: Path, data: bytes) -> None:
    """Replace a file in one step, readable by its owner alone. Writers of one path must take turns."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def sync(path: Path) -> None:
    """Put a file's content, or a folder's names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        if not path.is_symlink():
            sync(path)


def try_lock(file: IO[bytes] | int) -> bool:
    """Take an open file's lock if it is free. The kernel releases it when the file is closed, or its holder dies."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Take turns with other tasks and processes."""
    with path.open("ab") as file:
        while not try_lock(file):  # A thread that blocked on the lock could not be cancelled.
            await asyncio.sleep(0.05)
        yield


def explain(error: OSError) -> str:
    """A failure of the file system as a message, with the way out."""
    cause = error.strerror or str(error) or type(error).__name__
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{cause}. {_WAYS_OUT.get(error.errno, '')}".strip()
