"""Collects what a Deployment's Pod takes from the API: its variables and its volumes' files. It does no I/O."""

import math
import platform
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from capyard.errors import Failure
from capyard.kube.core import Secret
from capyard.kube.objects import dig
from capyard.plane.home import HOST
from capyard.plane.managers import checks
from capyard.plane.managers.deployments import (
    ConfigMap,
    Container,
    Deployment,
    Files,
    Reference,
    ResourceReference,
    Template,
    TokenFile,
    ValueSource,
    Volume,
)

_VARIABLE = re.compile(r"\$\$|\$\(([^)]*)\)")
_QUANTITY = re.compile(r"([\d.]+(?:[eE][+-]?\d+)?)(m|k|[KMGT]i|[MGT]|)")
_UNITS = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12} | {
    f"{letter}i": 1024**power for power, letter in enumerate("KMGT", 1)
}

Lookup = Callable[[type[Secret | ConfigMap], str], Mapping[str, bytes] | None]
"""Gives the data of an object in the Deployment's namespace, by name. None if there is no such object."""


class Value(NamedTuple):
    text: str
    is_secret: bool = False


@dataclass(frozen=True, slots=True)
class Pod:
    """All that a manager is started from. It is restarted when this changes."""

    namespace: str
    template: Template
    variables: Mapping[str, Mapping[str, Value]] = field(repr=False)
    """By container."""
    volumes: Mapping[str, Mapping[str, bytes | TokenFile]] = field(repr=False)
    """The files of each volume that is mounted."""
    secrets: frozenset[bytes] = field(repr=False)
    """The values that came from Secrets."""


def collect(deployment: Deployment, lookup: Lookup) -> Pod:
    """Raises Failure, with a clause that says why, if the Pod cannot run or lacks one of its inputs."""
    pod = deployment.pod
    if obstacles := checks.obstacles(pod) + secrets_in_arguments(deployment):
        raise Failure("; ".join(obstacles))
    collector = _Collector(deployment, lookup)
    mounted = {mount.name for container in pod.to_run for mount in container.volume_mounts or ()}
    variables = {container.name: collector.variables(container) for container in pod.to_run}
    volumes = {volume.name: collector.files(volume) for volume in pod.volumes or () if volume.name in mounted}
    return Pod(deployment.namespace, deployment.spec.template, variables, volumes, frozenset(collector.secrets))


def expand(text: str, variables: Mapping[str, Value]) -> Value:
    """Replaces each `$(NAME)` as the kubelet does: an unknown one stays, and `$$` is `$`."""
    used: list[Value] = []

    def replacement(found: re.Match[str]) -> str:
        if found[1] in variables:
            used.append(variables[found[1]])
            return used[-1].text
        return "$" if found[0] == "$$" else found[0]

    return Value(_VARIABLE.sub(replacement, text), any(each.is_secret for each in used))


def secrets_in_arguments(deployment: Deployment) -> list[str]:
    """A clause for each `$(NAME)` in a command line that may come from a Secret. Every user could read it there."""
    found: list[str] = []
    for container in deployment.pod.to_run:
        words = (*(container.command or ()), *(container.args or ()))
        named = {each[1] for text in (*words, *(v.value or "" for v in container.env or ())) for each in _uses(text)}
        prefixes = tuple(each.prefix for each in container.env_from or () if each.secret_ref)
        variables = {name: Value("", is_secret=True) for name in named if name.startswith(prefixes)}
        for each in container.env or ():
            is_secret = bool(each.value_from.secret_key_ref) if each.value_from else False
            variables[each.name] = Value("", is_secret or expand(each.value or "", variables).is_secret)
        found += (
            f"container {container.name} has a Secret's value in its arguments, as {use[0]}, where the process list "
            "would show it to every user"
            for word in words
            for use in _uses(word)
            if expand(use[0], variables).is_secret
        )
    return found


def _uses(text: str) -> list[re.Match[str]]:
    return [found for found in _VARIABLE.finditer(text) if found[1]]


