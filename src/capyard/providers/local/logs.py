"""Reads a machine's logs from its disk, so that it need not be running."""

import os
import subprocess
from datetime import datetime
from pathlib import Path

from capyard.providers.api import Logs, ProviderError
from capyard.providers.local.image.layout import Image
from capyard.providers.local.state import MachineFolder

_MOST_BYTES = 1 << 20
_MOST_LINES = 5000


def read(folder: MachineFolder, since: datetime | None) -> Logs | None:
    if not (machine := folder.read()):
        return None
    output, journal = (_on_its_disk(folder, path) for path in ("var/log/cloud-init-output.log", "var/log/journal"))
    image = Image(Path(machine.image or folder.site.get().images[0])) if journal else None
    return Logs(
        _end_of(output, since) if output and output.is_file() else "",
        _kubelets_lines(image, journal, since) if image and journal else "",
    )


def _on_its_disk(folder: MachineFolder, path: str) -> Path | None:
    """None if there is no such file. The machine may have put a link there, which on the host leads elsewhere."""
    file = folder.files.resolve() / path
    return file if file.exists() and file.resolve() == file else None


def _end_of(log: Path, since: datetime | None) -> str:
    """The lines have no times, so `since` can only leave out a log that has not been written to since."""
    with log.open("rb") as file:
        stat = os.fstat(file.fileno())
        if since and stat.st_mtime < since.timestamp():
            return ""
        if stat.st_size > _MOST_BYTES:
            file.seek(-_MOST_BYTES, os.SEEK_END)
            file.readline()
        return file.read(_MOST_BYTES).decode(errors="replace")


def _kubelets_lines(image: Image, journal: Path, since: datetime | None) -> str:
    flags = [f"--directory={journal}", "--unit=kubelet", f"--lines={_MOST_LINES}", "--output=short-iso", "--utc"]
    flags += ["--quiet", "--no-pager", "--no-hostname", *([f"--since=@{since.timestamp():.0f}"] if since else ())]
    done = subprocess.run([*image.command("journalctl"), *flags], env={}, capture_output=True, check=False)
    if done.returncode and not done.stdout:
        raise ProviderError(f"Cannot read the machine's journal: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace")
