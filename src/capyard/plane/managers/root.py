"""The folder that a manager has for its `/`: links to its image's files, with its volumes among them.

It holds only links and small files, so it is made anew for every start. The image itself stays in the cache.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from capyard.errors import Failure
from capyard.files import write_private
from capyard.plane.managers.checks import absolute
from capyard.plane.managers.deployments import Mount
from capyard.plane.managers.executables import COMPUTER

BASE, HOME = "/.base", "/.home"
VOLUMES = ".volumes"

_TEMPORARY = PurePosixPath("/tmp")


class Root:
    """One Pod's files. Its containers use the folder one after another, and share the volumes."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._base = self._seen_at = Path()
        self._links: dict[Path, Path] = {}

    def outside(self, path: str) -> Path:
        """Where the container's path is on the computer."""
        return self.path / absolute(path).lstrip("/")

    def erase(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def add_volume(self, volume: str) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self._inside(self.path / VOLUMES / volume).mkdir(parents=True, exist_ok=True)

    def write(self, volume: str, name: str, data: bytes) -> None:
        """Replaces a file of a volume in one step. It is private, and never executable."""
        path = self._inside(self.path / VOLUMES / volume / name)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, data)

    def arrange(self, base: Path | None, mounts: Iterable[Mount], is_root: bool) -> None:
        """Lays out one container's files. If the folder `is_root`, the launcher will mount the base at `BASE`."""
        for entry in self.path.iterdir():
            if entry.is_symlink() or entry.is_file():
                entry.unlink()
            elif entry.name != VOLUMES:
                shutil.rmtree(entry)
        self._links.clear()
        for folder in (HOME, BASE, "/proc", "/dev"):
            self.outside(folder).mkdir()
        if base:
            self._base = base.resolve()
            self._seen_at = Path(BASE) if is_root else self._base
            self._link_entries(self.path, self._base)
        self._folder(_TEMPORARY)
        for mount in sorted(mounts, key=lambda mount: absolute(mount.mount_path).count("/")):
            place, source = PurePosixPath(absolute(mount.mount_path)), self.path / VOLUMES / mount.name / mount.sub_path
            if not self._inside(source).exists():
                source.mkdir(parents=True)
            link = self._folder(place.parent) / place.name
            if link.is_dir() and not link.is_symlink():
                shutil.rmtree(link)
            link.unlink(missing_ok=True)
            self._links.pop(link, None)
            link.symlink_to(os.path.relpath(source, link.parent))
            if base == COMPUTER and place == _TEMPORARY and source.is_dir():  # A script's interpreter may be there.
                self._link_entries(source, Path(_TEMPORARY).resolve())

    def _folder(self, path: PurePosixPath) -> Path:
        """Makes a folder in which we may write. Where the base has it too, it shows the base's entries."""
        folder = self.path
        for name in path.parts[1:]:
            folder /= name
            if source := self._links.pop(folder, None):
                folder.unlink()
                folder.mkdir()
                self._link_entries(folder, Path(os.path.realpath(source)))
            folder = self._inside(folder)
            folder.mkdir(exist_ok=True)
        return folder

    def _link_entries(self, folder: Path, source: Path) -> None:
        names: list[Path] = []
        with suppress(OSError):  # It is not a folder, or is not ours to read.
            names = list(source.iterdir())
        for entry in names:
            with suppress(FileExistsError):
                (folder / entry.name).symlink_to(self._seen_at / entry.relative_to(self._base))
            if (folder / entry.name).is_symlink():
                self._links[folder / entry.name] = entry

    def _inside(self, path: Path) -> Path:
        """The real path. An init container may have left a link in a volume, which must not lead our writes astray."""
        if not (real := Path(os.path.realpath(path))).is_relative_to(self.path):
            raise Failure(f"{path} leads out of the manager's folder")
        return real