class _Collector:
    def __init__(self, deployment: Deployment, lookup: Lookup) -> None:
        self._deployment, self._lookup = deployment, lookup
        self.secrets: set[bytes] = set()

    def variables(self, container: Container) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for source in container.env_from or ():
            for kind, reference in _either(source.secret_ref, source.config_map_ref):
                for key, data in self._data(kind, reference.name, reference.optional).items():
                    if not checks.loads_code(source.prefix + key):
                        found[source.prefix + key] = Value(data.decode(errors="surrogateescape"), kind is Secret)
        for each in container.env or ():
            value = self._value(each.value_from, container) if each.value_from else expand(each.value or "", found)
            if value:
                found[each.name] = value
        return found

    def files(self, volume: Volume) -> dict[str, bytes | TokenFile]:
        found: dict[str, bytes | TokenFile] = {}
        for source in volume.sources:
            if source.secret:
                found |= self._items(Secret, source.secret)
            if source.config_map:
                found |= self._items(ConfigMap, source.config_map)
            if source.downward_api:
                items = source.downward_api.items or ()
                found |= {
                    each.path: self._field(each.field_ref.field_path).encode() for each in items if each.field_ref
                }
            if token := source.service_account_token:
                found[token.path] = token
        return found

    def _items(self, kind: type[Secret | ConfigMap], files: Files) -> dict[str, bytes]:
        name = files.secret_name or files.name
        if not files.items:
            return dict(self._data(kind, name, files.optional))
        found = {item.path: self._entry(kind, name, item.key, files.optional) for item in files.items}
        return {path: data for path, data in found.items() if data is not None}

    def _value(self, source: ValueSource, container: Container) -> Value | None:
        for kind, reference in _either(source.secret_key_ref, source.config_map_key_ref):
            data = self._entry(kind, reference.name, reference.key, reference.optional)
            return None if data is None else Value(data.decode(errors="surrogateescape"), kind is Secret)
        if source.resource_field_ref:
            return _resource(container, source.resource_field_ref)
        return Value(self._field(source.field_ref.field_path)) if source.field_ref else None

    def _entry(self, kind: type[Secret | ConfigMap], name: str, key: str, optional: bool) -> bytes | None:
        data = self._data(kind, name, optional, only=key)
        if key not in data and not optional:
            raise Failure(f"{kind.KIND.kind} {self._deployment.namespace}/{name} has no key {key}")
        return data.get(key)

    def _data(self, kind: type[Secret | ConfigMap], name: str, optional: bool, only: str = "") -> Mapping[str, bytes]:
        if (data := self._lookup(kind, name)) is None and not optional:
            raise Failure(f"{kind.KIND.kind} {self._deployment.namespace}/{name} does not exist")
        taken = {key: value for key, value in (data or {}).items() if only in ("", key)}
        if kind is Secret:
            self.secrets.update(value for key, value in taken.items() if not key.endswith(".crt"))
        return taken

    def _field(self, path: str) -> str:
        deployment, metadata = self._deployment, self._deployment.spec.template.metadata
        if found := re.fullmatch(r"metadata\.(labels|annotations)(?:\['(.*)'\])?", path):
            entries: dict[str, str] = getattr(metadata, found[1])
            return (
                entries.get(found[2], "") if found[2] else "\n".join(f'{k}="{v}"' for k, v in sorted(entries.items()))
            )
        fields = {
            "metadata.name": deployment.name,
            "metadata.namespace": deployment.namespace,
            "metadata.uid": str(uuid.uuid5(uuid.NAMESPACE_OID, deployment.metadata.uid)),
            "spec.nodeName": platform.node(),
            "spec.serviceAccountName": deployment.pod.service_account_name or "default",
        }
        return fields.get(path, HOST)  # All other fields are addresses.


def _either(secret: Reference | None, config_map: Reference | None) -> list[tuple[type[Secret | ConfigMap], Reference]]:
    return [(Secret, secret)] if secret else [(ConfigMap, config_map)] if config_map else []


def _resource(container: Container, reference: ResourceReference) -> Value | None:
    """None for a limit that is not set. Go then takes the computer's, as it would the Node's."""
    amount = _number(dig(container.resources, *reference.resource.split(".", 1)))
    return Value(str(math.ceil(amount / (_number(reference.divisor) or 1)))) if amount else None


def _number(quantity: object) -> float:
    found = _QUANTITY.fullmatch(str(quantity))
    return float(found[1]) * _UNITS[found[2]] if found else 0
