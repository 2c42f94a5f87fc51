"""Somebody who runs a cluster in the in-memory world, with the real controllers."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from capyard.api import keys
from capyard.commands.plan import preview
from capyard.fakeapi import kinds
from capyard.kube.objects import Key, to_json
from capyard.manifests import reading
from capyard.simulator import clock
from capyard.simulator.world import World, running
from tests.support import backups
from tests.support import manifests as m

SILENT = {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 20}]}
CHECK = m.manifest(
    m.CORE,
    "MachineHealthCheck",
    "c",
    {"clusterName": "c", "selector": {"matchLabels": {m.CLUSTER_LABEL: "c"}}, "checks": SILENT},
)


class Operator:
    """What somebody with kubectl can do and see."""

    def __init__(self, world):
        self.world = world

    @property
    def site(self):
        return next(iter(self.world.hosts.sites.values()))

    def workers(self, version=None):
        found = self.world.server.objects("cluster.x-k8s.io", "Machine")
        workers = (each for each in found if keys.CONTROL_PLANE not in each["metadata"]["labels"])
        return {name_of(each): each for each in workers if version in (None, each["spec"].get("version"))}

    def worker_nodes(self):
        return {name_of(each) for each in self.site.cluster.store.all(kinds.NODE) if "-cp-" not in name_of(each)}

    async def apply(self, *objects, wait=60):
        await backups.apply(self.world, objects)
        await asyncio.sleep(wait)

    async def patch(self, obj, patch, wait=60):
        await self.world.api().patch(*self._place(obj), patch)
        await asyncio.sleep(wait)

    async def annotate(self, obj, key, value="", wait=1):
        await self.patch(obj, {"metadata": {"annotations": {key: value}}}, wait)

    async def delete(self, obj, wait=60, propagation="Background"):
        await self.world.api().delete(*self._place(obj), propagation=propagation)
        await asyncio.sleep(wait)

    async def power_off(self, *names):
        with self.site.change() as cluster:
            for name in names:
                cluster.set_power(name, on=False)
        await asyncio.sleep(120)

    def plan(self, file):
        found = self.world.server.everything()
        snapshot = backups.snapshot_of(
            obj for obj in found if "namespace" in obj["metadata"] and obj["kind"] != "Event"
        )
        with ThreadPoolExecutor() as pool:  # A plan has a world and a clock of its own.
            planning = preview.of_apply_to_backup(snapshot, reading.read([file]), "default")
            return to_json(pool.submit(asyncio.run, planning).result())

    def _place(self, obj):
        return self.world.server.discover(obj["apiVersion"], obj["kind"]), Key("default", name_of(obj))


def name_of(obj):
    return obj["metadata"]["name"]


def reason_of(machine, type_):
    return next((each["reason"] for each in machine["status"]["conditions"] if each["type"] == type_), None)


@asynccontextmanager
async def operating(*objects):
    world = World(random.Random(0))
    async with running(world.collector(), world.manager(), world.provider()):
        operator = Operator(world)
        await operator.apply(*objects)
        yield operator


def tell(story):
    clock.run(story(), datetime.now(UTC) - timedelta(hours=2))
