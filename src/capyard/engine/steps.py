"""The steps that any controller may ask for. Steps that only one controller needs live beside it.

A step is a value that says what to do and why. Keys and tokens are made only when it is performed.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, Flag, auto
from typing import ClassVar

from capyard.api import conditions, contract
from capyard.api.common import Condition, OldCondition
from capyard.engine.causes import Difference
from capyard.engine.context import StepContext
from capyard.engine.observations import WorkloadRef
from capyard.kube.objects import Json, Key, OwnerReference, Resource, dig, to_json


class Effect(Enum):
    """The class of a step, by which the gate allows or denies it."""

    REPAIR = "repair"
    """Owners, finalizers, status and our own annotations. Allowed while a cluster is held."""
    CHANGE = "change"
    DESTROY = "destroy"
    """Destroys or wipes a host or infrastructure, or tells a provider to."""


class Premises(Flag):
    """Which of its decision's reads a step relies on. `validation` reads those again before the step."""

    NEW_OWNERS = auto()
    """The owners that the step adds still exist."""
    ABSENCES = auto()
    """What the decision did not find is still absent."""
    CONTEXT = auto()
    """The decided object, its Cluster, its owners, the claim and the Lease are unchanged."""
    ALL = NEW_OWNERS | ABSENCES | CONTEXT


@dataclass(frozen=True, kw_only=True)
class Step(ABC):
    """One action.

    A subclass is a frozen dataclass that implements `perform`, and sets the class variables that apply.
    """

    why: str
    """A clause for logs, Events and conditions, such as `create Machine a to reach 3 replicas`."""
    causes: Sequence[Difference] = field(default=(), repr=False)
    """For the deletion of a Machine, the fields of its parent that ask for it."""
    event: str = ""
    """The reason of an Event to record on the decided object when the step succeeds."""
    failure_event: str = ""
    event_on: Resource | None = None
    """Where those Events belong, if not on the decided object."""

    log_level: ClassVar[int] = logging.INFO
    is_repair: ClassVar[bool] = False
    destroys: ClassVar[bool] = False
    is_irreversible: ClassVar[bool] = False
    """Whether it makes or removes something, so that a decision made on a lagging cache could not be put right."""

    @property
    def effect(self) -> Effect:
        return Effect.DESTROY if self.destroys else Effect.REPAIR if self.is_repair else Effect.CHANGE

    @property
    def premises(self) -> Premises:
        return Premises.ALL if self.is_irreversible or self.destroys else Premises(0)

    @property
    def writes(self) -> tuple[str, Key] | None:
        """The kind and key of the object in the management cluster that the step's own precondition covers."""
        return None

    @property
    def new_owners(self) -> Sequence[tuple[str, OwnerReference]]:
        """The references that it adds, each with the namespace of the object that gains it."""
        return ()

    @abstractmethod
    async def perform(self, io: StepContext) -> None:
        """Does it. Raises Stale if something has changed since the decision. Any other exception is a failure."""


@dataclass(frozen=True)
class Independent:
    """Chains that do not depend on one another: they run side by side, and one that fails stops no other."""

    chains: Sequence["Steps"]


Steps = Sequence[Step | Independent]


def flatten(steps: Steps) -> Iterator[Step]:
    """Every step, including those inside an `Independent`."""
    for step in steps:
        if isinstance(step, Independent):
            for chain in step.chains:
                yield from flatten(chain)
        else:
            yield step


@dataclass(frozen=True)
class Create(Step):
    """Creates an object, and never overwrites one. With a `manager`, its fields are recorded as applied by that one."""

    body: Json = field(repr=False)
    manager: str = ""
    target: WorkloadRef | None = None

    @property
    def premises(self) -> Premises:
        return Premises(0) if self.target else Premises.ALL

    @property
    def writes(self) -> tuple[str, Key]:
        return self.body["kind"], Key(self.body["metadata"].get("namespace", ""), self.body["metadata"]["name"])

    async def perform(self, io: StepContext) -> None:
        await io.cluster(self.target).create(self.body, manager=self.manager)


