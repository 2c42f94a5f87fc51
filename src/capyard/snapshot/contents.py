"""Makes one snapshot of the files in a tarball or a folder. Their names tell which program wrote them."""

import hashlib
import re
from dataclasses import replace
from typing import NamedTuple

from capyard.errors import BadInput
from capyard.manifests.nulls import is_built_in
from capyard.snapshot import archive, dumps, limits, packing
from capyard.snapshot.builder import SnapshotBuilder
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.packing import Entry

_DUMP = re.compile(r"\.(ya?ml|jsonl?)$", re.IGNORECASE)
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)")
# Whoever unpacks and packs again often leaves one folder around it all.
_OURS = re.compile(
    rf"([^/]+/)?(?P<name>{re.escape(archive.HEADER)}|{archive.CHECKSUMS}|{archive.OBJECTS}[A-Z][^/]*/.+\.json)"
)
_VELERO_VERSION = re.compile(r"([^/]+/)?metadata/version")
_VELERO = re.compile(
    r"([^/]+/)?resources/(?P<type>[^/]+)/((?P<version>[^/]+)/)??(namespaces/(?P<namespace>[^/]+)|cluster)/(?P<name>[^/]+)\.json"
)
_VELERO_BUILT_IN_KEPT = ("secrets", "configmaps", "namespaces", "customresourcedefinitions.apiextensions.k8s.io")
_CLUSTERCTL = re.compile(r"(.*/)?(?P<kind>[A-Z][A-Za-z0-9]*)_(?P<namespace>[a-z0-9-]*)_(?P<name>[^/_]+)\.yaml")
_CHECKSUM_BYTES = 128 * limits.MIB


class _VeleroRank(NamedTuple):
    """Orders Velero's copies of one object. The highest counts."""

    has_plain_path: bool
    is_preferred: bool
    version: str


def is_wanted(name: str) -> bool:
    """Whether a file of a folder could be part of a backup."""
    return not _HIDDEN.search(name) and bool(
        _DUMP.search(name) or _OURS.fullmatch(name) or _VELERO_VERSION.fullmatch(name)
    )


