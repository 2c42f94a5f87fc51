"""Computes the status of PodDisruptionBudgets, and checks evictions against them."""

import math

from capyard.fakeapi import kinds
from capyard.fakeapi.conditions import is_ready
from capyard.fakeapi.pods import is_selected
from capyard.fakeapi.store import Store, key_of
from capyard.kube.api import ApiError
from capyard.kube.objects import Json, dig


def update_statuses(store: Store) -> None:
    for budget in store.all(kinds.BUDGET):
        store.put(kinds.BUDGET, budget | {"status": _status(store, budget)})


def check_eviction(store: Store, pod: Json) -> None:
    """Raises the ApiError with which a real server would refuse to evict the Pod."""
    if dig(pod, "status", "phase") != "Running" or "deletionTimestamp" in pod["metadata"]:
        return
    budgets = [budget for budget in store.all(kinds.BUDGET) if _covers(budget, pod)]
    if len(budgets) > 1:
        message = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."
        raise ApiError(500, "", message)
    for budget in budgets:
        status = _status(store, budget)
        needed, healthy = status["desiredHealthy"], status["currentHealthy"]
        spare_unhealthy = healthy >= needed > 0 or budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        if status["disruptionsAllowed"] or (spare_unhealthy and not is_ready(pod)):
            return
        cause = f"The disruption budget {key_of(budget).name} needs {needed} healthy pods and has {healthy} currently"
        message = "Cannot evict pod as it would violate the pod's disruption budget."
        raise ApiError(429, "TooManyRequests", message, {"causes": [{"reason": "DisruptionBudget", "message": cause}]})


def _covers(budget: Json, pod: Json) -> bool:
    return is_selected(pod, key_of(budget).namespace, budget["spec"].get("selector"))


def _status(store: Store, budget: Json) -> Json:
    pods = [pod for pod in store.all(kinds.POD) if _covers(budget, pod)]
    staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    healthy, spec = sum(map(is_ready, staying)), budget["spec"]
    if "maxUnavailable" in spec:
        desired = max(0, len(staying) - _count(spec["maxUnavailable"], len(staying)))
    else:
        desired = _count(spec.get("minAvailable", 0), len(staying))
    return {
        "observedGeneration": budget["metadata"]["generation"],
        "expectedPods": len(staying),
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "disruptionsAllowed": max(0, healthy - desired),
    }


def _count(share: int | str, total: int) -> int:
    return share if isinstance(share, int) else math.ceil(int(share.removesuffix("%")) * total / 100)
