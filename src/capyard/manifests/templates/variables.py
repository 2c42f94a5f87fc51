"""Where a template's variables get their values: flags, then the environment, then clusterctl's configuration file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from capyard import places
from capyard.api import versions
from capyard.api.common import DNS_LABEL, DNS_SUBDOMAIN
from capyard.errors import BadInput
from capyard.files import local_path
from capyard.kube import yaml

_NAME_RULE = "lower-case letters, digits and dashes, beginning and ending with a letter or digit"
_VERSION = "KUBERNETES_VERSION"
# Kubernetes reads these words as booleans. clusterctl reads its configuration as YAML 1.2, in which they are text.
_OLD_BOOLEAN = re.compile(r"^[^#]*?:\s+(y|n|yes|no|on|off)\s*(#.*)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Flags:
    """The arguments of `generate cluster` that set variables."""

    name: str
    namespace: str
    kubernetes_version: str | None
    control_planes: int | None
    workers: int | None


def from_flags(flags: Flags, sources: "Sources") -> dict[str, str]:
    """The variables that the command itself sets, checked. Raises BadInput."""
    if len(flags.name) > 253 or not re.fullmatch(DNS_SUBDOMAIN, flags.name):
        raise BadInput(f"{flags.name!r} cannot name a cluster. Use {_NAME_RULE}.")
    if len(flags.namespace) > 63 or not re.fullmatch(DNS_LABEL, flags.namespace):
        raise BadInput(f"--target-namespace: {flags.namespace!r} cannot name a namespace. Use up to 63 {_NAME_RULE}.")
    values = {"CLUSTER_NAME": flags.name, "NAMESPACE": flags.namespace}
    if flags.kubernetes_version:
        try:
            versions.parse_strictly(flags.kubernetes_version)
        except ValueError as error:
            raise BadInput(f"--kubernetes-version: {error}.") from None
    if (version := flags.kubernetes_version or sources.get(_VERSION)) is not None:
        values[_VERSION] = version
    for name, given, least in (
        ("CONTROL_PLANE_MACHINE_COUNT", flags.control_planes, 1),
        ("WORKER_MACHINE_COUNT", flags.workers, 0),
    ):
        stated = sources.get(name) if given is None else str(given)
        text = str(least) if stated is None else stated
        if not re.fullmatch(r"\+?[0-9]{1,18}", text) or int(text) < least:
            origin = name if given is None else f"--{name.lower().replace('_', '-')}"
            raise BadInput(f"{origin} must be a whole number of at least {least}, not {text!r}.")
        values[name] = str(int(text))
    return values


def values(names: Iterable[str], from_flags: Mapping[str, str], sources: "Sources") -> dict[str, str]:
    """The values of those of the variables that are set."""
    found = {name: from_flags.get(name.upper(), sources.get(name)) for name in names}
    return {name: value for name, value in found.items() if value is not None}


def surprises(names: Iterable[str], from_flags: Mapping[str, str], sources: "Sources") -> Iterator[str]:
    """Warnings about variables whose values may not be those that the user meant."""
    for name in sorted(names):
        if name.upper() not in from_flags:
            yield from sources.surprises(name)
        elif not name.isupper() and sources.environment.get(name) not in (None, from_flags[name.upper()]):
            yield f"{name} in the environment is not used; this command sets ${{{name}}} as {name.upper()}"


@dataclass(frozen=True, slots=True)
class Sources:
    """The variables that flags do not set."""

    environment: Mapping[str, str]
    config: Mapping[str, str]
    """By upper-case names, since clusterctl ignores case in its configuration file."""
    not_text: Mapping[str, yaml.Document]
    """The lists and mappings of the configuration file, by upper-case names."""

    @classmethod
    def read(cls, config: Path | None) -> Self:
        """Reads the environment, and `config` or else clusterctl's own file. Raises BadInput."""
        path = local_path(config) if config else next((path for path in _usual_files() if path.is_file()), None)
        return cls(dict(os.environ), *(_read_config(path) if path else ({}, {})))

    def get(self, name: str) -> str | None:
        """A variable's value, or None if it is not set.

        clusterctl looks in the environment only for the upper-case name. capyard also tries the name as it is written.
        """
        found = (self.environment.get(name.upper()), self.environment.get(name), self.config.get(name.upper()))
        return next((value for value in found if value is not None), None)

    def surprises(self, name: str) -> Iterator[str]:
        """Warnings about a variable whose value may not be the one that the user meant. They show no value."""
        upper, value = name.upper(), self.get(name)
        if name in self.environment and upper not in self.environment:
            yield f"{name} is taken from the environment; clusterctl would ignore it, and read only {upper}"
        for other in sorted(self.environment):
            is_outranked = other == name or not {name, upper} & self.environment.keys()
            if other.upper() == upper and self.environment[other] != value and is_outranked:
                yield f"{other} in the environment is not used; ${{{name}}} is read from {upper}"
        if value is None and (found := self.not_text.get(upper)):
            yield f"{found.source}:{found.line}: {name} is not used, since it is not text; put its value in quotes"


def config_folders() -> list[Path]:
    """Where clusterctl looks for its configuration, in that order."""
    base = Path(os.environ.get("XDG_CONFIG_HOME") or places.user_home() / ".config")
    return [base / "cluster-api", places.user_home() / ".cluster-api"]


def _usual_files() -> list[Path]:
    return [folder / f"clusterctl.{suffix}" for folder in config_folders() for suffix in ("json", "yaml", "yml")]


def _read_config(path: Path) -> tuple[dict[str, str], dict[str, yaml.Document]]:
    """The values of `Sources.config` and `Sources.not_text`."""
    try:
        with path.open("rb") as file:
            text = yaml.text_of(file.read(yaml.MAX_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    values, not_text, lines = {}, {}, text.split("\n")
    for document in yaml.load_all(text.encode(), str(path)):
        if not isinstance(document.value, dict):
            raise yaml.YamlError(str(path), document.line, "write one `NAME: value` on each line")
        for name, value in document.value.items():
            line = document.line_of([name])
            match value:
                case float():
                    cause = f"{name}: YAML reads this as a number, which turns 1.30 into 1.3; put it in quotes"
                    raise yaml.YamlError(str(path), line, cause)
                case bool():
                    word = _OLD_BOOLEAN.search(lines[min(line, len(lines)) - 1])
                    values[name.upper()] = word[1] if word else str(value).lower()
                case str() | int():
                    values[name.upper()] = str(value)
                case list() | dict():
                    not_text[name.upper()] = document.part(name)
    return values, not_text
