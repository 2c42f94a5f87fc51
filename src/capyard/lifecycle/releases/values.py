"""Which fields wait for a release, and how their values are stored.

The values of one object are stored as one JSON text, which no patch or API server normalises.
"""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.deployment import MachineDeployment
from capyard.api.rollout_fields import OF_ENTRIES, OF_SPECS, OF_TOPOLOGY
from capyard.api.rollout_policy import TOPOLOGY
from capyard.api.topology import DeploymentTopology, PoolTopology, Topology
from capyard.kube.objects import Json, Model, Resource, dig, to_json

M = TypeVar("M", bound=Model)
Values = Mapping[str, str]
"""A JSON text for each subject."""

CLASS = "ClusterClass"
"""The subject that holds a copy of the class and its templates."""

_FIELDS: Mapping[type[Model], tuple[str, ...]] = {
    MachineDeployment: tuple(f"spec.{path}" for path in OF_SPECS[MachineDeployment.KIND.kind]),
    KubeadmControlPlane: tuple(f"spec.{path}" for path in OF_SPECS[KubeadmControlPlane.KIND.kind]),
    Topology: OF_TOPOLOGY,
    DeploymentTopology: OF_ENTRIES,
    PoolTopology: OF_ENTRIES,
}


def subject_of(obj: Model) -> str:
    """The name under which a Release keeps the values of an object, or of a part of a topology."""
    if isinstance(obj, Resource):
        return f"{obj.kind}/{obj.name}"
    if isinstance(obj, DeploymentTopology | PoolTopology):
        return f"{'machinePools' if isinstance(obj, PoolTopology) else 'machineDeployments'}/{obj.name}"
    return TOPOLOGY


def of(subjects: Iterable[Model], released: Values, now: datetime) -> tuple[dict[str, str], datetime | None]:
    """The values that the subjects have now, and when a `rollout.after` comes due. Until then it is no change."""
    values, due = dict[str, str](), list[datetime]()
    for obj in subjects:
        subject, fields = subject_of(obj), _fields(obj)
        for path, value in fields.items():
            if isinstance(value, datetime) and value > now:
                fields[path] = decoded(released.get(subject, "{}")).get(path)
                due.append(value)
        values[subject] = encoded(fields)
    return values, min(due, default=None)


def as_released(obj: M, released: Values) -> M:
    """The object with the released values in place of its own. One that has none yet is returned as it is."""
    text = released.get(subject_of(obj))
    if text is None or text == encoded(_fields(obj)):
        return obj
    body, stored = to_json(obj), decoded(text)
    for path in _FIELDS[type(obj)]:
        *parents, name = path.split(".")
        holder = body
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder.pop(name, None)
        holder |= {name: stored[path]} if path in stored else {}
    return msgspec.convert(body, type(obj))


def is_waiting(obj: Model, released: Values, now: datetime) -> bool:
    """Whether the object asks for other values than the released ones."""
    return bool(changes(released, of([obj], released, now)[0]))


def changes(released: Values, asked: Values) -> list[str]:
    """Each field that differs, with its subject. A subject that only one side has is no change."""
    found = []
    for subject in sorted(released.keys() & asked.keys()):
        if released[subject] != asked[subject]:
            old, new = decoded(released[subject]), decoded(asked[subject])
            paths = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
            found += [f"{subject.replace('/', ' ')}: {path}" for path in paths]
    return found


def digest(values: Values) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:10]


def encoded(fields: Json) -> str:
    """Fields as a text that is equal for equal values."""
    stated = {path: to_json(value) for path, value in fields.items() if value is not None}
    return msgspec.json.encode(stated, order="sorted").decode()


def decoded(text: str) -> Json:
    return msgspec.json.decode(text, type=dict[str, Any])


def _fields(obj: Model) -> Json:
    return {path: dig(obj, *path.split(".")) for path in _FIELDS[type(obj)]}
