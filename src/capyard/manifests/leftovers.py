"""What a server-side apply would leave in an object, although the manifest replaces it.

The server merges a manifest with whatever other field managers own. That is right beside a controller. It is wrong
where the other manager only wrote an earlier version of the same manifest, as `kubectl apply`, Helm, Flux or a restore
did: a list keyed by name and value would get `audit-log-maxage` twice. These are leftovers:

- In a list that the manifest states, an item with the name of a stated item, whoever owns it.
- In such a list, any other item that only an earlier manifest set.
- A field that capyard applied before and the manifest no longer has, if its only other owner is such an earlier write.
- A Machine setting that the last client-side `kubectl apply` stated, and a complete manifest no longer has.
- A field that only the `previous` manifest has, where that is known.

What a controller, the autoscaler, `kubectl edit` or an unknown manager has set is never a leftover otherwise.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from capyard.api.bootstrap import KubeadmConfigTemplate
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.conversion import GROUPS, to_current
from capyard.api.deployment import MachineDeployment
from capyard.kube.objects import Json, Resource, dig, group_kind_of, group_of
from capyard.kube.patches import diff
from capyard.manifests import removed_fields
from capyard.manifests.reading import LAST_APPLIED

MANAGER = "capyard-apply"
"""The field manager of `capyard apply`."""

_MANIFEST_TOOLS = re.compile(
    r"kubectl(-client-side-apply|-last-applied|-create|-replace)?|helm(-controller)?|kustomize-controller|argocd-.*"
)
# These wrote complete objects, so they own what controllers had set, as well as what manifests had.
_RESTORERS = re.compile(r"capyard-restore.*|clusterctl|velero.*|before-first-apply")
_MACHINE_SETTINGS: dict[type[Resource], Sequence[str]] = {
    KubeadmControlPlane: ("machineTemplate", "kubeadmConfigSpec"),
    MachineDeployment: ("template",),
    KubeadmConfigTemplate: ("template",),
}
_SCALE: Json = {"f:spec": {"f:replicas": {}}}
_UNSTATED: Any = object()


def are_in(obj: Json, live: Json, manifest: Json, previous: Json | None = None) -> bool:
    """Whether `obj`, which is the live object or the result of an apply to it, has any leftovers."""
    merge = _Merge(manifest)
    merge.value(obj, manifest, _Owners.of(live, manifest))
    return merge.found_leftovers or removed_fields.without(obj, previous, manifest) != obj


def patch(live: Json, manifest: Json, previous: Json | None = None) -> Json:
    """The merge patch that sets all that the manifest states, and removes the leftovers."""
    merged = _Merge(manifest).value(live, manifest, _Owners.of(live, manifest))
    return diff(live, removed_fields.without(merged, previous, manifest))


@dataclass(frozen=True, slots=True)
class _Owners:
    """Who owns one field. Each owner is given by its part of `managedFields`, in the `fieldsV1` format."""

    ours: list[Json]
    """Earlier manifests whose fields go when this manifest leaves them out."""
    replaced: list[Json]
    """Tools that wrote an earlier manifest with a plain create or update."""
    doubtful: list[Json]
    """Restores, and tools that apply on the server and may still do so. They keep all but items that users write."""
    others: list[Json]

    @classmethod
    def of(cls, live: Json, manifest: Json) -> Self:
        owners = cls([_last_applied_settings(live, manifest)], [], [], [])
        for entry in live["metadata"].get("managedFields") or ():
            manager, fields = entry.get("manager", ""), entry.get("fieldsV1") or {}
            is_tool = _MANIFEST_TOOLS.fullmatch(manager) and not entry.get("subresource")
            if manager == MANAGER:
                owners.ours.append(fields)
            elif _RESTORERS.fullmatch(manager) or (is_tool and entry.get("operation") == "Apply"):
                owners.doubtful.append(fields)
            elif is_tool:
                owners.replaced.append(fields)
                if dig(fields, "f:spec", "f:replicas") is not None:
                    owners.others.append(_SCALE)  # Leaving the count out hands it to the autoscaler, as it is.
            else:
                owners.others.append(fields)
        return owners

    @property
    def everyone(self) -> list[Json]:
        return [*self.ours, *self.replaced, *self.doubtful, *self.others]

    def of_field(self, name: str) -> Self:
        return self._narrowed(lambda fields: [fields[f"f:{name}"]] if f"f:{name}" in fields else [])

    def of_item(self, item: Any) -> Self:
        return self._narrowed(lambda fields: [inner for label, inner in fields.items() if _labels(label, item)])

    def _narrowed(self, parts: Callable[[Json], list[Json]]) -> Self:
        groups = (self.ours, self.replaced, self.doubtful, self.others)
        return type(self)(*([part for fields in group for part in parts(fields)] for group in groups))


class _Merge:
    """Puts a manifest over an object, and notes whether it dropped a leftover."""

    def __init__(self, manifest: Json) -> None:
        self.found_leftovers = False
        # No controller adds items to the lists in the specs of Cluster API's own kinds. Providers' controllers do.
        self._users_write_all_items = group_of(manifest["apiVersion"]) in GROUPS

    def value(self, present: Any, stated: Any, owners: _Owners, field: str = "") -> Any:
        if isinstance(present, dict) and isinstance(stated, dict):
            return self._mapping(present, stated, owners)
        if isinstance(present, list) and isinstance(stated, list):
            if field in ("finalizers", "ownerReferences"):
                return present  # The apply that follows adds the manifest's.
            return self._list(present, stated, owners)
        return stated

    def _mapping(self, present: Json, stated: Json, owners: _Owners) -> Json:
        merged = dict(stated)
        for name, part in present.items():
            if name in stated:
                merged[name] = self.value(part, stated[name], owners.of_field(name), name)
            elif (kept := self._unstated(part, owners.of_field(name), name)) is not _UNSTATED:
                merged[name] = kept
        return merged

    def _unstated(self, present: Any, owners: _Owners, field: str) -> Any:
        """What stays of a field that the manifest leaves out."""
        if not owners.ours:
            return present
        has_parts = isinstance(present, dict) or (isinstance(present, list) and not owners.doubtful)
        if present and has_parts and any(owners.everyone):
            return self.value(present, type(present)(), owners, field) or _UNSTATED
        if owners.others or owners.doubtful:
            return present
        self.found_leftovers = True
        return _UNSTATED

    def _list(self, present: list[Any], stated: list[Any], owners: _Owners) -> list[Any]:
        if present == stated:
            return stated
        labels = {label for fields in owners.everyone for label in fields if label != "."}
        names = [name for item in stated if (name := dig(item, "name"))]
        if not labels:
            # Either an apply replaces this list anyway, or nobody is on record as its items' owner.
            extra = [item for item in present if item not in stated and not any(_covers(item, x) for x in stated)]
            self.found_leftovers |= any(self._users_write_all_items or dig(item, "name") in names for item in extra)
            return stated
        key_fields = {name for label in labels if label.startswith("k:") for name in msgspec.json.decode(label[2:])}
        merged, rest = [], list(present)
        for item in stated:
            same = next((each for each in rest if _has_same_key(each, item, key_fields)), _UNSTATED)
            if same is not _UNSTATED:
                rest.remove(same)
            merged.append(self.value(same, item, owners.of_item(same)))
        kept = [item for item in rest if dig(item, "name") not in names and self._stays(owners.of_item(item))]
        self.found_leftovers |= kept != rest
        return _in_places(present, merged, kept)

    def _stays(self, owners: _Owners) -> bool:
        if owners.others:
            return True
        may_be_a_controllers = owners.doubtful or not owners.everyone
        return bool(may_be_a_controllers) and not self._users_write_all_items


def _in_places(present: list[Any], stated: list[Any], kept: list[Any]) -> list[Any]:
    """Puts each kept item at its present index among the stated ones, since a new order counts as a change."""
    merged = list(stated)
    for item in kept:
        merged.insert(present.index(item), item)
    return merged


def _labels(label: str, item: Any) -> bool:
    """Whether a `fieldsV1` label stands for this list item."""
    if label.startswith("k:"):
        return _covers(item, msgspec.json.decode(label[2:]))
    if label.startswith("v:"):
        return bool(msgspec.json.decode(label[2:]) == item)
    return label == f"f:{dig(item, 'name')}"  # In v1beta1, a list of arguments is a mapping.


def _has_same_key(present: Any, stated: Any, key_fields: set[str]) -> bool:
    if not (isinstance(stated, dict) and key_fields & stated.keys()):
        return _covers(present, stated)
    # A manifest may leave out a part of the key that has a default, such as a port's protocol.
    return all(dig(present, name) == stated[name] for name in key_fields & stated.keys())


def _covers(item: Any, part: Any) -> bool:
    """Whether an item has all of `part`. The server may have added defaults."""
    if isinstance(item, dict) and isinstance(part, dict):
        return all(name in item and _covers(item[name], value) for name, value in part.items())
    if isinstance(item, list) and isinstance(part, list):
        return len(item) == len(part) and all(map(_covers, item, part))
    return bool(item == part)


def _last_applied_settings(live: Json, manifest: Json) -> Json:
    """The Machine settings that `kubectl apply` would remove if they were left out, in the `fieldsV1` format."""
    kind = group_kind_of(manifest["apiVersion"], manifest["kind"])
    model = next((model for model in _MACHINE_SETTINGS if model.KIND.group_kind == kind), None)
    if model is None:
        return {}
    try:
        msgspec.convert(manifest, model)  # A manifest of a few fields is not meant to replace the rest.
        last = msgspec.json.decode(dig(live, "metadata", "annotations", LAST_APPLIED) or "", type=Json)
    except msgspec.DecodeError:
        return {}
    if dig(last, "metadata", "uid"):
        return {}  # An export states what controllers had set, too.
    spec = dig(to_current(last).obj, "spec")
    settings = {name: part for name in _MACHINE_SETTINGS[model] if (part := dig(spec, name))}
    return _field_set({"spec": settings}) if settings else {}


def _field_set(value: Any) -> Json:
    return {f"f:{name}": _field_set(part) for name, part in value.items()} if isinstance(value, dict) else {}
