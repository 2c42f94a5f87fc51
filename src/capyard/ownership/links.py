"""What an object's spec points at, at any API version and for any provider.

Providers publish no list of their references, so these are recognised by their shape and their field's name.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec

from capyard.api import keys, rollout_policy
from capyard.api.addons import ClusterResourceSet, ClusterResourceSetBinding
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.ipam import IPAddressClaim
from capyard.api.kinds import MODELS
from capyard.api.machine import Machine
from capyard.kube.core import ConfigMap, Secret
from capyard.kube.objects import GroupKind, Json, Key, OwnerReference, Resource, dig, group_kind_of

CLUSTER, CORE_GROUP = Cluster.KIND.group_kind, Cluster.KIND.group
SECRET, CONFIG_MAP, MACHINE = Secret.KIND.group_kind, ConfigMap.KIND.group_kind, Machine.KIND.group_kind
OUR_KINDS = {model.KIND.group_kind for model in MODELS}
INFRASTRUCTURE_GROUP = f"infrastructure.{CORE_GROUP}"

# Names under these fields are of objects in the workload cluster, or are still templates.
_NOT_SEARCHED = frozenset(
    {"clusterConfiguration", "initConfiguration", "joinConfiguration", "metadata", "patches", "selector", "variables"}
)
_SECRET_FIELD = re.compile(
    r"(secret(key)?(name|ref|reference)?s?|credentials?(name|ref)|^identityref|^(user|network)data)$"
)
_CONFIG_MAP_FIELD = re.compile(r"configmap(key)?(name|ref|reference)?s?$")
_RELEASED_KINDS = ("MachineDeployment/", "KubeadmControlPlane/")
_DEEPEST = 32
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class Ref(NamedTuple):
    """What identifies an object, whatever its API version and UID."""

    kind: GroupKind
    key: Key

    def __str__(self) -> str:
        return f"{self.kind.kind} {self.key}"


class Link(NamedTuple):
    """A reference from one object's spec to another object."""

    path: tuple[str, ...]
    """From the object's root, without list positions."""
    target: Ref
    """In the holder's namespace unless the reference names another, even where the target turns out to have none."""
    certain: bool
    """False where only a field's name suggests it, so that a target's absence means nothing."""


def is_cluster_api(group: str) -> bool:
    """Whether an API group is one of Cluster API's, or that of capyard's own kinds."""
    return group in (CORE_GROUP, rollout_policy.GROUP) or group.endswith(f".{CORE_GROUP}")


def ref_of(obj: Resource) -> Ref:
    return Ref(obj.group_kind, obj.key)


def ref_of_owner(child: Resource, owner: OwnerReference) -> Ref:
    """The owner's identity. It has the child's namespace, even if the owner's kind is cluster-scoped."""
    return Ref(owner.group_kind, Key(child.namespace, owner.name))


def cluster_secret(cluster: Key, purpose: str) -> Ref:
    return Ref(SECRET, Key(cluster.namespace, keys.named_after(cluster.name, purpose)))


def links_of(holder: Resource, spec: object) -> tuple[Link, ...]:
    """Every reference that can be recognised in an object's spec."""
    if not isinstance(spec, dict):
        return ()
    if holder.group_kind == ClusterResourceSetBinding.KIND.group_kind:
        return tuple(_sets_of(holder, spec.get("bindings")))
    if holder.group_kind == rollout_policy.Release.KIND.group_kind:
        return tuple(dict.fromkeys(_released(holder, spec)))
    found: list[Link] = []
    _search(holder, spec, ("spec",), found)
    if holder.group_kind == CLUSTER:
        found += _class_of(holder, spec.get("topology"))
    return tuple(dict.fromkeys(found))


def _search(holder: Resource, fields: Json, path: tuple[str, ...], found: list[Link]) -> None:
    for name, value in fields.items():
        if name in _NOT_SEARCHED or len(path) > _DEEPEST:
            continue
        for item in value if type(value) is list else (value,):
            if type(item) is dict:
                if "name" in item and (link := _link(holder, (*path, name), item)):
                    found.append(link)
                else:
                    _search(holder, item, (*path, name), found)
            elif type(item) is str and _holds_a_name(name) and (link := _link(holder, (*path, name), {"name": item})):
                found.append(link)


