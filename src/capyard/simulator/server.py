"""The state of the in-memory API server: its kinds, objects, watches and webhooks. Requests go through `connection`."""

import random
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from capyard.fakeapi import kinds, refusals
from capyard.fakeapi.rest import IMMORTAL_NAMESPACES, defaulted, first_status
from capyard.fakeapi.store import Store, key_of, timestamp, with_fields
from capyard.kube.admission import Handler
from capyard.kube.api import NotFound
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Json, Key, Kind, dig, group_of
from capyard.simulator import clock
from capyard.simulator.watches import Watches
from capyard.simulator.webhooks import Webhooks


class Change(NamedTuple):
    """One write that took effect. `old` is None in a creation, and `new` once the object is gone."""

    user: str
    verb: str
    kind: Kind
    old: Json | None
    new: Json | None


class Served(NamedTuple):
    """How one kind is served."""

    has_status: bool = False
    schema: Json | None = None
    """None for a built-in kind."""
    scale: Json | None = None


class Server:
    """One management cluster's API server. Create it on the virtual loop, unless it is given another clock."""

    def __init__(self, rng: random.Random, now: Callable[[], datetime] = clock.now) -> None:
        self._now = now
        self.store = Store(f"{rng.getrandbits(64):x}", self._now())
        self.watches = Watches(self.store)
        self.webhooks = Webhooks()
        self.definitions: dict[str, CustomResourceDefinition] = {}
        self.observers: list[Callable[[Change], None]] = []
        """Called after each write, before anything else happens."""
        self._served = {each.kind: Served(each.has_status) for each in kinds.BUILT_IN}
        self._versions = {kind.group_kind: [kind] for kind in self._served}
        for name in IMMORTAL_NAMESPACES:
            self._load_namespace(name)

    def install(self, crd: Json) -> None:
        """Serves a CRD's kinds at once.

        The stored CRD leaves out the schemas, which are large and which no client reads.
        """
        versions = [{name: part for name, part in each.items() if name != "schema"} for each in crd["spec"]["versions"]]
        crd = crd | {"status": first_status(kinds.CRD, crd)}
        self._define(crd)
        self.load(with_fields(crd, "spec", versions=versions))

    def load(self, obj: Json) -> None:
        """Stores an object as it is, with its UID and status, and makes its namespace. No watch or observer is told."""
        kind, key = self.discover(obj["apiVersion"], obj["kind"]), key_of(obj)
        if key.namespace and not self.store.get(kinds.NAMESPACE, Key("", key.namespace)):
            self._load_namespace(key.namespace)
        given = {name: value for name, value in obj["metadata"].items() if value is not None}
        metadata = {
            "uid": str(self.store.unique()),
            "creationTimestamp": timestamp(self._now()),
            "resourceVersion": str(self.store.version + 1),
            **({"generation": 1} if self._served[kind].schema is not None else {}),
            **given,
        }
        version = max(self.store.version + 1, int(metadata["resourceVersion"]))
        self.store.load(version, [(kinds.resource_of(kind), key, obj | {"metadata": metadata})])

    def admit(self, configurations: Callable[[], Iterable[Json]], handlers: Mapping[str, Handler]) -> None:
        """From now on, calls these webhooks and no others. They are registered anew when a CRD has changed."""
        self.webhooks = Webhooks(configurations, handlers)

    def objects(self, group: str, kind: str) -> list[Json]:
        """Returns the stored objects of a kind. The caller must not change them."""
        versions = self._versions.get(GroupKind(group, kind))
        return self.store.all(versions[0]) if versions else []

    def everything(self) -> list[Json]:
        return [obj for objects in self.store.resources().values() for obj in objects.values()]

    def served_kinds(self) -> list[Kind]:
        return list(self._served)

    def discover(self, api_version: str, kind: str) -> Kind:
        for served in self._versions.get(GroupKind(group_of(api_version), kind), ()):
            if served.api_version == api_version:
                return served
        raise NotFound(404, "NotFound", f"the server does not serve {kind} at {api_version}")

    def kind_of(self, obj: Json) -> Kind:
        """Returns the kind through which to address a stored object, even if its own version is no longer served."""
        versions = self._versions[GroupKind(group_of(obj["apiVersion"]), obj["kind"])]
        return next((kind for kind in versions if kind.api_version == obj["apiVersion"]), versions[0])

    def served(self, kind: Kind) -> Served:
        if (served := self._served.get(kind)) is None:
            raise refusals.no_such_path()
        return served

    def commit(self, user: str, verb: str, kind: Kind, key: Key, obj: Json | None) -> Json | None:
        """Stores an object, or removes it if `obj` is None, without any check. Then tells the watches and observers."""
        self.store.now = self._now()
        if obj is None:
            self.store.remove(kinds.resource_of(kind), key)
        else:
            obj = self.store.put(kind, obj)
            if kind == kinds.CRD:
                self._define(obj)
        changes = self.store.take_changes()
        self.watches.publish(changes)
        for change in changes:
            reported = Change(user, verb, kind, change.old, change.new)
            for observer in self.observers:
                observer(reported)
        return obj

    def _define(self, crd: Json) -> None:
        self.definitions[crd["metadata"]["name"]] = msgspec.convert(crd, CustomResourceDefinition)
        self.webhooks.register_again()
        versions = {each["name"]: each for each in crd["spec"]["versions"]}
        defined = {each.kind: each.has_status for each in kinds.defined_by(crd)}
        group_kind = GroupKind(crd["spec"]["group"], crd["spec"]["names"]["kind"])
        before = {kind: self._served.pop(kind) for kind in self._versions.get(group_kind, ())}
        self._versions[group_kind] = list(defined)
        for kind, has_status in defined.items():
            version = versions[kind.version]
            schema = dig(version, "schema", "openAPIV3Schema") or (before[kind].schema if kind in before else None)
            self._served[kind] = Served(has_status, schema or {}, dig(version, "subresources", "scale"))

    def _load_namespace(self, name: str) -> None:
        obj = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        self.load(defaulted(kinds.NAMESPACE, obj) | {"status": first_status(kinds.NAMESPACE, obj)})
