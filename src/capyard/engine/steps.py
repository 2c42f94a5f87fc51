"""The steps that any controller may ask for. A step is a value: it names what to do and why, and holds no secret
that it has yet to make. Steps that are particular to one controller live beside it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import ClassVar

import msgspec

from capyard.api.common import Condition, OldCondition
from capyard.engine.causes import Difference
from capyard.engine.effects import Effects, Stale
from capyard.engine.knowledge import Target
from capyard.kube.api import NotFound
from capyard.kube.objects import Json, Key, Kind, OwnerReference, Resource, to_json


class Effect(Enum):
    REPAIR = "repair"
    """Owners, finalizers, status and our own annotations. Allowed while a cluster is held."""
    CHANGE = "change"


@dataclass(frozen=True, kw_only=True)
class Step(ABC):
    why: str
    """A clause for logs, Events and conditions, such as `create Machine a to reach 3 replicas`."""
    causes: Sequence[Difference] = field(default=(), repr=False)
    """For the deletion of a Machine, the fields of its parent that ask for it."""
    event: str = ""
    """The reason of an Event to record on the decided object when the step succeeds."""
    failure_event: str = ""
    event_on: Resource | None = None
    """Where those Events belong, if not on the decided object."""

    effect: ClassVar[Effect] = Effect.CHANGE
    log_level: ClassVar[int] = logging.INFO

    @abstractmethod
    async def perform(self, io: Effects) -> None:
        """Raises Stale if the world has moved on since the decision. Any other exception is a failure."""


@dataclass(frozen=True)
class Independent:
    """Chains that do not depend on one another: they run side by side, and one that fails stops no other."""

    chains: Sequence["Steps"]


Steps = Sequence[Step | Independent]


def flatten(steps: Steps) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Independent):
            for chain in step.chains:
                yield from flatten(chain)
        else:
            yield step


@dataclass(frozen=True)
class Create(Step):
    """Never overwrites. With a `manager`, the fields are recorded as if that manager had applied them."""

    body: Json = field(repr=False)
    manager: str = ""
    target: Target | None = None

    async def perform(self, io: Effects) -> None:
        await io.cluster(self.target).create(self.body, manager=self.manager)


@dataclass(frozen=True)
class Patch(Step):
    """A merge patch, on condition that the object is still as the decision saw it."""

    obj: Resource
    patch: Json = field(repr=False)
    manager: str = ""
    target: Target | None = None

    async def perform(self, io: Effects) -> None:
        await io.cluster(self.target).patch(self.obj, self.patch, manager=self.manager)


@dataclass(frozen=True)
class Delete(Step):
    """On condition that the object is still as the decision saw it; in a workload cluster, that it is the same one."""

    obj: Resource
    target: Target | None = None

    async def perform(self, io: Effects) -> None:
        await io.cluster(self.target).delete(self.obj, exact=self.target is None)


@dataclass(frozen=True)
class Repair(Step):
    """Edits metadata, on condition that the object has not changed, so no other writer's entry is lost."""

    obj: Resource
    _: KW_ONLY
    owners: Sequence[OwnerReference] | None = None
    add_finalizer: str | None = None
    remove_finalizer: str | None = None
    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)

    effect = Effect.REPAIR

    async def perform(self, io: Effects) -> None:
        writer = io.cluster()
        metadata: Json = {"labels": dict(self.labels), "annotations": dict(self.annotations)}
        metadata = {name: value for name, value in metadata.items() if value}
        if self.owners is not None:
            metadata["ownerReferences"] = to_json(self.owners)
        if self.add_finalizer or self.remove_finalizer:
            finalizers = dict.fromkeys((*writer.latest(self.obj).metadata.finalizers, self.add_finalizer))
            metadata["finalizers"] = [each for each in finalizers if each and each != self.remove_finalizer]
        await writer.patch(self.obj, {"metadata": metadata})


@dataclass(frozen=True)
class SetConditions(Step):
    """Stores whole lists of conditions, made with `conditions.merge`, on an object that another controller decides."""

    obj: Resource
    conditions: Sequence[Condition]
    old_conditions: Sequence[OldCondition]

    effect = Effect.REPAIR

    async def perform(self, io: Effects) -> None:
        status = {"conditions": self.conditions, "deprecated": {"v1beta1": {"conditions": self.old_conditions}}}
        await io.cluster().patch(self.obj, {"status": to_json(status)}, subresource="status")


@dataclass(frozen=True)
class ConfirmGone(Step):
    """Asks the API server, so that what follows does not rest on absence from a cache."""

    kind: Kind
    key: Key
    target: Target | None = None

    effect, log_level = Effect.REPAIR, logging.DEBUG

    async def perform(self, io: Effects) -> None:
        try:
            await io.cluster(self.target).api.get(self.kind, self.key)
        except NotFound:
            return
        raise Stale(f"{self.kind.kind} {self.key} exists")


@dataclass(frozen=True)
class ConfirmLive(Step):
    """Asks the API server whether the object still exists, and has not begun to be deleted behind the cache's back."""

    obj: Resource

    effect, log_level = Effect.REPAIR, logging.DEBUG

    async def perform(self, io: Effects) -> None:
        writer = io.cluster()
        try:
            body = await writer.api.get(await writer.kind_of(self.obj), self.obj.key)
        except NotFound:
            raise Stale(f"{self.obj} is gone") from None
        self._compare(msgspec.json.decode(body, type=Resource))

    def _compare(self, live: Resource) -> None:
        if (live.metadata.uid, live.deleting) != (self.obj.metadata.uid, self.obj.deleting):
            raise Stale(f"{self.obj} has been deleted")


@dataclass(frozen=True)
class ConfirmSpec(ConfirmLive):
    """For acting on one object because of another's spec, which that write's precondition does not cover.

    Each kind has a watch of its own, so a cache can show Machines that were made for a newer spec than it has.
    """

    def _compare(self, live: Resource) -> None:
        super()._compare(live)
        if live.metadata.generation != self.obj.metadata.generation:
            raise Stale(f"the spec of {self.obj} has changed")


def confirm_spec(obj: Resource) -> Step:
    return ConfirmSpec(obj, why=f"check that the spec of {obj.kind} {obj.name} is the latest")
