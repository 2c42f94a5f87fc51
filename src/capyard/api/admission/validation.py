"""Runs a kind's rules on an object, and decides which of their findings count against this write."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from capyard.api import versions
from capyard.api.admission import bootstrap, clusters, controlplane, extensions, machines, policies
from capyard.api.admission.checks import FieldWarning, Findings
from capyard.api.admission.defaults import default
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.kinds import MODEL_OF
from capyard.api.machine import Machine
from capyard.kube import decoding
from capyard.kube.admission import FieldError
from capyard.kube.objects import Json, Resource, dig

_RULES: Mapping[str, Callable[[Any, Any], Findings]] = {
    "Cluster": clusters.cluster,
    "Machine": machines.machine,
    "MachineSet": machines.machine_set,
    "MachineDeployment": machines.deployment,
    "MachinePool": machines.pool,
    "MachineHealthCheck": machines.health_check,
    "MachineDrainRule": machines.drain_rule,
    "KubeadmConfig": bootstrap.config,
    "KubeadmConfigTemplate": bootstrap.config_template,
    "KubeadmControlPlane": controlplane.control_plane,
    "KubeadmControlPlaneTemplate": controlplane.template,
    "ClusterResourceSet": clusters.resource_set,
    "ClusterResourceSetBinding": clusters.binding,
    "IPAddress": clusters.address,
    "IPAddressClaim": clusters.claim,
    "ExtensionConfig": extensions.extension_config,
    "RolloutPolicy": policies.rollout_policy,
}


class Report(NamedTuple):
    """The result of validating one write. Any error refuses it."""

    errors: list[FieldError]
    warnings: list[str]

    @classmethod
    def of(cls, findings: Iterable[FieldError | FieldWarning]) -> "Report":
        found = dict.fromkeys(findings)
        return cls(
            [each for each in found if isinstance(each, FieldError)],
            [str(each) for each in found if isinstance(each, FieldWarning)],
        )


def validate(obj: Json, old: Json | None = None, its_machines: Sequence[Machine] = ()) -> Report:
    """Validates an object that already has its defaults and fits its schema. `old` is its stored form.

    `its_machines` are those of a KubeadmControlPlane, and are needed only where `changes_control_plane_version`.

    Finalizers and owners must stay writable and deletion must end, whatever is stored. So a write that leaves the
    spec alone, or that is to an object being deleted, is refused only for errors that it introduces.
    """
    if old is None:
        return Report.of(_findings(obj, None))
    old = default(old).object  # What admission has just added to `obj`, such as a version's `v`, is no change.
    if obj.get("spec") == old.get("spec"):
        if dig(obj, "metadata", "annotations") == dig(old, "metadata", "annotations"):
            return Report([], [])
        return Report.of(each for each in _new_findings(obj, old) if each.field.startswith("metadata."))
    if dig(old, "metadata", "deletionTimestamp"):
        return Report.of(_new_findings(obj, old))
    return Report.of((*_findings(obj, old), *_version_change(obj, old, its_machines)))


def changes_control_plane_version(obj: Json, old: Json | None) -> bool:
    """Whether this is an update of a KubeadmControlPlane's `spec.version`."""
    if obj["kind"] != KubeadmControlPlane.KIND.kind or old is None:
        return False
    return not versions.same_version(*(str(dig(each, "spec", "version")) for each in (obj, old)))


def _version_change(obj: Json, old: Json, its_machines: Sequence[Machine]) -> Findings:
    if changes_control_plane_version(obj, old):
        with suppress(msgspec.ValidationError):  # `_findings` names the field that cannot be read.
            new, stored = (decoding.stored(msgspec.json.encode(each), KubeadmControlPlane) for each in (obj, old))
            yield from controlplane.version_change(new, stored, its_machines)


def _new_findings(obj: Json, old: Json) -> Findings:
    """The findings that the stored object does not have already."""
    stored = set(_findings(old, None))
    return (each for each in _findings(obj, old) if each not in stored)


def _findings(obj: Json, old: Json | None) -> Findings:
    if rules := _RULES.get(obj["kind"]):
        new, before = _decode(obj), old and _decode(old)
        if isinstance(new, FieldError):
            yield new
        else:
            yield from rules(new, before if isinstance(before, Resource) else None)


def _decode(obj: Json) -> Resource | FieldError:
    """Refuses the few values that a schema allows but no controller could decode, such as 30 February."""
    try:
        return msgspec.convert({name: part for name, part in obj.items() if name != "status"}, MODEL_OF[obj["kind"]])
    except msgspec.ValidationError as error:
        detail, _, place = str(error).partition(" - at `$.")
        return FieldError(place.removesuffix("`") or "spec", "FieldValueInvalid", detail)
