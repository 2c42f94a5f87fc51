"""Checks that a live cluster can be upgraded, and works out the edits that begin its upgrade."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from capyard.api import keys, stamps, upgrade
from capyard.api.clusterclass import ClusterClass
from capyard.api.upgrade import Upgrade
from capyard.errors import BadInput, Failure
from capyard.kube.api import Forbidden, NotFound
from capyard.kube.objects import Json, Key, Kind, Resource, dig
from capyard.lifecycle import upgrade_steps
from capyard.lifecycle.upgrade_steps import Halt, Parts, version_of
from capyard.ownership.links import links_of
from capyard.query.fleet import rows
from capyard.query.fleet.family import Family
from capyard.query.fleet.rows import Health
from capyard.steering.edits import Edit, Intent
from capyard.steering.selection import Finder, Subject
from capyard.steering.upgrade import pins, route
from capyard.steering.upgrade.route import Goal, Steps
from capyard.steering.upgrade.templates import Templates
from capyard.topology import upgrades
from capyard.topology.sandbox import Rejected

_WEBHOOKS = Kind(
    "admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)


@dataclass
class Beginning(Intent):
    """An upgrade that can begin, or go on."""

    steps: Steps = field(default_factory=list)
    """What the control plane and the workers will do, whoever makes them."""
    obstacles: list[str] = field(default_factory=list)
    is_recorded: bool = False
    """Whether the steps are in the Cluster's annotation. Otherwise its topology takes them."""


async def prepare(finder: Finder, subject: Subject, goal: Goal, *, force: bool) -> Beginning:
    """Raises BadInput for a goal that cannot be reached, and Failure for a cluster that is not ready."""
    cluster, parts = subject.cluster.obj, await finder.parts(subject.cluster)
    if cluster.deleting:
        raise Failure(f"{cluster} is being deleted.")
    if parts.control_plane is None:
        raise Failure(f"{cluster} has no control plane object that could be upgraded.")
    if record := _under_way(parts, goal):
        return Beginning(subject, f"is being upgraded to {goal.to}", steps=list(record.steps), is_recorded=True)
    has_topology = dig(cluster, "spec", "topology") is not None
    found = await (_of_topology if has_topology else _of_parts)(finder, subject, parts, goal)
    if not found.edits:
        is_done = all(upgrade_steps.has_reached(each, goal.to, parts.machines) for each in parts.parents)
        found.result = f"is at {goal.to} already" if is_done else f"is being upgraded to {goal.to}"
        found.edits += [Edit(subject.cluster, annotations=upgrade.annotation(None))] * (
            upgrade.ANNOTATION in cluster.annotations
        )
        return found
    _check_lone_workers(found, parts, goal)
    obstacles = list(dict.fromkeys([*_unwell(parts), *found.obstacles]))
    if obstacles and not force:
        lines = "".join(f"\n  {each}" for each in obstacles)
        raise Failure(
            f"{cluster} is not ready for an upgrade:{lines}\nNothing was changed. --force upgrades it all the same."
        )
    found.warnings = list(dict.fromkeys([*obstacles, *found.warnings]))
    return found


def cancelled(subject: Subject) -> Intent:
    if upgrade.ANNOTATION not in subject.cluster.obj.annotations:
        return Intent(subject, "has no recorded upgrade")
    edit = Edit(subject.cluster, annotations=upgrade.annotation(None))
    return Intent(subject, "takes no further step. A rollout that has begun goes on", [edit])


async def has_controller(finder: Finder, cluster: Resource) -> bool:
    """Whether capyard's controllers manage the cluster, and so carry an upgrade on."""

    async def ask() -> bool | None:
        try:
            await finder.client.get(_WEBHOOKS, Key("", "capyard-defaults"))
        except (NotFound, Forbidden) as error:
            return None if isinstance(error, Forbidden) else False
        return True

    return await finder.catalog.once("is capyard", ask) is not False and stamps.key(cluster) in cluster.annotations


