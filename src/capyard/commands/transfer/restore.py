"""`capyard restore`: from a backup to clusters that run, or that stay paused for a stated reason."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from capyard.commands import takeover
from capyard.commands.transfer import arrival, checkpoints, classes, inspection, release, writing
from capyard.commands.transfer.checkpoints import Stage
from capyard.commands.transfer.context import TransferContext
from capyard.commands.transfer.dry_run import check_admission
from capyard.commands.transfer.inspection import Findings, OwnerCheck
from capyard.commands.transfer.locking import Locks
from capyard.commands.transfer.management_cluster import ManagementCluster, refuse
from capyard.commands.transfer.preflight import Preflight, check_target, is_outdated, removal_command
from capyard.commands.transfer.transfer_set import TransferSet
from capyard.errors import BadInput, Failure
from capyard.hold import record
from capyard.kube import deep_json
from capyard.kube.api import KubeError
from capyard.kube.objects import Key, Resource, Unstructured
from capyard.messages import first_lines
from capyard.ownership.links import CLUSTER, Ref
from capyard.query.catalog import each
from capyard.snapshot.model import Snapshot

_LINES_SHOWN = 10


class Purpose(Enum):
    PLAIN = auto()
    """The clusters run if they are nobody else's."""
    TAKE_OVER = auto()
    """The target becomes their owner, whoever has claimed them."""
    DRILL = auto()
    """The copies are checked, and never run."""


class NotRunning(NamedTuple):
    """A restored cluster that does not run, or in a drill would not, and what the user can do about it."""

    cluster: Key
    reasons: list[str]
    next_step: str
    verdict: str = "stays paused"

    def __str__(self) -> str:
        lines = first_lines(self.reasons, _LINES_SHOWN)
        return "\n".join(
            [f"Cluster {self.cluster} {self.verdict}:", *(f"  * {line}" for line in lines), self.next_step]
        )


async def wait_for_others(
    target: ManagementCluster, backup: Snapshot, namespaces: Mapping[str, str], context: TransferContext
) -> None:
    """Waits until no other move or restore is at work where the backup goes, so that `check` sees what it leaves."""
    saved_in = {saved.head.namespace for saved in backup.objects if saved.ref.kind == CLUSTER}
    locks = Locks(context)
    await each({namespaces.get(name, name) for name in saved_in}, lambda name: locks.wait_until_free(target, name))


async def check(
    target: ManagementCluster,
    backup: Snapshot,
    namespaces: Mapping[str, str],
    *,
    reuse_shared: bool,
    purpose: Purpose = Purpose.PLAIN,
) -> Preflight:
    """Checks the backup against the target, and writes nothing. Raises BadInput with everything that is in the way."""
    if unused := sorted(namespaces.keys() - {saved.head.namespace for saved in backup.objects}):
        raise BadInput(f"Nothing that is to be restored is in namespace {unused[0]}, so it cannot be mapped.")
    transfer = await target.pack(backup, namespaces)
    if not transfer.items or (not transfer.clusters and len(transfer.items) < len(backup.objects)):
        raise BadInput(f"There is no Cluster to restore in {backup.origin}.")
    found = await _check_target(target, transfer, reuse_shared, purpose)
    await check_admission(target, found)
    return found


async def _check_target(
    target: ManagementCluster, transfer: TransferSet, reuse_shared: bool, purpose: Purpose
) -> Preflight:
    found = await check_target(target, transfer, reuse_shared=reuse_shared)
    for key in transfer.clusters if purpose is Purpose.DRILL else ():
        if (live := found.live.get(Ref(CLUSTER, key))) and not record.is_drill(live.head):
            raise BadInput(f"{live} is on {target} already. Drill on another plane, or with --map-namespace.")
    if purpose is Purpose.TAKE_OVER:
        await _refuse_withheld_deletions(target, found)
    return found


