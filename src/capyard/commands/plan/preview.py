"""The entry points for a plan. The simulation runs in a thread, since the simulator has an event loop of its own."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec

from capyard.api import conditions, keys
from capyard.commands.apply import lost
from capyard.commands.plan import (
    dry_run,
    extensions,
    fields,
    machine_changes,
    notices,
    omitted_fields,
    placeholders,
    provider_decisions,
    pruning,
    reach,
    sampling,
    turns,
)
from capyard.commands.plan.classes import reasons, records, renders, twins, unstable_inputs
from capyard.commands.plan.failures import Failures
from capyard.commands.plan.initial_state import Ask, Edit, InitialState, name_of, per_cluster
from capyard.commands.plan.model import ClusterPlan, MachineChange, Notice, ObjectChange, Plan
from capyard.commands.plan.proposal import Proposal
from capyard.commands.plan.server_pool import ServerPool
from capyard.commands.plan.simulation import Trace, simulate
from capyard.commands.transfer.cleaning import as_the_operator_had_it
from capyard.fakeapi.store import with_fields
from capyard.hold import custody, resume_tokens
from capyard.kube.api import Api
from capyard.kube.objects import Json, Key, dig
from capyard.kube.selectors import Selector, parse_labels
from capyard.manifests.reading import Manifest
from capyard.ownership.links import CLUSTER, Ref
from capyard.simulator import clock
from capyard.snapshot import live
from capyard.snapshot.model import Saved, Snapshot
from capyard.snapshot.scope import Scope

T = TypeVar("T")

_ALL = parse_labels("")

# What the simulated controllers would log is in the plan, and does not belong on the terminal.
logging.getLogger("capyard").addHandler(logging.NullHandler())


async def of_proposal(api: Api, proposal: Proposal, ask: Ask | None = None) -> Plan:
    """What would follow from the writes that a server has just checked."""
    snapshot = await live.take_namespaces(api, await reach.namespaces(api, proposal))
    snapshot, fleet = await extensions.with_all_configs(api, snapshot), await turns.fleet_of(api)
    return await _in_a_thread(partial(_of_edits, snapshot, proposal, fleet=fleet, ask=ask or extensions.beside(api)))


async def of_apply_to_backup(
    snapshot: Snapshot, manifests: Sequence[Manifest], namespace: str | None, base: Sequence[Manifest] | None = None
) -> Plan:
    """What would follow from applying manifests to a backup. Raises Rejected with what admission would refuse."""

    def work(abandoned: threading.Event) -> Plan:
        saved, assumed = placeholders.fill_in(_as_it_ran(snapshot), manifests)
        proposal = clock.run(dry_run.against_backup(saved, manifests, base, namespace), datetime.now(UTC))
        return _joined([Plan(warnings=tuple(assumed)), _of_edits(saved, proposal, abandoned)])

    return await _in_a_thread(work)


async def of_state(snapshot: Snapshot, selector: Selector = _ALL, ask: Ask | None = None) -> Plan:
    """What the controllers would do now in the selected Clusters, were nothing paused or held."""

    def work(abandoned: threading.Event) -> Plan:
        saved, assumed = placeholders.fill_in(_as_it_ran(snapshot))
        found = per_cluster(saved, None, datetime.now(UTC), ask=ask)
        states = [each for each in found if selector.matches(each.cluster.labels)]
        plans = (_with_brief(state, _released(state, state.paused(), abandoned)) for state in states)
        return _joined([Plan(warnings=tuple(assumed)), _timing(states, saved), *plans])

    return await _in_a_thread(work)


async def of_release(api: Api, key: Key) -> Plan:
    """What the controllers would do if this Cluster's hold and its own pause were lifted."""
    snapshot = await live.take(api, Scope(*key))
    ask = extensions.beside(api)

    def work(abandoned: threading.Event) -> Plan:
        state = next(each for each in per_cluster(snapshot, None, datetime.now(UTC), ask=ask) if each.key == key)
        plan = _released(state, [ref for ref in state.paused() if ref == state.ref], abandoned)
        plan = _joined([plan, _timing([state], snapshot)])
        return msgspec.structs.replace(
            plan, warnings=tuple(x for x in plan.warnings if x.code not in ("held", "paused"))
        )

    return await _in_a_thread(work)


