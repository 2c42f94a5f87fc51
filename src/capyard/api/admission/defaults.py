"""The values that admission fills in.

The API server checks the schema only afterwards, so an object may have any shape here. Whatever has the wrong type
is left alone, for that check to name.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from capyard.api import keys, last_change
from capyard.api.extension import DEFAULT_PORT
from capyard.api.machine import DEFAULT_NODE_DELETION_SECONDS
from capyard.api.versions import normalize
from capyard.kube.objects import Json, dig

AUTOSCALER_BOUNDS = (
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size",
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size",
)

_Path = tuple[str, ...]
_Settings = Iterator[tuple[_Path, object]]

_REPLICAS = ("spec", "replicas")
_MACHINE = ("spec", "template", "spec")
_STRATEGY = ("spec", "rollout", "strategy")
_NODE_DELETION_TIMEOUT = ("deletion", "nodeDeletionTimeoutSeconds")


class Defaulted(NamedTuple):
    """An object with its defaults filled in."""

    object: Json
    patches: list[Json]
    """The JSON patch that makes the same changes. It only adds and replaces single fields."""


def default(obj: Json, old: Json | None = None) -> Defaulted:
    """The object as it will be stored. `old` is its stored form, in an update. Neither is modified."""
    defaulter = DEFAULTERS.get(obj["kind"])
    return with_settings(obj, defaulter(obj, old) if defaulter else ())


def with_settings(obj: Json, settings: Iterable[tuple[_Path, object]]) -> Defaulted:
    """A copy of the object with a value set at each path."""
    patches: list[Json] = []
    for path, value in settings:
        obj = _set(obj, path, value, patches)
    return Defaulted(obj, patches)


def noting_change(defaulted: Defaulted, old: Json | None) -> Defaulted:
    """Adds the annotation for `rollout undo` to an update. It must come after every default."""
    noted = last_change.annotation(old, defaulted.object) if old else {}
    more = with_settings(defaulted.object, ((("metadata", "annotations", key), text) for key, text in noted.items()))
    return Defaulted(more.object, [*defaulted.patches, *more.patches])


def parse_size(text: object) -> int | None:
    """An autoscaler annotation's value, or None unless it is the text of a 32-bit integer."""
    if not isinstance(text, str) or not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        return None
    return int(text) if -(2**31) <= int(text) < 2**31 else None


def _set(parent: Any, path: Sequence[str], value: object, patches: list[Json], pointer: str = "") -> Any:
    """A copy of `parent` with the value at the path. Appends the operation that does the same."""
    name, *rest = path
    if not isinstance(parent, dict):
        return parent
    pointer += "/" + name.replace("~", "~0").replace("/", "~1")
    if rest and parent.get(name) is not None:
        return parent | {name: _set(parent[name], rest, value, patches, pointer)}
    for inner in reversed(rest):
        value = {inner: value}
    if parent.get(name) != value:
        patches.append({"op": "add", "path": pointer, "value": value})
    return parent | {name: value}


def _if_absent(obj: Json, path: _Path, value: object) -> _Settings:
    if dig(obj, *path) is None:
        yield path, value


def _version(obj: Json, spec: _Path) -> _Settings:
    if isinstance(version := dig(obj, *spec, "version"), str):
        yield (*spec, "version"), normalize(version)


def _cluster_label(obj: Json) -> _Settings:
    if isinstance(name := dig(obj, "spec", "clusterName"), str):
        yield ("metadata", "labels", keys.CLUSTER_NAME), name


def _select_by(label: str, value: object) -> _Settings:
    """Adds a label to both the selector and the template."""
    yield ("spec", "selector", "matchLabels", label), value
    yield ("spec", "template", "metadata", "labels", label), value


def _own_selector(obj: Json, label: str) -> _Settings:
    """An empty selector would take in every Machine of the namespace."""
    if not dig(obj, "spec", "selector", "matchLabels") and not dig(obj, "spec", "selector", "matchExpressions"):
        yield from _select_by(label, keys.label_value(dig(obj, "metadata", "name") or ""))


def _replicas(obj: Json, old: Json | None) -> _Settings:
    """Applying a manifest that leaves replicas to the autoscaler must not undo the autoscaler's work."""
    annotations = dig(obj, "metadata", "annotations") or {}
    if not all(bound in annotations for bound in AUTOSCALER_BOUNDS):
        yield from _if_absent(obj, _REPLICAS, 1)
        return
    least, most = (parse_size(annotations[bound]) for bound in AUTOSCALER_BOUNDS)
    if least is not None and most is not None:  # Otherwise validation names the annotation.
        previous = dig(old, *_REPLICAS)
        within_bounds = least if previous is None or previous < least else min(previous, most)
        yield from _if_absent(obj, _REPLICAS, within_bounds)


