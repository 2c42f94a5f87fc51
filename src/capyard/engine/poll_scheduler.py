"""Decides when each observation is read next.

A failing observation backs off on its own, with jitter. On top of that, reads that fall due together are spread out,
as happens after a start or an outage. All at once they would keep the process so busy that they time out.
"""

import asyncio
import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import suppress

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 4.0
"""With the jitter, a cluster that comes back is noticed within 5 s."""
_JITTER = 0.25
_WIDEST_GAP = 1 / 20


class PollScheduler:
    """Observations of one `group` take turns. Different groups never wait for each other."""

    def __init__(self) -> None:
        self._sleeping: Counter[Hashable] = Counter()
        self._last_turn: dict[Hashable, float] = {}
        self._retry_limits: dict[Hashable, _RetryLimit] = defaultdict(_RetryLimit)
        self._jitter = random.Random(0)  # Seeded, so that a simulation can be replayed.

    async def until_renewal(self, group: Hashable, seconds: float) -> None:
        """Waits after a successful read. However many share a group and a period, each gets a turn in every period."""
        peers = group, seconds
        self._sleeping[peers] += 1
        try:
            await asyncio.sleep(seconds)
            gap, now = min(seconds / self._sleeping[peers], _WIDEST_GAP), _now()
            turn = self._last_turn[peers] = max(now, self._last_turn.get(peers, -math.inf) + gap)
            if turn > now:
                await asyncio.sleep(turn - now)
        finally:
            self._sleeping[peers] -= 1

    async def until_retry(self, group: Hashable, failures: int) -> None:
        """Waits after a read that has failed so many times in a row. The wait doubles each time, up to a limit."""
        seconds = min(_FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 10), _LONGEST_RETRY_SECONDS)
        await asyncio.sleep(seconds * self._jitter.uniform(1 - _JITTER, 1 + _JITTER))
        await self._retry_limits[group].wait()

    def recovered(self, group: Hashable) -> None:
        """Reports that a retry has succeeded. The outage may be over for the others too, so the next goes at once."""
        self._retry_limits[group].recovered.set()


class _RetryLimit:
    """Caps the rate of a fleet's failing retries, since each may cost a new connection."""

    def __init__(self) -> None:
        self.recovered = asyncio.Event()
        self._queue = asyncio.Lock()
        self._next_turn = -math.inf

    async def wait(self) -> None:
        async with self._queue:
            if self._next_turn > _now():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(self._next_turn):
                        await self.recovered.wait()
            self.recovered.clear()
            self._next_turn = _now() + _WIDEST_GAP


def _now() -> float:
    return asyncio.get_running_loop().time()
