import json
from datetime import timedelta

import pytest

from capyard.api import keys
from capyard.controllers.controlplane.machines import REMEDIATION_FOR, REMEDIATION_IN_PROGRESS
from capyard.engine.steps import Repair
from capyard.kube.objects import to_json
from tests.support.control_planes import Host, Scene, created, deleted, reported
from tests.support.views import NOW, steps_of


def record(machine, seconds_ago=0, retries=0):
    return json.dumps(
        {"machine": machine, "timestamp": to_json(NOW - timedelta(seconds=seconds_ago)), "retryCount": retries}
    )


def noted(outcome):
    notes = [step.annotations for step in steps_of(outcome, Repair) if REMEDIATION_IN_PROGRESS in step.annotations]
    return [note[REMEDIATION_IN_PROGRESS] and json.loads(note[REMEDIATION_IN_PROGRESS]) for note in notes]


def with_dead(names, *dead, **spec):
    scene = Scene.of(*names, **spec)
    for name in dead:
        scene[name].up, scene[name].unhealthy = False, True
    return scene


def test_an_unhealthy_machine_is_deleted_and_its_replacement_carries_the_record():
    outcome = with_dead("abc", "b").decide()
    assert (deleted(outcome), noted(outcome)) == (["b"], [json.loads(record("b"))])

    scene = Scene.of("a", "c", replicas=3)
    scene.annotations = {REMEDIATION_IN_PROGRESS: record("b")}
    scene["a"].crashing = "kube-scheduler"
    (replacement,) = created(scene.decide())
    assert replacement["metadata"]["annotations"][REMEDIATION_FOR] == record("b")

    scene.hosts["d"] = Host("d", has_node=False, annotations=replacement["metadata"]["annotations"])
    assert noted(scene.decide()) == [None]
    assert scene.decide().status.last_remediation.machine == "b"


def test_a_remediation_that_was_recorded_but_not_begun_is_taken_up_again():
    scene = with_dead("abc", "b")
    scene.annotations = {REMEDIATION_IN_PROGRESS: record("b", 60)}
    assert deleted(scene.decide()) == ["b"]


@pytest.mark.parametrize(
    ("names", "spoil", "reason"),
    [
        ("a", lambda scene: None, "CannotBeRemediated"),
        ("abc", lambda scene: setattr(scene["b"], "up", False), "CannotBeRemediated"),
        ("abc", lambda scene: setattr(scene, "reachable", False), "RemediationDeferred"),
        ("abc", lambda scene: setattr(scene["b"], "has_node", False), "RemediationDeferred"),
        ("abc", lambda scene: setattr(scene["b"], "deleting", "DrainingNode"), "RemediationDeferred"),
        ("abc", lambda scene: scene.without.add(("SimMachineTemplate", "c-cp")), "RemediationDeferred"),
    ],
)
def test_a_machine_that_cannot_be_spared_or_replaced_stays_and_says_so(names, spoil, reason):
    scene = Scene.of(*names)
    scene["a"].unhealthy = True
    spoil(scene)
    assert deleted(outcome := scene.decide()) == []
    assert reported(outcome, "a", "OwnerRemediated").reason == reason


def test_a_first_machine_that_never_initialised_is_replaced_without_asking_etcd():
    scene = with_dead("a", "a")
    scene.has_run = scene.reachable = scene["a"].has_node = False
    assert deleted(scene.decide()) == ["a"]


def test_the_machine_that_was_asked_for_goes_first_but_does_not_block_a_dead_one():
    scene = with_dead("abcde", "d")
    scene["b"].unhealthy, scene["b"].annotations[keys.REMEDIATE_MACHINE] = True, ""
    assert deleted(scene.decide()) == ["b"]
    scene["e"].up = False
    assert deleted(scene.decide()) == ["d"]


def test_a_second_dead_member_is_removed_before_the_first_is_replaced():
    """kubeadm refuses to join while any member is down."""
    scene = with_dead("abcd", "d", replicas=5)
    scene.annotations = {REMEDIATION_IN_PROGRESS: record("e")}
    outcome = scene.decide()
    assert (created(outcome), deleted(outcome)) == ([], ["d"])


def test_a_second_machine_that_still_works_waits_for_the_first_replacement():
    scene = Scene.of(*"abcd", replicas=5)
    scene["d"].unhealthy, scene.annotations = True, {REMEDIATION_IN_PROGRESS: record("e")}
    outcome = scene.decide()
    assert (len(created(outcome)), deleted(outcome)) == (1, [])


def test_retries_wait_their_period_stop_at_their_limit_and_are_forgotten_in_time():
    scene = with_dead("abc", "c", remediation={"retryPeriodSeconds": 100, "maxRetry": 2})
    scene["c"].annotations[REMEDIATION_FOR] = record("x", 40, retries=1)
    outcome = scene.decide()
    assert (deleted(outcome), outcome.wake_at) == ([], NOW + timedelta(seconds=60))
    assert [note["retryCount"] for note in noted(scene.decide(now=outcome.wake_at))] == [2]

    scene["c"].annotations[REMEDIATION_FOR] = record("x", 600, retries=2)
    outcome = scene.decide()
    assert reported(outcome, "c", "OwnerRemediated").reason == "CannotBeRemediated"
    assert [note["retryCount"] for note in noted(scene.decide(now=outcome.wake_at))] == [0]
