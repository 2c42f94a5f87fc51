"""One user's `Api` to the in-memory server. It does all that happens between a request and the store."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Literal

import msgspec

from capyard.fakeapi import discovery, kinds, refusals, rest
from capyard.fakeapi.fields import apply_patch, track_update
from capyard.fakeapi.patches import PATCHERS
from capyard.fakeapi.selection import at_version
from capyard.fakeapi.shapes import check_metadata, checked
from capyard.fakeapi.store import timestamp, with_fields
from capyard.kube import fence
from capyard.kube.admission import Request, UserInfo, invalid_object
from capyard.kube.api import ApiError, Listing, PatchType, Query, WatchEvent
from capyard.kube.election import Lease, Term
from capyard.kube.objects import FOREGROUND, ORPHAN, Json, Key, Kind, dig, to_json
from capyard.kube.patches import merge_patch
from capyard.simulator import clock
from capyard.simulator.schemas import Conformed
from capyard.simulator.server import Server

Propagation = Literal["Background", "Foreground", "Orphan"]

_KEPT = (*rest.SERVER_FIELDS, "resourceVersion")
_encode = msgspec.json.encode


class _ConcurrentWrite(Exception):
    """The object was written while a webhook was being asked, so the request starts again."""


class Connection:
    """Handles requests in a real API server's order: field managers, mutating webhooks, schema, validating webhooks."""

    def __init__(
        self, server: Server, user: str, on_warning: Callable[[str], None] = lambda text: None, term: Term | None = None
    ) -> None:
        """With a `term`, the writes are a leader's, and the fence applies to them."""
        self._server, self._user, self._warn, self._term = server, UserInfo(username=user), on_warning, term

    async def discover(self, api_version: str, kind: str) -> Kind:
        return self._server.discover(api_version, kind)

    async def get(self, kind: Kind, key: Key) -> bytes:
        return _encode(at_version(kind, self._existing(kind, key)))

    async def list(self, query: Query) -> Listing:
        self._server.served(query.kind)
        return self._server.watches.list(query)

    def watch(self, query: Query, resource_version: str) -> AsyncIterator[WatchEvent]:
        return self._server.watches.watch(query, resource_version)

    async def create(self, kind: Kind, body: Json, *, manager: str = "", dry_run: bool = False) -> bytes:
        obj = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {}} | to_json(body)
        if obj["metadata"].get("resourceVersion"):
            raise refusals.bad_request("resourceVersion should not be set on objects to be created")
        obj = self._without_status(kind, obj)
        if kind.kind != "Event":
            obj = track_update({}, obj, manager or self._user.username, self._server.served(kind).schema or {})
        try:
            return _encode(await self._create(kind, obj, manager, strict=dry_run, dry_run=dry_run))
        except _ConcurrentWrite:
            raise refusals.already_exists(kind, obj["metadata"].get("name", "")) from None

    async def patch(
        self,
        kind: Kind,
        key: Key,
        body: object,
        *,
        how: PatchType = "merge",
        subresource: str = "",
        manager: str = "",
        dry_run: bool = False,
    ) -> bytes:
        patch, manager = to_json(body), manager or self._user.username
        while True:
            with suppress(_ConcurrentWrite):
                if subresource == "scale":
                    return _encode(await self._scale(kind, key, patch, how, manager, dry_run))
                return _encode(await self._patch(kind, key, patch, how, subresource, manager, dry_run))

    async def delete(
        self,
        kind: Kind,
        key: Key,
        *,
        uid: str = "",
        resource_version: str = "",
        propagation: Propagation = "Background",
        with_collection: bool = False,
    ) -> bytes:
        """Deletes one object.

        With `with_collection`, webhooks get a request with no name, as when a collection is deleted.
        """
        preconditions = {"uid": uid, "resourceVersion": resource_version}
        options = {"propagationPolicy": propagation, "preconditions": preconditions}
        while True:
            old = self._existing(kind, key)
            rest.check_preconditions(kind, old, preconditions)
            rest.refuse_forbidden_deletion(kind, key)
            request = self._request(
                "DELETE", key._replace(name="") if with_collection else key, None, at_version(kind, old), options
            )
            await self._server.webhooks.validate(kind, "", request, self._warn)
            with suppress(_ConcurrentWrite):
                if kept := self._commit("delete", kind, key, old, _after_deletion(kind, old, propagation)):
                    return _encode(at_version(kind, kept))
                return _encode({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success"})

    async def request(self, method: str, path: str, body: Json | None = None, *, timeout: float = 30) -> bytes:
        served = [kinds.Served(kind) for kind in self._server.served_kinds()]
        if method != "GET" or (found := discovery.document(path.strip("/").split("/"), served)) is None:
            raise refusals.no_such_path()
        return _encode(found)

    def tunnel(self, pod: Key, port: int) -> AbstractAsyncContextManager[socket.socket]:
        raise refusals.not_found(kinds.POD, pod.name)

    async def _patch(
        self, kind: Kind, key: Key, patch: Any, how: PatchType, subresource: str, manager: str, dry_run: bool
    ) -> Json:
        served, strict = self._server.served(kind), dry_run or how == "apply"
        if subresource and not (subresource == "status" and served.has_status):
            raise refusals.no_such_path()
        if how == "strategic" and served.schema is not None:
            raise ApiError(415, "UnsupportedMediaType", "a custom kind takes no strategic merge patch")
        schema = served.schema or {}
        if how == "apply" and not subresource:
            patch = with_fields(self._without_status(kind, patch), "metadata", name=key.name, namespace=key.namespace)
            if not self._server.store.get(kind, key):
                if patch["metadata"].get("uid"):
                    raise refusals.conflict(kind, key.name, "uid mismatch: no existing object was found")
                return await self._create(kind, apply_patch({}, patch, manager, schema), manager, strict, dry_run)
        stored = self._existing(kind, key)
        old = at_version(kind, stored)
        try:
            obj = apply_patch(old, patch, manager, schema) if how == "apply" else PATCHERS[how](old, patch)
            rest.check_preconditions(kind, old, obj["metadata"])
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise refusals.invalid(kind, key.name, "patch", str(error)) from None
        if subresource:
            obj = _with_status_of(obj, old)
        else:
            obj = _with_status_of(old, obj) if served.has_status else obj
            obj = obj if how == "apply" else track_update(old, obj, manager, schema)
            request = self._request("UPDATE", key, obj, old, {"fieldManager": manager}, dry_run)
            obj = await self._server.webhooks.mutate(kind, request, self._warn)
            obj = with_fields(obj, "metadata", **{name: old["metadata"].get(name) for name in _KEPT})
        obj = self._conformed(kind, key, obj, old, strict)
        if not subresource:
            rest.refuse_forbidden_changes(kind, old, obj)
            obj = _with_generation(old, obj)
        await self._server.webhooks.validate(
            kind, subresource, self._request("UPDATE", key, obj, old, dry_run=dry_run), self._warn
        )
        if dry_run or obj == old:
            return obj
        released = "deletionTimestamp" in obj["metadata"] and "finalizers" not in obj["metadata"]
        gone = released and kind != kinds.NAMESPACE
        return self._commit(subresource or "update", kind, key, stored, None if gone else obj) or obj

    async def _create(self, kind: Kind, obj: Json, manager: str, strict: bool, dry_run: bool) -> Json:
        served, metadata = self._server.served(kind), obj["metadata"]
        key = Key(metadata.get("namespace", "") if kind.namespaced else "", metadata.get("name", ""))
        if kind.namespaced and dig(
            self._existing(kinds.NAMESPACE, Key("", key.namespace)), "metadata", "deletionTimestamp"
        ):
            raise refusals.forbidden(kind, key.name, f"namespace {key.namespace} is being terminated")
        request = self._request("CREATE", key, obj, None, {"fieldManager": manager}, dry_run)
        obj = await self._server.webhooks.mutate(kind, request, self._warn)
        if not key.name and (prefix := metadata.get("generateName")):
            key = Key(key.namespace, self._server.store.generated_name(prefix))
        fresh = dict.fromkeys(_KEPT) | {"generation": None if served.schema is None else 1}
        obj = with_fields(obj, "metadata", **fresh, name=key.name, namespace=key.namespace or None)
        obj = self._conformed(kind, key, obj, None, strict)
        if status := rest.first_status(kind, obj):
            obj = obj | {"status": status}
        await self._server.webhooks.validate(
            kind, "", self._request("CREATE", key, obj, None, dry_run=dry_run), self._warn
        )
        if self._server.store.get(kind, key):
            raise _ConcurrentWrite
        return obj if dry_run else self._commit("create", kind, key, None, obj) or obj

    async def _scale(self, kind: Kind, key: Key, patch: Any, how: PatchType, manager: str, dry_run: bool) -> Json:
        served, old = self._server.served(kind), self._existing(kind, key)
        if served.scale is None:
            raise refusals.no_such_path()
        before = _scale_of(old, served.scale)
        after = PATCHERS.get(how, merge_patch)(before, patch)
        rest.check_preconditions(kind, old, after["metadata"])
        change = dig(after, "spec", "replicas") or 0
        for name in reversed(_path_of(served.scale["specReplicasPath"])):
            change = {name: change}
        obj = track_update(old, merge_patch(old, change), manager, served.schema or {}, "scale")
        obj = _with_generation(old, self._conformed(kind, key, obj, old, strict=False))
        await self._server.webhooks.validate(kind, "scale", self._request("UPDATE", key, after, before), self._warn)
        return _scale_of(obj if dry_run else self._commit("update", kind, key, old, obj) or obj, served.scale)

    def _conformed(self, kind: Kind, key: Key, obj: Json, old: Json | None, strict: bool) -> Json:
        """Returns the object pruned, defaulted and validated.

        With `strict`, an unknown field is an error, not a warning.
        """
        schema, metadata = self._server.served(kind).schema, obj["metadata"]
        if schema is None or old is None or metadata is not old["metadata"]:
            obj = obj | {"metadata": _checked_metadata(kind, key, metadata, old["metadata"] if old else {})}
        if schema is None:
            return rest.defaulted(
                kind, checked(kind, obj | {"metadata": {"name": key.name}}) | {"metadata": obj["metadata"]}
            )
        if not schema:
            return obj
        conformed = Conformed(obj, old, schema)
        if unknown := ", ".join(f'unknown field "{path}"' for path in conformed.unknown):
            if strict:
                raise refusals.bad_request(f"{kind.kind} {key.name}: strict decoding error: {unknown}")
            self._warn(unknown)
        if conformed.errors:
            raise ApiError(*invalid_object(kind.group_kind, key.name, conformed.errors))
        return conformed.object

    def _without_status(self, kind: Kind, obj: Json) -> Json:
        return _with_status_of({}, obj) if self._server.served(kind).has_status else obj

    def _existing(self, kind: Kind, key: Key) -> Json:
        self._server.served(kind)
        if (obj := self._server.store.get(kind, key)) is None:
            raise refusals.not_found(kind, key.name)
        return obj

    def _request(
        self,
        operation: Literal["CREATE", "UPDATE", "DELETE"],
        key: Key,
        obj: Json | None,
        old: Json | None,
        options: Json | None = None,
        dry_run: bool = False,
    ) -> Request:
        return Request(
            operation=operation,
            namespace=key.namespace,
            name=key.name,
            user_info=self._user,
            object=obj,
            old_object=old,
            dry_run=dry_run,
            options=options,
        )

    def _commit(self, verb: str, kind: Kind, key: Key, old: Json | None, new: Json | None) -> Json | None:
        if self._server.store.get(kind, key) is not old:
            raise _ConcurrentWrite
        if self._term:
            lease = self._server.store.get(Lease.KIND, self._term.lease)
            if fence.refuses(self._term, msgspec.convert(lease, Lease) if lease else None):
                raise refusals.forbidden(kind, key.name, "this process no longer holds its Lease")
        return self._server.commit(self._user.username, verb, kind, key, new)


def _with_status_of(source: Json, obj: Json) -> Json:
    others = {name: part for name, part in obj.items() if name != "status"}
    return others | {"status": source["status"]} if "status" in source else others


def _with_generation(old: Json, new: Json) -> Json:
    """Returns the new object, with the next generation if more than its metadata has changed."""
    generation = old["metadata"].get("generation")
    if not generation or new | {"metadata": None} == old | {"metadata": None}:
        return new
    return with_fields(new, "metadata", generation=generation + 1)


def _checked_metadata(kind: Kind, key: Key, metadata: Json, old: Json) -> Json:
    metadata = {name: value for name, value in metadata.items() if value not in (None, [], {})}
    if metadata.get("name", "") != key.name or metadata.get("namespace", "") != key.namespace:
        raise refusals.bad_request("the name and the namespace of an object cannot be changed")
    changed = {name: value for name, value in metadata.items() if name != "managedFields" and value != old.get(name)}
    if not changed:
        return metadata
    check_metadata(kind, changed | {"name": key.name})
    owners = changed.get("ownerReferences", ())
    if sum(bool(owner.get("controller")) for owner in owners) > 1 or not all(owner["uid"] for owner in owners):
        raise refusals.invalid(kind, key.name, "metadata.ownerReferences", "each needs a UID, and at most one controls")
    return metadata


def _after_deletion(kind: Kind, obj: Json, propagation: Propagation) -> Json | None:
    """Returns the object as a deletion leaves it, or None if it is gone.

    The policy replaces that of an earlier deletion.
    """
    metadata = obj["metadata"]
    asked = {"Foreground": FOREGROUND, "Orphan": ORPHAN}.get(propagation)
    finalizers = [each for each in metadata.get("finalizers", ()) if each == asked or each not in (FOREGROUND, ORPHAN)]
    finalizers += [asked] if asked and asked not in finalizers else []
    if kind == kinds.NAMESPACE:
        obj = with_fields(obj, "status", phase="Terminating")
    elif not finalizers:
        return None
    if "deletionTimestamp" not in metadata:
        generation = metadata["generation"] + 1 if "generation" in metadata else None
        now = timestamp(clock.now())
        obj = with_fields(obj, "metadata", deletionTimestamp=now, deletionGracePeriodSeconds=0, generation=generation)
    return with_fields(obj, "metadata", finalizers=finalizers or None)


def _path_of(json_path: str) -> list[str]:
    return json_path.split(".")[1:]


def _scale_of(obj: Json, paths: Json) -> Json:
    identity = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
    wanted, present = (dig(obj, *_path_of(paths[name])) for name in ("specReplicasPath", "statusReplicasPath"))
    return {
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {name: value for name, value in obj["metadata"].items() if name in identity},
        "spec": {"replicas": wanted} if wanted else {},
        "status": {"replicas": present or 0},
    }
