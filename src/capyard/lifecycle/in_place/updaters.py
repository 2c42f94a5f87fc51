"""Who can update a Machine in place, and what the controllers ask of them."""

from datetime import datetime
from typing import Any, Protocol, TypeVar

import msgspec

from capyard.api.cluster import Cluster
from capyard.api.hooks import CanUpdateMachineRequest, CanUpdateMachineSetRequest, Hook, MachineObjects
from capyard.api.machine import Machine
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.hooks.calls import Call
from capyard.kube.objects import Json, Resource, dig, to_json
from capyard.lifecycle.in_place import extension

R = TypeVar("R", bound=Resource)


class Updater(Protocol):
    """Something that changes running hosts."""

    def can_update(self, view: View, change: CanUpdateMachineRequest | CanUpdateMachineSetRequest) -> bool | Unknown:
        """Whether it can make the whole change. False has Machines replaced, so any doubt must give Unknown."""

    def update(self, view: View, now: datetime, machine: Machine, desired: MachineObjects) -> Call:
        """The next steps towards a host that matches its objects. They must be safe to repeat."""


def find(view: View, cluster: Cluster, hook: Hook[Any, Any]) -> Updater | Unknown | None:
    """The updater that answers one of the three in-place hooks for a cluster. None if it surely has none."""
    return extension.find(view, cluster, hook)


def shown(obj: Resource, spec: Json | None = None) -> Json:
    """An object as an updater sees it: its name, labels, annotations and spec, or else the given spec."""
    metadata = {"name": obj.name, "namespace": obj.namespace, "labels": obj.labels, "annotations": obj.annotations}
    return {
        "apiVersion": obj.api_version,
        "kind": obj.kind,
        "metadata": {name: value for name, value in metadata.items() if value},
        "spec": to_json(dig(obj, "spec") or {}) if spec is None else spec,
    }


def shown_model(obj: R) -> R:
    """The same for a Machine or a MachineSet."""
    return msgspec.convert(shown(obj), type(obj))
