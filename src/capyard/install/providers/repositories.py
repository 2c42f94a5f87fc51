"""The places that hold a provider's releases: GitHub, GitLab's generic packages, and local folders."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from yarl import URL

from capyard.api.inventory import ProviderName
from capyard.cache import DownloadFailed
from capyard.errors import BadInput
from capyard.files import local_path
from capyard.install.providers import downloads
from capyard.install.providers.config import Config
from capyard.install.providers.downloads import Downloads, Refused, shown
from capyard.kube import yaml

T = TypeVar("T")

LATEST = "latest"

_GITHUB_PATH = re.compile(
    r"/(?P<project>[^/]+/[^/]+)/releases/(download/)?(?P<version>[^/]+)/(download/)?(?P<file>[^/]+)"
)
_GITLAB_PATH = re.compile(
    r"(?P<project>.*/api/v4/projects/[^/]+)/packages/generic/(?P<package>[^/]+)/(?P<version>[^/]+)/(?P<file>[^/]+)"
)
_PAGE = 100


class Repository(ABC):
    """The releases of one provider. `str` says where they are."""

    default_version: str
    """The version that the provider's URL names, which may be `latest`."""
    components: str
    """The name of the file that holds a release's components."""

    @abstractmethod
    async def versions(self) -> list[str]:
        """The names of all releases, in any order."""

    @abstractmethod
    async def file(self, version: str, name: str) -> bytes | None:
        """A release's file. None if there is no such release or file."""

    @abstractmethod
    def place(self, version: str, name: str) -> str:
        """A file's path or URL, for messages."""


def of(provider: ProviderName, config: Config, web: Downloads) -> Repository:
    """The repository that a provider's URL names. Raises BadInput."""
    text, what = config.url_of(provider), f"The url of {provider}"
    if text.startswith("file://") or "://" not in text:
        path = local_path(unquote(text.removeprefix("file://")) if "://" in text else text)
        if not path.is_absolute() or len(path.parts) < 3:
            raise BadInput(f"{what} must be an absolute path such as /FOLDER/{provider}/latest/FILE, not {text!r}.")
        return _Folder(path)
    url = downloads.parse_url(text, what)
    if found := _GITLAB_PATH.fullmatch(url.raw_path):
        return _GitLab(url, found, config, web)
    if found := _GITHUB_PATH.fullmatch(url.raw_path):
        return _GitHub(url, found, config, web)
    raise BadInput(
        f"{what}, {shown(url)}, is neither https://HOST/OWNER/REPOSITORY/releases/VERSION/FILE, as on GitHub, nor "
        "https://HOST/api/v4/projects/PROJECT/packages/generic/PACKAGE/VERSION/FILE, as on GitLab."
    )


