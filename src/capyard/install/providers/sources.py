"""Fetches the components that a user has asked for, and fills in their variables. No cluster is involved."""

import base64
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from capyard.api import versions
from capyard.api.inventory import ProviderName, ProviderVersion
from capyard.errors import BadInput, Failure
from capyard.files import local_path
from capyard.install.providers import components, downloads, releases, repositories, shapes
from capyard.install.providers.config import Config
from capyard.install.providers.downloads import Downloads
from capyard.kube import yaml
from capyard.kube.api import KubeError
from capyard.kube.objects import Json
from capyard.manifests.templates import render
from capyard.manifests.templates.substitution import Template
from capyard.query.providers import Installed

_SHORTEST_SECRET = 6


@dataclass(frozen=True, slots=True)
class Request:
    """One provider, as the command line names it."""

    provider: ProviderName
    version: str = ""
    file: str = ""
    """The path or URL of its components, if it has no repository."""
    namespace: str = ""
    replaces: Installed | None = None


@dataclass(frozen=True, slots=True)
class Fetched:
    request: Request
    version: str
    template: Template


@dataclass(frozen=True, slots=True)
class Package:
    """A provider's components, with their variables, images and namespace settled."""

    release: ProviderVersion
    namespace: str
    objects: list[Json] = field(repr=False)
    variables: Sequence[str]
    """The names of the variables that were set."""
    replaces: Installed | None

    @property
    def provider(self) -> ProviderName:
        return self.release.provider


async def fetch(request: Request, contracts: Collection[str], config: Config, web: Downloads) -> Fetched:
    """Raises Failure if the release cannot be had, or follows none of the contracts."""
    if request.file:
        return Fetched(request, request.version, await _file(request.file, web))
    release = await releases.find(request.provider, request.version, contracts, config, web)
    await releases.check_contract(release, contracts)
    return Fetched(request, release.version, await release.template(release.repository.components))


async def _file(location: str, web: Downloads) -> Template:
    if "://" in location:
        url = downloads.parse_url(location, "The file of --components")
        data, location = await web.get(url), downloads.shown(url)
    else:
        data = repositories.read_file(local_path(location))
    if data is None:
        raise BadInput(f"--components: {location} does not exist.")
    return Template.parse(yaml.text_of(data, location), location)


def values_for(fetched: Iterable[Fetched], config: Config) -> dict[str, str]:
    """The values of all variables that are set. Raises BadInput, which names every one that is missing.

    An upgrade also needs those that were set before. Their defaults could switch off a feature that clusters use.
    """
    values, lines = dict[str, str](), []
    for each in fetched:
        names = each.template.names()
        values |= {name: value for name in names if (value := config.variables.get(name)) is not None}
        required = set(render.required(each.template))
        earlier = names.intersection(each.request.replaces.variables if each.request.replaces else ()) - required
        if missing := _unset(required, values):
            lines.append(f"{each.request.provider} needs variables that are not set: {missing}.")
        if missing := _unset(earlier, values):
            lines.append(
                f"{each.request.provider} was installed with variables that are not set now: {missing}. "
                "An empty value chooses the default."
            )
    if lines:
        raise BadInput("\n".join([*lines, "Set them in the environment or in clusterctl.yaml. Nothing was changed."]))
    return values


def _unset(names: Iterable[str], values: Collection[str]) -> str:
    return ", ".join(sorted(name.upper() for name in names if name not in values))


def package(fetched: Fetched, values: dict[str, str], config: Config) -> Package:
    """Raises BadInput if the components are malformed."""
    request, provider = fetched.request, fetched.request.provider
    objects = components.parse(fetched.template, values)
    for obj in objects:
        shapes.check(obj, fetched.template.source)
    version = fetched.version or _version_of_image(objects)
    components.change_images(objects, partial(config.image, provider))
    namespace = request.namespace or components.own_namespace(objects) or f"{provider.name.replace('.', '-')}-system"
    release = ProviderVersion(type=provider.type, name=provider.name, version=version, from_file=bool(request.file))
    used = sorted(name for name in fetched.template.names() if values.get(name))
    return Package(release, namespace, components.placed(objects, namespace), used, request.replaces)


def _version_of_image(objects: Sequence[Json]) -> str:
    """A version for components that have no release. clusterctl refuses an inventory entry without one."""
    tags = (str(each.get("image")).partition("@")[0].rpartition(":")[2] for each in components.containers(objects))
    return next((versions.normalize(tag) for tag in tags if releases.is_semantic(tag)), "v0.0.0")


@contextmanager
def hiding(values: Iterable[str]) -> Iterator[None]:
    """Keeps variables' values out of errors. A parser, the API server or a manager may quote what it refuses."""
    try:
        yield
    except (Failure, KubeError) as error:
        failure = BadInput if isinstance(error, BadInput) else Failure
        raise failure(hidden(str(error), values)) from None


def hidden(text: str, values: Iterable[str]) -> str:
    """The text without the values, their lines, or what they hold in base64."""
    forms = list(values)
    for value in list(forms):
        with suppress(ValueError):
            forms.append(base64.b64decode(value, validate=True).decode())
    pieces = {piece.strip() for form in forms for line in form.splitlines() for piece in (line, line.partition("=")[2])}
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET:
            text = text.replace(piece, "[hidden]")
    return text
