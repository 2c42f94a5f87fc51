"""The Local provider. It answers from the records on disk, and supervises each site and machine that it is asked about.

A machine's supervisor builds its image, boots it for the first time, and tells capyard when its bootstrap ends and when
it stops. It never restarts the machine: capyard asks for that, on the plane that owns the cluster. A site's supervisor
restarts the switch if that dies while machines run.
"""

import asyncio
import contextlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar, TypeVarTuple

from capyard.providers.api import (
    Changed,
    Endpoint,
    Host,
    HostRequest,
    HostState,
    Logs,
    Provider,
    ProviderError,
    Site,
    SiteRequest,
)
from capyard.providers.local import disk, logs, outcome, power, processes, requirements, sites, state
from capyard.providers.local.image import layout
from capyard.providers.local.specs import HostSpec, SiteSpec
from capyard.providers.local.state import MachineFolder, SiteFolder

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
_Folder = SiteFolder | MachineFolder

_RETRY_SECONDS = (5, 10, 20, 40, 60)
_POLL_SECONDS = 0.25
"""How often to look for a bootstrap's outcome. A watch would use an inotify instance, and machines need those."""
_NO_CLAIM_YET = "unclaimed"
"""Reported for a site that an earlier release made. An empty claim would mean that Local cannot store one."""


