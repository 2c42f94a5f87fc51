"""The requests that apply one manifest, and the dry runs that predict their result."""

from typing import Any

from capyard.commands.apply.changes import Change
from capyard.errors import Failure
from capyard.kube import deep_json
from capyard.kube.api import ApiError, Conflict
from capyard.kube.client import Client
from capyard.kube.objects import Json, Kind, dig
from capyard.manifests import leftovers, refusals
from capyard.manifests.leftovers import MANAGER
from capyard.manifests.reading import Problem
from capyard.query.catalog import Catalog

_PATCH_ATTEMPTS = 10
_STAND_IN_NAMESPACE = "default"


async def server_side_apply(client: Client, change: Change, *, dry_run: bool = False) -> bytes:
    manifest = change.manifest
    return await client.patch(change.kind, manifest.key, manifest.body, how="apply", manager=MANAGER, dry_run=dry_run)


async def _read_live(client: Client, change: Change) -> Json:
    live: Json = deep_json.decode(await client.get(change.kind, change.manifest.key))
    return live


async def replace_leftovers(client: Client, change: Change, *, dry_run: bool = False) -> Json:
    """Makes the manifest's complete change in one merge patch, so that controllers never see half of it."""
    for attempts_left in reversed(range(_PATCH_ATTEMPTS)):
        live = await _read_live(client, change)
        patch = leftovers.patch(live, change.manifest.body, change.previous)
        # The patch holds complete lists, and must not undo what somebody has just added to one.
        patch["metadata"] = patch.get("metadata", {}) | {"resourceVersion": live["metadata"]["resourceVersion"]}
        try:
            answer = await client.patch(change.kind, change.manifest.key, patch, manager=MANAGER, dry_run=dry_run)
            break
        except Conflict:
            if not attempts_left:
                raise
    result: Json = deep_json.decode(answer)
    return result


async def _predict(client: Client, change: Change) -> None:
    """Fills in the change from dry runs. Raises ApiError if the server would refuse it."""
    manifest, applied = change.manifest.body, None
    try:
        change.result = applied = deep_json.decode(await server_side_apply(client, change, dry_run=True))
        if not applied["metadata"].get("resourceVersion"):
            return
        live = await _read_live(client, change)
    except ApiError as error:
        # The leftovers themselves may be what is invalid, as when a list has one name twice.
        if not refusals.is_about_values(error):
            raise
        try:
            live = await _read_live(client, change)
        except ApiError:
            raise error from None
        if not leftovers.are_in(live, live, manifest, change.previous):
            raise
    if applied is None or leftovers.are_in(applied, live, manifest, change.previous):
        patched = await replace_leftovers(client, change, dry_run=True)
        # A default or a webhook may put back what looked like a leftover.
        if applied is None or not is_same(patched, applied):
            change.result, change.replaces_leftovers = patched, True
    assert change.result
    change.live = live
    change.outcome = "unchanged" if is_same(live, change.result) else "configured"
    change.needs_write = change.outcome != "unchanged" or _our_fields(live) != _our_fields(change.result)


async def dry_run(
    client: Client, catalog: Catalog, change: Change, *, has_new_namespace: bool = False
) -> list[Problem]:
    """Has the server judge a change without storing it. Fills in the change, or returns its problems."""
    try:
        if has_new_namespace:
            await dry_run_elsewhere(client, change.kind, change.manifest.body)
            return []
        await _predict(client, change)
    except ApiError as error:
        if not refusals.blames_input(error):
            raise Failure(f"Cannot check {change.manifest}: {error}") from None
        problems = refusals.problems(change.manifest, error)
        if any(refusals.UNKNOWN_FIELD in each.text for each in problems) and (
            definition := await catalog.definition(change.kind)
        ):
            from_schema = refusals.unknown_fields(change.manifest, definition)
            return from_schema + [
                old for old in problems if not any(new.text.startswith(old.text) for new in from_schema)
            ]
        return problems
    return []


async def dry_run_elsewhere(client: Client, kind: Kind, body: Json) -> None:
    """Tries to create an object in the namespace `default`, as a dry run. Raises ApiError if that is refused.

    This is for objects whose own namespace does not exist yet. A server admits nothing there, not even in a dry run.
    """
    try:
        await client.create(
            kind, _in_stand_in_namespace(body, body["metadata"]["namespace"]), manager=MANAGER, dry_run=True
        )
    except Conflict:
        pass  # The name is taken there, which the server finds out only after all its checks.
    except ApiError as error:
        if error.code != 403 or "admission webhook" in str(error):  # Rights and quotas there say nothing.
            raise


def _in_stand_in_namespace(value: Any, namespace: str) -> Any:
    if isinstance(value, list):
        return [_in_stand_in_namespace(item, namespace) for item in value]
    if isinstance(value, dict):
        moved = {name: _in_stand_in_namespace(item, namespace) for name, item in value.items()}
        return moved | {"namespace": _STAND_IN_NAMESPACE} if value.get("namespace") == namespace else moved
    return value


def is_same(one: Json, other: Json) -> bool:
    return _content(one) == _content(other)


def _content(obj: Json) -> Json:
    """The object without what changes by itself."""
    bookkeeping = ("resourceVersion", "managedFields")
    metadata = {name: value for name, value in obj["metadata"].items() if name not in bookkeeping}
    return obj | {"metadata": metadata, "status": None}


def _our_fields(obj: Json) -> list[Json]:
    """The fields that capyard owns. A later apply that leaves a field out removes it only if it is among them."""
    entries = dig(obj, "metadata", "managedFields") or ()
    return [entry.get("fieldsV1") for entry in entries if entry.get("manager") == MANAGER]