def read_file(path: Path) -> bytes | None:
    """A local file, up to one byte past the limit for YAML. None if there is none."""
    try:
        with path.open("rb") as file:
            return file.read(yaml.MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None


class _Folder(Repository):
    """FOLDER/VERSION/FILE on this computer."""

    def __init__(self, path: Path) -> None:
        self._folder, self.default_version, self.components = path.parent.parent, path.parent.name, path.name

    def __str__(self) -> str:
        return str(self._folder)

    async def versions(self) -> list[str]:
        return [each.name for each in self._folder.glob("*") if each.is_dir()]

    async def file(self, version: str, name: str) -> bytes | None:
        return read_file(self._folder / version / name)

    def place(self, version: str, name: str) -> str:
        return str(self._folder / version / name)


class _Hosted(Repository):
    """What GitHub and GitLab have in common: a token, and lists that come in pages."""

    def __init__(self, path: re.Match[str], token_name: str, config: Config, web: Downloads) -> None:
        self.default_version, self.components = unquote(path["version"]), unquote(path["file"])
        self._token_name, self._token, self._web = token_name, config.token(token_name), web

    async def _get(self, url: URL, accept: str = "*/*") -> bytes | None:
        try:
            return await self._web.get(url, self._token, accept)
        except Refused as error:
            variable = self._token_name.upper().replace("-", "_")
            raise DownloadFailed(f"{error} {'Check' if self._token else 'Set'} the token in ${variable}.") from None

    async def _json(self, url: URL, model: type[T]) -> T | None:
        body = await self._get(url, "application/json")
        try:
            return None if body is None else msgspec.json.decode(body, type=model)
        except msgspec.DecodeError:
            raise DownloadFailed(f"{shown(url)} does not answer with releases. Is a proxy in the way?") from None

    async def _pages(self, url: URL, model: type[list[T]], key: Callable[[T], object]) -> list[T]:
        found: dict[object, T] = {}
        for number in count(1):
            page = await self._json(url.update_query(per_page=_PAGE, page=number), model) or []
            before = len(found)
            found |= {key(each): each for each in page}
            if len(found) - before < _PAGE:
                break
        return list(found.values())


class _Asset(msgspec.Struct):
    name: str
    id: int = 0
    digest: str | None = None


class _GitHubRelease(msgspec.Struct):
    tag_name: str
    draft: bool = False
    assets: list[_Asset] = []


class _GitHub(_Hosted):
    """Releases on github.com, or on a GitHub Enterprise server, which must never get github.com's token."""

    def __init__(self, url: URL, path: re.Match[str], config: Config, web: Downloads) -> None:
        is_public = url.host == "github.com"
        super().__init__(path, "github-token" if is_public else "github-enterprise-token", config, web)
        self._site = url.with_path(f"/{path['project']}/releases")
        api = URL("https://api.github.com") if is_public else url.with_path("/api/v3")
        self._api = api / "repos" / path["project"] / "releases"
        self._releases: dict[str, _GitHubRelease] = {}

    def __str__(self) -> str:
        return shown(self._site)

    async def versions(self) -> list[str]:
        listed = await self._pages(self._api, list[_GitHubRelease], lambda each: each.tag_name)
        self._releases = {each.tag_name: each for each in listed if not each.draft}
        return list(self._releases)

    async def file(self, version: str, name: str) -> bytes | None:
        """Tries the public address first, which has no rate limit. A private repository answers only its API."""
        body = await self._web.get(self._site / "download" / version / name)
        release = self._releases.get(version)
        if body is None and self._token:
            release = release or await self._json(self._api / "tags" / version, _GitHubRelease)
        if asset := next((each for each in (release.assets if release else ()) if each.name == name), None):
            if body is None:
                body = await self._get(self._api / "assets" / str(asset.id), "application/octet-stream")
            algorithm, _, digest = (asset.digest or "").partition(":")
            if body is not None and algorithm == "sha256" and hashlib.sha256(body).hexdigest() != digest:
                raise DownloadFailed(f"{self.place(version, name)} does not have the digest that its release lists.")
        return body

    def place(self, version: str, name: str) -> str:
        return shown(self._site / "download" / version / name)


class _Package(msgspec.Struct):
    name: str
    version: str


class _GitLab(_Hosted):
    """A generic package of a GitLab project, with one version for each release."""

    def __init__(self, url: URL, path: re.Match[str], config: Config, web: Downloads) -> None:
        super().__init__(path, "gitlab-access-token", config, web)
        self._packages = url.with_path(f"{path['project']}/packages", encoded=True)
        self._name = unquote(path["package"])

    def __str__(self) -> str:
        return shown(self._packages / "generic" / self._name)

    async def versions(self) -> list[str]:
        url = self._packages.with_query(package_type="generic", package_name=self._name)
        listed = await self._pages(url, list[_Package], lambda each: (each.name, each.version))
        return [each.version for each in listed if each.name == self._name]  # The server also matches parts of names.

    async def file(self, version: str, name: str) -> bytes | None:
        return await self._get(self._packages / "generic" / self._name / version / name)

    def place(self, version: str, name: str) -> str:
        return shown(self._packages / "generic" / self._name / version / name)
