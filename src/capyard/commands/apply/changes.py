"""What `apply` has found out about each manifest before it writes any."""

from dataclasses import dataclass, field, replace
from typing import Literal

from capyard.api import keys
from capyard.kube.objects import Json, Kind
from capyard.kube.patches import merge_patch
from capyard.manifests.reading import Manifest, Problem
from capyard.ownership.links import Ref

Outcome = Literal["created", "configured", "unchanged"]


@dataclass(slots=True)
class Change:
    """One manifest, and what applying it would do."""

    manifest: Manifest
    kind: Kind
    outcome: Outcome = "created"
    needs_write: bool = True
    deferred: bool = False
    """Its kind is defined or changed by a CRD of the same input, so the server can judge it only after that."""
    live: Json | None = None
    result: Json | None = None
    """What the server would store, where it could say."""
    replaces_leftovers: bool = False
    """The apply alone would keep what the manifest replaces, so a patch must go before it."""
    previous: Json | None = None
    """The manifest that this one replaces, whose other fields go. Only `plan --base` has one."""
    applied_with: str = ""
    """The Clusters of the same input that an edit of their class would break, did they not change too."""

    @property
    def ref(self) -> Ref:
        return Ref(self.kind.group_kind, self.manifest.key)

    def marked(self, partners: str) -> "Change":
        """The change with the annotation that names the objects which are applied with it."""
        body = merge_patch(self.manifest.body, {"metadata": {"annotations": {keys.APPLIED_WITH: partners}}})
        return replace(self, manifest=Manifest(body, self.manifest.document), applied_with="")


@dataclass(frozen=True, slots=True)
class Checked:
    """An input that has passed every check, and can be written."""

    changes: list[Change]
    warnings: list[Problem]
    dropped: list[Change] = field(default_factory=list)
    """The manifests of the base that the input no longer has."""
