"""Keeps a Cluster's stamp and claim current, says why it is held, and lifts the hold when it may."""

from datetime import datetime
from typing import NamedTuple

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.controllers.cluster import rivals, waivers, wholeness
from capyard.controllers.cluster.facts import Facts
from capyard.controllers.cluster.rivals import AnnotateNode, Inquiry
from capyard.controllers.cluster.wholeness import Finding
from capyard.controllers.common import claims, evidence, identity
from capyard.controllers.common.claims import Claim, TakeClaim
from capyard.controllers.common.identity import Hold
from capyard.engine.controller import Outcome, earliest
from capyard.engine.knowledge import Unknown
from capyard.engine.steps import Delete, Repair, Step
from capyard.engine.view import View
from capyard.kube.core import Node
from capyard.ownership import custody, teardown
from capyard.ownership.custody import Custody, State

_NOT_HELD = conditions.false(conditions.HELD, "NotHeld")
_FINDINGS_SHOWN = 150

_BACK_POINTERS = (
    keys.NODE_CLUSTER_NAME,
    keys.NODE_CLUSTER_NAMESPACE,
    keys.NODE_MACHINE,
    keys.NODE_OWNER_KIND,
    keys.NODE_OWNER_NAME,
)


class Stamping(NamedTuple):
    steps: list[Step]
    held: Condition
    wake_at: datetime | None = None


class _Inside(NamedTuple):
    claim: Claim
    nodes: list[Node]


def decide(known: Facts, view: View, now: datetime) -> Stamping:
    cluster = known.cluster
    if (hold := identity.verdict(view, cluster.key)) is None:
        return Stamping([] if cluster.deleting else _upkeep(known, view), _NOT_HELD)
    inside = _look_inside(view, cluster)
    nodes = inside if isinstance(inside, Unknown) else inside.nodes
    if cluster.deleting:
        findings = _of_deletion(known, view, inside)
    else:
        findings = wholeness.of_arrival(known, view, nodes, now) if hold.foreign else wholeness.of_identity(known, view)
    is_contested = hold.reason == identity.REPLACED or custody.is_anothers(cluster)
    waiver = waivers.read(cluster, findings, [] if isinstance(nodes, Unknown) else nodes, is_contested, now)

    inquiry = _inquire(known, view, hold, inside, now, urged=waiver.takes_over)
    steps = inquiry.steps
    if inquiry.is_silent and (waiver.given or not findings) and not steps:
        steps = _lift(known, view, inside, findings)
    if cluster.deleting and not identity.keeps_hosts(view, cluster.key):
        return Stamping(steps, _NOT_HELD, inquiry.wake_at)

    lines = [each.text for each in findings[:_FINDINGS_SHOWN]]
    lines += [f"and {more} more"] if (more := len(findings) - len(lines)) else []
    lines += _of_the_other_manager(cluster, is_contested, is_asking=hold.foreign and not inquiry.is_silent)
    headline = identity.keeps_hosts(view, cluster.key) if cluster.deleting else hold.message
    meanwhile = "" if cluster.deleting else ". Nothing is created or destroyed meanwhile"
    message = "\n".join(filter(None, [f"{headline}{meanwhile}.", *(f"* {line}" for line in lines), waiver.offer]))
    wake_at = earliest(inquiry.wake_at, *(finding.until for finding in findings))
    return Stamping(steps, conditions.true(conditions.HELD, hold.reason, message), wake_at)


def note_replacement(cluster: Cluster, view: View, now: datetime, seed: int) -> Outcome:
    """Done for a paused Cluster too: pausing the original is how a takeover is meant to begin."""
    hold = identity.verdict(view, cluster.key)
    if hold is None or hold.reason != identity.REPLACED:
        return Outcome()
    return Outcome(rivals.note(cluster, Custody(State.REPLACED)))


def _look_inside(view: View, cluster: Cluster) -> _Inside | Unknown:
    claim, nodes = claims.read(view, cluster.key), evidence.nodes_of(view, cluster.key)
    return claim if isinstance(claim, Unknown) else nodes if isinstance(nodes, Unknown) else _Inside(claim, nodes)


def _upkeep(known: Facts, view: View) -> list[Step]:
    cluster, stamp = known.cluster, identity.own_stamp(known.cluster)
    if stamp is None:
        return []
    if stamp.ca_hash:
        claim = claims.read(view, cluster.key)
        return [] if isinstance(claim, Unknown) else _claim(cluster, claim)
    if custody.starts_anew(cluster):
        if any(wholeness.missing_keys(known, view)):
            return []
        if not known.initialized and (outdated := wholeness.kubeconfig_of_another_ca(known, view)):
            return [Delete(outdated, why=f"delete Secret {outdated.name}, which is for the cluster's earlier CA")]
    return _stamp(known, view, "record the identity of the cluster") if known.initialized else []


