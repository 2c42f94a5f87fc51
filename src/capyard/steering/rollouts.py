"""`capyard rollout pause`, `resume` and `restart`. They set the fields that `clusterctl alpha rollout` sets."""

from datetime import datetime

from capyard.api import keys, pause
from capyard.api.controlplane import KubeadmControlPlane
from capyard.errors import BadInput, Failure
from capyard.kube.objects import Json, dig, to_json
from capyard.lifecycle.upgrade_steps import nested
from capyard.steering import edits
from capyard.steering.edits import Edit, Intent
from capyard.steering.selection import Finder, Subject

# The contract's, and that of providers on v1beta1.
_RESTART_FIELDS = (("rollout", "after"), ("rolloutAfter",))


def paused(subject: Subject) -> Intent:
    """A topology has no field for this, and does not put it back. So the object itself is edited."""
    if is_paused(subject):
        return Intent(subject, "is paused already")
    if _has_paused_field(subject):
        intent = Intent(subject, "paused", [Edit(subject.part, {"paused": True})])
    else:
        intent = Intent(subject, "paused", [Edit(subject.part, annotations={keys.PAUSED: "true"})])
    if subject.part.obj.kind != "MachineDeployment":
        intent.warnings.append(f"while {subject} is paused, it is neither scaled nor healed")
    return intent


def resumed(subject: Subject) -> Intent:
    spec: Json = {"paused": None} if _has_paused_field(subject) else {}
    intent = Intent(subject, "resumed", [Edit(subject.part, spec, {keys.PAUSED: None})])
    if not is_paused(subject):
        intent = Intent(subject, "is not paused")
    cluster = subject.cluster.obj
    if pause.is_for_a_hold(cluster):
        intent.warnings.append(f"{cluster} is held. See `capyard resume cluster {cluster.name} -n {cluster.namespace}`")
    elif not subject.is_cluster and pause.users_value(cluster):
        intent.warnings.append(f"{cluster} is paused too, so nothing happens until that is resumed")
    return intent


async def restarted(finder: Finder, named: Subject, at: datetime) -> Intent:
    """Has every Machine that was made before that time replaced."""
    intent = Intent(named, "restarted")
    members = await finder.members(named)
    for subject in (Subject(named.cluster, named.cluster), *members):
        refuse_if_paused(subject)
    for subject in members:
        if path := await _restart_field(finder, subject):
            path = _RESTART_FIELDS[0] if subject.is_from_topology else path
            intent.edits.append(edits.of_spec(subject, nested(path, to_json(at))))
        else:
            intent.warnings.append(f"{subject} cannot be restarted, as only its provider replaces its machines")
    if not intent.edits:
        raise BadInput(f"{intent.warnings[0] if intent.warnings else f'{named} has nothing to restart'}.")
    return intent


def is_paused(subject: Subject) -> bool:
    """Whether a user has paused it. A hold's pause does not count."""
    obj = subject.part.obj
    by_field = (
        pause.users_value(obj) if subject.is_cluster else _has_paused_field(subject) and dig(obj, "spec", "paused")
    )
    return bool(by_field) or keys.PAUSED in obj.annotations


def refuse_if_paused(subject: Subject) -> None:
    """A rollout that began at some later resume would be a surprise."""
    if is_paused(subject):
        obj = subject.part.obj
        command = f"capyard rollout resume {obj.kind.lower()}/{obj.name} -n {obj.namespace}"
        raise Failure(f"{subject} is paused. Run `{command}` first.")


def _has_paused_field(subject: Subject) -> bool:
    return subject.is_cluster or subject.part.obj.kind == "MachineDeployment"


async def _restart_field(finder: Finder, subject: Subject) -> tuple[str, ...] | None:
    kind = subject.part.kind
    if kind.kind == "MachineDeployment" or kind == KubeadmControlPlane.KIND:
        return _RESTART_FIELDS[0]
    versions = dig(await finder.catalog.definition(kind), "spec", "versions") if subject.is_control_plane else None
    schema: Json = next(
        (dig(each, "schema", "openAPIV3Schema") for each in versions or () if each["name"] == kind.version), {}
    )
    for path in _RESTART_FIELDS:
        if dig(schema, *(step for name in ("spec", *path) for step in ("properties", name))):
            return path
    return None
