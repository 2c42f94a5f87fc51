"""What an API server does between a request and its store: preconditions, finalizers, subresources and eviction.

`Rest` serves Sim's workload clusters. The simulator's management cluster also has schemas and webhooks, so it has its
own request handling, and shares the functions below `Rest`.
"""

import base64
from datetime import timedelta
from typing import Any

from capyard.fakeapi import budgets, kinds, pods, refusals
from capyard.fakeapi.fields import apply_patch
from capyard.fakeapi.kinds import Served, resource_of
from capyard.fakeapi.patches import PATCHERS
from capyard.fakeapi.shapes import checked
from capyard.fakeapi.store import Store, key_of, timestamp, with_fields
from capyard.kube.api import ApiError, PatchType
from capyard.kube.objects import Json, Key, Kind, dig
from capyard.kube.patches import merge_patch

SERVER_FIELDS = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation")
_STALE = "the object has been modified; please apply your changes to the latest version and try again"
_BUILT_IN = {served.kind: served for served in kinds.BUILT_IN}
IMMORTAL_NAMESPACES = ("default", "kube-system", "kube-public")


class Rest:
    """The verbs of the API on one store.

    Every method raises ApiError to refuse. With `dry_run`, each answers as usual and stores nothing.
    """

    def __init__(self, store: Store, *, dry_run: bool = False) -> None:
        self._store = store
        self._dry_run = dry_run

    def served(self) -> list[Served]:
        return kinds.BUILT_IN + [served for crd in self._store.all(kinds.CRD) for served in kinds.defined_by(crd)]

    def get(self, kind: Kind, key: Key) -> Json:
        if (obj := self._store.get(kind, key)) is None:
            raise refusals.not_found(kind, key.name)
        return obj

    def create(self, kind: Kind, namespace: str, body: object) -> Json:
        obj = checked(kind, body)
        metadata = obj["metadata"]
        name = metadata.get("name") or self._store.generated_name(metadata["generateName"])
        obj = self._placed(kind, Key(namespace, name), with_fields(obj, "metadata", name=name))
        if kind.namespaced and "deletionTimestamp" in self.get(kinds.NAMESPACE, Key("", namespace))["metadata"]:
            raise refusals.forbidden(kind, name, f"namespace {namespace} is being terminated")
        if metadata.get("resourceVersion"):
            raise refusals.bad_request("resourceVersion should not be set on objects to be created")
        if self._store.get(kind, key_of(obj)):
            raise refusals.already_exists(kind, name)
        obj = with_fields(obj, "metadata", **dict.fromkeys(SERVER_FIELDS))
        if self._has_status(kind) and kind != kinds.NODE:
            obj["status"] = first_status(kind, obj)
        if "spec" in obj and kind.group:
            obj = with_fields(obj, "metadata", generation=1)
        return self._put(kind, obj)

    def update(self, kind: Kind, key: Key, body: object, *, status: bool = False) -> Json:
        old, obj = self.get(kind, key), self._placed(kind, key, checked(kind, body))
        check_preconditions(kind, old, obj["metadata"])
        if status:
            obj = old | {"status": obj.get("status", {})}
        elif self._has_status(kind):
            obj["status"] = old.get("status", {})
        refuse_forbidden_changes(kind, old, obj)
        kept = {name: old["metadata"].get(name) for name in (*SERVER_FIELDS, "resourceVersion")}
        if kept["generation"] and obj.get("spec") != old.get("spec"):
            kept["generation"] += 1
        obj = self._put(kind, with_fields(obj, "metadata", **kept))
        self._remove_if_released(kind, obj)
        return obj

    def patch(
        self, kind: Kind, key: Key, patch: Any, how: PatchType, *, status: bool = False, manager: str = ""
    ) -> Json:
        if how == "apply" and not manager:
            raise refusals.bad_request("fieldManager is required for apply requests")
        old = self._store.get(kind, key) if how == "apply" and not status else self.get(kind, key)
        try:
            if how == "apply":
                obj = apply_patch(old or {}, with_fields(patch, "metadata", name=key.name), manager)
            else:
                obj = PATCHERS[how](old, patch)
        except (ValueError, TypeError, AttributeError) as error:
            raise refusals.invalid(kind, key.name, "patch", str(error)) from None
        return self.update(kind, key, obj, status=status) if old else self.create(kind, key.namespace, obj)

    def delete(self, kind: Kind, key: Key, options: Json) -> Json:
        """Deletes the object, and returns it as it last was.

        It stays while it has finalizers, and a Pod stays until its kubelet has stopped it.
        """
        obj = self.get(kind, key)
        check_preconditions(kind, obj, options.get("preconditions") or {})
        refuse_forbidden_deletion(kind, key)
        grace = _grace_period(kind, obj, options)
        if grace or obj["metadata"].get("finalizers") or kind == kinds.NAMESPACE:
            if grace < obj["metadata"].get("deletionGracePeriodSeconds", grace + 1):
                deadline = timestamp(self._store.now + timedelta(seconds=grace))
                obj = with_fields(obj, "metadata", deletionTimestamp=deadline, deletionGracePeriodSeconds=grace)
            if kind == kinds.NAMESPACE:
                obj = with_fields(obj, "status", phase="Terminating")
            return self._put(kind, obj)
        if not self._dry_run:
            self._store.remove(resource_of(kind), key)
        return obj

    def evict(self, key: Key, options: Json) -> None:
        pod = self.get(kinds.POD, key)
        check_preconditions(kinds.POD, pod, options.get("preconditions") or {})
        budgets.check_eviction(self._store, pod)
        self._put(kinds.POD, pods.evicted(pod, self._store.now))
        self.delete(kinds.POD, key, options | {"preconditions": None})

    def _has_status(self, kind: Kind) -> bool:
        if (built_in := _BUILT_IN.get(kind)) is not None:
            return built_in.has_status
        return any(served.has_status for served in self.served() if served.kind == kind)

    def _placed(self, kind: Kind, key: Key, obj: Json) -> Json:
        """Returns the object with the request's namespace and kind, and with its defaults."""
        metadata = obj["metadata"]
        if metadata.get("name") != key.name:
            raise refusals.bad_request(f"the name of the object does not match the name on the URL ({key.name})")
        if kind.namespaced and metadata.get("namespace", "") not in ("", key.namespace):
            raise refusals.bad_request("the namespace of the object does not match the namespace on the request")
        obj = with_fields(obj, "metadata", namespace=key.namespace if kind.namespaced else None)
        return defaulted(kind, obj | {"apiVersion": kind.api_version, "kind": kind.kind})

    def _put(self, kind: Kind, obj: Json) -> Json:
        return obj if self._dry_run else self._store.put(kind, obj)

    def _remove_if_released(self, kind: Kind, obj: Json) -> None:
        metadata = obj["metadata"]
        released = metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        if released and kind != kinds.NAMESPACE and not self._dry_run:
            self._store.remove(resource_of(kind), key_of(obj))


