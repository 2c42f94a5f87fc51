"""The real controllers, executor and provider adapter, run in the world."""

import asyncio
import hashlib
import json
import os
import random
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest

from capyard.kube.objects import Key
from capyard.world import clock
from capyard.world.outside import WorldOutside
from capyard.world.world import World, running
from tests.support.manifests import sim_cluster

START = datetime(2030, 1, 1, tzinfo=UTC)
NEWER = "v1.35.0"


async def apply(world, objects):
    for obj in objects:
        kind = world.server.discover(obj["apiVersion"], obj["kind"])
        await world.api().patch(kind, Key("default", obj["metadata"]["name"]), obj, how="apply", manager="test")
    await asyncio.sleep(120)


def versions(world):
    return [
        each["status"]["nodeInfo"]["kubeletVersion"] for each in world.server.objects("cluster.x-k8s.io", "Machine")
    ]


async def life(seed):
    """Makes, upgrades and deletes a cluster. Returns the world and every write."""
    world, writes = World(random.Random(seed)), []
    world.server.observers.append(writes.append)
    async with running(world.collector(), world.manager(), world.provider()):
        await apply(world, sim_cluster("c", 3, 2))
        await apply(world, sim_cluster("c", 3, 2, NEWER))
        assert versions(world) == [NEWER] * 5
        await world.api().delete(world.server.discover("cluster.x-k8s.io/v1beta2", "Cluster"), Key("default", "c"))
        await asyncio.sleep(120)
    return world, writes


def digest(seed):
    _, writes = clock.run(life(seed), START)
    return hashlib.sha256(json.dumps([change.new for change in writes]).encode()).hexdigest()


def test_a_cluster_is_made_upgraded_and_deleted_with_one_init_and_no_loss_of_quorum():
    world, _ = clock.run(life(1), START)
    counts = Counter(entry.event for entry in world.hosts.ledger)
    assert [counts[each] for each in ("init", "host-created", "host-destroyed", "member-removed")] == [1, 10, 10, 3]
    assert not counts["boot-failed"]
    assert not world.hosts.sites
    assert not world.server.objects("cluster.x-k8s.io", "Machine")


def test_a_seed_gives_the_same_writes_keys_included_in_any_process():
    script = "from tests.world.test_world import digest; print(digest(7))"
    other = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "12"}, text=True
    )
    assert other.strip() == digest(7)


def test_a_manager_that_is_restarted_again_and_again_still_makes_each_host_once():
    async def story():
        world = World(random.Random(2))
        async with running(world.collector(), world.provider()):
            await apply(world, sim_cluster("c", 3, 2))
            for _ in range(40):
                async with running(world.manager()):
                    await asyncio.sleep(1.5)
        return world

    world = clock.run(story(), START)
    assert len(versions(world)) == sum(entry.event == "host-created" for entry in world.hosts.ledger) == 5


def test_a_handshake_is_answered_from_the_hosts_alone():
    async def story():
        world = World(random.Random(3))
        async with running(world.collector(), world.manager(), world.provider()):
            await apply(world, sim_cluster("c", 1, None))
        outside, (site,) = WorldOutside(world.hosts, random.Random(0)), world.hosts.sites.values()
        assert b"BEGIN CERTIFICATE" in await outside.handshake(site.endpoint.host, site.endpoint.port)
        site.set_reachable(False)
        with pytest.raises(ConnectionRefusedError):
            await outside.handshake(site.endpoint.host, site.endpoint.port)

    clock.run(story(), START)
