"""`--wait`: waits until objects' statuses say that their specs have been reached."""

import asyncio
import math
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from capyard.api import conditions, keys, upgrade
from capyard.api.cluster import Cluster
from capyard.api.contract import CONTRACTS, Missing, ProviderKind, ProviderObject
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.errors import Failure
from capyard.kube.api import Forbidden, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.objects import GroupKind, Key, Resource, dig
from capyard.kube.paths import collection_path
from capyard.manifests.reading import Manifest
from capyard.query import lookup, object_status, waiting
from capyard.query.catalog import Catalog, each
from capyard.query.fleet import blockers, causes
from capyard.query.fleet.family import cluster_of, families
from capyard.query.lookup import Address
from capyard.query.waiting import Awaited, Report, Stores

_CORE = {model.KIND.group_kind: model.KIND for model in (Cluster, MachineDeployment, MachinePool, MachineSet, Machine)}
_CLUSTER, _DEPLOYMENT, _POOL, _SET, _MACHINE = _CORE
_CONTROL_PLANE_GROUP = "controlplane.cluster.x-k8s.io"
_UNDER_WAY = (
    "ScalingUp",
    "ScalingDown",
    "RollingOut",
    "Remediating",
    conditions.HELD,
    causes.ROLLOUT_PENDING,
)
_APPLIED = "The manifests are applied, and the controllers go on. `capyard describe cluster NAME` shows more."
_DIAGNOSIS_SECONDS = 0.5


async def wait_for(client: Client, manifests: Sequence[Manifest], report: Report, timeout: float) -> None:
    """Waits for the Clusters, control planes and workers among manifests that have just been applied."""
    goals = [(manifest.group_kind, manifest.key) for manifest in manifests if _is_goal(manifest.group_kind)]
    supplied = [f"{manifest.group_kind.kind} {manifest.key.name}" for manifest in manifests]
    await wait_until_reached(client, goals, report, timeout, _APPLIED, supplied)


async def wait_until_reached(
    client: Client,
    goals: Sequence[Address],
    report: Report,
    timeout: float,
    advice: str = "The controllers go on. `capyard describe cluster NAME` shows more.",
    supplied: Collection[str] = (),
    *,
    is_scaling: bool = False,
) -> None:
    """Watches the goals until each has reached its spec.

    Raises Failure after `timeout` seconds, and at once on a pause or a failure that only a person can mend. `supplied`
    names objects that have just been written, as `Kind name`, so that a status that still misses one is not believed.
    Scaling does not wait for a change that a RolloutPolicy holds back.
    """
    clock, catalog = asyncio.get_running_loop().time, Catalog(client)
    deadline = clock() + timeout
    while goals:
        watch = _Watch(goals, await _queries(client, catalog, goals), supplied, is_scaling)
        if pending := await waiting.wait(
            client, watch.served, watch.judge, watch.passing_to(report), deadline - clock()
        ):
            raise waiting.timed_out(pending, timeout, advice)
        if not watch.lacks_a_kind:
            return


async def _queries(client: Client, catalog: Catalog, goals: Sequence[Address]) -> dict[Query, ProviderKind]:
    """What to watch. Clusters and Machines that only explain a wait are left out if the user may not list them."""
    wanted = {(kind, key.namespace) for kind, key in goals}
    named = [key for kind, key in goals if kind == _CLUSTER]
    for cluster in await each(named, lambda key: lookup.cluster(client, key)):
        wanted |= {(kind, cluster.namespace) for kind in (_DEPLOYMENT, _POOL)}
        if control_plane := lookup.reference(cluster, "spec", "controlPlaneRef"):
            wanted.add((control_plane[0], cluster.namespace))
    wanted |= {(_SET, namespace) for kind, namespace in wanted if kind == _DEPLOYMENT}

    served: dict[Query, ProviderKind] = {}
    for kind, namespace in wanted:
        found = ProviderKind(_CORE[kind], CONTRACTS[0]) if kind in _CORE else await lookup.provider_kind(catalog, kind)
        if isinstance(found, Missing):
            raise Failure(f"Cannot wait: {found.message}.")
        if await catalog.exact(found.kind.api_version, found.kind.kind):
            served[Query(found.kind, namespace)] = found
    for namespace in {key.namespace for _, key in goals}:
        labels = lookup.labelled_any([key.name for key in named]) if len(named) == len(goals) else ""
        for query in (Query(Cluster.KIND, namespace), Query(Machine.KIND, namespace, labels)):
            if (query.kind.group_kind, namespace) not in wanted and await _may_list(client, query):
                served[query] = ProviderKind(query.kind, CONTRACTS[0])
    return served


