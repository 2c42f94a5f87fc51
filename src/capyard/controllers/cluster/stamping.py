"""Keeps a Cluster's stamp current, and lifts the hold on one that has arrived from elsewhere once it is whole."""

import hashlib
from datetime import datetime

from capyard.api import conditions, keys
from capyard.api.common import Condition
from capyard.controllers.cluster import wholeness
from capyard.controllers.cluster.facts import Facts
from capyard.controllers.cluster.wholeness import Finding
from capyard.controllers.common import identity
from capyard.engine.steps import Repair, Steps
from capyard.engine.view import View

_NOT_HELD = conditions.false(conditions.HELD, "NotHeld")


def decide(known: Facts, view: View, now: datetime) -> tuple[Steps, Condition, datetime | None]:
    cluster = known.cluster
    if cluster.deleting:
        return [], _NOT_HELD, None
    hold, stamp = identity.hold(view, cluster.key), identity.own_stamp(cluster)
    if hold is None:
        due = stamp is not None and not stamp.ca_hash and known.initialized
        return _stamp(known, view, "record the identity of the cluster") if due else [], _NOT_HELD, None

    findings = wholeness.of_identity(known, view) if stamp else wholeness.of_arrival(known, view, now)
    token = _token(known, findings)
    waivable = all(finding.waivable for finding in findings)
    lines = [f"{hold.message}. Nothing is created or destroyed meanwhile.", *(f"* {each.text}" for each in findings)]
    steps: Steps = []
    if not findings:
        steps = _stamp(known, view, "take over the cluster, which is whole")
    elif waivable and cluster.annotations.get(keys.RESUME) == token:
        steps = _stamp(known, view, "resume, as the annotation asks")
    elif waivable:
        lines.append(f"The hold lifts by itself when this is mended. To go on as it is, annotate {keys.RESUME}={token}")
    wake_at = min((finding.until for finding in findings if finding.until), default=None)
    return steps, conditions.true(conditions.HELD, hold.reason, "\n".join(lines)), wake_at


def _stamp(known: Facts, view: View, why: str) -> Steps:
    cluster = known.cluster
    ca_hash = identity.ca_hash(view, cluster.key)
    if ca_hash is None and identity.has_kubeadm_control_plane(cluster):
        return []
    stamp = identity.Stamp(cluster.name, (ca_hash or identity.NO_CA) if wholeness.has_run(known) else "")
    return [Repair(cluster, annotations={identity.stamp_key(cluster): str(stamp)}, why=why)]


def _token(known: Facts, findings: list[Finding]) -> str:
    """Particular to this hold: a plain `true` kept in Git would switch off every later one."""
    evidence = "\n".join([known.cluster.metadata.uid, *(finding.identity or finding.text for finding in findings)])
    return hashlib.sha256(evidence.encode()).hexdigest()[:12]
