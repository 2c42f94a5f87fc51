"""Writes to a cluster in a way that can be taken back, by noting what each object was before."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from capyard.errors import Failure
from capyard.install.stored_crds import CRD
from capyard.kube import deep_json
from capyard.kube.api import Api, ApiError, Conflict, KubeError, NotFound, Query
from capyard.kube.core import CustomResourceDefinition, Namespace
from capyard.kube.objects import Json, Key, Kind, Resource
from capyard.kube.paths import object_path

MANAGER = "capyard-init"

_EARLIER_INSTALLERS = (MANAGER, "clusterctl", "kubectl-client-side-apply", "kubectl-create", "kubectl")
_IMMUTABLE = re.compile(r"is immutable|cannot change roleRef|may not change once set")
_NOT_FOR_APPLY = re.compile(r"field not declared in schema|duplicate entries for key")
_GONE_SECONDS = 30


class Place(NamedTuple):
    """Where an object is stored."""

    kind: Kind
    key: Key

    def __str__(self) -> str:
        return f"{self.kind.kind} {self.key}"


async def read(api: Api, place: Place) -> Json | None:
    with suppress(NotFound):
        obj: Json = deep_json.decode(await api.get(*place))
        return obj
    return None


async def wait_until_gone(api: Api, place: Place) -> None:
    """Raises Failure if an object that is being deleted stays."""
    try:
        async with asyncio.timeout(_GONE_SECONDS):
            while (obj := await read(api, place)) and "deletionTimestamp" in obj["metadata"]:
                await asyncio.sleep(0.2)
    except TimeoutError:
        raise Failure(f"{place} is still being deleted. Try again once it is gone.") from None


async def objects_of(api: Api, crd: CustomResourceDefinition | Json) -> list[Resource]:
    """The metadata of a stored CRD's objects. It asks at the storage version, which needs no conversion."""
    crd = msgspec.convert(crd, CustomResourceDefinition)
    if served := [version for version in crd.spec.versions if version.served]:
        kind = crd.at(max(served, key=lambda version: version.storage).name)
        with suppress(NotFound):
            return (await api.list(Query(kind, metadata_only=True))).decode(Resource)
    return []


class Journal:
    """The writes of one command."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._before: dict[Place, Json | None] = {}
        self._writing: set[asyncio.Task[None]] = set()

    async def apply(self, place: Place, body: Json) -> None:
        """Creates or updates an object. Raises Failure, which names it."""
        # A request that was only cancelled could still take effect, after the roll-back had found nothing to undo.
        self._writing.add(task := asyncio.create_task(self._apply(place, body)))
        try:
            await asyncio.shield(task)
        except ApiError as error:
            raise Failure(f"The API server refuses {place}: {error}") from None

    async def _apply(self, place: Place, body: Json) -> None:
        present = await read(self._api, place)
        if present and "deletionTimestamp" in present["metadata"]:
            await wait_until_gone(self._api, place)
            present = None
        self._before.setdefault(place, present)
        if present:
            await self._adopt(place, present)
        async with self._making_anew(place, body):
            await self._write(place, body, exists=bool(present))

    async def _write(self, place: Place, body: Json, *, exists: bool) -> None:
        try:
            await self._api.patch(*place, body, how="apply", manager=MANAGER)
        except ApiError as error:
            if not _NOT_FOR_APPLY.search(str(error)):
                raise
            # An apply refuses unknown fields and repeated list keys, which clusterctl's plain writes get away with.
            if exists:
                await self._api.patch(*place, body, manager=MANAGER)
            else:
                await self._api.create(place.kind, body, manager=MANAGER)

    async def _adopt(self, place: Place, present: Json) -> None:
        """Takes over the fields that clusterctl wrote, so that an apply removes those that a new release lacks."""
        entries = [dict(each) for each in present["metadata"].get("managedFields", ())]
        theirs = [each for each in entries if each.get("manager") in _EARLIER_INSTALLERS and "subresource" not in each]
        is_applied = any((each.get("manager"), each.get("operation")) == (MANAGER, "Apply") for each in entries)
        if theirs and place.kind != Namespace.KIND and not is_applied:
            theirs[0] |= {"manager": MANAGER, "operation": "Apply"}
            await self._api.patch(*place, {"metadata": {"managedFields": entries}}, manager=MANAGER)

    @asynccontextmanager
    async def _making_anew(self, place: Place, body: Json) -> AsyncIterator[None]:
        """Replaces the object if the write changes what cannot be changed, such as a Deployment's selector."""
        try:
            yield
        except ApiError as error:
            is_immutable = error.code == HTTPStatus.UNPROCESSABLE_ENTITY and _IMMUTABLE.search(str(error))
            holds_data = place.kind in (CRD, Namespace.KIND) or place.kind.kind.startswith("PersistentVolume")
            if not is_immutable or holds_data:
                raise
            await self._api.delete(*place)
            await wait_until_gone(self._api, place)
            await self._write(place, _as_new(body, "managedFields"), exists=False)

    async def delete(self, place: Place) -> None:
        self._before.setdefault(place, await read(self._api, place))
        with suppress(NotFound):
            await self._api.delete(*place)

    async def roll_back(self, warn: Callable[[str], None]) -> bool:
        """Deletes what was created, and puts back what was changed. Returns whether all is as it was."""
        await asyncio.gather(*self._writing, return_exceptions=True)
        created = [place for place, before in reversed(self._before.items()) if before is None]
        changed = [place for place, before in self._before.items() if before is not None]
        failed = set()
        for place in (*created, *changed):
            try:
                before = self._before[place]
                await (self._put_back(place, before) if before else self._take_away(place))
            except (KubeError, Failure) as error:
                warn(f"{place} is not as it was: {error}")
                failed.add(place)
        for place in created:
            if place.kind in (CRD, Namespace.KIND) and place not in failed:
                with suppress(KubeError, Failure):  # Their deletion has begun, and ends without us.
                    await wait_until_gone(self._api, place)
        return not failed

    async def _take_away(self, place: Place) -> None:
        if place.kind == CRD and (crd := await read(self._api, place)) and await objects_of(self._api, crd):
            raise Failure("it has objects by now, which would be deleted with it")
        with suppress(NotFound):
            await self._api.delete(*place)

    async def _put_back(self, place: Place, before: Json) -> None:
        while present := await read(self._api, place):
            current = {name: present["metadata"][name] for name in ("uid", "resourceVersion")}
            with suppress(Conflict):
                async with self._making_anew(place, before):
                    body = before | {"metadata": before["metadata"] | current}
                    await self._api.request("PUT", object_path(*place), body)
                return
        await self._api.create(place.kind, _as_new(before), manager=MANAGER)


def _as_new(obj: Json, *also: str) -> Json:
    left_out = ("uid", "resourceVersion", "creationTimestamp", "generation", *also)
    return obj | {"metadata": {name: value for name, value in obj["metadata"].items() if name not in left_out}}