def _under_way(parts: Parts, goal: Goal) -> Upgrade | None:
    """The recorded upgrade, if it is the one that is asked for and can go on."""
    try:
        record = upgrade.recorded(parts.cluster.obj)
    except upgrade.Unreadable:
        return None
    if record is None or record.to != goal.to or isinstance(upgrade_steps.decide(record, parts), Halt):
        return None
    assert parts.control_plane
    ahead = {each for each in goal.via if upgrade_steps.is_behind(version_of(parts.control_plane.obj), each)}
    return record if ahead <= {move.new for step in record.steps for move in step} else None


async def _of_parts(finder: Finder, subject: Subject, parts: Parts, goal: Goal) -> Beginning:
    assert parts.control_plane
    control_plane, known = parts.control_plane.obj, {str(each): each for each in parts.parents}
    templates = Templates(finder, subject.cluster.obj)
    planned = route.of_parts(goal, control_plane, [each.obj for each in parts.workers])
    steps = [tuple([await templates.for_move(move, known[str(move)].obj) for move in step]) for step in planned]
    found = Beginning(
        subject,
        f"is being upgraded to {goal.to}",
        warnings=templates.warnings,
        new_objects=templates.copies,
        steps=steps,
    )
    found.obstacles, found.is_recorded = templates.obstacles, bool(steps)
    found.warnings += [f"{x} names no version, and is left as it is" for x in parts.workers if not version_of(x.obj)]
    if steps:
        # No step may begin in the middle of a rollout.
        busy = [
            x.obj
            for x in parts.parents
            if version_of(x.obj) and not upgrade_steps.has_reached(x, version_of(x.obj), parts.machines)
        ]
        waiting = tuple(
            move
            for obj in busy
            if obj is control_plane or _is_changing_version(obj, parts)
            for move in route.through(obj, [version_of(obj)])
        )
        found.edits.append(_recording(subject, goal, [*filter(None, [waiting]), *steps]))
        found.consequences = [Edit(known[str(x)], upgrade_steps.patch_of(known[str(x)], x)["spec"]) for x in steps[0]]
    return found


def _is_changing_version(worker: Resource, parts: Parts) -> bool:
    """Whether it is still catching up with the control plane. With an older version, it could not finish."""
    assert parts.control_plane
    return upgrades.is_same(version_of(worker), version_of(parts.control_plane.obj))


async def _of_topology(finder: Finder, subject: Subject, parts: Parts, goal: Goal) -> Beginning:
    """The topology's controller takes the steps. It only has to know the versions."""
    assert parts.control_plane
    cluster, found = subject.cluster.obj, Beginning(subject, f"is being upgraded to {goal.to}")
    path = goal.path_from(cluster)
    if upgrades.is_same(version_of(cluster), goal.to):
        return found
    ref = dig(cluster, "spec", "topology", "classRef")
    cls = await finder.find(ClusterClass.KIND.group_kind, Key(ref.get("namespace") or cluster.namespace, ref["name"]))
    listed = dig(cls, "spec", "kubernetesVersions") or ()
    by_extension = dig(cls, "spec", "upgrade", "external", "generateUpgradePlanExtension")
    edit = Edit(subject.cluster, {"topology": {"version": goal.to}}, upgrade.annotation(None))
    made = [each.obj for each in parts.workers if keys.TOPOLOGY_OWNED in each.obj.labels]
    if by_extension:
        found.warnings.append(
            f"the extension {by_extension} chooses the steps{', so --via has no effect' * bool(goal.via)}"
        )
    elif listed or len(path) == 1 or await has_controller(finder, cluster):
        found.steps = _topology_steps(goal, parts.control_plane.obj, made, listed or path)
        if not listed:
            edit.annotations[keys.UPGRADE_PATH] = ",".join(path) if path[1:] else None
    else:
        found.warnings.append("its class lists no kubernetesVersions, so upstream rolls the workers at each step")
        found.steps = [(move,) for move in route.through(cluster, path)]
        found.consequences = [Edit(subject.cluster, {"topology": {"version": path[0]}})]
        edit, found.is_recorded = _recording(subject, goal, found.steps), True
    found.edits.append(edit)
    found.obstacles += _pins_of_topology(cluster, goal)
    found.obstacles += await _pins_of_class(finder, cls or {}, version_of(cluster), goal)
    return found