def _of_deletion(known: Facts, view: View, inside: _Inside | Unknown) -> list[Finding]:
    if not isinstance(inside, Unknown) or not identity.keeps_hosts(view, known.cluster.key):
        return []
    return [wholeness.unreachable(inside)]


def _inquire(known: Facts, view: View, hold: Hold, inside: _Inside | Unknown, now: datetime, *, urged: bool) -> Inquiry:
    """Silence is what lets this plane go on. What cannot be asked is a finding, which the operator may waive."""
    cluster = known.cluster
    is_replaced = hold.reason == identity.REPLACED
    if not hold.foreign:
        return Inquiry([], is_silent=True)
    if hold.reason == identity.ALREADY_RUNNING and not custody.of(cluster).state:
        return Inquiry(rivals.note(cluster, Custody(State.RUNNING)))
    if isinstance(inside, Unknown):
        return Inquiry([], is_silent=urged or not (is_replaced or custody.is_anothers(cluster)))
    # A manager that is capyard stands down when it sees the claim. Any other goes on answering, and keeps the cluster.
    start_over = rivals.note(cluster, Custody(State.RUNNING)) if is_replaced else []
    if urged and (steps := _claim(cluster, inside.claim) + start_over):
        return Inquiry(steps)
    if is_replaced:
        return Inquiry([])
    return rivals.inquire(known, view, inside.nodes, inside.claim.target, now, urged=urged)


def _of_the_other_manager(cluster: Cluster, is_contested: bool, *, is_asking: bool) -> list[str]:
    if not is_contested:
        return ["Checking that no other plane manages it, which takes a few seconds"] if is_asking else []
    state, node = custody.of(cluster)
    if state == State.ANSWERED:
        found = f"Another manager is live: it put back an annotation that was removed from Node {node}"
    else:
        found = f"The cluster's ConfigMap {claims.KEY} names another manager"
    if cluster.deleting:
        return [found]
    return [f"{found}. If this is a copy, remove it with `{teardown.keeping_hosts(cluster.key)}`"]


def _lift(known: Facts, view: View, inside: _Inside | Unknown, findings: list[Finding]) -> list[Step]:
    cluster = known.cluster
    if cluster.deleting:
        return rivals.note(cluster, Custody(State.SILENT)) if findings else []
    steps: list[Step] = []
    if not isinstance(inside, Unknown):
        strays = {finding.node for finding in findings}
        steps += _claim(cluster, inside.claim)
        steps += [_release(node, inside.claim) for node in inside.nodes if node.name in strays]
    if all(finding.waivable for finding in findings):
        why = "resume, as the annotation asks" if findings else "take over the cluster, which is whole"
        # Its objects may be from before it ran, and would then be found out and held all over again.
        is_running = not isinstance(inside, Unknown) or custody.of(cluster).state == State.RUNNING
        return steps + _stamp(known, view, why, is_running=is_running)
    annotations = custody.annotation(cluster, Custody(State.ANEW)) | {identity.stamp_key(cluster): cluster.name}
    return [*steps, Repair(cluster, annotations=annotations, why="treat the cluster as new, as the annotation asks")]


def _release(node: Node, claim: Claim) -> Step:
    was = node.annotations.get(keys.NODE_MACHINE) or node.annotations.get(keys.NODE_OWNER_NAME)
    annotations = {**dict.fromkeys(_BACK_POINTERS), keys.RELEASED: was}
    return AnnotateNode(node, annotations, claim.target, why=f"release Node {node.name}", event="NodeReleased")


def _claim(cluster: Cluster, claim: Claim) -> list[Step]:
    if claim.manager == cluster.metadata.uid:
        return []
    earlier = tuple(key.removeprefix(keys.STAMP) for key in identity.stamps(cluster))
    return [TakeClaim(claim, cluster.metadata.uid, earlier, why="name this plane as the cluster's manager")]


def _stamp(known: Facts, view: View, why: str, *, is_running: bool = False) -> list[Step]:
    cluster = known.cluster
    ca_hash = identity.ca_hash(view, cluster.key)
    if ca_hash is None and identity.has_kubeadm_control_plane(cluster):
        return []
    has_run = is_running or wholeness.shows_signs_of_running(known)
    stamp = identity.Stamp(cluster.name, (ca_hash or identity.NO_CA) if has_run else "")
    if stamp == identity.own_stamp(cluster) and not custody.of(cluster).state:
        return []
    annotations = custody.annotation(cluster, Custody()) | {identity.stamp_key(cluster): str(stamp)}
    return [Repair(cluster, annotations=annotations, why=why)]
