"""Carries on the upgrade that `capyard upgrade cluster` has recorded, one step after the other."""

from collections.abc import Sequence
from datetime import datetime

from capyard.api import conditions, contract, upgrade
from capyard.api.cluster import Cluster
from capyard.api.common import Condition
from capyard.api.contract import CONTRACTS, ProviderObject
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.engine.controller import Controller, Outcome
from capyard.engine.steps import Patch, SetConditions, Step
from capyard.engine.view import View
from capyard.kube.objects import Resource
from capyard.lifecycle import upgrade_steps
from capyard.lifecycle.upgrade_steps import Halt, Parts, Wait, Write

MANAGER = "capyard-upgrade"


def decide(cluster: Cluster, view: View, now: datetime, seed: int) -> Outcome:
    if cluster.deleting or contract.paused(cluster, cluster).status == conditions.TRUE:
        return Outcome()
    try:
        record = upgrade.recorded(cluster)
    except upgrade.Unreadable as error:
        return _reporting(cluster, now, upgrade.HALTED, f"{error}. {upgrade.ways_out(cluster)}")
    if record is None:
        return (
            _storing(cluster, now, []) if conditions.find(cluster.status.conditions, upgrade.CONDITION) else Outcome()
        )
    # After a restore, workers that are only late must not pass for deleted ones.
    if cluster.spec.paused or conditions.is_true(cluster.status.conditions, conditions.HELD):
        return _reporting(cluster, now, "Held", f"The upgrade to {record.to} goes on when the hold has ended")
    match upgrade_steps.decide(record, _parts(cluster, view)):
        case Halt(message):
            return _reporting(cluster, now, upgrade.HALTED, message)
        case Wait(message):
            return _reporting(cluster, now, "Upgrading", message)
        case Write(patches, left):
            steps: list[Step] = [
                Patch(subject.obj, patch, MANAGER, why=f"upgrade {subject}", event="Upgrading")
                for subject, patch in patches
            ]
            noted = {"metadata": {"annotations": upgrade.annotation(left)}}
            return Outcome([*steps, Patch(cluster, noted, MANAGER, why="record what is left of the upgrade")])


def _parts(cluster: Cluster, view: View) -> Parts:
    def ours(obj: Resource) -> ProviderObject:
        return ProviderObject(obj, obj.KIND, CONTRACTS[0])

    ref = cluster.spec.control_plane_ref
    control_plane = view.resolve(cluster.namespace, ref) if ref else None
    workers = [*view.in_cluster(MachineDeployment, cluster.key), *view.in_cluster(MachinePool, cluster.key)]
    return Parts(
        ours(cluster),
        control_plane if isinstance(control_plane, ProviderObject) else None,
        [ours(each) for each in workers if not each.deleting],
        view.in_cluster(Machine, cluster.key),
    )


def _reporting(cluster: Cluster, now: datetime, reason: str, message: str) -> Outcome:
    return _storing(cluster, now, [conditions.true(upgrade.CONDITION, reason, message)])


def _storing(cluster: Cluster, now: datetime, wanted: Sequence[Condition]) -> Outcome:
    stored, dropped = cluster.status.conditions, () if wanted else (upgrade.CONDITION,)
    merged = conditions.merge(stored, wanted, cluster.metadata.generation, now, dropped)
    if conditions.find(merged, upgrade.CONDITION) == conditions.find(stored, upgrade.CONDITION):
        return Outcome()
    old = cluster.status.deprecated.v1beta1.conditions
    return Outcome([SetConditions(cluster, merged, old, why="report on the upgrade")])


CONTROLLER = Controller(Cluster, decide, secondary="upgrade")
