from datetime import datetime, timedelta

import pytest

from capyard.controllers.machineset import CONTROLLERS
from capyard.engine.steps import Create, Delete, Repair, SetConditions
from tests.support import manifests as m
from tests.support.objects import DELETED, conditions, decide, having, kept, machine, owner, reported, stamped
from tests.support.views import steps_of

(CONTROLLER,) = CONTROLLERS
CREATING, REVISION = "capyard.dev/creating", "machinedeployment.clusters.x-k8s.io/revision"
CLUSTER = stamped(m.cluster())
PLANE = having(kept(m.control_plane(), CLUSTER), {"versions": [{"version": m.VERSION, "replicas": 1}]})
TEMPLATES = m.machine_template("c-md", bootSeconds=3), m.config_template("c-md")
AROUND = CLUSTER, PLANE, *TEMPLATES
SET = kept(m.machine_set(), CLUSTER)


def sized(replicas, machine_set=SET, **spec):
    return having(machine_set, spec={"replicas": replicas, **spec})


def created(outcome):
    return [(step.body["kind"], step.body["metadata"]["name"]) for step in steps_of(outcome, Create)]


def deleted(outcome):
    return sorted(step.obj.name for step in steps_of(outcome, Delete))


def test_names_are_recorded_before_anything_is_made_and_each_machine_comes_after_its_parts():
    outcome = decide(CONTROLLER, SET, *AROUND)
    record, *_ = steps_of(outcome, Repair | Create)
    first, second = record.annotations[CREATING].split(",")
    assert created(outcome) == [
        (kind, name) for name in (first, second) for kind in ("KubeadmConfig", "SimMachine", "Machine")
    ]
    _, host, body = (step.body for step in steps_of(outcome, Create)[:3])
    assert (host["spec"], host["metadata"]["ownerReferences"]) == ({"bootSeconds": 3}, [owner(SET)])
    assert host["metadata"]["annotations"]["cluster.x-k8s.io/cloned-from-name"] == "c-md"
    assert body["spec"]["infrastructureRef"] == m.ref(m.SIM, "SimMachine", first)


def test_a_set_makes_no_machine_while_its_deployment_is_being_deleted():
    deployment = kept(m.deployment(), CLUSTER)
    machine_set = kept(m.machine_set(), deployment, controller=True)
    assert created(decide(CONTROLLER, machine_set, *AROUND, deployment))
    outcome = decide(CONTROLLER, machine_set, *AROUND, having(deployment, deletionTimestamp=DELETED))
    assert created(outcome) == []
    assert "MachineDeployment c-md, is being deleted" in reported(outcome, "ScalingUp").message


def half_made(name):
    return having(m.standalone_machine(name)[0], ownerReferences=[owner(SET)])


def test_whoever_comes_next_finishes_the_same_names():
    machine_set = having(SET, annotations={CREATING: "a,b"})
    outcome = decide(CONTROLLER, machine_set, *AROUND, machine("a", SET), half_made("b"), seed=7)
    assert created(outcome) == [("SimMachine", "b"), ("Machine", "b")]


def test_a_half_made_machine_that_is_no_longer_needed_is_cleared_away():
    outcome = decide(CONTROLLER, having(sized(0), annotations={CREATING: "b"}), *AROUND, half_made("b"))
    assert (deleted(outcome), steps_of(outcome, Repair)[0].annotations) == (["b"], {CREATING: None})


def test_a_part_that_has_a_host_is_no_leftover():
    host = having(m.standalone_machine("b")[1], spec={"providerID": "sim://s/b"}, ownerReferences=[owner(SET)])
    assert deleted(decide(CONTROLLER, having(sized(0), annotations={CREATING: "b"}), *AROUND, host)) == []


def test_a_machine_that_is_being_deleted_is_replaced_only_once_it_is_gone():
    assert created(decide(CONTROLLER, sized(1), *AROUND, machine("a", SET, deletionTimestamp=DELETED))) == []


def test_a_naming_template_is_used():
    outcome = decide(CONTROLLER, sized(1, machineNaming={"template": "{{ .cluster.name }}-w-{{ .random }}"}), *AROUND)
    assert created(outcome)[0][1][:-5] == "c-w-"


