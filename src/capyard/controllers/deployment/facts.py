"""A deployment's sets and their Machines, read from the view once. Machines are counted, not taken from a status."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from capyard.api import amounts, in_place, keys
from capyard.api.deployment import MachineDeployment
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.controllers.deployment.planner import Limits, Size
from capyard.engine.causes import Difference
from capyard.engine.view import View
from capyard.lifecycle import rollout, scale_down
from capyard.lifecycle.releases import reading as releases
from capyard.lifecycle.releases.schedule import Closed
from capyard.ownership import graph, indexes

DESIRED_REPLICAS = "machinedeployment.clusters.x-k8s.io/desired-replicas"


@dataclass(frozen=True, eq=False)
class Revision:
    """One of the deployment's sets, with its Machines."""

    set: MachineSet
    machines: Sequence[Machine]
    differences: Sequence[Difference]
    """Why its Machines must be replaced. Empty if the set matches the deployment."""

    @property
    def number(self) -> int:
        return scale_down.revision(self.set)

    @property
    def desired(self) -> int:
        return 0 if self.set.deleting else self.set.spec.replicas or 0

    @property
    def expected(self) -> int:
        """Its replicas once they count the Machines that it has just received. Those fill a gap first."""
        received = 0 if self.set.deleting else len(in_place.unacknowledged(self.set, self.machines))
        return max(self.desired, min(self.desired + received, len(self.machines)))

    @property
    def is_in_use(self) -> bool:
        return bool(self.desired) and bool(self.machines)

    @property
    def sized_for(self) -> int:
        """The deployment's replicas when it last updated this set."""
        return scale_down.number_in(self.set, DESIRED_REPLICAS)

    def size(self, replicas: int, *, retiring: bool) -> Size:
        """The set as the planner sees it. `replicas` are the deployment's."""
        order = scale_down.deletion_order(self.set, self.machines, retiring=retiring)
        return Size(
            desired=self.expected,
            machines=[scale_down.is_available(each) for each in order],
            deleting=sum(each.deleting for each in order),
            annotated=sum(keys.DELETE_MACHINE in each.annotations and not each.deleting for each in order),
            lowered_by=max(0, self.sized_for - replicas) if self.desired else 0,
        )


@dataclass(frozen=True)
class Facts:
    """A deployment, with its sets and the limits of its rollout."""

    deployment: MachineDeployment
    revisions: Sequence[Revision]
    """Oldest first."""
    current: Revision | None
    """The set that matches the deployment's template. None until it has been made."""
    limits: Limits
    closed: Closed | None = None
    """Why a RolloutPolicy lets no further Machine be replaced now."""

    @property
    def old(self) -> list[Revision]:
        return [each for each in self.revisions if each is not self.current]

    @property
    def machines(self) -> list[Machine]:
        return [machine for each in self.revisions for machine in each.machines]

    @property
    def on_delete(self) -> bool:
        return self.deployment.spec.rollout.strategy.type == "OnDelete"

    @property
    def is_moving(self) -> bool:
        """Whether some set hands its Machines to another, to have them updated in place."""
        return any(in_place.MOVE_TO in each.set.annotations for each in self.revisions)

    @property
    def causes(self) -> list[str]:
        """The changes for which Machines are being replaced."""
        replaced = (each for each in self.old if each.machines or each.desired)
        return list(dict.fromkeys(str(difference) for each in replaced for difference in each.differences))


def gather(deployment: MachineDeployment, view: View, now: datetime) -> Facts:
    # By revision before age, since a restore gives every set a new age.
    sets = sorted(
        graph.members(view, deployment, MachineSet),
        key=lambda each: (scale_down.revision(each), each.metadata.creation_timestamp, each.name),
    )
    revisions = [
        Revision(each, graph.members(view, each, Machine), rollout.outdated(each, deployment, now)) for each in sets
    ]
    matching = [each for each in revisions if not each.differences and not each.set.deleting]
    # Of several that match, the one that is current stays so: changing over would replace Machines for nothing.
    current = max(matching, key=lambda each: (each.is_in_use, each.desired, each.number), default=None)
    # Admission fills in replicas. If they are missing all the same, that does not mean zero.
    replicas = sum(each.desired for each in revisions) if deployment.spec.replicas is None else deployment.spec.replicas
    hours = releases.hours(view, indexes.cluster_key(deployment), now)
    return Facts(
        deployment, revisions, current, _limits(deployment, replicas), hours if isinstance(hours, Closed) else None
    )


def _limits(deployment: MachineDeployment, replicas: int) -> Limits:
    strategy = deployment.spec.rollout.strategy
    if strategy.type == "OnDelete":
        return Limits(replicas)
    rolling = strategy.rolling_update
    surge = amounts.scaled(1 if rolling.max_surge is None else rolling.max_surge, replicas, round_up=True)
    unavailable = amounts.scaled(rolling.max_unavailable or 0, replicas)
    return Limits(replicas, max(surge, 0), min(replicas, max(unavailable, 0 if surge > 0 else 1)))
