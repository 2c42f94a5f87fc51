"""What a plane has found out about a Cluster that is not, or no longer, its own to manage.

It is kept on the Cluster, because it must outlast the kubeconfig Secret with which it was found out: deleting a
namespace takes that Secret first. The UID is in the key, so a restore or an old export brings none along.
"""

from enum import StrEnum
from typing import NamedTuple

from capyard.api import keys
from capyard.kube.objects import Resource


class State(StrEnum):
    RUNNING = "running"
    """The cluster runs, and this plane has yet to ask whether another manages it."""
    ASKED = "asked"
    SILENT = "silent"
    ANSWERED = "answered"
    REPLACED = "replaced"
    ANEW = "anew"
    """The operator has allowed new keys and a second `kubeadm init`."""


class Custody(NamedTuple):
    state: str = ""
    """Empty for a Cluster that is simply this plane's, or that it has not looked at."""
    node: str = ""
    """The Node through which the question was put."""


def of(cluster: Resource) -> Custody:
    return Custody(*cluster.annotations.get(_key(cluster), "").split("/", 1))


def annotation(cluster: Resource, custody: Custody) -> dict[str, str | None]:
    return {_key(cluster): "/".join(filter(None, custody)) or None}


def is_anothers(cluster: Resource) -> bool:
    """Whether another plane is known to manage the cluster, so that nothing done here may destroy a host of it."""
    return of(cluster).state in (State.ANSWERED, State.REPLACED)


def starts_anew(cluster: Resource) -> bool:
    return of(cluster).state == State.ANEW


def _key(cluster: Resource) -> str:
    return keys.CUSTODY + cluster.metadata.uid
