"""Reading the API server for one request. A cache could be behind, and a guard must not decide on what is not so."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from capyard.kube import decoding
from capyard.kube.api import Api, NotFound, Query
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Key, Kind, Resource
from capyard.kube.store import Index
from capyard.ownership import record

R = TypeVar("R", bound=Resource)


class Reader:
    def __init__(self, api: Api, definitions: Iterable[CustomResourceDefinition]) -> None:
        self._api, self.definitions = api, definitions
        self._listed: dict[type[Resource], list[Any]] = {}

    def definition(self, group_kind: GroupKind) -> CustomResourceDefinition | None:
        return next((crd for crd in self.definitions if crd.defines == group_kind), None)

    async def get(self, model: type[R], key: Key, kind: Kind | None = None) -> R | None:
        try:
            return decoding.stored(await self._api.get(kind or model.KIND, key), model)
        except NotFound:
            return None

    async def find(self, group_kind: GroupKind, key: Key) -> Resource | None:
        """An object of any kind that has a CRD, at a version that is served."""
        crd = self.definition(group_kind)
        kind = record.served(crd) if crd else None
        if kind is None or (kind.namespaced and not key.namespace):
            return None
        return await self.get(Resource, key if kind.namespaced else Key("", key.name), kind)

    async def all(self, model: type[R], namespace: str) -> list[R]:
        """All of one reader's lists must be of one namespace."""
        if model not in self._listed:
            try:
                items = (await self._api.list(Query(model.KIND, namespace))).items
            except NotFound:
                items = []
            self._listed[model] = [decoding.stored(item, model) for item in items]
        return self._listed[model]

    def lookup(self, model: type[R], index: Index[R], value: Hashable) -> list[R]:
        """Among what `all` has read."""
        return [obj for obj in self._listed[model] if value in index(obj)]
