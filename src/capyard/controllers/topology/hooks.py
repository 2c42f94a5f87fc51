"""The lifecycle hooks of a Cluster that has a topology, in upstream's order and with its annotations.

A hook that follows an action is marked as pending before that action, and unmarked once it has passed. So a crash
can repeat a call, but never skip one.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from capyard.api import conditions, hooks, keys, reliance
from capyard.api.cluster import Cluster, ClusterStatus
from capyard.api.conversion import saved_data
from capyard.api.hooks import AfterUpgradeRequest, BeforeUpgradeRequest, ClusterRequest, Hook, Q, UpgradeStep
from capyard.controllers.topology.reading import Blocked
from capyard.engine.controller import earliest
from capyard.engine.observations import Unknown
from capyard.engine.steps import Note, Patch, Step
from capyard.engine.view import View
from capyard.hooks import calls, deletion, memory, registry, replies
from capyard.hooks.patches import Exchange
from capyard.topology import upgrades
from capyard.topology.upgrades import Plan

_NOT_SENT = ("kubectl.kubernetes.io/last-applied-configuration", saved_data.ANNOTATION, keys.PATCH_REPLIES)


class Hooks:
    """The hooks of one decision. Each method that returns a bool says whether the decision may go on.

    The decision's own steps go between `first_steps` and `last_steps`, also when it ends early.
    """

    def __init__(self, cluster: Cluster, view: View, now: datetime) -> None:
        assert cluster.spec.topology
        self._cluster, self._view, self._now, self._target = cluster, view, now, cluster.spec.topology.version
        self._pending = set(hooks.pending(cluster))
        self._annotations: dict[str, str | None] = {}
        self._calls: list[Step] = []
        self._blocking: dict[str, str] = {}
        self._is_new = False
        self.wake_at: datetime | None = None
        self.failure = ""
        """Why an extension keeps the topology from being reconciled, with the way out."""

    @property
    def is_upgrading(self) -> bool:
        """Whether an upgrade has begun, and its last hook has not passed."""
        return hooks.AFTER_CLUSTER_UPGRADE.name in self._pending or bool(self._step)

    def blocking(self, action: str) -> str:
        """Upstream's sentence about the hooks that ask to wait. Empty if none does."""
        listed = "; ".join(f"{name}: {message}" if message else name for name, message in self._blocking.items())
        return listed and f"Following hooks are blocking {action}: {listed}"

    def first_steps(self) -> list[Step]:
        """At most one patch of the Cluster's annotations."""
        wanted, stored = dict(self._annotations), self._cluster.annotations
        if self._pending != hooks.pending(self._cluster):
            wanted |= hooks.pending_annotation(self._pending)
        if not (changes := {key: value for key, value in wanted.items() if stored.get(key) != value}):
            return []
        patch = {"metadata": {"annotations": changes}}
        if changes.keys() == {keys.PATCH_REPLIES}:
            return [Note(self._cluster, patch, why="note what the external patches have changed")]
        # A change, so that a plane which holds the cluster, or does not own it, counts no hook as passed.
        return [Patch(self._cluster, patch, why="note which lifecycle hooks are due")]

    def last_steps(self) -> list[Step]:
        return self._calls

    def before_create(self) -> bool:
        self._is_new = True
        if not self._passes(hooks.BEFORE_CLUSTER_CREATE, ClusterRequest(cluster=self._as_sent)):
            return False
        if registry.configs(self._view):  # A plane with no extension saves the two writes.
            self._pending.add(hooks.AFTER_CONTROL_PLANE_INITIALIZED.name)
        return True

    def after_initialized(self) -> None:
        if conditions.is_true(self._cluster.status.conditions, "ControlPlaneInitialized"):
            self._is_done(hooks.AFTER_CONTROL_PLANE_INITIALIZED)

    def before_control_plane_upgrade(self, version: str, plan: Plan) -> bool:
        """Whether the control plane may leave `version` for the first of its plan."""
        following = plan.control_plane[0]
        if self._step == following and hooks.AFTER_CONTROL_PLANE_UPGRADE.name in self._pending:
            return True  # The hook has passed, but the write to the control plane has not followed.
        if not self._before_cluster_upgrade(version, plan):
            return False
        if not self._passes(hooks.BEFORE_CONTROL_PLANE_UPGRADE, self._before(version, following, plan)):
            return False
        self._begin_step(following, plan)
        return True

    def in_step(self, version: str, plan: Plan) -> None:
        """Marks the hooks of a step that is under way, on a Cluster that has come from Git without the marks."""
        if not self.is_upgrading and registry.configs(self._view):
            self._pending.add(hooks.AFTER_CLUSTER_UPGRADE.name)
            self._begin_step(version, plan)

    def after_control_plane_upgrade(self, version: str, plan: Plan) -> bool:
        hook = hooks.AFTER_CONTROL_PLANE_UPGRADE
        return self._is_for_the_next_step(plan) or self._is_done(hook, self._after(version, plan))

    def before_workers_upgrade(self, workers_version: str, version: str, plan: Plan) -> bool:
        hook = hooks.BEFORE_WORKERS_UPGRADE
        return self._is_for_the_next_step(plan) or self._is_done(hook, self._before(workers_version, version, plan))

    def after_workers_upgrade(self, version: str, plan: Plan) -> bool:
        hook = hooks.AFTER_WORKERS_UPGRADE
        return self._is_for_the_next_step(plan) or self._is_done(hook, self._after(version, plan))

    def after_cluster_upgrade(self) -> None:
        earlier = {hooks.AFTER_CONTROL_PLANE_UPGRADE.name, hooks.AFTER_WORKERS_UPGRADE.name}
        if not self.is_upgrading or earlier & self._pending:
            return
        if self._is_done(hooks.AFTER_CLUSTER_UPGRADE, self._after(self._target, Plan())):
            self._annotations[keys.UPGRADE_STEP] = None

    def before_delete(self) -> bool:
        """Whether the teardown may begin. A hook that has passed is first recorded, so that it is not called again."""
        if not deletion.awaits_hook(self._view, self._cluster):
            return True
        if self._passes(hooks.BEFORE_CLUSTER_DELETE, ClusterRequest(cluster=self._as_sent)):
            self._annotations[keys.OK_TO_DELETE] = ""
        return False

    def upgrade_plan(self, handler_name: str, version: str, workers_version: str) -> Plan | Unknown:
        """The steps that the class's extension proposes, unchecked."""
        hook, metadata = hooks.GENERATE_UPGRADE_PLAN, self._as_sent.metadata
        if isinstance(handler := registry.named(self._view, hook, handler_name, self._cluster.namespace), Unknown):
            return handler
        # Without what changes at every write, or each decision would ask again.
        annotations = {key: value for key, value in metadata.annotations.items() if not replies.is_bookkeeping(key)}
        steady = replace(metadata, resource_version="", annotations=annotations)
        request = hooks.UpgradePlanRequest(
            cluster=replace(self._as_sent, metadata=steady),
            from_control_plane_kubernetes_version=version,
            from_workers_kubernetes_version=workers_version,
            to_kubernetes_version=self._target,
        )
        if isinstance(found := calls.ask(self._view, handler, hook, request), Unknown):
            return found
        steps = found.value.control_plane_upgrades, found.value.workers_upgrades
        return Plan(*(tuple(step.version for step in each) for each in steps))

    def check_replies(self, exchanges: Sequence[Exchange], *, changes: bool) -> None:
        """Raises Blocked unless a render may be applied. `changes` says that it would alter an existing spec."""
        verdict = replies.judge(self._view, self._cluster, exchanges, is_new=self._is_new, changes=changes)
        if isinstance(verdict, replies.Objection):
            raise Blocked(verdict.message)
        self._annotations[keys.PATCH_REPLIES] = verdict.annotation

    @property
    def _step(self) -> str:
        """The version that the control plane has been told to take, during an upgrade."""
        return self._annotations.get(keys.UPGRADE_STEP, self._cluster.annotations.get(keys.UPGRADE_STEP)) or ""

    def _begin_step(self, version: str, plan: Plan) -> None:
        self._annotations[keys.UPGRADE_STEP] = version
        self._pending.add(hooks.AFTER_CONTROL_PLANE_UPGRADE.name)
        if plan.workers and upgrades.is_same(plan.workers[0], version):
            self._pending |= {hooks.BEFORE_WORKERS_UPGRADE.name, hooks.AFTER_WORKERS_UPGRADE.name}

    def _is_for_the_next_step(self, plan: Plan) -> bool:
        """Whether the pending hooks were marked for a version that has not reached the control plane yet."""
        return plan.control_plane[:1] == (self._step,)

    def _before_cluster_upgrade(self, version: str, plan: Plan) -> bool:
        hook = hooks.BEFORE_CLUSTER_UPGRADE
        if hooks.AFTER_CLUSTER_UPGRADE.name in self._pending:
            return True
        if held := sorted(key for key in self._cluster.annotations if key.startswith(keys.BEFORE_UPGRADE_HOOK)):
            message = f"annotations {', '.join(held)} are set" if held[1:] else f"annotation {held[0]} is set"
            self._blocking[hook.name] = message
            return False
        if not self._passes(hook, self._before(version, self._target, plan)):
            return False
        self._pending.add(hooks.AFTER_CLUSTER_UPGRADE.name)
        self._annotations[keys.UPGRADE_STEP] = version
        return True

    def _is_done(self, hook: Hook[Any, Any], request: ClusterRequest | None = None) -> bool:
        """Calls a hook if it is pending, and unmarks it once it has passed."""
        if hook.name in self._pending and self._passes(hook, request or ClusterRequest(cluster=self._as_sent)):
            self._pending.remove(hook.name)
        return hook.name not in self._pending

    def _passes(self, hook: Hook[Q, Any], request: Q) -> bool:
        if isinstance(handlers := memory.handlers(self._view, hook, self._cluster), Unknown):
            self.failure = handlers.reason
            return False
        call = calls.call(self._view, self._now, self._cluster, hook, handlers, request, _occasion(request))
        self._calls += call.steps
        self.wake_at = earliest(self.wake_at, call.wake_at)
        if call.blocking is not None:
            self._blocking[hook.name] = call.blocking
        if call.failure:
            way_out = f". {reliance.how_to_skip(self._cluster, call.down)}" if call.down else ""
            self.failure = f"{hook.name} waits: {call.failure}{way_out}"
        return call.passed

    @property
    def _as_sent(self) -> Cluster:
        metadata = self._cluster.metadata
        annotations = {key: value for key, value in metadata.annotations.items() if key not in _NOT_SENT}
        metadata = replace(metadata, annotations=annotations, managed_fields=())
        return replace(self._cluster, metadata=metadata, status=ClusterStatus())

    def _before(self, version: str, following: str, plan: Plan) -> BeforeUpgradeRequest:
        return BeforeUpgradeRequest(
            cluster=self._as_sent,
            from_kubernetes_version=version,
            to_kubernetes_version=following,
            control_plane_upgrades=_steps(plan.control_plane),
            workers_upgrades=_steps(plan.workers),
        )

    def _after(self, version: str, plan: Plan) -> AfterUpgradeRequest:
        return AfterUpgradeRequest(
            cluster=self._as_sent,
            kubernetes_version=version,
            control_plane_upgrades=_steps(plan.control_plane),
            workers_upgrades=_steps(plan.workers),
        )


def _steps(versions: Sequence[str]) -> tuple[UpgradeStep, ...]:
    return tuple(UpgradeStep(version=each) for each in versions)


def _occasion(request: hooks.Request) -> str:
    if isinstance(request, BeforeUpgradeRequest):
        return f"from {request.from_kubernetes_version} to {request.to_kubernetes_version}"
    return f"at {request.kubernetes_version}" if isinstance(request, AfterUpgradeRequest) else ""
