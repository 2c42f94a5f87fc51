"""A class-made cluster from its creation to its deletion, with the real controllers in memory."""

import asyncio

import pytest

from capyard.api import keys
from capyard.kube.api import ApiError
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import topologies as t

TEMPLATES = {"SimClusterTemplate", "KubeadmControlPlaneTemplate", "SimMachineTemplate", "KubeadmConfigTemplate"}
OF_THE_CLASS = {*TEMPLATES, "SimMachinePoolTemplate", "ClusterClass"}
CHECKED = {"worker": {"healthCheck": t.CHECKS}, "controlPlane": {"healthCheck": t.CHECKS}}


def owners(obj):
    return sorted((each["kind"], bool(each.get("controller"))) for each in obj["metadata"].get("ownerReferences", ()))


def left_behind(plane):
    found = (each for each in plane.world.server.everything() if each["metadata"].get("namespace") == "default")
    return {(each["kind"], t.name_of(each)) for each in found if each["kind"] not in ("Event", "ConfigMap")} - {
        (kind, "k") for kind in OF_THE_CLASS
    }


def test_a_cluster_is_made_without_dry_runs_and_then_left_alone_even_after_a_restart():
    async def story():
        async with t.plane(t.cluster_class(**CHECKED), t.cluster(pools=[t.entry("p")])) as plane:
            assert plane.is_settled(), plane.condition()
            assert len(plane.all("Machine")) == 3
            assert not [each for each in plane.requests if each[0] == "dry run"]
            assert keys.CREATING not in plane.one("Cluster")["metadata"]["annotations"]
            assert owners(plane.one("SimCluster")) == owners(plane.one("KubeadmControlPlane")) == [("Cluster", True)]
            assert owners(plane.one("SimMachinePool")) == [("Cluster", False), ("MachinePool", True)]
            assert plane.names("MachineHealthCheck") == plane.names("KubeadmControlPlane") | plane.names(
                "MachineDeployment"
            )
            assert "machineset.topology.cluster.x-k8s.io" in plane.one("MachineSet")["metadata"]["finalizers"]

            await plane.stop()
            plane.requests.clear()
            plane.start()
            await asyncio.sleep(120)
            assert not plane.requests

    t.tell(story)


def test_an_edit_of_a_template_replaces_only_its_machines_and_the_old_copy_goes():
    async def story():
        async with t.plane(t.cluster_class(), t.cluster()) as plane:
            before, copies = plane.names("Machine"), plane.names("KubeadmConfigTemplate", "a")
            await plane.apply(merge_patch(m.config_template("k"), {"metadata": {"labels": {"x": "y"}}}))
            assert plane.one("KubeadmConfigTemplate", "a")["metadata"]["labels"]["x"] == "y"
            assert plane.names("Machine") == before

            await plane.apply(m.config_template("k", preKubeadmCommands=["true"]))
            assert plane.is_settled()
            assert plane.names("Machine") - before == plane.names("Machine", "a")
            assert len(plane.names("Machine") & before) == 1
            assert t.name_of(plane.one("KubeadmConfigTemplate", "a")) not in copies
            assert {"TopologyCreate", "TopologyUpdate", "TopologyDelete"} <= {e["reason"] for e in plane.all("Event")}

    t.tell(story)


def test_what_others_change_is_put_back_unless_the_topology_leaves_it_to_them():
    async def story():
        bounds = {
            f"cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size": n
            for end, n in (("min", "1"), ("max", "5"))
        }
        entries = [t.entry("a"), t.entry("auto", None, bounds)]
        async with t.plane(t.cluster_class(), t.cluster(deployments=entries)) as plane:
            for name in ("a", "auto"):
                await plane.patch(plane.one("MachineDeployment", name), {"spec": {"replicas": 2}}, subresource="scale")
            await plane.apply(t.cluster_class(worker={"minReadySeconds": 1}))
            assert [len(plane.all("Machine", name)) for name in ("a", "auto")] == [1, 2]

    t.tell(story)


def test_entries_and_health_checks_come_and_go_with_all_their_objects():
    async def story():
        async with t.plane(t.cluster_class(**CHECKED), t.cluster(deployments=[])) as plane:
            bare = left_behind(plane)
            for _ in range(2):
                await plane.apply(t.cluster(pools=[t.entry("p")]))
                assert len(plane.all("Machine")) == 3
                await plane.apply(t.cluster(deployments=[]))
                assert left_behind(plane) == bare
            await plane.apply(t.cluster(deployments=[], controlPlane={"healthCheck": {"enabled": False}}))
            assert not plane.all("MachineHealthCheck")

    t.tell(story)