def _of_edits(
    snapshot: Snapshot,
    proposal: Proposal,
    abandoned: threading.Event,
    fleet: Sequence[Json] = (),
    ask: Ask | None = None,
) -> Plan:
    edits = list(map(dry_run.edit, proposal.changes))
    pruned = pruning.of(snapshot, proposal.dropped, {edit.ref: edit for edit in edits})
    missing = lost.among(snapshot, proposal.changes) if proposal.is_complete else ()
    stored = Plan(
        objects=(
            *(_object_change(edit) for edit in edits if edit.has_effect),
            *(ObjectChange(object=name_of(ref), action="deleted", fields=()) for ref in pruned.deleted),
        ),
        warnings=(
            *proposal.warnings,
            *pruned.warnings,
            *unstable_inputs.notices(edits),
            *(Notice(code="lost", object=name_of(ref), message=lost.ADVICE) for ref in missing),
        ),
    )
    found = per_cluster(snapshot, edits, datetime.now(UTC), set(pruned.deleted), ask)
    states = [state for state in found if state.is_edited or not proposal.is_sync]
    timing = _timing(states, snapshot, [*fleet, *(edit.new for edit in edits)])
    return _joined([stored, timing, *(_with_brief(state, _applied(state, abandoned)) for state in states)])


def _timing(states: Sequence[InitialState], snapshot: Snapshot, newer: Sequence[Json] = ()) -> Plan:
    return Plan(turns=tuple(turns.of(states, snapshot, newer, datetime.now(UTC).replace(microsecond=0))))


def _with_brief(state: InitialState, plan: Plan) -> Plan:
    """Adds the cluster's line to its plan, if anything changes for it."""
    causes = [reason for change in plan.changes for reason in change.reasons]
    causes += [reason for decision in plan.provider_decisions for reason in decision.reasons]
    if not causes and not state.is_edited:
        return plan
    brief = ClusterPlan(
        cluster=str(state.key),
        action="deleted" if state.ref in state.pruned else "changed" if state.before(state.ref) else "created",
        summary=plan.summary,
        reasons=tuple(dict.fromkeys(reason.message for reason in causes)),
    )
    return msgspec.structs.replace(plan, clusters=(brief,))


def _object_change(edit: Edit) -> ObjectChange:
    if edit.old is None:
        return ObjectChange(object=name_of(edit.ref), action="created", fields=())
    return ObjectChange(object=name_of(edit.ref), action="configured", fields=tuple(fields.changed(edit.old, edit.new)))


def _applied(state: InitialState, abandoned: threading.Event) -> Plan:
    """Plans one cluster. A pause stays as the input leaves it, but a hold does not, since it may lift at any moment."""
    paused, before = state.paused(), state.before(state.ref)
    is_unpausing = bool(dig(before, "spec", "paused")) and state.ref not in paused
    plan = _plan(state, abandoned, is_released=is_unpausing)
    warnings, running, then = list[Notice](), state.unpaused(paused), plan.summary
    if paused:
        then = _plan(running, abandoned, is_released=False).summary
        warnings += notices.postponed(paused, then)
    if omitted := omitted_fields.find(running):
        otherwise = _plan(omitted_fields.removed(running, omitted), abandoned, is_released=False).summary
        warnings += notices.fields_left_out(omitted, otherwise) if otherwise != then else ()
    return _joined([Plan(warnings=tuple(warnings)), plan])


def _released(state: InitialState, paused: Sequence[Ref], abandoned: threading.Event) -> Plan:
    is_released = bool(paused) or conditions.is_true(state.cluster.status.conditions, conditions.HELD)
    plan = _plan(_resumed(state.unpaused(paused)), abandoned, is_released=is_released)
    return _joined([Plan(warnings=tuple(notices.lifted(paused) if paused else ())), plan])


