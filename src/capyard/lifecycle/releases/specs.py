"""Collects what a cluster's specs ask for, and compares that with what has been released."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.rollout_policy import Pending
from capyard.engine.view import View
from capyard.kube.objects import Key, Model, Resource
from capyard.lifecycle.releases import classes, reading, values
from capyard.topology.blueprint import Blueprint

ReadClass = Callable[[View, Key], Blueprint | str]
"""Gives a Cluster's blueprint as it is asked for now, or else says what is wrong with it."""

_MOST_CHANGES = 10
_PARENT_LABELS = {
    MachineDeployment.KIND.kind: keys.DEPLOYMENT_NAME,
    KubeadmControlPlane.KIND.kind: keys.CONTROL_PLANE_NAME,
}


class Wanted(NamedTuple):
    """What the specs ask for now."""

    values: values.Values
    changes_at: datetime | None
    fault: str = ""
    """Why the class cannot be read. Nothing is released then."""


def wanted(view: View, cluster: Cluster, read_class: ReadClass, released: values.Values, now: datetime) -> Wanted:
    groups: list[Resource] = [*view.in_cluster(KubeadmControlPlane, cluster.key)]
    groups += view.in_cluster(MachineDeployment, cluster.key)
    subjects: list[Model] = [each for each in groups if not reading.is_made_by_topology(each, cluster)]
    copy, fault = dict[str, str](), ""
    if topology := cluster.spec.topology:
        subjects += (topology, *topology.workers.machine_deployments, *topology.workers.machine_pools)
        found = view.derive(_copy, read_class, cluster.key)
        copy, fault = ({values.CLASS: found.text}, "") if found.text else ({}, found.fault)
    asked, changes_at = values.of(subjects, released, now)
    kept = {name: text for name, text in released.items() if name not in asked and _is_kept(view, cluster, name)}
    return Wanted(kept | asked | copy, changes_at, fault if values.CLASS in released else "")


def pending(released: values.Values, asked: Wanted, now: datetime) -> Pending | None:
    """The change that the specs ask for, if there is one."""
    changes = values.changes(released, asked.values)
    if not changes and not asked.fault:
        return None
    # The ID covers only what differs, so that adding a deployment does not make it another change.
    differing = {name: text for name, text in asked.values.items() if released.get(name, text) != text}
    return Pending(id=values.digest(differing), since=now, changes=tuple(changes[:_MOST_CHANGES]), fault=asked.fault)


class _Copy(NamedTuple):
    text: str
    fault: str


def _copy(view: View, read_class: ReadClass, cluster: Key) -> _Copy:
    found = read_class(view, cluster)
    return _Copy("", found) if isinstance(found, str) else _Copy(classes.copy_of(found), "")


def _is_kept(view: View, cluster: Cluster, subject: str) -> bool:
    """Whether values outlast their object, which could otherwise bring its change in by being made again."""
    kind, _, name = subject.partition("/")
    if (label := _PARENT_LABELS.get(kind)) is None:
        return subject == values.CLASS
    machines = (
        each for each in view.in_cluster(Machine, cluster.key) if not reading.is_made_by_topology(each, cluster)
    )
    return any(each.labels.get(label) == keys.label_value(name) for each in machines)
