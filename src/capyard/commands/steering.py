"""What `scale`, `rollout` and `upgrade cluster` need of the other commands: a plan, and `--wait`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from capyard.api.cluster import Cluster
from capyard.commands.apply import Change
from capyard.commands.progress import wait_until_reached
from capyard.errors import Failure
from capyard.kube import yaml
from capyard.kube.api import Unreachable
from capyard.kube.client import Client
from capyard.kube.objects import Key, dig
from capyard.manifests.reading import Manifest
from capyard.query.catalog import each
from capyard.query.lookup import Address
from capyard.query.waiting import Awaited, Report
from capyard.steering import following
from capyard.steering.edits import Tried
from capyard.steering.selection import Finder, Subject

_LOOK_AGAIN_SECONDS = 0.3


def changes(tried: Sequence[Tried]) -> list[Change]:
    """Dry runs, in the form that a plan takes."""
    return [
        Change(
            Manifest(new, yaml.Document(new, "the command", 0)),
            kind,
            "configured" if old else "created",
            live=old,
            result=new,
        )
        for kind, old, new in tried
    ]


async def wait(
    client: Client, subjects: Sequence[Subject], report: Report, timeout: float, *, is_scaling: bool = False
) -> None:
    """Until each has reached its spec. Raises Failure."""
    with_topology = {each.cluster.obj.key for each in subjects if dig(each.cluster.obj, "spec", "topology")}
    await following.until_topologies_have_acted(client, sorted(with_topology), timeout)
    goals: list[Address] = [(each.part.obj.group_kind, each.part.obj.key) for each in subjects]
    await wait_until_reached(client, goals, report, timeout, is_scaling=is_scaling)


async def follow_upgrades(client: Client, drives: dict[Key, bool], report: Report, timeout: float) -> None:
    """Until no Cluster has a step left. `drives` says for which of them this must take the steps. Raises Failure.

    One that fails stops no other.
    """
    advice = "The upgrade is recorded. Run the same command to go on."
    clock = asyncio.get_running_loop().time
    deadline, latest, failures = clock() + timeout, dict[Key, Sequence[Awaited]](), list[str]()

    async def follow(key: Key) -> None:
        def report_with_others(awaited: Sequence[Awaited]) -> None:
            latest[key] = awaited
            report([each for found in latest.values() for each in found])

        while True:
            with suppress(Unreachable):
                if (wait := await following.advance(Finder(client), key, drives=drives[key])) is None:
                    return
                goals = [(each.obj.group_kind, each.obj.key) for each in wait.subjects if each.kind != Cluster.KIND]
                await wait_until_reached(client, goals, report_with_others, max(0, deadline - clock()), advice)
            if clock() > deadline:
                raise Failure(f"Cluster {key} is still being upgraded after {timeout:g} s. {advice}")
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def follow_or_note(key: Key) -> None:
        try:
            await follow(key)
        except Failure as failure:
            failures.append(str(failure))

    await each(drives, follow_or_note, at_once=len(drives) or 1)
    if failures:
        raise Failure("\n".join(failures))
