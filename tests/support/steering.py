"""The steering commands, without their flags, on a plane in memory."""

import asyncio

from capyard.steering import edits
from capyard.steering.selection import Finder, Selection


async def steer(plane, prepare, *words, wait=60):
    """Calls `prepare(finder, subject)` for what the words name, and writes its edits. Returns the first intent."""
    finder = Finder(plane.world.api())
    intents = [await prepare(finder, each) for each in await finder.subjects(Selection(words, "default"))]
    await edits.try_out(finder.client, intents)
    await edits.write(finder.client, intents, lambda intent: None)
    await asyncio.sleep(wait)
    return intents[0]


def births(plane):
    """A list that gets the role and the version of each Machine that is made from now on."""
    made = []

    def note(change):
        if change.kind.kind == "Machine" and change.old is None:
            is_control_plane = "cluster.x-k8s.io/control-plane" in change.new["metadata"]["labels"]
            made.append(("control plane" if is_control_plane else "worker", change.new["spec"].get("version")))

    plane.world.server.observers.append(note)
    return made
