"""A Cluster's life on Sim: creation, rest, restarts, the hold and deletion."""

import re

import pytest

from tests.support import manifests as m
from tests.support.kube import condition, names


def leftovers(kube):
    return kube.cluster_api_objects() + kube.list("Secret") + kube.list("ConfigMap", labels=m.CLUSTER_LABEL)


def stamp_of(cluster):
    return cluster["metadata"]["annotations"].get(f"capyard.dev/seen-{cluster['metadata']['uid']}")


def test_a_cluster_is_created_rests_through_restarts_and_is_deleted_in_order(plane, kube):
    kube.apply(m.sim_cluster(control_planes=3, workers=2))
    m.wait_until_complete(kube)
    kube.settle()
    site, cluster = m.site_of(plane, kube), kube.get("Cluster", "c")
    assert cluster["status"]["phase"] == "Provisioned"
    assert re.fullmatch(r"c/[0-9a-f]{16}", stamp_of(cluster))
    assert (cluster["status"]["controlPlane"]["availableReplicas"], cluster["status"]["workers"]["replicas"]) == (3, 2)
    assert {each["type"]: each["status"] for each in cluster["status"]["deprecated"]["v1beta1"]["conditions"]} == {
        "Ready": "True",
        "ControlPlaneInitialized": "True",
        "ControlPlaneReady": "True",
        "InfrastructureReady": "True",
    }
    assert names(kube.workload("c").list("Node")) == names(kube.list("Machine"))
    assert {"InfrastructureReady", "ControlPlaneInitialized", "Provisioned", "SuccessfulCreate"} <= {
        event["reason"] for event in kube.list("Event")
    }

    def versions():
        return {obj["metadata"]["uid"]: obj["metadata"]["resourceVersion"] for obj in leftovers(kube)}

    at_rest = versions()
    plane.restart("controllers")
    kube.settle()
    assert versions() == at_rest

    kube.delete("Cluster", "c")
    kube.wait(lambda: not leftovers(kube))
    assert [name[:4] for name in site.hosts_with("host-destroyed")] == ["c-md"] * 2 + ["c-cp"] * 3
    assert len(site.hosts_with("init")) == 1


def test_objects_may_arrive_in_any_order_and_say_what_they_wait_for(kube):
    objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in m.sim_cluster(workers=1)}
    kube.apply(objects.pop(("MachineDeployment", "c-md")))
    kube.wait(
        lambda: "Cluster c does not exist" in condition(kube.get("MachineDeployment", "c-md"), "ScalingUp")["message"]
    )
    kube.apply(objects.pop(("Cluster", "c")))
    cluster = kube.wait_for("Cluster", "c", "InfrastructureReady", "False", "ObjectDoesNotExist")
    assert "SimCluster c does not exist" in condition(cluster, "Available")["message"]
    kube.wait(
        lambda: "SimMachineTemplate c-md" in condition(kube.get("MachineDeployment", "c-md"), "ScalingUp")["message"]
    )
    kube.apply(list(objects.values()))
    m.wait_until_complete(kube)


def test_a_lost_ca_holds_the_cluster_until_it_is_back(plane, kube):
    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)
    ca = kube.get("Secret", "c-ca")
    kube.delete("Secret", "c-ca")
    assert "c-ca" in condition(kube.wait_for("Cluster", "c", "Held", reason="CAMissing"), "Held")["message"]

    kube.scale("MachineDeployment", "c-md", 2)
    assert "c-ca" in condition(kube.wait_for("MachineDeployment", "c-md", "StepWithheld"), "StepWithheld")["message"]
    assert not kube.find("Secret", "c-ca")
    assert len(kube.list("Machine")) == 2

    kube.create(ca | {"metadata": {"name": "c-ca", "labels": ca["metadata"]["labels"]}})
    m.wait_until_complete(kube)
    assert len(m.site_of(plane, kube).living_hosts()) == 3


def test_a_cluster_that_loses_its_stamp_is_taken_over_once_whole(plane, kube):
    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)
    before, ledger = kube.get("Cluster", "c"), m.site_of(plane, kube).ledger()
    kube.patch("Cluster", "c", {"metadata": {"annotations": None}})
    kube.wait(lambda: stamp_of(kube.get("Cluster", "c")) == stamp_of(before))
    kube.wait_for("Cluster", "c", "Held", "False")
    assert m.site_of(plane, kube).ledger() == ledger


@pytest.mark.e2e
async def test_an_unreachable_cluster_delays_no_other(plane, kube):
    kube.apply(m.sim_cluster("far", workers=1))
    m.wait_until_complete(kube, "far")
    site = m.site_of(plane, kube, "far")
    await site.disconnect()
    kube.scale("MachineDeployment", "far-md", 20)
    kube.wait(lambda: len(kube.list("Machine", labels="pool=far-md")) == 20)

    kube.apply(m.sim_cluster("near", workers=1))
    m.wait_until_complete(kube, "near")
    assert len(site.living_hosts()) == 2


async def test_a_host_that_is_gone_is_reported_and_never_made_again(plane, kube):
    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)
    site, (worker,) = m.site_of(plane, kube), names(kube.list("Machine", labels="pool=c-md"))
    await site.destroy(worker)
    kube.wait_for("Machine", worker, "InfrastructureReady", "False", "HostGone")
    plane.restart("sim")
    kube.settle()
    assert site.hosts_with("host-created").count(worker) == 1
