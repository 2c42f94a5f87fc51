"""Takes a cluster through its upgrade plan: which version each part is to have now, and which parts must wait.

The control plane goes first, one step at a time. At a step where the workers catch up, they go in the order of their
list. A part that waits for its version gets no other change either, so that one rollout carries them all.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from capyard.api import conditions, contract, in_place, keys, versions
from capyard.api.cluster import Cluster
from capyard.api.contract import ProviderObject
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.controllers.topology.current import Current, Member
from capyard.controllers.topology.hooks import Hooks
from capyard.controllers.topology.reading import Blocked
from capyard.engine.observations import Unknown
from capyard.engine.steps import Repair, Step
from capyard.engine.view import View, by_provider_id
from capyard.hold import history, topologies
from capyard.kube.objects import Key
from capyard.lifecycle.topologies import Reason
from capyard.ownership import indexes
from capyard.topology import upgrades
from capyard.topology.blueprint import CONTROL_PLANE, Blueprint, Part, Role
from capyard.topology.sandbox import Rejected
from capyard.topology.upgrades import Plan


class State(Enum):
    """Where a part is in the upgrade, if it is not simply at the topology's version."""

    UPGRADING = auto()
    PENDING = auto()
    DEFERRED = auto()
    POSTPONED = auto()
    """A new entry, which is not made until the control plane has its final version."""


@dataclass
class Progress:
    plan: Plan
    versions: dict[Part, str]
    states: dict[Part, State]
    waiting: set[Part]
    """The parts that get no write, except to their health checks."""
    step: str = ""
    """The control plane's version, if its next step waits for Machines. Preflight checks must let those be made."""


def advance(view: View, cluster: Cluster, blueprint: Blueprint, current: Current, hooks: Hooks) -> Progress:
    """Raises Blocked if no plan leads to the topology's version."""
    target = blueprint.topology.version
    chosen = {part: member.version or target for part, member in current.members.items()}
    if (control_plane := current.control_plane) is None:
        return Progress(Plan(), chosen, {}, set())
    workers = {part: current.members[part] for part in blueprint.workers}
    oldest = upgrades.oldest_of((each.version for each in workers.values()), chosen[CONTROL_PLANE])
    progress = Progress(_plan(cluster, blueprint, chosen[CONTROL_PLANE], oldest, hooks), chosen, {}, set())
    for member in workers.values():
        if member.main and member.version and _is_behind(target, member.version):
            raise Blocked(
                f"{member.main.kind} {member.name} has the version {member.version}, which is later than "
                f"spec.topology.version. Set it back to {target}"
            )
    if any(progress.plan) or hooks.is_upgrading:
        # A part that has taken this step may only look finished, as after a restore that has dropped the statuses.
        has_stepped = {part for part in workers if hooks.is_upgrading and chosen[part] == chosen[CONTROL_PLANE]}
        busy = (part for part, each in workers.items() if _is_busy(view, cluster, part, each, part in has_stepped))
        progress.states = dict.fromkeys(busy, State.UPGRADING)
    is_updating = hooks.is_upgrading and view.derive(_is_control_plane_updating, cluster.key)
    is_workers_turn = _advance_control_plane(progress, control_plane, oldest, hooks, is_updating)
    _advance_workers(progress, cluster, blueprint, current, is_workers_turn)
    if is_workers_turn and not progress.states:
        hooks.after_cluster_upgrade()
    return progress


def mark(cluster: Cluster, progress: Progress) -> list[Step]:
    """Puts back the marker of the upgrade's step, which a Cluster that has come from Git lacks."""
    if progress.step in ("", cluster.annotations.get(keys.UPGRADE_STEP)):
        return []
    why = f"note that the upgrade is at {progress.step}"
    return [Repair(cluster, annotations={keys.UPGRADE_STEP: progress.step}, why=why)]


