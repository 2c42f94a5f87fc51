"""Processes that outlive their starter, known by an identity that a reused process ID cannot match."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capyard.errors import Failure
from capyard.kube.objects import Model


class Process(Model):
    pid: int
    birth: str

    @classmethod
    def own(cls) -> "Process":
        pid = int(Path("/proc/self").readlink().name)  # As the host counts, even in a new namespace.
        return cls(pid=pid, birth=_birth(pid) or "")

    @property
    def alive(self) -> bool:
        return _birth(self.pid) == self.birth


def _birth(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if state in "ZX" else f"{boot}+{fields[18]}"


async def ended(process: Process) -> None:
    try:
        descriptor = os.pidfd_open(process.pid)
    except ProcessLookupError:
        return
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        if process.alive:
            await event.wait()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)


def helper(module: str, *arguments: str | Path) -> list[str]:
    return [sys.executable, "-P", "-m", f"{__package__}.{module}", *map(str, arguments)]


def launch(command: list[str], lock: int) -> str:
    """Run a helper that uses `detached` until it lets go, and return its complaints.

    It shares the lock, whose number is its last argument, so nobody sees its work half done if the caller is killed.
    """
    result = subprocess.run(
        [*command, str(lock)],
        pass_fds=[lock],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd="/",
        start_new_session=True,
        check=False,
    )
    return result.stderr.strip()


@contextmanager
def detached(log: Path, lock: int) -> Iterator[None]:
    """In a helper: go on as an orphan, prepare in the block, then let go of the caller."""
    if os.fork():
        os._exit(0)
    os.setsid()
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    with explained():
        yield
    os.close(lock)
    os.dup2(output, 1)
    os.dup2(output, 2)


@contextmanager
def explained() -> Iterator[None]:
    """In a helper: end with one line instead of a traceback."""
    try:
        yield
    except (OSError, Failure) as error:
        sys.exit(str(error))
