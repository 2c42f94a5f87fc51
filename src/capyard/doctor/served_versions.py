"""Which API versions an owner reference may name: by the CRDs, or without them by the versions in use."""

from capyard.api.conversion import old_kind
from capyard.api.conversion.served import CURRENT, OLD, old_version
from capyard.doctor.findings import Code
from capyard.kube.objects import GroupKind, OwnerReference
from capyard.ownership.links import OUR_KINDS
from capyard.snapshot.model import Snapshot


class ServedVersions:
    def __init__(self, snapshot: Snapshot) -> None:
        self._versions = {
            kind: [each for each in crd.spec.versions if each.served] for kind, crd in snapshot.definitions.items()
        }
        heads = (saved.head for saved in snapshot.objects)
        self._in_use = {head.api_version.rpartition("/")[2] for head in heads if head.group_kind in OUR_KINDS}
        owners = (ref for saved in snapshot.objects for ref in saved.head.metadata.owner_references)
        if any(ref.api_version.endswith(CURRENT) and ref.group_kind in OUR_KINDS for ref in owners):
            self._in_use.add(CURRENT)

    def preferred(self, kind: GroupKind) -> str:
        """The API version that will last longest. Empty if that is not known."""
        if versions := self._versions.get(kind):
            is_ours = kind in OUR_KINDS and CURRENT in self._in_use
            best = max(versions, key=lambda each: (is_ours and each.name == CURRENT, each.storage))
            return f"{kind.group}/{best.name}"
        return f"{kind.group}/{CURRENT}" if kind in OUR_KINDS and CURRENT in self._in_use else ""

    def is_current(self, kind: GroupKind) -> bool:
        return self.preferred(kind).endswith(CURRENT)

    def fault(self, ref: OwnerReference) -> Code | None:
        """What is wrong with the version that a reference names, if anything is."""
        kind, name = ref.group_kind, ref.api_version.rpartition("/")[2]
        preferred = self.preferred(kind)
        if preferred == ref.api_version:
            return None
        is_old = old_kind({"apiVersion": ref.api_version, "kind": ref.kind}) is not None
        if kind in self._versions:
            if not (found := [each for each in self._versions[kind] if each.name == name]):
                return Code.OWNER_UNSERVED
            return Code.OWNER_RETIRING if (is_old or found[0].deprecated) and not found[0].storage else None
        if kind not in OUR_KINDS:
            return None
        # Every release that serves v1beta2 began by serving v1beta1 too, and older ones may have served anything old.
        if name not in (old_version(kind.kind), *self._in_use) and (not is_old or self._in_use & {OLD, CURRENT}):
            return Code.OWNER_UNSERVED
        return Code.OWNER_RETIRING if preferred else None
