"""`capyard upgrade cluster`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli import steering
from capyard.cli.flags import Timeout, labels_of
from capyard.cli.inputs import NO_INPUT, Input
from capyard.cli.steering import ANYWHERE, Among, Course
from capyard.cli.target import DEFAULT_TARGET, Target
from capyard.cli.text import print_data, say, warn
from capyard.errors import BadInput

if TYPE_CHECKING:
    from capyard.api.upgrade import Move
    from capyard.steering.selection import Finder, Subject
    from capyard.steering.upgrade.route import Goal


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _LongCourse(Course):
    """Several rollouts of real hosts take hours."""

    timeout: Timeout = 6 * 3600.0


_LONG_COURSE = _LongCourse()


async def cluster(
    *name: str,
    to: Annotated[str | None, Parameter(metavar="VERSION")] = None,
    via: Annotated[Sequence[str], Parameter(metavar="VERSION", show_default=False)] = (),
    force: bool = False,
    cancel: bool = False,
    given: Input = NO_INPUT,
    among: Among = ANYWHERE,
    course: _LongCourse = _LONG_COURSE,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Upgrade Kubernetes: the control plane through each minor version, and the workers as seldom as skew allows.

    The steps are recorded in the Cluster, so the upgrade outlives this command. On upstream's management clusters the
    command takes the steps itself, and a second run goes on. With `-f`, it only edits the files, for one step.

    Parameters
    ----------
    name
        The Cluster's name. Or select several with -l or --all.
    to
        The version to reach.
    via
        The version to use for a minor version in between, instead of its `.0`. May be repeated.
    force
        Go ahead although the cluster is not healthy, or a template names the old version.
    cancel
        Take no further step of the upgrade that is under way.
    """
    from capyard.steering.upgrade import beginning
    from capyard.steering.upgrade.route import Goal

    if bool(to) == cancel or (cancel and given):
        raise BadInput("Pass either --to VERSION, or --cancel without -f.")
    goal = Goal.of(to, via) if to else None
    if goal and given:
        _edit_files(name, goal, given, among, course)
        return
    async with steering.selected(("cluster", *name), among, target) as (finder, subjects):
        if goal:
            await _upgrade(finder, subjects, goal, course, force)
        else:
            await steering.carry_out(finder.client, list(map(beginning.cancelled, subjects)), course)


async def _upgrade(finder: "Finder", subjects: Sequence["Subject"], goal: "Goal", course: Course, force: bool) -> None:
    from capyard.cli.progress import progress
    from capyard.commands.steering import follow_upgrades
    from capyard.query.catalog import each
    from capyard.steering import edits
    from capyard.steering.upgrade import beginning

    client = finder.client
    found = await each(subjects, lambda subject: beginning.prepare(finder, subject, goal, force=force))
    for one in found:
        _show_steps(str(one.subject), one.steps)
    plan = await steering.agreed_plan(client, found, course, "Upgrade", always=True)
    if not course.dry_run:
        await edits.write(client, found, lambda intent: steering.announce_result(intent, course))
        drives = {x.part.obj.key: not await beginning.has_controller(finder, x.part.obj) for x in subjects}
        if any(drives[one.subject.part.obj.key] and one.is_recorded for one in found):
            say("No capyard controller runs here, so this command takes the steps. If it ends early, run it again.")
        with progress() as report:
            followed = {key: is_driven for key, is_driven in drives.items() if is_driven or course.wait}
            await follow_upgrades(client, followed, report, course.timeout)
        if course.wait:
            await steering.wait_for(client, subjects, course.timeout)
            for one in (x for x in found if x.result != f"is at {goal.to} already"):
                one.result = f"is at {goal.to}"
                steering.announce_result(one, course)
    steering.print_results([steering.result_of(one) | {"steps": one.steps} for one in found], plan, course)


def _show_steps(subject: str, steps: Sequence[Sequence["Move"]]) -> None:
    if steps:
        say(f"{subject}:")
    for number, step in enumerate(steps, 1):
        for position, move in enumerate(step):
            margin, template = (
                "   " if position else f"{number:2}.",
                f", with the template {move.template}" * bool(move.template),
            )
            say(f" {margin} {move}: {move.old} -> {move.new}{template}")


def _edit_files(names: Sequence[str], goal: "Goal", given: Input, among: Among, course: Course) -> None:
    from capyard.steering.upgrade.files import Files

    if given.kustomize:
        raise BadInput("A kustomization's output cannot be edited. Name the files that hold the versions with -f.")
    if course.wait:
        raise BadInput("With -f, nothing is applied, so there is nothing to --wait for.")
    if not (names or among.selector or among.everything):
        raise BadInput("Name which cluster you mean, or select some with -l, or all with --all.")
    files = Files(given.filename, recursive=given.recursive)
    found = [
        files.upgrade(each, goal) for each in files.clusters(names, among.namespace or "", labels_of(among.selector))
    ]
    piped = files.save(dry_run=course.dry_run)
    for one in found:
        _show_steps(f"Cluster {one.cluster}", [one.edited])
        for warning in one.warnings:
            warn(warning)
        if one.left:
            say("More steps are left. Apply this one, wait until it has rolled out, and run the same command again.")
        elif not one.edited:
            say(f"Cluster {one.cluster} is at {goal.to} already.")
    if piped is not None:
        sys.stdout.buffer.write(piped)
    elif course.output:
        print_data({"dryRun": course.dry_run, "results": found, "files": files.changed}, course.output)
    else:
        for name in files.changed:
            print(f"{name} {'would be edited' if course.dry_run else 'edited'}")
