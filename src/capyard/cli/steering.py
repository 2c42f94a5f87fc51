"""The flags and the course that `scale`, `rollout` and `upgrade cluster` share."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli.flags import DEFAULT_TIMEOUT, AllNamespaces, Namespace, Output, Selector, Timeout, Yes, labels_of
from capyard.cli.target import Target, announce
from capyard.cli.text import print_data, warn, warner
from capyard.errors import BadInput, Failure

if TYPE_CHECKING:
    from capyard.commands.plan.model import Plan
    from capyard.kube.client import Client
    from capyard.kube.objects import Json
    from capyard.steering.edits import Intent
    from capyard.steering.selection import Finder, Subject

Objects = Annotated[
    str,
    Parameter(
        name="KIND/NAME",
        help="A cluster, machinedeployment (md), machinepool (mp) or control plane (such as kcp). "
        "`KIND NAME` works too, and `KIND` with -l or --all.",
    ),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Among:
    """The flags -n, -A, -l and --all."""

    namespace: Namespace = None
    all_namespaces: AllNamespaces = False
    selector: Selector = None
    everything: Annotated[bool, Parameter(name="--all")] = False
    """Every object of the kind."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Course:
    """The flags of a command that can replace or delete Machines."""

    yes: Yes = False
    """Do not ask first. Without a terminal, nothing is asked anyway."""
    dry_run: bool = False
    """Only show the plan."""
    wait: bool = False
    """Stay until all Machines are available and up to date."""
    timeout: Timeout = DEFAULT_TIMEOUT
    output: Output = None


ANYWHERE, DEFAULT_COURSE = Among(), Course()


@asynccontextmanager
async def selected(
    words: Sequence[str], among: Among, target: Target, *, writes: bool = True
) -> AsyncIterator[tuple["Finder", list["Subject"]]]:
    """Connects, and finds the objects that the command names."""
    from capyard.kube.client import Client
    from capyard.steering.selection import Finder, Selection

    if among.all_namespaces and among.namespace:
        raise BadInput("Pass either -n or -A, not both.")
    if "" in (among.namespace, among.selector):  # An unset shell variable must not widen the scope.
        raise BadInput("-n and -l cannot be empty.")
    labels_of(among.selector)
    config = target.resolve()
    selection = Selection(
        words, "" if among.all_namespaces else among.namespace or config.namespace, among.selector or ""
    )
    if writes and selection.is_everything and not among.everything:
        raise BadInput(f"Name which {words[0]} you mean, or select some with -l, or all with --all.")
    if writes:
        announce(config)
    async with Client(config, on_warning=warner()) as client:
        finder = Finder(client)
        yield finder, await finder.subjects(selection)


async def carry_out(
    client: "Client", intents: Sequence["Intent"], course: Course, action: str = "", *, is_scaling: bool = False
) -> None:
    """Asks, writes, waits and reports. `action` begins the question, and is empty if no Machine can be lost."""
    from capyard.steering import edits

    plan = await agreed_plan(client, intents, course, action)
    if not course.dry_run:
        await edits.write(client, intents, lambda intent: announce_result(intent, course))
        if course.wait:
            await wait_for(client, [intent.subject for intent in intents], course.timeout, is_scaling=is_scaling)
    print_results([result_of(intent) for intent in intents], plan, course)


async def agreed_plan(
    client: "Client", intents: Sequence["Intent"], course: Course, action: str, *, always: bool = False
) -> "Plan | None":
    """Has the server judge every edit before any is written. Raises Failure if the user says no."""
    from capyard.commands.plan import gitops
    from capyard.steering import edits

    tried = await edits.try_out(client, intents)
    for warning in dict.fromkeys(warning for intent in intents for warning in intent.warnings):
        warn(warning)
    for tool in dict.fromkeys(filter(None, (gitops.tool_of(each.new) for each in tried))):
        warn(f"{tool} manages these objects, and will put back any field that Git states. Make such a change in Git")
    if not tried or not (course.dry_run or always or (action and not course.yes)):
        return None
    from capyard.cli import consent
    from capyard.commands import steering

    plan = await consent.shown_plan(client, steering.changes(tried))
    if not (course.dry_run or course.yes or consent.is_given(plan, action)):
        raise Failure("Nothing was changed.")
    return plan


async def wait_for(
    client: "Client", subjects: Sequence["Subject"], timeout: float, *, is_scaling: bool = False
) -> None:
    from capyard.cli.progress import progress
    from capyard.commands import steering

    with progress() as report:
        await steering.wait(client, subjects, report, timeout, is_scaling=is_scaling)


def announce_result(intent: "Intent", course: Course) -> None:
    # Output that nobody reads, as after `| head`, must not leave a fleet half changed.
    with suppress(OSError):
        if not course.output:
            print(f"{intent.subject} {intent.result}", flush=True)


def result_of(intent: "Intent") -> "Json":
    obj = intent.subject.part.obj
    name = {"kind": obj.kind, "namespace": obj.namespace, "name": obj.name}
    return {"object": name, "changed": bool(intent.edits), "result": intent.result, "warnings": intent.warnings}


def print_results(results: Sequence["Json"], plan: "Plan | None", course: Course) -> None:
    if course.output:
        print_data({"dryRun": course.dry_run, "results": results, "plan": plan}, course.output)
    elif course.dry_run:
        print("Nothing was changed, as this is a dry run.")
