from datetime import timedelta

import pytest

from capyard.controllers.deployment import CONTROLLERS
from capyard.engine.steps import Create, Delete, Patch
from capyard.kube.objects import to_json
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support.objects import decide, having, kept, machine, reported, stamped
from tests.support.views import NOW, steps_of

(CONTROLLER,) = CONTROLLERS
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
CLUSTER = stamped(m.cluster())
AROUND = CLUSTER, m.machine_template("c-md"), m.machine_template("next"), m.config_template("c-md")
DEPLOYMENT = having(kept(m.deployment(), CLUSTER), annotations={REVISION: "1"})


def first_set(deployment=DEPLOYMENT):
    return steps_of(decide(CONTROLLER, deployment, *AROUND), Create)[0].body


def running(machine_set):
    return [machine_set, machine("a", machine_set), machine("b", machine_set)]


def with_template(obj, **spec):
    return having(obj, spec={"template": {"spec": spec}})


def test_a_set_as_it_was_made_needs_no_write():
    assert steps_of(decide(CONTROLLER, DEPLOYMENT, *AROUND, *running(first_set()))) == []


def test_whoever_decides_makes_the_same_set():
    assert steps_of(decide(CONTROLLER, DEPLOYMENT, *AROUND, seed=99), Create)[0].body == first_set()


@pytest.mark.parametrize("side", ["deployment", "set"])
@pytest.mark.parametrize(
    "spelling",
    [
        {"version": "1.34.3"},
        {"bootstrap": {"dataSecretName": ""}},
        {"minReadySeconds": 0},
        {"deletion": {"nodeDeletionTimeoutSeconds": 10}},
    ],
    ids=str,
)
def test_another_spelling_on_either_side_rolls_nothing(side, spelling):
    deployment, machine_set = DEPLOYMENT, first_set()
    if side == "set":
        machine_set = with_template(machine_set, **spelling)
    else:
        deployment = with_template(deployment, **spelling)
    outcome = decide(CONTROLLER, deployment, *AROUND, *running(machine_set))
    assert (steps_of(outcome, Create), reported(outcome, "RollingOut").status) == ([], "False")
    assert not any("replicas" in step.patch["spec"] for step in steps_of(outcome, Patch))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "v1.34.4"}, "version has changed from v1.34.3 to v1.34.4"),
        ({"failureDomain": "b"}, "failureDomain has changed from nothing to b"),
        ({"infrastructureRef": {"name": "next"}}, "from SimMachineTemplate c-md to SimMachineTemplate next"),
    ],
)
def test_a_real_change_rolls_and_names_its_field(change, cause):
    outcome = decide(CONTROLLER, with_template(DEPLOYMENT, **change), *AROUND, *running(first_set()))
    (create,) = steps_of(outcome, Create)
    assert (create.body["spec"]["replicas"], create.body["metadata"]["annotations"][REVISION]) == (1, "2")
    assert cause in reported(outcome, "RollingOut").message
    assert cause in outcome.events[0].message


def test_rollout_after_waits_for_its_time_and_rolls_once_even_if_the_servers_clock_is_behind():
    after = NOW + timedelta(hours=1)
    deployment, old = having(DEPLOYMENT, spec={"rollout": {"after": to_json(after)}}), running(first_set())
    early = decide(CONTROLLER, deployment, *AROUND, *old)
    assert (steps_of(early), early.wake_at) == ([], after)
    (create,) = steps_of(decide(CONTROLLER, deployment, *AROUND, *old, now=after), Create)
    assert steps_of(decide(CONTROLLER, deployment, *AROUND, *old, create.body, now=after), Create) == []


@pytest.mark.parametrize(
    ("spec", "obstacle"),
    [
        ({"paused": True, "template": {"spec": {"version": "v1.34.4"}}}, "spec.paused"),
        ({"template": {"spec": {"infrastructureRef": {"name": "typo"}}}}, "SimMachineTemplate typo does not exist"),
    ],
)
def test_while_no_rollout_can_start_scaling_goes_on(spec, obstacle):
    outcome = decide(CONTROLLER, having(DEPLOYMENT, spec=spec | {"replicas": 5}), *AROUND, *running(first_set()))
    (patch,) = steps_of(outcome)
    assert patch.patch["spec"] == {"replicas": 5}
    assert obstacle in reported(outcome, "RollingOut").message


def test_percentages_round_surge_up():
    pace = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "60%", "maxUnavailable": "49%"}}
    deployment = having(with_template(DEPLOYMENT, version="v1.34.4"), spec={"rollout": {"strategy": pace}})
    outcome = decide(CONTROLLER, deployment, *AROUND, *running(first_set()))
    assert steps_of(outcome, Create)[0].body["spec"]["replicas"] == 2
    assert not any("replicas" in step.patch.get("spec", {}) for step in steps_of(outcome, Patch))


def test_a_set_inherits_annotations_but_no_finalizer_and_nothing_of_ours():
    annotations = {"team": "a", "capyard.dev/x": "y", "kubectl.kubernetes.io/last-applied-configuration": "{}"}
    metadata = first_set(having(DEPLOYMENT, annotations=annotations, finalizers=["foregroundDeletion"]))["metadata"]
    assert annotations.keys() & metadata["annotations"].keys() == {"team"}
    assert metadata["finalizers"] == ["cluster.x-k8s.io/machineset"]


def test_empty_sets_go_only_once_the_rollout_is_complete():
    current = having(first_set(), annotations={REVISION: "2"})
    old = merge_patch(
        with_template(first_set(), version="v1.34.0"), {"metadata": {"name": "old"}, "spec": {"replicas": 0}}
    )
    deployment = having(DEPLOYMENT, annotations={REVISION: "2"})
    assert steps_of(decide(CONTROLLER, deployment, *AROUND, old, *running(current)[:2]), Delete) == []
    (delete,) = steps_of(decide(CONTROLLER, deployment, *AROUND, old, *running(current)))
    assert (type(delete), delete.obj.name) == (Delete, "old")


def test_no_number_of_replicas_is_not_zero():
    assert (
        steps_of(decide(CONTROLLER, having(DEPLOYMENT, spec={"replicas": None}), *AROUND, *running(first_set()))) == []
    )


def test_a_rollout_that_was_pending_at_a_backup_is_not_forgotten_by_the_restore():
    deployment = having(DEPLOYMENT, spec={"rollout": {"after": to_json(NOW + timedelta(hours=1))}})
    restored = running(having(first_set(), creationTimestamp=to_json(NOW + timedelta(hours=2))))
    assert steps_of(decide(CONTROLLER, deployment, *AROUND, *restored, now=NOW + timedelta(hours=3)), Create)


@pytest.mark.parametrize(("begun", "has_set", "lists"), [(None, False, True), ("1", True, False), ("2", True, True)])
def test_the_sets_are_listed_before_one_is_made_unless_that_of_the_last_revision_has_been_seen(begun, has_set, lists):
    edited = with_template(having(DEPLOYMENT, annotations={REVISION: begun}), infrastructureRef={"name": "next"})
    outcome = decide(CONTROLLER, edited, *AROUND, *(running(first_set()) if has_set else ()))
    assert steps_of(outcome, Create)
    assert any(step.why == "check that every MachineSet has been seen" for step in outcome.steps) == lists