def check_preconditions(kind: Kind, obj: Json, wanted: Json) -> None:
    """Raises Conflict unless the object has the UID and the resource version that `wanted` names, if any."""
    metadata = obj["metadata"]
    if (uid := wanted.get("uid")) and uid != metadata["uid"]:
        why = f"Precondition failed: UID in precondition: {uid}, UID in object meta: {metadata['uid']}"
        raise refusals.conflict(kind, metadata["name"], why)
    if (version := wanted.get("resourceVersion")) and version != metadata["resourceVersion"]:
        raise refusals.conflict(kind, metadata["name"], _STALE)


def refuse_forbidden_deletion(kind: Kind, key: Key) -> None:
    if kind == kinds.NAMESPACE and key.name in IMMORTAL_NAMESPACES:
        raise refusals.forbidden(kind, key.name, "this namespace may not be deleted")


def refuse_forbidden_changes(kind: Kind, old: Json, new: Json) -> None:
    """Raises ApiError if an update changes an immutable field, or adds a finalizer during deletion."""

    def refusal(field: str, why: str) -> ApiError:
        return refusals.invalid(kind, old["metadata"]["name"], field, f"Forbidden: {why}")

    added = set(new["metadata"].get("finalizers", ())) - set(old["metadata"].get("finalizers", ()))
    if added and "deletionTimestamp" in old["metadata"]:
        raise refusal("metadata.finalizers", "no new finalizers can be added if the object is being deleted")
    if kind == kinds.SECRET and old.get("type") != new.get("type"):
        raise refusal("type", "field is immutable")
    field = {kinds.NODE: "providerID", kinds.POD: "nodeName"}.get(kind)
    if field and dig(old, "spec", field) not in (None, "", dig(new, "spec", field)):
        raise refusal(f"spec.{field}", "may not be changed once it is set")


def _grace_period(kind: Kind, obj: Json, options: Json) -> int:
    if kind != kinds.POD or not obj["spec"].get("nodeName") or dig(obj, "status", "phase") in ("Succeeded", "Failed"):
        return 0
    asked: int | None = options.get("gracePeriodSeconds")
    return int(obj["spec"].get("terminationGracePeriodSeconds", 30) if asked is None else asked)


def defaulted(kind: Kind, obj: Json) -> Json:
    """Returns a built-in object with the defaults that the server fills in."""
    if kind == kinds.SECRET:
        plain = {name: base64.b64encode(text.encode()).decode() for name, text in obj.pop("stringData", {}).items()}
        return {"type": "Opaque"} | (with_fields(obj, "data", **plain) if plain else obj)
    if kind == kinds.NAMESPACE:
        return dict(merge_patch(obj, {"metadata": {"labels": {"kubernetes.io/metadata.name": key_of(obj).name}}}))
    if kind in kinds.SCALABLE:
        obj = with_fields(obj, "spec", replicas=obj["spec"].get("replicas", 1))
    if kind in (kinds.DAEMON_SET, kinds.STATEFUL_SET):
        return obj | {"spec": {"updateStrategy": {"type": "RollingUpdate"}} | obj["spec"]}
    return {"spec": {}} | obj if kind == kinds.NODE else obj


def first_status(kind: Kind, obj: Json) -> Json:
    """Returns the status that the server gives a new object."""
    if kind == kinds.CRD:
        conditions = [{"type": name, "status": "True"} for name in ("NamesAccepted", "Established")]
        return {"acceptedNames": obj["spec"]["names"], "conditions": conditions}
    phase = {kinds.NAMESPACE: "Active", kinds.POD: "Pending"}.get(kind)
    return {"phase": phase} if phase else {}
