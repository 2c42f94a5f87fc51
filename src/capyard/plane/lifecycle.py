"""Starts and stops the plane from outside its supervisor, and asks how it is."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from capyard import __version__, cache, places
from capyard.errors import Failure
from capyard.install.address import Address
from capyard.plane import binaries, diagnosis, health, last_run, logs, migration
from capyard.plane.home import FORMAT, Home, ManagerState, PartRecord, Runtime, Settings
from capyard.plane.managers import record, waiting
from capyard.plane.parts import PYTHON
from capyard.plane.ports import free_ports, is_free
from capyard.plane.process import START_SECONDS

SUPERVISOR = "supervisor"

_STOP_SECONDS = 60
_PROGRESS_SECONDS = 15
_MANAGERS_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Overrides:
    """Settings that `up` was asked for. None keeps the home's own."""

    port: int | None = None
    binaries: str | None = None
    v1beta1: bool | None = None
    diagnostics: str | None = None


async def up(home: Home, overrides: Overrides, say: Callable[[str], None], progress: cache.Progress) -> Runtime:
    """Starts the plane unless it is running, and returns once every part is ready."""
    earlier = home.settings()
    # Before the home is touched, so that a failed download leaves nothing behind.
    await binaries.obtain(binaries.SERVERS, _settings_for(earlier, overrides, made_home=False).binaries, progress, say)
    made_home = not home.path.exists()
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    async with home.command_lock():
        runtime = await _start(home, overrides, made_home, say)
        await _update_versions(home, overrides.v1beta1, say)
    await _wait_for_managers(home, say)
    return runtime


async def _wait_for_managers(home: Home, say: Callable[[str], None]) -> None:
    """One that fails is only a warning, since it takes a running plane to mend or remove its provider."""
    records, problems = record.read_all(home)
    for part, manager in (await waiting.until_started(home, records, _MANAGERS_SECONDS, say)).items():
        problems += [waiting.describe(home, part, manager)] if manager.problem else []
    for problem in problems:
        say(f"warning: {problem}")


async def _start(home: Home, overrides: Overrides, made_home: bool, say: Callable[[str], None]) -> Runtime:
    earlier = home.settings()
    if earlier is None:
        home.check_is_free()
    settings = _settings_for(earlier, overrides, made_home)
    runtime = await _published_runtime(home)
    if runtime and (settings, __version__) == (earlier, runtime.release):
        return await _wait_until_ready(home, None, say)
    if earlier:
        migration.check_step(home, earlier, settings)
    if not runtime and (ending := last_run.unasked_end(home)):
        say(f"The plane was not running. {ending.splitlines()[0]}")
    await _check_can_start(home, settings, earlier, is_running=runtime is not None)
    if runtime:
        say("Restarting the plane, since its settings or capyard's version have changed")
        await stop(home)
    else:
        say(
            f"Starting the plane in {home.path}" + (settings.binaries and f", with the programs in {settings.binaries}")
        )
    await migration.migrate(home, say)
    home.save(settings)
    with home.supervisor_lock() as lock:
        supervisor = _start_supervisor(home, settings, lock)
    return await _wait_until_ready(home, supervisor, say)


async def _update_versions(home: Home, v1beta1: bool | None, say: Callable[[str], None]) -> None:
    """Switches v1beta1 on or off. That needs no restart, and here the user sees its progress."""
    from capyard.install.versions import annotations  # `status` and `down` do without all these.
    from capyard.plane.store import connect

    async with connect(home) as api:
        if v1beta1 is not None or await annotations.is_migrating(api):
            from capyard.install.selection import select
            from capyard.install.versions import definitions, retirement

            installed = await definitions.ensure(api, select(), v1beta1=v1beta1, trust_hashes=True)
            await retirement.finish(api, installed, say)


async def stop(home: Home) -> bool:
    """Stops the plane. Returns False if it was not running. Hold the home's command lock."""
    if not (runtime := await _published_runtime(home)):
        last_run.forget(home)
        return False
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        with suppress(ProcessLookupError):
            for number in signals:
                os.kill(runtime.pid, number)  # It holds the lock, so the ID is still its own.
        if await _within(_STOP_SECONDS, lambda: not home.running()):
            last_run.forget(home)
            return True
    raise Failure(f"The plane's supervisor, process {runtime.pid}, does not stop. Check the disk under {home.path}.")


def processes(runtime: Runtime) -> dict[str, PartRecord]:
    """The plane's own parts, and the providers' managers that should run."""
    wanted = {name: each for name, each in runtime.managers.items() if each.state is not ManagerState.STOPPED}
    return runtime.parts | {name: each.process for name, each in wanted.items()}


async def readiness(home: Home, runtime: Runtime) -> dict[str, bool]:
    """Asks every part whether it is ready. For the managers it goes by the supervisor's probes."""
    answers = await asyncio.gather(*(health.is_ready(home, name, part) for name, part in runtime.parts.items()))
    managers = {name: runtime.managers[name].is_ready for name in processes(runtime) if name in runtime.managers}
    return dict(zip(runtime.parts, answers, strict=True)) | managers


