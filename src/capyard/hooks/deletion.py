"""Keeps a cluster whole until its BeforeClusterDelete hook has passed, however its deletion was asked for.

The Cluster's own controller is not the only one that deletes: so do the garbage collector in a foreground deletion,
the namespace controller, and tools that delete every object of a file.
"""

from capyard.api import contract, hooks, keys, reliance
from capyard.api.cluster import Cluster
from capyard.engine.gate import Denied
from capyard.engine.view import View
from capyard.hooks import memory
from capyard.kube.core import Namespace
from capyard.kube.objects import Key, Resource

_HOOK = hooks.BEFORE_CLUSTER_DELETE


def awaits_hook(view: View, cluster: Cluster) -> bool:
    """Whether the hook has handlers for this Cluster, or may have, and has not passed."""
    return _may_await_hook(cluster) and memory.handlers(view, _HOOK, cluster) != ()


def remembers_hook(cluster: Cluster) -> bool:
    """Like `awaits_hook`, judged by the Cluster alone, for a webhook."""
    return _may_await_hook(cluster) and any(_HOOK.name in each.hooks for each in reliance.remembered(cluster).values())


def why(cluster: Cluster) -> str:
    return f"the {_HOOK.name} hook of Cluster {cluster.name} has not passed"


def gate(view: View, obj: Resource) -> Denied | None:
    """Withholds the drain and the teardown of whatever is deleted together with a Cluster that awaits the hook."""
    if not obj.deleting or isinstance(obj, Cluster) or not contract.cluster_name(obj):
        return None
    if (cluster := view.cluster_of(obj)) is None or not awaits_hook(view, cluster):
        return None
    namespace = view.spec_of(Namespace, Key("", cluster.namespace))
    is_ending = cluster.deleting or (namespace is not None and namespace.deleting)
    return Denied(f"{why(cluster)}. Its condition TopologyReconciled says more") if is_ending else None


def _may_await_hook(cluster: Cluster) -> bool:
    return cluster.spec.topology is not None and keys.OK_TO_DELETE not in cluster.annotations
