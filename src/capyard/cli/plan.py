"""`capyard plan`."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from capyard.cli.flags import Output
from capyard.cli.inputs import NO_INPUT, Input
from capyard.cli.scope import EVERYTHING, LIVE, Source, Which, snapshot_of
from capyard.cli.target import DEFAULT_TARGET, Target, unusable_providers
from capyard.cli.text import counted, print_data
from capyard.errors import BadInput, Failure

if TYPE_CHECKING:
    from capyard.commands.plan.model import Plan

CHANGES = 3


async def plan(
    *,
    given: Input = NO_INPUT,
    source: Source = LIVE,
    which: Which = EVERYTHING,
    output: Output = None,
    exit_code: bool = False,
    max_disruption: Annotated[int | None, Parameter(metavar="N", validator=validators.Number(gte=0))] = None,
    target: Target = DEFAULT_TARGET,
) -> int:
    """Show what a change would do to Machines, and why. Nothing is written.

    With no file, show what the controllers would do now, were nothing paused or held.

    Parameters
    ----------
    exit_code
        Exit with 3 if anything would change.
    max_disruption
        Fail if more Machines than this would be replaced or deleted.
    """
    from capyard.cli.plan_text import render
    from capyard.commands.plan import preview
    from capyard.commands.plan.model import Plan
    from capyard.manifests.reading import Rejected

    if source.location == "-" and "-" in given.filename:
        raise BadInput("Only one of -f and --from can be standard input.")
    try:
        if given:
            found = await _of_files(given, source, which, target)
        else:
            found = await preview.of_state(await snapshot_of(source, which, target))
    except Rejected as rejected:
        if output:
            print_data(Plan(refused=tuple(map(str, rejected.problems))), output)
        raise
    if output:
        print_data(found, output)
    else:
        print(render(found), flush=True)
    if max_disruption is not None and (disruption := found.summary.disruption) > max_disruption:
        machines = counted(disruption, "Machine")
        raise Failure(f"The plan replaces or deletes {machines}, and --max-disruption is {max_disruption}.")
    return CHANGES if exit_code and not found.is_empty else 0


async def _of_files(given: Input, source: Source, which: Which, target: Target) -> "Plan":
    from capyard.commands import apply
    from capyard.commands.plan import preview
    from capyard.kube.client import Client

    if which.scope().cluster or which.all_namespaces:
        raise BadInput("With -f, the files say which clusters the plan is about. Leave out --cluster and -A.")
    read = given.read()
    if source.location is not None:
        return await preview.of_apply_to_backup(await snapshot_of(source, EVERYTHING, target), read, which.namespace)
    config, warnings = target.resolve(), list[str]()
    async with Client(config, on_warning=warnings.append) as client:
        checked = await apply.check(client, read, which.namespace, unusable_providers(config))
        return await preview.of_apply(client, checked, [*map(str, checked.warnings), *warnings])
