"""Just enough of the controller manager, the scheduler and the kubelets for a drain to mean something.

A workload owns its Pods directly, and a changed template replaces them all at once. A change to one Node or Pod
must not cost a look at all of them, or a cluster would take quadratic time to grow.
"""

import json
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache

import msgspec

from capyard.fakeapi import budgets, kinds, pods
from capyard.fakeapi.conditions import is_ready, with_conditions
from capyard.fakeapi.kinds import POD, resource_of
from capyard.fakeapi.rest import Rest
from capyard.fakeapi.store import Change, Store, key_of, with_fields
from capyard.kube.objects import Json, Key, Kind, dig
from capyard.providers.sim.model.nodes import UNREACHABLE, UNSCHEDULABLE, with_taint

_AFFECTING_PODS = {resource_of(kind) for kind in (*kinds.WORKLOADS, POD, kinds.NODE, kinds.BUDGET)}
_TEMPLATE_HASH = "pod-template-hash"


def settle(store: Store, live_nodes: Container[str]) -> None:
    """Makes all the changes that follow from the pending ones. `live_nodes` are the Nodes whose kubelet runs."""
    seen = 0
    while changes := store.pending[seen:]:
        seen = len(store.pending)
        for change in changes:
            _cascade(store, change)
        _empty_deleted_namespaces(store)
        if any(change.resource in _AFFECTING_PODS for change in changes):
            _run_pods(store, live_nodes)
            _reconcile_workloads(store, sorted(set(_touched_nodes(changes))))
            budgets.update_statuses(store)


def _cascade(store: Store, change: Change) -> None:
    """Taints a cordoned Node, and deletes what depended on a deleted object."""
    if change.resource == resource_of(kinds.NODE) and (node := store.get(kinds.NODE, change.key)):
        store.put(kinds.NODE, with_taint(node, UNSCHEDULABLE, ["NoSchedule"] if _cordoned(node) else []))
    if change.old is None or change.new is not None:
        return
    if change.resource == resource_of(kinds.CRD):
        for key in list(store.resources().get(change.key.name, ())):
            store.remove(change.key.name, key)
    elif change.resource == resource_of(kinds.NODE):
        _delete(store, store.lookup(POD, pods.node_of, change.key.name), grace=0)
    elif change.resource in map(resource_of, kinds.WORKLOADS):
        _delete(store, store.lookup(POD, _controller, dig(change.old, "metadata", "uid")))


def _empty_deleted_namespaces(store: Store) -> None:
    rest = Rest(store)
    for namespace in store.all(kinds.NAMESPACE):
        if "deletionTimestamp" in namespace["metadata"]:
            name = key_of(namespace).name
            every_kind = {resource_of(each.kind): each.kind for each in rest.served()}.values()
            contents = [
                (kind, key) for kind in every_kind for key in map(key_of, store.all(kind)) if key.namespace == name
            ]
            for kind, key in contents:
                rest.delete(kind, key, {})
            if not contents and not namespace["metadata"].get("finalizers"):
                store.remove(resource_of(kinds.NAMESPACE), Key("", name))


def _touched_nodes(changes: Iterable[Change]) -> Iterator[str]:
    for change in changes:
        if change.resource == resource_of(kinds.NODE):
            yield change.key.name
        elif change.resource == resource_of(POD):
            yield from (pods.node_of(pod) for pod in (change.old, change.new) if pod)


def _run_pods(store: Store, live_nodes: Container[str]) -> None:
    for pod in store.lookup(POD, _is_waiting, True):
        node = pods.node_of(pod)
        if "deletionTimestamp" in pod["metadata"]:
            if node in live_nodes and pod["metadata"].get("finalizers"):
                store.put(POD, pods.stopped(pod, store.now))
            if node in live_nodes or not store.get(kinds.NODE, Key("", node)):
                _delete(store, [pod], grace=0)
        elif not node:
            _schedule(store, pod)
        elif node in live_nodes:
            store.put(POD, pods.started(pod, store.now))


def _is_waiting(pod: Json) -> bool:
    """Whether the Pod waits for the scheduler or for a kubelet."""
    return "deletionTimestamp" in pod["metadata"] or not pods.node_of(pod) or dig(pod, "status", "phase") == "Pending"


def _schedule(store: Store, pod: Json) -> None:
    nodes = [key_of(node).name for node in store.all(kinds.NODE) if is_ready(node) and pods.fits(pod["spec"], node)]
    for selector in pods.shunned_on_its_node(pod):
        nodes = [name for name in nodes if not _hosts(store, name, key_of(pod).namespace, selector)]
    if nodes:
        emptiest = min(nodes, key=lambda name: (store.count(POD, pods.node_of, name), name))
        store.put(POD, with_fields(pod, "spec", nodeName=emptiest))
    else:
        store.put(POD, pods.unschedulable(pod, store.now))


def _hosts(store: Store, node: str, namespace: str, selector: Json) -> bool:
    return any(pods.is_selected(each, namespace, selector) for each in store.lookup(POD, pods.node_of, node))


