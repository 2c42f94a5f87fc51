"""Clusters of a class whose hosts an extension updates in place."""

import asyncio

import pytest

from capyard.api import keys
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from tests.controllers.test_in_place_stories import hosts_changed, story, until
from tests.support import backups
from tests.support import topologies as t
from tests.support.in_place import FILES, NEXT, NO_SURGE, ONE_AT_A_TIME, cluster, fleet_of
from tests.support.policies import FOR_YEARS, policy


def objects(control_planes=1, **spec):
    given = t.usual_class(worker=ONE_AT_A_TIME, **spec)
    template = {"spec": {"template": {"spec": NO_SURGE}}} if control_planes > 1 else {}
    given = [merge_patch(each, template) if each["kind"] == "KubeadmControlPlaneTemplate" else each for each in given]
    return [*given, t.cluster(controlPlane={"replicas": control_planes})]


def versions(fleet, *, control_plane):
    return [each["spec"]["version"] for each in fleet.machines(control_plane=control_plane).values()]


@pytest.mark.e2e
@story
async def test_an_upgrade_keeps_every_host_and_each_part_waits_until_the_last_update_before_it_has_ended():
    async with fleet_of(objects(3)) as fleet:
        await fleet.patch("Cluster", "c", {"spec": {"topology": {"version": NEXT}}})
        for count, is_control_plane in ((3, True), (1, False)):
            await until(lambda: versions(fleet, control_plane=is_control_plane) == [NEXT] * count)  # noqa: B023
            fleet.updater.is_stuck = True
            # The kubelet has its version, but the extension is not done.
            with fleet.site.change() as site:
                site.set_power(name := t.name_of(*fleet.updating()), on=True)
                site.upgrade_host(name, NEXT)
            await asyncio.sleep(100)
            assert fleet.says("Cluster", "c", "TopologyReconciled")["reason"] == "ClusterUpgrading"
            (deployment,) = fleet.objects("MachineDeployment").values()
            assert (deployment["spec"]["template"]["spec"]["version"] == NEXT) != is_control_plane
            fleet.updater.is_stuck = False
        await fleet.settle()
        assert hosts_changed(fleet) == (0, 0) and len(fleet.updater.done) == 4
        assert fleet.says("Cluster", "c", "TopologyReconciled")["status"] == "True"


@story
async def test_an_edit_of_the_class_waits_for_its_window_and_is_then_made_in_place():
    async with fleet_of(objects()) as fleet:
        await backups.apply(fleet.world, [policy(freezes=FOR_YEARS)])
        await asyncio.sleep(10)
        await fleet.patch("KubeadmConfigTemplate", "k", {"spec": {"template": {"spec": {"files": FILES}}}}, 200)
        assert fleet.says("Cluster", "c", "RolloutPending")["status"] == "True" and not fleet.updater.requests

        await fleet.patch("RolloutPolicy", "fleet", {"spec": {"freezes": None}}, 200)
        assert [goals[0][1] for goals in fleet.updater.done.values()] == [FILES] and hosts_changed(fleet) == (0, 0)
        assert len(fleet.objects("KubeadmConfigTemplate")) == 2
        assert not {"pending", "progress", "halt"} & fleet.objects("Release")["c"]["spec"].keys()


@pytest.mark.e2e
@story
async def test_a_cluster_without_a_class_is_not_updated_while_its_window_is_closed():
    async with fleet_of(cluster(workers=1)) as fleet:
        await backups.apply(fleet.world, [policy(freezes=FOR_YEARS)])
        await asyncio.sleep(10)
        await fleet.upgrade()
        assert not fleet.updater.requests and not fleet.updating()
        await fleet.patch("RolloutPolicy", "fleet", {"spec": {"freezes": None}}, 30)
        await fleet.settle()
        fleet.assert_upgraded()


@pytest.mark.e2e
@story
async def test_a_field_that_the_class_drops_leaves_hosts_that_have_lost_their_field_managers():
    slow_boot = {"spec": {"template": {"spec": {"bootSeconds": 1}}}}
    given = [merge_patch(each, slow_boot) if each["kind"] == "SimMachineTemplate" else each for each in objects(3)]
    async with fleet_of(given) as fleet:
        for name in fleet.objects("SimMachine"):
            await fleet.patch("SimMachine", name, {"metadata": {"managedFields": [{}]}})
        await fleet.patch("SimMachineTemplate", "k", {"spec": {"template": {"spec": {"bootSeconds": None}}}}, 30)
        await fleet.settle()
        hosts = fleet.objects("SimMachine").values()
        assert [dig(each, "spec", "bootSeconds") for each in hosts].count(1) == 0 and hosts_changed(fleet) == (0, 0)
        used = {each["metadata"]["annotations"][keys.CLONED_FROM_NAME] for each in hosts}
        assert fleet.objects("SimMachineTemplate").keys() == {"k", *used}
