"""Checks each object of a backup as it is read, and collects those that could matter to a cluster."""

import re
from datetime import datetime
from typing import Any

import msgspec

from capyard.api.kinds import MODELS
from capyard.errors import BadInput
from capyard.kube import deep_json
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Json, group_kind_of
from capyard.manifests import tool_files
from capyard.manifests.nulls import is_built_in, without_nulls
from capyard.manifests.references import DEFINITION, NAMESPACE
from capyard.messages import first_lines
from capyard.ownership.links import CONFIG_MAP, SECRET, Ref
from capyard.snapshot import limits
from capyard.snapshot.model import Saved, Snapshot, Writer

_NAMESPACED = {SECRET, CONFIG_MAP, *(model.KIND.group_kind for model in MODELS if model.KIND.namespaced)}
_BUILT_IN_KEPT = (SECRET, CONFIG_MAP, NAMESPACE, DEFINITION)
_UNFIT_FOR_A_NAME = re.compile(r"[/%\x00-\x1f\x7f-\x9f]|^\.\.?$")
_OUR_PROVIDERS = ("Local", "SSH", "Sim")
_WARNINGS_SHOWN = 10


class SnapshotBuilder:
    """Builds one Snapshot. Pass each object to `check` or `parse`, and then the result to `keep`.

    `origin` names the backup in messages. `lean` leaves out managed fields.
    """

    def __init__(self, origin: str, *, lean: bool) -> None:
        self.origin = origin
        self.yaml_totals = limits.YamlTotals(origin)
        self._lean = lean
        self._objects: dict[Ref, Saved] = {}
        self._definitions: dict[GroupKind, CustomResourceDefinition] = {}
        self._warnings: dict[str, None] = {}
        self._kept = 0

    def parse(self, data: bytes, place: str) -> Saved | None:
        """Like `check`, for a file that holds one object as JSON."""
        try:
            return self.check(deep_json.decode_file(data), place)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise BadInput(f"{place}: not valid JSON, or truncated.") from None

    def check(self, body: Any, place: str) -> Saved | None:
        """Returns the object, or None if it is a CRD or of no use to a cluster, such as a Pod. Raises BadInput."""
        kind = _kind_of(body, place)
        if is_built_in(kind.group) and kind not in _BUILT_IN_KEPT:
            return None
        subject = f"{place}: {kind.kind} {body['metadata']['name']}"
        metadata = dict(body["metadata"])
        if self._lean:
            metadata.pop("managedFields", None)
        if kind in _NAMESPACED and not metadata.get("namespace"):
            raise BadInput(f"{subject}: metadata.namespace is missing. A backup has it; is this a plain manifest?")
        try:
            raw = _as_stored(body | {"metadata": metadata}, kind)
            if kind == DEFINITION:
                self._define(raw)
                return None
            saved = Saved.of(raw, place)
        except msgspec.ValidationError as error:
            raise BadInput(f"{subject}: {str(error).replace('`$.', '`')}.") from None
        except (UnicodeError, RecursionError):
            raise BadInput(f"{subject}: holds text that is not Unicode, or is nested too deeply.") from None
        self._kept += len(raw)
        if self._kept > limits.KEPT_BYTES:
            raise limits.too_large(self.origin, "the sum of its objects", limits.KEPT_BYTES)
        return saved

    def is_tool_file(self, body: Any, file_name: str, place: str) -> bool:
        """Whether a document of a folder or a tarball is another tool's. If so, a warning says that it is skipped."""
        if tool := tool_files.recognised(file_name, body):
            self.warn(f"{place} is skipped: it is {tool.what}, so the other files are read as they are")
        return tool is not None

    def keep(self, saved: Saved) -> None:
        """Adds an object. Raises BadInput if the backup holds another, different copy of it."""
        earlier = self._objects.setdefault(saved.ref, saved)
        if len(self._objects) > limits.ENTRIES:
            raise limits.too_many(self.origin, "objects")
        if earlier is saved:
            return
        if not _same(earlier, saved):
            raise BadInput(
                f"{saved} is in the backup twice, and the duplicates differ: at {earlier.place} and at {saved.place}. "
                "Remove the one that is out of date."
            )
        self._objects[saved.ref] = max(earlier, saved, key=lambda each: (each.head.api_version, len(each.raw)))

    def warn(self, text: str) -> None:
        self._warnings[text] = None

    def snapshot(self, writer: Writer, taken: datetime | None = None) -> Snapshot:
        return Snapshot(
            self.origin,
            [self._objects[ref] for ref in sorted(self._objects) if ref.kind != NAMESPACE],
            self._definitions,
            taken,
            {ref.key.name: saved for ref, saved in self._objects.items() if ref.kind == NAMESPACE},
            writer=writer,
            remarks=first_lines(list(self._warnings), _WARNINGS_SHOWN, "and {} more like these"),
        )

    def _define(self, raw: bytes) -> None:
        definition = msgspec.json.decode(raw, type=CustomResourceDefinition)
        self._definitions[definition.defines] = definition


def _as_stored(body: Json, kind: GroupKind) -> bytes:
    """The object as JSON, without the nulls that a server would drop."""
    raw = msgspec.json.encode(body)
    if b":null" in raw:
        match body:
            case {"kind": "MachineDeployment" | "MachineSet", "spec": {"selector": None}}:
                body = body | {"spec": body["spec"] | {"selector": {}}}  # Required, but admission fills it in.
        if kind in _NAMESPACED or kind in _BUILT_IN_KEPT or kind.kind.startswith(_OUR_PROVIDERS):
            body = without_nulls(body)
        else:
            # Only its CRD says where a null is a value. The server drops the others when the object is restored.
            body = {name: part for name, part in body.items() if part is not None}
            body |= without_nulls({"metadata": body["metadata"]})
        raw = msgspec.json.encode(body)
    return bytes(memoryview(raw))  # The encoder leaves spare room in its result, which would stay allocated.


def _kind_of(body: Any, place: str) -> GroupKind:
    if tool := tool_files.recognised("", body):
        raise BadInput(f"{place} is {tool.what}, not a backup; {tool.advice}.")
    if not isinstance(body, dict) or not isinstance(metadata := body.get("metadata"), dict):
        raise BadInput(
            f"{place}: not a Kubernetes object, which has apiVersion, kind and metadata. "
            "A dump is what `kubectl get` prints with -o yaml or -o json."
        )
    api_version, kind = body.get("apiVersion"), body.get("kind")
    if not (isinstance(api_version, str) and api_version.isprintable() and api_version):
        raise BadInput(f"{place}: apiVersion is missing, or is not text.")
    for field, value in (
        ("kind", kind),
        ("metadata.name", metadata.get("name")),
        ("metadata.namespace", metadata.get("namespace") or "-"),
    ):
        if not (isinstance(value, str) and value) or _UNFIT_FOR_A_NAME.search(value):
            raise BadInput(f"{place}: {field} is missing, or is not a valid name.")
    return group_kind_of(api_version, str(kind))


def _same(one: Saved, other: Saved) -> bool:
    """Whether two copies are of one object. They may differ in their API version, and in having managed fields."""
    if one.head.api_version != other.head.api_version:
        first, second = ((each.head.metadata.uid, each.head.metadata.resource_version) for each in (one, other))
        return first == second and all(first)

    def content(saved: Saved) -> Json:
        body = saved.body()
        body["metadata"].pop("managedFields", None)
        return body

    return content(one) == content(other)
