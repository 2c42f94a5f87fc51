"""An indexed copy of one collection, fed by a watch and by our own writes, that never goes back in time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from capyard.kube import members
from capyard.kube.members import Members
from capyard.kube.objects import Key, Resource
from capyard.kube.sharing import compacted

T = TypeVar("T", bound=Resource)

Index = Callable[[T], Iterable[Hashable]]
"""The values under which an object is found. The function's identity names the index."""


def _version(obj: Resource) -> int:
    return int(obj.metadata.resource_version or 0)


class Store(Generic[T]):
    def __init__(self, changed: Callable[[T | None, T | None], None] = lambda old, new: None) -> None:
        self._changed = changed
        self._objects: dict[Key, T] = {}
        self._indexes: dict[Index[T], dict[Hashable, Members[Key]]] = {}
        self._watched_up_to = 0
        """No change up to this resource version has been missed."""
        # What we removed and the watch has yet to: it may still bring older news under those keys.
        self._removed: dict[Key, T] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def get(self, key: Key) -> T | None:
        return self._objects.get(key)

    def lookup(self, index: Index[T], value: Hashable) -> list[T]:
        """Sorted by key, so that no decision depends on the order in which objects arrived."""
        return [self._objects[key] for key in sorted(self.filed(index).get(value, ()))]

    def filed(self, index: Index[T]) -> Mapping[Hashable, Members[Key]]:
        if index not in self._indexes:
            self._indexes[index] = {}
            for key, obj in self._objects.items():
                self._file(index, key, obj)
        return self._indexes[index]

    @property
    def indexes(self) -> Iterable[Index[Any]]:
        return self._indexes.keys()

    def listed(self, objects: Iterable[T], resource_version: str) -> None:
        """Swaps in a whole list, which reveals the deletions that the watch missed."""
        version, listed = int(resource_version), {obj.key: compacted(obj) for obj in objects}
        if version < self._watched_up_to:
            # Lists are current, so the server has gone back to a snapshot, and nothing that we knew still holds.
            self._removed.clear()
            for old in list(self):
                self._set(old.key, None)
        self._watched_up_to = version
        self._removed = {key: old for key, old in self._removed.items() if key in listed or _version(old) > version}
        for old in list(self):
            # One that is listed at an older version has gone back to a snapshot too, though the server has caught up.
            if _version(old) <= version and (old.key not in listed or _version(listed[old.key]) < _version(old)):
                self._set(old.key, None)
        for key, obj in listed.items():
            if self._is_news(obj):
                self._set(key, obj)

    def watched(self, obj: T, *, deleted: bool = False) -> None:
        self._watched_up_to = _version(obj)
        if not deleted:
            self._put(obj)
            return
        if (removed := self._removed.get(obj.key)) and removed.metadata.uid == obj.metadata.uid:
            del self._removed[obj.key]
        if (old := self.get(obj.key)) and _version(old) <= _version(obj):
            self._set(obj.key, None)

    def wrote(self, obj: T) -> None:
        """Shows the answer to one of our writes at once, unless the watch is past it already."""
        if _version(obj) > self._watched_up_to:
            self._put(obj)

    def removed(self, key: Key, uid: str) -> None:
        """Shows one of our deletions at once."""
        if (old := self.get(key)) and old.metadata.uid == uid:
            self._removed[key] = old
            self._set(key, None)

    def _put(self, obj: T) -> None:
        if self._is_news(obj):
            self._set(compacted(obj).key, obj)

    def _is_news(self, obj: T) -> bool:
        removed = self._removed.get(obj.key)
        if removed and removed.metadata.uid == obj.metadata.uid:
            return False
        return not (old := self.get(obj.key) or removed) or _version(old) < _version(obj)

    def _set(self, key: Key, new: T | None) -> None:
        old = self._objects.pop(key, None)
        if new is not None:
            self._objects[key] = new
        for index, buckets in self._indexes.items():
            for value in set(index(old)) if old is not None else ():
                buckets[value] = members.removed(buckets[value], key)
                if not buckets[value]:
                    del buckets[value]
            if new is not None:
                self._file(index, key, new)
        self._changed(old, new)

    def _file(self, index: Index[T], key: Key, obj: T) -> None:
        buckets = self._indexes[index]
        for value in set(index(obj)):
            buckets[value] = members.added(buckets.get(value, ()), key)
