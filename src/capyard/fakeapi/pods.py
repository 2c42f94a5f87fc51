"""What the scheduler and a kubelet do to one Pod. No container ever runs."""

from collections.abc import Collection
from datetime import datetime

from capyard.fakeapi.conditions import with_conditions
from capyard.fakeapi.store import key_of, timestamp, with_fields
from capyard.kube.objects import Json, dig
from capyard.kube.selectors import Requirement, Selector

MIRROR = "kubernetes.io/config.mirror"
_HOSTNAME = "kubernetes.io/hostname"


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName") or "")


def fits(spec: Json, node: Json, ignoring: Collection[str] = ()) -> bool:
    """Whether the Pod's node selector and tolerations admit the Node. Node affinity and resources are ignored."""
    if not spec.get("nodeSelector", {}).items() <= node["metadata"].get("labels", {}).items():
        return False
    return all(
        taint["effect"] == "PreferNoSchedule"
        or taint["key"] in ignoring
        or any(_tolerates(toleration, taint) for toleration in spec.get("tolerations", ()))
        for taint in node["spec"].get("taints", ())
    )


def shunned_on_its_node(pod: Json) -> list[Json]:
    """The label selectors of the Pods with which its anti-affinity forbids it to share a Node."""
    terms = dig(pod, "spec", "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution") or ()
    return [each["labelSelector"] for each in terms if each.get("topologyKey") == _HOSTNAME and "labelSelector" in each]


def is_selected(pod: Json, namespace: str, selector: Json | None) -> bool:
    if selector is None or namespace != key_of(pod).namespace:
        return False
    requirements = (
        Requirement(each["key"], each["operator"], tuple(each.get("values", ())))
        for each in selector.get("matchExpressions", ())
    )
    wanted = Selector(tuple(selector.get("matchLabels", {}).items()), tuple(requirements))
    return wanted.matches(pod["metadata"].get("labels", {}))


def _tolerates(toleration: Json, taint: Json) -> bool:
    return all(toleration.get(field) in (None, "", taint[field]) for field in ("key", "effect")) and (
        toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    )


def unschedulable(pod: Json, now: datetime) -> Json:
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return with_conditions(pod, now, condition | {"message": "no Node is schedulable for this Pod"})


def started(pod: Json, now: datetime, crash: str = "") -> Json:
    """Returns the Pod with its containers running.

    If `crash` gives an error message, they are in a crash loop instead.
    """
    health: Json = {"ready": True, "started": True, "restartCount": 0}
    health["state"] = {"running": {"startedAt": timestamp(now)}}
    if crash:
        health = {"ready": False, "started": False, "restartCount": 5}
        health["state"] = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}}
        health["lastState"] = {"terminated": {"exitCode": 1, "reason": "Error", "message": crash}}
    statuses = [{"name": each["name"], "image": each["image"], **health} for each in pod["spec"]["containers"]]
    start = dig(pod, "status", "startTime") or timestamp(now)
    return with_conditions(
        with_fields(pod, "status", phase="Running", startTime=start, containerStatuses=statuses),
        now,
        *({"type": name, "status": "True"} for name in ("PodScheduled", "Initialized")),
        *({"type": name, "status": str(not crash)} for name in ("ContainersReady", "Ready")),
    )


def evicted(pod: Json, now: datetime) -> Json:
    return with_conditions(pod, now, {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"})


def stopped(pod: Json, now: datetime) -> Json:
    """Returns the Pod as a finalizer keeps it once its containers have ended."""
    ended = ({"type": name, "status": "False", "reason": "PodCompleted"} for name in ("ContainersReady", "Ready"))
    return with_conditions(with_fields(pod, "status", phase="Succeeded", containerStatuses=None), now, *ended)


def abandoned(pod: Json, now: datetime) -> Json:
    """Returns the Pod as it is once its kubelet stops reporting: it keeps its phase, and is no longer Ready."""
    return with_conditions(pod, now, {"type": "Ready", "status": "False"})
