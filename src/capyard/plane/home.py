"""What the embedded plane keeps in `$CAPYARD_HOME`: the admin's `kubeconfig`, and all the rest under `plane/`.

The supervisor holds a lock for as long as it lives, and the kernel releases it however it dies. So the lock, never
a stored process ID, says whether the plane runs.
"""

import asyncio
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

import msgspec

from capyard.errors import Failure
from capyard.files import try_lock, write_private
from capyard.kube.objects import Model

FORMAT = 2
"""From 2 on, etcd 3.5 or later has the data, and 3.4 must not start on it."""
HOST = "127.0.0.1"


class _Stored(Model):
    version: int


class Settings(_Stored):
    """The plane's settings, which outlast its processes."""

    port: int
    hosts: str
    """The folder of Sim's and Local's hosts."""
    binaries: str = ""
    """The user's folder of programs. Empty for the pinned ones."""
    made_home: bool = False
    """Whether capyard created the home itself, and so may remove it."""
    diagnostics: str = ""
    """Where the controllers serve their metrics, as HOST:PORT. Empty for nowhere."""

    @property
    def server(self) -> str:
        return f"https://{HOST}:{self.port}"


class PartRecord(Model):
    """The state of one part, as the supervisor publishes it."""

    pid: int | None = None
    port: int = 0
    """Where a Kubernetes program answers probes. capyard's own parts answer on a socket in the home."""
    exits: int = 0
    last_exit: str = ""


class ManagerState(StrEnum):
    STARTING = "starting"
    READY = "ready"
    FAILING = "failing"
    """It has failed several times in a row, or its Deployment cannot run as it is now."""
    STOPPED = "stopped"
    """Its Deployment is gone, or scaled to 0."""


class ManagerRecord(Model):
    """The state of one provider's manager, as the supervisor publishes it."""

    state: ManagerState = ManagerState.STARTING
    is_ready: bool = False
    """A failing one may be ready, with its Deployment's earlier settings."""
    problem: str = "is starting"
    """In words that follow its name. Empty if all is well."""
    process: PartRecord = PartRecord()
    revision: str = ""
    """Of the provider's record that the supervisor has acted on."""


class Runtime(_Stored):
    """What a running supervisor tells the commands."""

    pid: int
    release: str
    parts: dict[str, PartRecord]
    unusable: dict[str, str]
    """Why each provider that has no part cannot work on this computer."""
    quick_from: int = 0
    """The Unix time from which the API server no longer delays creates on new CRDs."""
    managers: dict[str, ManagerRecord] = msgspec.field(default_factory=dict)


Stored = TypeVar("Stored", bound=_Stored)


