"""What a cluster's row says in each sort of trouble, with the real controllers in the in-memory world."""

import asyncio
from datetime import timedelta

from capyard.api import keys
from capyard.query.fleet import blockers, causes, rows
from capyard.query.fleet.rows import Health
from capyard.simulator import clock
from tests.support import manifests as m
from tests.support.fleet import family_of, objects_of, row_of
from tests.support.operator import CHECK, operating, tell

BROKEN = m.machine_template("broken", failBootstrap=True)


def using(template):
    return {"spec": {"template": {"spec": {"infrastructureRef": {"name": template}}}}}


def row(op):
    return row_of(op.world, clock.now())


def blocking(op, kind):
    (goal,) = objects_of(op.world, kind)
    return [each.reason for each in blockers.of(goal, family_of(op.world), clock.now())]


def test_a_cluster_is_provisioned_and_upgraded_without_ever_looking_unwell():
    async def until_healthy(op):
        seen = []
        while not seen or seen[-1] is not Health.HEALTHY or len(set(seen)) == 1:
            await asyncio.sleep(7)
            seen.append(row(op).health)
            assert len(seen) < 300, seen
            assert blocking(op, "MachineDeployment") == blocking(op, "KubeadmControlPlane") == []
        return set(seen)

    async def story():
        async with operating() as op:
            slow = [m.machine_template(name, bootSeconds=200) for name in ("c-cp", "c-md")]
            await op.apply(*slow, *m.sim_cluster()[2:], wait=0)
            assert await until_healthy(op) <= {Health.PROVISIONING, Health.UPDATING, Health.HEALTHY}
            await op.apply(m.control_plane(version="v1.35.0"), m.deployment(version="v1.35.0"), wait=0)
            assert await until_healthy(op) == {Health.UPDATING, Health.HEALTHY}
            await asyncio.sleep(5)
            settled = row(op)
            assert family_of(op.world).speaks_for_itself
            assert (settled.versions, settled.rollout, settled.cause) == (["v1.35.0"], None, None)
            assert timedelta(days=360) < settled.first_expiry - clock.now() <= timedelta(days=366)

    tell(story)


def test_a_rollout_to_a_template_that_cannot_boot_has_failed_although_the_cluster_is_available():
    async def story():
        async with operating(*m.sim_cluster(), BROKEN) as op:
            await op.patch(m.deployment(), using("broken"))
            found = row(op)
            assert family_of(op.world).has("Available")
            assert (found.health, found.rollout.state, found.rollout.done) == (Health.FAILED, "RollingOut", 1)
            assert (found.cause.kind, found.cause.reason) == ("Machine", "BootstrapFailed")
            assert f"capyard logs machine {found.cause.name} -n default" in found.cause.advice
            assert len(causes.of_cluster(family_of(op.world), clock.now())) == 1
            assert (blocking(op, "MachineDeployment"), blocking(op, "KubeadmControlPlane")) == (["BootstrapFailed"], [])

            await op.patch(m.deployment(), using("missing"))
            lacking = causes.of_cluster(family_of(op.world), clock.now())
            assert [each.final for each in lacking if "SimMachineTemplate missing does not" in each.message] == [True]
            await op.patch(m.deployment(), using("c-md"))
            assert row(op).health is Health.HEALTHY

    tell(story)


def test_a_control_plane_that_cannot_boot_is_the_only_cause_however_many_workers_wait_for_it():
    async def story():
        async with operating(m.machine_template("c-cp", failBootstrap=True), *m.sim_cluster()[1:]) as op:
            await asyncio.sleep(900)
            (cause,) = causes.of_cluster(family_of(op.world), clock.now())
            assert (cause.name[:5], cause.reason, row(op).health) == ("c-cp-", "BootstrapFailed", Health.FAILED)
            assert blocking(op, "MachineDeployment") == ["BootstrapFailed"]

    tell(story)


def test_a_long_wait_becomes_stuck_and_machines_in_the_same_state_share_a_cause():
    async def story():
        async with operating(*m.sim_cluster(workers=0), m.machine_template("slow", bootSeconds=3000)) as op:
            await op.patch(m.deployment(), {"spec": using("slow")["spec"] | {"replicas": 3}})
            assert (row(op).health, row(op).cause.advice) == (Health.PROVISIONING, "")
            await asyncio.sleep(600)
            assert (row(op).health, len(row(op).cause.others), row(op).cause.final) == (Health.STUCK, 2, False)

    tell(story)


def test_a_lost_host_needs_a_person_unless_a_health_check_covers_it():
    async def story():
        async with operating(*m.sim_cluster()) as op:
            first = min(op.workers())
            await op.power_off(first)
            assert (row(op).health, row(op).cause.name, row(op).cause.final) == (Health.DEGRADED, first, True)
            await op.apply(CHECK, wait=120)
            assert row(op).health is Health.HEALTHY
            with op.site.change() as cluster:
                cluster.set_power(min(op.workers()), on=False)
            await asyncio.sleep(5)
            assert (row(op).health, row(op).cause.final) == (Health.DEGRADED, False)

            (leader,) = (each.name for each in family_of(op.world).machines if keys.CONTROL_PLANE in each.labels)
            await op.power_off(leader)
            assert (row(op).health, row(op).cause.name) == (Health.UNAVAILABLE, leader)

    tell(story)


def test_a_pause_of_the_cluster_or_of_one_part_shows_and_blocks():
    async def story():
        async with operating(*m.sim_cluster()) as op:
            await op.annotate(m.control_plane(), keys.PAUSED, wait=5)
            found = row(op)
            assert (found.health, found.paused, found.cause.kind) == (Health.PAUSED, True, "KubeadmControlPlane")
            assert (blocking(op, "KubeadmControlPlane"), blocking(op, "MachineDeployment")) == (["Paused"], [])
            await op.annotate(m.control_plane(), keys.PAUSED, None, wait=5)
            await op.patch(m.cluster(), {"spec": {"paused": True}}, wait=0)
            assert (row(op).health, blocking(op, "MachineDeployment")) == (Health.PAUSED, ["Paused"])
            family = family_of(op.world)
            assert {rows.of_machine(each, family, clock.now()).paused for each in family.machines} == {True}

    tell(story)


def test_a_hold_is_the_root_cause():
    async def story():
        async with operating(*m.sim_cluster()) as op:
            await op.delete({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "c-ca"}})
            found = row(op)
            assert (found.held, found.paused, found.cause.reason) == (True, False, "CAMissing")
            assert found.health is Health.HELD

    tell(story)