async def _refuse_withheld_deletions(target: ManagementCluster, found: Preflight) -> None:
    """Refuses a takeover that would let deletions go ahead that were asked for on the target's copy.

    A deletion that the backup caught was asked for on the owner's plane, and is no objection.
    """
    transfer = found.transfer
    live = {key: saved.head for key in transfer.clusters if (saved := found.live.get(Ref(CLUSTER, key)))}
    asked = {(item.ref.kind.kind, item.ref.key) for item in transfer.items.values() if item.saved.head.deleting}
    takeable = [each for each in live.values() if not record.is_drill(each)]
    problems = [
        f"{live[key]}: {takeover.deletion_warning(live[key], unasked)}"
        for key, deleted in (await takeover.withheld_deletions(target.api, takeable, await target.plane())).items()
        if (unasked := [each for each in deleted if (each.kind, each.key) not in asked])
    ]
    if problems:
        refuse(problems)


async def restore(
    target: ManagementCluster,
    found: Preflight,
    context: TransferContext,
    purpose: Purpose = Purpose.PLAIN,
    *,
    reuse_shared: bool,
) -> list[NotRunning]:
    """Restores what `check` found. Returns the clusters that do not run, or in a drill those that would not."""
    transfer = found.transfer
    async with Locks(context) as locks:
        if found.to_create or found.begun:
            await writing.create_namespaces(target, found)
            found = replace(found, new_namespaces=[])
            target = await locks.acquire(target, {key.namespace for key in transfer.clusters})
            if await is_outdated(target, found):
                found = await _check_target(target, transfer, reuse_shared, purpose)
        return await _Restore(target, found, context, purpose).run()


class _Restore:
    def __init__(self, target: ManagementCluster, found: Preflight, context: TransferContext, purpose: Purpose) -> None:
        self._target, self._found, self._context, self._purpose = target, found, context, purpose
        self._transfer, self._is_drill = found.transfer, purpose is Purpose.DRILL
        self._taken: set[Key] = set()
        """The clusters that the target is to own."""
        self._paused: list[Key] = []
        """The clusters that keep the restore's pause."""

    async def run(self) -> list[NotRunning]:
        try:
            await writing.write(self._target, self._found, self._context.warn, is_drill=self._is_drill)
            not_running = await self._inspect_and_release()
        except (Failure, KubeError) as error:
            raise Failure(f"{error}\nWhat is unfinished stays paused. Run the same command again to finish.") from None
        await self._wait_for_takeovers()
        released = self._transfer.clusters.keys() - {each.cluster for each in not_running}
        for key, why in (await arrival.wait(self._target, sorted(released))).items():
            is_an_earlier_drill = record.is_drill(self._cluster(key)) and not self._is_drill
            if not is_an_earlier_drill and (problem := _of_hold(key, why, self._purpose, self._context)):
                not_running.append(problem)
        return not_running

    async def _inspect_and_release(self) -> list[NotRunning]:
        target, found, transfer = self._target, self._found, self._transfer
        if self._purpose is Purpose.TAKE_OVER:
            self._taken = _to_take(found, self._context)
        if arriving := [key for key in transfer.clusters if key not in found.running or self._is_drill]:
            self._context.say("Comparing with the live Nodes")
        not_running = list(filter(None, await each(arriving, self._inspect, inspection.AT_ONCE)))
        restored = [saved for ref, saved in found.live.items() if ref in transfer.items]
        await release.release(target, restored, transfer.clusters, self._paused, {}, taken=self._taken)
        # A copy that was there already has no pause to lift, so its takeover is asked for separately.
        for key in sorted(self._taken & found.running) if await arrival.runs_capyard(target) else ():
            if takeover.denial(cluster := self._cluster(key), plane := await target.plane()):
                await takeover.annotate(target.api, cluster, takeover.request(cluster, plane))
        return not_running

    async def _inspect(self, key: Key) -> NotRunning | None:
        """Compares a copy with its workload cluster, and notes in its checkpoint if it must stay paused."""
        target, context, cluster = self._target, self._context, self._cluster(key)
        is_drill, is_taken, runs_capyard = (
            record.is_drill(cluster),
            key in self._taken,
            await arrival.runs_capyard(target),
        )
        check = OwnerCheck.NONE if is_drill else await release.owner_check_for(target, taking_over=is_taken)
        findings = await inspection.inspect(
            target, self._transfer.clusters[key], context.environment, context.timeout, check
        )
        renamed = () if is_drill else classes.effects_of_a_new_namespace(self._transfer, key)
        verdict = _verdict(key, findings, [*self._found.gaps.get(key, ()), *renamed], is_drill)
        # capyard's controllers hold a drill themselves, but upstream's would run it.
        stays_paused = verdict is not None or (is_drill and not runs_capyard)
        if stays_paused and (checkpoint := checkpoints.read(cluster)):
            patch = checkpoints.pausing(cluster, checkpoint.at(Stage.ARRIVED))
            if is_taken and runs_capyard:
                patch = arrival.with_takeover_request(cluster, await target.plane(), patch, None)
            await target.patch(cluster, patch)
            self._paused.append(key)
        return verdict

    async def _wait_for_takeovers(self) -> None:
        """Waits for those of paused clusters. `arrival.wait` covers the others."""
        waiting = [self._cluster(key) for key in self._paused if key in self._taken]
        if waiting and await arrival.runs_capyard(self._target):
            for cluster in await takeover.wait(self._target.api, waiting, lambda awaited: None, self._context.timeout):
                self._context.warn(takeover.vetoed(cluster))

    def _cluster(self, key: Key) -> Resource:
        return self._found.live[Ref(CLUSTER, key)].head


