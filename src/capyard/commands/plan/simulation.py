"""Runs the controllers on one cluster until nothing more happens, and notes what they did to Machines."""

import asyncio
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from capyard.api import conditions
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.extension import ExtensionConfig
from capyard.api.health import MachineHealthCheck
from capyard.api.in_place import IN_PROGRESS
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.commands.plan import fields, setup
from capyard.commands.plan.classes import old_versions
from capyard.commands.plan.extensions import Extensions
from capyard.commands.plan.failures import NEVER_ENDS, NEVER_STARTS, Failures
from capyard.commands.plan.hosts import BOOT_SECONDS, PlanSim
from capyard.commands.plan.initial_state import InitialState, Objects, controller_of, is_ours, of_kind, ref_of, typed
from capyard.commands.plan.model import Notice, Reason
from capyard.commands.plan.server_pool import ServerPool
from capyard.commands.plan.stubs import Release, Stubs
from capyard.controllers import registry
from capyard.controllers.health import verdicts
from capyard.engine.steps import Delete, Patch, Step
from capyard.kube.api import NotFound
from capyard.kube.objects import GroupKind, Json, Key, Resource, dig, to_json
from capyard.kube.patches import merge_patch
from capyard.lifecycle.in_place.marks import Mark
from capyard.ownership.links import MACHINE, Ref
from capyard.simulator import clock
from capyard.simulator.server import Change
from capyard.simulator.world import World, running

# Longer than a failed step waits to be tried again.
_QUIET_SECONDS = 70
_LONGEST_WAIT = 3600
_MOST_IDLE_ROUNDS = 5
_MOST_SHORT_LIVED = 10


class Abandoned(Exception):
    """The command has stopped waiting for the plan, as after Ctrl-C."""


class MachineEvent(NamedTuple):
    """When something happened to a Machine, and under which parent."""

    parent: Ref
    """The Machine's deployment, control plane, pool or set, or else the Machine itself."""
    at: float
    """In seconds from the start."""


@dataclass
class MachineOutcome:
    """What happened to a Machine that existed at the start."""

    deleted: MachineEvent | None = None
    deletion: Step | None = None
    """The step that deleted it. None if it was deleted before the plan, or by the garbage collector."""
    updated: MachineEvent | None = None
    updates: list[Reason] = field(default_factory=list)
    awaited: list[str] = field(default_factory=list)
    """The hooks and finalizers that had to be released."""


class Obstacle(NamedTuple):
    """Something that is wrong with a Machine, and that does not end by itself."""

    machine: str
    cause: str
    is_blocking: bool
    """Whether it leaves work unfinished in any case. Otherwise it only explains why a parent has stopped."""


