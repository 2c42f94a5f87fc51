"""Workers through deletions, rollouts and health checks, with the real controllers in the in-memory world."""

import asyncio
from pathlib import Path

import pytest

from capyard.api import keys
from capyard.kube import yaml
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import plans, pools
from tests.support.operator import CHECK, name_of, operating, reason_of, tell

HOOK = f"{keys.PRE_TERMINATE_HOOK}/mine"
NEXT = "v1.34.9"
ON_DELETE = {"rollout": {"strategy": {"type": "OnDelete"}}}


@pytest.mark.parametrize("in_pool", [False, True])
def test_the_node_of_a_machine_that_is_deleted_while_it_boots_goes_too(in_pool):
    async def story():
        async with operating(*m.sim_cluster(workers=0)) as op:
            if in_pool:
                config, hosts, pool = pools.sim_pool(replicas=1)
                await op.apply(config, merge_patch(hosts, {"spec": {"bootSeconds": 15}}), pool, wait=5)
            else:
                config, host, machine = m.standalone_machine("alone")
                await op.apply(config, merge_patch(host, {"spec": {"bootSeconds": 15}}), machine, wait=5)
            ((name, machine),) = op.workers().items()
            await op.annotate(machine, HOOK)
            assert not op.worker_nodes()
            await op.delete(machine)
            assert name in op.worker_nodes()
            await op.annotate(machine, HOOK, None, wait=60)
            assert name not in {*op.workers(), *op.worker_nodes()}

    tell(story)


@pytest.mark.parametrize("deleted", ["deployment", "deployment in the foreground", "set"])
def test_a_drain_timeout_reaches_the_machines_of_a_deployment_or_set_that_is_being_deleted(deleted):
    async def story():
        async with operating(*m.sim_cluster(workers=1)) as op:
            (name,) = op.workers()
            op.site.set_reachable(False)
            await asyncio.sleep(60)
            (machine_set,) = op.world.server.objects("cluster.x-k8s.io", "MachineSet")
            propagation = "Foreground" if "foreground" in deleted else "Background"
            await op.delete(machine_set if deleted == "set" else m.deployment(), propagation=propagation)
            assert reason_of(op.workers()[name], "Deleting") == "DrainingNode"
            assert "nodeDrainTimeoutSeconds of MachineDeployment c-md" in str(op.workers()[name]["status"])
            timeouts = {"nodeDrainTimeoutSeconds": 5, "nodeVolumeDetachTimeoutSeconds": 5}
            await op.patch(m.deployment(), {"spec": {"template": {"spec": {"deletion": timeouts}}}})
            assert name not in op.workers()

    tell(story)


def test_a_dead_old_machine_is_replaced_by_a_new_one_in_an_on_delete_rollout_although_its_template_is_gone():
    async def story():
        async with operating(*m.sim_cluster(workers=3), CHECK) as op:
            template = {"spec": {"version": NEXT, "infrastructureRef": {"name": "next"}}}
            await op.apply(m.machine_template("next"), m.deployment(replicas=3, template=template, **ON_DELETE))
            await op.delete(m.machine_template("c-md"))
            dead, *others = op.workers()
            await op.power_off(dead)
            assert (set(op.workers(m.VERSION)), len(op.workers(NEXT))) == (set(others), 1)

    tell(story)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_dead_old_machine_is_replaced_while_an_on_delete_rollout_is_paused(has_begun):
    async def story():
        async with operating(*m.sim_cluster(workers=2), CHECK) as op:
            await op.apply(m.deployment(version=NEXT, paused=not has_begun, **ON_DELETE))
            await op.patch(m.deployment(), {"spec": {"paused": True}})
            dead, other = op.workers()
            await op.power_off(dead)
            assert (dead in op.workers(), other in op.workers(), len(op.workers(m.VERSION))) == (False, True, 2)

    tell(story)


@pytest.mark.parametrize(
    ("host", "version", "waits"),
    [({"failBootstrap": True}, NEXT, False), ({}, "v1.35.0", False), ({"bootSeconds": 3000}, NEXT, True)],
    ids=["a failed bootstrap", "a failed preflight check", "no sign of failure"],
)
def test_a_dead_old_machine_is_replaced_by_its_own_set_while_a_rolling_update_is_stuck(host, version, waits):
    async def story():
        check = merge_patch(CHECK, {"spec": {"checks": {"nodeStartupTimeoutSeconds": 0}}})
        async with operating(*m.sim_cluster(workers=2), check) as op:
            dead, other = op.workers()
            template = {"spec": {"version": version, "infrastructureRef": {"name": "next"}}}
            await op.apply(m.machine_template("next", **host), m.deployment(template=template))
            await op.power_off(dead)
            assert (dead in op.workers()) == waits
            await asyncio.sleep(600)
            assert (dead in op.workers(), other in op.workers(), len(op.workers(m.VERSION))) == (False, True, 2)

    tell(story)


