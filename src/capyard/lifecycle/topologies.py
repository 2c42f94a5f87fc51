"""What other controllers need to know of a Cluster's topology."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.common import Condition, OldCondition
from capyard.engine.steps import Steps
from capyard.engine.view import View
from capyard.topology import upgrades

RECONCILED = "TopologyReconciled"


class Reason(StrEnum):
    """The reasons of the Cluster's `TopologyReconciled` condition."""

    SUCCEEDED = "ReconcileSucceeded"
    PAUSED = "Paused"
    FAILED = "ReconcileFailed"
    DELETING = "Deleting"
    CLASS_NOT_RECONCILED = "ClusterClassNotReconciled"
    CREATING = "ClusterCreating"
    UPDATING = "ClusterUpdating"
    UPGRADING = "ClusterUpgrading"
    DEPLOYMENTS_DEFERRED = "MachineDeploymentsUpgradeDeferred"
    POOLS_DEFERRED = "MachinePoolsUpgradeDeferred"


@dataclass(frozen=True)
class Report:
    """The topology's share of a Cluster's decision. One decision for both spares the Cluster a second status write."""

    reason: Reason
    message: str = ""
    steps: Steps = ()
    wake_at: datetime | None = None
    plan: upgrades.Plan | None = None
    """None where none could be made, so that the stored one stands."""
    delays_deletion: bool = False

    @property
    def is_fault(self) -> bool:
        """Whether the Cluster is not `Available` because of it. An upgrade or a pause is no fault."""
        return self.reason in (Reason.FAILED, Reason.CLASS_NOT_RECONCILED)

    @property
    def condition(self) -> Condition:
        state = conditions.true if self.reason is Reason.SUCCEEDED else conditions.false
        return state(RECONCILED, self.reason.value, self.message)

    @property
    def old_condition(self) -> OldCondition:
        if self.reason is Reason.SUCCEEDED:
            return conditions.old_true(RECONCILED)
        if self.reason is Reason.FAILED:
            return conditions.old_false(RECONCILED, "TopologyReconcileFailed", "Error", self.message)
        return conditions.old_false(RECONCILED, self.reason.value, message=self.message)


Decide = Callable[[Cluster, View, datetime], Report]


def pending_upgrade(cluster: Cluster, control_plane_version: str) -> str:
    """The version that the topology is about to give the control plane, if any. New Machines would be wasted."""
    topology, step = cluster.spec.topology, cluster.annotations.get(keys.UPGRADE_STEP, "")
    if topology is None or any(upgrades.is_same(control_plane_version, each) for each in (topology.version, step)):
        return ""
    return step or topology.version
