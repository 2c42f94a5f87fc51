"""Converts manifests and backups from any version since v1alpha3 to v1beta2. No API server has checked them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from capyard.api import keys
from capyard.api.conversion import remarks, saved_data, served, v1alpha, v1beta1
from capyard.api.conversion.rules import Remark, Table, objects_in
from capyard.api.conversion.schemas import old_schema
from capyard.api.kinds import MODELS
from capyard.api.pool import MachinePool
from capyard.kube.objects import FieldPath, GroupKind, Json, Kind, dig, to_json

_KINDS = {model.KIND.group_kind: model.KIND for model in MODELS}
_KINDS[GroupKind(v1alpha.OLD_POOL_GROUP, MachinePool.KIND.kind)] = MachinePool.KIND
GROUPS = frozenset(kind.group for kind in _KINDS)
_IPAM_ALPHA = "ipam.cluster.x-k8s.io/v1alpha1"
_POOL_FINALIZERS = {f"machinepool.{v1alpha.OLD_POOL_GROUP}": f"machinepool.{MachinePool.KIND.group}"}
_NO_RULES = Table()


@dataclass(frozen=True, slots=True)
class Converted:
    """An object at the current version, and what the user should know about its conversion."""

    obj: Json
    dropped: tuple[Remark, ...] = ()
    """Fields of the old version that v1beta2 has no place for."""
    unknown: tuple[Remark, ...] = ()
    """Fields that the old version never had. They are left out too."""
    invalid: tuple[Remark, ...] = ()
    """Values that the old version would have refused. They are kept as they are, or left out."""


def old_kind(obj: object) -> Kind | None:
    """The current kind of an object, or an owner reference, that is written in an older version of it."""
    api_version = str(dig(obj, "apiVersion"))
    group, _, version = api_version.rpartition("/")
    kind = str(dig(obj, "kind"))
    is_old = version == served.old_version(kind) or version in v1alpha.TABLES or api_version == _IPAM_ALPHA
    return _KINDS.get(GroupKind(group, kind)) if is_old else None


def to_current(obj: Json) -> Converted:
    """Converts a copy of an old Cluster API object, and never raises. Any other object is returned unchanged."""
    if not (kind := old_kind(obj)):
        return Converted(obj)
    alpha, table, schema = _alpha_rules(obj), v1beta1.TABLES[kind.kind], old_schema(kind.kind)
    namespace, old = str(dig(obj, "metadata", "namespace") or ""), to_json(obj)
    dropped = [*remarks.losses(old, alpha, namespace), *_unusable_saved_data(obj, kind)]
    alpha.up(old)

    def as_given(found: Iterable[Remark]) -> tuple[Remark, ...]:
        return tuple({alpha.old_path(path): Remark(alpha.old_path(path), text) for path, text in found}.values())

    dropped += as_given(remarks.losses(old, table, namespace))
    unknown = as_given(remarks.unknown_fields(old, schema))
    invalid = as_given([*remarks.wrong_types(old, schema), *remarks.faults(old, table)])
    for path, _ in list(remarks.unknown_fields(old, schema)):
        _remove(old, path)
    current = served.up(old | {"apiVersion": kind.api_version})
    _complete(current, obj["apiVersion"])
    return Converted(_in_order_of(obj, current), tuple(dropped), unknown, invalid)


def path_as_given(obj: Json, path: FieldPath) -> FieldPath:
    """Where an object of any version has the field that is at this path once it is converted."""
    kind = old_kind(obj)
    return _alpha_rules(obj).old_path(v1beta1.TABLES[kind.kind].old_path(path)) if kind else path


def _alpha_rules(obj: Json) -> Table:
    return v1alpha.TABLES.get(obj["apiVersion"].rpartition("/")[2], {}).get(obj["kind"], _NO_RULES)


def _unusable_saved_data(obj: Json, kind: Kind) -> Iterable[Remark]:
    saved = saved_data.take({"metadata": to_json(obj.get("metadata"))})
    if saved is not None and saved.get("apiVersion") != kind.api_version:
        yield Remark(("metadata", "annotations", saved_data.ANNOTATION), "dropped; it holds no v1beta2 object")


def _remove(obj: Any, path: FieldPath) -> None:
    for step in path[:-1]:
        obj = obj[step]
    del obj[path[-1]]


def _complete(obj: Json, given_version: str) -> None:
    """Does what the old controllers and webhooks would have done in time, and a conversion webhook may not."""
    metadata, spec = obj["metadata"], obj.get("spec")
    for _, owner in objects_in(dig(metadata, "ownerReferences")):
        if kind := old_kind(owner):
            owner["apiVersion"] = kind.api_version
    if isinstance(finalizers := dig(metadata, "finalizers"), list):
        metadata["finalizers"] = [_POOL_FINALIZERS.get(str(each), each) for each in finalizers]
    if obj["kind"] == "ClusterResourceSetBinding" and type(obj.setdefault("spec", {})) is dict:
        obj["spec"].setdefault("clusterName", dig(metadata, "name"))
    is_alpha_claim = (given_version, obj["kind"]) == (_IPAM_ALPHA, "IPAddressClaim")
    if is_alpha_claim and type(spec) is dict and (cluster := dig(metadata, "labels", keys.CLUSTER_NAME)):
        spec["clusterName"] = cluster
    workers = dig(spec, "workers") or dig(spec, "topology", "workers")
    for part in (spec, dig(spec, "template", "spec"), *dict(objects_in(dig(workers, "machineDeployments"))).values()):
        if type(strategy := dig(part, "rollout", "strategy")) is dict:
            strategy.setdefault("type", "RollingUpdate")


def _in_order_of(given: Any, value: Any) -> Any:
    """Fields that stayed keep their order, so that the result can be compared with the file that it came from."""
    if type(given) is type(value) is dict:
        first = {"apiGroup": None} if "apiVersion" in given else {}
        return {name: _in_order_of(given.get(name), value[name]) for name in first | given | value if name in value}
    if type(given) is type(value) is list and len(given) == len(value):
        return list(map(_in_order_of, given, value))
    return value