def _reconcile_workloads(store: Store, touched_nodes: Sequence[str]) -> None:
    for kind in kinds.WORKLOADS:
        for workload in store.all(kind):
            namespace = store.get(kinds.NAMESPACE, Key("", key_of(workload).namespace))
            if dig(namespace, "metadata", "deletionTimestamp"):
                continue
            if kind == kinds.DAEMON_SET:
                _reconcile_daemon_set(store, workload, touched_nodes)
            else:
                _reconcile_replicas(store, workload)
            uid = workload["metadata"]["uid"]
            ready, unready = (store.count(POD, _owner_and_readiness, (uid, state)) for state in (True, False))
            store.put(kind, _with_status(store, kind, workload, ready + unready, ready))


def _reconcile_daemon_set(store: Store, workload: Json, touched_nodes: Sequence[str]) -> None:
    """Checks only the Nodes that have changed, unless the DaemonSet's spec has changed."""
    spec, uid = workload["spec"]["template"]["spec"], workload["metadata"]["uid"]
    if dig(workload, "status", "observedGeneration") != workload["metadata"]["generation"]:
        owned, nodes = store.lookup(POD, _controller, uid), store.all(kinds.NODE)
    else:
        owned = [pod for n in touched_nodes for pod in store.lookup(POD, pods.node_of, n) if _controller(pod) == uid]
        nodes = [node for name in touched_nodes if (node := store.get(kinds.NODE, Key("", name)))]
    current = _current(workload, owned)
    taken = set(map(pods.node_of, current))
    wanted = (key_of(node).name for node in nodes if pods.fits(spec, node, (UNSCHEDULABLE, UNREACHABLE)))
    _replace(store, workload, owned, current, [spec | {"nodeName": node} for node in wanted if node not in taken])


def _reconcile_replicas(store: Store, workload: Json) -> None:
    owned, replicas = store.lookup(POD, _controller, workload["metadata"]["uid"]), workload["spec"]["replicas"]
    kept = sorted(_current(workload, owned), key=is_ready, reverse=True)[:replicas]
    _replace(store, workload, owned, kept, [workload["spec"]["template"]["spec"]] * (replicas - len(kept)))


def _revision(workload: Json) -> str:
    return _hash_of(msgspec.json.encode(workload["spec"]["template"]))


@lru_cache(maxsize=64)
def _hash_of(template: bytes) -> str:
    """Stored Pods carry this hash, so the form that is hashed must not change."""
    return f"{zlib.crc32(json.dumps(json.loads(template), sort_keys=True).encode()):08x}"


def _current(workload: Json, owned: Iterable[Json]) -> list[Json]:
    revision = _revision(workload)
    return [
        pod for pod in owned if _owner_and_readiness(pod) and dig(pod, "metadata", "labels", _TEMPLATE_HASH) == revision
    ]


def _replace(
    store: Store, workload: Json, owned: Sequence[Json], kept: Iterable[Json], missing: Iterable[Json]
) -> None:
    keys = set(map(key_of, kept))
    _delete(store, (pod for pod in owned if _owner_and_readiness(pod) and key_of(pod) not in keys))
    for spec in missing:
        store.put(POD, _new_pod(store, workload, spec))


def _owner_and_readiness(pod: Json) -> tuple[str, bool] | None:
    """Indexes a Pod by its controller's UID and its readiness. A Pod that is being deleted has neither."""
    return None if "deletionTimestamp" in pod["metadata"] else (_controller(pod), is_ready(pod))


def _new_pod(store: Store, workload: Json, spec: Json) -> Json:
    namespace, name = key_of(workload)
    owner = {field: workload[field] for field in ("apiVersion", "kind")}
    template = workload["spec"]["template"].get("metadata", {})
    metadata = {
        "name": f"{name[:54]}-{store.unique().hex[:8]}",
        "namespace": namespace,
        "labels": template.get("labels", {}) | {_TEMPLATE_HASH: _revision(workload)},
        "annotations": template.get("annotations", {}),
        "ownerReferences": [owner | {"name": name, "uid": workload["metadata"]["uid"], "controller": True}],
    }
    if finalizers := template.get("finalizers"):
        metadata["finalizers"] = finalizers
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}


def _with_status(store: Store, kind: Kind, workload: Json, total: int, ready: int) -> Json:
    workload = with_fields(workload, "status", observedGeneration=workload["metadata"]["generation"])
    if kind == kinds.DAEMON_SET:
        scheduled = {f"{which}NumberScheduled": total for which in ("desired", "current", "updated")}
        return with_fields(workload, "status", **scheduled, numberReady=ready, numberAvailable=ready)
    counts = {"replicas": total, "updatedReplicas": total, "readyReplicas": ready, "availableReplicas": ready}
    available = {"type": "Available", "status": str(ready == total)}
    return with_conditions(with_fields(workload, "status", **counts), store.now, available)


def _delete(store: Store, selected: Iterable[Json], grace: int | None = None) -> None:
    for pod in selected:
        Rest(store).delete(POD, key_of(pod), {"gracePeriodSeconds": grace})


def _controller(pod: Json) -> str:
    return next((each["uid"] for each in pod["metadata"].get("ownerReferences", ()) if each.get("controller")), "")


def _cordoned(node: Json) -> bool:
    return bool(node["spec"].get("unschedulable"))