def _cluster(obj: Json, old: Json | None) -> _Settings:
    yield from _version(obj, ("spec", "topology"))


def former_kubeadm_defaults(template: Json) -> Defaulted:
    """A kubeadm template with the defaults that Cluster API used to store, so that old and new ones compare equal."""
    config = (*_MACHINE, "kubeadmConfigSpec") if template["kind"] == "KubeadmControlPlaneTemplate" else _MACHINE
    former: dict[_Path, object] = {(*config, "format"): "cloud-config"}
    for section in ("initConfiguration", "joinConfiguration"):
        former[*config, section, "nodeRegistration", "imagePullPolicy"] = "IfNotPresent"
    command = (*config, "joinConfiguration", "discovery", "file", "kubeConfig", "user", "exec")
    if dig(template, *command):
        former[*command, "apiVersion"] = "client.authentication.k8s.io/v1"
    if config != _MACHINE:
        strategy = (*_MACHINE, *_STRATEGY[1:])
        former |= {(*strategy, "type"): "RollingUpdate", (*strategy, "rollingUpdate", "maxSurge"): 1}
    return with_settings(
        template, (each for path, value in former.items() for each in _if_absent(template, path, value))
    )


def _machine(obj: Json, old: Json | None) -> _Settings:
    yield from _cluster_label(obj)
    yield from _version(obj, ("spec",))
    yield from _if_absent(obj, ("spec", *_NODE_DELETION_TIMEOUT), DEFAULT_NODE_DELETION_SECONDS)


def _workers(obj: Json, old: Json | None) -> _Settings:
    yield from _cluster_label(obj)
    yield from _version(obj, _MACHINE)
    yield from _replicas(obj, old)


def _machine_set(obj: Json, old: Json | None) -> _Settings:
    yield from _workers(obj, old)
    yield from _own_selector(obj, keys.SET_NAME)


def _deployment(obj: Json, old: Json | None) -> _Settings:
    yield from _workers(obj, old)
    yield from _own_selector(obj, keys.DEPLOYMENT_NAME)
    if isinstance(cluster_name := dig(obj, "spec", "clusterName"), str):
        yield from _select_by(keys.CLUSTER_NAME, cluster_name)
    if dig(obj, *_STRATEGY, "type") in (None, "", "RollingUpdate"):
        yield (*_STRATEGY, "type"), "RollingUpdate"
        yield from _if_absent(obj, (*_STRATEGY, "rollingUpdate", "maxSurge"), 1)
        yield from _if_absent(obj, (*_STRATEGY, "rollingUpdate", "maxUnavailable"), 0)


def _pool(obj: Json, old: Json | None) -> _Settings:
    yield from _workers(obj, old)
    yield from _if_absent(obj, (*_MACHINE, *_NODE_DELETION_TIMEOUT), DEFAULT_NODE_DELETION_SECONDS)


def _health_check(obj: Json, old: Json | None) -> _Settings:
    yield from _cluster_label(obj)
    yield from _if_absent(obj, ("spec", "checks", "nodeStartupTimeoutSeconds"), 600)


def _control_plane(obj: Json, old: Json | None) -> _Settings:
    yield from _version(obj, ("spec",))
    yield from _if_absent(obj, _REPLICAS, 1)
    if isinstance(dig(obj, *_STRATEGY, "type"), str | None):
        yield (*_STRATEGY, "type"), "RollingUpdate"
    yield from _if_absent(obj, (*_STRATEGY, "rollingUpdate", "maxSurge"), 1)


def _resource_set(obj: Json, old: Json | None) -> _Settings:
    if dig(obj, "spec", "strategy") in (None, ""):
        yield ("spec", "strategy"), "ApplyOnce"


def _extension_config(obj: Json, old: Json | None) -> _Settings:
    if dig(obj, "spec", "namespaceSelector") is None:
        yield ("spec", "namespaceSelector"), {}
    if (service := dig(obj, "spec", "clientConfig", "service")) and dig(service, "port") is None:
        yield ("spec", "clientConfig", "service", "port"), DEFAULT_PORT


DEFAULTERS: Mapping[str, Callable[[Json, Json | None], _Settings]] = {
    "Cluster": _cluster,
    "Machine": _machine,
    "MachineSet": _machine_set,
    "MachineDeployment": _deployment,
    "MachinePool": _pool,
    "MachineHealthCheck": _health_check,
    "KubeadmControlPlane": _control_plane,
    "ClusterResourceSet": _resource_set,
    "ExtensionConfig": _extension_config,
}
