"""`capyard doctor`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli.flags import Output, Yes
from capyard.cli.scope import EVERYTHING, LIVE, Source, Which, snapshot_of
from capyard.cli.target import DEFAULT_TARGET, Target, announce
from capyard.cli.text import confirmed, is_interactive, print_data, printable, say, warn, warner
from capyard.errors import BadInput
from capyard.files import local_path
from capyard.kube.objects import Json, Key

if TYPE_CHECKING:
    from capyard.doctor.audit import Audit

FINDINGS = 3


async def doctor(
    *,
    which: Which = EVERYTHING,
    source: Source = LIVE,
    fix: bool = False,
    yes: Yes = False,
    html: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    output: Output = None,
    target: Target = DEFAULT_TARGET,
) -> int:
    """Find what could cost a cluster its machines or its keys, on a server or in a backup. Exits with 3 on findings.

    It also names each cluster that is not Available, degraded, unreachable, held or paused. That is no finding.

    Parameters
    ----------
    fix
        Show the repairs, ask, and make them. Only owner references, finalizers and the cluster label are changed.
    yes
        With --fix, do not ask.
    html
        Also write one self-contained page that draws each cluster's ownership graph.
    """
    from capyard.cli import doctor_page, doctor_text

    page = local_path(html) if html else None
    _check(source, fix, yes, page)
    audit = await _examine(which, source, target)
    repairs = await _fix(audit, target, yes=yes) if fix else []
    if repairs:
        audit = await _examine(which, source, target)
    if page:
        page.write_text(doctor_page.render(audit), "utf-8", "replace")
        say(printable(f"Wrote {page}"))
    if output:
        print_data(doctor_text.as_data(audit, repairs), output)
    else:
        print(printable(doctor_text.as_text(audit)))
    return FINDINGS if audit.findings else 0


def _check(source: Source, fix: bool, yes: bool, page: Path | None) -> None:
    if fix and source.location is not None:
        raise BadInput("--fix repairs a server, and never changes a backup. Leave out either --fix or --from.")
    if yes and not fix:
        raise BadInput("--yes goes with --fix.")
    if page and (page.is_dir() or not page.parent.is_dir()):
        raise BadInput(f"--html: {page} is not a file in a folder that exists.")
    if page and source.location and page.resolve() == local_path(source.location).resolve():
        raise BadInput(f"--html: {page} is the backup itself.")


async def _examine(which: Which, source: Source, target: Target) -> "Audit":
    from capyard.doctor import audit
    from capyard.kube.client import Client
    from capyard.query import lookup

    if source.location is not None:
        scope = which.scope()
        snapshot = await snapshot_of(source, EVERYTHING, target, lean=True)
        return audit.of_backup(snapshot, scope, source.location)
    config = target.resolve()
    scope, entire_namespace = which.scope(config.namespace), replace(which, cluster=None)
    async with Client(config, on_warning=warner()) as client:
        try:
            return await audit.of_server(client, lambda: snapshot_of(source, entire_namespace, target), scope)
        except lookup.NoSuchCluster:  # Only the scope's namespace was read, and the server can suggest more.
            raise await lookup.no_such_cluster(client, Key(*scope)) from None


async def _fix(audit: "Audit", target: Target, *, yes: bool) -> list[Json]:
    from capyard.cli.text import counted
    from capyard.doctor import fixes
    from capyard.kube.client import Client

    config = target.resolve()
    announce(config)
    if not (patches := fixes.plan(audit)):
        say("Nothing to repair.")
        return []
    for patch in patches:
        say(printable("\n  ".join((str(patch.seen), *patch.changes()))))
    if not (yes or confirmed(f"Repair {counted(len(patches), 'object')}?", unattended=False)):
        say("Nothing was changed." + ("" if is_interactive() else " With no terminal to ask on, pass --yes."))
        return []
    async with Client(config, on_warning=warner()) as client:
        refusals = await fixes.write(client, patches)
    results = list(zip(patches, refusals, strict=True))
    for patch, refusal in results:
        if refusal:
            warn(f"{patch.seen} was not repaired: {refusal}")
    say(f"Repaired {refusals.count(None)} of {counted(len(patches), 'object')}.")
    return [
        {"object": str(patch.seen), "changes": list(patch.changes()), "done": not refusal, "refusal": refusal}
        for patch, refusal in results
    ]