class Contents:
    """Pass each file to `take`, and then call `snapshot`. `separator` joins a file's name to the backup's."""

    def __init__(self, builder: SnapshotBuilder, separator: str) -> None:
        self._builder, self._origin = builder, builder.origin
        self._prefix = builder.origin.rstrip("/") + separator
        self._header: archive.Header | None = None
        self._checksums: bytes | None = None
        self._digests: dict[str, bytes] = {}
        self._velero: dict[tuple[str, str, str], tuple[_VeleroRank, Saved]] = {}
        self._is_velero = False
        self._foreign_file: str | None = None
        self._by_clusterctl = self._by_others = 0
        # Raised only at the end, because a failed checksum would explain it better.
        self._parse_error: BadInput | None = None

    def take(self, entry: Entry) -> None:
        """Reads one file to its end, even if it is of no use."""
        name = entry.name
        if _HIDDEN.search(name):
            self._read(entry)
        elif found := _OURS.fullmatch(name):
            self._take_ours(found["name"], entry)
        else:
            self._foreign_file = name
            self._take_foreign(entry)

    def _take_foreign(self, entry: Entry) -> None:
        """Reads a file that is no part of capyard's own archive format."""
        name = entry.name
        if self._header:
            raise archive.added_later(self._origin, name)
        if _VELERO_VERSION.fullmatch(name):
            self._check_velero_version(self._read(entry))
        elif found := _VELERO.fullmatch(name):
            self._take_velero_object(found, self._read(entry))
        elif _DUMP.search(name):
            self._take_dump(entry)
        else:
            self._read(entry)

    def snapshot(self) -> Snapshot:
        """Verifies the checksums, if there are any, and returns the objects. Raises BadInput."""
        if self._header and self._foreign_file:
            raise archive.added_later(self._origin, self._foreign_file)
        if self._header or (self._digests and self._checksums is not None):
            archive.verify(self._digests, self._checksums, self._origin)
        if self._parse_error:
            raise self._parse_error
        if self._header:
            snapshot = self._builder.snapshot("capyard", self._header.taken)
            return replace(snapshot, unread=frozenset(self._header.unread), providers=self._header.providers)
        for _, saved in self._velero.values():
            self._builder.keep(saved)
        if self._is_velero:
            return self._builder.snapshot("velero")
        return self._builder.snapshot("clusterctl" if self._by_clusterctl > self._by_others else "kubectl")

    def _read(self, entry: Entry, limit: int = limits.OBJECT_BYTES) -> bytes:
        if entry.size > limit:
            raise limits.too_large(self._origin, f"{entry.name}, at {entry.size // limits.MIB:,} MiB,", limit)
        return packing.exactly(entry.stream, entry.size, self._origin)

    def _parse(self, data: bytes, name: str) -> Saved | None:
        try:
            return None if self._parse_error else self._builder.parse(data, self._prefix + name)
        except BadInput as error:
            self._parse_error = error
            return None

    def _take_ours(self, name: str, entry: Entry) -> None:
        if name in self._digests or (name == archive.CHECKSUMS and self._checksums is not None):
            raise packing.damaged(self._origin, f"it has a duplicate of {name}")
        if name == archive.CHECKSUMS:
            self._checksums = self._read(entry, _CHECKSUM_BYTES)
            return
        data = self._read(entry)
        self._digests[name] = hashlib.sha256(data).digest()
        if name == archive.HEADER:
            self._header = archive.read_header(data, self._origin)
        elif saved := self._parse(data, name):
            self._builder.keep(saved)

    def _check_velero_version(self, data: bytes) -> None:
        self._is_velero = True
        if not (found := re.fullmatch(rb"(\d{1,9})(\.\d{1,9}){0,2}", data.strip())):
            raise packing.damaged(self._origin, "metadata/version is not a version of Velero's format")
        if int(found[1]) > 1:
            raise BadInput(
                f"{self._origin} is in a newer format of Velero's, version {found[0].decode()}, and this capyard "
                "reads only version 1. Upgrade capyard."
            )

    def _take_velero_object(self, path: re.Match[str], data: bytes) -> None:
        """Velero saves an object under a plain path, and again for each API version. The best copy is kept."""
        self._is_velero = True
        if is_built_in(path["type"].partition(".")[2]) and path["type"] not in _VELERO_BUILT_IN_KEPT:
            return
        version, key = path["version"] or "", (path["type"], path["namespace"] or "", path["name"])
        rank = _VeleroRank(not version, version.endswith("-preferredversion"), version)
        best, earlier = self._velero.get(key, (rank, None))
        if rank < best or not (saved := self._parse(data, path[0])):
            return
        if earlier and rank == best:
            self._builder.keep(earlier)  # The same path twice. `keep` refuses the second if it differs.
        elif not version:
            self._check_file_name(saved, key[1:])
        self._velero[key] = rank, saved

    def _take_dump(self, entry: Entry) -> None:
        place, path = self._prefix + entry.name, _CLUSTERCTL.fullmatch(entry.name)
        self._by_clusterctl += bool(path)
        self._by_others += not path
        if not entry.size:
            self._builder.warn(f"{place} is empty; the command that wrote it may have failed")
        if entry.size <= limits.MIB:
            found = dumps.objects_in(self._read(entry), place, self._builder.yaml_totals)
        else:
            stream = packing.buffered(packing.Part(entry.stream, self._origin, entry.size))
            found = dumps.objects(stream, place, self._builder.yaml_totals)
        for body, where in found:
            if self._builder.is_tool_file(body, entry.name, place):
                continue
            if saved := self._builder.check(body, where):
                self._builder.keep(saved)
                if path:
                    self._check_file_name(saved, (path["namespace"], path["name"]))

    def _check_file_name(self, saved: Saved, named: tuple[str, str]) -> None:
        if saved.ref.key != named:
            self._builder.warn(f"{saved.place} holds {saved}, which is not what its name says; the content counts")
