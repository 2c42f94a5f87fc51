"""Histories that once broke a promise, told so that they do not depend on a seed's luck."""

import asyncio
from contextlib import asynccontextmanager

from tests.simulation import edits, history, rest, shapes


def keeps_every_promise(story):
    result = history.run(0, story)
    assert not result.broken, result.report()


@asynccontextmanager
async def frozen(stage, role):
    leader = stage.plane.leaders[role]
    leader.awake.clear()
    stage.plane.elect(role)
    yield
    await asyncio.sleep(60)
    leader.awake.set()
    await asyncio.sleep(30)
    leader.kill()


def test_a_provider_that_wakes_does_not_make_a_deleted_site_again():
    async def story(stage):
        await history.create(stage, shapes.plain(workers=None))
        await rest.come_to_rest(stage)
        async with frozen(stage, "provider"):
            await edits.tear_down(stage)
        await rest.come_to_rest(stage)

    keeps_every_promise(story)
