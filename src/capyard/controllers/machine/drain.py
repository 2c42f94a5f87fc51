"""Drains a Node through the Eviction API, so that disruption budgets hold."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple

from capyard.api import conditions
from capyard.api.cluster import Cluster
from capyard.api.common import LabelSelector
from capyard.api.drainrule import Drain, MachineDrainRule
from capyard.api.machine import Machine
from capyard.controllers.machine import nodes
from capyard.engine.context import StepContext
from capyard.engine.controller import earliest
from capyard.engine.observations import Known, StepResult, Unknown, WorkloadRef
from capyard.engine.steps import Independent, Patch, Step
from capyard.engine.view import View, Workload
from capyard.kube import deep_json
from capyard.kube.api import ApiError, Conflict, NotFound
from capyard.kube.core import Namespace, Node, Pod
from capyard.kube.objects import Json, Key, Kind, Model, Resource, dig
from capyard.kube.selectors import field_is, selector_of
from capyard.lifecycle.deletion_stages import Obstacle
from capyard.messages import first_names
from capyard.ownership import indexes

_RETRY = timedelta(seconds=5)
_FAILED = "FailedDrainNode"
# No kubelet will confirm that a Pod on an unreachable Node has stopped, so it is given this long and then ignored.
_UNREACHABLE_GRACE_SECONDS = 1

_EVICT, _SKIP, _AWAIT = Drain(behavior="Drain"), Drain(behavior="Skip"), Drain(behavior="WaitCompleted")
_LABEL = "cluster.x-k8s.io/drain"
_BY_LABEL = {"skip": _SKIP, "wait-completed": _AWAIT, "waitcompleted": _AWAIT}
_EVICTED_LATER = "the following Pods will be evicted"
_AWAITED_LATER = "waiting for the following Pods to complete without eviction"


class DaemonSet(Resource):
    KIND = Kind("apps", "v1", "DaemonSet", "daemonsets")


class BudgetSpec(Model):
    selector: LabelSelector | None = None


class BudgetStatus(Model):
    disruptions_allowed: int = 0
    desired_healthy: int = 0
    current_healthy: int = 0


class PodDisruptionBudget(Resource):
    KIND = Kind("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets")

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class DrainContext(NamedTuple):
    """A Node that is being drained, with its Machine and its cluster."""

    view: View
    cluster: Cluster
    machine: Machine
    workload: Workload
    node: Node


class DrainPod(NamedTuple):
    """A Pod on the Node, and what the drain does about it."""

    pod: Pod
    treatment: Drain

    @property
    def stays(self) -> bool:
        return self.treatment.behavior == _SKIP.behavior

    @property
    def awaited(self) -> bool:
        return self.treatment.behavior == _AWAIT.behavior

    @property
    def order(self) -> int:
        return self.treatment.order or 0


@dataclass(frozen=True)
class HasNoEviction(StepResult[bool]):
    """Whether a cluster has turned out to have no Eviction API. Upstream's in-memory clusters have none."""

    target: WorkloadRef


@dataclass(frozen=True)
class Evict(Step):
    """Asks the API server to evict a Pod. If a budget refuses, that is no failure: the next decision asks again."""

    pod: Pod
    target: WorkloadRef
    grace_seconds: int | None = None

    async def perform(self, io: StepContext) -> None:
        pod = self.pod
        options: Json = {"preconditions": {"uid": pod.metadata.uid}}
        if self.grace_seconds is not None:
            options["gracePeriodSeconds"] = self.grace_seconds
        metadata = {"namespace": pod.namespace, "name": pod.name}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction"
        try:
            await io.cluster(self.target).api.request("POST", path, body)
        except Conflict:
            pass
        except NotFound:
            with suppress(NotFound):
                stored = deep_json.decode(await io.cluster(self.target).api.get(Pod.KIND, pod.key))
                if (dig(stored, "metadata", "uid") or "") == pod.metadata.uid:
                    io.keep(HasNoEviction(self.target), True)
        except ApiError as error:
            causes = [dig(cause, "reason") for cause in error.details.get("causes") or ()]
            if error.code != HTTPStatus.TOO_MANY_REQUESTS and "NamespaceTerminating" not in causes:
                raise


def obstacle(context: DrainContext, now: datetime) -> Obstacle | None:
    """The Pods that have yet to leave, with the steps that cordon and evict. None once the Node is drained."""
    node, target = context.node, context.workload.target
    # The Pods are first listed after the cordon, so that none that was scheduled just before it is missed.
    if not node.spec.unschedulable:
        patch = {"spec": {"unschedulable": True}}
        cordon = Patch(node, patch, target=target, why=f"cordon Node {node.name}", failure_event=_FAILED)
        return Obstacle(f"* Node {node.name} is being cordoned", [cordon])
    found = pods_on_node(context)
    if isinstance(found, Unknown):
        return Obstacle(f"* The Pods of Node {node.name} cannot be read: {found.reason}")

    grace = _UNREACHABLE_GRACE_SECONDS if nodes.is_unreachable(node) else None
    leaving = [each for each in found if not each.stays and not _is_ignored(each.pod, grace, now)]
    if not leaving:
        return None
    if isinstance(has_no_eviction := context.view.observe(HasNoEviction(target)), Known) and has_no_eviction.value:
        return None
    order = min(each.order for each in leaving)
    due = [each.pod for each in leaving if each.order == order and not each.awaited and not each.pod.deleting]
    evictions = [[Evict(pod, target, grace, why=f"ask to evict Pod {pod.key}", failure_event=_FAILED)] for pod in due]
    wake_at = earliest(now + _RETRY if due else None, *(_ignored_from(each.pod, grace) for each in leaving))
    return Obstacle(_explain(context, leaving, order), [Independent(evictions)] if due else [], wake_at)


