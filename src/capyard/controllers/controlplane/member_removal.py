"""Deletes a control-plane Machine without costing etcd its quorum.

Every Machine has our pre-terminate hook. Its deletion stops there, after the drain. The controller then removes its
etcd member, if that is safe, and releases the hook, after which the host is destroyed.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from capyard.api import conditions, keys, versions
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.machine import Machine
from capyard.controllers.controlplane import placement, quorum
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.plan import Plan
from capyard.controllers.controlplane.quorum import HandOver, RemoveMember
from capyard.controllers.controlplane.replica import Replica
from capyard.engine.causes import Difference
from capyard.engine.context import Stale, StepContext
from capyard.engine.observations import Unknown, WorkloadRef
from capyard.engine.steps import Delete, Step
from capyard.kube.api import Conflict, NotFound
from capyard.kube.core import Secret
from capyard.kube.etcd import Member, MemberList
from capyard.lifecycle import bootstrap_tokens, deletion_stages
from capyard.lifecycle.etcd_members import is_healthy

HOOK = keys.CONTROL_PLANE_CLEANUP_HOOK


class _AtStake(NamedTuple):
    """The IDs of the members that go with a Machine."""

    removed: frozenset[int] = frozenset()
    """The Machine's own member."""
    lost: frozenset[int] = frozenset()
    """The unmatched members that might run on its host, and those that an in-place update may stop."""


@dataclass(frozen=True)
class ReleaseHook(Step):
    """Removes our hook from a Machine, even if the Machine has changed since the decision.

    Once its member is gone, the host's API server no longer works, but it may get requests until it is destroyed.
    A second decision might therefore never manage to read etcd.
    """

    machine: Machine

    is_repair = True

    async def perform(self, io: StepContext) -> None:
        writer, patch = io.cluster(), {"annotations": {HOOK: None}}
        try:
            await writer.patch(self.machine, {"metadata": patch})
        except Stale:
            try:
                same_machine = {"uid": self.machine.metadata.uid}
                await writer.api.patch(Machine.KIND, self.machine.key, {"metadata": patch | same_machine})
            except (Conflict, NotFound) as error:
                raise Stale(str(error)) from None


@dataclass(frozen=True)
class RevokeToken(Step):
    """Deletes a config's bootstrap token from the workload cluster."""

    config: KubeadmConfig = field(repr=False)
    target: WorkloadRef

    async def perform(self, io: StepContext) -> None:
        with suppress(NotFound):
            await io.cluster(self.target).api.delete(
                Secret.KIND, bootstrap_tokens.secret_key(bootstrap_tokens.of(self.config))
            )


def release(machine: Machine) -> list[Step]:
    return [ReleaseHook(machine, why=f"let Machine {machine.name} terminate")] if HOOK in machine.annotations else []


def risk(facts: Facts, replica: Replica) -> str | None:
    """What the cluster could lose if this Machine left now. None if it is safe."""
    return _risk(facts, replica, _at_stake(facts, replica))


def risk_of_a_stop(facts: Facts, replica: Replica) -> str | None:
    """The same if the Machine's programs stopped for a while, as in an in-place update."""
    return _risk(facts, replica, _stopping(replica))


def before_a_stop(facts: Facts, replica: Replica) -> list[Step]:
    """Asks etcd again whether it can do without the Machine for a while, and moves its leadership away."""
    return _hand_over(facts, replica, _stopping(replica))


def _risk(facts: Facts, replica: Replica, at_stake: _AtStake) -> str | None:
    if facts.has_nothing_to_lose:
        return None
    if isinstance(facts.workload, Unknown):
        return f"the cluster cannot be reached: {facts.workload.reason}"
    if isinstance(facts.etcd, Unknown):
        return f"etcd cannot be inspected: {facts.etcd.reason}"
    others = (each for each in facts.replicas if not each.machine.deleting or HOOK in each.machine.annotations)
    if all(other.problems for other in others if other is not replica):
        return "no other Machine has a healthy control plane"
    removed, lost = at_stake
    if facts.etcd is not None and (removed or lost) and not quorum.survives(facts.etcd, removed, lost):
        if not (unhealthy := quorum.unhealthy(facts.etcd)):
            updating = conditions.listing("Machine", (each.name for each in facts.updating if each is not replica))
            return "etcd would lose quorum" + f" if the update of {updating} stopped a member" * any(
                each is not replica for each in facts.updating
            )
        members = conditions.listing("member", unhealthy)
        return f"etcd would lose quorum. Mend {members} first, or delete the Machine behind it"
    return None


