"""The plane's own process: it starts the parts in order, looks after them, and stops them in reverse.

`capyard up` runs this module detached. If the store cannot start, it says why on stdout and exits. If a later part
cannot, it keeps the store up and goes on trying, so that the operator can still reach their objects.
"""

import asyncio
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from capyard import __version__
from capyard.daemon.foreground import configure_logging, until_signalled
from capyard.errors import Failure
from capyard.files import explain
from capyard.install import renewal
from capyard.install.selection import CONTROLLERS, select
from capyard.install.versions import definitions
from capyard.kube import loop
from capyard.kube.api import KubeError
from capyard.kube.client import Client
from capyard.plane import credentials, health, last_run, logs, parts
from capyard.plane.binaries import API_SERVER, CONTROLLER_MANAGER, SERVERS
from capyard.plane.home import FORMAT, Home, ManagerRecord, PartRecord, Runtime, Settings
from capyard.plane.managers import record
from capyard.plane.new_kinds import bursts, watch_kinds
from capyard.plane.ports import free_ports
from capyard.plane.process import Part
from capyard.plane.services import Routes
from capyard.plane.store import running_store

log = logging.getLogger("capyard.plane.supervisor")

_MAINTENANCE_SECONDS = 1
_NEW_CRD_SECONDS = 5  # For so long after a CRD is established, the API server delays each create by 2 s.


class Supervisor:
    """Runs the parts of one home. `lock` is the descriptor of the home's supervisor lock."""

    def __init__(self, home: Home, settings: Settings, lock: int) -> None:
        self._home, self._settings, self._lock = home, settings, lock
        self._everything = select()
        self._unusable = self._everything.unusable()
        self._own_parts = self._everything.without(self._unusable).parts
        self._parts: dict[str, Part] = {}
        self._quick_from = 0
        self._managers: dict[str, ManagerRecord] = {}
        self._routes: Routes = {}

    async def run(self) -> None:
        """Runs the plane until it is cancelled, and restarts the parts whenever a certificate has been renewed."""
        self._publish()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._maintain_home())
            credentials.ensure(self._home, self._settings)
            while True:
                await self._run_until_renewal()
                log.info("Certificates were renewed: restarting the parts")

    async def _run_until_renewal(self) -> None:
        async with running_store(self._home, self._settings, self._parts, self._publish, self._routes) as api:
            if (await definitions.ensure(api, self._everything, trust_hashes=True)).changed:
                self._quick_from = int(time.time()) + _NEW_CRD_SECONDS
            # After the CRDs, so that the garbage collector's first discovery finds them.
            later = [self._collector()]
            later += [Part(self._home, parts.own_part(self._home, name), self._publish) for name in self._own_parts]
            for part in later:
                self._parts[part.name] = part
                part.start()
            try:
                async with asyncio.TaskGroup() as tasks:
                    more_kinds = asyncio.Event()
                    watcher = tasks.create_task(watch_kinds(api, more_kinds))
                    replacer = tasks.create_task(self._replace_collector_for_new_kinds(more_kinds))
                    managers = tasks.create_task(self._run_managers(api))
                    await self._wait_for_renewal()
                    for task in (watcher, replacer, managers):
                        task.cancel()
            finally:
                await asyncio.gather(*(self._parts[part.name].stop() for part in later))

    async def _run_managers(self, api: Client) -> None:
        """Starts them after the controllers, whose webhooks they call as soon as they run."""
        while not record.providers(self._home) or not await health.is_ready(
            self._home, CONTROLLERS, self._parts[CONTROLLERS].record
        ):
            await asyncio.sleep(record.POLL_SECONDS)
        from capyard.plane.managers.runners import run_managers  # A plane with no providers starts without it.

        await run_managers(self._home, self._settings, api, self._parts[API_SERVER], self._routes, self._note_managers)

    def _note_managers(self, managers: dict[str, ManagerRecord]) -> None:
        self._managers = managers
        self._publish()

    def _collector(self) -> Part:
        command = parts.controller_manager(self._home, self._settings, *free_ports(1, but=self._settings.port))
        return Part(self._home, command, self._publish, depends_on=self._parts[API_SERVER])

    async def _replace_collector_for_new_kinds(self, more_kinds: asyncio.Event) -> None:
        """The collector looks for new kinds only as it starts and every 30 s.

        Its deletions carry preconditions, so two may run at once: the old one works until the new one is ready.
        """
        async for _ in bursts(more_kinds):
            log.info("Other kinds or versions are served: replacing %s", CONTROLLER_MANAGER)
            spare = self._collector()
            spare.start()
            try:
                await spare.wait_until_ready()
                spare, self._parts[CONTROLLER_MANAGER] = self._parts[CONTROLLER_MANAGER], spare
                self._publish()
            except Failure as error:
                log.warning("The old %s stays: %s", CONTROLLER_MANAGER, error)
            finally:
                await spare.stop()

    async def _wait_for_renewal(self) -> None:
        while True:
            await asyncio.sleep(renewal.CHECK_SECONDS)
            try:
                if credentials.ensure(self._home, self._settings):
                    return
            except (OSError, Failure) as error:
                log.warning("Cannot renew the certificates: %s", error)

    async def _maintain_home(self) -> None:
        """Rotates the logs, and ends the plane if its home has been deleted."""
        while True:
            await asyncio.sleep(_MAINTENANCE_SECONDS)
            if not self._home.has_lock(self._lock):
                raise Failure(f"{self._home.path} is gone, so no command could stop this plane any more.")
            for part in logs.parts_with_logs(self._home):
                with suppress(OSError):
                    logs.rotate(self._home.log(part))

    def _publish(self) -> None:
        records = dict.fromkeys((*SERVERS, *self._own_parts), PartRecord())
        records |= {name: part.record for name, part in self._parts.items()}
        runtime = Runtime(
            version=FORMAT,
            pid=os.getpid(),
            release=__version__,
            parts=records,
            unusable=self._unusable,
            quick_from=self._quick_from,
            managers=self._managers,
        )
        try:
            if self._home.has_lock(self._lock):
                self._home.publish(runtime)
        except OSError as error:  # A full disk is no reason to stop looking after the parts.
            log.warning("%s", explain(error))


async def _supervise(home: Home, lock: int) -> None:
    settings = home.settings()
    assert settings, "`capyard up` saves the settings first"
    last_run.note_start(home)
    await until_signalled(Supervisor(home, settings, lock).run())
    last_run.note_signal(home)
    log.info("Stopped")


def main() -> None:
    """The detached process. Its arguments are the home's path and the lock's descriptor."""
    os.umask(0o077)
    signal.signal(signal.SIGHUP, lambda *_: None)
    configure_logging()
    home, lock = Home(Path(sys.argv[1])), int(sys.argv[2])
    os.set_inheritable(lock, False)
    try:
        loop.run(_supervise(home, lock))
    except Exception as error:
        message = _log_failure(error)
        if home.has_lock(lock):
            last_run.note_failure(home, message)
        with suppress(BrokenPipeError):  # `capyard up` may be gone.
            os.write(sys.stdout.fileno(), message.encode())
        sys.exit(1)


def _log_failure(error: Exception) -> str:
    """Logs what has ended the supervisor, and returns it as a message for the user."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, Failure | KubeError | OSError):
        log.error("The supervisor crashed", exc_info=error)
        return f"The supervisor crashed with {type(error).__name__}: {error}\nSee `capyard logs supervisor`."
    message = explain(error) if isinstance(error, OSError) else str(error)
    log.error("%s", message)
    return message


if __name__ == "__main__":
    main()
