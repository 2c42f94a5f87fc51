from dataclasses import dataclass, field

from capyard.engine.effects import Effects, Stale
from capyard.engine.executor import Executor, Report
from capyard.engine.steps import Effect, Independent, Step
from capyard.errors import Failure
from capyard.kube.objects import Resource


@dataclass(frozen=True)
class Change(Step):
    done: list = field(repr=False)
    raises: Exception | None = None

    async def perform(self, io):
        if self.raises:
            raise self.raises
        self.done.append(self.why)


class Mend(Change):
    effect = Effect.REPAIR


async def run(steps, held=False):
    events = []
    executor = Executor(Resource(), held, lambda obj, event: events.append(event))
    await executor.run(steps, Effects(None, lambda: None, {}))
    return executor.report, events


async def test_a_failure_ends_its_own_chain_and_what_follows_but_no_independent_chain():
    done = []
    failing = [Change(done, Failure("no room"), why="make a", failure_event="FailedCreate"), Change(done, why="use a")]
    others = [[Change(done, why=f"make {number}")] for number in range(20)]
    report, events = await run([Independent([failing, *others]), Change(done, why="finish")])
    assert sorted(done) == sorted(f"make {number}" for number in range(20))
    assert report == Report(failures=["Cannot make a: no room"])
    assert events == [("FailedCreate", "Cannot make a: no room", True)]


async def test_a_stale_step_is_no_failure_and_records_no_event():
    report, events = await run([Change([], Stale("it changed"), why="patch a", event="Patched")])
    assert (report.failures, report.stale, events) == ([], ["Cannot patch a: it changed"], [])


async def test_a_hold_lets_only_repairs_through_and_none_that_rest_on_a_change():
    done = []
    chains = [[Mend(done, why="own a")], [Change(done, why="delete b"), Mend(done, why="forget b")]]
    report, _ = await run([Independent(chains)], held=True)
    assert (done, report.withheld) == (["own a"], ["delete b"])
