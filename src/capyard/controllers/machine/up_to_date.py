"""Compares a Machine with what its MachineDeployment or MachinePool now asks for, for the `UpToDate` condition."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from capyard.api import conditions, versions
from capyard.api.common import Condition
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.engine.view import View
from capyard.lifecycle import rollout, scale_down
from capyard.lifecycle.releases import reading as releases
from capyard.ownership import graph

UP_TO_DATE = "UpToDate"


class Comparison(NamedTuple):
    """How a Machine differs from its owner's template."""

    differences: Sequence[str] = ()
    """Why the Machine must be replaced. Empty if it need not be."""
    version: str = ""
    """What the kubelet should run, if that is known."""
    superseded: bool = False
    """The deployment has moved on to a later revision."""
    changes_at: datetime | None = None
    """When `rollout.after` will make the Machine outdated."""


def compare(machine: Machine, view: View, now: datetime) -> Comparison | None:
    """Returns None for a Machine that stands alone, or whose control plane sets the condition."""
    parent = graph.parent_of(view, machine)
    if isinstance(parent, MachinePool):
        return Comparison(["The Machine is being deleted"] if machine.deleting else [])
    if not isinstance(parent, MachineSet):
        return None
    deployment = graph.parent_of(view, parent)
    if not isinstance(deployment, MachineDeployment):
        return None
    deployment = releases.released(view, deployment)
    return Comparison(
        differences=[str(each) for each in rollout.outdated(parent, deployment, now)],
        version=machine.spec.version,
        superseded=scale_down.is_retiring(parent, deployment),
        changes_at=rollout.still_to_come(deployment.spec.rollout.after, now),
    )


def condition(comparison: Comparison, kubelet: str, updating: Condition) -> Condition:
    if comparison.differences:
        return conditions.false(UP_TO_DATE, "NotUpToDate", "\n".join(f"* {each}" for each in comparison.differences))
    if updating.status == conditions.TRUE:
        return conditions.false(UP_TO_DATE, "Updating", f"* {updating.message}")
    if kubelet and comparison.version and not versions.same_release(kubelet, comparison.version):
        wanted = versions.normalize(comparison.version)
        return conditions.false(UP_TO_DATE, "Updating", f"* The kubelet runs {kubelet}, not {wanted}")
    return conditions.true(UP_TO_DATE, UP_TO_DATE)