def describe(progress: Progress, blueprint: Blueprint, current: Current, hooks: Hooks) -> tuple[Reason, str] | None:
    """The reason and the message of `TopologyReconciled`, if an upgrade is under way."""
    if not progress.states and not hooks.is_upgrading:
        return None
    blocking = hooks.blocking("upgrade")
    lines = [f"Cluster is upgrading to {blueprint.topology.version}", blocking, *_lines(progress, current)]
    message = "\n  * ".join(filter(None, lines))
    deferred = {part.role for part, state in progress.states.items() if state is State.DEFERRED}
    is_moving = blocking or any(
        state is State.UPGRADING or (state is State.PENDING and part.role in deferred)
        for part, state in progress.states.items()
    )
    if is_moving or not deferred:
        return Reason.UPGRADING, message
    return Reason.DEPLOYMENTS_DEFERRED if Role.DEPLOYMENT in deferred else Reason.POOLS_DEFERRED, message


def _plan(cluster: Cluster, blueprint: Blueprint, control_plane: str, oldest: str, hooks: Hooks) -> Plan:
    target, spec = blueprint.topology.version, blueprint.cls.spec
    if all(upgrades.is_same(each, target) for each in (control_plane, oldest or target)):
        return Plan()
    handler = spec.upgrade.external.generate_upgrade_plan_extension
    proposed = hooks.upgrade_plan(handler, control_plane, oldest) if handler else None
    if isinstance(proposed, Unknown):
        raise Blocked(f"Waiting for an upgrade plan: {proposed.reason}")
    try:
        return upgrades.plan(
            target, control_plane, [oldest], spec.kubernetes_versions or cluster.upgrade_path, proposed
        )
    except Rejected as rejected:
        raise Blocked(str(rejected)) from None


def _is_control_plane_updating(view: View, cluster: Key) -> bool:
    """In an in-place update, a kubelet can have its new version long before the host is done."""
    return any(map(in_place.is_updating, view.lookup(Machine, indexes.control_plane_by_cluster, cluster)))


def _advance_control_plane(
    progress: Progress, control_plane: ProviderObject, oldest: str, hooks: Hooks, is_updating: bool
) -> bool:
    """Gives the control plane its next version if its turn has come. Returns whether it is the workers' turn."""
    plan, version, are_workers_busy = progress.plan, progress.versions[CONTROL_PLANE], bool(progress.states)
    if plan.control_plane:
        progress.states[CONTROL_PLANE] = State.PENDING
        progress.waiting.add(CONTROL_PLANE)
    is_workers_stop = bool(plan.workers) and upgrades.is_same(plan.workers[0], version)
    is_behind = is_updating or any(_is_behind(each, version) for each in control_plane.running_versions)
    if plan.control_plane and (is_behind or is_workers_stop or are_workers_busy or control_plane.is_provisioning):
        progress.step = version
    if is_behind or is_workers_stop:
        hooks.in_step(version, plan)
    if is_behind:
        progress.states[CONTROL_PLANE] = State.UPGRADING
        return False
    if control_plane.is_provisioning or not (
        hooks.after_control_plane_upgrade(version, plan) and hooks.before_workers_upgrade(oldest, version, plan)
    ):
        return False
    if is_workers_stop:
        return True
    is_step_over = not are_workers_busy and hooks.after_workers_upgrade(version, plan)
    if is_step_over and plan.control_plane and hooks.before_control_plane_upgrade(version, plan):
        progress.versions[CONTROL_PLANE], progress.states[CONTROL_PLANE] = plan.control_plane[0], State.UPGRADING
        progress.waiting.remove(CONTROL_PLANE)
    return not plan.control_plane