def _link(holder: Resource, path: tuple[str, ...], ref: Json) -> Link | None:
    name, namespace, stated = ref["name"], ref.get("namespace") or holder.namespace, ref.get("kind")
    if not (isinstance(name, str) and isinstance(namespace, str) and _NAME.fullmatch(name)):
        return None
    kind = _stated_kind(holder, stated, ref) if stated and isinstance(stated, str) else _implied_kind(holder, path, ref)
    if kind is None or (namespace and not _NAME.fullmatch(namespace)):
        return None
    certain = (
        holder.group_kind in OUR_KINDS
        or path[-1] == "identityRef"
        or (holder.kind.endswith("Identity") and kind == SECRET)
        or (bool(stated) and is_cluster_api(kind.group) and bool(ref.keys() & {"apiGroup", "apiVersion"}))
        or path[-2:] in (("contentFrom", "secret"), ("passwdFrom", "secret"))
    )
    return Link(path, Ref(kind, Key(namespace, name)), certain)


def _stated_kind(holder: Resource, kind: str, ref: Json) -> GroupKind:
    if "apiVersion" in ref:
        return group_kind_of(str(ref["apiVersion"]), kind)
    unstated = "" if kind in (SECRET.kind, CONFIG_MAP.kind) else holder.group_kind.group
    if kind.endswith("Identity") and is_cluster_api(unstated):
        unstated = INFRASTRUCTURE_GROUP  # A managed control plane, such as EKS's, uses its provider's identities.
    return GroupKind(str(ref.get("apiGroup") or ref.get("group") or unstated), kind)


def _implied_kind(holder: Resource, path: tuple[str, ...], ref: Json) -> GroupKind | None:
    if path[-1] == "claimRef" and holder.group_kind.group == IPAddressClaim.KIND.group:
        return GroupKind(IPAddressClaim.KIND.group, f"{holder.kind}Claim")
    if path[-1] == "identityRef" and ref.get("type") == "ClusterIdentity":
        provider = re.sub(r"(Cluster|Machine|Server)(Template)?$", "", holder.kind)
        return GroupKind(holder.group_kind.group, f"{provider}ClusterIdentity")
    return _kind_of_field(path[-1])


@cache
def _kind_of_field(name: str) -> GroupKind | None:
    return (
        SECRET if _SECRET_FIELD.search(name.lower()) else CONFIG_MAP if _CONFIG_MAP_FIELD.search(name.lower()) else None
    )


@cache
def _holds_a_name(field: str) -> bool:
    """Whether a text field names a Secret or ConfigMap. One like `clientSecret` holds the secret itself."""
    return field.endswith(("Name", "Names", "Ref", "Refs")) and _kind_of_field(field) is not None


def _class_of(cluster: Resource, topology: Any) -> Iterator[Link]:
    name = dig(topology, "classRef", "name") or dig(topology, "class")
    namespace = dig(topology, "classRef", "namespace") or dig(topology, "classNamespace") or cluster.namespace
    if isinstance(name, str) and isinstance(namespace, str):
        path = ("spec", "topology", "classRef" if "classRef" in topology else "class")
        yield Link(path, Ref(ClusterClass.KIND.group_kind, Key(namespace, name)), certain=True)


def _sets_of(binding: Resource, entries: Any) -> Iterator[Link]:
    """The ClusterResourceSets that a binding records. They need not exist any more."""
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(name := dig(entry, "clusterResourceSetName"), str):
            target = Ref(ClusterResourceSet.KIND.group_kind, Key(binding.namespace, name))
            yield Link(("spec", "bindings", "clusterResourceSetName"), target, certain=False)


def _released(release: Resource, spec: Json) -> Iterator[Link]:
    """A Release's policies, and the templates and Secrets that its released values name."""
    for entry in spec.get("policies") or ():
        target = Ref(rollout_policy.RolloutPolicy.KIND.group_kind, Key("", str(dig(entry, "policy"))))
        yield Link(("spec", "policies", "policy"), target, certain=False)
    found: list[Link] = []
    for subject, text in (spec.get("values") or {}).items():
        if subject.startswith(_RELEASED_KINDS):
            with suppress(msgspec.MsgspecError):
                _search(release, msgspec.json.decode(text, type=dict[str, Any]), ("spec", "values"), found)
    yield from found
