"""What `doctor`, `backup`, `restore`, `move` and `plan` work on, wherever it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Literal, Self

import msgspec

from capyard.api.inventory import ProviderVersion
from capyard.kube import deep_json
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Json, Model, Resource
from capyard.ownership.links import Link, Ref, links_of, ref_of
from capyard.snapshot import extensions

Writer = Literal["server", "capyard", "velero", "clusterctl", "kubectl"]


class _WithSpec(Model):
    spec: Any = None


_decode_head = partial(deep_json.decode, model=Resource)
_decode_spec = partial(deep_json.decode, model=_WithSpec)


@dataclass(frozen=True)
class Saved:
    """One complete object, at the API version in which it was found. It is kept as JSON, to save memory."""

    head: Resource
    """Its type and metadata."""
    raw: bytes = field(repr=False)
    place: str = ""
    """The file or archive member that held it, for messages."""

    @classmethod
    def of(cls, obj: bytes | Json, place: str = "") -> Self:
        raw = obj if isinstance(obj, bytes) else msgspec.json.encode(obj)
        return cls(_decode_head(raw), raw, place)

    def __str__(self) -> str:
        return str(self.head)

    def body(self) -> Json:
        """A new copy of the object, which the caller may change."""
        return deep_json.decode(self.raw)  # type: ignore[no-any-return]

    def spec(self) -> Any:
        return _decode_spec(self.raw).spec

    @cached_property
    def ref(self) -> Ref:
        return ref_of(self.head)

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """The references in its spec, and those to and from runtime extensions."""
        if not self.ref.kind.group:
            return ()
        spec = self.spec()
        return (*links_of(self.head, spec), *dict.fromkeys(extensions.links_of(self.head, spec)))


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The objects of a server or a backup at one moment."""

    origin: str
    """The server or the backup, as a message should name it."""
    objects: Sequence[Saved]
    """Neither Namespaces nor CRDs are among them."""
    definitions: Mapping[GroupKind, CustomResourceDefinition]
    """Without their schemas. Some backups hold none."""
    taken: datetime | None = None
    namespaces: Mapping[str, Saved] = field(default_factory=dict)
    """Some backups hold none."""
    unread: frozenset[Ref] = frozenset()
    """Referred to, and perhaps there, but the server would not let this user read them."""
    writer: Writer = "server"
    """clusterctl pauses every Cluster that it saves, so there a pause is not the operator's."""
    remarks: Sequence[str] = ()
    """Oddities of the backup that the user should hear of, as warnings."""
    providers: Sequence[ProviderVersion] = ()
    """Those that had been added to the server. Only a server and capyard's own backups tell."""
