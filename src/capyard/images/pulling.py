"""Pins an image to its digest, and keeps it unpacked in the cache under that digest."""

import asyncio
import hashlib
import re
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from capyard import cache, places
from capyard.cache import DownloadFailed
from capyard.errors import BadInput
from capyard.files import locked, write_private
from capyard.images import unpacking
from capyard.images.crane import ARCHITECTURE, Crane, CraneFailed

_REFERENCE = re.compile(
    r"(?P<repository>[\w\[][\w.:/\[\]-]*?)(:\w[\w.-]*)?(@(?P<digest>sha256:[0-9a-f]{64}))?", flags=re.ASCII
)
_ANSWER_SECONDS, _ANSWER_SECONDS_IF_CACHED = 60, 5


class Defaults(msgspec.Struct, rename="pascal", frozen=True):
    """How an image wants to be run."""

    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    env: tuple[str, ...] | None = None
    working_dir: str = ""


class _Config(msgspec.Struct):
    architecture: str = ""
    config: Defaults = Defaults()


class _Blob(msgspec.Struct):
    digest: str


class _Manifest(msgspec.Struct):
    config: _Blob
    layers: list[_Blob]


class _Index(msgspec.Struct):
    manifests: tuple[_Blob]


@dataclass(frozen=True, slots=True)
class Image:
    """An image in the cache."""

    files: Path
    defaults: Defaults


async def pin(reference: str, crane: Crane, say: Callable[[str], None]) -> str:
    """The digest that a reference stands for now. Without the registry, it is the one that was pulled last."""
    if digest := _parse(reference)["digest"]:
        return digest
    note = _note_of(reference)
    last = note.read_text() if note.exists() else ""
    is_cached = bool(last) and _folder(last).exists()
    try:
        answer = await crane.run(
            "digest", reference, timeout=_ANSWER_SECONDS_IF_CACHED if is_cached else _ANSWER_SECONDS
        )
    except (CraneFailed, DownloadFailed) as error:
        if not is_cached:
            raise _cannot_pull(reference, error) from None
        say(f"Using the cached {reference}, since its registry does not give it")
        return last
    return answer.decode().strip()


async def pull(reference: str, digest: str, crane: Crane, say: Callable[[str], None]) -> Image:
    """The image with that digest, from the reference's repository. A cached one needs no network."""

    async def make(work: Path) -> Path:
        say(f"Pulling {reference}")
        try:
            await crane.run("pull", "--format=oci", f"{_parse(reference)['repository']}@{digest}", work / "layout")
            await asyncio.to_thread(_unpack, work / "layout", work / "image")
        except (CraneFailed, DownloadFailed, msgspec.DecodeError, tarfile.TarError, EOFError, zlib.error) as error:
            raise _cannot_pull(reference, error) from None
        return work / "image"

    folder = await cache.fill(_folder(digest), make)
    config = msgspec.json.decode((folder / "config.json").read_bytes(), type=_Config)
    if config.architecture not in ("", ARCHITECTURE):
        raise BadInput(f"The image {reference} is for {config.architecture}, and this computer is {ARCHITECTURE}.")
    if not (note := _note_of(reference)).exists() or note.read_text() != digest:
        note.parent.mkdir(exist_ok=True)
        async with locked(note.with_suffix(".lock")):
            write_private(note, digest.encode())
    return Image(folder / "files", config.config)


def _unpack(layout: Path, folder: Path) -> None:
    def checked(blob: _Blob) -> Path:
        path = layout / "blobs/sha256" / Path(blob.digest.removeprefix("sha256:")).name
        with path.open("rb") as file:
            if f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}" != blob.digest:
                raise DownloadFailed(f"a part of it does not have its digest, {blob.digest}")
        return path

    (entry,) = msgspec.json.decode((layout / "index.json").read_bytes(), type=_Index).manifests
    manifest = msgspec.json.decode(checked(entry).read_bytes(), type=_Manifest)
    config = checked(manifest.config).read_bytes()
    msgspec.json.decode(config, type=_Config)  # A bad one must not reach the cache.
    folder.mkdir()
    (folder / "config.json").write_bytes(config)
    unpacking.unpack(map(checked, manifest.layers), folder / "files")


def _parse(reference: str) -> re.Match[str]:
    if not (parsed := _REFERENCE.fullmatch(reference)):
        raise BadInput(f"{reference!r} is not the name of an image.")
    return parsed


def _folder(digest: str) -> Path:
    return places.cache() / "images" / digest.replace(":", "-")


def _note_of(reference: str) -> Path:
    """The file that holds the digest at which a reference was last pulled."""
    return places.cache() / "images/references" / hashlib.sha256(reference.encode()).hexdigest()


def _cannot_pull(reference: str, error: Exception) -> DownloadFailed:
    return DownloadFailed(
        f"Cannot pull {reference}: {str(error).rstrip('.')}. Check the network and your login to the registry, "
        "or name the program with --program NAME=PATH."
    )
