"""The Warning Events, the log lines and the metrics of a fleet, in the in-memory world."""

import asyncio
import random
import re
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from capyard.controllers import registry
from capyard.daemon.fleet_metrics import FleetGauges
from capyard.daemon.fleet_monitor import FleetMonitor
from capyard.engine.manager import Manager
from capyard.kube.objects import Key
from capyard.query.fleet import backups
from capyard.simulator import clock
from capyard.simulator.environment import WorldEnvironment, unwrapped
from capyard.simulator.world import USER, World, running
from tests.support import manifests as m
from tests.support.fleet import mistyped
from tests.support.operator import Operator, tell

RULES = Path(__file__).parents[2] / "examples/alerts.yaml"


@asynccontextmanager
async def monitored(world):
    api, environment = world.api(USER), WorldEnvironment(world.hosts, random.Random(0), unwrapped)
    manager = Manager(api, registry.controllers(), gate=registry.GATE, plane=world.plane, environment=environment)
    gauges = FleetGauges()
    gauges.monitor = FleetMonitor(api, manager, clock.now)
    async with running(world.collector(), world.provider(), manager.run(), gauges.monitor.run()):
        yield gauges


def warnings(world):
    events = (each for each in world.server.everything() if each["kind"] == "Event" and each["type"] == "Warning")
    return sorted((each["involvedObject"]["kind"], each["reason"]) for each in events)


def samples(gauges, name):
    found = (each for family in gauges.collect() for each in family.samples if each.name == f"capyard_{name}")
    return [(each.labels.get("health"), each.value) for each in found]


def test_each_failure_and_long_wait_is_told_once_even_across_a_restart_and_a_sound_rollout_never(caplog):
    async def story():
        op = Operator(world := World(random.Random(0)))
        async with monitored(world) as gauges:
            await op.apply(*m.sim_cluster(workers=1))
            await op.apply(m.control_plane(version="v1.35.0"), m.deployment(replicas=1, version="v1.35.0"))
            assert (warnings(world), samples(gauges, "cluster_health")) == ([], [("Healthy", 1)])

            slow = {"spec": {"infrastructureRef": {"name": "slow"}}}
            await op.apply(m.machine_template("slow", bootSeconds=9000), m.deployment("c", 1, "v1.35.0", template=slow))
            assert (warnings(world), samples(gauges, "cluster_stuck_machines")) == ([], [(None, 0)])
            await asyncio.sleep(600)
            assert samples(gauges, "machine_stuck") == samples(gauges, "cluster_health") == [("Stuck", 1)]
            typo = {"spec": {"bootstrap": {"configRef": {"name": "typo"}}}}
            await op.apply(mistyped("typo"), m.deployment("c", 1, "v1.35.0", "other", template=typo), wait=700)
            told = [
                (kind, reason) for kind in ("Cluster", "Machine") for reason in ("BootstrapFailed", "Bootstrapping")
            ]
            assert warnings(world) == told
            lines = [each.getMessage() for each in caplog.records if each.name.endswith("fleet_monitor")]
            assert [("Still waiting" in line, "--max-podz" in line) for line in lines] == [(True, False), (False, True)]
        async with monitored(world):
            await asyncio.sleep(60)
            assert warnings(world) == told

    tell(story)


def test_the_alert_rules_use_only_metrics_that_exist_and_a_backup_shows_in_them():
    async def story():
        op = Operator(world := World(random.Random(0)))
        async with monitored(world) as gauges:
            await op.apply(*m.sim_cluster(workers=None))
            assert samples(gauges, "cluster_last_backup_timestamp_seconds") == [(None, 0)]
            (cluster,) = world.server.objects("cluster.x-k8s.io", "Cluster")
            taken = clock.now().replace(microsecond=0)
            await backups.record(world.api(), Key("default", ""), [cluster["metadata"]["uid"]], taken)
            await asyncio.sleep(2)
            assert samples(gauges, "cluster_last_backup_timestamp_seconds") == [(None, taken.timestamp())]
            assert len(samples(gauges, "certificate_expiry_timestamp_seconds")) == 5
            known = {"capyard_leader", "capyard_reconciles_total", *(family.name for family in gauges.collect())}
            assert set(re.findall(r"capyard_\w+", RULES.read_text())) <= known

    tell(story)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_alert_rules_and_they_fire_when_they_should():
    for arguments in (("check", "rules", RULES), ("test", "rules", Path(__file__).with_name("alerts_test.yaml"))):
        done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
