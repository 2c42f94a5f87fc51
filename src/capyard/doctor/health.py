"""How each cluster is doing, by its conditions and, on a server, by its Nodes.

This is apart from the findings, and has no say in the exit status. A cluster is not Available while it is being
created and is paused while it is being repaired, and neither must fail a script that audits it.
"""

import textwrap
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from capyard.api import conditions, contract, keys, pause
from capyard.api.cluster import Cluster
from capyard.api.conversion.served import CURRENT
from capyard.api.machine import Machine
from capyard.doctor.inventory import Inventory
from capyard.doctor.nodes import NoAnswer
from capyard.kube.core import Node
from capyard.kube.objects import Key, dig
from capyard.ownership import indexes
from capyard.ownership.links import Ref, ref_of

_ETCD_OF_CONTROL_PLANE = ("EtcdClusterHealthy", "EtcdClusterHealthyCondition")
_ETCD_OF_MACHINE = ("EtcdMemberHealthy", "EtcdPodHealthy")
_MESSAGE_LENGTH = 300


class State(StrEnum):
    """The gravest comes first. Scripts rely on these values."""

    NOT_AVAILABLE = "not Available"
    UNREACHABLE = "unreachable"
    ETCD_DEGRADED = "etcd degraded"
    DEGRADED = "degraded"
    HELD = "held"
    PAUSED = "paused"
    DELETING = "being deleted"
    UNKNOWN = "health unknown"
    HEALTHY = "healthy"


class Problem(NamedTuple):
    state: State
    subject: Ref
    message: str


class Health(NamedTuple):
    cluster: Key
    problems: Sequence[Problem]
    """The gravest first."""

    @property
    def states(self) -> list[State]:
        return list(dict.fromkeys(problem.state for problem in self.problems)) or [State.HEALTHY]

    def __str__(self) -> str:
        return ", ".join(self.states)


def of_cluster(inventory: Inventory, cluster: Cluster, nodes: Sequence[Node] | NoAnswer) -> Health:
    """`nodes` is empty where the workload cluster was not asked."""
    problems = list(_of_cluster_object(inventory, cluster))
    if not cluster.deleting:
        problems += [
            *_of_control_plane(inventory, cluster),
            *_of_machines(inventory, cluster),
            *_of_nodes(cluster, nodes),
        ]
    return Health(cluster.key, sorted(problems, key=lambda problem: list(State).index(problem.state)))


def _of_cluster_object(inventory: Inventory, cluster: Cluster) -> Iterator[Problem]:
    ref = ref_of(cluster)
    stated = conditions_of(inventory, ref)
    if cluster.deleting:
        yield Problem(State.DELETING, ref, "It is being deleted.")
    elif (type_ := next((each for each in ("Available", "Ready") if each in stated), None)) is None:
        why = "No controller has reported on it." if inventory.live else "The backup does not hold its status."
        yield Problem(State.UNKNOWN, ref, why)
    elif not _is(stated[type_], conditions.TRUE):
        yield Problem(State.NOT_AVAILABLE, ref, described(stated[type_]))
    has_started = _is(stated.get("ControlPlaneInitialized"), conditions.TRUE) and not cluster.deleting
    if has_started and _is(probe := stated.get(conditions.REMOTE_PROBE), conditions.FALSE):
        yield Problem(State.UNREACHABLE, ref, described(probe))
    if _is(stated.get(conditions.HELD), conditions.TRUE):
        yield Problem(State.HELD, ref, described(stated[conditions.HELD]))
    elif pause.is_for_a_hold(cluster):
        yield Problem(State.HELD, ref, "No host is created or destroyed until the hold is lifted.")
    # clusterctl pauses every Cluster that it saves.
    if inventory.snapshot.writer != "clusterctl" and (pause.users_value(cluster) or keys.PAUSED in cluster.annotations):
        yield Problem(State.PAUSED, ref, "No controller acts on it, so its conditions may be out of date.")


def _of_control_plane(inventory: Inventory, cluster: Cluster) -> Iterator[Problem]:
    named = cluster.spec.control_plane_ref
    if named and (ref := Ref(contract.group_kind(named), Key(cluster.namespace, named.name))) in inventory.saved:
        stated = conditions_of(inventory, ref)
        if failing := next((stated[t] for t in _ETCD_OF_CONTROL_PLANE if _is(stated.get(t), conditions.FALSE)), None):
            yield Problem(State.ETCD_DEGRADED, ref, described(failing))


def _of_machines(inventory: Inventory, cluster: Cluster) -> Iterator[Problem]:
    machines = inventory.lookup(Machine, indexes.by_cluster, cluster.key)
    for ref in sorted(ref_of(machine) for machine in machines if not machine.deleting):
        stated = conditions_of(inventory, ref)
        # Until it has a Node, a Machine has no etcd member that could have died.
        etcd = _ETCD_OF_MACHINE if dig(inventory.status(ref), "nodeRef") else ()
        for state, types in ((State.ETCD_DEGRADED, etcd), (State.DEGRADED, ("Ready", "NodeHealthy"))):
            if failing := [stated[t] for t in types if t in stated and not _is(stated[t], conditions.TRUE)]:
                yield Problem(state, ref, described(failing[0]))
                break


def _of_nodes(cluster: Cluster, nodes: Sequence[Node] | NoAnswer) -> Iterator[Problem]:
    """Nodes tell the truth even while the controllers are paused or down."""
    if isinstance(nodes, NoAnswer):
        if nodes.is_unreachable:
            yield Problem(State.UNREACHABLE, ref_of(cluster), f"Its API server does not answer here: {nodes.reason}.")
        return
    for node in nodes:
        if not (node.ready or node.deleting):
            yield Problem(State.DEGRADED, Ref(Node.KIND.group_kind, node.key), "It is not Ready.")


def conditions_of(inventory: Inventory, ref: Ref) -> dict[str, Any]:
    """By type, as they are stored. At v1beta1 the current set is nested, and it wins over the old one."""
    status = inventory.status(ref)
    listed = dig(status, CURRENT, "conditions") or dig(status, "conditions")
    return {str(dig(each, "type")): each for each in listed} if isinstance(listed, list) else {}


def _is(condition: object, status: str) -> bool:
    return bool(dig(condition, "status") == status)


def described(condition: object) -> str:
    """A stored condition as one short line."""
    why = " ".join(str(dig(condition, "message") or dig(condition, "reason") or "").replace("* ", "").split())
    text = f"{dig(condition, 'type')} is {dig(condition, 'status')}" + (f": {why.rstrip('.')}." if why else ".")
    return textwrap.shorten(text, _MESSAGE_LENGTH, placeholder=" ...")