def problems(home: Home, settings: Settings, runtime: Runtime | None, ready: Mapping[str, bool]) -> list[str]:
    """What has gone wrong with the plane, and what to do about it. `ready` is what `readiness` gave."""
    if runtime is None:
        if home.running():  # Its supervisor has only just been started.
            return []
        ending, obstacle = last_run.unasked_end(home), diagnosis.obstacle(home, settings)
        is_repeated = ending and obstacle and obstacle in ending
        return [each for each in (None if is_repeated else ending, obstacle) if each]
    found = []
    for name, part in runtime.parts.items():
        if not ready[name]:
            found.append(f"{name} is not ready: see `capyard logs {name}`.")
        if part.last_exit:
            found.append(f"The last time that {name} ended, it {part.last_exit}")
    for name, manager in runtime.managers.items():
        if manager.problem:
            found.append(waiting.describe(home, name, manager))
        elif manager.process.last_exit:
            found.append(f"The last time that {name} ended, it {manager.process.last_exit}")
    found += record.read_all(home)[1]
    if not all(ready.values()) and (lack := diagnosis.lack_of_space(home)):
        found.append(lack)
    return found


def _settings_for(earlier: Settings | None, overrides: Overrides, made_home: bool) -> Settings:
    settings = earlier or Settings(
        version=FORMAT, port=free_ports(1)[0], hosts=str(places.hosts()), made_home=made_home
    )
    return replace(
        settings,
        version=FORMAT,
        port=overrides.port or settings.port,
        binaries=settings.binaries if overrides.binaries is None else overrides.binaries,
        diagnostics=settings.diagnostics if overrides.diagnostics is None else overrides.diagnostics,
        # Remembered, or every host would seem lost after an `up` from a shell that lacks the variable.
        hosts=str(places.hosts()) if os.environ.get("CAPYARD_HOSTS") else settings.hosts,
    )


async def _check_can_start(home: Home, settings: Settings, earlier: Settings | None, is_running: bool) -> None:
    if obstacle := diagnosis.lack_of_space(home) or (earlier and not is_running and diagnosis.damaged_data(home)):
        raise Failure(obstacle)
    if settings.diagnostics and not (earlier and earlier.diagnostics == settings.diagnostics):
        Address.listen(settings.diagnostics, "--diagnostics-listen").close()
    if is_running and earlier and earlier.port == settings.port:
        return
    # An API server that died with its supervisor a moment ago may not have let go yet.
    await _within(2, lambda: is_free(settings.port))
    if obstacle := diagnosis.taken_port(settings):
        raise Failure(obstacle)


def _start_supervisor(home: Home, settings: Settings, lock: int) -> subprocess.Popen[bytes]:
    log = os.open(home.log(SUPERVISOR), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        return subprocess.Popen(
            [*PYTHON, "capyard.plane.supervisor", home.path, str(lock)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[lock],
            cwd="/",
            env=os.environ
            | {"CAPYARD_HOME": str(home.path), "CAPYARD_HOSTS": settings.hosts}
            | {"XDG_CACHE_HOME": str(places.cache().parent)},
            start_new_session=True,
        )
    finally:
        os.close(log)


async def _published_runtime(home: Home) -> Runtime | None:
    """The running supervisor's record, waiting for one that has only just been started."""
    if not await _within(START_SECONDS, lambda: not home.running() or home.runtime() is not None):
        raise Failure(f"The plane's supervisor does not answer. See `capyard logs {SUPERVISOR}`.")
    return home.runtime()


async def _wait_until_ready(
    home: Home, supervisor: subprocess.Popen[bytes] | None, say: Callable[[str], None]
) -> Runtime:
    deadline, next_message = time.monotonic() + START_SECONDS + _PROGRESS_SECONDS, time.monotonic() + _PROGRESS_SECONDS
    first = None
    pending: list[str] = []
    while runtime := await _published_runtime(home):
        first = first or runtime
        pending = pending or list(runtime.parts)
        # One at a time and in the order of their start: asking takes processor time from the parts.
        while pending and await health.is_ready(home, pending[0], runtime.parts[pending[0]]):
            pending.pop(0)
        if not pending:
            await asyncio.sleep(runtime.quick_from - time.time())
            return runtime
        name, part = pending[0], runtime.parts[pending[0]]
        if name == binaries.ETCD and part.exits and not part.pid and (damage := diagnosis.damaged_data(home)):
            raise Failure(damage)
        # If the store cannot start, our supervisor ends by itself and says why.
        supervisor_will_report = supervisor and name in (binaries.ETCD, binaries.API_SERVER)
        if part.exits >= first.parts[name].exits + 2 and not supervisor_will_report:
            raise Failure(f"{name} keeps failing. It {part.last_exit}\nThe rest runs on. See `capyard logs {name}`.")
        if time.monotonic() > deadline:
            raise Failure(f"{name} is not ready. See `capyard logs {name}`, or try `capyard down` and `capyard up`.")
        if time.monotonic() > next_message:
            say(f"Waiting for {name}")
            next_message += _PROGRESS_SECONDS
        await asyncio.sleep(0.1)
    reason = supervisor.communicate()[0].decode() if supervisor else ""
    ending = last_run.unasked_end(home) or logs.exit_cause(home.log(SUPERVISOR))
    raise Failure(reason or f"The plane stopped as it started. {ending}\nSee `capyard logs {SUPERVISOR}`.")


async def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    """Polls a condition. Returns whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True
