"""Checks that the cache of a parent's children is not behind that of the parent.

Each kind has a watch of its own, so a manager that wakes, or runs beside another, can see a parent as it is now and
its children as they were. It would then make them again.
"""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from capyard.api import contract, keys
from capyard.api.machine import Machine
from capyard.controllers.common import scale_down, suffixes
from capyard.engine.effects import Effects, Stale
from capyard.engine.steps import ConfirmLive, ConfirmSpec, Effect, Step
from capyard.engine.view import View
from capyard.kube.api import Query
from capyard.kube.objects import Key, Kind, Resource
from capyard.ownership import indexes

_DECISION_LASTS = timedelta(seconds=14)


def confirm_children(view: View, parent: Resource, model: type[Resource]) -> Step:
    """Costs a list, so it is for what is rare."""
    named = view.lookup(model, indexes.by_controller_name, (parent.kind, parent.key))
    orphans = view.lookup(model, indexes.uncontrolled_by_cluster, indexes.cluster_key(parent))
    labelled = (
        each for each in (*named, *orphans) if each.labels.get(keys.CLUSTER_NAME) == contract.cluster_name(parent)
    )
    seen = frozenset(map(_standing, labelled))
    return _ConfirmChildren(parent, model.KIND, seen, why=f"check that every {model.KIND.kind} has been seen")


def before_more_machines(view: View, parent: Resource) -> list[Step]:
    if not (version := _marked(parent)):
        return [] if _begins_empty(parent) else [confirm_children(view, parent, Machine)]
    is_behind = view.of_kind(Machine.KIND).watched_up_to < version
    return [_AwaitMachines(why="make more Machines")] if is_behind else []


def confirm_batch(parent: Resource) -> Step:
    """Before a part is cleared away, since it may be of a batch that the parent's watch has yet to show."""
    return _ConfirmBatch(parent, why=f"check that {parent.kind} {parent.name} is making no other Machines")


def confirm_revision(deployment: Resource) -> Step:
    return _ConfirmRevision(deployment, why=f"check that {deployment.kind} {deployment.name} is at the same revision")


def confirm_recent(decided: datetime) -> Step:
    """A creation has no precondition, and a manager that wakes may go on with a batch that has come and gone."""
    return _ConfirmRecent(decided, why="check that the decision is recent")


def mark(view: View, parent: Resource, batch: Sequence[str]) -> dict[str, str]:
    """The annotation that outlasts a batch's names: how far the watch of Machines must have come to show them all."""
    made = filter(None, (view.get(Machine, Key(parent.namespace, name)) for name in batch))
    version = max((int(machine.metadata.resource_version) for machine in made), default=0)
    return {keys.CREATED: f"{parent.metadata.uid}/{version}"} if version > _marked(parent) else {}


def _begins_empty(parent: Resource) -> bool:
    """Only a set that its deployment made here does. One that was restored, moved or adopted brings Machines along."""
    if not parent.controller or keys.CREATED in parent.annotations:
        return False
    return parent.name.endswith(next(suffixes.of_set(parent.controller.uid, scale_down.revision(parent))))


def _marked(parent: Resource) -> int:
    """A mark that came from another store means nothing here."""
    uid, _, text = parent.annotations.get(keys.CREATED, "").partition("/")
    version = int(text) if uid == parent.metadata.uid and text.isdecimal() and len(text) < 20 else 0
    return version if version and version < int(parent.metadata.resource_version) else 0


def _standing(child: Resource) -> Hashable:
    return child.metadata.uid, child.controller and child.controller.uid, child.deleting


@dataclass(frozen=True)
class _ConfirmChildren(Step):
    parent: Resource
    kind: Kind
    seen: frozenset[Hashable] = field(repr=False)

    effect, log_level = Effect.REPAIR, logging.DEBUG

    async def perform(self, io: Effects) -> None:
        parent = self.parent
        label = f"{keys.CLUSTER_NAME}={contract.cluster_name(parent)}"
        io.step_aside()
        query = Query(self.kind, parent.namespace, label, metadata_only=True, thrifty=True)
        listing = await io.cluster().api.list(query)
        live = (msgspec.json.decode(item, type=Resource) for item in listing.items)
        own = (parent.kind, parent.name)
        children = (each for each in live if not each.controller or (each.controller.kind, each.controller.name) == own)
        if set(map(_standing, children)) != self.seen:
            raise Stale(f"the watch of {self.kind.plural} is behind")


@dataclass(frozen=True)
class _ConfirmBatch(ConfirmSpec):
    def _compare(self, live: Resource) -> None:
        super()._compare(live)
        if live.annotations.get(keys.CREATING) != self.obj.annotations.get(keys.CREATING):
            raise Stale(f"{self.obj} has recorded other names")


@dataclass(frozen=True)
class _ConfirmRevision(ConfirmLive):
    def _compare(self, live: Resource) -> None:
        super()._compare(live)
        if live.annotations.get(keys.REVISION) != self.obj.annotations.get(keys.REVISION):
            raise Stale(f"{self.obj} has begun another revision")


@dataclass(frozen=True)
class _ConfirmRecent(Step):
    decided: datetime

    effect, log_level = Effect.REPAIR, logging.DEBUG

    async def perform(self, io: Effects) -> None:
        if io.now() - self.decided > _DECISION_LASTS:
            raise Stale(f"it is over {_DECISION_LASTS.seconds} s old")


@dataclass(frozen=True)
class _AwaitMachines(Step):
    effect = Effect.REPAIR

    async def perform(self, io: Effects) -> None:
        raise Stale("the watch has yet to show the last ones that were made")