def _resumed(state: InitialState) -> InitialState:
    """Adds the operator's consent to new keys, where only that would lift the hold."""
    cluster = state.cluster
    held = conditions.find(cluster.status.conditions, conditions.HELD)
    if not (held and (offer := resume_tokens.offered(held.message)) and offer[0] == keys.AS_NEW):
        return state
    annotations = {**cluster.annotations, **custody.annotation(cluster, custody.Custody(custody.State.ANEW))}
    anew = with_fields(state.objects[state.ref], "metadata", annotations=annotations)
    return replace(state, objects=state.objects | {state.ref: anew})


def _plan(state: InitialState, abandoned: threading.Event, *, is_released: bool) -> Plan:
    """Of the clusters of a class that are twins, only the first is simulated."""
    rendered = renders.of(state)
    shape = twins.shape_of(state, rendered) if rendered and not is_released else None
    if rendered and shape and (twin := state.shared.get(shape.key)):
        return reasons.explained(twins.transferred(twin, state, shape), rendered)[0]
    trace = _trace(records.added(state, rendered) if rendered else state, abandoned)
    plan = _of_trace(state, trace, is_released=is_released)
    if not rendered:
        return plan
    explained, is_complete = reasons.explained(plan, rendered)
    if shape and is_complete and twins.is_transferable(twin := twins.Simulated(shape, plan)):
        state.shared[shape.key] = twin
    return reasons.with_template_fields(explained, state, trace.end)


def _of_trace(state: InitialState, trace: Trace, *, is_released: bool) -> Plan:
    changes = machine_changes.of_trace(state, trace)
    return Plan(
        summary=machine_changes.summary(changes),
        changes=tuple(changes),
        provider_decisions=tuple(provider_decisions.find(state, trace, is_released=is_released)),
        warnings=(
            *notices.held(state),
            *notices.of_run(state, trace, changes),
            *provider_decisions.deletions(state, trace),
        ),
    )


def _trace(state: InitialState, abandoned: threading.Event) -> Trace:
    """Simulates a sample of each large set, and then in full each set whose sample was not conclusive."""
    failures, in_full = Failures(state), set[Ref]()
    if ServerPool(state).is_limited:  # Then it matters how many Machines there are.
        return simulate(state, failures, abandoned)
    while True:
        smaller, samples = sampling.sample(state, in_full, failures.of_machines)
        trace = simulate(smaller, failures, abandoned)
        if not (unsure := {sample.parent for sample in samples if not sampling.extrapolate(trace, sample)}):
            return trace
        in_full |= unsure


def _as_it_ran(snapshot: Snapshot) -> Snapshot:
    """Removes the pause that clusterctl gives every Cluster that it saves."""
    if snapshot.writer != "clusterctl":
        return snapshot
    objects = [
        Saved.of(as_the_operator_had_it(saved, by_clusterctl=True), saved.place) if saved.ref.kind == CLUSTER else saved
        for saved in snapshot.objects
    ]
    return replace(snapshot, objects=objects)


def _joined(parts: Iterable[Plan]) -> Plan:
    plans = list(parts)
    changes: list[MachineChange] = [change for plan in plans for change in plan.changes]
    return Plan(
        summary=machine_changes.summary(changes),
        clusters=tuple(cluster for plan in plans for cluster in plan.clusters),
        objects=tuple(change for plan in plans for change in plan.objects),
        changes=tuple(changes),
        provider_decisions=tuple(decision for plan in plans for decision in plan.provider_decisions),
        turns=tuple(turn for plan in plans for turn in plan.turns),
        warnings=tuple(dict.fromkeys(warning for plan in plans for warning in plan.warnings)),
    )


async def _in_a_thread(work: Callable[[threading.Event], T]) -> T:
    abandoned = threading.Event()
    try:
        return await asyncio.to_thread(work, abandoned)
    finally:
        abandoned.set()
