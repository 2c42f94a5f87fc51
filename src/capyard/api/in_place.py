"""The annotations that say how far an in-place update has come. They are upstream's, so either side can finish one."""

from collections.abc import Iterable
from enum import Enum, auto

from capyard.api import hooks, keys
from capyard.kube.objects import Resource

_PREFIX = "in-place-updates.internal.cluster.x-k8s.io/"

IN_PROGRESS = f"{_PREFIX}update-in-progress"
"""On a Machine that is being updated, and on its InfraMachine and bootstrap config once they have their new specs."""
ARRIVING = f"{_PREFIX}pending-acknowledge-move"
"""On a Machine that has changed its set, until the new set's replicas count it."""
MOVE_TO = f"{_PREFIX}move-machines-to-machineset"
"""On an old set: the set to which it hands its surplus Machines, instead of deleting them."""
RECEIVE_FROM = f"{_PREFIX}receive-machines-from-machinesets"
"""On a new set: the sets from which it takes Machines."""
ACKNOWLEDGED = f"{_PREFIX}acknowledged-move"
"""On a new set: the arriving Machines that its replicas count."""


class Stage(Enum):
    """Where a Machine's update stands."""

    NONE = auto()
    STARTING = auto()
    """The Machine's owner is writing the new specs."""
    RUNNING = auto()
    """The host is being brought in line with them."""
    ENDING = auto()
    """The host is done, and the annotations are being removed."""


def is_updating(machine: Resource) -> bool:
    return IN_PROGRESS in machine.annotations or _is_pending(machine)


def stage(machine: Resource, parts: Iterable[Resource]) -> Stage:
    """`parts` are the Machine's InfraMachine and bootstrap config. A restore may bring them back older than it."""
    if IN_PROGRESS not in machine.annotations:
        return Stage.ENDING if _is_pending(machine) else Stage.NONE
    is_written = _is_pending(machine) and all(IN_PROGRESS in part.annotations for part in parts)
    return Stage.RUNNING if is_written else Stage.STARTING


def _is_pending(machine: Resource) -> bool:
    return keys.PENDING_HOOKS in machine.annotations and hooks.UPDATE_MACHINE.name in hooks.pending(machine)


def names_in(machine_set: Resource, annotation: str) -> frozenset[str]:
    """The names that `RECEIVE_FROM` or `ACKNOWLEDGED` lists."""
    return frozenset(filter(None, machine_set.annotations.get(annotation, "").split(",")))


def arriving(machine_set: Resource, machines: Iterable[Resource]) -> frozenset[str]:
    """The names of the Machines that have just been moved to this set, which was expecting them."""
    if not machine_set.annotations.get(RECEIVE_FROM):
        return frozenset()
    return frozenset(machine.name for machine in machines if ARRIVING in machine.annotations)


def unacknowledged(machine_set: Resource, machines: Iterable[Resource]) -> frozenset[str]:
    """The names of the arriving Machines that the set's replicas do not count yet."""
    return arriving(machine_set, machines) - names_in(machine_set, ACKNOWLEDGED)
