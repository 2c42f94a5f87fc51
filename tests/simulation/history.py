"""One seeded history: a cluster is made, edited and deleted, in rounds of faults that each end at rest."""

import asyncio
import gc
import logging
import random
import traceback
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from typing import NamedTuple
from unittest.mock import patch

from capyard.engine import manager, status_queue
from capyard.kube.api import ApiError
from capyard.simulator import clock
from tests.simulation import classes, copies, edits, faults, freezes, rest, restores, shapes
from tests.simulation import objects as o
from tests.simulation.faulty_api import CALM
from tests.simulation.stage import Stage
from tests.simulation.trace import Broken, Trace

START = datetime(2030, 1, 1, tzinfo=UTC)
_DISASTERS = {restores.back_up: 4, restores.restore: 7, copies.drill: 3}


class Result(NamedTuple):
    seed: int
    trace: Trace
    broken: Broken | None

    def report(self, lines=60):
        shown = self.trace.lines[-lines:] if lines else self.trace.lines
        left_out = [f"({count} earlier lines)"] if (count := len(self.trace.lines) - len(shown)) else []
        verdict = f"Seed {self.seed}: {self.broken or 'every promise was kept'}"
        return "\n".join([*left_out, *shown, verdict])


async def random_story(stage, share_of_classes=0.25):
    rng = stage.rng
    if rng.random() < 0.25:
        stage.trace.fault("foreign provider")
        stage.has_foreign_provider = True
    await create(stage, (classes if rng.random() < share_of_classes else shapes).draw(rng))
    await _storm(stage, [restores.back_up, *_operations(stage, rng.choice([0, 0, 1, 2]))])
    for _ in range(rng.randint(1, 3)):
        if not await rest.come_to_rest(stage):
            break
        if rng.random() < 0.08:
            await copies.take_over_from_a_live_plane(stage)
        elif rng.random() < 0.2 and not await frozen_round(stage):
            break
        await _storm(stage, _operations(stage, rng.randint(1, 4)))
    # Some are deleted in the middle of whatever is going on.
    if rng.random() < 0.7 and await rest.come_to_rest(stage):
        await rest.check_a_restart_writes_nothing(stage)
    await _storm(stage, [edits.tear_down])
    await rest.come_to_rest(stage)


async def frozen_round(stage):
    """Edits and faults during a freeze, in which no Machine may be made from an edit. Returns as `come_to_rest`."""
    if len({edits.version_of(each).removeprefix("v")[:4] for each in stage.plane.groups()}) > 1:
        return True  # Workers of another minor version could not heal, and the edit that mends that would wait.
    await freezes.begin(stage)
    waiting = _draw(stage.rng, classes.WAITING if stage.topology else freezes.WEIGHTS, stage.rng.randint(1, 2))
    await _storm(stage, [*waiting, *_operations(stage, stage.rng.randint(1, 4))])
    if is_at_rest := await rest.come_to_rest(stage):
        freezes.check_that_the_cluster_says_so(stage)
    await freezes.end(stage)
    return is_at_rest


def plain_story(manifests, *operations):
    """No fault but those among the operations, and a rest after each."""

    async def story(stage):
        await create(stage, manifests)
        for operation in (*operations, edits.tear_down):
            await rest.come_to_rest(stage)
            await operation(stage)
        await rest.come_to_rest(stage)

    return story


async def create(stage, manifests):
    stage.manifests = manifests
    stage.expected.has_health_check = any("unhealthyNodeConditions" in str(obj) for obj in manifests)
    if any(obj["kind"] == "ClusterClass" for obj in manifests):
        stage.trace.fault("class")
        stage.topology = classes.ExpectedTopology(stage)
    stage.new_plane().start()
    for obj in (shapes.NAMESPACE, *manifests):
        stage.trace.note(o.OPERATOR, f"create {o.title(obj)} {obj.get('spec', {}).get('replicas', '')}".rstrip())
        await stage.plane.create(obj)


def run(seed, story=random_story):
    # When a cycle is collected depends on all that the process did before, and closing a generator is an event.
    gc.disable()
    try:
        # Most seeds have a manager as slow as a large fleet makes it, which also halves their cost.
        with (
            patch.object(manager, "_PAUSE_PER_OBJECT", 0.04) if seed % 5 != 4 else nullcontext(),
            # In a busy fleet every status that is no milestone waits as long as any may.
            patch.object(status_queue, "patience", lambda *_: status_queue.LONGEST_WAIT)
            if seed % 3 == 2
            else nullcontext(),
        ):
            return clock.run(_play(seed, story), START)
    finally:
        gc.enable()
        gc.collect()


def _operations(stage, count):
    return _draw(stage.rng, (classes if stage.topology else edits).WEIGHTS | _DISASTERS, count)


def _draw(rng, weights, count):
    return rng.choices(list(weights), list(weights.values()), k=count)


async def _storm(stage, operations):
    """Each operation and each fault comes after a random number of writes, which is when there is much to disturb."""
    rng = stage.rng

    async def operate():
        for operation in operations:
            await stage.writes(rng.randint(1, 40), patience=rng.choice([0, 2, 30]))
            try:
                await operation(stage)
            except ApiError as refusal:
                stage.trace.note(o.OPERATOR, f"refused: {refusal}")

    async def strike(fault):
        await stage.writes(rng.randint(1, 80), patience=rng.choice([0, 10, 40]))
        await fault(stage)

    stage.fault_rates = faults.draw_rates(rng)
    await asyncio.gather(operate(), *map(strike, _draw(rng, faults.WEIGHTS, rng.randint(0, 4))))
    await stage.writes(rng.randint(1, 200), patience=60)
    stage.fault_rates = CALM
    stage.trace.note("", "the faults stop")


async def _play(seed, story):
    async with asyncio.TaskGroup() as tasks:
        stage = Stage(random.Random(seed), tasks)

        async def tell():
            try:
                await story(stage)
            except Broken as broken:
                stage.trace.broken.done() or stage.trace.broken.set_result(broken)
            else:
                stage.trace.broken.done() or stage.trace.broken.set_result(None)

        with _errors_noted(stage.trace):
            telling = tasks.create_task(tell())
            broken = await stage.trace.broken
        for task in asyncio.all_tasks() - {asyncio.current_task()} | {telling}:
            task.cancel()
    return Result(seed, stage.trace, broken)


@contextmanager
def _errors_noted(trace):
    """The engine survives any error in a controller, and logs a traceback. Here that is a failure."""

    class Handler(logging.Handler):
        def emit(self, record):
            trace.note("log", record.getMessage())
            if record.exc_info:
                trace.fail(0, "".join(traceback.format_exception(record.exc_info[1])))

    logger, handler = logging.getLogger("capyard"), Handler(logging.WARNING)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
