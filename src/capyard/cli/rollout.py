"""`capyard rollout`."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from capyard.cli.flags import DEFAULT_TIMEOUT, Output, Timeout
from capyard.cli.steering import ANYWHERE, DEFAULT_COURSE, Among, Course, Objects, carry_out, selected
from capyard.cli.target import DEFAULT_TARGET, Target
from capyard.cli.text import print_data, printable, warn
from capyard.errors import Failure

if TYPE_CHECKING:
    from capyard.query.waiting import Awaited

app = App(name="rollout", help="Follow, pause, resume, restart or take back the replacement of Machines.")


@app.command(sort_key=0)
async def status(
    *objects: Objects,
    watch: Annotated[bool, Parameter(alias=("-w", "--wait"), negative="--no-watch", show_default=False)] = True,
    among: Among = ANYWHERE,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Follow a rollout to its end. Fails at once if it is paused, or cannot finish by itself.

    Parameters
    ----------
    watch
        Stay until it has finished, which is the default. `--watch=false` only shows how far it is.
    """
    from capyard.api import upgrade
    from capyard.cli.progress import progress, reason
    from capyard.commands import steering
    from capyard.steering.upgrade.beginning import has_controller

    latest: list[Awaited] = []
    async with selected(objects, among, target, writes=False) as (finder, subjects):
        for cluster in (each.part.obj for each in subjects if upgrade.is_under_way(each.part.obj)):
            if not await has_controller(finder, cluster):
                warn(f"the upgrade of {cluster} goes on only while `capyard upgrade cluster` runs")
        try:
            with progress() as show:

                def report(awaited: Sequence["Awaited"]) -> None:
                    latest[:] = awaited
                    if watch:
                        show(awaited)

                await steering.wait(finder.client, subjects, report, timeout if watch else 0)
        except Failure:
            if watch or not latest:
                raise
        finally:
            rows = [
                {"object": x.subject, "done": x.done, "state": x.state, "reason": x.blocker or reason(x)}
                for x in latest
            ]
            if output and rows:
                print_data({"done": all(each.done for each in latest), "rollouts": rows}, output)
    for each in () if output else latest:
        why = "" if each.done else each.blocker or reason(each)
        print(printable(f"{each.subject}: {'rolled out, ' * each.done}{each.state}{f' - {why}' * bool(why)}"))


@app.command(sort_key=1)
async def pause(
    *objects: Objects, among: Among = ANYWHERE, output: Output = None, target: Target = DEFAULT_TARGET
) -> None:
    """Stop replacing Machines.

    A paused MachineDeployment still scales and heals. A paused cluster, control plane or pool does neither.
    """
    from capyard.steering import rollouts

    async with selected(objects, among, target) as (finder, subjects):
        await carry_out(finder.client, list(map(rollouts.paused, subjects)), Course(output=output))


@app.command(sort_key=2)
async def resume(
    *objects: Objects, among: Among = ANYWHERE, course: Course = DEFAULT_COURSE, target: Target = DEFAULT_TARGET
) -> None:
    """Lift a pause, and let the changes that have waited roll out."""
    from capyard.steering import rollouts

    async with selected(objects, among, target) as (finder, subjects):
        await carry_out(finder.client, list(map(rollouts.resumed, subjects)), course, "Resume")


@app.command(sort_key=3)
async def restart(
    *objects: Objects, among: Among = ANYWHERE, course: Course = DEFAULT_COURSE, target: Target = DEFAULT_TARGET
) -> None:
    """Replace every Machine with a new one of the same spec."""
    from capyard.query.catalog import each
    from capyard.steering import rollouts

    # Creation times have whole seconds, and a Machine of this very second must go too.
    at = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
    async with selected(objects, among, target) as (finder, subjects):
        intents = await each(subjects, lambda subject: rollouts.restarted(finder, subject, at))
        await asyncio.sleep((at - datetime.now(UTC)).total_seconds())
        await carry_out(finder.client, intents, course, "Restart")


@app.command(sort_key=4)
async def undo(
    *objects: Objects,
    to_revision: Annotated[int, Parameter(metavar="N", validator=validators.Number(gte=0), show_default=False)] = 0,
    among: Among = ANYWHERE,
    course: Course = DEFAULT_COURSE,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Take back the last change that replaces Machines. A second undo makes it again.

    For a cluster without a class, take back the rollouts that are under way.

    Parameters
    ----------
    to_revision
        Go back to this revision of a MachineDeployment. Its MachineSet must still exist.
    """
    from capyard.query.catalog import each
    from capyard.steering.undo import undone

    async with selected(objects, among, target) as (finder, subjects):
        intents = await each(subjects, lambda subject: undone(finder, subject, to_revision))
        await carry_out(finder.client, intents, course, "Roll back")


@app.command(sort_key=5)
async def release(
    *objects: Objects, among: Among = ANYWHERE, course: Course = DEFAULT_COURSE, target: Target = DEFAULT_TARGET
) -> None:
    """Roll out a cluster's waiting change now, whatever its RolloutPolicy says."""
    from capyard.query.catalog import each
    from capyard.steering import releases

    async with selected(objects, among, target) as (finder, subjects):
        intents = await each(subjects, lambda subject: releases.released(finder, subject))
        await carry_out(finder.client, intents, course, "Release")


@app.command(sort_key=6)
async def accept(
    *objects: Objects, among: Among = ANYWHERE, output: Output = None, target: Target = DEFAULT_TARGET
) -> None:
    """Let the clusters go on that a cluster's failed rollout has halted."""
    from capyard.query.catalog import each
    from capyard.steering import releases

    async with selected(objects, among, target) as (finder, subjects):
        intents = await each(subjects, lambda subject: releases.accepted(finder, subject))
        await carry_out(finder.client, intents, Course(output=output))
