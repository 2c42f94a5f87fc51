"""`capyard doctor`."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli.scope import EVERYTHING, LIVE, Source, Which, snapshot_of
from capyard.cli.target import DEFAULT_TARGET, Output, Target, announce, say
from capyard.cli.text import confirmed, is_interactive, print_data, printable, warner
from capyard.errors import BadInput
from capyard.kube.objects import Json

if TYPE_CHECKING:
    from capyard.operations.doctor.audit import Audit
    from capyard.operations.doctor.findings import Finding

FINDINGS = 3


async def doctor(
    *,
    which: Which = EVERYTHING,
    source: Source = LIVE,
    fix: bool = False,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    html: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    output: Output = None,
    target: Target = DEFAULT_TARGET,
) -> int:
    """Find what could cost a cluster its machines or its keys, on a server or in a backup. Exits with 3 on findings.

    Parameters
    ----------
    fix
        Show the repairs, ask, and make them. Only owner references, finalizers and the cluster label are changed.
    yes
        With --fix, do not ask.
    html
        Also write one self-contained page that draws each cluster's ownership graph.
    """
    page = html.expanduser() if html else None
    _check(source, fix, yes, page)
    audit = await _examine(which, source, target)
    repairs = await _mend(audit, target, yes=yes) if fix else []
    if repairs:
        audit = await _examine(which, source, target)
    if page:
        from capyard.cli.doctor_page import render

        page.write_text(render(audit), "utf-8")
        say(printable(f"Wrote {page}"))
    if output:
        print_data(_as_data(audit, repairs), output)
    else:
        print(printable(_as_text(audit)))
    return FINDINGS if audit.findings else 0


def _check(source: Source, fix: bool, yes: bool, page: Path | None) -> None:
    if fix and source.location is not None:
        raise BadInput("--fix repairs a server, and never changes a backup. Leave out either --fix or --from.")
    if yes and not fix:
        raise BadInput("--yes goes with --fix.")
    if page and (page.is_dir() or not page.parent.is_dir()):
        raise BadInput(f"--html: {page} is not a file in a folder that exists.")
    if page and source.location and page.resolve() == Path(source.location).expanduser().resolve():
        raise BadInput(f"--html: {page} is the backup itself.")


async def _examine(which: Which, source: Source, target: Target) -> "Audit":
    from capyard.operations.doctor import audit

    neighbourhood = replace(which, cluster=None)
    if source.location is not None:
        scope = which.scope()
        return audit.of_backup(await snapshot_of(source, neighbourhood, target, lean=True), scope, source.location)
    scope = which.scope(target.resolve().namespace)
    return await audit.of_server(lambda: snapshot_of(source, neighbourhood, target), scope)


async def _mend(audit: "Audit", target: Target, *, yes: bool) -> list[Json]:
    from capyard.kube.client import Client
    from capyard.operations.doctor import mending

    config = target.resolve()
    announce(config)
    if not (patches := mending.plan(audit)):
        say("Nothing to repair.")
        return []
    for patch in patches:
        say(printable("\n  ".join((str(patch.seen), *patch.changes()))))
    if not (yes or confirmed(f"Repair {counted(len(patches), 'object')}?", unattended=False)):
        say("Nothing was changed." + ("" if is_interactive() else " With no terminal to ask on, pass --yes."))
        return []
    async with Client(config, on_warning=warner()) as client:
        refusals = await mending.write(client, patches)
    results = list(zip(patches, refusals, strict=True))
    for patch, refusal in results:
        if refusal:
            say(printable(f"warning: {patch.seen} was not repaired: {refusal}"))
    say(f"Repaired {refusals.count('')} of {counted(len(patches), 'object')}.")
    return [
        {"object": str(patch.seen), "changes": list(patch.changes()), "done": not refusal, "refusal": refusal or None}
        for patch, refusal in results
    ]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def summary(audit: "Audit") -> str:
    from capyard.operations.doctor.findings import Severity

    severities = [finding.code.severity for finding in audit.findings]
    found = " and ".join(counted(severities.count(each), each) for each in Severity if each in severities)
    examined = f"{counted(len(audit.clusters), 'cluster')} ({counted(len(audit.chosen), 'object')})"
    return f"{found or 'No findings'} in {examined}."


def grouped(findings: "list[Finding]") -> "list[list[Finding]]":
    """Those with the same code and cure, which are then said once."""
    groups: list[list[Finding]] = []
    for _, alike in groupby(findings, lambda finding: finding.code):
        by_cure = sorted(alike, key=lambda finding: finding.cure)
        groups += [list(group) for _, group in groupby(by_cure, lambda finding: finding.cure)]
    return groups


def _as_text(audit: "Audit") -> str:
    lines = []
    for group in grouped(audit.findings):
        code = group[0].code
        lines += [f"{code.severity} {code.text}", *(f"  {each.subject}: {each.message}" for each in group)]
        lines += [f"  Consequence: {code.consequence}", f"  Cure: {group[0].cure}", ""]
    lines += [f"Not checked: {note}" for note in audit.unchecked]
    is_elsewhere = not audit.clusters and audit.records.live
    return "\n".join((*lines, summary(audit) + " For other namespaces, pass -n or -A." * is_elsewhere))


def _as_data(audit: "Audit", repairs: list[Json]) -> Json:
    findings = [
        {
            "code": finding.code.text,
            "severity": finding.code.severity,
            "object": str(finding.subject),
            "apiGroup": finding.subject.kind.group,
            "kind": finding.subject.kind.kind,
            "namespace": finding.subject.key.namespace,
            "name": finding.subject.key.name,
            "cluster": str(cluster) if (cluster := audit.cluster_of(finding)) else None,
            "message": finding.message,
            "consequence": finding.code.consequence,
            "cure": finding.cure,
            "fixable": finding.repair is not None,
        }
        for finding in audit.findings
    ]
    counts = {"clusters": len(audit.clusters), "objects": len(audit.chosen)}
    return counts | {"findings": findings, "unchecked": audit.unchecked, "repairs": repairs}
