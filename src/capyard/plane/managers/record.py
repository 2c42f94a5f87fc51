"""Which programs the home's owner has allowed to run. Only a Deployment that is recorded here is run."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec

from capyard.errors import Failure
from capyard.files import write_private
from capyard.kube.objects import Key, Model
from capyard.plane.home import Home

FORMAT = 1
POLL_SECONDS = 0.25
"""How often the supervisor reads the records."""


class Program(Model):
    """What one container runs."""

    image: str
    """As the Deployment names it."""
    digest: str
    """Of the image, or of the user's own file."""
    file: str = ""
    """The name of the user's own file, which runs instead of the image. The home has a copy."""
    code: str = ""
    """The container's `checks.code_digest`."""

    def own_folder(self, home: Home) -> Path:
        return home.managers / "programs" / self.digest.replace(":", "-")

    def own_file(self, home: Home) -> Path:
        return self.own_folder(home) / self.file


class Allowed(Model):
    """One Deployment that may run."""

    part: str
    namespace: str
    name: str
    programs: dict[str, Program]
    """By the container's name."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


class _Versioned(Model):
    version: int


class Record(_Versioned):
    """One provider's Deployments."""

    revision: str
    """New at every write. The supervisor repeats it, and so shows that it has acted on this record."""
    deployments: tuple[Allowed, ...]
    env: dict[str, str] = msgspec.field(default_factory=dict)


def providers(home: Home) -> list[str]:
    return sorted(path.stem for path in home.managers.glob("*.json"))


def read(home: Home, provider: str) -> Record | None:
    """Raises Failure if the record cannot be used."""
    path = _path(home, provider)
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Versioned).version) > FORMAT:
            raise Failure(f"{path} has format {version}, from a newer capyard. Upgrade capyard.")
        return msgspec.json.decode(data, type=Record)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise Failure(
            f"{path} is damaged ({error}). Delete it, and run `capyard upgrade provider {provider}:VERSION`."
        ) from None


def read_all(home: Home) -> tuple[list[Record], list[str]]:
    """The usable records, and what is wrong with each of the others."""
    records: list[Record] = []
    problems = []
    for provider in providers(home):
        try:
            records += filter(None, [read(home, provider)])
        except Failure as error:
            problems.append(str(error))
    return records, problems


def write(home: Home, provider: str, record: Record | None) -> None:
    """Replaces a provider's record. None removes it."""
    if record:
        home.managers.mkdir(0o700, exist_ok=True)
        write_private(_path(home, provider), msgspec.json.encode(record))
    else:
        _path(home, provider).unlink(missing_ok=True)


def programs_of(record: Record | None) -> list[Program]:
    return [program for each in record.deployments for program in each.programs.values()] if record else []


def remove_unused(home: Home, but: Iterable[Record | None]) -> None:
    """Deletes the home's copies of programs that no record names, whether stored or in `but`."""
    records, problems = read_all(home)
    used = {program.own_folder(home) for record in (*records, *but) for program in programs_of(record)}
    for folder in home.managers.glob("programs/*/"):
        if folder.with_suffix("") not in used and not problems:
            shutil.rmtree(folder, ignore_errors=True)


def _path(home: Home, provider: str) -> Path:
    return home.managers / f"{provider}.json"
