"""Windows and waves, with the real controllers in the in-memory world."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from capyard.api import keys
from capyard.cli import plan_text
from capyard.commands.plan import preview
from capyard.kube import yaml
from capyard.kube.api import ApiError
from capyard.kube.objects import Key, dig
from capyard.kube.patches import merge_patch
from capyard.manifests import reading
from capyard.simulator import clock
from capyard.simulator.world import World, running
from tests.support import backups
from tests.support import manifests as m
from tests.support import topologies as t
from tests.support.policies import CANARY_FIRST, FOR_YEARS, policy

START = datetime(2030, 1, 1, tzinfo=UTC)
NOT_SAVED = ("Event", "Namespace", "CustomResourceDefinition")
NEXT = "v1.34.9"


class Fleet:
    def __init__(self, world):
        self.world, self.made = world, []
        world.server.observers.append(self._note)

    def _note(self, change):
        if change.kind.kind == "Machine" and change.old is None:
            spec = change.new["spec"]
            self.made.append((asyncio.get_running_loop().time(), spec["clusterName"], spec["version"]))

    def get(self, kind, name):
        found = (
            obj for obj in self.world.server.everything() if (obj["kind"], obj["metadata"]["name"]) == (kind, name)
        )
        return next(found, None)

    def machines(self, cluster, role="md"):
        found = self.world.server.objects("cluster.x-k8s.io", "Machine")
        return [each for each in found if each["metadata"]["name"].startswith(f"{cluster}-{role}")]

    def versions(self, cluster, role="md"):
        return sorted(each["spec"]["version"] for each in self.machines(cluster, role))

    def waits(self, cluster):
        (found,) = (
            each for each in self.get("Cluster", cluster)["status"]["conditions"] if each["type"] == "RolloutPending"
        )
        return f"{found['reason']}: {found['message']}" if found["status"] == "True" else ""

    def plan(self, *objects):
        stored = [obj for obj in self.world.server.everything() if obj["kind"] not in NOT_SAVED]
        with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:  # A plan has a clock of its own.
            (file := Path(folder, "input.yaml")).write_text("---\n".join(map(yaml.dump, objects)))
            planning = preview.of_apply_to_backup(backups.snapshot_of(stored), reading.read([str(file)]), "default")
            return pool.submit(asyncio.run, planning).result()

    def place(self, obj):
        kind = self.world.server.discover(obj["apiVersion"], obj["kind"])
        return kind, Key("default" * kind.namespaced, obj["metadata"]["name"])

    async def apply(self, obj, wait=5):
        await self.world.api().patch(*self.place(obj), obj, how="apply", manager="test")
        await asyncio.sleep(wait)

    async def patch(self, kind, name, patch, wait=5):
        await self.world.api().patch(*self.place(self.get(kind, name)), patch)
        await asyncio.sleep(wait)

    async def delete(self, obj, wait=60):
        await self.world.api().delete(*self.place(obj))
        await asyncio.sleep(wait)

    async def workers(self, cluster, wait=0, **spec):
        await self.patch("MachineDeployment", f"{cluster}-md", {"spec": {"template": {"spec": spec}}}, wait)

    async def annotate(self, cluster, key, value):
        await self.patch("Cluster", cluster, {"metadata": {"annotations": {key: value}}}, wait=100)


@asynccontextmanager
async def fleet_of(clusters, governing, workers=1, shared=None):
    world = World(random.Random(0))
    async with running(world.collector(), world.manager(), world.provider()):
        fleet = Fleet(world)
        await backups.apply(world, shared or ())
        for name in clusters:
            await backups.apply(world, [t.cluster(name)] if shared else m.sim_cluster(name, 1, workers))
            await fleet.patch("Cluster", name, {"metadata": {"labels": {"stage": name}}}, wait=0)
        await asyncio.sleep(60)
        await fleet.apply(governing)
        fleet.made.clear()
        yield fleet


def story(function):
    def test():
        clock.run(function(), START)

    return test


@story
async def test_a_change_waits_for_the_window_while_the_cluster_heals_and_scales_as_it_was():
    async with fleet_of(["c"], policy(windows=[{"start": "00:20", "end": "01:00"}]), workers=2) as fleet:
        await fleet.patch("KubeadmControlPlane", "c-cp", {"spec": {"version": "v1.35.1"}})
        await fleet.workers("c", version="v1.35.1", wait=60)
        assert "Window: Waits until Tue 2030-01-01 00:20 UTC" in fleet.waits("c")
        assert "MachineDeployment c-md: spec.template.spec.version" in fleet.waits("c")
        with pytest.raises(ApiError, match="cannot skip a minor version"):
            await fleet.patch("KubeadmControlPlane", "c-cp", {"spec": {"version": "v1.36.0"}})

        await fleet.delete(fleet.machines("c")[0])
        await fleet.patch("MachineDeployment", "c-md", {"spec": {"replicas": 3}}, wait=60)
        assert [version for _, _, version in fleet.made] == [m.VERSION] * 2
        assert fleet.get("MachineDeployment", "c-md")["spec"]["template"]["spec"]["version"] == "v1.35.1"

        await asyncio.sleep(1200)
        assert fleet.versions("c") + fleet.versions("c", "cp") == ["v1.35.1"] * 4
        assert not fleet.waits("c")
        assert "progress" not in fleet.get("Release", "c")["spec"]


@story
async def test_a_closing_window_finishes_one_machine_and_healing_then_uses_the_released_spec():
    async with fleet_of(["c"], policy(windows=[{"start": "00:05", "end": "00:06"}]), workers=4) as fleet:
        await fleet.apply(m.machine_template("slow", bootSeconds=100))
        await fleet.workers("c", version=NEXT, infrastructureRef={"name": "slow"}, wait=3000)
        assert fleet.versions("c") == [m.VERSION] * 3 + [NEXT]
        assert "to replace the rest of its workers" in fleet.waits("c")

        await fleet.delete(next(each for each in fleet.machines("c") if each["spec"]["version"] == m.VERSION), wait=200)
        assert fleet.versions("c") == [m.VERSION] * 2 + [NEXT] * 2
        await fleet.annotate("c", keys.RELEASE_NOW, fleet.get("Release", "c")["spec"]["id"])
        await asyncio.sleep(300)
        assert fleet.versions("c") == [NEXT] * 4
        assert "halt" not in fleet.get("Release", "c")["spec"]


@story
async def test_the_canary_goes_first_and_soaks_and_the_rest_go_one_at_a_time():
    async with fleet_of(["a", "b", "canary"], policy(waves=CANARY_FIRST, soakSeconds=300, maxConcurrent=1), 2) as fleet:
        for name in ("a", "b", "canary"):  # Git reaches production first.
            await fleet.workers(name, version=NEXT, wait=10)
        await asyncio.sleep(100)
        assert "Waits for wave canary" in fleet.waits("a")
        assert dig(fleet.get("RolloutPolicy", "fleet"), "status", "soaking") == 1
        await asyncio.sleep(600)
        order = [cluster for _, cluster, _ in fleet.made]
        assert order in (["canary"] * 2 + ["a", "a", "b", "b"], ["canary"] * 2 + ["b", "b", "a", "a"])
        assert fleet.made[2][0] - fleet.made[1][0] > 300


async def break_the_canary(fleet):
    await fleet.apply(m.machine_template("bad", bootSeconds=86400))
    for name in ("canary", "prod"):
        await fleet.workers(name, infrastructureRef={"name": "bad"})
    await asyncio.sleep(400)
    assert "Halted: Halted, because the rollout of Cluster default/canary has failed" in fleet.waits("prod")
    assert {cluster for _, cluster, _ in fleet.made} == {"canary"}


@story
async def test_a_failed_canary_halts_the_rest_until_they_get_the_fix_too():
    async with fleet_of(["canary", "prod"], policy(waves=CANARY_FIRST, progressDeadlineSeconds=200)) as fleet:
        await break_the_canary(fleet)
        await fleet.apply(m.machine_template("good"))
        await fleet.workers("canary", infrastructureRef={"name": "good"}, wait=400)
        assert "progress" not in fleet.get("Release", "canary")["spec"]
        assert fleet.waits("prod").startswith("Halted")
        await fleet.workers("prod", infrastructureRef={"name": "good"}, wait=200)
        assert [cluster for _, cluster, _ in fleet.made] == ["canary", "canary", "prod"]


@story
async def test_a_revert_waits_for_nothing_and_accepting_a_failure_lets_the_rest_go():
    governing = policy(waves=CANARY_FIRST, progressDeadlineSeconds=200)
    async with fleet_of(["canary", "prod"], governing) as fleet:
        await break_the_canary(fleet)
        await fleet.apply(merge_patch(governing, {"spec": {"freezes": FOR_YEARS}}))
        await fleet.workers("canary", infrastructureRef={"name": "canary-md"}, wait=200)
        assert len(fleet.machines("canary")) == 1
        await fleet.apply(governing, wait=200)
        assert len(fleet.machines("prod")) == 1
        await fleet.annotate("canary", keys.ACCEPT_FAILURE, fleet.get("Release", "canary")["spec"]["halt"]["id"])
        assert len(fleet.machines("prod")) == 2


@story
async def test_a_paused_canary_keeps_the_rest_waiting():
    async with fleet_of(["canary", "prod"], policy(waves=CANARY_FIRST)) as fleet:
        await fleet.patch("Cluster", "canary", {"spec": {"paused": True}})
        for name in ("canary", "prod"):
            await fleet.workers(name, version=NEXT, wait=200)
        assert not fleet.made
        await fleet.delete(m.cluster("canary"), wait=200)
        assert fleet.versions("prod") == [NEXT]


@story
async def test_a_released_template_is_not_pruned_and_deleting_the_policy_releases_everything():
    async with fleet_of(["c"], policy(freezes=FOR_YEARS)) as fleet:
        await fleet.apply(m.machine_template("new"))
        await fleet.workers("c", infrastructureRef={"name": "new"}, wait=60)
        with pytest.raises(ApiError, match="until its RolloutPolicy releases another"):
            await fleet.delete(m.machine_template("c-md"))
        assert not fleet.made
        await fleet.delete(policy(), wait=100)
        assert len(fleet.made) == 1
        assert fleet.get("Release", "c") is None
        assert keys.HAS_RELEASE not in fleet.get("Cluster", "c")["metadata"]["annotations"]


@story
async def test_a_rollout_that_is_asked_for_by_date_becomes_a_change_on_that_date():
    async with fleet_of(["c"], policy(windows=[{"start": "00:00", "end": "00:05"}])) as fleet:
        await fleet.patch("KubeadmControlPlane", "c-cp", {"spec": {"rollout": {"after": "2030-01-01T00:10:00Z"}}})
        assert not fleet.waits("c")
        await asyncio.sleep(900)
        assert "spec.rollout.after" in fleet.waits("c")
        assert not fleet.made


@story
async def test_an_edit_of_a_class_reaches_the_canary_first_and_the_plan_says_so():
    governing, shared = policy(waves=CANARY_FIRST, soakSeconds=3600), [*t.templates(), t.cluster_class()]
    async with fleet_of(["canary", "prod"], governing, shared=shared) as fleet:
        edited = t.cluster_class(patches=[t.worker_patch("[echo]")])
        plan = fleet.plan(edited)
        canary, prod = plan.turns
        assert (plan.summary.replace, canary.message) == (2, "Starts at once")
        assert (prod.not_before - canary.not_before).total_seconds() == 3600
        assert "Under fleet: Waits for wave canary of RolloutPolicy fleet. It starts no" in plan_text.render(plan)

        await fleet.apply(edited, wait=200)
        assert [cluster for _, cluster, _ in fleet.made] == ["canary"]
        assert "ClusterClass: spec" in fleet.waits("prod")
        for version in ("v1.35.1", m.VERSION):
            await fleet.patch("Cluster", "prod", {"spec": {"topology": {"version": version}}})
        grown = {"version": NEXT, "workers": {"machineDeployments": [t.entry(replicas=2), t.entry("b")]}}
        await fleet.patch("Cluster", "prod", {"spec": {"topology": grown}}, wait=100)
        configs = [fleet.get("KubeadmConfig", each["metadata"]["name"]) for each in fleet.machines("prod", "")]
        assert [dig(each, "spec", "preKubeadmCommands") for each in configs] == [None] * 4
        assert fleet.versions("prod", "") == [m.VERSION] * 4

        await fleet.apply(merge_patch(governing, {"spec": {"soakSeconds": 0}}), wait=400)
        assert fleet.versions("prod", "") == [NEXT] * 4
        assert not {"pending", "progress", "halt"} & fleet.get("Release", "prod")["spec"].keys()


@story
async def test_the_plan_knows_a_policy_that_comes_with_the_change():
    async with fleet_of(["c"], policy("other", clusterSelector={"matchLabels": {"a": "b"}})) as fleet:
        plan = fleet.plan(policy(freezes=FOR_YEARS), m.deployment(replicas=1, version=NEXT))
        assert [turn.not_before.year for turn in plan.turns] == [2090]
        assert not fleet.plan(policy(freezes=FOR_YEARS), m.deployment(replicas=3)).turns