@pytest.mark.parametrize(("order", "last_two"), [("Random", "ab"), ("Oldest", "ba"), ("Newest", "ab")])
def test_the_order_of_a_scale_down(order, last_two):
    machines = [
        machine("a", SET, creationTimestamp="2029-03-01T00:00:00Z"),
        machine("b", SET, creationTimestamp="2029-02-01T00:00:00Z"),
        machine("no-node", SET, available=False),
        machine("picked", SET, annotations={"cluster.x-k8s.io/delete-machine": ""}),
        machine("under-way", SET, deletionTimestamp=DELETED),
    ]
    gone = [
        deleted(decide(CONTROLLER, sized(left, deletion={"order": order}), *AROUND, *machines)) for left in (4, 3, 2, 1)
    ]
    assert gone == [[], ["picked"], ["no-node", "picked"], [last_two[0], "no-node", "picked"]]


@pytest.mark.parametrize(
    ("version", "running", "check"),
    [
        (m.VERSION, [], "ControlPlaneIsStable"),
        (m.VERSION, ["v1.33.4", m.VERSION], "ControlPlaneIsStable"),
        ("v1.35.0", [m.VERSION], "KubernetesVersionSkew"),
        ("v1.33.4", [m.VERSION], "KubeadmVersionSkew"),
    ],
)
def test_a_failed_preflight_check_stops_creation_unless_it_is_skipped(version, running, check):
    plane = having(PLANE, {"versions": [{"version": each, "replicas": 1} for each in running]})
    machine_set = sized(1, template={"spec": {"version": version}})
    outcome = decide(CONTROLLER, machine_set, CLUSTER, plane, *TEMPLATES)
    assert created(outcome) == []
    assert f'"{check}" preflight check failed' in reported(outcome, "ScalingUp").message
    skipping = having(machine_set, annotations={"machineset.cluster.x-k8s.io/skip-preflight-checks": f"{check}, All"})
    assert created(decide(CONTROLLER, skipping, CLUSTER, plane, *TEMPLATES))


def test_a_control_plane_may_write_its_version_with_two_numbers():
    plane = having(PLANE | {"spec": PLANE["spec"] | {"version": "1.34"}}, {"versions": [{"version": "1.34"}]})
    assert created(decide(CONTROLLER, sized(1), CLUSTER, plane, *TEMPLATES))


def under_deployment(revision="1", **spec):
    deployment = having(kept(m.deployment(replicas=4, **spec), CLUSTER), annotations={REVISION: revision})
    return having(kept(sized(4), deployment, controller=True), annotations={REVISION: "1"}), deployment


def sick(name, healthy=False, **metadata):
    return having(
        machine(name, SET, **metadata), {"conditions": conditions(HealthCheckSucceeded=healthy, OwnerRemediated=False)}
    )


def reasons(outcome):
    steps = steps_of(outcome, SetConditions)
    return {
        step.obj.name: [each.reason for each in step.conditions if each.type == "OwnerRemediated"] for step in steps
    }


def test_remediation_keeps_within_max_in_flight_and_takes_what_was_asked_for_first():
    machines = (
        sick("a", deletionTimestamp=DELETED),
        sick("b"),
        sick("c", annotations={"cluster.x-k8s.io/remediate-machine": ""}),
    )
    outcome = decide(
        CONTROLLER, *under_deployment(remediation={"maxInFlight": "26%"}), *AROUND, *machines, sick("d", True)
    )
    assert deleted(outcome) == ["c"]
    assert reasons(outcome) == {"a": ["MachineDeleting"], "b": ["RemediationDeferred"]}


def test_a_retiring_set_leaves_its_sick_machines_to_the_rollout_for_ten_minutes():
    objects, found_at = (*under_deployment(revision="2"), *AROUND, sick("a")), datetime.fromisoformat(DELETED)
    outcome = decide(CONTROLLER, *objects, now=found_at)
    assert (deleted(outcome), reasons(outcome)) == ([], {"a": ["CannotBeRemediated"]})
    assert outcome.wake_at == found_at + timedelta(minutes=10)
    assert deleted(decide(CONTROLLER, *objects, now=outcome.wake_at)) == ["a"]


def test_no_machine_is_remediated_that_could_not_be_replaced():
    outcome = decide(CONTROLLER, sized(1), CLUSTER, PLANE, sick("a"))
    assert (deleted(outcome), reasons(outcome)) == ([], {"a": ["RemediationDeferred"]})


def test_a_deleted_set_deletes_only_what_bears_its_uid_and_needs_no_cluster():
    going, orphan = having(SET, deletionTimestamp=DELETED), having(machine("b", SET), ownerReferences=None)
    assert deleted(decide(CONTROLLER, going, machine("a", SET), orphan)) == ["a"]
    assert steps_of(decide(CONTROLLER, going, orphan))[0].remove_finalizer == "cluster.x-k8s.io/machineset"


