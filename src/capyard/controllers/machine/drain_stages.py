"""The two stages of a deletion that empty the Node: the drain, and the wait for volumes to detach.

The operator can limit each with a timeout, or skip it with an annotation.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from capyard.api import conditions
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.machine import Machine
from capyard.controllers.machine import drain, volumes
from capyard.controllers.machine.facts import Facts
from capyard.controllers.machine.nodes import NodeLookup, NoKubeconfig
from capyard.engine.controller import earliest
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.kube.objects import dig
from capyard.lifecycle import deletion_stages
from capyard.lifecycle.deletion_stages import Conclude, Obstacle, Progress, Stage
from capyard.ownership import graph

# Long enough for a kubeconfig Secret that is being replaced to come back.
_KUBECONFIG_GRACE = timedelta(seconds=20)


class _Task(NamedTuple):
    """One of the two stages, with the names that users see of it."""

    stage: Stage
    obstacle: Callable[[drain.DrainContext, datetime], Obstacle | None]
    timeout_field: str
    skip_annotation: str
    title: str
    awaited: str
    event: str
    failure_reason: str


_DRAIN = _Task(
    stage=deletion_stages.DRAIN,
    obstacle=drain.obstacle,
    timeout_field="nodeDrainTimeoutSeconds",
    skip_annotation="machine.cluster.x-k8s.io/exclude-node-draining",
    title="the drain",
    awaited="the drain",
    event="SuccessfulDrainNode",
    failure_reason="DrainingFailed",
)
_DETACH = _Task(
    stage=deletion_stages.DETACH,
    obstacle=volumes.obstacle,
    timeout_field="nodeVolumeDetachTimeoutSeconds",
    skip_annotation="machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach",
    title="the detachment of volumes",
    awaited="Node volumes to be detached",
    event="NodeVolumesDetached",
    failure_reason="VolumeDetachFailed",
)


def progress(facts: Facts, view: View, now: datetime) -> Progress | None:
    """The first of the two stages that is not over, or None once both are."""
    draining = _progress_of(_DRAIN, facts, view, now)
    drained = _conclusion(draining)
    if draining and not drained:
        return draining
    detaching = _progress_of(_DETACH, facts, view, now)
    if drained and detaching and (detached := _conclusion(detaching)):
        # Both mostly end at once, and one write then records that. The second step only emits its Event.
        both = replace(drained, results={**drained.results, **detached.results})
        return detaching._replace(steps=[both, replace(detached, results={})])
    return draining or detaching


def _conclusion(progress: Progress | None) -> Conclude | None:
    return next((step for step in progress.steps if isinstance(step, Conclude)), None) if progress else None


def _progress_of(task: _Task, facts: Facts, view: View, now: datetime) -> Progress | None:
    machine, lookup, stage = facts.machine, facts.node_lookup, task.stage
    if task.skip_annotation in machine.annotations:
        return None
    timeout = dig(machine.spec.deletion, task.timeout_field)
    deadline = (stage.started(machine) or now) + timedelta(seconds=timeout) if timeout else None
    if deadline and now >= deadline:
        return _conclude(task, machine, given_up_because=f"{task.timeout_field} has run out")

    if isinstance(lookup, NodeLookup) and lookup.node and facts.cluster:
        obstacle = task.obstacle(drain.DrainContext(view, facts.cluster, machine, lookup.workload, lookup.node), now)
    elif isinstance(lookup, Unknown):
        limit = (lookup.since or now) + _KUBECONFIG_GRACE if isinstance(lookup, NoKubeconfig) else None
        if limit and now >= limit:
            return _conclude(task, machine, given_up_because=lookup.reason)
        obstacle = Obstacle(f"* The cluster cannot be reached: {lookup.reason}", wake_at=limit)
    else:
        return None
    if obstacle is None:
        return _conclude(task, machine)

    setting = timeout_setting(view, machine, task.timeout_field)
    limit_note = f"It is given {timeout} s" if timeout else f"To limit it, set {setting}"
    way_out = f"{limit_note}. To skip it, annotate the Machine with {task.skip_annotation}"
    message = f"Waiting for {task.awaited}:\n{obstacle.message}\n{way_out}"
    return Progress(stage, message, obstacle.steps, earliest(obstacle.wake_at, deadline))


def timeout_setting(view: View, machine: Machine, field: str) -> str:
    """Where the operator can set a timeout. An owner would undo an edit of the Machine itself."""
    if (parent := graph.parent_of(view, machine)) is None:
        return f"spec.deletion.{field}"
    owner = graph.parent_of(view, parent) or parent
    template = "machineTemplate" if isinstance(owner, KubeadmControlPlane) else "template"
    return f"spec.{template}.spec.deletion.{field} of {owner.kind} {owner.name}"


def _conclude(task: _Task, machine: Machine, given_up_because: str | None = None) -> Progress | None:
    """Records in the status how a stage ended. Returns None once that has been recorded."""
    stage = task.stage
    stored = conditions.find(machine.status.deprecated.v1beta1.conditions, stage.old_type)
    if stored and (stored.status == conditions.TRUE or (given_up_because and stored.reason == task.failure_reason)):
        return None
    if given_up_because:
        result = conditions.old_false(stage.old_type, task.failure_reason, "Warning", f"Given up: {given_up_because}")
        step = Conclude(
            machine, {stage: result}, why=f"give up on {task.title}: {given_up_because}", event=task.failure_reason
        )
    else:
        result = conditions.old_true(stage.old_type)
        step = Conclude(machine, {stage: result}, why=f"record the end of {task.title}", event=task.event)
    return Progress(stage, f"Finishing {task.title}", [step])
