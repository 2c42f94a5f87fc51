"""The record, in an annotation of each object, of what the topology has last applied to it.

Its digests show that nothing has changed, with no request to the API server. Its list of fields outlives
`metadata.managedFields`, which many restores lose, and without which a server-side apply never removes a field.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from capyard.api import keys
from capyard.fakeapi.fields import union
from capyard.kube.objects import Json, Model, Resource, dig
from capyard.kube.patches import merge_patch
from capyard.topology.blueprint import CONVERSION_DATA, digest_of

MANAGER = "capi-topology"
ANNOTATION = f"{keys.OURS}applied"

_VERSION = 1
_HASH_BYTES = 4
_ANY_UID = "([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_METADATA = ("labels", "annotations")


class Record(Model):
    version: int
    spec: str
    metadata: str
    uid: str
    """The value that `builtin.cluster.uid` had, and keeps after a restore."""
    fields: str
    """A short hash of each field's path, and of each value that may be a list item's key, in base64."""


class Intent(NamedTuple):
    """An object as it is to be applied, with its record among its annotations."""

    body: Json
    record: Record

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def intent(obj: Json, uid: str) -> Intent:
    metadata, spec = metadata_of(obj), obj.get("spec")
    hashes = b"".join(sorted(set(_hashes({"metadata": metadata, "spec": spec}, ""))))
    digests = digest_of([obj["apiVersion"], spec]), digest_of(metadata)
    record = Record(
        version=_VERSION, spec=digests[0], metadata=digests[1], uid=uid, fields=base64.b64encode(hashes).decode()
    )
    noted = {"metadata": {"annotations": {ANNOTATION: msgspec.json.encode(record).decode()}}}
    return Intent(merge_patch(obj, noted), record)


def record_of(obj: Resource) -> Record | None:
    """None for an object that upstream's controller has applied last."""
    return _decoded(obj.annotations.get(ANNOTATION, ""))


@lru_cache(maxsize=8192)
def _decoded(text: str) -> Record | None:
    try:
        record = msgspec.json.decode(text, type=Record)
        base64.b64decode(record.fields)
    except ValueError:
        return None
    return record if record.version == _VERSION else None


def metadata_of(obj: Json | Resource) -> Json:
    """The labels and annotations, without those that differ between two reads or a dry run."""
    passing = (CONVERSION_DATA, keys.TOPOLOGY_DRY_RUN)
    entries = {name: dig(obj, "metadata", name) or {} for name in _METADATA}
    return {name: {key: value for key, value in each.items() if key not in passing} for name, each in entries.items()}


def contains(stored: Any, wanted: Any) -> bool:
    """Whether every wanted field has its value. False is no proof of a difference: a list may only have defaults."""
    if isinstance(wanted, dict) and isinstance(stored, dict | None):
        return all(contains((stored or {}).get(name), value) for name, value in wanted.items())
    return bool(stored == wanted) or (stored is None and not wanted and wanted != "")


def uid_in(stored: Any, wanted: Any, uid: str) -> str | None:
    """The other UID that an object has where a render has put `uid`. It stands in for a record that is missing."""
    if isinstance(wanted, str):
        if uid not in wanted or not isinstance(stored, str):
            return None
        found = re.fullmatch(_ANY_UID.join(map(re.escape, wanted.split(uid))), stored)
        return found[1] if found and found[1] != uid else None
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(wanted, dict) and isinstance(stored, dict):
        pairs = ((stored.get(name), value) for name, value in wanted.items())
    elif isinstance(wanted, list) and isinstance(stored, list):
        pairs = zip(stored, wanted, strict=False)
    return next(filter(None, (uid_in(*pair, uid) for pair in pairs)), None)


def has_lost_its_manager(obj: Resource) -> bool:
    """Whether the fields that were applied now belong to whoever restored the object, or to nobody.

    Nobody else would set the label that marks the object as a topology's.
    """
    label = f"f:{keys.TOPOLOGY_OWNED}"
    setters = {each.manager for each in obj.metadata.managed_fields if label in each.fields_v1.metadata.labels}
    return setters != {MANAGER}


def reclaimed(entries: list[Json], record: Record) -> list[Json]:
    """`metadata.managedFields`, with the recorded fields taken from whoever restored the object, and given back."""
    packed = base64.b64decode(record.fields)
    recorded = {packed[start : start + _HASH_BYTES] for start in range(0, len(packed), _HASH_BYTES)}
    ours = next((each for each in entries if (each.get("manager"), each.get("operation")) == (MANAGER, "Apply")), None)
    kept = []
    for entry in [each for each in entries if each is not ours]:
        if dig(entry, "fieldsV1", "f:metadata", "f:labels", f"f:{keys.TOPOLOGY_OWNED}") is not None:
            ours = ours or entry | {"manager": MANAGER, "operation": "Apply", "fieldsV1": {}}
            # The fields of a spec are spelled differently at another API version.
            is_alike = entry.get("apiVersion") == ours.get("apiVersion")
            movable = {label: each for label, each in entry["fieldsV1"].items() if is_alike or label == "f:metadata"}
            taken, left = _split(movable, "", recorded)
            unmoved = {label: each for label, each in entry["fieldsV1"].items() if label not in movable}
            ours = ours | {"fieldsV1": union(ours["fieldsV1"], taken)}
            kept.append(entry | {"fieldsV1": unmoved | left})
        else:
            kept.append(entry)
    return [each for each in (*kept, ours) if each and each.get("fieldsV1")]


def _split(fields: Json, path: str, recorded: set[bytes]) -> tuple[Json, Json]:
    """Parts a set of fields, in the format `fieldsV1`, into those that are recorded and the rest."""
    taken: Json = {}
    left: Json = {}
    for label, inside in fields.items():
        inner = f"{path}\0{label[2:]}" if label.startswith("f:") else path
        if not all(each in recorded for each in _identity(label, inner)):
            left[label] = inside
        elif not inside:
            taken[label] = {}
        else:
            for side, part in zip((taken, left), _split(inside, inner, recorded), strict=True):
                side.update({label: part} if part else {})
    return taken, left


def _identity(label: str, path: str) -> list[bytes]:
    """The hashes by which a record names a field, an item of a list with keys, or an item of a set."""
    if label.startswith("k:"):
        return [_hash(f"{path}\0{name}", value) for name, value in msgspec.json.decode(label[2:]).items()]
    return [_hash(path, msgspec.json.decode(label[2:]))] if label.startswith("v:") else [_hash(path)]


def _hashes(value: Any, path: str) -> Iterator[bytes]:
    yield _hash(path)
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _hashes(inner, f"{path}\0{name}")
    for item in value if isinstance(value, list) else ():
        yield from _hashes(item, path)
        named = {f"{path}\0{name}": each for name, each in item.items()} if isinstance(item, dict) else {path: item}
        yield from (_hash(at, each) for at, each in named.items() if not isinstance(each, dict | list))


def _hash(path: str, *value: object) -> bytes:
    return hashlib.blake2s(msgspec.json.encode([path, *value]), digest_size=_HASH_BYTES).digest()