def _topology_steps(goal: Goal, control_plane: Resource, workers: list[Resource], allowed: list[str]) -> Steps:
    """In a topology, all workers stop where the oldest must."""
    try:
        plan = upgrades.plan(goal.to, version_of(control_plane), map(version_of, workers), allowed)
    except Rejected as error:
        raise BadInput(f"{error}.") from None
    if any(upgrade_steps.is_behind(version_of(control_plane), x) and x not in plan.control_plane for x in goal.via):
        raise BadInput(f"The class's kubernetesVersions lead through {', '.join(plan.control_plane)}. Leave out --via.")
    moves = [
        move
        for each in workers
        for move in route.through(each, [x for x in plan.workers if upgrade_steps.is_behind(version_of(each), x)])
    ]
    return route.in_order(control_plane, plan.control_plane, moves)


def _pins_of_topology(cluster: Resource, goal: Goal) -> Iterator[str]:
    for pin in pins.find(dig(cluster, "spec", "topology"), version_of(cluster), goal.to, ("spec", "topology")):
        if "value" in pin.path:
            yield f"{pin} names the present version. Change it together with the version, in the manifest"


async def _pins_of_class(finder: Finder, cls: Json, current: str, goal: Goal) -> list[str]:
    """A class whose patches read a version, or call an extension, is taken to choose its images by it."""
    patches = dig(cls, "spec", "patches") or ()
    if not cls or any("external" in patch or ".version" in str(patch) for patch in patches):
        return []
    found = []
    for link in links_of(msgspec.convert(cls, Resource), cls["spec"]):
        template = await finder.find(*link.target) if link.target.kind.kind.endswith("Template") else None
        for pin in pins.find(dig(template, "spec"), current, goal.to, ("spec",)):
            found.append(f"{link.target} of its class names the present version in {pin}, and no patch sets another")
    return found


def _recording(subject: Subject, goal: Goal, steps: Steps) -> Edit:
    record = Upgrade(version=upgrade.FORMAT, cluster=subject.cluster.obj.name, to=goal.to, steps=tuple(steps))
    return Edit(subject.cluster, annotations=upgrade.annotation(record))


def _unwell(parts: Parts) -> Iterator[str]:
    control_plane = parts.control_plane.obj if parts.control_plane else None
    family = Family(parts.cluster.obj, control_plane, [each.obj for each in parts.workers], parts.machines)
    row = rows.of_cluster(family, datetime.now(UTC))
    is_halted = (
        row.cause is not None
        and row.cause.reason == upgrade.HALTED
        and upgrade.ANNOTATION in family.cluster.annotations
    )
    if row.health not in (Health.HEALTHY, Health.UPDATING) and not is_halted:
        yield f"It is {row.health.value}" + (f": {row.cause}" if row.cause else "")


def _check_lone_workers(found: Beginning, parts: Parts, goal: Goal) -> None:
    """Nothing upgrades a Machine that has no deployment or pool, nor a deployment beside a topology."""
    has_topology = dig(parts.cluster.obj, "spec", "topology") is not None
    parents = (keys.CONTROL_PLANE, keys.DEPLOYMENT_NAME, keys.POOL_NAME)
    left = [
        (each, dig(each, "spec", "version") or "") for each in parts.machines if each.labels.keys().isdisjoint(parents)
    ]
    left += [
        (x.obj, version_of(x.obj)) for x in parts.workers if has_topology and keys.TOPOLOGY_OWNED not in x.obj.labels
    ]
    for obj, version in left:
        if upgrade_steps.too_old_for(goal.to, version):
            raise Failure(f"Nothing upgrades {obj}, and its {version} is too old for {goal.to}. Replace it first.")
        found.warnings.append(f"nothing upgrades {obj}, so it stays at {version or 'its version'}")
