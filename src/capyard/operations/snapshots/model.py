"""What `doctor`, `backup`, `restore`, `move` and `plan` work on, wherever it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Json, Resource


@dataclass(frozen=True, slots=True)
class Saved:
    """One object, whole, at the API version in which it was found. Bytes take a third of the room that dicts do."""

    head: Resource
    """Its type and metadata."""
    raw: bytes
    place: str = ""
    """The file or archive member that held it, for messages."""

    def body(self) -> Json:
        return msgspec.json.decode(self.raw)  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class Snapshot:
    origin: str
    """The server or the backup, as a message should name it."""
    objects: Sequence[Saved]
    definitions: Mapping[GroupKind, CustomResourceDefinition]
    """Without their schemas. Some backups hold none."""
    taken: datetime | None = None
