"""`capyard plan`."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, cast

from cyclopts import Parameter, validators

from capyard.cli.flags import Selector, labels_of
from capyard.cli.inputs import NO_INPUT, Input
from capyard.cli.scope import EVERYTHING, LIVE, Source, Which, snapshot_of
from capyard.cli.target import DEFAULT_TARGET, Target, unusable_providers
from capyard.cli.text import counted, print_data, say
from capyard.errors import BadInput, Failure

if TYPE_CHECKING:
    from capyard.commands.plan.model import Plan
    from capyard.manifests.reading import Manifest

CHANGES = 3

Format = Literal["json", "yaml", "markdown"]
Base = Annotated[list[str] | None, Parameter(metavar="PATH", allow_leading_hyphen=True)]


async def plan(
    *,
    given: Input = NO_INPUT,
    base: Base = None,
    source: Source = LIVE,
    which: Which = EVERYTHING,
    selector: Selector = None,
    output: Annotated[Format | None, Parameter(alias="-o")] = None,
    exit_code: bool = False,
    strict: bool = False,
    max_disruption: Annotated[int | None, Parameter(metavar="N", validator=validators.Number(gte=0))] = None,
    print_role: bool = False,
    target: Target = DEFAULT_TARGET,
) -> int:
    """Show what a change would do to Machines, and why. Nothing is written.

    With no file, show what the controllers would do now, were nothing paused or held.

    Parameters
    ----------
    base
        The manifests before the change: a file, a folder or a kustomization. The plan is then for a sync by Flux or
        Argo CD, which removes the objects and fields that have left them. May be repeated.
    output
        Print for scripts, or as a comment for a pull request.
    exit_code
        Exit with 3 if anything would change.
    strict
        Fail if the plan has a warning.
    max_disruption
        Fail if more Machines than this would be replaced or deleted.
    print_role
        Only print a role and an account for `plan`, which can write nothing and read no Secret.
    """
    if print_role:
        _print_role(which.namespace or "default")
        return 0
    from capyard.commands.plan.model import Plan
    from capyard.manifests.reading import Rejected

    if [source.location, *{*given.filename}, *{*(base or ())}].count("-") > 1:
        raise BadInput("Only one of -f, --base and --from can be standard input.")
    if base and not given:
        raise BadInput("--base needs the new manifests too. Name them with -f or -k.")
    if given and (which.scope().cluster or which.all_namespaces or selector):
        raise BadInput("With -f, the files say which clusters the plan is about. Leave out --cluster, -A and -l.")
    try:
        found = await (
            _of_files(given, base, source, which, target) if given else _of_state(source, which, selector, target)
        )
    except Rejected as rejected:
        if output:
            _print(Plan(refused=tuple(map(str, rejected.problems))), output)
        raise
    _print(found, output)
    if max_disruption is not None and (disruption := found.summary.disruption) > max_disruption:
        machines = counted(disruption, "Machine")
        raise Failure(f"The plan replaces or deletes {machines}, and --max-disruption is {max_disruption}.")
    if strict and found.warnings:
        raise Failure(f"The plan has {counted(len(found.warnings), 'warning')}, and --strict allows none.")
    return CHANGES if exit_code and not found.is_empty else 0


def _print(found: "Plan", output: Format | None) -> None:
    from capyard.cli import plan_markdown, plan_text

    if output == "json" or output == "yaml":
        print_data(found, output)
    else:
        print((plan_markdown if output else plan_text).render(found), flush=True)


def _print_role(namespace: str) -> None:
    from capyard.commands.plan import role
    from capyard.kube import yaml

    sys.stdout.write(yaml.dump_all(role.manifests(namespace)))


async def _of_state(source: Source, which: Which, selector: str | None, target: Target) -> "Plan":
    from capyard.commands.plan import extensions, preview
    from capyard.kube.client import Client

    wanted = labels_of(selector)
    snapshot = await snapshot_of(source, which, target, needs_keys=False)
    if source.location is not None:
        return await preview.of_state(snapshot, wanted)
    async with Client(target.resolve()) as client:
        return await preview.of_state(snapshot, wanted, extensions.beside(client))


async def _of_files(given: Input, base: list[str] | None, source: Source, which: Which, target: Target) -> "Plan":
    from capyard.commands.plan import preview, proposal
    from capyard.commands.plan.read_only import ReadOnlyClient
    from capyard.kube.client import Client

    new, old = given.read(may_be_empty=bool(base)), _read_base(base, given.recursive) if base else None
    if source.location is not None:
        backup = await snapshot_of(source, EVERYTHING, target)
        return await preview.of_apply_to_backup(backup, new, which.namespace, old)
    config, warnings = target.resolve(), list[str]()
    async with Client(config, on_warning=warnings.append) as client:
        reader = ReadOnlyClient(client, old, warnings.append)
        found = await proposal.of_manifests(cast(Client, reader), new, old, which.namespace, unusable_providers(config))
        if reader.has_stood_in:
            say("note: this user may not make dry runs, so providers' webhooks and CEL rules have not seen the input")
        notices = [*found.warnings, *proposal.admission_notices(warnings), *reader.notices]
        return await preview.of_proposal(client, replace(found, warnings=notices))


def _read_base(paths: list[str], recursive: bool) -> list["Manifest"]:
    from capyard.manifests.kustomize import is_kustomization

    built = [path for path in paths if is_kustomization(path)]
    plain = [path for path in paths if path not in built]
    return Input(filename=plain, kustomize=built, recursive=recursive).read(may_be_empty=True)