async def unowned(target: ManagementCluster, clusters: Collection[Key]) -> set[Key]:
    """Those of the clusters that the target has, and whose hosts it may not destroy."""
    plane = await target.plane() if clusters else None
    listed = await each({key.namespace for key in clusters}, target.clusters)
    present = ((key, saved) for found in listed for key, saved in found.items() if key in clusters)
    return {key for key, saved in present if takeover.denial(saved.head, plane)}


def _to_take(found: Preflight, context: TransferContext) -> set[Key]:
    live = (found.live[Ref(CLUSTER, key)] for key in found.transfer.clusters)
    passed = takeover.to_skip(deep_json.decode(saved.raw, Unstructured) for saved in live)
    for key, why in passed.items():
        context.warn(f"Cluster {key} is not taken over, because {why}")
    return found.transfer.clusters.keys() - passed.keys()


def _of_hold(cluster: Key, hold: arrival.NotManaged, purpose: Purpose, context: TransferContext) -> NotRunning | None:
    reasons, remove = arrival.findings_in(hold.why), removal_command(cluster)
    if purpose is Purpose.DRILL:
        return None if hold.is_final else _failed_drill(cluster, reasons or [hold.why])
    if not hold.is_final:
        context.warn(hold.why)
        return None
    if purpose is Purpose.TAKE_OVER:
        next_step = "Pause the Cluster on the plane that manages it, or stop that plane, and run this command again."
    else:
        next_step = f"To take it over, run this command again with --take-over. To remove this copy, run {remove}."
    return NotRunning(cluster, reasons, next_step, "is restored, but held, because another plane manages it")


def _failed_drill(cluster: Key, reasons: list[str]) -> NotRunning:
    return NotRunning(
        cluster, reasons, f"To remove this copy, run {removal_command(cluster)}.", "would not come back complete"
    )


def _verdict(cluster: Key, findings: Findings, gaps: list[str], is_drill: bool) -> NotRunning | None:
    if not (reasons := [*findings.reasons(), *gaps]):
        return None
    if is_drill:
        return _failed_drill(cluster, reasons)
    resume, remove = f"`capyard resume cluster {cluster.name} -n {cluster.namespace}`", removal_command(cluster)
    if findings.managed or findings.claimed:
        next_step = (
            f"After a drill, {remove} removes this copy and touches no host. To take over, pause the cluster on the "
            "other plane or stop that, and run this command again with --take-over."
        )
    elif findings.unreachable:
        next_step = f"Run this command again when the cluster answers. To go on without the check, run {resume}."
    else:
        next_step = (
            f"To use a newer or fuller backup, run {remove} and restore that. To go on with this one, run {resume}."
        )
    return NotRunning(cluster, reasons, next_step)