def delete(
    facts: Facts, replica: Replica, why: str, failure_event: str, causes: Sequence[Difference] = ()
) -> list[Step]:
    """Deletes a Machine that has no `risk`. etcd's leadership moves first, so that the drain disturbs a follower."""
    machine = replica.machine
    step = Delete(
        machine,
        why=f"delete Machine {machine.name} {why}",
        causes=causes,
        event="SuccessfulDelete",
        failure_event=failure_event,
    )
    return [*_hand_over(facts, replica, _at_stake(facts, replica)), step]


def at_the_hook(facts: Facts) -> Plan:
    """Releases one waiting Machine at a time. Any that is safe may go, so a dead one never waits for a live one."""
    # With no Cluster, etcd cannot be seen. The Machines then leave their hosts behind, whatever the hook.
    if facts.cluster is None or any(HOOK not in each.machine.annotations for each in facts.leaving):
        return Plan()
    waiting = [each for each in facts.leaving if _waits_only_for_us(facts, each.machine)]
    risks = {each.name: risk(facts, each) for each in waiting}
    way_out = f"To let it go regardless, remove its annotation {HOOK}"
    blocked = {name: f"Its deletion waits, because {text}. {way_out}" for name, text in risks.items() if text}
    if not (safe := [each for each in waiting if each.name not in blocked]):
        return Plan(blocked_deletions=blocked)
    replica = min(safe, key=lambda each: (not each.problems, each.machine.metadata.deletion_timestamp, each.name))
    leave = (
        [_remove_member(facts, replica.member)]
        if replica.member
        else _hand_over(facts, replica, _at_stake(facts, replica))
    )
    return Plan([*_revoke_token(facts, replica), *leave, *release(replica.machine)], blocked_deletions=blocked)


def _revoke_token(facts: Facts, replica: Replica) -> list[Step]:
    """A host that is still booting could otherwise join etcd after the last check, and before it is destroyed."""
    config = replica.config
    if replica.member or replica.node or isinstance(facts.workload, Unknown) or config is None:
        return []
    if not bootstrap_tokens.is_generated(config):
        return []
    return [RevokeToken(config, facts.workload.target, why=f"revoke the bootstrap token of Machine {replica.name}")]


def remove_orphan(facts: Facts) -> list[Step]:
    """Removes one dead member that has no Machine. One that answers stays, as a restore may yet bring its Machine."""
    for member in facts.orphaned_members:
        if not member.node and isinstance(facts.etcd, MemberList) and quorum.survives(facts.etcd, {member.id}):
            return [_remove_member(facts, member)]
    return []


def _remove_member(facts: Facts, member: Member) -> Step:
    assert facts.etcd_observation
    return RemoveMember(
        facts.etcd_observation,
        _member_ids(facts),
        frozenset({member.id}),
        frozenset(),
        placement.leader_candidates(facts),
        why=f"remove etcd member {member}",
        event="EtcdMemberRemoved",
    )


def _hand_over(facts: Facts, replica: Replica, at_stake: _AtStake) -> list[Step]:
    if facts.etcd_observation is None:
        return []
    why = f"check that etcd can do without Machine {replica.name}"
    return [
        HandOver(
            facts.etcd_observation,
            _member_ids(facts),
            *at_stake,
            placement.leader_candidates(facts),
            why=why,
        )
    ]


def _member_ids(facts: Facts) -> frozenset[int]:
    return frozenset(member.id for member in facts.etcd.members) if isinstance(facts.etcd, MemberList) else frozenset()


def _at_stake(facts: Facts, replica: Replica) -> _AtStake:
    if replica.member is not None:
        # Removing a member that is down takes no vote away, so that need not wait for an update.
        updating = (each.member for each in facts.updating if each is not replica and is_healthy(replica.member))
        return _AtStake(frozenset({replica.member.id}), frozenset(member.id for member in updating if member))
    if replica.node_name:
        return _AtStake()
    return _AtStake(lost=frozenset(member.id for member in facts.unmatched_members))


def _stopping(replica: Replica) -> _AtStake:
    return _AtStake(lost=frozenset({replica.member.id} if replica.member else ()))


def _waits_only_for_us(facts: Facts, machine: Machine) -> bool:
    deleting = conditions.find(machine.status.conditions, "Deleting")
    if deleting is None or deleting.reason != deletion_stages.PRE_TERMINATE.reason:
        return False
    # From 1.31 a kubelet talks to its own API server, so the Node is of no use to other hooks once its member is gone.
    has_other_hooks = any(key.startswith(keys.PRE_TERMINATE_HOOK) and key != HOOK for key in machine.annotations)
    return not (has_other_hooks and versions.minor_of(facts.control_plane.spec.version) >= (1, 31))
