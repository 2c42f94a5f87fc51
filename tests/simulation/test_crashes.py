"""A crash after each write in turn, while a cluster is made, upgraded and deleted."""

from itertools import count

import pytest

from tests.simulation import edits, faults, history, shapes


async def _upgrade(stage):
    for group in stage.plane.groups():
        await edits.edit(stage, group, edits.with_version(group, "v1.34.4"))


_life = history.plain_story(shapes.plain(), _upgrade)


def _crashes_after(write):
    """Whether the life has so many writes."""

    async def story(stage):
        faults.crash_after(stage, write, downtime=1)
        await _life(stage)

    result = history.run(0, story)
    assert not result.broken, f"With a crash after write {write}:\n{result.report()}"
    return result.trace.faults["crash"]


@pytest.mark.parametrize("stride", [47, pytest.param(1, marks=[pytest.mark.e2e, pytest.mark.timeout(3600)])])
def test_a_crash_after_any_one_write_breaks_no_promise(stride):
    assert next(write for write in count(1, stride) if not _crashes_after(write)) > 100


def test_a_crash_after_every_write_breaks_no_promise():
    async def story(stage):
        stage.after_write.append(lambda process: faults.bring_down(stage, process, downtime=0))
        await _life(stage)

    result = history.run(0, story)
    assert not result.broken, result.report()
    assert result.trace.faults["crash"] > 100