class Local(Provider[SiteSpec, HostSpec]):
    """Makes hosts out of Linux namespaces on this computer."""

    prefix = "Local"
    site_spec = SiteSpec
    host_spec = HostSpec

    def __init__(self) -> None:
        self._changed: Changed = lambda _site, _name: None
        self._to_supervise: asyncio.Queue[_Folder] = asyncio.Queue()
        self._supervisors: dict[_Folder, asyncio.Task[None]] = {}
        self._messages: dict[_Folder, str] = {}  # What each is waiting for, to be shown in its conditions.
        # Tasks queue here for a site's file lock or an image's build, so that each does not hold a thread or a process.
        self._locks: defaultdict[SiteFolder | layout.Image, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._awaiting_image: defaultdict[layout.Image, set[MachineFolder]] = defaultdict(set)

    @classmethod
    def unusable(cls) -> str | None:
        return requirements.unmet()

    async def run(self, changed: Changed) -> None:
        self._changed = changed
        async with asyncio.TaskGroup() as tasks:
            while True:
                folder = await self._to_supervise.get()
                if folder not in self._supervisors or self._supervisors[folder].done():
                    self._supervisors[folder] = tasks.create_task(self._supervise(folder))

    async def site(self, site_id: str) -> Site | None:
        site = _site(site_id)
        if not state.valid(site_id) or not (record := await _in_thread(site.read)):
            return None
        self._to_supervise.put_nowait(site)
        endpoint, trouble = Endpoint(record.host, record.port), self._messages.get(site, "")
        return Site(endpoint, claim=record.claim or _NO_CLAIM_YET, trouble=trouble)

    async def ensure_site(self, request: SiteRequest[SiteSpec]) -> None:
        site = _site(_checked(request.id, "site ID"))
        if not await _in_thread(site.read) and (reason := await _in_thread(self.unusable)):
            raise ProviderError(reason)
        await self._run_locked(site, sites.ensure, site, request)
        self._to_supervise.put_nowait(site)

    async def destroy_site(self, site_id: str) -> None:
        if state.valid(site_id):
            site = _site(site_id)
            await self._run_locked(site, sites.destroy, site)
            await self._stop_supervising(
                [folder for folder in self._supervisors if folder.path.is_relative_to(site.path)]
            )
            self._locks.pop(site, None)

    async def host(self, site_id: str, name: str) -> Host | None:
        if not (state.valid(site_id) and state.valid(name)):
            return None
        machine = _site(site_id).machine(name)
        host = await _in_thread(_read_host, machine)
        if host and host.state is not HostState.STOPPED:
            self._to_supervise.put_nowait(machine)
            self._to_supervise.put_nowait(machine.site)
        if host and host.state is HostState.PREPARING:
            return Host(host.state, self._messages.get(machine, "Starting the machine"))
        return host

    async def create_host(self, site_id: str, request: HostRequest[HostSpec]) -> None:
        machine = _site(_checked(site_id, "site ID")).machine(_checked(request.name, "machine name"))
        await self._run_locked(machine.site, sites.add_machine, machine, request)
        self._to_supervise.put_nowait(machine)

    async def restart_host(self, site_id: str, name: str) -> None:
        machine = _site(_checked(site_id, "site ID")).machine(_checked(name, "machine name"))
        await self._run_locked(machine.site, sites.restart, machine)
        self._to_supervise.put_nowait(machine)

    async def destroy_host(self, site_id: str, name: str) -> None:
        if state.valid(site_id) and state.valid(name):
            machine = _site(site_id).machine(name)
            await self._run_locked(machine.site, sites.destroy_machine, machine)
            await self._stop_supervising([machine])

    async def logs(self, site_id: str, name: str, since: datetime | None) -> Logs:
        machine = _site(_checked(site_id, "site ID")).machine(_checked(name, "machine name"))
        if found := await _in_thread(logs.read, machine, since):
            return found
        raise ProviderError(f"Its host is not in {state.root()} on this computer.")

    async def _run_locked(self, site: SiteFolder, change: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        async with self._locks[site]:
            await _in_thread(change, *arguments)

    async def _stop_supervising(self, folders: list[_Folder]) -> None:
        if tasks := [self._supervisors.pop(folder) for folder in folders if folder in self._supervisors]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for folder in folders:
            self._messages.pop(folder, None)

    async def _supervise(self, folder: _Folder) -> None:
        """Run a site's or a machine's supervisor, and start it again after a failure."""
        for delay in itertools.chain(_RETRY_SECONDS, itertools.repeat(_RETRY_SECONDS[-1])):
            try:
                await (
                    self._supervise_site(folder) if isinstance(folder, SiteFolder) else self._supervise_machine(folder)
                )
                return
            except ProviderError as error:
                log.warning("%s: %s", folder.name, error)
                self._notify(folder, message=str(error))
            await asyncio.sleep(delay)

    async def _supervise_site(self, site: SiteFolder) -> None:
        while record := await _in_thread(site.read):
            needed = any(machine.running for machine in (await _in_thread(site.machines)).values())
            process = record.running
            if needed and not process:
                await self._run_locked(site, sites.restart_switch, site)
                continue
            if site in self._messages:
                self._notify(site)
            if not process:
                return
            await processes.ended(process)

    async def _supervise_machine(self, machine: MachineFolder) -> None:
        while (record := await _in_thread(machine.read)) and not record.process:
            image = layout.Image(layout.current(), record.version)
            await self._build(machine, image)
            await self._run_locked(machine.site, sites.boot, machine, image)
        self._notify(machine)
        if not (record and record.process):
            return
        self._to_supervise.put_nowait(machine.site)
        if record.running and not record.image:  # An earlier release booted it, so its `reboot` would go unnoticed.
            await _in_thread(disk.add_shutdown_hook, record.process)
        while record.running and not await _in_thread(outcome.read, machine):
            await asyncio.sleep(_POLL_SECONDS)
        self._notify(machine)
        await processes.ended(record.process)
        self._notify(machine)

    async def _build(self, machine: MachineFolder, image: layout.Image) -> None:
        """Build the image unless it exists. Every machine that waits for it is told the progress."""

        def report(progress: str) -> None:
            log.info("Building the node image for %s: %s", image.version, progress)
            for waiting in self._awaiting_image[image]:
                self._notify(waiting, message=f"Building the node image for {image.version}, once: {progress}")

        if self._locks[image].locked() and machine not in self._messages:
            self._notify(machine, message=f"Building the node image for {image.version}, once")
        self._awaiting_image[image].add(machine)
        try:
            async with self._locks[image]:
                if not image.built:
                    await _run_build(image, report)
        finally:
            self._awaiting_image[image].discard(machine)

    def _notify(self, folder: _Folder, message: str = "") -> None:
        """Have capyard look at a site or a machine again. `message` says what it is waiting for, if anything."""
        if message:
            self._messages[folder] = message
        else:
            self._messages.pop(folder, None)
        if isinstance(folder, SiteFolder):
            self._changed(folder.name, None)
        else:
            self._changed(folder.site.name, folder.name)


async def _run_build(image: layout.Image, report: Callable[[str], None]) -> None:
    pipes = asyncio.subprocess.PIPE
    command = processes.helper("image.build", image.version)
    build = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.DEVNULL, stdout=pipes, stderr=pipes)
    try:
        assert build.stdout and build.stderr
        async for line in build.stdout:
            report(line.decode().strip())
        errors = (await build.stderr.read()).decode().strip()
        if await build.wait():
            raise ProviderError(errors or "The build of the node image was killed, and will be started again.")
    finally:
        with contextlib.suppress(ProcessLookupError):
            build.kill()
        await build.wait()


def _read_host(folder: MachineFolder) -> Host | None:
    if not (machine := folder.read()):
        return None
    if not machine.process:
        return Host(HostState.PREPARING)
    if not machine.running:
        stop = power.why_stopped(folder, machine)
        message = stop.value
        if stop is power.Stop.POWERED_OFF:
            message += f". `python -m {__package__}.start {machine.provider_id}` starts it again"
        return Host(HostState.STOPPED, message, restartable=stop.restartable)
    addresses = (folder.site.get().network.address(machine.number),)
    if not (result := outcome.read(folder)):
        return Host(HostState.BOOTSTRAPPING, "cloud-init is running the bootstrap data", addresses)
    if not result.succeeded:
        return Host(HostState.FAILED, result.message, addresses)
    return Host(HostState.RUNNING, "", addresses)


async def _in_thread(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        raise ProviderError(f"Local cannot use {error.filename or state.root()}: {error.strerror}.") from None


def _site(site_id: str) -> SiteFolder:
    return SiteFolder(state.root() / site_id)


def _checked(name: str, what: str) -> str:
    if not state.valid(name):
        raise ProviderError(f"{name!r} cannot be a {what}. Use letters, digits, dots, dashes and underscores.")
    return name