@dataclass(frozen=True)
class Patch(Step):
    """A merge patch, on condition that the object is still as the decision saw it."""

    obj: Resource
    patch: Json = field(repr=False)
    manager: str = ""
    target: WorkloadRef | None = None

    @property
    def premises(self) -> Premises:
        """A change of replicas, or of a list of hosts, has another controller create or delete Machines."""
        is_resizing = not {"replicas", "providerIDList"}.isdisjoint(self.patch.get("spec", ()))
        return Premises.ALL if is_resizing and not self.target else Premises(0)

    @property
    def writes(self) -> tuple[str, Key]:
        return self.obj.kind, self.obj.key

    async def perform(self, io: StepContext) -> None:
        await io.cluster(self.target).patch(self.obj, self.patch, manager=self.manager)


@dataclass(frozen=True)
class Apply(Step):
    """A forced server-side apply, on condition that the object is still as the decision saw it. It never creates.

    A field that only this manager has set, and that the body leaves out, is removed. Other managers' fields stay.
    """

    obj: Resource
    body: Json = field(repr=False)
    manager: str

    is_irreversible = True

    @property
    def writes(self) -> tuple[str, Key]:
        return self.obj.kind, self.obj.key

    async def perform(self, io: StepContext) -> None:
        await io.cluster().apply(self.obj, self.body, manager=self.manager)


@dataclass(frozen=True)
class Note(Patch):
    """A patch that only records what is so, and is therefore allowed while a cluster is held."""

    is_repair = True


@dataclass(frozen=True)
class Delete(Step):
    """Deletes an object if it is still as the decision saw it. In a workload cluster, only its UID must match."""

    obj: Resource
    target: WorkloadRef | None = None

    is_irreversible = True

    @property
    def effect(self) -> Effect:
        return Effect.DESTROY if not self.target and contract.stands_for_hosts(self.obj) else Effect.CHANGE

    @property
    def writes(self) -> tuple[str, Key]:
        return self.obj.kind, self.obj.key

    async def perform(self, io: StepContext) -> None:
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
    manager: str = ""

    is_repair = True

    @property
    def premises(self) -> Premises:
        """A finalizer or an annotation usually changes because something is gone, so absences are checked."""
        on_absence = Premises.ABSENCES if self.remove_finalizer or self.annotations else Premises(0)
        return on_absence | (Premises.NEW_OWNERS if self.new_owners else Premises(0))

    @property
    def writes(self) -> tuple[str, Key]:
        return self.obj.kind, self.obj.key

    @property
    def new_owners(self) -> Sequence[tuple[str, OwnerReference]]:
        had = {each.uid for each in self.obj.metadata.owner_references}
        return [(self.obj.namespace, each) for each in self.owners or () if each.uid not in had]

    async def perform(self, io: StepContext) -> None:
        writer = io.cluster()
        metadata: Json = {"labels": dict(self.labels), "annotations": dict(self.annotations)}
        metadata = {name: value for name, value in metadata.items() if value}
        if self.owners is not None:
            metadata["ownerReferences"] = to_json(self.owners)
        if self.add_finalizer or self.remove_finalizer:
            finalizers = dict.fromkeys((*writer.latest(self.obj).metadata.finalizers, self.add_finalizer))
            metadata["finalizers"] = [each for each in finalizers if each and each != self.remove_finalizer]
        await writer.patch(self.obj, {"metadata": metadata}, manager=self.manager)


@dataclass(frozen=True)
class SetConditions(Step):
    """Stores complete lists of conditions, made with `conditions.merge`, on an object of another controller."""

    obj: Resource
    conditions: Sequence[Condition]
    old_conditions: Sequence[OldCondition]

    is_repair = True

    @property
    def premises(self) -> Premises:
        """A new False condition can have a Machine replaced because its Node is gone, so absences are checked."""
        return (
            Premises.ABSENCES
            if any(each.status == conditions.FALSE for each in self._changed_conditions())
            else Premises(0)
        )

    def _changed_conditions(self) -> set[Condition]:
        return set(self.conditions).difference(dig(self.obj, "status", "conditions") or ())

    async def perform(self, io: StepContext) -> None:
        status = {"conditions": self.conditions, "deprecated": {"v1beta1": {"conditions": self.old_conditions}}}
        await io.cluster().patch(self.obj, {"status": to_json(status)}, subresource="status")
