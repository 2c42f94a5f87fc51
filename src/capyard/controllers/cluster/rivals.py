"""Whether another plane manages a cluster: take one back-pointer off one Node, and see if anybody puts it back.

Upstream's controllers answer too. This plane never does while it holds the cluster, and mends the Node once it has
taken over.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from capyard.api.cluster import Cluster
from capyard.controllers.cluster.facts import Facts
from capyard.controllers.common import evidence
from capyard.engine.effects import Effects
from capyard.engine.knowledge import Dial, Known, Observation, Target
from capyard.engine.steps import Effect, Repair, Step
from capyard.engine.view import View
from capyard.kube.core import Node
from capyard.ownership import custody
from capyard.ownership.custody import Custody, State

PATIENCE = timedelta(seconds=5)
# One that has answered before may only be restarting.
_PATIENCE_WITH_A_KNOWN_MANAGER = timedelta(seconds=30)
_ASK_AGAIN = timedelta(seconds=10)


class Inquiry(NamedTuple):
    steps: list[Step]
    is_silent: bool = False
    wake_at: datetime | None = None


@dataclass(frozen=True)
class AnnotateNode(Step):
    """One of the few writes that a held cluster gets."""

    node: Node
    annotations: dict[str, str | None]
    target: Target

    effect = Effect.REPAIR

    async def perform(self, io: Effects) -> None:
        await io.cluster(self.target).patch(self.node, {"metadata": {"annotations": self.annotations}})


@dataclass(frozen=True)
class Stopwatch(Observation[None]):
    """Its `at` is when decisions began to read it. A restart sets it back, which only makes a wait longer."""

    cluster_uid: str
    node: str
    is_pointing: bool

    async def read(self, dial: Dial) -> None:
        return None

    def lasts(self, value: None) -> None:
        return None


def inquire(known: Facts, view: View, nodes: list[Node], target: Target, now: datetime, *, urged: bool) -> Inquiry:
    """`urged` is for when the operator has asked to take the cluster from its manager."""
    cluster = known.cluster
    state, asked = custody.of(cluster)
    # Were the question repeated, a mere restart of production would let a drill's cleanup destroy its hosts.
    if state == State.ANSWERED and not urged and any(each.deleting for each in (cluster, *known.everything)):
        return Inquiry([])
    node = next((each for each in nodes if each.name == asked), None)
    if node is None:
        if (node := evidence.witness(nodes, known.machines, known.pools)) is None:
            return Inquiry(note(cluster, Custody(State.SILENT)), is_silent=True)
        sure = State.ANSWERED if state == State.ANSWERED else State.ASKED
        return Inquiry([*_ask(node, target), *note(cluster, Custody(sure, node.name))])

    is_pointing = evidence.QUESTION in node.annotations
    if is_pointing and state != State.ANSWERED:
        return Inquiry(note(cluster, Custody(State.ANSWERED, node.name)))
    if state == State.SILENT:
        return Inquiry([], is_silent=True)
    wait = PATIENCE if urged or state == State.ASKED else _ASK_AGAIN if is_pointing else _PATIENCE_WITH_A_KNOWN_MANAGER
    started = view.observe(Stopwatch(cluster.metadata.uid, node.name, is_pointing))
    if now < (due := (started.at if isinstance(started, Known) else now) + wait):
        return Inquiry([], wake_at=due)
    return Inquiry(_ask(node, target) if is_pointing else note(cluster, Custody(State.SILENT, node.name)))


def note(cluster: Cluster, found: Custody) -> list[Step]:
    if custody.of(cluster) == found:
        return []
    return [Repair(cluster, annotations=custody.annotation(cluster, found), why=f"note the custody {found.state!s}")]


def _ask(node: Node, target: Target) -> list[Step]:
    if evidence.QUESTION not in node.annotations:
        return []
    why = f"remove a back-pointer from Node {node.name}, to see whether another manager puts it back"
    return [AnnotateNode(node, {evidence.QUESTION: None}, target, why=why)]
