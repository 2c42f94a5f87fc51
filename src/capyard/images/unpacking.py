"""Unpacks an image's layers into one folder. No name and no link in them can lead out of it."""

import os
import posixpath
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path

_DELETED, _EMPTIED = ".wh.", ".wh..wh..opq"


def unpack(layers: Iterable[Path], root: Path) -> None:
    """Applies the layers in order. Owners, set-ID bits and devices are left out. Raises TarError or OSError."""
    root.mkdir()
    root = root.resolve()
    for layer in layers:
        with tarfile.open(layer) as archive:
            entries = archive.getmembers()
            # A layer's deletions apply only to the layers below it.
            for entry in sorted(entries, key=lambda entry: not Path(entry.name).name.startswith(_DELETED)):
                if (path := _place(root, entry.name)) != root:
                    _apply(archive, entry, root, path)


def _apply(archive: tarfile.TarFile, entry: tarfile.TarInfo, root: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name.startswith(_DELETED):
        deleted = path.name.removeprefix(_DELETED)
        for each in list(path.parent.iterdir()):
            if path.name == _EMPTIED or each.name == deleted:
                _remove(each)
    elif entry.isdir():
        if not path.is_dir():
            _remove(path)
            path.mkdir()
    elif entry.issym():
        _remove(path)
        # Made relative, so that it leads to the same file with or without a chroot.
        target = root / _relative(posixpath.join(path.parent.relative_to(root), entry.linkname))
        path.symlink_to(os.path.relpath(target, path.parent))
    elif entry.islnk():
        _remove(path)
        path.hardlink_to(os.path.realpath(_place(root, entry.linkname)))
    elif entry.isreg() and (content := archive.extractfile(entry)):
        _remove(path)
        with path.open("xb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        path.chmod(0o755 if entry.mode & 0o111 else 0o644)


def _place(root: Path, name: str) -> Path:
    """Where an entry goes. Links in its folder's path are followed, and all of them end inside the root."""
    path = root / _relative(name)
    return root if path == root else Path(os.path.realpath(path.parent), path.name)


def _relative(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
