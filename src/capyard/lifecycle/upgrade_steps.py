"""What comes next in a recorded upgrade. A controller follows this rule, or the command where there is none."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from msgspec.structs import replace

from capyard.api import conditions, contract, keys, upgrade, versions
from capyard.api.contract import ProviderObject
from capyard.api.upgrade import Move, Upgrade
from capyard.kube.objects import Json, Resource, dig
from capyard.kube.patches import merge_patch
from capyard.ownership.links import CLUSTER, CORE_GROUP
from capyard.topology.upgrades import WIDEST_SKEW, is_same

_MACHINE_LABELS = {"MachineDeployment": keys.DEPLOYMENT_NAME, "MachinePool": keys.POOL_NAME}


class Parts(NamedTuple):
    """A Cluster, with all that has a version."""

    cluster: ProviderObject
    control_plane: ProviderObject | None
    workers: Sequence[ProviderObject]
    """Its MachineDeployments and MachinePools."""
    machines: Sequence[Resource]

    @property
    def parents(self) -> list[ProviderObject]:
        return [*filter(None, [self.control_plane]), *self.workers]


class Write(NamedTuple):
    """Patch each object, and then record what is left."""

    patches: Sequence[tuple[ProviderObject, Json]]
    left: Upgrade


class Wait(NamedTuple):
    message: str
    subjects: Sequence[ProviderObject] = ()


class Halt(NamedTuple):
    """Only a person can make it go on."""

    message: str


def decide(record: Upgrade, parts: Parts) -> Write | Wait | Halt:
    """The caller checks that the Cluster is neither paused, held nor being deleted."""
    if parts.control_plane is None:
        return Wait("The control plane cannot be read")
    known = {(each.obj.kind, each.obj.name): each for each in (parts.cluster, *parts.parents)}
    step = record.steps[0] if record.steps else ()
    # Workers that have been deleted since need no upgrade.
    moves = [(move, known[move.kind, move.name]) for move in step if (move.kind, move.name) in known]
    due = [(move, subject) for move, subject in moves if not is_same(version_of(subject.obj), move.new)]
    for move, subject in due:
        if record.has_begun or not is_same(version_of(subject.obj), move.old):
            changed = f"Somebody has set {move} to {version_of(subject.obj) or 'no version'}, and not to {move.new}"
            return Halt(
                f"{changed}. If that was a sync from Git, upgrade with -f. {upgrade.ways_out(parts.cluster.obj)}"
            )
        if objection := _skew(move, subject, parts):
            return Halt(f"{objection}. {upgrade.ways_out(parts.cluster.obj)}")
    if not record.has_begun:
        return Write([(subject, patch_of(subject, move)) for move, subject in due], replace(record, has_begun=True))
    if pending := [part for move, subject in moves for part in _unfinished(subject, move.new, parts)]:
        left = f"Upgrading to {record.to}" + (f", with {len(record.steps)} steps left" if record.steps[1:] else "")
        return Wait(f"{left}. Waiting for {_listed(pending)} to run {moves[0][0].new}", pending)
    return Write([], replace(record, steps=record.steps[1:], has_begun=False))


def version_path(obj: Resource) -> tuple[str, ...]:
    if obj.group_kind == CLUSTER:
        return "spec", "topology", "version"
    return ("spec", "template", "spec", "version") if obj.group_kind.group == CORE_GROUP else ("spec", "version")


def version_of(obj: Resource) -> str:
    """The version that a control plane, a parent of workers or a topology asks for. Empty if it names none."""
    version = dig(obj, *version_path(obj))
    return version if isinstance(version, str) else ""


def template_path(obj: Resource) -> tuple[str, ...] | None:
    """Where it names the template of its hosts, under either contract."""
    places = (("template", "spec"), ("machineTemplate", "spec"), ("machineTemplate",))
    paths = (("spec", *place, "infrastructureRef") for place in places)
    return next((path for path in paths if dig(obj, *path, "name")), None)


def patch_of(subject: ProviderObject, move: Move) -> Json:
    patch = nested(version_path(subject.obj), move.new)
    if move.template and (path := template_path(subject.obj)):
        patch = merge_patch(patch, nested((*path, "name"), move.template))
    return patch


def nested(path: Sequence[str], value: Any) -> Json:
    """The merge patch that sets one field."""
    patch: Json = reduce(lambda inner, name: {name: inner}, reversed(path), value)
    return patch


def has_reached(subject: ProviderObject, version: str, machines: Sequence[Resource]) -> bool:
    """Whether a control plane or a parent of workers has all its replicas, available and at that version."""
    obj, desired = subject.obj, subject.field(int, "spec", "replicas")
    observed = subject.field(int, "status", "observedGeneration")
    is_worker = obj.group_kind.group == CORE_GROUP
    if (observed is None and is_worker) or (observed is not None and observed < obj.metadata.generation):
        return False
    running = [*subject.running_versions, *(each for machine in _own(obj, machines) for each in versions_of(machine))]
    if (not running and not is_worker) or any(is_behind(each, version) for each in running):
        return False
    if desired is None:
        return (
            found := subject.condition("Available") or subject.condition("Ready")
        ) is None or found.status != conditions.FALSE
    stated = (subject.count(name) for name in ("readyReplicas", "availableReplicas", "upToDateReplicas"))
    return all(count == desired for count in (subject.count("replicas") or 0, *stated) if count is not None)


def versions_of(machine: Resource) -> list[str]:
    """What a Machine should run, and what its kubelet does. They differ during an update in place."""
    return list(filter(None, (dig(machine, "spec", "version"), dig(machine, "status", "nodeInfo", "kubeletVersion"))))


def is_behind(running: str, wanted: str) -> bool:
    """A vendor's suffix, as in v1.34.2-eks-1, does not make a version older."""
    with suppress(ValueError):
        return not versions.same_release(running, wanted) and contract.is_behind(running, wanted)
    return False