@dataclass
class Trace:
    """Everything that a simulation has shown."""

    ended: datetime
    created: dict[Key, MachineEvent] = field(default_factory=dict)
    """The Machines that get a new host, and keep it."""
    outcomes: defaultdict[Key, MachineOutcome] = field(default_factory=lambda: defaultdict(MachineOutcome))
    short_lived: defaultdict[Ref, list[Step]] = field(default_factory=lambda: defaultdict(list))
    """By parent, the deletions of Machines that had only just been made."""
    rounds: defaultdict[Ref, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    """By parent, when the first Machine of each version was made."""
    upgraded_again: defaultdict[tuple[Ref, str], list[Step]] = field(default_factory=lambda: defaultdict(list))
    """Where an upgrade has several steps, the deletions of new Machines, by their parent and their version."""
    never_settled: list[Ref] = field(default_factory=list)
    """What was still being written when the simulation gave up."""
    foreign: set[GroupKind] = field(default_factory=set)
    end: Objects = field(default_factory=dict)
    sizes: Counter[Ref] = field(default_factory=Counter)
    """How many Machines each parent has at the end."""
    obstacles: defaultdict[Ref, list[Obstacle]] = field(default_factory=lambda: defaultdict(list))
    """By parent."""
    about_extensions: list[Notice] = field(default_factory=list)


def simulate(state: InitialState, failures: Failures, abandoned: threading.Event) -> Trace:
    """Runs on a virtual clock, in the caller's thread. Raises Abandoned once `abandoned` is set."""

    async def main() -> Trace:
        return await _Run(state, failures, abandoned).until_settled()

    return clock.run(main(), state.now)


class _Run:
    def __init__(self, state: InitialState, failures: Failures, abandoned: threading.Event) -> None:
        self._state, self._abandoned, self._trace = state, abandoned, Trace(state.now)
        self._extensions = Extensions(state)
        self._world = World(random.Random(0), journal=self._note_step, extensions=self._extensions)
        self._hosts, self._trace.foreign = setup.set_up(self._world, state, failures)
        self._failures, self._servers = failures, ServerPool(state)
        self._clock = asyncio.get_running_loop().time
        self._last_written, self._last_write = state.ref, 0.0
        self._new_machines: dict[Key, MachineEvent] = {}

    async def until_settled(self) -> Trace:
        world, trace = self._world, self._trace
        self._note_what_is_under_way()
        world.server.observers.append(self._note_write)
        # The input has passed admission. Ours would refuse some of what upstream's controllers may write.
        world.admit_with_defaults_only()
        await self._prune()
        existing = {ref.key for ref, _ in of_kind(self._state.objects, Machine)}
        stubs = Stubs(self._hosts, trace.foreign, self._failures, self._servers, existing)
        controllers = [each for each in registry.controllers() if each.model is not ExtensionConfig]
        controllers += stubs.controllers()
        wrap = old_versions.serve(world.server, self._state.objects)
        tasks = [world.collector(), world.manager(wrap, controllers=controllers)]
        if any(
            ref.kind.group and not is_ours(ref.kind) and ref.kind not in trace.foreign for ref in self._state.objects
        ):
            tasks.append(world.provider(sim=PlanSim(world.hosts, self._hosts)))
        async with running(*tasks):
            await self._wait()
        trace.ended, trace.end = clock.now(), {ref_of(obj): obj for obj in world.server.everything()}
        trace.about_extensions = list(self._extensions.notices())
        trace.sizes = Counter(self._event(machine).parent for _, machine in of_kind(trace.end, Machine))
        for machine in typed(trace.end, Machine):
            parent = self._event(trace.end[Ref(MACHINE, machine.key)]).parent
            trace.obstacles[parent] += self._obstacles(machine)
        return trace

    async def _prune(self) -> None:
        server = self._world.server
        for ref in self._state.pruned:
            if obj := self._state.objects.get(ref):
                with suppress(NotFound):
                    await self._world.api().delete(server.kind_of(obj), ref.key)

    def _obstacles(self, machine: Machine) -> Iterator[Obstacle]:
        """What is still wrong with a Machine at the end."""
        failures, host = self._failures, machine.spec.infrastructure_ref
        is_paused = conditions.is_true(machine.status.conditions, "Paused")
        for failure in failures.of_machines.get(machine.key, ()):
            if failure.trouble in NEVER_ENDS:
                yield Obstacle(machine.name, f"its deletion is stuck. {failure.cause}", is_blocking=not is_paused)
            elif failure.trouble not in NEVER_STARTS:
                yield Obstacle(machine.name, failure.cause, is_blocking=False)
        if machine.status.node_ref or machine.deleting or is_paused:
            return
        if host.name in self._servers.waiting:
            cause: str | None = "no SSHHost is free for it"
        elif failures.is_unreachable:
            cause = self._hosts.failing.get(host.name, "the cluster cannot be reached")
        else:
            cause = self._hosts.failing.get(host.name, failures.of_infrastructure)
        if cause:
            yield Obstacle(machine.name, f"no Node will join, because: {cause}", is_blocking=True)

    async def _wait(self) -> None:
        """Waits until nothing has been written for a while, or until it is clear that this will never be so."""
        trace, window = (
            self._trace,
            _QUIET_SECONDS + min(max(_waits(self._state, self._failures), default=0), _LONGEST_WAIT),
        )
        progress, progressed_at = 0, 0.0
        while self._clock() < self._last_write + window:
            await asyncio.sleep(BOOT_SECONDS)
            if self._abandoned.is_set():
                raise Abandoned
            deleted = sum(bool(outcome.deleted) for outcome in trace.outcomes.values())
            if (done := len(trace.created) + deleted + sum(map(len, trace.upgraded_again.values()))) > progress:
                progress, progressed_at = done, self._clock()
            trace.never_settled = [ref for ref, steps in trace.short_lived.items() if len(steps) > _MOST_SHORT_LIVED]
            if not trace.never_settled and self._last_write > progressed_at + _MOST_IDLE_ROUNDS * window:
                trace.never_settled = [self._last_written]
            if trace.never_settled:
                return

    def _note_what_is_under_way(self) -> None:
        for ref, machine in of_kind(self._state.objects, Machine):
            edit = self._state.edits.get(ref)
            if machine["metadata"].get("deletionTimestamp"):
                self._trace.outcomes[ref.key].deleted = self._event(machine)
            elif edit and not edit.old and not machine["spec"].get("providerID"):
                self._trace.created[ref.key] = self._event(machine)
            elif IN_PROGRESS in (machine["metadata"].get("annotations") or ()):
                self._note_reasons(machine, [Reason(message="its update is under way")])
            elif edit and edit.old:
                self._note_update(edit.old, edit.new)

    def _note_write(self, change: Change) -> None:
        obj, trace = change.new or change.old, self._trace
        # Tokens are renewed for ever, and Events are no work.
        if obj is None or change.kind.group in ("", KubeadmConfig.KIND.group):
            return
        ref = ref_of(obj)
        self._last_written, self._last_write = ref, self._clock()
        if ref.kind != MACHINE:
            return
        if change.old is None:
            event = trace.created[ref.key] = self._new_machines[ref.key] = self._event(obj)
            trace.rounds[event.parent].setdefault(obj["spec"].get("version", ""), event.at)
            if cause := self._failures.of_new_machine(controller_of(obj)):
                self._hosts.failing[obj["spec"]["infrastructureRef"]["name"]] = cause
        elif change.new is None or "deletionTimestamp" in obj["metadata"]:
            trace.created.pop(ref.key, None)
            if self._existed(ref.key):
                trace.outcomes[ref.key].deleted = trace.outcomes[ref.key].deleted or self._event(obj)
        was_updating, is_updating = (
            IN_PROGRESS in (dig(x, "metadata", "annotations") or ()) for x in (change.old, obj)
        )
        if was_updating and not is_updating and (version := obj["spec"].get("version")):
            self._hosts.upgrade(obj["spec"]["infrastructureRef"]["name"], version)
        if change.new is None:
            self._hosts.remove(host := obj["spec"]["infrastructureRef"]["name"])
            self._servers.release(host)

    def _note_step(self, subject: Resource, step: Step) -> None:
        if not isinstance(step, Release | Delete | Patch) or not isinstance(step.obj, Machine):
            return
        key, outcomes = step.obj.key, self._trace.outcomes
        if not self._existed(key):
            if isinstance(step, Delete) and key in self._new_machines:
                self._note_replaced_again(self._new_machines[key].parent, step.obj, step)
        elif isinstance(step, Release):
            outcomes[key].awaited += step.awaited
        elif isinstance(step, Delete):
            outcomes[key].deletion = step
        elif isinstance(step, Mark):
            self._note_reasons(to_json(step.obj), map(fields.of_cause, step.causes))
        # A Machine's own controller only copies what its providers report.
        elif not isinstance(subject, Machine):
            machine = to_json(step.obj)
            self._note_update(machine, merge_patch(machine, step.patch))

    def _note_replaced_again(self, parent: Ref, machine: Machine, step: Step) -> None:
        if any(cause.field.endswith("spec.version") for cause in step.causes):
            self._trace.upgraded_again[parent, machine.spec.version].append(step)
        else:
            self._trace.short_lived[parent].append(step)

    def _note_update(self, old: Json, new: Json) -> None:
        self._note_reasons(old, fields.changed(old, new))

    def _note_reasons(self, machine: Json, reasons: Iterable[Reason]) -> None:
        if changes := list(reasons):
            outcome = self._trace.outcomes[ref_of(machine).key]
            outcome.updated = outcome.updated or self._event(machine)
            outcome.updates += changes

    def _existed(self, machine: Key) -> bool:
        return self._state.before(Ref(MACHINE, machine)) is not None and machine not in self._new_machines

    def _event(self, machine: Json) -> MachineEvent:
        parent = controller_of(machine) or ref_of(machine)
        if parent.kind == MachineSet.KIND.group_kind:
            machine_set = self._world.server.store.get(MachineSet.KIND, parent.key) or self._state.objects.get(parent)
            parent = (controller_of(machine_set) if machine_set else None) or parent
        return MachineEvent(parent, self._clock())


def _waits(state: InitialState, failures: Failures) -> Iterator[int]:
    """The lengths of the timers after which a controller may act, though nothing was written meanwhile."""
    for ref, obj in state.objects.items():
        if is_ours(ref.kind):
            yield dig(obj, "spec", "minReadySeconds") or dig(obj, "spec", "template", "spec", "minReadySeconds") or 0
            if any(failures.find(key, *NEVER_ENDS) for key in failures.of_machines):
                for path in ((), ("template", "spec"), ("machineTemplate", "spec")):
                    timeouts = dig(obj, "spec", *path, "deletion") or {}
                    yield from (value for name, value in timeouts.items() if name.endswith("TimeoutSeconds"))
    if failures.of_machines or any(map(setup.may_be_unhealthy, typed(state.objects, Machine))):
        for check in typed(state.objects, MachineHealthCheck):
            checks = check.spec.checks
            if any(failures.find(key, *NEVER_STARTS) for key in failures.of_machines):
                startup = checks.node_startup_timeout_seconds
                yield verdicts.STARTUP_SECONDS if startup is None else startup
            yield from (each.timeout_seconds for each in checks.unhealthy_node_conditions)
            yield from (each.timeout_seconds for each in checks.unhealthy_machine_conditions)
