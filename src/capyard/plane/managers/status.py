"""A Deployment's status, as `kubectl rollout status` and `capyard init` read it."""

from datetime import datetime

from capyard.kube.objects import Json
from capyard.plane.home import ManagerRecord, ManagerState
from capyard.plane.managers.deployments import Deployment


def patch(deployment: Deployment, manager: ManagerRecord, is_current: bool, now: datetime) -> Json | None:
    """The status to write, or None if it is right already. One process stands for all replicas.

    The process is not `is_current` while it runs an earlier template, because the new one cannot run.
    """
    replicas, is_failing = deployment.spec.replicas, manager.state is ManagerState.FAILING
    ready = replicas if manager.is_ready else 0
    counts = {
        "observedGeneration": deployment.metadata.generation,
        "replicas": replicas,
        "updatedReplicas": replicas if is_current else 0,
        "readyReplicas": ready,
        "availableReplicas": ready,
        "unavailableReplicas": replicas - ready,
    }
    why = f"The manager {manager.problem}" if manager.problem else ""
    if ready == replicas:
        available = ("Available", "True", "MinimumReplicasAvailable", "")
    else:
        available = ("Available", "False", "MinimumReplicasUnavailable", why)
    if is_failing:
        progressing = ("Progressing", "False", "ProgressDeadlineExceeded", why)
    else:
        progressing = (
            "Progressing",
            "True",
            "NewReplicaSetAvailable" if ready == replicas else "ReplicaSetUpdated",
            "",
        )
    stored = deployment.status.get("conditions", [])
    conditions = [_condition(stored, *each, now) for each in (available, progressing)]
    if conditions == stored and all(deployment.status.get(name, 0) == count for name, count in counts.items()):
        return None
    return counts | {"conditions": conditions}


def _condition(stored: list[Json], type_: str, status: str, reason: str, message: str, now: datetime) -> Json:
    old = next((each for each in stored if each["type"] == type_), {})
    if (old.get("status"), old.get("reason"), old.get("message", "")) == (status, reason, message):
        return old
    time = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    since = old.get("lastTransitionTime", time) if old.get("status") == status else time
    times = {"lastUpdateTime": time, "lastTransitionTime": since}
    return {"type": type_, "status": status, "reason": reason} | times | ({"message": message} if message else {})