def _is_ignored(pod: Pod, grace: int | None, now: datetime) -> bool:
    since = _ignored_from(pod, grace)
    return since is not None and now >= since


def _ignored_from(pod: Pod, grace: int | None) -> datetime | None:
    """When the drain stops waiting for a terminating Pod on an unreachable Node."""
    due = pod.metadata.deletion_timestamp
    return due + timedelta(seconds=grace + 1) if due and grace else None


def pods_on_node(context: DrainContext) -> list[DrainPod] | Unknown:
    """Every Pod on the Node, with what the drain does about it."""
    pods = context.workload.watch(Pod, fields=field_is("spec.nodeName", context.node.name))
    if isinstance(pods, Unknown):
        return pods
    rules = list(_rules(context))
    found = []
    for pod in pods.all():
        treatment = _treatment(context.workload, pod, rules)
        if isinstance(treatment, Unknown):
            return treatment
        found.append(DrainPod(pod, _SKIP if treatment.behavior == _AWAIT.behavior and _has_ended(pod) else treatment))
    return found


def _rules(context: DrainContext) -> Iterator[MachineDrainRule]:
    for rule in context.view.lookup(MachineDrainRule, indexes.by_namespace, context.machine.namespace):
        if not rule.spec.machines or any(
            _selects(each.selector, context.machine) and _selects(each.cluster_selector, context.cluster)
            for each in rule.spec.machines
        ):
            yield rule


def _treatment(workload: Workload, pod: Pod, rules: Sequence[MachineDrainRule]) -> Drain | Unknown:
    """Mirror and DaemonSet Pods stay. For others, the Pod's label decides, and then the first rule that matches."""
    if "kubernetes.io/config.mirror" in pod.annotations:
        return _SKIP
    if (owner := pod.controller) and owner.kind == DaemonSet.KIND.kind and not _has_ended(pod):
        daemon_sets = workload.watch(DaemonSet)
        if isinstance(daemon_sets, Unknown):
            return daemon_sets
        if daemon_sets.get(Key(pod.namespace, owner.name)):
            return _SKIP
    return _BY_LABEL.get(pod.labels.get(_LABEL, "").lower()) or _by_rule(workload, pod, rules)


def _by_rule(workload: Workload, pod: Pod, rules: Sequence[MachineDrainRule]) -> Drain | Unknown:
    if not rules:
        return _EVICT
    namespaces = workload.watch(Namespace)
    if isinstance(namespaces, Unknown):
        return namespaces
    namespace = namespaces.get(Key("", pod.namespace)) or Namespace()
    for rule in rules:
        if not rule.spec.pods or any(
            _selects(each.selector, pod) and _selects(each.namespace_selector, namespace) for each in rule.spec.pods
        ):
            return rule.spec.drain
    return _EVICT


def _selects(selector: LabelSelector | None, obj: Resource) -> bool:
    return selector is None or selector_of(selector).matches(obj.labels)


def _has_ended(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def _explain(context: DrainContext, leaving: Sequence[DrainPod], order: int) -> str:
    """What each Pod waits for. The phrases are upstream's, since tools and tests match on them."""
    by_state: dict[str, list[str]] = {}
    later: dict[str, list[str]] = {}
    for entry in leaving:
        if entry.order == order or entry.pod.deleting:
            by_state.setdefault(_state(context, entry), []).append(str(entry.pod.key))
        else:
            later.setdefault(_AWAITED_LATER if entry.awaited else _EVICTED_LATER, []).append(str(entry.pod.key))
    lines = [conditions.bullet(conditions.listing("Pod", names), state) for state, names in by_state.items()]
    for fate, names in sorted(later.items()):
        lines.append(f"After above Pods have been removed from the Node, {fate}: {first_names(sorted(names), 3)}")
    return "\n".join(lines)


def _state(context: DrainContext, entry: DrainPod) -> str:
    pod = entry.pod
    if pod.deleting:
        finalizers = f". It has the finalizers {', '.join(pod.metadata.finalizers)}" * bool(pod.metadata.finalizers)
        return f"deletionTimestamp set, but still not removed from the Node{finalizers}"
    if entry.awaited:
        return f"waiting for completion, as the label {_LABEL} or a MachineDrainRule asks"
    budgets = context.workload.watch(PodDisruptionBudget)
    in_namespace = [] if isinstance(budgets, Unknown) else budgets.lookup(indexes.by_namespace, pod.namespace)
    exhausted = [
        budget
        for budget in in_namespace
        if budget.spec.selector is not None and _selects(budget.spec.selector, pod)
        if budget.status.disruptions_allowed <= 0
    ]
    if not exhausted:
        return "eviction has been asked for"
    needs = "".join(
        f"The disruption budget {each.name} needs {each.status.desired_healthy} healthy pods and has "
        f"{each.status.current_healthy} currently. "
        for each in exhausted
    )
    names = conditions.listing("PodDisruptionBudget", (str(each.key) for each in exhausted))
    return (
        f"cannot evict pod as it would violate the pod's disruption budget. {needs}"
        f"{names} allows no disruption. Run more ready replicas elsewhere, or loosen it"
    )
