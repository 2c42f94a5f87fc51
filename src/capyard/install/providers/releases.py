"""Chooses one of a provider's releases, by its version and by the contract that its `metadata.yaml` states."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from capyard.api import versions
from capyard.api.inventory import ProviderName
from capyard.errors import BadInput, Failure
from capyard.install.providers import repositories
from capyard.install.providers.config import Config
from capyard.install.providers.downloads import Downloads
from capyard.install.providers.repositories import LATEST, Repository
from capyard.kube import yaml
from capyard.kube.objects import Model
from capyard.manifests.templates.substitution import Template

_METADATA = "metadata.yaml"
_MOST_WITHOUT_METADATA = 5


class _Series(Model):
    major: int = 0
    minor: int = 0
    contract: str


class _Metadata(Model):
    release_series: tuple[_Series, ...]


@dataclass(frozen=True, slots=True)
class Release:
    """One version of a provider."""

    provider: ProviderName
    version: str
    repository: Repository
    overrides: Path
    _read: dict[str, tuple[str, str] | None] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.provider} {self.version}"

    async def text(self, name: str) -> tuple[str, str] | None:
        """A file of the release, or its override, with where it was found. None if there is neither."""
        if name not in self._read:
            self._read[name] = await self._fetch(name)
        return self._read[name]

    async def _fetch(self, name: str) -> tuple[str, str] | None:
        override = self.overrides / str(self.provider) / self.version / name
        data, place = repositories.read_file(override), str(override)
        if data is None:
            data, place = await self.repository.file(self.version, name), self.repository.place(self.version, name)
        return None if data is None else (yaml.text_of(data, place), place)

    async def template(self, name: str, advice: str = "") -> Template:
        """A file with variables. Raises Failure if there is none."""
        if found := await self.text(name):
            return Template.parse(*found)
        raise Failure(f"{self} has no {name}: {self.repository.place(self.version, name)} does not exist.{advice}")

    async def contracts(self) -> dict[versions.Minor, str] | None:
        """The contract of each minor version, as far as this release knows. None if it has no metadata."""
        if (found := await self.text(_METADATA)) is None:
            return None
        text, place = found
        try:
            metadata = msgspec.convert(yaml.load(text.encode(), place), _Metadata)
        except msgspec.ValidationError as error:
            raise BadInput(f"{place} does not list a provider's `releaseSeries`: {error}.") from None
        return {versions.Minor(each.major, each.minor): each.contract for each in metadata.release_series}


def split(text: str) -> tuple[str, str]:
    """Reads `NAME[:VERSION]`. Raises BadInput."""
    name, colon, version = text.strip().partition(":")
    if colon and not re.fullmatch(r"\w[\w.+-]*", version, re.ASCII):
        raise BadInput(f"{text!r} is not a provider. Write NAME or NAME:VERSION, as in aws:v2.11.1.")
    return name.lower(), versions.normalize(version) if version[:1].isdigit() else version


async def find(
    provider: ProviderName, version: str, contracts: Collection[str], config: Config, web: Downloads
) -> Release:
    """The release of that version, or else the one that the provider's URL names. It may not exist.

    `latest` is the newest release that follows one of the `contracts`. Raises Failure if there is none.
    """
    repository, overrides = repositories.of(provider, config, web), config.overrides_folder()
    if (version := version or repository.default_version) != LATEST:
        return Release(provider, version, repository, overrides)
    known: dict[versions.Minor, str] = {}
    unfinished = 0
    for candidate in best_first(await repository.versions()):
        release, minor = Release(provider, candidate, repository, overrides), versions.minor_of(candidate)
        if minor in known and known[minor] not in contracts:
            continue
        # A release's files are uploaded after it is published, so the newest may have none yet.
        if (stated := await release.contracts()) is None:
            if (unfinished := unfinished + 1) == _MOST_WITHOUT_METADATA:
                break
        elif stated.get(minor) in contracts:
            return release
        else:
            known = stated | known
    wanted = f"for the contract {' or '.join(contracts)}" if known else f"with a semantic version and a {_METADATA}"
    raise Failure(f"{provider} has no release {wanted} in {repository}.")


def best_first(names: Iterable[str]) -> list[str]:
    """The names that are semantic versions, the newest first, and pre-releases after all others."""
    parsed = {name: versions.parse_strictly(name) for name in names if is_semantic(name)}
    return sorted(parsed, key=lambda name: (not parsed[name].prerelease, parsed[name]), reverse=True)


def is_semantic(version: str) -> bool:
    try:
        versions.parse_strictly(version)
    except ValueError:
        return False
    return True


async def check_contract(release: Release, contracts: Collection[str]) -> None:
    """Raises Failure unless the release exists, and follows one of the contracts."""
    if not is_semantic(release.version):
        raise BadInput(f"{release}: a provider's version has three numbers, as in v1.2.3.")
    if (stated := await release.contracts()) is None:
        place = release.repository.place(release.version, _METADATA)
        raise Failure(f"There is no release {release}: {place} does not exist.")
    if (contract := stated.get(minor := versions.minor_of(release.version))) is None:
        raise Failure(f"The {_METADATA} of {release} does not say which contract {minor} follows.")
    if contract not in contracts:
        hint = ", or serve v1beta1 again with `capyard up --v1beta1` or `install --v1beta1`" * (contract == "v1beta1")
        raise Failure(
            f"{release} follows the contract {contract}, and this management cluster works with "
            f"{' and '.join(contracts)}. Choose another version{hint}."
        )
