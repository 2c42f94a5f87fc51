"""`scale` and `rollout`, with the real controllers in memory."""

from functools import partial

import pytest

from capyard.api import last_change
from capyard.errors import BadInput, Failure
from capyard.simulator import clock
from capyard.steering import rollouts, scaling
from capyard.steering.undo import undone
from tests.support import manifests as m
from tests.support import topologies as t
from tests.support.steering import births, steer

NEXT = "v1.34.9"


def scale(replicas, current=None):
    return partial(scaling.scale, replicas=replicas, current=current)


async def restart(finder, subject):
    return await rollouts.restarted(finder, subject, clock.now().replace(microsecond=0))


async def pause(finder, subject):
    return rollouts.paused(subject)


async def resume(finder, subject):
    return rollouts.resumed(subject)


def test_a_cluster_without_a_class_is_scaled_paused_restarted_and_rolled_back():
    async def story():
        async with t.plane(*m.sim_cluster(workers=1)) as plane:
            made = births(plane)
            await steer(plane, scale(2, current=1), "cluster/c")
            await steer(plane, pause, "MachineDeployments.cluster.x-k8s.io", "c-md", wait=0)
            await plane.apply(m.deployment(version=NEXT))
            with pytest.raises(Failure, match="rollout resume machinedeployment/c-md"):
                await steer(plane, restart, "cl/c")
            assert made == [("worker", m.VERSION)]
            await steer(plane, resume, "md/c-md")
            assert (made[1:], len(plane.all("MachineSet"))) == ([("worker", NEXT)] * 2, 1)
            await steer(plane, undone, "md/c-md")
            assert made[3:] == [("worker", m.VERSION)] * 2
            await steer(plane, restart, "kubeadmcontrolplane/c-cp")
            assert made[5:] == [("control plane", m.VERSION)]
            for words, error in (("md/c-mb", "There is: c-md"), ("pod/x", "not a kind"), ("md/", "KIND/NAME")):
                with pytest.raises(Failure, match=error):
                    await steer(plane, pause, words)
            with pytest.raises(BadInput, match="even number"):
                await steer(plane, scale(2), "kubeadmcontrolplane/c-cp")

    t.tell(story)


@pytest.mark.parametrize("is_recorded", [True, pytest.param(False, marks=pytest.mark.e2e)])
def test_undo_of_a_cluster_ends_its_stuck_rollouts_and_keeps_the_old_machines(is_recorded):
    async def story():
        async with t.plane(*m.sim_cluster(workers=1)) as plane:
            before, broken = plane.names("Machine"), {"spec": {"infrastructureRef": {"name": "broken"}}}
            changed = [m.deployment(replicas=1, template=broken), m.control_plane(machineTemplate=broken)]
            await plane.apply(m.machine_template("broken", failBootstrap=True), *changed)
            for obj in () if is_recorded else changed:
                await plane.patch(obj, {"metadata": {"annotations": {last_change.ANNOTATION: None}}}, wait=0)
            assert len(plane.names("Machine")) == 4
            await steer(plane, undone, "cluster/c")
            assert plane.names("Machine") == before

    t.tell(story)


def test_on_a_class_the_topology_is_edited_so_nothing_is_put_back():
    async def story():
        entries = [t.entry("a"), t.entry("free", replicas=None)]
        async with t.plane(t.cluster_class(), t.cluster(deployments=entries)) as plane:
            a, free = (f"md/{t.name_of(plane.one('MachineDeployment', each))}" for each in ("a", "free"))
            await steer(plane, scale(2), a, free)
            stored = plane.one("Cluster")["spec"]["topology"]["workers"]["machineDeployments"]
            assert ([each.get("replicas") for each in stored], len(plane.all("Machine"))) == ([2, None], 5)
            with pytest.raises(BadInput, match="2 groups of workers"):
                await steer(plane, scale(1), "cluster/c")
            with pytest.raises(BadInput, match="even number"):
                await steer(plane, scale(2), "kubeadmcontrolplane", *plane.names("KubeadmControlPlane"))
            await steer(plane, pause, a)
            assert plane.one("MachineDeployment", "a")["spec"]["paused"]
            await steer(plane, resume, a)
            before = plane.names("Machine")
            await steer(plane, restart, "cluster/c")
            assert (before & plane.names("Machine"), len(plane.all("Machine"))) == (set(), 5)

    t.tell(story)


def test_on_a_class_undo_takes_back_the_topologys_last_change_whoever_made_it():
    def greeting(word):
        return t.cluster(variables=[{"name": "word", "value": word}])

    async def story():
        word = {"name": "word", "required": True, "schema": {"openAPIV3Schema": {"type": "string"}}}
        async with t.plane(
            t.cluster_class(variables=[word], patches=[t.worker_patch('["{{ .word }}"]')]), greeting("old")
        ) as plane:
            await plane.apply(greeting("new"))
            with pytest.raises(Failure, match="rollout undo cluster/c"):
                await steer(plane, undone, "md", *plane.names("MachineDeployment"))
            await steer(plane, undone, "cluster/c")
            assert [each["spec"].get("preKubeadmCommands") for each in plane.all("KubeadmConfig", "a")] == [["old"]]

    t.tell(story)


def test_a_record_that_a_later_change_has_outdated_is_not_used():
    old, new, later = (m.deployment(version=each) for each in ("v1.34.1", "v1.34.2", "v1.34.3"))
    metadata = {"metadata": {"annotations": last_change.annotation(old, new)}}
    assert last_change.patched(new["spec"], last_change.undoing(new | metadata)) == old["spec"]
    assert last_change.undoing(later | metadata) is None
    assert last_change.annotation(old, m.deployment(version="v1.34.1", replicas=9)) == {}


def test_a_topologys_record_takes_back_only_what_changed_in_the_entries_that_stayed():
    old = t.cluster(deployments=[t.entry("a"), t.entry("gone")])
    after = {"rollout": {"after": "2030-01-01T00:00:00Z"}}
    new = t.cluster(deployments=[t.entry("new"), t.entry("a", replicas=5, failureDomain="x", **after)])
    new["metadata"]["annotations"] = last_change.annotation(old, new)
    wanted = t.cluster(deployments=[t.entry("new"), t.entry("a", replicas=5)])
    assert last_change.patched(new["spec"], last_change.undoing(new)) == wanted["spec"]
