"""Runs controllers: decides for each object whenever something that it read has changed, and acts on the outcome."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, NoReturn

from msgspec.structs import replace

from capyard.api import conditions
from capyard.engine.caches import Caches
from capyard.engine.connections import Connections
from capyard.engine.context import StepContext
from capyard.engine.controller import Controller, Event, Outcome
from capyard.engine.environment import Environment
from capyard.engine.events import Recorder, log_fields
from capyard.engine.executor import Executor, Journal, Report, Result, log_step
from capyard.engine.gate import Denied, Gate
from capyard.engine.observations import NotLoaded, Observation, Unreadable
from capyard.engine.shard import ALL_CLUSTERS, Shard
from capyard.engine.status import StatusWriter
from capyard.engine.status_queue import StatusQueue
from capyard.engine.steps import Effect, Step, flatten
from capyard.engine.validation import Reader, Validation
from capyard.engine.view import View, watch_spec
from capyard.kube.api import Api
from capyard.kube.decoding import Undecodable
from capyard.kube.election import Term
from capyard.kube.objects import Key, Model, Resource, dig
from capyard.kube.queue import WorkQueue, backoff

log = logging.getLogger(__name__)

_WORKERS = 16
_LONGEST_RETRY = 60.0
_STALE_BEFORE_FAILING = 8
# The more objects a decision reads, the longer the next one waits. Otherwise 500 Machines would cost quadratic time.
_PAUSE_PER_OBJECT = 0.0002

Meter = Callable[[str, str, float], None]
"""Is called after each decision, with the controller's name, the result, and the seconds that it all took."""


class _Item(NamedTuple):
    controller: Controller[Any]
    key: Key


class _Decision(NamedTuple):
    outcome: Outcome
    steps: Sequence[Step] = ()
    """The outcome's steps, flattened."""
    denied: Denied | None = None
    failure: str | None = None
    """Why the controller could not decide."""


@dataclass(slots=True)
class _ReconcileState:
    """What the manager remembers of one object between decisions, until it is at rest. Losing it is harmless."""

    status: StatusWriter
    failure: str = ""
    withheld: str = ""
    stale: Sequence[str] = ()
    failed_attempts: int = 0
    last_steps: tuple[str, ...] = ()
    repeats: int = 0


