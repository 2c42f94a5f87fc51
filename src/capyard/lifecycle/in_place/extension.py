"""The updater that is a runtime extension."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from capyard.api import hooks, versions
from capyard.api.cluster import Cluster
from capyard.api.hooks import CanUpdateMachineRequest, CanUpdateMachineSetRequest, Hook, MachineObjects
from capyard.api.machine import Machine
from capyard.api.reliance import how_to_skip
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.hooks import calls, memory
from capyard.hooks.calls import Call
from capyard.hooks.registry import Handler
from capyard.kube.objects import Json, dig, to_json
from capyard.lifecycle.in_place.marks import digest
from capyard.topology.patches import external
from capyard.topology.sandbox import Rejected

_TEMPLATE = ("spec", "template", "spec")


class _Comparison(NamedTuple):
    """One object of a request, with the extension's patch for it."""

    current: object
    desired: object
    patch: hooks.Patch | None
    path: tuple[str, ...]
    """Where the spec is that must be equal."""


@dataclass(frozen=True)
class ExtensionUpdater:
    """One handler of one of the in-place hooks."""

    cluster: Cluster
    handler: Handler

    def can_update(self, view: View, change: CanUpdateMachineRequest | CanUpdateMachineSetRequest) -> bool | Unknown:
        """The extension answers with patches for what it can do. They must turn the current specs into the desired."""
        is_of_set = isinstance(change, CanUpdateMachineSetRequest)
        hook: Hook[Any, Any] = hooks.CAN_UPDATE_MACHINE_SET if is_of_set else hooks.CAN_UPDATE_MACHINE
        if isinstance(answer := calls.ask(view, self.handler, hook, change), Unknown):
            return self._waiting(answer.reason)
        try:
            is_covered = all(map(_is_covered, _comparisons(change, answer.value)))
        except (Rejected, ValueError) as error:
            return self._waiting(f"the patch of {self.handler.name} cannot be applied: {error}")
        if not is_covered:
            return False
        performer = find(view, self.cluster, hooks.UPDATE_MACHINE)
        if performer is None:
            return self._waiting(f"{self.handler.name} accepts the change, but there is no handler for UpdateMachine")
        return performer if isinstance(performer, Unknown) else True

    def update(self, view: View, now: datetime, machine: Machine, desired: MachineObjects) -> Call:
        request = hooks.UpdateMachineRequest(desired=desired)
        specs = [
            desired.machine.spec,
            dig(desired.infrastructure_machine, "spec"),
            dig(desired.bootstrap_config, "spec"),
        ]
        return calls.call(view, now, machine, hooks.UPDATE_MACHINE, [self.handler], request, about=digest(specs))

    def _waiting(self, cause: str) -> Unknown:
        way_out = how_to_skip(self.cluster, self.handler.name.partition(".")[2])
        return Unknown(f"It is not known whether Machines can be updated in place: {cause}. {way_out}")


def find(view: View, cluster: Cluster, hook: Hook[Any, Any]) -> ExtensionUpdater | Unknown | None:
    """As upstream, a hook may have only one handler: nothing says which of two would update which Machine."""
    found = memory.handlers(view, hook, cluster)
    if isinstance(found, Unknown):
        return found
    if len(found) > 1:
        names = ", ".join(each.name for each in found)
        return Unknown(f"{hook.name} may have only one handler, but has {names}. Narrow a namespaceSelector")
    return ExtensionUpdater(cluster, found[0]) if found else None


def _comparisons(change: CanUpdateMachineRequest | CanUpdateMachineSetRequest, answer: Any) -> Iterator[_Comparison]:
    """A response names each patch after the request's object."""
    path = _TEMPLATE if isinstance(change, CanUpdateMachineSetRequest) else ("spec",)
    for name in change.current.__struct_fields__:
        if (current := getattr(change.current, name)) is not None:
            yield _Comparison(current, getattr(change.desired, name), getattr(answer, f"{name}_patch"), path)


def _is_covered(each: _Comparison) -> bool:
    patched, desired = (dig(obj, *each.path) for obj in (_patched(each.current, each.patch), to_json(each.desired)))
    if isinstance(each.current, dict):
        return bool(_significant(patched) == _significant(desired))
    return _of_the_host(patched) == _of_the_host(desired)


def _patched(obj: object, patch: hooks.Patch | None) -> Json:
    before: Json = to_json(obj)
    return external.changed(before, patch) if patch and patch.patch else before


def _of_the_host(machine_spec: object) -> tuple[str, object]:
    """The fields of a Machine's spec that only an updater can change. The controllers see to the others."""
    return versions.normalize(str(dig(machine_spec, "version") or "")), dig(machine_spec, "failureDomain") or ""


def _significant(value: object) -> object:
    """The value without nulls and empty objects, which a round trip through an extension's own types may add."""
    if isinstance(value, list):
        return [_significant(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: kept for name, each in value.items() if (kept := _significant(each)) is not None} or None
