"""`capyard restore`: from a backup to clusters that run, or that stay paused for a stated reason."""

from collections.abc import Mapping
from typing import NamedTuple

from capyard.errors import BadInput, Failure
from capyard.kube.api import KubeError
from capyard.kube.objects import Key
from capyard.operations.catalog import each
from capyard.operations.references import CLUSTER
from capyard.operations.snapshots.links import Ref
from capyard.operations.snapshots.model import Snapshot
from capyard.operations.transfer import inspection, marks, release, takeover, writing
from capyard.operations.transfer.destination import Destination
from capyard.operations.transfer.inspection import Findings
from capyard.operations.transfer.marks import Stage
from capyard.operations.transfer.rehearsal import rehearse
from capyard.operations.transfer.surroundings import Surroundings
from capyard.operations.transfer.survey import Survey, survey, way_to_remove
from capyard.ownership.custody import Custody

_LINES_SHOWN = 10


class Held(NamedTuple):
    cluster: Key
    reasons: list[str]
    way_on: str

    def __str__(self) -> str:
        more = len(self.reasons) - _LINES_SHOWN
        lines = [*self.reasons[:_LINES_SHOWN], *[f"and {more} more"] * (more > 0)]
        return "\n".join([f"Cluster {self.cluster} stays paused:", *(f"  * {line}" for line in lines), self.way_on])


async def check(target: Destination, backup: Snapshot, namespaces: Mapping[str, str], *, reuse_shared: bool) -> Survey:
    """Writes nothing."""
    if unused := sorted(namespaces.keys() - {saved.head.namespace for saved in backup.objects}):
        raise BadInput(f"Nothing that is to be restored is in namespace {unused[0]}, so it cannot be mapped.")
    cargo = await target.pack(backup, namespaces)
    if not cargo.items or (not cargo.clusters and len(cargo.items) < len(backup.objects)):
        raise BadInput(f"There is no Cluster to restore in {backup.origin}.")
    found = await survey(target, cargo, reuse_shared=reuse_shared)
    await rehearse(target, found)
    return found


async def restore(target: Destination, found: Survey, around: Surroundings) -> list[Held]:
    cargo = found.cargo
    arriving = [key for key in cargo.clusters if key not in found.running]
    asked: dict[Key, Findings] = {}

    async def judge(key: Key) -> Held | None:
        findings = asked[key] = await inspection.inspect(target, cargo.clusters[key], around.outside, around.patience)
        held = _verdict(key, findings, found.gaps.get(key, []))
        cluster = found.live[Ref(CLUSTER, key)].head
        if held and (mark := marks.mark_of(cluster)):
            patch = marks.pausing(cluster, mark.at(Stage.ARRIVED))
            # An answer is recorded. Silence is not: it will be out of date by the time that the operator resumes.
            answered = findings.custody if findings.managed else Custody() if findings.custody else None
            await target.patch(cluster, await takeover.telling(target, cluster, patch, answered))
        return held

    try:
        await writing.write(target, found, around.warn)
        if arriving:
            around.say("Comparing with the live Nodes, and asking whether another plane manages them")
        held = list(filter(None, await each(arriving, judge, inspection.AT_ONCE)))
        restored = [saved for ref, saved in found.live.items() if ref in cargo.items]
        await release.release(target, restored, cargo.clusters, [one.cluster for one in held], asked)
    except (Failure, KubeError) as error:
        raise Failure(f"{error}\nWhat is unfinished stays paused. Run the same command again to finish.") from None
    await takeover.wait(target, arriving, around.warn)
    return held


def _verdict(cluster: Key, findings: Findings, gaps: list[str]) -> Held | None:
    if not (reasons := [*findings.reasons(), *gaps]):
        return None
    resume, remove = f"`capyard resume cluster {cluster.name} -n {cluster.namespace}`", way_to_remove(cluster)
    if findings.managed:
        way_on = (
            f"After a drill, {remove} removes this copy and touches no host. "
            "To take over, stop the other plane or pause the cluster there, and run this command again."
        )
    elif findings.unreachable:
        way_on = f"Run this command again when the cluster answers. To go on without the check, run {resume}."
    else:
        way_on = (
            f"To use a newer or fuller backup, run {remove} and restore that. To go on with this one, run {resume}."
        )
    return Held(cluster, reasons, way_on)
