"""Waits, by watching objects, until a function of them finds nothing left to wait for."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from capyard.api.common import Condition
from capyard.api.conditions import bullet
from capyard.errors import Failure
from capyard.kube.api import Api, Query
from capyard.kube.informer import Informer
from capyard.kube.objects import Unstructured
from capyard.kube.store import Store

_SETTLE_SECONDS = 0.03
_FIRST_LOOK_SECONDS = 10
_LOOK_AGAIN_SECONDS = 1
_BLOCKED_SECONDS = 2
"""How long a blocker must stand. Just after a write that mends it, the statuses still tell of it."""


@dataclass(frozen=True, slots=True)
class Awaited:
    """One thing that is waited for, as it stands now."""

    subject: str
    done: bool
    state: str
    why: tuple[Condition, ...] = ()
    """What is not well with it, the most important first."""
    count: tuple[int, int] | None = None
    """How many of how many."""
    blocker: str = ""
    """Why it will not be done unless somebody acts, and what to do."""
    waits_its_turn: bool = False
    """Whether it is done but for a change that a RolloutPolicy has yet to release."""


Stores = Mapping[Query, Store[Unstructured]]
Report = Callable[[Sequence[Awaited]], None]


async def wait(
    api: Api, queries: Iterable[Query], judge: Callable[[Stores], list[Awaited]], report: Report, timeout: float
) -> list[Awaited]:
    """Calls `judge` after each change, until all is done, something is blocked, or time is up.

    Returns what is not done. A server that goes away for a while is waited for, too.
    """
    changed = asyncio.Event()
    stores = {query: Store[Unstructured](lambda old, new: changed.set()) for query in queries}
    failures: dict[Query, str | None] = {}
    latest: list[Awaited] = []

    def follow(query: Query) -> Informer[Unstructured]:
        def listed(failure: str | None) -> None:
            failures[query] = failure
            changed.set()

        return Informer(api, query, Unstructured, stores[query], listed)

    async def until_done() -> None:
        nonlocal latest
        blocked_since: dict[tuple[str, str], float] = {}
        while not latest or not all(each.done for each in latest):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                    await changed.wait()
            await asyncio.sleep(_SETTLE_SECONDS)
            changed.clear()
            if failure := next(filter(None, failures.values()), None):
                latest = [Awaited("The API server", done=False, state=failure)]
            elif len(failures) == len(stores):
                latest = judge(stores)
            else:
                continue
            report(latest)
            # Only now, so that even `--timeout 0` takes one look.
            limit.reschedule(deadline)
            blocked = ((each.subject, each.blocker) for each in latest if each.blocker)
            blocked_since = {each: blocked_since.get(each, clock()) for each in blocked}
            if any(clock() - since >= _BLOCKED_SECONDS for since in blocked_since.values()):
                return

    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    async with asyncio.TaskGroup() as group:
        informers = [group.create_task(follow(query).run()) for query in stores]
        try:
            async with asyncio.timeout(max(timeout, _FIRST_LOOK_SECONDS)) as limit:
                await until_done()
        except TimeoutError:
            latest = [replace(each, blocker="") for each in latest]  # None of them has stood for long enough.
        for informer in informers:
            informer.cancel()
    return [each for each in latest if not each.done] if latest else [Awaited("The API server", False, "no answer")]


def timed_out(pending: Sequence[Awaited], timeout: float, advice: str) -> Failure:
    """The error for a wait that has ended too soon, with what blocks it, or what each object is still waiting for."""
    if blockers := dict.fromkeys(each.blocker for each in pending if each.blocker):
        return Failure("\n".join(["Stopped waiting, because this will not end by itself:", *blockers, advice]))
    lines = [f"Still waiting after {timeout:g} s for:"]
    for each in pending:
        lines.append(f"  {each.subject}: {each.state}")
        for condition in each.why:
            text = bullet(condition.type, condition.message or condition.reason or condition.status)
            lines += [f"    {line}" for line in text.splitlines()]
    return Failure("\n".join([*lines, advice]))
