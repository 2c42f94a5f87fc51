"""What `capyard init`, `upgrade provider` and `delete provider` do in the home of the embedded plane."""

import asyncio
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from capyard import __version__, cache
from capyard.api import keys
from capyard.errors import BadInput, Failure
from capyard.files import local_path
from capyard.images import pulling
from capyard.images.crane import Crane
from capyard.kube.objects import Json, dig
from capyard.plane.home import Home, ManagerState
from capyard.plane.managers import checks, container, executables, inputs, record, waiting
from capyard.plane.managers.deployments import Container, Deployment
from capyard.plane.managers.record import Allowed, Program, Record

_OTHER_WORKLOADS = ("Pod", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob")
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_STOP_SECONDS = 30


class Installer:
    """Records providers' programs. `programs` and `env` are the values of `--program` and `--env`."""

    def __init__(
        self,
        home: Home,
        programs: Sequence[str] = (),
        env: Sequence[str] = (),
        say: Callable[[str], None] = lambda text: None,
        progress: cache.Progress | None = None,
    ) -> None:
        self._home, self._say = home, say
        self._own_programs, self._env = dict(map(_own_program, programs)), dict(map(_variable, env))
        settings = home.settings()
        self._crane = Crane(settings.binaries if settings else "", progress)
        self._used: set[str] = set()
        self._sources: dict[str, Path] = {}
        self._earlier: dict[str, Record | None] = {}
        self._prepared: dict[str, Record] = {}

    async def prepare(self, components: Mapping[str, Sequence[Json]]) -> None:
        """Checks each provider's objects, and pulls their images. It writes only to the cache. Raises Failure."""
        if (runtime := self._home.runtime()) and runtime.release != __version__:
            raise Failure(f"The plane runs capyard {runtime.release}. Run `capyard up` to restart it with this one.")
        deployments = {provider: _runnable(provider, objects) for provider, objects in components.items()}
        files = {
            (provider, deployment.name, each.name): self._own_file(provider, found, deployment, each)
            for provider, found in deployments.items()
            for deployment in found
            for each in deployment.pod.to_run
        }
        if unused := sorted(self._own_programs.keys() - self._used):
            names = [*components, *(f"{deployment}/{name}" for _, deployment, name in files)]
            raise BadInput(
                f"--program {unused[0]} names nothing that is being installed. Use one of {', '.join(names)}."
            )
        await container.check_computer()
        for provider, found in deployments.items():
            earlier = self._earlier[provider] = record.read(self._home, provider)
            allowed = []
            for deployment in found:
                programs = {
                    each.name: await self._program(
                        deployment, each, files[provider, deployment.name, each.name], earlier
                    )
                    for each in deployment.pod.to_run
                }
                part = provider if deployment is found[0] else f"{provider}-{_short_name(deployment)}"
                allowed.append(
                    Allowed(part=part, namespace=deployment.namespace, name=deployment.name, programs=programs)
                )
            env = (earlier.env if earlier else {}) | self._env
            self._prepared[provider] = Record(version=record.FORMAT, revision="", deployments=tuple(allowed), env=env)

    async def start(self, provider: str, timeout: float = 300) -> None:
        """Records a prepared provider, whose objects have been applied, and waits for its managers. Raises Failure."""
        for program in record.programs_of(self._prepared[provider]):
            if program.digest in self._sources:
                await self._copy(program)
        written = self._write(provider, self._prepared[provider])
        self._remove_unused()
        managers = await waiting.until_started(self._home, written, timeout, self._say)
        for part, manager in managers.items():
            if manager.state in (ManagerState.STARTING, ManagerState.FAILING):
                raise Failure(waiting.describe(self._home, part, manager))

    async def undo(self, provider: str) -> None:
        """Puts back the record that `prepare` found, and waits for its managers. Put the old objects back first."""
        if self._prepared.pop(provider, None):
            await self._replace(provider, self._earlier.pop(provider))

    async def remove(self, provider: str) -> None:
        """Forgets a provider's programs, and waits until its managers have stopped."""
        await self._replace(provider, None)

    async def _replace(self, provider: str, new: Record | None) -> None:
        old = record.read(self._home, provider)
        written = self._write(provider, new)
        gone = {each.part for each in old.deployments} if old else set()
        gone -= {each.part for each in new.deployments} if new else set()
        deadline = time.monotonic() + _STOP_SECONDS
        while (runtime := self._home.runtime()) and gone & runtime.managers.keys() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if runtime:
            await waiting.until_started(self._home, written, _STOP_SECONDS, self._say)
        self._remove_unused()

    def _remove_unused(self) -> None:
        """Spares what this command may still need: providers start side by side, and any may be undone."""
        record.remove_unused(self._home, but=[*self._earlier.values(), *self._prepared.values()])

    def _write(self, provider: str, new: Record | None) -> list[Record]:
        new = new and replace(new, revision=secrets.token_hex(8))
        record.write(self._home, provider, new)
        return [new] if new else []

    def _own_file(self, provider: str, found: list[Deployment], deployment: Deployment, each: Container) -> Path | None:
        """The user's program for a container. One that is given for a manager serves all containers with its image."""
        names = [f"{deployment.name}/{each.name}"]
        for other in found:
            if other.pod.managers[0].image == each.image:
                names.insert(1 if other is deployment else len(names), other.name)
        if found[0].pod.managers[0].image == each.image:
            names += [provider, re.sub(r"^(control-plane|runtime-extension|\w+)-", "", provider)]
        self._used.update(names)
        return next((self._own_programs[name] for name in names if name in self._own_programs), None)

    async def _program(
        self, deployment: Deployment, each: Container, file: Path | None, earlier: Record | None
    ) -> Program:
        code = checks.code_digest(each)
        if file:
            self._sources[digest := _digest(file)] = file
            return Program(image=each.image, digest=digest, file=file.name, code=code)
        # An image that is pinned stays so, even if its tag has moved.
        pinned = next((old for old in record.programs_of(earlier) if old.image == each.image), None)
        if pinned and pinned.file:
            return replace(pinned, code=code)
        digest = pinned.digest if pinned else await pulling.pin(each.image, self._crane, self._say)
        image = await pulling.pull(each.image, digest, self._crane, self._say)
        try:
            executables.in_image(image, each)
        except Failure as error:
            raise BadInput(f"{deployment} cannot run on the embedded plane: {error}.") from None
        return Program(image=each.image, digest=digest, code=code)

    async def _copy(self, program: Program) -> None:
        """The copy is what is pinned: the user's file may be built again or deleted."""
        source, target = self._sources[program.digest], program.own_file(self._home)

        async def make(work: Path) -> Path:
            (work / "copy").mkdir(0o700)
            shutil.copyfile(source, copy := work / "copy" / program.file)
            copy.chmod(0o500)
            if _digest(copy) != program.digest:
                raise Failure(f"{source} has changed while it was being installed. Try again.")
            return copy.parent

        self._home.managers.mkdir(0o700, exist_ok=True)
        folder = await cache.fill(program.own_folder(self._home), make)
        if not target.exists():  # The same program under another name.
            target.hardlink_to(next(folder.iterdir()))


def _runnable(provider: str, objects: Sequence[Json]) -> list[Deployment]:
    """The provider's Deployments, with its own manager's first. Raises BadInput, which names all that cannot run."""
    deployments, refusals = [], []
    for obj in objects:
        name = f"{obj.get('kind')} {dig(obj, 'metadata', 'name')}"
        if obj.get("kind") in _OTHER_WORKLOADS and "." not in obj.get("apiVersion", ""):
            refusals.append(f"{name}: only Deployments run")
        elif (obj.get("apiVersion"), obj.get("kind")) == (Deployment.KIND.api_version, Deployment.KIND.kind):
            try:
                deployment = msgspec.convert(_without_nulls(obj), Deployment)
            except msgspec.ValidationError as error:
                refusals.append(f"{name}: {error}")
                continue
            deployments.append(deployment)
            obstacles = checks.obstacles(deployment.pod) + inputs.secrets_in_arguments(deployment)
            refusals += (f"{name}: {each}" for each in obstacles)
    refusals += (
        f"{name!r} is not a valid name"
        for name in (provider, *(each.name for each in deployments))
        if not _NAME.fullmatch(name)
    )
    if refusals:
        raise BadInput(
            "\n  ".join([f"{provider} cannot run on the embedded plane, which has no Pods:", *refusals])
            + "\nInstall it in a Kubernetes cluster instead."
        )
    # A provider labels its own manager's Pods, and not those of an operator that it brings along.
    return sorted(deployments, key=lambda each: keys.PROVIDER not in each.spec.template.metadata.labels)


def _without_nulls(value: object) -> object:
    """An empty variable leaves a null, which the API server takes for an absent field."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _short_name(deployment: Deployment) -> str:
    return deployment.name.removesuffix("-controller-manager")


def _own_program(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise BadInput(f"--program must look like NAME=PATH, not {text!r}.")
    file = local_path(path).absolute()
    if not (file.is_file() and os.access(file, os.X_OK)):
        raise BadInput(f"--program {name}: {file} is not an executable file.")
    try:
        executables.interpreter(file)
    except Failure as error:
        raise BadInput(f"--program {name}: {error}.") from None
    return name, file


def _variable(text: str) -> tuple[str, str]:
    """`NAME=VALUE`, or `NAME` for the value in the environment, which then shows in no process list."""
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
        raise BadInput("--env must look like NAME=VALUE or NAME.")
    if not has_value and name not in os.environ:
        raise BadInput(f"--env {name} has no value, and ${name} is not set.")
    value = value if has_value else os.environ[name]
    return name, str(local_path(value).absolute()) if name == "SSL_CERT_FILE" else value


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}"