def test_max_in_flight_counts_across_the_sets_of_an_on_delete_rollout():
    async def story():
        async with operating(*m.sim_cluster(workers=2), CHECK) as op:
            await op.apply(m.deployment(version=NEXT, remediation={"maxInFlight": 1}, **ON_DELETE))
            await op.delete(next(iter(op.workers().values())))
            for machine in op.workers().values():
                await op.annotate(machine, HOOK)
            await op.power_off(*op.workers())
            reasons = sorted(reason_of(each, "OwnerRemediated") for each in op.workers().values())
            assert reasons == ["MachineDeleting", "RemediationDeferred"]

    tell(story)


@pytest.mark.parametrize(
    ("spec", "versions"),
    [(ON_DELETE, [NEXT]), (ON_DELETE, [NEXT, m.VERSION]), (ON_DELETE | {"paused": True}, [NEXT])],
    ids=["new", "new and old", "paused"],
)
def test_a_pending_rollout_is_scaled_down_by_the_annotated_machines_as_planned(spec, versions, tmp_path):
    async def story():
        async with operating(*m.sim_cluster(workers=6)) as op:
            await op.apply(m.deployment(replicas=6, version=NEXT, **ON_DELETE))
            await op.delete(next(iter(op.workers().values())))
            await op.apply(m.deployment(replicas=6, version=NEXT, **spec))
            chosen = {max(op.workers(version)) for version in versions}
            for name in chosen:
                await op.annotate(op.workers()[name], keys.DELETE_MACHINE)
            before, smaller = set(op.workers()), m.deployment(replicas=6 - len(chosen), version=NEXT, **spec)
            (file := tmp_path / "input.json").write_text(plans.as_input([smaller]))
            plan = op.plan(file)
            await op.apply(smaller)
            assert set(op.workers()) == before - chosen
            assert plans.counts(plan) == {("c-md", "delete"): len(chosen)}
            assert {name for name in before if name in str(plan["changes"])} == chosen

    tell(story)


def test_a_rolling_update_is_scaled_down_by_an_annotated_new_machine():
    async def story():
        async with operating(*m.sim_cluster(workers=3)) as op:
            slow = {"spec": {"version": NEXT, "infrastructureRef": {"name": "slow"}}}
            await op.apply(m.machine_template("slow", bootSeconds=500), m.deployment(replicas=3, template=slow))
            ((name, machine),) = op.workers(NEXT).items()
            await op.annotate(machine, keys.DELETE_MACHINE)
            await op.annotate(machine, HOOK)
            await op.patch(m.deployment(), {"spec": {"replicas": 2}})
            assert [key for key, each in op.workers().items() if dig(each, "metadata", "deletionTimestamp")] == [name]
            assert len(op.workers(m.VERSION)) == 3
            await op.annotate(machine, HOOK, None, wait=1500)
            assert len(op.workers()) == len(op.workers(NEXT)) == 2

    tell(story)


def test_a_machine_is_not_replaced_for_a_check_that_was_deleted_while_the_cluster_was_paused():
    async def story():
        async with operating(*m.sim_cluster(workers=1), CHECK) as op:
            ((name, machine),) = op.workers().items()
            await op.delete(m.machine_template("c-md"))
            await op.annotate(machine, keys.REMEDIATE_MACHINE, wait=60)
            assert reason_of(op.workers()[name], "OwnerRemediated") == "RemediationDeferred"
            await op.patch(m.cluster(), {"spec": {"paused": True}})
            await op.delete(CHECK)
            await op.apply(m.machine_template("c-md"))
            await op.patch(m.cluster(), {"spec": {"paused": False}})
            left = [
                reason_of(op.workers()[name], each) for each in ("HealthCheckSucceeded", "OwnerRemediated", "Ready")
            ]
            assert left == [None, None, "Ready"]

    tell(story)


def test_the_examples_selector_matches_only_workers_and_replaces_none_that_an_earlier_example_made():
    file = Path(__file__).parents[2] / "examples" / "sim.yaml"
    objects = [each.value for each in yaml.load_all(file.read_bytes(), file.name)]
    (deployment,) = (each for each in objects if each["kind"] == "MachineDeployment")
    without = {keys.DEPLOYMENT_NAME: None}
    earlier = {"spec": {"selector": {"matchLabels": without}, "template": {"metadata": {"labels": without}}}}

    async def story():
        async with operating(*(merge_patch(each, earlier) if each is deployment else each for each in objects)) as op:
            before = set(op.workers())
            await op.apply(*objects)
            wanted = deployment["spec"]["selector"]["matchLabels"].items()
            machines = op.world.server.objects("cluster.x-k8s.io", "Machine")
            assert len(before) == 2
            assert {name_of(each) for each in machines if wanted <= each["metadata"]["labels"].items()} == before

    tell(story)
