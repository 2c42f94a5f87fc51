"""One provider's manager as a supervised part: its init containers in turn, and then its own container."""

import asyncio
import logging
import time
from asyncio.subprocess import Process
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from capyard.errors import Failure
from capyard.files import explain
from capyard.images.crane import Crane
from capyard.kube.api import KubeError
from capyard.kube.client import Client
from capyard.plane import diagnosis, last_run
from capyard.plane.home import Home, ManagerState, Settings
from capyard.plane.managers import container as containers
from capyard.plane.managers import executables, launch, probes
from capyard.plane.managers.deployments import Container
from capyard.plane.managers.inputs import Pod
from capyard.plane.managers.output import Output
from capyard.plane.managers.record import Program
from capyard.plane.managers.root import Root
from capyard.plane.managers.volumes import Volumes
from capyard.plane.process import Part, Supervised
from capyard.plane.services import Routes

log = logging.getLogger(__name__)

_FAILURES = 4  # A first start may fail for a moment, such as until a role has been aggregated.
_SURVIVAL_SECONDS = 1  # A manager that opens its ports and exits at once has not started.
_ASK_SECONDS, _REFRESH_SECONDS = 0.1, 20


@dataclass(frozen=True, slots=True)
class Plane:
    """What all managers share."""

    home: Home
    settings: Settings
    api: Client
    api_server: Part
    routes: Routes
    has_own_root: bool


@dataclass(frozen=True, slots=True)
class Plan:
    """What a manager is to run. Another plan takes another manager."""

    pod: Pod
    programs: Mapping[str, Program]
    env: Mapping[str, str] = field(repr=False)
    account_uid: str
    """A token dies with its ServiceAccount."""
    webhook_ports: frozenset[int]
    """The container's ports that must be open before it counts as ready."""


class Manager(Supervised):
    """Keeps one plan running. `ports` has the loopback port for each that the manager has asked for."""

    def __init__(self, plane: Plane, name: str, plan: Plan, changed: Callable[[], None]) -> None:
        super().__init__(plane.home, name, changed, depends_on=plane.api_server)
        self._plane, self.plan = plane, plan
        self._root = Root(plane.home.managers / "roots" / name)
        self._output = Output(plane.home.log(name))
        self._is_ready, self._failures, self._unmet = False, 0, ""
        self.ports: dict[int, int] = {}

    @property
    def state(self) -> ManagerState:
        if self._is_ready:
            return ManagerState.READY
        return ManagerState.FAILING if self._failures >= _FAILURES else ManagerState.STARTING

    @property
    def problem(self) -> str:
        """Why it is not ready, in words that follow its name."""
        if self._is_ready:
            return ""
        if self._process and self._unmet and self.state is ManagerState.STARTING:
            return f"is running, but {self._unmet}"
        return self._last_exit or "is starting"

    async def _run_once(self) -> str:
        self._output.hide([*self.plan.pod.secrets, *(value.encode() for value in _private(self.plan.env))])
        self._root.erase()
        try:
            return await self._run_pod()
        except OSError as error:
            return f"cannot be started: {explain(error)}"
        except (Failure, KubeError, ValueError) as error:  # A path in a Deployment may be no valid path.
            return f"cannot be started: {error}"
        finally:
            self._is_ready, self._unmet, self._failures = False, "", 0 if self._killed_for else self._failures + 1
            self.ports.clear()  # Any program may take them now.
            self._root.erase()

    async def _run_pod(self) -> str:
        spec = self.plan.pod.template.spec
        volumes = Volumes(self._plane.api, self.plan.pod, self.plan.env, self._root, self._output)
        await volumes.refresh(time.time())
        renewal = asyncio.create_task(self._keep_current(volumes))
        try:
            for container in spec.init_containers or ():
                self._unmet = f"its init container {container.name} has not finished"
                status, ending = await self._run_container(container, is_init=True)
                if status:
                    return f"did not start, since its init container {container.name} {ending}"
            return (await self._run_container(spec.managers[0], is_init=False))[1]
        finally:
            renewal.cancel()

    async def _run_container(self, container: Container, is_init: bool) -> tuple[int, str]:
        """Returns its exit status, and how it ended in words."""
        plane, oom_kills = self._plane, last_run.oom_kills()
        program = self.plan.programs[container.name]
        executable = await executables.locate(plane.home, program, container, Crane(plane.settings.binaries))
        request = launch.Request(container, executable, self.plan.pod, self.plan.env, plane.settings.port)
        instructions = (launch.in_own_root if plane.has_own_root else launch.among_computers_files)(request, self._root)
        self._output.begin(container.name)
        async with containers.running(instructions, self._output, self.ports, self._changed) as process:
            log.info("%s started as process %d (container %s)", self.name, process.pid, container.name)
            self._process = process
            self._changed()
            watch = None if is_init else asyncio.create_task(self._watch(container, process))
            try:
                status = await process.wait()
            finally:
                if watch:
                    watch.cancel()
        if self._killed_for:
            return status, f"was ended because {self._killed_for} had died"
        if watch and watch.done() and not watch.cancelled():
            return status, watch.result()
        if status < 0:
            return status, diagnosis.killed_by(-status, oom_kills)
        return status, f"exited with status {status}: {self._output.cause}".removesuffix(": ")

    async def _watch(self, container: Container, process: Process) -> str:
        """Follows the manager's probes. Returns once it has killed a manager that has stopped answering."""
        started, pause = time.monotonic(), _ASK_SECONDS
        while (unmet := await self._what_is_unmet(container)) or time.monotonic() < started + _SURVIVAL_SECONDS:
            self._note(False, unmet)
            await asyncio.sleep(pause)
            pause = max(_ASK_SECONDS, min((time.monotonic() - started) / 20, 5))
        self._failures = 0
        self._note(True, "")
        liveness, missed = container.liveness_probe, 0
        probe = liveness or container.readiness_probe
        while not liveness or missed < liveness.failure_threshold:
            await asyncio.sleep(probe.period_seconds if probe else _REFRESH_SECONDS)
            unmet = await self._what_is_unmet(container)
            self._note(not unmet, unmet)
            missed = 0 if await probes.passes(liveness, container, self.ports) else missed + 1
        process.kill()
        return f"was ended because its liveness probe had failed {missed} times"

    async def _what_is_unmet(self, container: Container) -> str:
        if closed := self.plan.webhook_ports - self.ports.keys():
            return f"has not opened its port {min(closed)}"
        return (
            "" if await probes.passes(container.readiness_probe, container, self.ports) else "fails its readiness probe"
        )

    def _note(self, is_ready: bool, unmet: str) -> None:
        if (is_ready, unmet) != (self._is_ready, self._unmet):
            self._is_ready, self._unmet = is_ready, unmet
            self._changed()

    async def _keep_current(self, volumes: Volumes) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                await volumes.refresh(time.time())  # Not the monotonic clock, which stands still while a laptop sleeps.
            except (OSError, Failure, KubeError) as error:
                log.warning("Cannot renew the files of %s: %s", self.name, error)


def _private(env: Mapping[str, str]) -> list[str]:
    """The user's variables that look like credentials."""
    marks = ("TOKEN", "SECRET", "PASSWORD", "KEY", "CREDENTIAL")
    return [value for name, value in env.items() if "@" in value or any(mark in name.upper() for mark in marks)]
