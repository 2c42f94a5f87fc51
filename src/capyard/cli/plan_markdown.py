"""A plan as a comment for a pull request. Whatever comes from a manifest is in a code span, so it stays text."""

import re
from collections.abc import Iterator, Sequence

from capyard.cli.plan_text import verdict
from capyard.cli.text import counted, printable
from capyard.commands.plan.model import ClusterPlan, Notice, Plan
from capyard.messages import first_lines

# With these, the longest comment is within GitHub's limit of 65,536 characters.
_CLUSTERS_SHOWN, _ITEMS_SHOWN, _REASONS_SHOWN, _LONGEST_TEXT = 50, 20, 2, 240


def render(plan: Plan) -> str:
    if plan.refused:
        return f"**capyard plan: the manifests would be refused.**\n\n{_list(list(map(_code, plan.refused)))}"
    sections = [f"**capyard plan: {verdict(plan)}**", "\n".join(_table(plan))]
    if deleted := [_code(change.object) for change in plan.objects if change.action == "deleted"]:
        sections.append(_folded(f"{counted(len(deleted), 'object')} would be pruned", _list(deleted)))
    if plan.warnings:
        sections += [f"**{counted(len(plan.warnings), 'warning')}**", _list(list(map(_warning, plan.warnings)))]
    return "\n\n".join(filter(None, sections))


def _table(plan: Plan) -> Iterator[str]:
    """A line for each cluster, the most disrupted first."""
    clusters = sorted(plan.clusters, key=lambda each: (each.action != "deleted", -each.summary.disruption))
    turns = {turn.cluster: _code(turn.message) for turn in plan.turns}
    if clusters:
        yield "| Cluster | Create | Replace | Delete | Update | Why |" + " When |" * bool(turns)
        yield "| --- | --: | --: | --: | --: | --- |" + " --- |" * bool(turns)
    for cluster in clusters[:_CLUSTERS_SHOWN]:
        counts = cluster.summary
        cells = (_code(cluster.cluster), counts.create, counts.replace, counts.delete, counts.update, _why(cluster))
        when = [turns.get(cluster.cluster, "At once")] if turns else []
        yield f"| {' | '.join(map(_cell, [*cells, *when]))} |"
    if rest := len(clusters[_CLUSTERS_SHOWN:]):
        yield f"\nAnd {counted(rest, 'more cluster')}."


def _cell(value: object) -> str:
    """A table is split at each bar that is not escaped, even within a code span."""
    return str(value).replace("\\|", "\\ |").replace("|", "\\|")


def _why(cluster: ClusterPlan) -> str:
    if cluster.action != "changed":
        return "**The cluster is deleted**" if cluster.action == "deleted" else "The cluster is new"
    return ", ".join(first_lines(list(map(_code, cluster.reasons)), _REASONS_SHOWN))


def _warning(notice: Notice) -> str:
    return f"{notice.code}: {_code(f'{notice.object}: {notice.message}' if notice.object else notice.message)}"


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in first_lines(items, _ITEMS_SHOWN))


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _code(value: object) -> str:
    """A code span on one line. Its fence is longer than any run of backticks within."""
    text = " ".join(printable(str(value)).split())
    text = re.sub("`{4,}", "```", text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
