"""A plan as text."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from capyard.api.conditions import listing
from capyard.cli.text import printable
from capyard.commands.plan.model import MachineChange, Notice, Plan, Reason
from capyard.messages import first_lines

_REASONS_SHOWN = 10


def render(plan: Plan) -> str:
    sections = [list(lines) for lines in (_objects(plan), *_clusters(plan), _decisions(plan), _warnings(plan.warnings))]
    return printable("\n\n".join("\n".join(lines) for lines in [*sections, [verdict(plan)]] if lines))


def _objects(plan: Plan) -> Iterator[str]:
    for change in plan.objects:
        yield f"{change.object} would be {change.action}"
        yield from _reasons(change.fields, "    ")


def _clusters(plan: Plan) -> Iterator[list[str]]:
    turns = {turn.cluster: f"  {turn}" for turn in plan.turns}
    for cluster, changes in groupby(plan.changes, lambda change: change.cluster):
        yield [f"Cluster {cluster}", *filter(None, [turns.pop(cluster, "")]), *_phases(changes)]
    yield from ([f"Cluster {cluster}", turn] for cluster, turn in turns.items())


def _phases(changes: Iterable[MachineChange]) -> Iterator[str]:
    for phase, together in groupby(changes, lambda change: change.phase):
        yield f"  Phase {phase}"
        for change in together:
            machines = f"{change.count} Machine{'s' * (change.count != 1)}{' in place' * (change.action == 'update')}"
            yield f"    {change.owner.kind} {change.owner.name}: {change.action} {machines}"
            yield from _reasons(change.reasons, "        ")
            yield from [f"        {listing('Machine', change.machines)}"] if change.machines else ()


def _decisions(plan: Plan) -> Iterator[str]:
    for decision in plan.provider_decisions:
        yield f"{decision.object}: what happens to its machines is the provider's decision, and is not counted"
        yield from _reasons(decision.reasons, "    ")


def _warnings(notices: Iterable[Notice]) -> Iterator[str]:
    for notice in notices:
        first, _, rest = notice.message.partition("\n")
        yield f"warning: {notice.object}: {first}" if notice.object else f"warning: {first}"
        yield from textwrap.indent(rest, "    ").splitlines()


def _reasons(reasons: Sequence[Reason], margin: str) -> Iterator[str]:
    for line in first_lines([reason.message for reason in reasons], _REASONS_SHOWN, "... and {} more"):
        yield margin + line


def verdict(plan: Plan) -> str:
    if plan.changes:
        return f"Machines: {plan.summary}."
    if plan.provider_decisions:
        return "No other Machine would change."
    return "No changes." if plan.is_empty else "No Machine would change."
