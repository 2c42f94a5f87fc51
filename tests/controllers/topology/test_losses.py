"""Restores and crashes after which upstream replaces hosts, makes objects twice, or keeps what a class has dropped."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from capyard.api import keys
from capyard.kube.objects import dig
from capyard.kube.patches import diff, merge_patch
from capyard.topology import applied
from tests.support import manifests as m
from tests.support import restores
from tests.support import topologies as t
from tests.support.policies import FOR_YEARS, policy

WORKERS = ("MachineDeployment", "MachineSet", "Machine", "SimMachine", "KubeadmConfig")
MADE = (*WORKERS, "SimCluster", "KubeadmControlPlane", "SimMachineTemplate", "KubeadmConfigTemplate")


def shape(plane):
    """Which objects there are, and which hosts there have ever been."""
    hosts = [(each.event, each.host) for each in plane.world.hosts.ledger if each.event.startswith(("host", "site"))]
    return {kind: plane.names(kind) for kind in MADE}, hosts


@asynccontextmanager
async def disaster(cls=None, cluster=None):
    """A second plane, the objects of the first as Velero would restore them with no field managers, and their shape."""
    async with t.plane(cls or t.cluster_class(), cluster or t.cluster()) as first:
        assert first.is_settled()
        found = (each for each in first.world.server.everything() if each["metadata"].get("namespace") == "default")
        saved = restores.in_veleros_order(restores.as_restored(each) for each in found if each["kind"] != "Event")
    async with t.plane(hosts=first.world.hosts, seed=1) as second:
        second.world.plane = first.world.plane
        await second.stop()
        second.start()
        yield second, saved, shape(first)


def without(saved, *kinds):
    return [each for each in saved if each["kind"] not in kinds]


def only(saved, *kinds):
    return [each for each in saved if each["kind"] in kinds]


@pytest.mark.parametrize("comes_after", [(), ("Secret",), ("Secret", "SimCluster"), ("SimMachineTemplate",), None])
def test_a_cluster_from_git_finds_its_parts_and_changes_nothing(comes_after):
    async def story():
        async with disaster() as (plane, saved, before):
            parts = without(saved, "Cluster")
            early = parts if comes_after is None else only(parts, *comes_after, "ClusterClass")
            git = t.cluster()
            if comes_after == ():  # An empty plane can know of it only by its endpoint.
                git["spec"]["controlPlaneEndpoint"] = only(saved, "Cluster")[0]["spec"]["controlPlaneEndpoint"]
            await plane.create(*early, wait=1)
            await plane.apply(git)
            if late := [each for each in parts if each not in early]:
                assert plane.condition("Held")["status"] == "True"
            await plane.create(*late, wait=200)
            assert plane.is_settled(), plane.condition("Held")
            assert shape(plane) == before

    t.tell(story)


@pytest.mark.e2e
def test_a_cluster_from_git_whose_class_is_late_gets_no_new_machines():
    async def story():
        async with disaster() as (plane, saved, before):
            await plane.apply(t.cluster())
            await plane.create(*without(saved, "Cluster", "ClusterClass", "Machine"))
            assert not plane.all("Machine")
            await plane.create(*only(saved, "ClusterClass", "Machine"), wait=200)
            assert plane.is_settled(), plane.condition("Held")
            assert shape(plane) == before

    t.tell(story)


@pytest.mark.e2e
def test_an_endpoint_that_a_patch_gives_is_asked_before_anything_is_made():
    async def story():
        async with disaster() as (plane, saved, _):
            endpoint = only(saved, "Cluster")[0]["spec"]["controlPlaneEndpoint"]
            selector = {
                "apiVersion": m.SIM,
                "kind": "SimClusterTemplate",
                "matchResources": {"infrastructureCluster": True},
            }
            change = {"op": "add", "path": "/spec/template/spec/controlPlaneEndpoint", "value": endpoint}
            patch = {"name": "endpoint", "definitions": [{"selector": selector, "jsonPatches": [change]}]}
            await plane.apply(*t.templates(), t.cluster_class(patches=[patch]), t.cluster())
            assert plane.condition("Held")["reason"] == "AlreadyRunning"
            assert not plane.all("SimCluster")

    t.tell(story)


@pytest.mark.parametrize(
    "late",
    [("MachineDeployment",), ("MachineDeployment", "MachineSet"), ("SimCluster", "KubeadmControlPlane"), WORKERS],
)
def test_what_arrives_late_is_waited_for(late):
    async def story():
        async with disaster() as (plane, saved, before):
            await plane.create(*without(saved, *late), wait=600)
            assert not plane.all(late[0])
            await plane.create(*only(saved, *late), wait=200)
            assert plane.is_settled(), plane.condition("Held")
            assert shape(plane) == before

    t.tell(story)


@pytest.mark.e2e
def test_a_lost_deployment_is_made_again_for_its_machines_when_the_operator_asks():
    async def story():
        async with t.plane(t.cluster_class(), t.cluster(deployments=[t.entry(replicas=None)])) as plane:
            await plane.patch(plane.one("MachineDeployment"), {"spec": {"replicas": 2}})
            before = shape(plane)
            await plane.delete(plane.one("MachineDeployment"), propagation="Orphan", wait=600)
            assert not plane.all("MachineDeployment")
            assert f"{keys.REMAKE}=a" in plane.condition()["message"]
            await plane.patch(plane.one("Cluster"), {"metadata": {"annotations": {keys.REMAKE: "a"}}})
            await plane.apply(t.cluster_class(worker={"minReadySeconds": 1}))
            assert plane.is_settled()
            assert shape(plane) == before
            assert keys.REMAKE not in plane.one("Cluster")["metadata"]["annotations"]

    t.tell(story)


def test_what_a_class_drops_goes_though_field_managers_were_lost_and_others_fields_stay():
    taints = [{"key": key, "effect": "NoSchedule", "propagation": "Always"} for key in ("kept", "dropped")]
    rich = {"metadata": {"labels": {"dropped": "x"}}, "taints": taints, "minReadySeconds": 1}
    patches = [t.worker_patch("[echo]")]

    async def story():
        async with disaster(t.cluster_class(worker=rich, patches=patches)) as (plane, saved, _):
            # The class is edited between the backup and the restore.
            await plane.apply(t.cluster_class(worker={"taints": taints[:1]}), wait=0)
            await plane.create(*without(saved, "ClusterClass"), wait=300)
            deployment = plane.one("MachineDeployment")
            assert plane.is_settled(), plane.condition()
            assert (
                "dropped" not in deployment["metadata"]["labels"] | deployment["spec"]["template"]["metadata"]["labels"]
            )
            assert deployment["metadata"]["labels"].keys() >= restores.VELERO_LABELS.keys()
            assert dig(deployment, "spec", "template", "spec", "taints") == taints[:1]
            assert "minReadySeconds" not in deployment["spec"]["template"]["spec"]
            assert "preKubeadmCommands" not in plane.one("KubeadmConfigTemplate", "a")["spec"]["template"]["spec"]

    t.tell(story)


def test_the_clusters_uid_and_a_restores_labels_replace_nothing():
    command = '["echo {{ .builtin.cluster.uid | sha256sum }} {{ len .builtin.cluster.metadata.labels }}"]'

    async def story():
        async with disaster(t.cluster_class(patches=[t.worker_patch(command)])) as (plane, saved, before):
            await plane.create(*saved, wait=300)
            assert plane.is_settled()
            assert shape(plane) == before
            assert not [each for each in plane.requests if each[0] == "dry run"]

    t.tell(story)


@pytest.mark.e2e
def test_the_uid_is_recognised_in_objects_that_upstream_made():
    async def story():
        cls = t.cluster_class(patches=[t.worker_patch('["echo {{ .builtin.cluster.uid }}!"]')])
        async with disaster(cls) as (plane, saved, before):
            unrecorded = {"metadata": {"annotations": {applied.ANNOTATION: None}}}
            await plane.create(*(merge_patch(each, unrecorded) for each in saved), wait=300)
            assert plane.is_settled()
            assert shape(plane) == before

    t.tell(story)


def test_templates_that_hold_template_names_are_replaced_once_for_each_change():
    names = (
        "{{ with .builtin.machineDeployment }}{{ .infrastructureRef.name }} {{ .bootstrap.configRef.name }}{{ end }}"
    )

    async def story():
        async with t.plane(t.cluster_class(patches=[t.worker_patch(f'["echo {names}"]')]), t.cluster()) as plane:
            labelled = merge_patch(
                m.machine_template("k"), {"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}
            )
            await plane.apply(labelled, wait=600)
            assert plane.one("MachineDeployment")["metadata"]["annotations"][keys.REVISION] == "2"
            config, hosts = plane.one("KubeadmConfigTemplate", "a"), plane.one("SimMachineTemplate", "a")
            commands = dig(config, "spec", "template", "spec", "preKubeadmCommands")
            assert commands == [f"echo {t.name_of(hosts)} {t.name_of(config)}"]

    t.tell(story)


@pytest.mark.parametrize("writes", [3, *(pytest.param(n, marks=pytest.mark.e2e) for n in (1, 2, *range(4, 14)))])
def test_a_crash_during_creation_makes_nothing_twice(writes):
    async def story():
        async with t.plane(t.cluster_class()) as plane:
            seen, crashed = [], asyncio.Event()

            def crash(change):
                seen.append(change)
                if sum(each.user == "capyard" for each in seen) == writes and not crashed.is_set():
                    plane.crash()
                    crashed.set()

            plane.world.server.observers.append(crash)
            await plane.apply(t.cluster(), wait=0)
            await crashed.wait()
            await plane.stop()
            plane.start()
            await asyncio.sleep(120)
            assert plane.is_settled()
            made = [each.kind.kind for each in seen if each.old is None]
            assert [made.count(kind) for kind in MADE] == [1, 1, 2, 2, 2, 1, 1, 2, 1]

    t.tell(story)


def test_what_a_class_drops_goes_though_only_the_topologys_own_field_manager_was_lost():
    async def story():
        async with t.plane(t.cluster_class(worker={"minReadySeconds": 1}), t.cluster()) as plane:
            # The API server drops the entries of an API version that it no longer serves.
            await plane.patch(plane.one("MachineDeployment"), {"metadata": {"labels": {"a": "b"}}}, manager="other")
            deployment = plane.one("MachineDeployment")
            others = [each for each in deployment["metadata"]["managedFields"] if each["manager"] != "capi-topology"]
            await plane.patch(deployment, {"metadata": {"managedFields": others}}, wait=1)
            await plane.apply(t.cluster_class(), wait=20)
            deployment = plane.one("MachineDeployment")
            assert plane.is_settled() and deployment["metadata"]["labels"]["a"] == "b"
            assert "minReadySeconds" not in deployment["spec"]["template"]["spec"]

    t.tell(story)


def test_a_release_that_is_older_than_an_entry_does_not_delete_it():
    async def story():
        async with t.plane(cls := t.cluster_class(), t.cluster(), policy()) as plane:
            old = plane.one("Release")["spec"]
            workers = cls["spec"]["workers"]["machineDeployments"]
            workers.append(workers[0] | {"class": "x"})
            await plane.apply(cls, t.cluster(deployments=[t.entry(), t.entry("b", **{"class": "x"})]), wait=200)
            await plane.apply(policy(freezes=FOR_YEARS))
            machines, release = plane.names("Machine"), plane.one("Release")
            await plane.patch(release, {"spec": diff(release["spec"], old)}, wait=200)
            assert len(machines) == 3 and plane.names("Machine") == machines

    t.tell(story)


def test_a_set_that_is_deleted_without_its_owner_goes():
    async def story():
        async with t.plane(t.cluster_class(), t.cluster()) as plane:
            await plane.stop()
            await plane.patch(orphan := plane.one("MachineSet"), {"metadata": {"ownerReferences": None}}, wait=0)
            await plane.delete(orphan, wait=0)
            plane.start()
            await plane.apply(wait=200)
            assert plane.one("MachineSet")["metadata"]["uid"] != orphan["metadata"]["uid"] and plane.is_settled()

    t.tell(story)
