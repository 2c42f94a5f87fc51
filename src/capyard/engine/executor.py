"""Performs steps. Nothing else does, so no controller can get around the gate or validation."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from capyard.engine.context import Stale, StepContext
from capyard.engine.controller import Event
from capyard.engine.events import log_fields
from capyard.engine.gate import Denied
from capyard.engine.steps import Independent, Step, Steps
from capyard.errors import Failure
from capyard.kube.api import KubeError
from capyard.kube.objects import Resource

log = logging.getLogger(__name__)

_CHAINS_AT_ONCE = 8

Journal = Callable[[Resource, Step], None]
"""Is called after each step that has been performed, with the object whose decision it was."""


def log_step(subject: Resource, step: Step) -> None:
    log.log(step.log_level, "%s: %s", subject, step.why, extra=_log_fields(subject, step))


def _log_fields(subject: Resource, step: Step) -> dict[str, dict[str, str]]:
    """The extra fields of a JSON log line."""
    return log_fields(subject, step=type(step).__name__, reason=step.why)


class Result(StrEnum):
    """How a decision's steps ended. The values are those of the metric's label `result`."""

    SUCCESS = "success"
    HELD = "held"
    STALE = "stale"
    ERROR = "error"


@dataclass
class Report:
    """One sentence for each step that failed, was stale, or was withheld by the gate."""

    failures: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)

    @property
    def result(self) -> Result:
        if self.failures:
            return Result.ERROR
        if self.stale:
            return Result.STALE
        return Result.HELD if self.withheld else Result.SUCCESS


class Executor:
    """Performs the steps of one decision.

    Guarantees:
    - A step whose effect the gate has denied is not performed.
    - A step that has premises is performed only if validation has confirmed them within the last 10 s.
    - The steps of a chain run in order, and the chain ends at the first that fails, is stale or is withheld. Other
      chains of an `Independent` go on.
    - A step's exception never escapes. It ends up in `report`, and a failure also becomes a Warning Event.

    Assumptions:
    - Each step states its effect and its premises truthfully.
    - Each step writes through its `StepContext`, which adds the preconditions.

    Caveats:
    - There is no transaction and no rollback. The process can die between two steps, so the next decision must be able
      to go on from any of them.
    - A step that failed may still have taken effect, if only its answer was lost.
    - The gate is asked once for each decision. A hold that begins later does not stop steps that are under way.
    """

    def __init__(
        self,
        subject: Resource,
        denied: Denied | None,
        record: Callable[[Resource, Event], None],
        journal: Journal = log_step,
    ) -> None:
        self._subject, self._denied, self._record, self._journal = subject, denied, record, journal
        self.report = Report()

    async def run(self, steps: Steps, io: StepContext) -> bool:
        """Performs a chain of steps. Returns whether all of them were performed."""
        for step in steps:
            attempt = self._run_concurrently(step, io) if isinstance(step, Independent) else self._perform(step, io)
            if not await attempt:
                return False
        return True

    async def _run_concurrently(self, step: Independent, io: StepContext) -> bool:
        chains = iter(step.chains)

        async def work() -> bool:
            return all([await self.run(chain, io.branch()) for chain in chains])

        return all(await asyncio.gather(*(work() for _ in step.chains[:_CHAINS_AT_ONCE])))

    async def _perform(self, step: Step, io: StepContext) -> bool:
        if self._denied and step.effect in self._denied.effects:
            self.report.withheld.append(f"Waiting to {step.why}: {self._denied.why}")
            return False
        try:
            if step.premises:
                io.check_premises()
            await step.perform(io)
        except Stale as stale:
            log.debug("%s: did not %s: %s", self._subject, step.why, stale)
            self.report.stale.append(f"Cannot {step.why}: {stale}")
            return False
        except Exception as error:
            failure = f"Cannot {step.why}: {str(error) or type(error).__name__}"
            expected = isinstance(error, KubeError | Failure | OSError)
            log.warning("%s: %s", self._subject, failure, exc_info=not expected, extra=_log_fields(self._subject, step))
            self.report.failures.append(failure)
            self._record(
                step.event_on or self._subject, Event(step.failure_event or "StepFailed", failure, warning=True)
            )
            return False
        self._journal(self._subject, step)
        if step.event:
            self._record(step.event_on or self._subject, Event(step.event, step.why[:1].upper() + step.why[1:]))
        return True
