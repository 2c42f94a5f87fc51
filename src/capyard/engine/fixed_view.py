"""A view of objects that do not change, for a command that asks one of the controllers' own questions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from capyard.engine.observations import Observation, Unknown, WatchSpec
from capyard.engine.view import Derived, View
from capyard.kube.objects import GroupKind, Json, group_kind_of
from capyard.kube.store import Store


def view_of(objects: Iterable[Json]) -> View:
    """Selectors and API versions are not told apart, and nothing can be observed."""
    return View(_Sources(objects))


class _Sources:
    plane = ""

    def __init__(self, objects: Iterable[Json]) -> None:
        self._objects = defaultdict[GroupKind, list[Json]](list)
        self._stores: dict[WatchSpec, Store[Any]] = {}
        self._derived: dict[Derived, Any] = {}
        for obj in objects:
            self._objects[group_kind_of(obj["apiVersion"], obj["kind"])].append(obj)

    def store(self, spec: WatchSpec) -> Store[Any]:
        if spec not in self._stores:
            self._stores[spec] = Store()
            for obj in self._objects[spec.kind.group_kind]:
                versioned = obj | {"metadata": obj["metadata"] | {"resourceVersion": "1"}}
                self._stores[spec].watched(msgspec.convert(versioned, spec.model))
        return self._stores[spec]

    def observed(self, observation: Observation[Any]) -> Unknown:
        return Unknown("nothing is observed here")

    def derived(self, derived: Derived) -> Any:
        if derived not in self._derived:
            self._derived[derived] = derived.function(View(self), *derived.args)
        return self._derived[derived]
