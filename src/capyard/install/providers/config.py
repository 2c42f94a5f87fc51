"""clusterctl's configuration file: more providers, image overrides, the overrides folder, and variables."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from capyard.api.common import DNS_SUBDOMAIN
from capyard.api.inventory import CORE_PROVIDERS, OWN_INFRASTRUCTURE, ProviderName, ProviderType
from capyard.errors import BadInput
from capyard.files import local_path
from capyard.install.providers import known
from capyard.kube.objects import Model
from capyard.kube.yaml import Document, YamlError
from capyard.manifests.templates.substitution import Template
from capyard.manifests.templates.variables import Sources, config_folders

T = TypeVar("T")

_IMAGE = re.compile(r"(?:(?P<repository>[^@]*)/)?(?P<name>[^/:@]*)(?::(?P<tag>[^@]*))?(?P<digest>@.*)?", re.DOTALL)


class _Listed(Model):
    name: str
    url: str
    type: ProviderType


class ImageOverride(Model):
    repository: str = ""
    name: str = ""
    tag: str = ""


@dataclass(frozen=True, slots=True)
class Config:
    variables: Sources
    urls: Mapping[ProviderName, str]
    """The providers that the file adds or redirects."""
    images: Mapping[str, ImageOverride]
    """By `all`, by a provider's label, or by `LABEL/IMAGE`."""

    @classmethod
    def read(cls, path: Path | None) -> Self:
        """Reads that file, or else clusterctl's own if there is one. Raises BadInput."""
        return cls.of(Sources.read(path))

    @classmethod
    def of(cls, sources: Sources) -> Self:
        urls, images = {}, {}
        if listed := sources.not_text.get("PROVIDERS"):
            _decode(listed, list[object], "providers")
            urls = dict(_provider(listed.part(index), index) for index in range(len(listed.value)))
        if listed := sources.not_text.get("IMAGES"):
            _decode(listed, dict[str, object], "images")
            stated = (key for key, override in listed.value.items() if override is not None)
            images = {key.lower(): _decode(listed.part(key), ImageOverride, f"images.{key}") for key in stated}
        return cls(sources, urls, images)

    def is_built_in(self, provider: ProviderName) -> bool:
        """Whether capyard itself is this provider. One that the file defines as `local`, say, is somebody else's."""
        is_ours = provider.type is ProviderType.INFRASTRUCTURE and provider.name in OWN_INFRASTRUCTURE
        return provider in CORE_PROVIDERS or (is_ours and provider not in self.urls)

    def url_of(self, provider: ProviderName) -> str:
        """Raises BadInput for a provider that nobody has heard of."""
        urls = {**known.URLS, **self.urls}
        if provider in urls:
            return urls[provider]
        hints = [f"--{each.type.word} {each.name}" for each in urls if each.name == provider.name]
        hints = hints or get_close_matches(provider.name, [each.name for each in urls if each.type is provider.type])
        raise BadInput(
            f"There is no {provider.type.word} provider named {provider.name!r}. "
            + (f"Did you mean `{hints[0]}`? " if hints else "")
            + "To add one, list it under `providers` in clusterctl.yaml, or in the file that --config names."
        )

    def overrides_folder(self) -> Path:
        """Where a file named LABEL/VERSION/FILE stands in for that of a release."""
        if stated := (self.variables.get("OVERRIDESFOLDER") or "").strip():
            return local_path(_expanded(stated, "overridesFolder"))
        usual = [folder / "overrides" for folder in config_folders()]
        return next(filter(Path.exists, usual), usual[0])

    def token(self, name: str) -> str:
        """A token such as `github-token`, which the environment spells `GITHUB_TOKEN`."""
        return (self.variables.get(name.upper().replace("-", "_")) or self.variables.get(name) or "").strip()

    def image(self, provider: ProviderName, image: str) -> str:
        """The image after the overrides, of which the most specific wins for each part."""
        found = _IMAGE.fullmatch(image)
        assert found
        parts = found.groupdict("")
        for key in ("all", str(provider), f"{provider}/{parts['name']}"):
            if override := self.images.get(key):
                parts |= {name: value for name, value in msgspec.structs.asdict(override).items() if value}
        path = "/".join(filter(None, (parts["repository"].rstrip("/"), parts["name"])))
        return ":".join(filter(None, (path, parts["tag"]))) + parts["digest"]


def is_name(name: str) -> bool:
    """Whether a provider may have this name. It must fit into a label's value, after its type."""
    return len(name) <= 45 and bool(re.fullmatch(DNS_SUBDOMAIN, name))


def _provider(document: Document, index: int) -> tuple[ProviderName, str]:
    listed = _decode(document, _Listed, f"providers[{index}]")
    if not is_name(listed.name):
        cause = f"providers[{index}].name: use up to 45 lower-case letters, digits, dots and dashes"
        raise YamlError(document.source, document.line_of(["name"]), cause)
    return ProviderName(listed.type, listed.name), _expanded(listed.url.strip(), f"{document.source}: {listed.name}")


def _decode(document: Document, model: type[T], field: str) -> T:
    value = document.value
    if isinstance(value, dict):  # clusterctl ignores the case of keys.
        value = {key.lower(): each for key, each in value.items()}
    try:
        return msgspec.convert(value, model)
    except msgspec.ValidationError as error:
        hint = f"; the types are {', '.join(ProviderType)}" if "$.type" in str(error) else ""
        raise YamlError(document.source, document.line, f"{field}: {str(error).replace('$.', '')}{hint}") from None


def _expanded(text: str, source: str) -> str:
    return Template.parse(text, source).fill(lambda name: os.environ.get(name, ""))[0]