def _advance_workers(progress: Progress, cluster: Cluster, blueprint: Blueprint, current: Current, go: bool) -> None:
    given = cluster.annotations.get(keys.UPGRADE_CONCURRENCY, "")
    at_once = max(1, int(given)) if given.isascii() and given.isdecimal() and len(given) < 10 else 1
    busy = Counter(part.role for part, state in progress.states.items() if state is State.UPGRADING)
    is_final = not progress.plan.control_plane and (go or not history.was_initialized(cluster))
    held: set[Role] = set()
    for part, (entry, _) in blueprint.workers.items():
        member, version = current.members[part], progress.versions[part]
        if keys.HOLD_UPGRADE_SEQUENCE in entry.metadata.annotations:
            held.add(part.role)
        if member.main is None:
            state = None if is_final or member.version else State.POSTPONED
        elif upgrades.is_same(version, blueprint.topology.version):
            state = None
        elif part.role in held or keys.DEFER_UPGRADE in entry.metadata.annotations:
            state = State.DEFERRED
        elif go and busy[part.role] < at_once and not member.is_leaving and _is_due(version, progress.plan):
            busy[part.role] += part not in progress.states
            progress.versions[part], progress.states[part] = progress.plan.workers[0], State.UPGRADING
            state = None
        else:
            state = State.PENDING
        if state:
            progress.states.setdefault(part, state)
            progress.waiting.add(part)


def _is_due(version: str, plan: Plan) -> bool:
    return bool(plan.workers) and versions.is_later(plan.workers[0], version)


def _is_busy(view: View, cluster: Cluster, part: Part, member: Member, is_wary: bool) -> bool:
    """Whether some of a part's hosts are behind its version. If `is_wary`, so is any whose version cannot be seen."""
    if member.main is None or not member.version:
        return False
    if isinstance(member.main, MachinePool):
        running = _pool_versions(view, cluster, member.main)
    else:
        sets = view.lookup(MachineSet, topologies.by_entry, (cluster.key, part))
        machines = view.lookup(Machine, topologies.by_entry, (cluster.key, part))
        asked = [each.spec.template.spec.version for each in sets if each.spec.replicas]
        if not all(upgrades.is_same(each, member.version) for each in (*asked, *(m.spec.version for m in machines))):
            return True
        if is_wary and any(map(in_place.is_updating, machines)):
            return True
        hosts = (each.status.node_info for each in machines if each.spec.provider_id)
        running = [each.kubelet_version if each else "" for each in hosts]
    return any(_is_behind(each, member.version) if each else is_wary for each in running)


def _pool_versions(view: View, cluster: Cluster, pool: MachinePool) -> list[str]:
    """The kubelet's version for each of a pool's hosts, or nothing where it is not known."""
    if not (hosts := pool.spec.provider_id_list):
        return []
    workload = view.workload(cluster.key)
    if isinstance(workload, Unknown) or isinstance(nodes := workload.nodes(), Unknown):
        return [""]
    found = (nodes.lookup(by_provider_id, host) for host in hosts)
    return [str(each[0].status.node_info.get("kubeletVersion", "")) if each else "" for each in found]


def _is_behind(running: str, wanted: str) -> bool:
    try:
        return not versions.same_release(running, wanted) and contract.is_behind(running, wanted)
    except ValueError:
        return running != wanted


def _lines(progress: Progress, current: Current) -> Iterator[str]:
    groups: dict[tuple[Role, State, str], list[Part]] = {}
    for part in (each for each in current.members if each in progress.states):
        state = progress.states[part]
        groups.setdefault((part.role, state, progress.versions[part] * (state is State.UPGRADING)), []).append(part)
    for (role, state, version), parts in groups.items():
        if role is Role.CONTROL_PLANE and current.control_plane:
            subject, left = current.control_plane.obj.kind, progress.plan.control_plane
        else:
            names = (current.members[part].name or part.entry for part in parts)
            subject, left = conditions.listing(topologies.WORKERS[role].KIND.kind, names), progress.plan.workers
        later = ", ".join(each for each in left if each != version)
        annotations = "defer-upgrade or hold-upgrade-sequence annotations"
        yield {
            State.UPGRADING: f"{subject} upgrading to version {version}{f' ({later} pending)' if later else ''}",
            State.PENDING: f"{subject} pending upgrade to version {later}",
            State.DEFERRED: f"{subject} upgrade to version {left[0] if left else ''} deferred using {annotations}",
            State.POSTPONED: f"{subject} creation deferred while control plane upgrade is in progress",
        }[state]
