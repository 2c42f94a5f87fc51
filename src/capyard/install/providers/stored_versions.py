"""Changes a provider's CRD without stranding an object in a version that nothing can read any more.

The storage version changes last, once the new manager runs. Until then nothing is stored that the old release could
not read, so an upgrade can be rolled back.
"""

from contextlib import suppress

from capyard.errors import Failure
from capyard.install.providers import journal
from capyard.install.stored_crds import CRD, stored_kind
from capyard.kube.api import Api, ApiError, NotFound, Query
from capyard.kube.objects import Json, Key, Resource, dig
from capyard.query.catalog import each


def _storage(crd: Json) -> str:
    return stored_kind(crd).version


def _served(crd: Json) -> set[str]:
    return {version["name"] for version in crd["spec"]["versions"] if version["served"] or version["storage"]}


async def check(api: Api, old: Json, new: Json) -> None:
    """Raises Failure if objects are stored in a version that the new release cannot convert from."""
    known = {version["name"] for version in new["spec"]["versions"]}
    if _storage(old) not in known and await journal.objects_of(api, old):
        raise Failure(
            f"{stored_kind(old).kind} objects are stored as {_storage(old)}, which the new release does not have. "
            f"First upgrade to a release that has both {_storage(old)} and a newer version."
        )


def needs_migration(old: Json, new: Json) -> bool:
    """Whether objects may still be stored in an earlier version, which the new release does not serve."""
    return bool(set(dig(old, "status", "storedVersions") or ()) - {_storage(old)} - _served(new))


async def migrate(api: Api, crd: Json) -> None:
    """Has every object stored in the CRD's storage version, and records that no other is in use."""
    kind = stored_kind(crd)

    async def rewrite(obj: Resource) -> None:
        try:
            with suppress(NotFound):  # The server stores an object again if only its encoding has changed.
                await api.patch(kind, obj.key, {}, manager=journal.MANAGER)
        except ApiError as error:
            raise Failure(f"Cannot store {kind.kind} {obj.key} as {kind.version}: {error}") from None

    await each((await api.list(Query(kind, metadata_only=True))).decode(Resource), rewrite)
    patch = {"status": {"storedVersions": [kind.version]}}
    await api.patch(CRD, Key("", crd["metadata"]["name"]), patch, subresource="status", manager=journal.MANAGER)


def interim(old: Json | None, new: Json) -> Json:
    """The new CRD, but still storing what the old one stores."""
    return new if old is None else _storing(old, new, _storage(old))


def _storing(old: Json, new: Json, storage: str) -> Json:
    versions = {version["name"]: version for version in new["spec"]["versions"]}
    versions.setdefault(_storage(old), next(version for version in old["spec"]["versions"] if version["storage"]))
    listed = [version | {"storage": name == storage} for name, version in versions.items()]
    return new | {"spec": new["spec"] | {"versions": listed}}


async def finish(api: Api, old: Json, new: Json) -> None:
    """Goes from the interim CRD to the new one. This cannot be rolled back."""
    key = Key("", new["metadata"]["name"])
    if (both := _storing(old, new, _storage(new))) != new:
        await api.patch(CRD, key, both, how="apply", manager=journal.MANAGER)
        await migrate(api, both)
    if interim(old, new) != new:
        await api.patch(CRD, key, new, how="apply", manager=journal.MANAGER)
