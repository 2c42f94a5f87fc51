"""Upgrades of class-made clusters, with the real controllers in memory."""

import asyncio

import pytest

from capyard.api import keys
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import topologies as t

VERSIONS = ["v1.31.0", "v1.32.0", "v1.32.4", "v1.33.0", "v1.34.3", "v1.35.0"]
NEXT = "v1.34.9"


def watch_versions(plane):
    """Each version that a control plane or an entry is given from now on, and how many others were then behind."""
    given = []

    def version_of(obj):
        return dig(obj, "spec", "template", "spec", "version") or dig(obj, "spec", "version")

    def note(change):
        is_parent = change.kind.kind in ("KubeadmControlPlane", "MachineDeployment", "MachinePool")
        if is_parent and change.old and change.new and version_of(change.old) != version_of(change.new):
            labels = change.new["metadata"]["labels"]
            name = labels.get(keys.TOPOLOGY_DEPLOYMENT) or labels.get(keys.TOPOLOGY_POOL) or "control plane"
            rolling = [
                each
                for each in plane.all("MachineDeployment")
                if {version_of(each)}
                != {version_of(x) for x in plane.all("Machine", each["metadata"]["labels"][keys.TOPOLOGY_DEPLOYMENT])}
            ]
            given.append((name, version_of(change.new), len(rolling)))

    plane.world.server.observers.append(note)
    return given


def test_a_chain_of_minors_takes_the_workers_along_only_where_they_must_catch_up():
    async def story():
        cls = t.cluster_class(kubernetesVersions=VERSIONS)
        async with t.plane(cls, t.cluster(version=VERSIONS[0], pools=[t.entry("p")])) as plane:
            given = watch_versions(plane)
            await plane.apply(t.cluster(version=VERSIONS[-1], pools=[t.entry("p")]), wait=600)
            assert [each[:2] for each in given if each[0] != "p"] == [
                *(("control plane", each) for each in VERSIONS[2:5]),
                ("a", "v1.34.3"),
                ("control plane", "v1.35.0"),
                ("a", "v1.35.0"),
            ]
            assert [each[1] for each in given if each[0] == "p"] == VERSIONS[-2:]
            assert all(rolling == 0 for name, _, rolling in given if name == "control plane")
            assert {each["spec"]["version"] for each in plane.all("Machine")} == {VERSIONS[-1]}
            assert plane.is_settled()
            assert keys.UPGRADE_STEP not in plane.one("Cluster")["metadata"]["annotations"]
            assert "upgradePlan" not in plane.one("Cluster")["status"]["workers"]

    t.tell(story)


@pytest.mark.parametrize(("concurrency", "most"), [(None, 1), ("2", 2)])
@pytest.mark.e2e
def test_deployments_are_upgraded_in_their_order_and_so_many_at_once(concurrency, most):
    async def story():
        entries = [t.entry(name) for name in "zab"]
        async with t.plane(t.cluster_class(), t.cluster(deployments=entries)) as plane:
            given = watch_versions(plane)
            annotations = {"metadata": {"annotations": {keys.UPGRADE_CONCURRENCY: concurrency}}}
            await plane.apply(merge_patch(t.cluster(deployments=entries, version=NEXT), annotations), wait=300)
            assert [name for name, _, _ in given] == ["control plane", *"zab"]
            assert max(rolling for _, _, rolling in given) == most

    t.tell(story)


def test_a_deferred_or_held_entry_gets_no_change_until_one_rollout_carries_all():
    async def story():
        def cluster(version, replicas, *holds):
            marks = [{hold: ""} if hold else None for hold in holds]
            entries = [t.entry(name, replicas, mark) for name, mark in zip("abcd", marks, strict=True)]
            return t.cluster(deployments=entries, version=version)

        async with t.plane(t.cluster_class(), cluster(m.VERSION, 0, *[None] * 4)) as plane:
            await plane.apply(cluster(NEXT, 1, keys.DEFER_UPGRADE, None, keys.HOLD_UPGRADE_SEQUENCE, None), wait=200)
            assert [plane.one("MachineDeployment", name)["spec"]["replicas"] for name in "abcd"] == [0, 1, 0, 0]
            assert plane.condition()["reason"] == "MachineDeploymentsUpgradeDeferred"
            assert plane.condition("Available")["status"] == "True"
            assert plane.one("Cluster")["status"]["workers"]["upgradePlan"] == [{"version": NEXT}]

            await plane.apply(cluster(NEXT, 1, *[None] * 4), wait=200)
            assert plane.is_settled()
            assert {each["spec"]["version"] for each in plane.all("Machine")} == {NEXT}

    t.tell(story)


def test_workers_whose_status_was_lost_do_not_count_as_upgraded():
    async def story():
        def cluster(version, *marks):
            return t.cluster(
                version=version, deployments=[t.entry("a"), t.entry("b", 1, dict.fromkeys(marks, "") or None)]
            )

        async with t.plane(t.cluster_class(), cluster(m.VERSION)) as plane:
            await plane.apply(cluster(NEXT, keys.DEFER_UPGRADE), wait=200)
            machine = plane.one("Machine", "a")
            await plane.patch(machine, {"metadata": {"annotations": {keys.PAUSED: ""}}}, wait=5)
            await plane.patch(machine, {"status": {"nodeInfo": None}}, subresource="status", wait=1)
            await plane.apply(cluster(NEXT))
            assert plane.one("Machine", "b")["spec"]["version"] == m.VERSION
            await plane.patch(machine, {"metadata": {"annotations": {keys.PAUSED: None}}})
            assert plane.one("Machine", "b")["spec"]["version"] == NEXT

    t.tell(story)


@pytest.mark.e2e
def test_a_new_entry_waits_for_the_control_plane_and_a_lost_marker_comes_back():
    async def story():
        cls = t.cluster_class(kubernetesVersions=VERSIONS)
        async with t.plane(cls, t.cluster(version=VERSIONS[0])) as plane:
            entries = [t.entry("a", 1, {keys.DEFER_UPGRADE: ""}), t.entry("new")]
            await plane.apply(t.cluster(version=VERSIONS[-1], deployments=entries), wait=400)
            assert plane.one("KubeadmControlPlane")["spec"]["version"] == "v1.34.3"
            assert "MachineDeployment new creation deferred" in plane.condition()["message"]

            lost = {keys.UPGRADE_STEP: None, "runtime.cluster.x-k8s.io/pending-hooks": None}
            await plane.patch(plane.one("Cluster"), {"metadata": {"annotations": lost}}, wait=5)
            assert plane.one("Cluster")["metadata"]["annotations"][keys.UPGRADE_STEP] == "v1.34.3"
            await plane.apply(t.cluster(version=VERSIONS[-1], deployments=[t.entry("a"), t.entry("new")]), wait=0)
            await asyncio.sleep(400)
            assert [each["spec"]["version"] for each in plane.all("Machine")] == [VERSIONS[-1]] * 3

    t.tell(story)


def test_workers_that_were_given_a_later_version_by_hand_are_named():
    async def story():
        async with t.plane(t.cluster_class(), t.cluster(deployments=[t.entry(), t.entry("b", 0)])) as plane:
            later = {"spec": {"template": {"spec": {"version": "v1.35.0"}}}}
            await plane.patch(deployment := plane.one("MachineDeployment", "b"), later)
            assert plane.condition()["reason"] == "ReconcileFailed", plane.condition()
            assert f"{t.name_of(deployment)} has the version v1.35.0" in plane.condition()["message"]

    t.tell(story)
