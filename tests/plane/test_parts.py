import asyncio
import os
import signal
import sys

import pytest

from capyard.errors import BadInput, Failure
from capyard.plane import binaries, logs, parts
from capyard.plane.home import FORMAT, Home, Settings
from capyard.plane.new_kinds import bursts
from capyard.plane.parts import Command
from capyard.plane.process import Part, restart_delay


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.save(Settings(version=FORMAT, port=1, hosts=""))
    return home


def programs_with_etcd(folder, script):
    (folder / "etcd").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "etcd").chmod(0o755)
    return str(folder)


@pytest.mark.parametrize(
    ("version", "prefix"), [("3.5.16", "--experimental-"), ("3.6.0", "--"), ("3.7.1", "--"), ("3.10.0-rc.1", "--")]
)
def test_etcds_flags_follow_its_version(home, tmp_path, version, prefix):
    folder = programs_with_etcd(tmp_path, f"echo 'etcd Version: {version}'")
    _, *flags = parts.etcd(home, Settings(version=FORMAT, port=1, hosts="", binaries=folder), 2, 3).arguments
    assert [flag for flag in flags if "progress" in flag] == [f"{prefix}watch-progress-notify-interval=5s"]


@pytest.mark.parametrize("version", ["3.4.37", "3.5.9"])
async def test_an_etcd_that_can_lose_data_is_refused(tmp_path, version):
    with pytest.raises(BadInput, match=rf"is etcd {version}, and the plane needs 3\.5\.16"):
        await binaries.obtain(["etcd"], programs_with_etcd(tmp_path, f"echo 'etcd Version: {version}'"))


async def test_a_pinned_etcd_that_cannot_run_here_names_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (folder := binaries.path_of("etcd", "").parent).mkdir(parents=True)
    programs_with_etcd(folder, "echo 'version GLIBC_2.34 not found' >&2; exit 1")
    with pytest.raises(Failure, match=r"GLIBC_2\.34 not found.*needs glibc 2\.34.*--binaries"):
        await binaries.obtain(["etcd"], "")


def test_restarts_back_off_to_a_limit_and_start_over_after_a_long_life():
    delays = [0]
    for _ in range(8):
        delays.append(restart_delay(delays[-1], lived=1))
    assert delays[1:] == [0.25, 0.5, 1, 2, 4, 8, 15, 15]
    assert restart_delay(15, lived=60) == 0.25


async def test_a_part_that_dies_is_reported_with_its_cause(home):
    part = Part(home, Command("toy", (sys.executable, "-c", "exit('error: no luck')")), lambda: None)
    part.start()
    try:
        with pytest.raises(Failure, match="toy exited with status 1: no luck"):
            await part.wait_until_ready()
    finally:
        await part.stop()


async def test_an_own_part_is_told_the_real_path_of_its_home(home, tmp_path_factory):
    link = tmp_path_factory.mktemp("elsewhere") / "link"
    link.symlink_to(home.path)
    part = Part(Home(link), Command("toy", ("sh", "-c", 'echo "$CAPYARD_PLANE_HOME"')), lambda: None)
    part.start()
    try:
        with pytest.raises(Failure):
            await part.wait_until_ready()
    finally:
        await part.stop()
    assert logs.exit_cause(home.log("toy")) == str(home.path)


async def test_the_parts_that_cache_a_dead_one_end_with_it_and_wait_for_it(home, monkeypatch):
    ready, asked, changed = {"store", "server"}, asyncio.Queue(), asyncio.Event()

    async def is_ready(_, name, record):
        asked.put_nowait((name, record.exits))
        return name in ready and record.pid

    async def until(condition):
        while not condition():
            changed.clear()
            await changed.wait()

    monkeypatch.setattr("capyard.plane.health.is_ready", is_ready)
    chain = [None]
    for name in "store", "server", "collector":
        chain.append(Part(home, Command(name, ("sleep", "600"), port=1), changed.set, depends_on=chain[-1]))
        chain[-1].start()
    _, store, server, collector = chain
    try:
        async with asyncio.timeout(30):
            await until(lambda: collector.record.pid)
            ready.remove("store")
            os.kill(store.record.pid, signal.SIGKILL)
            for _ in range(2):
                while await asked.get() != ("store", 1):
                    pass
            assert {(p.record.pid, p.record.last_exit) for p in (server, collector)} == {
                (None, "was ended because store had died")
            }
            ready.add("store")
            await until(lambda: collector.record.pid)
    finally:
        await asyncio.gather(store.stop(), server.stop(), collector.stop())


async def test_stopping_a_part_spares_what_it_started(home, tmp_path):
    # The child is in the part's own process group, and writes only after the part has gone.
    script = "(while kill -0 $$; do sleep 0.05; done; touch survived) & touch started; wait"
    part = Part(home, Command("toy", ("sh", "-c", f'cd "$0"; {script}', tmp_path)), lambda: None)
    part.start()
    async with asyncio.timeout(30):
        while not (tmp_path / "started").exists():
            await asyncio.sleep(0.02)
        await part.stop()
        while not (tmp_path / "survived").exists():
            await asyncio.sleep(0.02)
    assert part.record.pid is None


async def test_many_new_kinds_at_once_cost_one_replacement(monkeypatch):
    monkeypatch.setattr("capyard.plane.new_kinds._QUIET_SECONDS", 0.01)
    event = asyncio.Event()
    stream = bursts(event)
    event.set()
    asyncio.get_running_loop().call_soon(event.set)
    await anext(stream)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(stream), 0.1)


def test_a_log_stays_bounded_and_keeps_its_newest_complete_lines(home, monkeypatch):
    monkeypatch.setattr(logs, "LIMIT", 100)
    with home.log("toy").open("ab", buffering=0) as writer:
        for number in range(200):
            writer.write(f"line {number}\n".encode())
            logs.rotate(home.log("toy"))
    lines = [line.text for line in logs.Reader(home, ["toy"]).history()]
    assert sum(path.stat().st_size for path in home.logs.iterdir()) <= 200
    assert len(lines) > 8
    assert lines == [f"line {number}" for number in range(200 - len(lines), 200)]


def test_logs_merge_by_time_and_a_traceback_stays_with_its_entry(home):
    home.log("a").write_text("2030-01-01T00:00:01.000Z one\n  detail\n2030-01-01T00:00:03.000Z three\nhalf a li")
    home.log("b").write_text("2030-01-01T00:00:02.000Z two\n")
    words = [line.text.split()[-1] for line in logs.Reader(home, ["b", "a"]).history()]
    assert words == ["one", "detail", "two", "three"]


async def test_following_goes_on_after_a_rotation(home):
    home.log("a").write_text("an old and long line\n")
    reader = logs.Reader(home, ["a"])
    reader.history()
    home.log("a").write_text("new\n")
    assert (await anext(reader.follow()))[:2] == ("a", "new")
