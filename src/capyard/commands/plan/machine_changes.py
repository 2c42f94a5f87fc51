"""Sums up what happened to each Machine as a plan shows it: counts by parent, in phases, with their reasons."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from capyard.commands.plan import fields
from capyard.commands.plan.hosts import BOOT_SECONDS
from capyard.commands.plan.initial_state import InitialState, name_of
from capyard.commands.plan.model import Action, MachineChange, Reason, Summary
from capyard.commands.plan.simulation import MachineEvent, Trace
from capyard.engine.causes import REPLICAS
from capyard.engine.steps import Step
from capyard.kube.objects import Key, dig
from capyard.ownership.links import MACHINE, Ref

_ORDER: tuple[Action, ...] = ("delete", "replace", "create", "update")


class _Entry(NamedTuple):
    at: float
    parent: Ref
    action: Action
    amount: int
    machines: Sequence[Key]
    reasons: Iterable[Reason]


def of_trace(state: InitialState, trace: Trace) -> list[MachineChange]:
    """The changes in order. A new phase begins where the simulation had to wait for a host."""
    found, phase, last = [], 0, float("-inf")
    for entry in sorted(_entries(state, trace), key=lambda each: each.at):
        phase, last = phase + (entry.at - last > BOOT_SECONDS / 2), entry.at
        found.append(
            MachineChange(
                cluster=str(state.key),
                phase=phase,
                owner=name_of(entry.parent),
                action=entry.action,
                count=entry.amount,
                machines=tuple(sorted(key.name for key in entry.machines)),
                reasons=tuple({each.message: each for each in entry.reasons}.values()),
            )
        )
    return sorted(found, key=lambda each: (each.phase, each.owner, _ORDER.index(each.action)))


def summary(found: Sequence[MachineChange]) -> Summary:
    return Summary(**{action: sum(each.count for each in found if each.action == action) for action in _ORDER})


def deletion_reason(deletion: Step) -> str:
    """The words that follow `delete Machine NAME` in a deletion step's reason."""
    return deletion.why.split(" ", 3)[-1].replace("which is", "it is")


def _entries(state: InitialState, trace: Trace) -> Iterator[_Entry]:
    outcomes = trace.outcomes
    created = _by_parent(trace.created)
    deleted = _by_parent({key: outcome.deleted for key, outcome in outcomes.items() if outcome.deleted})
    updated = _by_parent(
        {key: outcome.updated for key, outcome in outcomes.items() if outcome.updated and not outcome.deleted}
    )
    for parent in dict.fromkeys((*deleted, *created)):
        yield from _creations_and_deletions(state, trace, parent, created[parent], deleted[parent])
    for (parent, version), steps in trace.upgraded_again.items():
        began = trace.rounds[parent][version]
        at = min((each for each in trace.rounds[parent].values() if each > began), default=began)
        yield _Entry(at, parent, "replace", len(steps), (), map(fields.of_cause, steps[0].causes))
    for parent, times in updated.items():
        reasons = (reason for key in times for reason in outcomes[key].updates)
        yield _Entry(min(times.values()), parent, "update", len(times), list(times), reasons)


def _creations_and_deletions(
    state: InitialState, trace: Trace, parent: Ref, created: dict[Key, float], deleted: dict[Key, float]
) -> Iterator[_Entry]:
    """The changes under one parent, where a deletion and a creation together count as a replacement."""

    def is_surplus(key: Key) -> bool:
        return (step := trace.outcomes[key].deletion) is not None and REPLICAS in step.causes

    def reasons(machines: Iterable[Key]) -> Iterator[Reason]:
        for key in machines:
            if pruned := next((ref for ref in (state.ref, parent) if ref in state.pruned), None):
                yield Reason(message=f"{pruned.kind.kind} {pruned.key.name} is pruned")
            elif (step := trace.outcomes[key].deletion) is None:
                yield Reason(message="its deletion has been asked for")
            elif is_surplus(key):
                yield resized
            elif not step.causes:
                yield Reason(message=deletion_reason(step))
            else:
                yield from map(fields.of_cause, step.causes)

    growth = len(created) - len(deleted)
    resized = _resized(state, trace, parent, growth)
    gone = sorted(deleted, key=lambda key: not is_surplus(key))
    lost, replaced = gone[: max(0, -growth)], gone[max(0, -growth) :]
    if lost:
        is_resized = resized.field and _replicas(trace, parent) == trace.sizes[parent]
        why = [resized] if is_resized else reasons(lost)
        yield _Entry(min(deleted[key] for key in lost), parent, "delete", len(lost), lost, why)
    if replaced:
        first = min(*created.values(), *trace.rounds[parent].values(), *(deleted[key] for key in replaced))
        yield _Entry(first, parent, "replace", len(replaced), replaced, reasons(replaced))
    if growth > 0:
        yield _Entry(min(created.values()), parent, "create", growth, (), [resized])


def _resized(state: InitialState, trace: Trace, parent: Ref, growth: int) -> Reason:
    if parent.kind == MACHINE:
        return Reason(message="it is in the input")
    asked, size = _replicas(trace, parent), trace.sizes[parent]
    if asked is None or (growth > 0 and size > asked):
        return Reason(message="a successor comes first, and the rollout does not end")
    if (old := dig(state.before(parent), "spec", "replicas")) != asked:
        return fields.reason(REPLICAS.field, old, asked)
    had = size - growth
    return Reason(field=REPLICAS.field, old=had, new=asked, message=f"{REPLICAS.field} is {asked}, and it has {had}")


def _replicas(trace: Trace, parent: Ref) -> int | None:
    """What it asks for in the end, since a topology sets that only as the simulation runs."""
    return dig(trace.end.get(parent), "spec", "replicas")  # type: ignore[no-any-return]


def _by_parent(events: dict[Key, MachineEvent]) -> defaultdict[Ref, dict[Key, float]]:
    found: defaultdict[Ref, dict[Key, float]] = defaultdict(dict)
    for key, event in events.items():
        found[event.parent][key] = event.at
    return found
