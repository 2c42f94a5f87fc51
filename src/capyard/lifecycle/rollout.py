"""Which changes replace a Machine, and which are made in place. Two spellings of one value are no change."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from capyard.api import keys, versions
from capyard.api.common import ContractRef
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import DEFAULT_NODE_DELETION_SECONDS, MachineSpec
from capyard.api.machineset import MachineSet
from capyard.engine.causes import Difference
from capyard.kube.objects import Json, Resource, to_json
from capyard.kube.patches import diff, without_empty

_IN_PLACE = ("minReadySeconds", "readinessGates", "taints", "deletion")


def template_differences(have: MachineSpec, want: MachineSpec) -> list[Difference]:
    """The differences between a set's template and its deployment's that need new Machines."""
    pairs = {
        "version": (versions.normalize(have.version), versions.normalize(want.version)),
        "infrastructureRef": _refs(have.infrastructure_ref, want.infrastructure_ref),
        "bootstrap.configRef": _refs(have.bootstrap.config_ref, want.bootstrap.config_ref),
        "bootstrap.dataSecretName": (have.bootstrap.data_secret_name or "", want.bootstrap.data_secret_name or ""),
        "failureDomain": (have.failure_domain, want.failure_domain),
    }
    return [Difference(f"spec.template.spec.{field}", old, new) for field, (old, new) in pairs.items() if old != new]


def may_update_in_place(have: MachineSpec, want: MachineSpec, differences: Sequence[Difference]) -> bool:
    """Whether an updater may be asked. No update can change an object's kind, or run a host's first boot again."""
    kinds = [
        [(ref.api_group, ref.kind) if ref else None for ref in (spec.infrastructure_ref, spec.bootstrap.config_ref)]
        for spec in (have, want)
    ]
    needs_a_new_host = any(each.field.endswith(("rollout.after", "dataSecretName")) for each in differences)
    return bool(differences) and kinds[0] == kinds[1] and not needs_a_new_host


def _refs(have: ContractRef | None, want: ContractRef | None) -> tuple[str, str]:
    with_group = have is not None and want is not None and have.api_group != want.api_group
    old, new = (f"{ref.kind}{f'.{ref.api_group}' * with_group} {ref.name}" if ref else "" for ref in (have, want))
    return old, new


def born(obj: Resource) -> datetime | None:
    """When a Machine or a set was first made. A restore gives it a new creation time, but keeps its annotations."""
    try:
        return datetime.fromisoformat(obj.annotations[keys.BORN]).astimezone(UTC)
    except (KeyError, ValueError, OverflowError):
        return obj.metadata.creation_timestamp


def asked_to_roll(after: datetime | None, obj: Resource, now: datetime) -> list[Difference]:
    """A difference if the time of `rollout.after` has come, and the object was made before it."""
    created = born(obj)
    if after is None or created is None or not created < after <= now:
        return []
    # The API server's clock may be behind ours, and would then date a replacement before its cause.
    if obj.annotations.get(keys.MADE_AFTER) == to_json(after):
        return []
    return [Difference("spec.rollout.after", new=to_json(after))]


def still_to_come(after: datetime | None, now: datetime) -> datetime | None:
    """When to decide again because of `rollout.after`."""
    return after if after and after > now else None


def made_after(after: datetime | None, now: datetime) -> dict[str, str]:
    """The annotation for a new object that `rollout.after` must not replace again."""
    return {keys.MADE_AFTER: to_json(after)} if after is not None and after <= now else {}


def outdated(machine_set: MachineSet, deployment: MachineDeployment, now: datetime) -> list[Difference]:
    """Why a set's Machines must be replaced. Empty for a set that is up to date.

    The answer can change by itself at `deployment.spec.rollout.after`.
    """
    differences = template_differences(machine_set.spec.template.spec, deployment.spec.template.spec)
    return differences + asked_to_roll(deployment.spec.rollout.after, machine_set, now)


def in_place_changes(have: MachineSpec, want: MachineSpec) -> Json:
    """The merge patch of a Machine's spec, or of a set's template, for the fields that need no new host."""
    if want.deletion.node_deletion_timeout_seconds is None and (
        have.deletion.node_deletion_timeout_seconds == DEFAULT_NODE_DELETION_SECONDS
    ):
        want = replace(
            want, deletion=replace(want.deletion, node_deletion_timeout_seconds=DEFAULT_NODE_DELETION_SECONDS)
        )
    if _in_place(have) == _in_place(want):
        return {}
    before, after = (without_empty(to_json(spec)) for spec in (have, want))
    return {field: change for field, change in diff(before, after).items() if field in _IN_PLACE}


def _in_place(spec: MachineSpec) -> object:
    return spec.min_ready_seconds, spec.readiness_gates, spec.taints, spec.deletion