async def _may_list(client: Client, query: Query) -> bool:
    try:
        await client.request("GET", f"{collection_path(query.kind, query.namespace)}?limit=1")
    except (Forbidden, NotFound):
        return False
    return True


@dataclass
class _Watch:
    """Judges the goals by what is being watched."""

    goals: Sequence[Address]
    served: Mapping[Query, ProviderKind]
    supplied: Collection[str]
    is_scaling: bool
    lacks_a_kind: bool = False
    """Whether a Cluster has got a control plane of a kind that is not watched, as one made from a class does."""
    _blockers: Mapping[str, str] = field(default_factory=dict)
    _diagnosed_at: float = -math.inf

    def judge(self, stores: Stores) -> list[Awaited]:
        subjects = (ProviderObject(obj, *self.served[query]) for query, store in stores.items() for obj in store)
        objects = {(subject.kind.group_kind, subject.obj.key): subject for subject in subjects}
        watched = {(query.kind.group_kind, query.namespace) for query in stores}
        clusters = (objects[goal].obj for goal in self.goals if goal[0] == _CLUSTER and goal in objects)
        references = filter(None, (lookup.reference(cluster, "spec", "controlPlaneRef") for cluster in clusters))
        self.lacks_a_kind = any((kind, key.namespace) not in watched for kind, key in references)
        if self.lacks_a_kind:
            return [Awaited("The control plane", done=True, state="has been named")]
        found = [
            replace(x, done=True) if x.waits_its_turn and self.is_scaling else x for x in awaited(self.goals, objects)
        ]
        if time.monotonic() - self._diagnosed_at >= _DIAGNOSIS_SECONDS:
            pending = {each.subject for each in found if not each.done}
            self._blockers = blockers_of(pending, objects, datetime.now(UTC), self.supplied)
            self._diagnosed_at = time.monotonic()
        return [each if each.done else replace(each, blocker=self._blockers.get(each.subject, "")) for each in found]

    def passing_to(self, report: Report) -> Report:
        return lambda found: None if self.lacks_a_kind else report(found)


def blockers_of(
    pending: Collection[str], objects: Mapping[Address, ProviderObject], now: datetime, supplied: Collection[str] = ()
) -> dict[str, str]:
    """For each pending object that will stay so until a person acts, the cause and what to do."""
    everything = [subject.obj for subject in objects.values()]
    revisions = {obj.metadata.uid: obj.annotations.get(keys.REVISION) for obj in everything}
    owners = {obj.metadata.uid: obj.controller.uid for obj in everything if obj.controller}

    def is_superseded(obj: Resource) -> bool:
        """Whether it is a Machine of a deployment's old set. Its own conditions take a moment to say so."""
        in_set = owners.get(obj.metadata.uid, "")
        newest = revisions.get(owners.get(in_set, ""))
        return obj.kind == _MACHINE.kind and newest is not None and revisions[in_set] != newest

    clusters = [obj for obj in everything if obj.group_kind == _CLUSTER]
    parts = [obj for obj in everything if obj.group_kind != _CLUSTER and not is_superseded(obj)]
    known = {family.cluster.key: family for family in families(clusters, parts)}
    found = {}
    for obj in (obj for obj in everything if str(obj) in pending):
        if family := known.get(obj.key if obj.group_kind == _CLUSTER else cluster_of(obj)):
            final = blockers.of(obj, family, now)
            found[str(obj)] = blockers.described(each for each in final if not _misses_one_of(each.message, supplied))
    return found


def _misses_one_of(message: str, supplied: Collection[str]) -> bool:
    return any(missed in supplied for missed in re.findall(r"(\w+ \S+) (?:does not exist|is missing)", message))


