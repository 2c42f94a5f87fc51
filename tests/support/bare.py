"""Somebody's own cluster, and `capyard run` against it."""

import asyncio
import signal
import threading
from contextlib import contextmanager

import pytest

from capyard.plane import binaries, credentials
from capyard.plane.home import FORMAT, Home, Settings
from capyard.plane.ports import free_ports
from capyard.plane.store import running_store
from tests.support.kube import PATIENCE, wait_until
from tests.support.plane import Plane


@pytest.fixture
def bare(tmp_path):
    with servers_alone(tmp_path) as store:
        yield store


@contextmanager
def servers_alone(folder):
    """etcd and an API server alone. Their home is not the one that commands get, so they know it only as a target."""
    store = Plane(folder, "store")
    store.home.mkdir()
    home = Home(store.home)
    home.save(settings := Settings(version=FORMAT, port=free_ports(1)[0], hosts=""))
    credentials.ensure(home, settings)
    started, done = threading.Event(), threading.Event()

    async def serve():
        await binaries.obtain(binaries.SERVERS, "")
        async with running_store(home, settings, {}, lambda: None):
            started.set()
            await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        wait_until(lambda: started.is_set() or not thread.is_alive())
        yield store
    finally:
        done.set()
        thread.join()


@contextmanager
def running(user, log, *arguments, timeout=PATIENCE):
    """Yields the process, which must end cleanly unless the test has killed it."""
    with log.open("w") as output, user.start("run", *arguments, stderr=output) as process:
        try:
            wait_until(
                lambda: "Ready: " in log.read_text() or process.poll() is not None,
                timeout=timeout,
                explain=log.read_text,
            )
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.send_signal(signal.SIGTERM)
    assert process.returncode in (0, -signal.SIGKILL) and "Traceback" not in log.read_text(), log.read_text()