def too_old_for(version: str, worker_version: str) -> bool:
    """Whether a kubelet could not work with an API server at that version."""
    with suppress(ValueError):
        return versions.minor_of(version).minor - versions.minor_of(worker_version).minor > WIDEST_SKEW
    return False


def _own(parent: Resource, machines: Sequence[Resource]) -> Iterator[Resource]:
    """The Machines of workers, whose status may lag. By the contract, a control plane reports its versions itself."""
    label = _MACHINE_LABELS.get(parent.kind, "")
    return (each for each in machines if each.labels.get(label) == keys.label_value(parent.name))


def _unfinished(subject: ProviderObject, version: str, parts: Parts) -> list[ProviderObject]:
    if subject is not parts.cluster:
        return [] if has_reached(subject, version, parts.machines) else [subject]
    made = (each for each in parts.parents if keys.TOPOLOGY_OWNED in each.obj.labels)
    behind = [
        each
        for each in made
        if not (is_same(version_of(each.obj), version) and has_reached(each, version, parts.machines))
    ]
    reconciled = subject.condition("TopologyReconciled")
    return behind or ([] if reconciled and reconciled.status == conditions.TRUE else [subject])


def _skew(move: Move, subject: ProviderObject, parts: Parts) -> str | None:
    """Workers may have been added, or the control plane taken back, since the upgrade was planned."""
    assert parts.control_plane
    if subject is parts.control_plane:
        stated = [(each.obj, version_of(each.obj)) for each in parts.workers]
        workers = (each for each in parts.machines if keys.CONTROL_PLANE not in each.labels)
        for obj, version in (*stated, *((each, x) for each in workers for x in versions_of(each))):
            if too_old_for(move.new, version):
                return f"{obj.kind} {obj.name} has {version}, which is too old for a control plane at {move.new}"
    elif subject is not parts.cluster and is_behind(ours := version_of(parts.control_plane.obj), move.new):
        return f"{move} cannot go to {move.new} while the control plane is at {ours}"
    return None


def _listed(subjects: Sequence[ProviderObject]) -> str:
    kinds = dict.fromkeys(each.obj.kind for each in subjects)
    return " and ".join(
        conditions.listing(kind, (x.obj.name for x in subjects if x.obj.kind == kind)) for kind in kinds
    )
