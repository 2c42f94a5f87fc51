"""Prepares the simulator's API server for a snapshot's objects."""

import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping

from capyard.api.contract import CONTRACTS
from capyard.commands.plan.initial_state import Objects, owners_of, ref_of
from capyard.fakeapi.store import with_fields
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import GroupKind, Json, to_json
from capyard.ownership.links import CORE_GROUP, Ref
from capyard.simulator.connection import Connection
from capyard.simulator.server import Server

# No provider adds kinds to these, so an unknown one there is a typing mistake.
_CLOSED_GROUPS = ("", CORE_GROUP)


class OfflineClient(Connection):
    """A connection to the simulator, with as much of a Client as `apply.check` uses."""

    config: Config


def define(
    server: Server, definitions: Mapping[GroupKind, CustomResourceDefinition], objects: Iterable[Json]
) -> set[GroupKind]:
    """Installs a CRD with no schema for each kind that the server lacks, and returns those kinds.

    Where the snapshot has no CRD, one is guessed from the objects.
    """
    known = {kind.group_kind for kind in server.served_kinds()}
    versions: dict[GroupKind, dict[str, None]] = {kind: {} for kind in definitions}
    namespaced: dict[GroupKind, bool] = {}
    for obj in objects:
        kind, key = ref_of(obj)
        for each in (kind, GroupKind(kind.group, kind.kind.removesuffix("Template"))):
            versions.setdefault(each, {})[obj["apiVersion"].rpartition("/")[2]] = None
            namespaced.setdefault(each, bool(key.namespace))
    lacking = [kind for kind in versions if kind not in known and kind.group not in _CLOSED_GROUPS]
    for kind in lacking:
        crd = to_json(definitions[kind]) if kind in definitions else guessed(kind, versions[kind], namespaced[kind])
        served = [each["name"] for each in crd["spec"].get("versions", ()) if each.get("served")]
        crd["spec"]["versions"] = [{"name": name, "served": True} for name in dict.fromkeys([*served, *versions[kind]])]
        server.install(with_fields(crd, "metadata", resourceVersion=None, managedFields=None, ownerReferences=None))
    return set(lacking)


def definitions_for(definitions: Mapping[GroupKind, CustomResourceDefinition], objects: Iterable[Json]) -> list[Json]:
    """An established CRD for each kind of template among the objects, and for what is made from it."""
    found: dict[GroupKind, Json] = {}
    for obj in (each for each in objects if each["kind"].endswith("Template")):
        (group, name), version = ref_of(obj).kind, obj["apiVersion"].rpartition("/")[2]
        for kind in {GroupKind(group, name), GroupKind(group, name.removesuffix("Template"))} - found.keys():
            guess = guessed(kind, [version], namespaced=True)
            guess["spec"]["versions"] = [{"name": version, "served": True}]
            crd = to_json(definitions[kind]) if kind in definitions else guess
            found[kind] = crd | {"status": {"conditions": [{"type": "Established", "status": "True"}]}}
    return list(found.values())


def guessed(kind: GroupKind, versions: Collection[str], namespaced: bool, plural: str = "") -> Json:
    """A CRD with no schema."""
    plural = plural or f"{kind.kind.lower()}s"
    return {
        "apiVersion": CustomResourceDefinition.KIND.api_version,
        "kind": CustomResourceDefinition.KIND.kind,
        "metadata": {
            "name": f"{plural}.{kind.group}",
            "labels": {f"cluster.x-k8s.io/{CONTRACTS[0]}": "_".join(versions)},
        },
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.kind, "plural": plural},
            "scope": "Namespaced" if namespaced else "Cluster",
            "versions": [{"name": name, "served": True} for name in versions],
        },
    }


def linked(objects: Objects) -> Iterator[tuple[Ref, Json]]:
    """Gives each object a UID, and drops absent owners, for which the garbage collector would delete it."""

    def uid(ref: Ref) -> str:
        return str(objects[ref]["metadata"].get("uid") or uuid.uuid5(uuid.NAMESPACE_URL, repr(ref)))

    for ref, obj in objects.items():
        owners = [
            owner | {"uid": uid(target), "apiVersion": objects[target]["apiVersion"]}
            for target, owner in owners_of(obj)
            if target in objects
        ]
        yield ref, with_fields(obj, "metadata", uid=uid(ref), ownerReferences=owners or None, resourceVersion=None)
