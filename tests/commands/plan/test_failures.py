"""Plans of clusters in which something has failed, or is stuck."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from capyard.commands.plan import preview
from capyard.fakeapi import kinds
from capyard.fakeapi.rest import Rest
from capyard.kube.objects import to_json
from capyard.manifests import reading
from capyard.simulator import clock
from tests.support import backups, plans, pools
from tests.support import manifests as m
from tests.support.patients import Patient, ago, name
from tests.support.plans import counts, warnings
from tests.support.transfer import in_lab, settle

OLDER = "v1.34.1"


@pytest.fixture
def plan(tmp_path):
    def plan(objects, change=None, taken=None):
        snapshot = backups.snapshot_of(obj for obj in objects if obj["kind"] != "Lease")
        snapshot = replace(snapshot, taken=taken or snapshot.taken)
        (file := tmp_path / "input.json").write_text(plans.as_input(change or ()))
        work = (
            preview.of_apply_to_backup(snapshot, reading.read([file]), None) if change else preview.of_state(snapshot)
        )
        with ThreadPoolExecutor() as pool:  # A plan has an event loop of its own.
            return to_json(pool.submit(asyncio.run, work).result())

    return plan


def using(template):
    return {"spec": {"infrastructureRef": m.ref(m.SIM, "SimMachineTemplate", template)}}


def renamed(objects, prefix):
    """As if another provider, which a plan cannot run, had made them."""
    return json.loads(json.dumps(objects).replace('"Sim', f'"{prefix}'))


def setting(obj, type_, status, reason, message="", **time):
    others = [each for each in obj["status"]["conditions"] if each["type"] != type_]
    new = {"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": ago(**time)}
    obj["status"]["conditions"] = [*others, new]


async def after_a_failed_bootstrap(lab, parent):
    plane = await lab.plane(m.sim_cluster("c", 1, 1))
    await plane.apply([m.machine_template("bad", failBootstrap=True), parent])
    await settle()
    # A real template does not say that it will fail.
    return json.loads(json.dumps(plane.objects()).replace('"failBootstrap": true', '"failBootstrap": false'))


@pytest.mark.parametrize("provider", ["Sim", "Far"])
@in_lab
async def test_a_worker_whose_bootstrap_has_failed_blocks_the_rollout(lab, plan, provider):
    objects = renamed(await after_a_failed_bootstrap(lab, m.deployment(replicas=1, template=using("bad"))), provider)
    (failed,) = (name(each) for each in Patient(objects).all("Machine") if "nodeRef" not in each["status"])

    found = plan(objects, taken=clock.now())
    assert counts(found) == {}
    assert f"Machine {failed}:" in warnings(found)["blocked"]
    assert "Bootstrap failed" in warnings(found)["blocked"]

    corrected = plan(objects, renamed([m.deployment(replicas=1)], provider), clock.now())
    assert (corrected["changes"][0]["machines"], corrected["warnings"]) == ([failed], [])


@in_lab
async def test_a_health_check_replaces_the_failed_worker_with_one_that_fails_too(lab, plan):
    objects = await after_a_failed_bootstrap(lab, m.deployment(replicas=1, template=using("bad")))
    (failed,) = (name(each) for each in Patient(objects).all("Machine") if "nodeRef" not in each["status"])
    check = {"clusterName": "c", "selector": {"matchLabels": {"pool": "c-md"}}}

    found = plan(objects, [m.manifest(m.CORE, "MachineHealthCheck", "c", check)], clock.now())

    assert [(each["action"], each["machines"]) for each in found["changes"]] == [("replace", [failed])]
    assert f"it is made like Machine {failed}" in warnings(found)["blocked"]


@in_lab
async def test_a_control_plane_machine_whose_bootstrap_has_failed_blocks_the_rollout(lab, plan):
    found = plan(await after_a_failed_bootstrap(lab, m.control_plane(machineTemplate=using("bad"))), taken=clock.now())
    assert (counts(found), list(warnings(found))) == ({}, ["blocked"])


@in_lab
async def test_a_pools_member_whose_bootstrap_fails_blocks_its_rollout(lab, plan):
    plane = await lab.plane([*m.sim_cluster("c", 1, None), *pools.sim_pool(replicas=1)])
    await plane.patch("SimMachinePool", "c-mp", {"spec": {"failBootstrap": True}})
    await settle()
    found = plan(plane.objects(), taken=clock.now())
    assert (counts(found), list(warnings(found))) == ({}, ["blocked"])


@in_lab
async def test_a_new_token_is_no_change_to_another_providers_pool(lab, plan):
    plane = await lab.plane([*m.sim_cluster("c", 1, None), *pools.sim_pool(replicas=1)])
    found = plan(renamed(plane.objects(), "Far"), taken=clock.now())
    assert "bootstrapToken" not in str(found)


@in_lab
async def test_a_host_that_is_booting_is_waited_for_but_not_for_ever(lab, plan):
    plane = await lab.plane(m.sim_cluster("c", 1, 1))
    await plane.apply([m.machine_template("slow", bootSeconds=9000), m.deployment(replicas=1, template=using("slow"))])
    await settle()
    for objects in (plane.objects(), renamed(plane.objects(), "Far")):
        soon = plan(objects, taken=clock.now())
        assert (counts(soon), soon["warnings"]) == ({("c-md", "delete"): 1}, [])
    late = plan(plane.objects(), taken=clock.now() + timedelta(minutes=30))
    assert (counts(late), "no Node has joined in 20 minutes" in warnings(late)["blocked"]) == ({}, True)


@in_lab
async def test_a_drain_that_a_budget_blocks_ends_only_by_a_timeout(lab, plan):
    plane = await lab.plane(m.sim_cluster("c", 1, 2))
    (site,) = lab.hosts.sites.values()
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "a"}}}
    with site.change() as cluster:
        rest = Rest(cluster.store)
        rest.create(kinds.BUDGET, "default", m.manifest("policy/v1", "PodDisruptionBudget", "a", budget))
        for node in (each for each in cluster.hosts if each.startswith("c-md")):
            spec = {"nodeName": node, "containers": [{"name": "a", "image": "a"}]}
            rest.create(kinds.POD, "default", m.manifest("v1", "Pod", node, spec, labels={"app": "a"}))
    await plane.apply([m.deployment(version=OLDER)])
    await settle()

    found = plan(plane.objects(), taken=clock.now())
    assert found["summary"]["delete"] + found["summary"]["replace"] == 1
    assert "PodDisruptionBudget default/a" in warnings(found)["blocked"]

    limited = m.deployment(version=OLDER, template={"spec": {"deletion": {"nodeDrainTimeoutSeconds": 200}}})
    found = plan(plane.objects(), [limited], clock.now())
    assert (found["summary"]["delete"] + found["summary"]["replace"], found["warnings"]) == (2, [])


@pytest.mark.parametrize(
    "condition",
    [
        ("InfrastructureReady", "False", "HostStopped", "The host has stopped"),
        ("EtcdMemberHealthy", "False", "NotHealthy", "Its etcd member does not answer"),
        ("EtcdMemberHealthy", "False", "NotHealthy", "Its etcd member has raised NOSPACE. Disarm the alarm"),
        ("SchedulerPodHealthy", "False", "Failed", "kube-scheduler has exited"),
    ],
)
def test_a_broken_control_plane_machine_blocks_scaling(plan, condition):
    patient = Patient(backups.grown(control_planes=3, workers=None))
    setting(patient.one("Machine", "c-cp"), *condition)
    found = plan(patient.objects, [m.control_plane(replicas=5)])
    assert (counts(found), condition[-1] in warnings(found)["blocked"]) == ({}, True)


@pytest.mark.parametrize("stage", ["WaitingForVolumeDetach", "WaitingForInfrastructureDeletion"])
def test_a_deletion_that_has_lasted_is_not_taken_to_end(plan, stage):
    patient = Patient(renamed(backups.grown(), "Far"))
    patient.worker()["metadata"]["deletionTimestamp"] = ago(hours=1)
    setting(patient.worker(), "Deleting", "True", stage, "Still waiting")
    assert "its deletion is stuck. Still waiting" in warnings(plan(patient.objects))["blocked"]


def test_no_machine_joins_a_cluster_that_cannot_be_reached(plan):
    patient = Patient()
    setting(patient.one("Cluster"), "RemoteConnectionProbe", "False", "ProbeFailed")
    found = plan(patient.objects, [m.deployment(version=OLDER)])
    assert (found["summary"]["replace"], found["summary"]["delete"], "blocked" in warnings(found)) == (0, 0, True)


@pytest.mark.parametrize(("spare", "replaced"), [("free", 2), ("quarantined", 0), ("of another rack", 0)])
def test_a_rollout_on_ssh_needs_a_free_server(plan, spare, replaced):
    def server(name, rack="a", **annotations):
        annotated = {f"capyard.dev/{key}": value for key, value in annotations.items()}
        return m.manifest(m.SIM, "SSHHost", name, {}, namespace="default", labels={"rack": rack}, annotations=annotated)

    patient = Patient(renamed(backups.grown(), "SSH"))
    patient.one("SSHMachineTemplate", "c-md")["spec"]["template"]["spec"]["hostSelector"] = {
        "matchLabels": {"rack": "a"}
    }
    servers = [server(name(each), claim=each["spec"]["providerID"]) for each in patient.all("Machine")]
    servers.append(
        {"free": server("x"), "quarantined": server("x", quarantine=""), "of another rack": server("x", "b")}[spare]
    )
    found = plan([*patient.objects, *servers], renamed([m.deployment(version=OLDER)], "SSH"))
    assert found["summary"]["replace"] + found["summary"]["delete"] == replaced
    assert ("no SSHHost is free" in warnings(found).get("blocked", "")) == (not replaced)


def test_a_rollout_to_ignition_is_blocked_on_hosts_that_cannot_run_it(plan):
    ignition = {"template": {"spec": {"bootstrap": {"configRef": {"name": "flatcar"}}}}}
    edits = [m.config_template("flatcar", format="ignition"), m.deployment(**ignition)]
    found = plan(renamed(backups.grown(), "Local"), renamed(edits, "Local"))
    assert found["summary"]["replace"] + found["summary"]["delete"] == 0
    assert "cannot run the format ignition" in warnings(found)["blocked"]
