"""Decides for a Cluster: its hold, its endpoint, its kubeconfig, its topology, its deletion and its status."""

from datetime import datetime, timedelta

from capyard.api import conditions, contract
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.api.contract import ProviderObject
from capyard.controllers.cluster import deletion, facts, holding, status, summary
from capyard.controllers.cluster.facts import Facts
from capyard.engine.controller import Outcome, earliest
from capyard.engine.observations import Unknown
from capyard.engine.steps import Independent, Patch, Steps
from capyard.engine.view import View
from capyard.hold import control_planes
from capyard.kube.objects import to_json
from capyard.lifecycle import kubeconfigs, machine_counts, topologies
from capyard.lifecycle.releases import turns
from capyard.ownership.table import Flags

# Counted from the first failed probe, which comes up to 10 s after the last good one.
_PROBE_GRACE = timedelta(seconds=40)


def decide(
    cluster: Cluster, view: View, now: datetime, seed: int, topology: topologies.Decide | None = None
) -> Outcome:
    known = facts.read(cluster, view)
    report = topology(cluster, view, now) if topology and cluster.spec.topology else None
    probe, probe_at = _reachability(known, view, now)
    stamp, held, stamp_at = holding.decide(known, view, now)
    kubeconfig_at = None
    steps: Steps
    if cluster.deleting and report and report.delays_deletion:
        steps, deleting = stamp, conditions.true("Deleting", "WaitingForBeforeDeleteHook", report.message)
    elif cluster.deleting:
        teardown, deleting = deletion.decide(known, view)
        steps = [*stamp, *teardown]
    else:
        kubeconfig: Steps = []
        if known.control_plane is None and contract.is_endpoint(cluster.spec.control_plane_endpoint):
            kubeconfig, kubeconfig_at = kubeconfigs.keep_current(view, cluster, cluster, Flags.PLAIN, now)
        steps, deleting = (
            [Independent([[*stamp, *_endpoint(known)], kubeconfig])],
            machine_counts.progress("Deleting", ""),
        )
    if report and report.steps:
        steps = [Independent([steps, report.steps])]
    turn, turn_at = turns.conditions_of(view, cluster, now)
    new = status.of(known, [probe, held, deleting, *summary.of(known, view), *turn], now, report)
    wake_at = earliest(probe_at, stamp_at, kubeconfig_at, turn_at, report.wake_at if report else None)
    return Outcome(steps, new, wake_at, status.events(cluster, new))


def _endpoint(known: Facts) -> Steps:
    """Copies the endpoint into the spec, once, from whichever provider has one and is ready."""
    if contract.is_endpoint(known.cluster.spec.control_plane_endpoint):
        return []
    for source, ready in ((known.infrastructure, known.provisioned), (known.control_plane, known.initialized)):
        if ready and isinstance(source, ProviderObject) and source.endpoint:
            patch = {"spec": {"controlPlaneEndpoint": to_json(source.endpoint)}}
            return [Patch(known.cluster, patch, why=f"take the endpoint from {source}")]
    return []


def _reachability(known: Facts, view: View, now: datetime) -> tuple[Condition, datetime | None]:
    """The `RemoteConnectionProbe` condition, and when to look again."""
    type_ = conditions.REMOTE_PROBE
    # A KubeadmControlPlane has its kubeconfig long before it answers, and dialling then would only build up back-off.
    if not known.initialized and (not known.provisioned or control_planes.is_kubeadm(known.cluster)):
        return conditions.false(type_, "ProbeFailed", "Waiting for the control plane to be initialized"), None
    workload = view.workload(known.cluster.key)
    succeeded = conditions.true(type_, "ProbeSucceeded")
    if not isinstance(workload, Unknown):
        return succeeded, None
    if (
        workload.since
        and now < workload.since + _PROBE_GRACE
        and conditions.is_true(known.cluster.status.conditions, type_)
    ):
        return succeeded, workload.since + _PROBE_GRACE
    return conditions.false(type_, "ProbeFailed", f"Cannot reach the cluster's API: {workload.reason}"), None