@pytest.mark.parametrize(("recorded", "lists"), [("unmade", True), ("a", False)])
def test_a_name_with_no_machine_is_given_up_only_if_the_machines_that_fill_its_place_are_still_there(recorded, lists):
    outcome = decide(CONTROLLER, having(sized(1), annotations={CREATING: recorded}), *AROUND, machine("a", SET))
    whys = [step.why for step in steps_of(outcome)]
    checks = whys[: whys.index("forget the names of the last batch")]
    assert ("check that every Machine has been seen" in checks) == lists


def test_a_recorded_name_is_finished_only_if_it_is_still_on_record_and_its_place_still_empty():
    count, first, *_ = steps_of(decide(CONTROLLER, having(sized(1), annotations={CREATING: "b"}), *AROUND))
    assert first.premises
    assert (count.why, first.why) == ("check that every Machine has been seen", "create KubeadmConfig b")


def test_a_part_that_has_a_host_keeps_its_name_open_rather_than_have_another_drawn():
    host = having(m.standalone_machine("b")[1], spec={"providerID": "sim://s/b"}, ownerReferences=[owner(SET)])
    outcome = decide(CONTROLLER, having(sized(1), annotations={CREATING: "b"}), *AROUND, host)
    assert created(outcome) == [("KubeadmConfig", "b"), ("Machine", "b")]


def test_no_number_of_replicas_is_not_zero():
    assert deleted(decide(CONTROLLER, sized(None), *AROUND, machine("a", SET))) == []


@pytest.mark.parametrize(("order", "first"), [("Oldest", "b"), ("Newest", "c")])
def test_the_order_of_age_survives_a_restore(order, first):
    births = {"a": "2021-01-01T00:00:00Z", "b": "2020-01-01T00:00:00Z", "c": "not a time"}
    machines = [machine(name, SET, annotations={"capyard.dev/born": born}) for name, born in births.items()]
    assert deleted(decide(CONTROLLER, sized(2, deletion={"order": order}), *AROUND, *machines)) == [first]


def test_a_clone_that_no_record_names_is_cleared_away_unless_a_machine_uses_it():
    renamed = having(machine("a", SET), spec={"bootstrap": {"configRef": {"name": "used"}}})
    assert deleted(decide(CONTROLLER, sized(1), *AROUND, renamed, half_made("used"), half_made("left"))) == ["left"]


def test_a_half_made_machine_that_is_only_held_up_is_kept_since_another_manager_may_be_finishing_it():
    held_up = having(SET, annotations={CREATING: "b", "cluster.x-k8s.io/disable-machine-create": "true"})
    assert not steps_of(decide(CONTROLLER, held_up, *AROUND, half_made("b")), Create | Delete | Repair)


def test_no_machine_is_remediated_on_the_word_of_a_check_that_is_gone():
    body = sick("a")
    body["status"]["conditions"][0]["reason"] = "UnhealthyNode"
    check = m.manifest(m.CORE, "MachineHealthCheck", "h", {"clusterName": "c", "selector": SET["spec"]["selector"]})
    assert deleted(decide(CONTROLLER, sized(1), *AROUND, body, check)) == ["a"]
    assert deleted(decide(CONTROLLER, sized(1), *AROUND, body)) == []


def test_a_set_that_may_make_no_machine_remediates_none():
    disabled = having(sized(1), annotations={"cluster.x-k8s.io/disable-machine-create": "true"})
    assert reasons(decide(CONTROLLER, disabled, *AROUND, sick("a"))) == {"a": ["RemediationDeferred"]}


@pytest.mark.parametrize(
    ("wanted", "running", "is_stable"),
    [
        ("v1.34.0", "1.34", True),
        ("v1.34", "v1.34.2-eks-1", True),
        ("1.34", "1.33", False),
        ("v1.34.3+rke2r2", "v1.34.3+rke2r2", True),
        ("v1.34.3+rke2r2", "v1.34.3+rke2r1", False),
    ],
)
def test_other_providers_versions_tell_whether_their_control_plane_is_upgrading(wanted, running, is_stable):
    plane = having(PLANE, {"versions": [{"version": running}]}, {"version": wanted})
    outcome = decide(CONTROLLER, sized(1), CLUSTER, plane, *TEMPLATES)
    assert bool(created(outcome)) == is_stable
    assert ("is upgrading" in reported(outcome, "ScalingUp").message) != is_stable