@dataclass(frozen=True, slots=True)
class Home:
    """The paths and files of one plane."""

    path: Path

    @property
    def kubeconfig(self) -> Path:
        return self.path / "kubeconfig"

    @property
    def state(self) -> Path:
        return self.path / "plane"

    @property
    def settings_file(self) -> Path:
        return self.state / "settings.json"

    @property
    def pki(self) -> Path:
        return self.state / "pki"

    @property
    def etcd(self) -> Path:
        return self.state / "etcd"

    @property
    def etcd_database(self) -> Path:
        return self.etcd / "member/snap/db"

    @property
    def etcd_log(self) -> Path:
        """The folder of etcd's write-ahead log."""
        return self.etcd / "member/wal"

    @property
    def first_start_marker(self) -> Path:
        """Exists until etcd has first been ready. Only then is it right for etcd to have no data."""
        return self.run / "first-start"

    @property
    def old_data(self) -> Path:
        """A copy of etcd's data and of the settings, as they were in format 1. It exists only once complete."""
        return self.state / "before-etcd-3.5"

    @property
    def partial_old_data(self) -> Path:
        return self.state / f"{self.old_data.name}.partial"

    @property
    def logs(self) -> Path:
        return self.state / "logs"

    @property
    def run(self) -> Path:
        """The supervisor's lock and sockets, and its notes on how the plane has run."""
        return self.state / "run"

    @property
    def egress_settings(self) -> Path:
        return self.run / "egress.json"

    @property
    def managers(self) -> Path:
        """What may run of other people's providers, and the files of those that do."""
        return self.state / "managers"

    def log(self, part: str) -> Path:
        return self.logs / f"{part}.log"

    def settings(self) -> Settings | None:
        """The stored settings. None if no plane was ever made here."""
        return self._read(self.settings_file, Settings)

    def save(self, settings: Settings) -> None:
        """Stores the settings, and creates the plane's folders."""
        if not self.state.exists():
            if not any(self.path.iterdir()):
                self.path.chmod(0o700)
            self.state.mkdir(0o700)
        self.state.chmod(0o700)
        if not self.settings_file.exists():  # First, or a kill here would leave a plane that seems to have lost data.
            self.run.mkdir(0o700, exist_ok=True)
            self.first_start_marker.touch(0o600)
        write_private(self.settings_file, msgspec.json.encode(settings))
        for folder in (self.pki, self.logs, self.run):
            folder.mkdir(0o700, exist_ok=True)

    def check_is_free(self) -> None:
        """Raises Failure if a new plane would overwrite files that capyard did not write."""
        for path in (self.kubeconfig, *self.state.glob("*")):
            is_left_by_save = path == self.run and path.is_dir() and set(path.iterdir()) <= {self.first_start_marker}
            if os.path.lexists(path) and path.suffix != ".partial" and not is_left_by_save:
                raise Failure(
                    f"{path} is in the way, and belongs to no plane that capyard knows. "
                    "Move it, or set $CAPYARD_HOME to another folder."
                )

    def running(self) -> bool:
        """Whether a supervisor holds the lock."""
        try:
            with (self.run / "lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except BlockingIOError:
            return True
        return False

    def runtime(self) -> Runtime | None:
        """What the supervisor has published. None unless it runs, and has published already."""
        return self._read(self.run / "runtime.json", Runtime) if self.running() else None

    def publish(self, runtime: Runtime) -> None:
        write_private(self.run / "runtime.json", msgspec.json.encode(runtime))

    @contextmanager
    def supervisor_lock(self) -> Iterator[int]:
        """Takes the lock that means "running", as a descriptor to hand on. Hold the command lock meanwhile."""
        (self.run / "runtime.json").unlink(missing_ok=True)  # Its process IDs may be anyone's by now.
        lock = os.open(self.run / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock
        finally:
            os.close(lock)

    def has_lock(self, lock: int) -> bool:
        """Whether a descriptor is still this home's lock. It is not once the home has been deleted or moved."""
        try:
            return os.path.samestat(os.fstat(lock), (self.run / "lock").stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    @asynccontextmanager
    async def command_lock(self) -> AsyncIterator[None]:
        """Keeps other `up` and `down` commands out. Raises FileNotFoundError if the home goes while it waits."""
        folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            while not try_lock(folder):
                await asyncio.sleep(0.05)
            if not os.path.samestat(os.fstat(folder), self.path.stat()):
                raise Failure(f"{self.path} was purged while this command waited. Run it again.")
            yield
        finally:
            os.close(folder)

    def erase(self, settings: Settings) -> None:
        """Deletes the plane's files, and leaves any others that the user keeps here."""
        self.kubeconfig.unlink(missing_ok=True)
        # Settings last: with them, this can be run again.
        for folder in (self.old_data, self.partial_old_data, self.etcd, self.managers, self.pki, self.logs, self.run):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        self.settings_file.unlink()
        with suppress(OSError):  # Not empty: the user keeps something here.
            self.state.rmdir()
            if settings.made_home:
                self.path.rmdir()

    def _read(self, path: Path, model: type[Stored]) -> Stored | None:
        try:
            data = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            if (version := msgspec.json.decode(data, type=_Stored).version) > FORMAT:
                raise Failure(
                    f"{path} has format {version}, from a newer capyard; this one reads format {FORMAT}. "
                    "Upgrade capyard, or set $CAPYARD_HOME to another folder."
                )
            return msgspec.json.decode(data, type=model)
        except msgspec.DecodeError as error:
            raise Failure(
                f"{path} is damaged ({error}). Restore it from a copy, or set $CAPYARD_HOME to another folder."
            ) from None
