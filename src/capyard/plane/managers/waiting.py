"""Waits, from outside the supervisor, for it to act on the records."""

import asyncio
import time
from collections.abc import Callable, Sequence

from capyard.errors import Failure
from capyard.plane import logs
from capyard.plane.home import Home, ManagerRecord, ManagerState
from capyard.plane.managers.record import Record

_PROGRESS_SECONDS = 15


async def until_started(
    home: Home, records: Sequence[Record], timeout: float, say: Callable[[str], None]
) -> dict[str, ManagerRecord]:
    """Waits until none of the records' managers is still starting, or for `timeout`. Returns them by their parts."""
    revisions = {each.part: record.revision for record in records for each in record.deployments}
    deadline, next_message = time.monotonic() + timeout, time.monotonic() + _PROGRESS_SECONDS
    while True:
        if not (runtime := home.runtime()):
            raise Failure("The embedded plane has stopped. Start it with `capyard up`.")
        current = {part: each for part, each in runtime.managers.items() if each.revision == revisions.get(part)}
        managers = {part: current.get(part, ManagerRecord()) for part in revisions}
        starting = [part for part, each in managers.items() if each.state is ManagerState.STARTING]
        if not starting or time.monotonic() > deadline:
            return managers
        if time.monotonic() > next_message:
            say(f"Waiting for {starting[0]}, which {managers[starting[0]].problem}")
            next_message += _PROGRESS_SECONDS
        await asyncio.sleep(0.05)


def describe(home: Home, part: str, manager: ManagerRecord) -> str:
    """Says why a manager is not ready. For one that runs and hangs, that takes the end of its log."""
    text = f"{part} {manager.problem}"
    if not home.log(part).exists() or manager.state is ManagerState.STOPPED:
        return text
    if manager.state is ManagerState.STARTING and manager.process.pid:
        text += f". Its log ends with: {logs.exit_cause(home.log(part))}"
    return f"{text}\nSee `capyard logs {part}`."