@pytest.mark.e2e
def test_a_deleted_deployment_and_a_deleted_template_are_made_again():
    async def story():
        async with t.plane(t.cluster_class(), t.cluster()) as plane:
            machines = plane.names("Machine")
            await plane.delete(plane.one("SimMachineTemplate", "a"))
            assert plane.one("SimMachineTemplate", "a")
            assert plane.names("Machine") == machines
            await plane.delete(plane.one("MachineDeployment"))
            assert plane.is_settled()
            assert len(plane.names("Machine") - machines) == 1

    t.tell(story)


@pytest.mark.e2e
def test_a_class_in_another_namespace_is_waited_for_and_a_rebase_onto_an_equal_one_replaces_nothing():
    async def story():
        async with t.plane(t.cluster_class()) as plane:
            await plane.apply(t.cluster(classRef={"namespace": "lib"}))
            assert "ClusterClass lib/k does not exist" in plane.condition()["message"]
            await plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lib"}}, namespace="")
            await plane.apply(t.cluster_class(), namespace="lib")
            assert "does not exist in namespace lib" in plane.condition()["message"]
            assert not plane.all("SimCluster")
            await plane.apply(*t.templates(), namespace="lib")
            assert plane.is_settled()

            machines = plane.names("Machine")
            await plane.apply(*t.templates("other"), t.cluster_class("other"), t.cluster(classRef={"name": "other"}))
            assert dig(plane.one("SimCluster"), "metadata", "annotations", keys.CLONED_FROM_NAME) == "other"
            assert plane.names("Machine") == machines

    t.tell(story)


def test_a_write_that_is_refused_shows_in_the_condition_and_leaves_no_templates_behind():
    async def story():
        bad = t.cluster_class(patches=[t.worker_patch("yes", "/spec/template/spec/format")])
        async with t.plane(bad, t.cluster()) as plane:
            assert plane.condition()["reason"] == "ReconcileFailed"
            assert "format" in plane.condition()["message"]
            assert plane.condition("Available")["status"] == "False"
            await plane.apply(t.cluster_class())
            assert plane.is_settled()
            assert len(plane.all("SimMachineTemplate", "a")) == len(plane.all("KubeadmConfigTemplate", "a")) == 1

    t.tell(story)


def test_a_paused_cluster_takes_no_change():
    async def story():
        async with t.plane(t.cluster_class(), t.cluster()) as plane:
            await plane.apply(merge_patch(t.cluster(deployments=[t.entry(replicas=2)]), {"spec": {"paused": True}}))
            assert plane.condition()["reason"] == "Paused"
            assert plane.one("MachineDeployment")["spec"]["replicas"] == 1

    t.tell(story)


@pytest.mark.parametrize("way", ["Background", "Foreground", "Namespace", "Unborn"])
def test_deletion_leaves_nothing_behind(way):
    async def story():
        async with t.plane(t.cluster_class(**CHECKED)) as plane:
            cluster = t.cluster(pools=[t.entry("p")])
            if way == "Namespace":
                namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns"}}
                await plane.apply(namespace, namespace="", wait=0)
                await plane.apply(*t.templates(), t.cluster_class(), cluster, namespace="ns")
                await plane.delete(namespace, wait=300)
                assert "ns" not in plane.names("Namespace")
            else:
                await plane.apply(cluster, wait=0.05 if way == "Unborn" else 60)
                await plane.delete(cluster, wait=300, propagation=way.replace("Unborn", "Background"))
            assert not left_behind(plane)
            assert not plane.world.hosts.sites

    t.tell(story)


def test_a_protected_cluster_protects_its_class_and_templates_in_any_namespace():
    async def story():
        async with t.plane() as plane:
            await plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lib"}}, namespace="")
            await plane.apply(*t.templates(), t.cluster_class(), namespace="lib", wait=1)
            protected = {"metadata": {"annotations": {"capyard.dev/protect": "true"}}}
            await plane.apply(merge_patch(t.cluster(classRef={"namespace": "lib"}), protected))
            for obj in (each for each in plane.world.server.everything() if each["metadata"].get("namespace") == "lib"):
                with pytest.raises(ApiError, match=r"protected|used by|in use"):
                    await plane.delete(obj)
            await plane.apply(merge_patch(t.cluster(deployments=[], classRef={"namespace": "lib"}), protected))
            assert not plane.all("MachineDeployment")

    t.tell(story)
