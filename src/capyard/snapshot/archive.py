"""capyard's own archive: a gzipped tarball with one file for each object, a header and checksums."""

import gzip
import hashlib
import io
import tarfile
from collections.abc import Iterator
from datetime import datetime

import msgspec

from capyard import __version__
from capyard.api.inventory import ProviderVersion
from capyard.errors import BadInput
from capyard.kube.objects import Model
from capyard.ownership.links import Ref
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.packing import Broken, damaged

FORMAT = 1
HEADER, CHECKSUMS, OBJECTS = "capyard-backup.json", "SHA256SUMS", "objects/"


class _Versioned(Model):
    format: int


class Header(_Versioned):
    """The content of `capyard-backup.json`."""

    capyard: str
    taken: datetime | None
    server: str
    scope: str
    unread: tuple[Ref, ...] = ()
    providers: tuple[ProviderVersion, ...] = ()


def pack(snapshot: Snapshot, scope: str) -> bytes:
    """Makes the archive in memory. `scope` is only recorded in its header."""
    packed, sums = io.BytesIO(), []
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
    ):

        def add(name: str, data: bytes) -> None:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o600
            entry.mtime = int(snapshot.taken.timestamp()) if snapshot.taken else 0
            tar.addfile(entry, io.BytesIO(data))

        for name, data in _files(snapshot, scope):
            add(name, data)
            sums.append(f"{hashlib.sha256(data).hexdigest()}  {name}\n")
        add(CHECKSUMS, "".join(sums).encode())
    return packed.getvalue()


def _files(snapshot: Snapshot, scope: str) -> Iterator[tuple[str, bytes]]:
    unread = tuple(sorted(snapshot.unread))
    header = Header(
        format=FORMAT,
        capyard=__version__,
        taken=snapshot.taken,
        server=snapshot.origin,
        scope=scope,
        unread=unread,
        providers=tuple(snapshot.providers),
    )
    yield HEADER, msgspec.json.format(msgspec.json.encode(header)) + b"\n"
    definitions = (Saved.of(msgspec.json.encode(definition)) for definition in snapshot.definitions.values())
    for saved in (*definitions, *snapshot.namespaces.values(), *snapshot.objects):
        kind, key = saved.ref
        folder = f"{kind.kind}.{kind.group}".rstrip(".")
        yield f"{OBJECTS}{folder}/{key}.json", saved.raw


def read_header(data: bytes, origin: str) -> Header:
    """Raises BadInput if the header is damaged, or of a newer format."""
    try:
        if (stated := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
            raise BadInput(
                f"{origin} is in a newer format, version {stated}, and this capyard ({__version__}) reads only up to "
                f"version {FORMAT}. Upgrade capyard."
            )
        return msgspec.json.decode(data, type=Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise damaged(origin, f"{HEADER} cannot be read") from None


def verify(digests: dict[str, bytes], checksums: bytes | None, origin: str) -> None:
    """Raises Broken unless the files match their checksums. `digests` has the SHA-256 of every other file."""
    if checksums is None or HEADER not in digests:
        raise damaged(origin, f"{CHECKSUMS if checksums is None else HEADER} is missing")
    unlisted = set(digests)
    for line in checksums.decode(errors="replace").splitlines():
        digest, _, name = line.partition("  ")
        if name not in digests:
            raise damaged(origin, f"{name[:300]!r}, which {CHECKSUMS} lists, is missing")
        if digests[name].hex() != digest:
            raise damaged(origin, f"{name} does not match its checksum")
        unlisted.discard(name)
    if unlisted:
        raise added_later(origin, min(unlisted))


def added_later(origin: str, name: str) -> Broken:
    return damaged(origin, f"{name} has no checksum, so it was added later")