class Manager:
    """The reconcile loop of some controllers, with their caches and their work queue.

    A manager lives for one leader term. No object is decided by two workers at once. `gate` says which steps are
    forbidden, `plane` is the plane ID, and `term` is the Lease that validation checks before irreversible steps.
    """

    def __init__(
        self,
        api: Api,
        controllers: Sequence[Controller[Any]],
        *,
        gate: Gate,
        plane: str = "",
        term: Term | None = None,
        environment: Environment | None = None,
        journal: Journal = log_step,
        shard: Shard = ALL_CLUSTERS,
        meter: Meter = lambda controller, result, seconds: None,
    ) -> None:
        environment = environment or Environment()
        self.ready, self.shard, self._meter = asyncio.Event(), shard, meter
        self._controllers, self._clock, self._journal = controllers, environment.now, journal
        self._seeds = random.Random(environment.chance.getrandbits(128))
        self._tasks = asyncio.TaskGroup()
        self._queue: WorkQueue[_Item] = WorkQueue()
        self._connections = Connections(api, environment)
        self._caches = Caches(self._connections, self._tasks, self._wake, shard.namespace, plane)
        self._gate, self._reader = gate, Reader(self._caches, self._tasks, term)
        self._status_queue = StatusQueue(self._tasks)
        self._recorder = Recorder(api, environment.now)
        self._workers = asyncio.Semaphore(_WORKERS)
        self._states: dict[_Item, _ReconcileState] = {}
        self._idle_at_start: set[_Item] = set()
        """The objects that looked settled when the manager started, and have not been decided since."""
        self._working: set[asyncio.Task[None]] = set()
        self._is_draining = False

    @property
    def waiting(self) -> int:
        """How many objects are queued for a decision."""
        return self._queue.waiting

    def view(self) -> View:
        """A view for a reader outside the loop, such as the metrics. Its reads wake nobody."""
        return View(self._caches)

    def record(self, component: str, obj: Resource, event: Event, occasion: str = "") -> None:
        """Records an Event that belongs to no status and no step."""
        self._recorder.record(component, obj, event, occasion)

    async def drain(self, seconds: float) -> None:
        """Stops deciding, and waits up to `seconds` for the steps that are under way."""
        self._is_draining = True
        if self._working:
            await asyncio.wait(self._working, timeout=seconds)

    def refresh(self, observation: Observation[Any]) -> None:
        """Tells the manager that what an observation reads has changed."""
        self._caches.refresh(observation)

    async def run(self) -> NoReturn:
        """Runs until it is cancelled. Sets `ready` once each controller's kind has been listed."""
        async with self._connections, self._tasks:
            try:
                await self._dispatch()
            finally:
                self._caches.close()
        raise AssertionError("a task group ends only by raising")

    async def _dispatch(self) -> NoReturn:
        self._tasks.create_task(self._recorder.run())
        self._tasks.create_task(self._status_queue.run())
        self._tasks.create_task(self._caches.sweep())
        for controller in self._controllers:
            self._caches.follow(watch_spec(controller.model), partial(self._subject_changed, controller))
        for controller in self._controllers:
            await self._caches.listed(watch_spec(controller.model))
        self.ready.set()
        while True:
            await self._workers.acquire()
            item = await self._queue.take()
            if not self._is_draining:
                self._working.add(work := self._tasks.create_task(self._work(item)))
                work.add_done_callback(self._working.discard)
            # Lets watches and webhooks in between decisions.
            await asyncio.sleep(0)

    def _subject_changed(self, controller: Controller[Any], obj: Resource, is_after_first_list: bool) -> None:
        item = _Item(controller, obj.key)
        if is_after_first_list or _changed_while_down(obj):
            self._idle_at_start.discard(item)
        else:
            self._idle_at_start.add(item)
        self._wake(item)

    def _wake(self, item: _Item) -> None:
        """Queues an object. After a start each cache that fills wakes the idle ones, which stay low in priority."""
        self._queue.add(item, urgent=item not in self._idle_at_start)

    async def _work(self, item: _Item) -> None:
        slot = [self._workers]

        def release_worker() -> None:
            if slot:
                slot.pop().release()

        rest = 0.0
        try:
            rest = await self._reconcile(item, release_worker)
        finally:
            release_worker()
            self._queue.done(item, rest=rest)

    async def _reconcile(self, item: _Item, release_worker: Callable[[], None]) -> float:
        """Decides for one object, performs the steps and proposes its status. Returns the pause before the next."""
        self._caches.dependencies.settle()
        if (obj := self._subject(item)) is None:
            return 0
        state = self._states.get(item) or self._new_state(item)
        view = View(self._caches, state.failure)
        now, started = self._clock().replace(microsecond=0), time.monotonic()
        if (decision := self._decide(item, obj, view, now)) is None:
            return 0

        outcome, report = decision.outcome, Report(failures=[decision.failure] if decision.failure else [])
        if decision.steps:
            # Proposed first as well, so that a long batch does not keep the status from being written.
            state.status.propose(obj, _status(item, obj, outcome, state, now), outcome.events)
            report = await self._execute(item, obj, view, decision, release_worker)
        self._schedule_next(item, state, outcome, report)
        status = _status(item, obj, outcome, state, now)
        differs = state.status.propose(obj, status, outcome.events)
        if differs and not self._queue.is_due_again(item):
            milestone = item.controller.milestone
            if milestone(status) != milestone(dig(obj, "status")):
                await state.status.write()
        self._meter(item.controller.name, report.result, time.monotonic() - started)

        # Steps that succeed and are then asked for again have no effect, or are being undone by somebody.
        steps = tuple(step.why for step in decision.steps)
        had_no_effect = steps and steps == state.last_steps and report.result is Result.SUCCESS
        state.repeats, state.last_steps = state.repeats + 1 if had_no_effect else 0, steps
        if not (steps or differs or state.failure):
            del self._states[item]
        return view.objects_read * _PAUSE_PER_OBJECT + (backoff(state.repeats, 5) if state.repeats > 1 else 0)

    def _subject(self, item: _Item) -> Resource | None:
        """The object to decide for. None if it is gone or cannot be read; its next change wakes it again."""
        try:
            obj: Resource | None = View(self._caches).get(item.controller.model, item.key)
        except Undecodable as error:
            log.error("%s", error)
            event = Event("Unreadable", str(error), warning=True)
            self._recorder.record(item.controller.name, error.placeholder, event)
            return None
        if obj is None:
            self._caches.dependencies.record(item, set())
            if gone := self._states.pop(item, None):
                gone.status.discard()
        return obj

    def _decide(self, item: _Item, obj: Resource, view: View, now: datetime) -> _Decision | None:
        """Calls the controller and the gate. None if the object is another shard's, or a cache is still loading."""
        decision = None
        try:
            if self.shard.covers(obj, view):
                outcome = item.controller.decide(obj, view, now, self._seeds.getrandbits(64))
                steps = list(flatten(outcome.steps))
                only_repairs = all(step.effect is Effect.REPAIR for step in steps)
                decision = _Decision(outcome, steps, None if only_repairs else self._gate(view, obj))
            else:
                self._states.pop(item).status.discard()
        except NotLoaded:
            self._caches.dependencies.record(item, view.reads, finished=False)
            if item in self._idle_at_start:
                self._queue.stall(item)
            return None
        except Exception as error:
            is_a_bug = not isinstance(error, Unreadable | Undecodable)
            log.error("%s: cannot decide: %s", obj, error, exc_info=is_a_bug, extra=log_fields(obj))
            self.record(item.controller.name, obj, Event("CannotDecide", str(error), warning=True))
            decision = _Decision(Outcome(), failure=f"Cannot decide what to do: {error}")
        self._caches.dependencies.record(item, view.reads)
        self._idle_at_start.discard(item)
        return decision

    async def _execute(
        self, item: _Item, obj: Resource, view: View, decision: _Decision, release_worker: Callable[[], None]
    ) -> Report:
        denied = decision.denied
        allowed = [step for step in decision.steps if not denied or step.effect not in denied.effects]
        validation = Validation(self._reader, obj, view.reads, allowed)
        if validation.may_hang:
            release_worker()
        await validation.run()
        executor = Executor(obj, denied, partial(self._recorder.record, item.controller.name), self._performed)
        await executor.run(decision.outcome.steps, StepContext(self._caches, release_worker, validation.check, {}))
        return executor.report

    def _performed(self, subject: Resource, step: Step) -> None:
        self._status_queue.give_way()
        self._journal(subject, step)

    def _new_state(self, item: _Item) -> _ReconcileState:
        record = partial(self._recorder.record, item.controller.name)
        writer = StatusWriter(self._caches, self._status_queue, record, partial(self._queue.add_after, item, 1))
        self._states[item] = _ReconcileState(writer)
        return self._states[item]

    def _schedule_next(self, item: _Item, state: _ReconcileState, outcome: Outcome, report: Report) -> None:
        """Sets the timers for the outcome's wake time and for a retry, and notes what the conditions must say."""
        if outcome.wake_at is not None:
            seconds = (outcome.wake_at - self._clock()).total_seconds()
            self._queue.add_after(item, seconds + 0.01 if seconds > 0 else 1)
        state.withheld = report.withheld[0] if report.withheld else ""
        # Losing one race after another is progress. Losing the same one again and again is not.
        if not report.failures and (not report.stale or report.stale != state.stale):
            state.failed_attempts = 0
        state.stale = report.stale
        if not report.failures and not report.stale:
            state.failure = ""
            return
        self._queue.add_after(item, backoff(state.failed_attempts, _LONGEST_RETRY))
        state.failed_attempts += 1
        if report.failures or state.failed_attempts > _STALE_BEFORE_FAILING:
            state.failure = min(report.failures or report.stale)


def _changed_while_down(obj: Resource) -> bool:
    """Whether the object was made, edited or deleted while no manager ran."""
    if obj.deleting:
        return True
    status = dig(obj, "status")
    return hasattr(status, "observed_generation") and status.observed_generation != obj.metadata.generation


def _status(item: _Item, obj: Resource, outcome: Outcome, state: _ReconcileState, now: datetime) -> Model | None:
    """The outcome's status, with the conditions that say why its steps are not being done."""
    status: Any = outcome.status or dig(obj, "status")
    if status is None or item.controller.secondary:
        return None
    wanted, drop = [], [conditions.STEP_FAILED, conditions.STEP_WITHHELD]
    if state.failure:
        wanted.append(conditions.true(conditions.STEP_FAILED, "Retrying", state.failure))
    if state.withheld:
        wanted.append(conditions.true(conditions.STEP_WITHHELD, "ClusterHeld", state.withheld))
    if not wanted and not any(each.type in drop for each in status.conditions):
        return outcome.status
    drop = [type_ for type_ in drop if conditions.find(wanted, type_) is None]
    merged = conditions.merge(status.conditions, wanted, obj.metadata.generation, now, drop)
    return replace(status, conditions=merged)  # type: ignore[no-any-return]
