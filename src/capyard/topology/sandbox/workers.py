"""Runs the code of classes in worker processes, in such a way that a slow class delays no other.

Every call first gets a short time in one process, where the classes take turns. The few that need longer start again in
a second process, which has the lowest priority. Each process starts with its first call, and ends when it is idle.
"""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable
from typing import cast
from weakref import WeakValueDictionary

from capyard.topology.sandbox import Arguments, OutOfTime, Rejected, T
from capyard.topology.sandbox.worker import LENGTH_BYTES, Reply, framed

_IDLE_SECONDS = 120
_PROGRAM = "from capyard.topology.sandbox.worker import main; main()"


class Workers:
    """A `Sandbox`. The limits are in seconds of CPU time, for one call."""

    def __init__(self, short_limit: float = 0.25, limit: float = 4) -> None:
        self._quick, self._slow = _Worker(short_limit, niceness=0), _Worker(limit, niceness=19)

    async def run(self, account: str, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        reply = await self._quick.call(account, function, arguments)
        if isinstance(reply.error, OutOfTime):
            reply = await self._slow.call(account, function, arguments)
        if isinstance(reply.error, OutOfTime):
            raise Rejected(str(reply.error))
        if reply.error:
            raise reply.error
        return cast(T, reply.value)

    async def close(self) -> None:
        await asyncio.gather(self._quick.close(), self._slow.close())


class _Worker:
    """One process, which serves one call at a time."""

    def __init__(self, seconds: float, niceness: int) -> None:
        self._seconds, self._niceness = seconds, niceness
        self._process: asyncio.subprocess.Process | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._busy = asyncio.Lock()
        self._serving: asyncio.Task[Reply] | None = None
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """An account waits for the process with only one of its calls, so the others get their turns in between."""

    async def call(self, account: str, function: Callable[..., object], arguments: tuple[object, ...]) -> Reply:
        turn = self._turns.setdefault(account, asyncio.Lock())
        async with turn:
            await self._busy.acquire()
            # A caller may give up, but its reply must still be read, or it would be taken for that of the next call.
            self._serving = asyncio.create_task(self._serve((self._seconds, function, arguments)))
            return await asyncio.shield(self._serving)

    async def _serve(self, call: object) -> Reply:
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            return await self._exchange(framed(call))
        except (asyncio.IncompleteReadError, ConnectionError):
            self._stop()
            return Reply(error=OutOfTime("the class's templates or rules took too much time or memory"))
        finally:
            self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._stop)
            self._busy.release()

    async def close(self) -> None:
        if process := self._process:
            self._stop()
            await process.wait()

    async def _exchange(self, request: bytes) -> Reply:
        if self._process is None or self._process.returncode is not None:
            self._process = await self._start()
        calls, replies = self._process.stdin, self._process.stdout
        assert calls and replies
        calls.write(request)
        length = int.from_bytes(await replies.readexactly(LENGTH_BYTES))
        return cast(Reply, pickle.loads(await replies.readexactly(length)))

    async def _start(self) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, since Ctrl-C is for the parent.
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-c", _PROGRAM, stdin=pipe, stdout=pipe, start_new_session=True
        )
        if self._niceness:
            os.setpriority(os.PRIO_PROCESS, process.pid, self._niceness)
        return process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            process.kill()