def awaited(goals: Iterable[Address], objects: Mapping[Address, ProviderObject]) -> list[Awaited]:
    """The progress of each goal. A Cluster is followed by its control plane, deployments and pools."""
    workers: dict[Key, list[Address]] = {}
    sets: dict[str, list[ProviderObject]] = {}
    for (kind, key), subject in sorted(objects.items(), key=lambda item: item[0]):
        if kind in (_DEPLOYMENT, _POOL):
            cluster = Key(key.namespace, dig(subject.obj, "spec", "clusterName"))
            workers.setdefault(cluster, []).append((kind, key))
        elif kind == _SET and subject.obj.controller:
            sets.setdefault(subject.obj.controller.uid, []).append(subject)

    def with_parts(goal: Address) -> Iterator[Address]:
        yield goal
        if goal[0] == _CLUSTER and goal in objects:
            yield from filter(None, [lookup.reference(objects[goal].obj, "spec", "controlPlaneRef")])
            yield from workers.get(goal[1], ())

    clusters_first = sorted(goals, key=lambda goal: goal[0] != _CLUSTER)
    found = []
    for kind, key in dict.fromkeys(address for goal in clusters_first for address in with_parts(goal)):
        if (kind, key) in objects:
            subject = objects[kind, key]
            found.append(_progress_of(subject, sets.get(subject.obj.metadata.uid, [])))
        else:
            found.append(Awaited(f"{kind.kind} {key}", done=False, state="does not exist"))
    return found


def _is_goal(kind: GroupKind) -> bool:
    return kind in _CORE or (kind.group == _CONTROL_PLANE_GROUP and not kind.kind.endswith("Template"))


def _progress_of(subject: ProviderObject, sets: Sequence[ProviderObject]) -> Awaited:
    """Whether one object is done, and a few words on its state. `sets` are a deployment's MachineSets."""
    obj, kind = subject.obj, subject.kind.group_kind
    own = object_status.conditions_of(obj)
    replicas = object_status.replicas_of(subject)
    count = None
    if replicas:
        done, count = replicas.settled, (min(replicas.available, replicas.up_to_date), replicas.desired)
        state = f"{replicas.available}/{replicas.desired} available"
        if replicas.up_to_date < replicas.current:
            state += f", {replicas.up_to_date} of {replicas.current} up to date"
    elif kind in (_CLUSTER, _MACHINE):
        word = "Available" if kind == _CLUSTER else "Ready"
        done = conditions.is_true(own, word)
        state = word if done else f"not {word}"
    else:
        done = subject.control_plane_initialized and not conditions.is_false(own, "Available")
        state = "Available" if done else "not Available"

    under_way = [name for name in _UNDER_WAY if conditions.is_true(own, name)]
    under_way += [upgrade.CONDITION] * upgrade.is_under_way(obj)
    under_way += ["TopologyReconciled is False"] * conditions.is_false(own, "TopologyReconciled")
    if obj.deleting:
        done, state = False, "being deleted"
    elif not _is_current(obj, required=kind in _CORE):
        done, state = False, "waiting for its controller"
    elif done and (under_way or (kind == _DEPLOYMENT and not _rolled_out(subject, sets))):
        done, state = False, f"{state}, {under_way[0] if under_way else 'RollingOut'}"
    if waits_its_turn := done and conditions.is_false(own, "Released"):
        done, state = False, f"{state}, a change waits for its turn"
    # Beside the counters, `Available` has the least to add.
    why = sorted(object_status.news(own), key=lambda condition: bool(replicas) and condition.type == "Available")
    return Awaited(str(obj), done, state, () if done else tuple(why), count, waits_its_turn=waits_its_turn)


def _is_current(obj: Resource, *, required: bool) -> bool:
    """Whether the status describes the present spec. Unless `required`, `observedGeneration` may be absent."""
    observed = dig(obj, "status", "observedGeneration")
    if not isinstance(observed, int):
        return not required and bool(dig(obj, "status"))
    return observed >= obj.metadata.generation


def _rolled_out(deployment: ProviderObject, sets: Iterable[ProviderObject]) -> bool:
    """Whether the newest MachineSet has all the replicas.

    The deployment's own counters cannot tell: just after a change, they still call old Machines up to date.
    """
    desired = dig(deployment.obj, "spec", "replicas")
    revision = deployment.obj.annotations.get(keys.REVISION)
    newest = (one for one in sets if one.obj.annotations.get(keys.REVISION) == revision)
    return not desired or any(one.count("availableReplicas") == desired for one in newest)
