"""The annotations with which an operator lifts a hold, and the sentence of the `Held` condition that offers them.

Their value fits one hold and one set of findings: a plain `true` kept in Git would switch off every later hold.
"""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.controllers.cluster.wholeness import Finding
from capyard.controllers.common import evidence
from capyard.kube.core import Node

_OFFERED = re.compile(rf"({re.escape(keys.RESUME)}|{re.escape(keys.AS_NEW)})=([0-9a-f]+)\Z")


class Waiver(NamedTuple):
    given: bool
    takes_over: bool
    """Whether it was given in the knowledge that another plane manages the cluster."""
    offer: str


def read(
    cluster: Cluster, findings: Sequence[Finding], nodes: Sequence[Node], is_contested: bool, now: datetime
) -> Waiver:
    held = conditions.find(cluster.status.conditions, conditions.HELD)
    since = (held.last_transition_time if held and held.status == conditions.TRUE else None) or now
    # Released Nodes count as they did before, so that a resume that is cut short can be finished.
    strays = {each.node for each in findings if each.node} | evidence.released(nodes)
    rest = (each.identity or each.text for each in findings if not each.node)
    plain = _hash(cluster.metadata.uid, str(int(since.timestamp())), *sorted(strays), *rest)
    taking_over = _hash(plain, "from another manager")

    key = keys.RESUME if all(each.waivable for each in findings) else keys.AS_NEW
    value = cluster.annotations.get(key)
    offer = _offer(cluster, key, taking_over if is_contested else plain, is_contested)
    return Waiver(value in (plain, taking_over), value == taking_over, offer if findings or is_contested else "")


def offered(message: str) -> tuple[str, str] | None:
    """The annotation and its value, from a `Held` condition."""
    return (found[1], found[2]) if (found := _OFFERED.search(message)) else None


def _hash(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def _offer(cluster: Cluster, key: str, token: str, is_contested: bool) -> str:
    command = f"capyard resume cluster {cluster.name} -n {cluster.namespace}"
    if cluster.deleting:
        choice = "To destroy its hosts all the same"
    elif key == keys.AS_NEW:
        command += " --as-new"
        choice = "The hold lifts by itself when this is mended. To have new keys or a second kubeadm init instead"
    elif is_contested:
        choice = "To take the cluster over, as it is"
    else:
        choice = "The hold lifts by itself when this is mended. To go on as it is"
    return f"{choice}, run `{command}`, or annotate {key}={token}"
