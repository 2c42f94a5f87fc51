import asyncio
import os
import re
import signal
import subprocess
import sys

import msgspec
import pytest

from capyard.api.clusterclass import ClusterClass
from capyard.api.topology import Topology
from capyard.kube.objects import to_json
from capyard.topology import variables
from capyard.topology.patches import apply_patches
from capyard.topology.sandbox import Rejected
from capyard.topology.sandbox.workers import Workers
from tests.support.topologies import cluster, cluster_class, worker_patch
from tests.topology.admission.cases import CLASS, values
from tests.topology.patches.requests import request


@pytest.fixture
async def workers():
    yield (started := Workers(short_limit=0.05, limit=0.1))
    await started.close()


async def test_a_slow_class_is_stopped_by_name_and_others_go_on_meanwhile(workers):
    cls = msgspec.convert(
        cluster_class("slow", patches=[worker_patch("{{ range 49000 }}{{ add 1 }}{{ end }}") | {"name": "slow"}]),
        ClusterClass,
    )
    slow = [asyncio.create_task(apply_patches(cls, request(), workers)) for _ in range(3)]
    await asyncio.sleep(0)
    worker = await workers.run("quick", os.getpid)
    assert worker != os.getpid()
    assert not any(task.done() for task in slow)

    abandoned = asyncio.create_task(workers.run("quick", str, "abandoned"))
    await asyncio.sleep(0)
    abandoned.cancel()
    given = cluster(variables=values(region="eu"))["spec"]["topology"]
    resolved = await variables.resolve(msgspec.convert(CLASS, ClusterClass), msgspec.convert(given, Topology), workers)
    assert to_json(resolved) == given | {"variables": values(region="eu", zone="a")}

    for failure in await asyncio.gather(*slow, return_exceptions=True):
        assert isinstance(failure, Rejected)
        assert re.fullmatch(r'patch "slow", .*: took more than 0.1 seconds of CPU time', str(failure))
    assert await workers.run("quick", os.getpid) == worker


@pytest.mark.e2e
async def test_a_worker_outlasts_a_lack_of_memory_and_is_replaced_when_it_dies(workers):
    first = await workers.run("a", os.getpid)
    with pytest.raises(Rejected, match="1024 MiB of memory"):
        await workers.run("a", bytearray, 2 << 30)
    assert await workers.run("a", os.getpid) == first
    with pytest.raises(Rejected, match="too much time"):
        await workers.run("a", sum, range(10**12))  # C code, which no signal handler interrupts.
    os.kill(await workers.run("a", os.getpid), signal.SIGKILL)
    assert await workers.run("a", abs, -1) == 1


def test_the_controllers_and_the_webhooks_import_no_template_engine_and_no_cel():
    program = "import sys, capyard.controllers.registry, capyard.topology.admission.reviews; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert {"gotpl", "re2", "capyard.topology.cel", "capyard.topology.sandbox.workers"}.isdisjoint(imported.split())
