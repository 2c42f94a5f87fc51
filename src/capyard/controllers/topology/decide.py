"""Decides for a Cluster's topology: what to create, update and delete, and what `TopologyReconciled` says."""

from dataclasses import replace
from datetime import datetime

from capyard.api.cluster import Cluster
from capyard.controllers.topology import current, leftovers, reading, references, rendering, rotation, upgrade, writing
from capyard.controllers.topology.current import Current
from capyard.controllers.topology.hooks import Hooks
from capyard.controllers.topology.reading import Blocked
from capyard.controllers.topology.rotation import Settled
from capyard.engine.steps import Independent, Step, Steps, flatten
from capyard.engine.view import View
from capyard.hold import rules, topologies
from capyard.lifecycle.topologies import Reason, Report
from capyard.topology.blueprint import CONTROL_PLANE, INFRASTRUCTURE, Blueprint, Piece


def decide(cluster: Cluster, view: View, now: datetime) -> Report:
    found = references.find(view, cluster)
    if not cluster.deleting and (hold := rules.cluster_hold(view, cluster.key)):
        return Report(Reason.PAUSED, hold.message, found)
    if found:
        return Report(Reason.DELETING if cluster.deleting else Reason.UPDATING, "", found, delays_deletion=True)
    hooks = Hooks(cluster, view, now)
    try:
        report = _in_deletion(hooks) if cluster.deleting else _reconcile(cluster, view, hooks)
        steps = [*hooks.first_steps(), *report.steps, *hooks.last_steps()]
    except Blocked as blocked:
        # What the hooks would note now is for steps that are not taken.
        hooks = Hooks(cluster, view, now)
        hooks.after_initialized()
        report, steps = Report(blocked.reason, str(blocked)), [*hooks.first_steps(), *hooks.last_steps()]
    has_failed = any(step.why in view.last_failure for step in flatten(report.steps))
    if failure := view.last_failure if has_failed else hooks.failure:
        report = replace(report, reason=Reason.FAILED, message=failure)
    return replace(report, steps=steps, wake_at=hooks.wake_at)


def _in_deletion(hooks: Hooks) -> Report:
    may_go = hooks.before_delete()
    message = ". ".join(filter(None, ["Cluster is deleting", hooks.blocking("delete")]))
    return Report(Reason.DELETING, message, delays_deletion=not may_go)


def _reconcile(cluster: Cluster, view: View, hooks: Hooks) -> Report:
    blueprint = reading.blueprint(view, cluster.key)
    is_unnamed = topologies.lacks_references(cluster)
    if is_unnamed:
        references.check_may_name(view, cluster, blueprint)
    if is_unnamed and not (cluster.spec.infrastructure_ref or cluster.spec.control_plane_ref):
        if not hooks.before_create():
            return Report(Reason.CREATING, hooks.blocking("Cluster topology creation"))
    else:
        hooks.after_initialized()
    now = current.read(view, cluster, blueprint)
    progress = upgrade.advance(view, cluster, blueprint, now, hooks)
    choices = rendering.choices_of(view, cluster, blueprint, now, progress.versions)
    waiting = progress.waiting | {part for part, member in now.members.items() if member.is_leaving}
    settled = rotation.settle(view, cluster, blueprint, choices, waiting)
    hooks.check_replies(settled.first.exchanges, changes=settled.alters_a_spec)
    if is_unnamed and (noted := references.running_already(view, cluster, blueprint, settled.first)):
        return Report(Reason.CREATING, "", noted)

    steps = [*upgrade.mark(cluster, progress), *_steps(cluster, view, blueprint, now, settled)]
    if now.control_plane is None:
        reason, message = Reason.CREATING, _doing(steps)
    elif described := upgrade.describe(progress, blueprint, now, hooks):
        reason, message = described
    else:
        reason, message = (Reason.UPDATING, _doing(steps)) if steps else (Reason.SUCCEEDED, "")
    return Report(reason, message, steps or _tidying(cluster, view, now), plan=progress.plan)


def _steps(cluster: Cluster, view: View, blueprint: Blueprint, now: Current, settled: Settled) -> Steps:
    """Workers are written only after the infrastructure and the control plane, and apart from one another."""
    chains = {part: writing.steps_of(cluster, part, now.members[part], each) for part, each in settled.items.items()}
    made = [part for part in blueprint.workers if Piece.MAIN in settled.items[part] and not now.members[part].main]
    steps: list[Step | Independent] = [
        *references.update(view, cluster, blueprint, settled.first),
        *chains.pop(INFRASTRUCTURE),
        *chains.pop(CONTROL_PLANE),
        *references.forget_names(cluster, were_just_recorded=topologies.lacks_references(cluster)),
        *references.before_new_workers(view, cluster, now, made),
    ]
    workers = [chain for chain in (*chains.values(), leftovers.dropped(view, cluster, settled)) if chain]
    return [*steps, Independent(workers)] if workers else steps


def _tidying(cluster: Cluster, view: View, now: Current) -> Steps:
    return [*references.forget_remade(cluster), *leftovers.unused_templates(view, cluster, now)]


def _doing(steps: Steps) -> str:
    return next((f"About to {step.why}" for step in flatten(steps) if not step.is_repair), "")
