"""`upgrade cluster`: its route, and the controller that carries it on."""

import asyncio
import random
from functools import partial

import msgspec
import pytest

from capyard.api import upgrade, versions
from capyard.commands.plan import preview
from capyard.errors import BadInput, Failure
from capyard.kube.objects import Unstructured
from capyard.kube.patches import merge_patch
from capyard.steering.upgrade import beginning, pins, route
from capyard.steering.upgrade.route import Goal
from tests.support import backups, pools
from tests.support import manifests as m
from tests.support import topologies as t
from tests.support.patients import Patient
from tests.support.steering import births, steer
from tests.support.views import crd_of

FAR = "v1.36.1"


def to(version, *via, force=False):
    return partial(beginning.prepare, goal=Goal.of(version, via), force=force)


def route_of(goal, control_plane, *workers):
    objects = [m.control_plane(version=control_plane)]
    objects += [m.deployment(name=f"w{number}", version=each) for number, each in enumerate(workers)]
    first, *others = (msgspec.convert(obj, Unstructured) for obj in objects)
    return route.of_parts(goal, first, others)


@pytest.mark.parametrize("seed", range(40))
def test_every_route_keeps_the_skew_and_rolls_each_group_as_seldom_as_it_can(seed):
    rng = random.Random(seed)
    start, end = 30, rng.randint(30, 38)
    workers = {f"w{number}": start - rng.randint(0, 3) for number in range(3)}
    now = workers | {"c-cp": start}
    steps = route_of(Goal.of(f"v1.{end}.5", ()), f"v1.{start}.1", *(f"v1.{each}.1" for each in workers.values()))
    for move in (move for step in steps for move in step):
        minor = versions.minor_of(move.new).minor
        assert minor - now[move.name] <= (1 if move.name == "c-cp" else 3)
        now[move.name] = minor
        assert all(0 <= now["c-cp"] - each <= 3 for each in now.values())
    assert set(now.values()) == {end}
    for name, minor in workers.items():
        assert sum(move.name == name for step in steps for move in step) == max(1, -((minor - end) // 3))


@pytest.mark.parametrize(
    ("current", "goal", "words"),
    [
        ("v1.34.3", ("v1.33.9",), "downgrade"),
        ("v1.34.3", ("v1.35",), "needs a patch number"),
        ("v1.34.3", ("latest",), "not a semantic version"),
        ("v1.34.3", ("v1.360.0",), "mistyped"),
        ("v1.34.3", (FAR, "v1.35.1,v1.35.2"), "at most one"),
        ("v1.34.3+k3s1", ("v1.36.1+k3s1",), "v1.35 cannot be guessed"),
    ],
)
def test_a_goal_that_cannot_be_reached_is_refused(current, goal, words):
    with pytest.raises(BadInput, match=words):
        route_of(Goal.of(goal[0], goal[1:]), current)


def test_a_managed_control_plane_keeps_its_two_numbers_and_its_workers_get_three():
    steps = route_of(Goal.of("1.36", ()), "v1.34", "v1.34.0")
    assert [move.new for step in steps for move in step] == ["v1.35", "v1.36", "v1.36.0"]


@pytest.mark.parametrize(
    ("text", "successors"),
    [
        ("kindest/node:v1.34.3", ["kindest/node:v1.35.0"]),
        ("ubuntu-2404-kube-v1-34-3.qcow2", ["ubuntu-2404-kube-v1-35-0.qcow2"]),
        ("kindest/node:v1.34.3@sha256:0a", [None]),
        ("ubuntu-k8s-1.34", [None]),
        ("10.1.34.3", []),
        ("1.34.3.0/24", []),
        ("v1.340.3", []),
    ],
)
def test_an_image_is_renamed_only_where_it_simply_ends_with_the_version(text, successors):
    assert [pin.successor for pin in pins.find({"image": text}, "v1.34.3", "v1.35.0")] == successors


def test_the_controller_takes_each_step_through_crashes_and_a_pause_and_the_plan_knew_it():
    saved = []

    async def story():
        async with t.plane(*m.sim_cluster(workers=2), *pools.sim_pool(replicas=1)) as plane:
            made = births(plane)
            await plane.stop()
            await steer(plane, to(FAR, "1.35.2"), "cluster", "c", wait=0)
            saved.extend(x for x in plane.world.server.everything() if x["metadata"].get("namespace"))
            assert not (await steer(plane, to(FAR), "cluster", "c", wait=0)).edits
            await plane.patch(m.cluster(), {"spec": {"paused": True}}, wait=0)
            plane.start()
            await asyncio.sleep(60)
            assert not made
            await plane.patch(m.cluster(), {"spec": {"paused": None}}, wait=0)
            for _ in range(6):
                await asyncio.sleep(1.3)
                await plane.stop()
                plane.start()
            await asyncio.sleep(120)
            assert made[:2] == [("control plane", "v1.35.2"), ("control plane", FAR)]
            assert (len(made), {x["spec"]["version"] for x in plane.all("Machine")}) == (5, {FAR})
            cluster = plane.one("Cluster")
            assert upgrade.ANNOTATION not in cluster["metadata"]["annotations"]
            assert upgrade.CONDITION not in {each["type"] for each in cluster["status"]["conditions"]}

    t.tell(story)
    plan = asyncio.run(preview.of_state(backups.snapshot_of(saved)))
    assert [(each.phase, each.owner.name) for each in plan.changes] == [
        (1, "c-cp"),
        (2, "c-cp"),
        (3, "c-md"),
        (3, "c-mp"),
    ]
    assert (plan.summary.replace, plan.summary.create, plan.warnings) == (5, 0, ())


def test_a_revert_halts_the_upgrade_and_a_sick_cluster_begins_none():
    async def story():
        async with t.plane(*m.sim_cluster(workers=1)) as plane:
            await plane.apply(m.machine_template("c-cp", failBootstrap=True), wait=0)
            await steer(plane, to(FAR), "cluster/c", wait=60)
            assert "KubeadmControlPlane c-cp to run v1.35.0" in plane.condition("Upgrading")["message"]
            with pytest.raises(Failure, match="It is Failed"):
                await steer(plane, to("v1.37.0"), "cluster/c")
            await plane.apply(m.control_plane(), wait=120)
            assert plane.condition("Upgrading")["reason"] == "Halted"
            assert {x["spec"]["version"] for x in (*plane.all("Machine"), plane.one("KubeadmControlPlane"))} == {
                m.VERSION
            }
            stored = [x for x in plane.world.server.everything() if x["metadata"].get("namespace")]
            assert "UpgradeUnfinished" in str(Patient(stored).found())
            await plane.apply(m.machine_template("c-cp"), wait=0)
            await steer(plane, to(FAR), "cluster/c", wait=120)
            assert {x["spec"]["version"] for x in plane.all("Machine")} == {FAR}

    t.tell(story)


@pytest.mark.parametrize(
    ("listed", "is_capyard", "of_workers"),
    [
        (None, True, [FAR]),
        pytest.param([m.VERSION, "v1.35.0", FAR], False, [FAR], marks=pytest.mark.e2e),
        pytest.param(None, False, ["v1.35.0", FAR], marks=pytest.mark.e2e),
    ],
)
def test_a_topology_rolls_its_workers_once_unless_upstream_knows_no_way(listed, is_capyard, of_workers, monkeypatch):
    async def has_controller(finder, cluster):
        return is_capyard

    async def story():
        async with t.plane(t.cluster_class(kubernetesVersions=listed), t.cluster()) as plane:
            made = births(plane)
            await steer(plane, to(FAR), "cluster/c", wait=120)
            assert [version for role, version in made if role == "control plane"] == ["v1.35.0", FAR]
            assert [version for role, version in made if role == "worker"] == of_workers

    monkeypatch.setattr(beginning, "has_controller", has_controller)
    t.tell(story)


@pytest.mark.e2e
def test_pinned_templates_are_copied_for_each_step_or_stop_the_upgrade():
    far = "infrastructure.cluster.x-k8s.io/v1beta2"

    def template(name, image):
        return m.manifest(far, "FarMachineTemplate", name, {"template": {"spec": {"image": image}}})

    async def story():
        async with t.plane(*m.sim_cluster(workers=0)) as plane:
            plane.world.server.install(crd_of(far, "FarMachineTemplate"))
            hosts = {"spec": {"infrastructureRef": m.ref(far, "FarMachineTemplate", "w")}}
            await plane.apply(template("w", "k8s-v1.34.3-b7"), m.deployment(replicas=0, template=hosts), wait=5)
            with pytest.raises(Failure, match="Create FarMachineTemplate w-v1-35-0 with the image"):
                await steer(plane, to("v1.35.0"), "cluster/c")
            await plane.apply(template("w", "k8s-v1.34.3"), wait=0)
            await steer(plane, to("v1.35.0"), "cluster/c")
            used = plane.one("MachineDeployment")["spec"]["template"]["spec"]["infrastructureRef"]["name"]
            images = {t.name_of(x): x["spec"]["template"]["spec"]["image"] for x in plane.all("FarMachineTemplate")}
            assert (images[used], images["w"]) == ("k8s-v1.35.0", "k8s-v1.34.3")

    t.tell(story)


def test_the_plan_of_a_foreign_control_planes_upgrade_counts_the_workers_that_follow():
    far = "far.example.com/v1"
    status = {"version": m.VERSION, "initialized": True, "observedGeneration": 1}
    plane = m.manifest(far, "FarPlane", "p", {"version": m.VERSION}, namespace="default") | {"status": status}
    steps = route.of_parts(
        Goal.of(FAR, ()),
        *(msgspec.convert(x, y) for x, y in ((plane, Unstructured), ([m.deployment()], list[Unstructured]))),
    )
    record = upgrade.Upgrade(version=upgrade.FORMAT, cluster="c", to=FAR, steps=tuple(steps))
    changed = {
        "metadata": {"annotations": upgrade.annotation(record)},
        "spec": {"controlPlaneRef": m.ref(far, "FarPlane", "p")},
    }
    workers = [x for x in backups.grown() if not t.name_of(x).startswith("c-cp")]
    saved = [plane, *(merge_patch(x, changed) if x["kind"] == "Cluster" else x for x in workers)]
    plan = asyncio.run(preview.of_state(backups.snapshot_of(saved)))
    assert [(each.owner.name, each.count) for each in plan.changes] == [("c-md", 2)]
    assert [each.reasons[0].message for each in plan.provider_decisions] == [f"spec.version: {m.VERSION} -> {FAR}"]
