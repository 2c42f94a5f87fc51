from datetime import UTC, datetime

import pytest

from capyard.api.keys import DEPLOYMENT_NAME, REVISION
from capyard.commands import progress
from capyard.commands.delete import Remains
from capyard.query import waiting
from tests.support.statuses import address, condition, counts, ref, subject


def cluster(*conditions, **more):
    spec = {"controlPlaneRef": ref("KubeadmControlPlane", "cp")}
    return subject("Cluster", "c", *conditions or [condition("Available")], spec=spec, **more)


def control_plane(status=None, **more):
    return subject("KubeadmControlPlane", "cp", spec={"replicas": 3}, status=status or counts(3), **more)


def deployment(*conditions, status=None, revision="1", replicas=2, **more):
    spec, annotations = {"clusterName": "c", "replicas": replicas}, {REVISION: revision}
    status = status or counts(replicas)
    return subject("MachineDeployment", "md", *conditions, spec=spec, status=status, annotations=annotations, **more)


def pending(*changed, goal=None):
    machine_set = subject("MachineSet", "ms", status=counts(2), owners=[deployment()], annotations={REVISION: "1"})
    objects = {address(each): each for each in (cluster(), control_plane(), deployment(), machine_set, *changed)}
    return [each for each in progress.awaited([address(goal or cluster())], objects) if not each.done]


def test_a_settled_cluster_leaves_nothing_to_wait_for():
    assert pending() == []
    assert pending(deployment(replicas=0, revision="2")) == []


@pytest.mark.parametrize(
    ("changed", "state"),
    [
        (cluster(condition("Available", "False")), "not Available"),
        (cluster(generation=2), "waiting for its controller"),
        (cluster(condition("Available"), condition("Held")), "Available, Held"),
        (cluster(deletionTimestamp="2030-01-01T00:00:00Z"), "being deleted"),
        (control_plane(counts(1)), "1/3 available"),
        (control_plane(counts(4, up_to_date=3)), "4/3 available, 3 of 4 up to date"),
        (control_plane(generation=2), "waiting for its controller"),
        (deployment(status=counts(2, available=1)), "1/2 available"),
        (deployment(status=counts(2, up_to_date=0)), "2/2 available, 0 of 2 up to date"),
        (deployment(revision="2"), "2/2 available, RollingOut"),
    ],
)
def test_each_part_must_have_caught_up_with_its_spec(changed, state):
    assert [(each.subject, each.state) for each in pending(changed)] == [(str(changed.obj), state)]


def test_only_what_belongs_to_a_goal_is_waited_for():
    assert pending(subject("MachineDeployment", "other", spec={"clusterName": "d", "replicas": 1})) == []
    assert pending(control_plane(counts(1)), goal=deployment()) == []


def test_a_control_plane_on_the_old_contract_is_read_by_its_own_counters():
    old = {"replicas": 3, "updatedReplicas": 3, "unavailableReplicas": 1}
    assert [each.state for each in pending(control_plane(old, contract="v1beta1"))] == ["2/3 available"]


def test_a_hosted_control_plane_is_done_once_initialized():
    assert len(pending(subject("KubeadmControlPlane", "cp"))) == 1
    initialized = {"initialization": {"controlPlaneInitialized": True}}
    assert pending(subject("KubeadmControlPlane", "cp", status=initialized)) == []


def test_a_time_out_says_what_is_awaited_and_why_once():
    stuck = deployment(
        condition("ScalingUp", "True", "no image"),
        condition("MachinesReady", "False", "* Machine m:\n  * InfrastructureReady: no image"),
        condition("Paused", "False"),
        status=counts(2, available=0),
    )
    assert str(waiting.timed_out(pending(stuck), 90, "Advice.")).splitlines() == [
        "Still waiting after 90 s for:",
        "  MachineDeployment ns/md: 0/2 available",
        "    * MachinesReady:",
        "      * Machine m:",
        "        * InfrastructureReady: no image",
        "Advice.",
    ]


def test_a_deletion_awaits_what_only_the_cluster_owns_even_after_its_owners_have_gone():
    root, other = cluster(), subject("Cluster", "other")
    plane = control_plane(owners=[root])
    machine, secret = subject("Machine", "m", owners=[plane]), subject("Secret", "ca", owners=[plane])
    spared = [other, subject("Template", "shared", owners=[root, other]), subject("Secret", "users")]
    remains = Remains(root.obj, [each.obj for each in (secret, machine, plane, root, *spared)])

    def state(*left):
        (awaited,) = remains.awaited([each.obj for each in (*left, *spared)])
        return awaited.done, awaited.state

    assert state(root, plane, machine, secret) == (False, "1 Machine left")
    assert state(secret) == (False, "1 Secret left")
    assert state() == (True, "gone")


def blockers(*changed, supplied=()):
    started = {"initialization": {"infrastructureProvisioned": True, "controlPlaneInitialized": True}}
    root = cluster(condition("Available"), condition("ControlPlaneAvailable"), status=started)
    in_set = {"spec": {"clusterName": "c"}, "owners": [deployment()], "annotations": {REVISION: "1"}}
    objects = {address(each): each for each in (root, subject("MachineSet", "ms", **in_set), *changed)}
    now, name = datetime(2030, 1, 1, 0, 1, tzinfo=UTC), "MachineDeployment ns/md"
    return progress.blockers_of([name], objects, now, supplied)[name]


def test_a_failed_machine_ends_a_wait_unless_a_change_is_about_to_replace_it():
    failure = condition("InfrastructureReady", "False", "no kubelet") | {"reason": "BootstrapFailed"}
    place = {"spec": {"clusterName": "c"}, "labels": {DEPLOYMENT_NAME: "md"}, "owners": [subject("MachineSet", "ms")]}
    failed = subject("Machine", "m", failure, **place)
    assert "Machine m: no kubelet" in blockers(deployment(), failed)
    assert blockers(deployment(generation=2), failed) == blockers(deployment(revision="2"), failed) == ""


def test_a_missing_template_ends_a_wait_unless_it_has_just_been_applied():
    lacking = deployment(
        condition("ScalingUp", "True", "Scaling up, held up by:\n* SimMachineTemplate t does not exist")
    )
    assert "SimMachineTemplate t does not exist" in blockers(lacking, supplied=["SimMachineTemplate typo"])
    assert blockers(lacking, supplied=["SimMachineTemplate t"]) == ""
