"""One part as a child process that is started again whenever it dies, and that dies with its parent."""

import asyncio
import ctypes
import logging
import os
import signal
import sys
import time
from abc import ABC, abstractmethod
from asyncio.subprocess import DEVNULL, Process
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from capyard.errors import Failure
from capyard.files import explain
from capyard.plane import diagnosis, health, last_run, logs
from capyard.plane.binaries import ETCD
from capyard.plane.home import Home, PartRecord
from capyard.plane.parts import Command

log = logging.getLogger(__name__)

START_SECONDS = 120
_GRACE_SECONDS = 15
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 15.0
_STABLE_SECONDS = 20
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def restart_delay(previous: float, lived: float) -> float:
    """The seconds before the next start. They double while a part keeps dying soon after it starts."""
    return _FIRST_DELAY if lived >= _STABLE_SECONDS else min(max(2 * previous, _FIRST_DELAY), _LONGEST_DELAY)


class Supervised(ABC):
    """One supervised process. It is killed when the part that it `depends_on` dies, and waits for that to be ready.

    etcd may come back with older data, such as a snapshot, and the caches of the API server and the garbage collector
    would not notice. No revision can tell them, since a restore may raise it, and new writes soon do.
    """

    def __init__(
        self, home: Home, name: str, changed: Callable[[], None], depends_on: "Part | None", port: int = 0
    ) -> None:
        self._home, self.name, self._changed, self._port = home, name, changed, port
        self._dependency = depends_on
        self._dependents: set[Supervised] = set()
        self._killed_for = ""
        self._process: Process | None = None
        self._restarter: asyncio.Task[None] | None = None
        self._exits, self._last_exit = 0, ""

    @property
    def record(self) -> PartRecord:
        pid = self._process.pid if self._process else None
        return PartRecord(pid=pid, port=self._port, exits=self._exits, last_exit=self._last_exit)

    def start(self) -> None:
        """Starts the process, and keeps restarting it until `stop`."""
        if self._dependency:
            self._dependency._dependents.add(self)
        self._restarter = asyncio.create_task(self._keep_running())

    async def stop(self) -> None:
        """Stops the process, but never its group: what it has detached, such as Local's machines, lives on."""
        if self._dependency:
            self._dependency._dependents.discard(self)
        if self._restarter:
            self._restarter.cancel()
            await asyncio.wait([self._restarter])
        if process := self._process:
            await end(process, self.name)
            self._process = None
            self._changed()

    async def _keep_running(self) -> None:
        delay = 0.0
        while True:
            while self._dependency and not await health.is_ready(
                self._home, self._dependency.name, self._dependency.record
            ):
                await asyncio.sleep(0.25)
            started, self._killed_for = time.monotonic(), ""
            self._last_exit = await self._run_once()
            self._process, self._exits = None, self._exits + 1
            self._kill_dependents(self._killed_for or self.name)
            self._changed()
            delay = restart_delay(delay, time.monotonic() - started)
            log.warning("%s %s (starting it again in %g s)", self.name, self._last_exit.partition("\n")[0], delay)
            await asyncio.sleep(delay)

    def _kill_dependents(self, cause: str) -> None:
        for part in self._dependents:
            part._kill_dependents(cause)
            if part._process:
                part._killed_for = cause
                with suppress(ProcessLookupError):
                    part._process.kill()  # It could not finish a gentler stop without the part that it depends on.

    @abstractmethod
    async def _run_once(self) -> str:
        """Runs the process until it ends. Returns how it ended, in words that follow the part's name."""


class Part(Supervised):
    """One of Kubernetes' programs, or of capyard's own."""

    def __init__(
        self, home: Home, command: Command, changed: Callable[[], None], depends_on: "Part | None" = None
    ) -> None:
        super().__init__(home, command.part, changed, depends_on, command.port)
        self._command = command

    async def wait_until_ready(self) -> None:
        """Raises Failure if the part dies first, or takes too long."""
        deadline, exits = time.monotonic() + START_SECONDS, self._exits
        while not await health.is_ready(self._home, self.name, self.record):
            if self._exits > exits:
                raise Failure(f"{self.name} {self._last_exit}\nSee `capyard logs {self.name}`.")
            if time.monotonic() > deadline:
                raise Failure(f"{self.name} is not ready after {START_SECONDS} s. See `capyard logs {self.name}`.")
            await asyncio.sleep(0.1)

    async def _run_once(self) -> str:
        # Before every start, since the files can be lost while the plane runs.
        if self.name == ETCD and (damage := diagnosis.damaged_data(self._home)):
            return f"was not started: {damage}"
        try:
            output = self._home.log(self.name)
            log_start, oom_kills = logs.size(output), last_run.oom_kills()
            self._process = await self._spawn()
            log.info("%s started as process %d", self.name, self._process.pid)
            self._changed()
            status = await self._process.wait()
            if self._killed_for:
                return f"was ended because {self._killed_for} had died"
            if status < 0:
                return diagnosis.killed_by(-status, oom_kills)
            return diagnosis.exited(self._home, self.name, status, logs.exit_cause(output, log_start))
        except OSError as error:
            return f"cannot be run from {self._command.arguments[0]}: {explain(error)}"

    async def _spawn(self) -> Process:
        with ExitStack() as stack:
            output = stack.enter_context(self._home.log(self.name).open("ab"))
            arguments, inherited = list(self._command.arguments), []
            # These would override flags, or point a part at some other cluster.
            environment = {name: value for name, value in os.environ.items() if not name.startswith(("ETCD_", "KUBE"))}
            if not self._command.port:
                environment["CAPYARD_PLANE_HOME"] = str(self._home.path.resolve())  # Tells a home from its copy.
                inherited.append(stack.enter_context(health.listen(self._home, self.name)).fileno())
                arguments.append(f"--ready-fd={inherited[0]}")
            return await asyncio.create_subprocess_exec(
                *arguments,
                stdin=DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=inherited,
                cwd=self._command.folder,
                env=environment | dict(self._command.environment),
                start_new_session=True,
                # etcd's snapshots are state. A provider makes nodes' files, for which that mask is too strict.
                preexec_fn=partial(prepare_child, os.getpid(), 0o077 if self._command.port else 0o022),
            )


async def end(process: Process, name: str) -> None:
    """Asks a process to stop, and kills it if that takes too long."""
    with suppress(ProcessLookupError):
        process.terminate()
        process.send_signal(signal.SIGCONT)  # A stopped process would not see the first signal.
        try:
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        except TimeoutError:
            log.warning("%s did not stop within %d s, so it is killed", name, _GRACE_SECONDS)
            process.kill()
    await process.wait()


def prepare_child(parent: int, umask: int) -> None:
    """Runs in a new process before its program does, and makes it die with its parent."""
    os.umask(umask)
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # The kernel does not pass this on to the child's children.
    if os.getppid() != parent:
        os._exit(1)
