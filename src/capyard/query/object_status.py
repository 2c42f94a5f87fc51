"""How an object of any kind is doing, read the same way for ours and for any provider's."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from capyard.api import conditions
from capyard.api.common import Condition
from capyard.api.contract import ProviderObject, stated_conditions
from capyard.kube.objects import Model, Resource, dig, to_json

# What stops all work comes first, then causes, then what merely follows from them.
_BY_IMPORTANCE = ("Paused", conditions.HELD, conditions.STEP_FAILED, "Deleting", "MachinesReady", "Ready", "Available")


class Replicas(Model, omit_defaults=False):
    desired: int = 0
    current: int = 0
    ready: int = 0
    available: int = 0
    up_to_date: int = 0

    @property
    def settled(self) -> bool:
        return self.desired == self.current == self.available == self.up_to_date


def replicas_of(subject: ProviderObject) -> Replicas | None:
    """An object's replica counts. None for a kind that has no replicas, such as a hosted control plane."""
    desired = subject.field(int, "spec", "replicas")
    if desired is None:
        return None
    current, ready = subject.count("replicas") or 0, subject.count("readyReplicas") or 0
    available, up_to_date = subject.count("availableReplicas"), subject.count("upToDateReplicas")
    # The contract lets a provider leave these two out.
    return Replicas(
        desired=desired,
        current=current,
        ready=ready,
        available=ready if available is None else available,
        up_to_date=current if up_to_date is None else up_to_date,
    )


def conditions_of(obj: Resource) -> list[Condition]:
    """The conditions that can be read. A provider's may lack fields, or be of any shape."""
    listed = stated_conditions(obj)
    if isinstance(listed, tuple) and all(type(each) is Condition for each in listed):
        return list(listed)
    with suppress(msgspec.ValidationError):
        return msgspec.convert(listed, list[Condition])
    found = []
    for item in to_json(listed) if isinstance(listed, list | tuple) else ():
        if isinstance(item, dict):
            given = {"reason": "", "message": ""} | {name: value for name, value in item.items() if value is not None}
            with suppress(msgspec.ValidationError):
                found.append(msgspec.convert(given, Condition))
    return found


def by_type(obj: Resource) -> dict[str, Condition]:
    return {each.type: each for each in conditions_of(obj)}


def is_current(obj: Resource) -> bool:
    """Whether the status describes the present spec, as far as it tells."""
    observed = dig(obj, "status", "observedGeneration")
    return not isinstance(observed, int) or observed >= obj.metadata.generation


def time_at(obj: Resource, *path: str) -> datetime | None:
    """The time in a field of a typed or an unstructured object. None if it holds none."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(dig(obj, *path), datetime | None)
    return None


def is_well(condition: Condition) -> bool:
    """Whether the condition has its good status, which for `Paused` and its like is False."""
    return condition.status == (conditions.FALSE if condition.type in conditions.GOOD_WHEN_FALSE else conditions.TRUE)


def troubles(all_conditions: Iterable[Condition]) -> list[Condition]:
    """The conditions that are not well, the most important first."""
    unwell = (condition for condition in all_conditions if not is_well(condition))
    return sorted(
        unwell, key=lambda each: _BY_IMPORTANCE.index(each.type) if each.type in _BY_IMPORTANCE else len(_BY_IMPORTANCE)
    )


def news(all_conditions: Iterable[Condition]) -> list[Condition]:
    """The troubles, without those whose message a more important one repeats."""
    told: list[Condition] = []
    said = ""
    for condition in troubles(all_conditions):
        if not repeats(condition, said):
            told.append(condition)
            said += "\n" + condition.message
    return told


def repeats(condition: Condition, said: str) -> bool:
    """Whether every line of the condition's message is in the text `said`."""
    return bool(condition.message) and all(line.strip(" *") in said for line in condition.message.splitlines())
