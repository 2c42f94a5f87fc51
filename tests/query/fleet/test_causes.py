"""Troubles that look alike, and are told apart by when they began."""

from datetime import UTC, datetime

import pytest

from capyard.query.fleet import rows
from capyard.query.fleet.family import Family
from capyard.query.fleet.rows import Health
from tests.support.statuses import condition, subject

START, LATER = "2030-01-01T00:00:00Z", "2030-01-01T00:01:00Z"
NOW, NEXT_DAY = datetime(2030, 1, 1, 0, 2, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)
RUNNING = {"initialization": {"infrastructureProvisioned": True, "controlPlaneInitialized": True}}
WELL = [
    condition(each) for each in ("Available", "ControlPlaneAvailable", "ControlPlaneInitialized", "PartsReconciled")
]


def row(*conditions, now=NOW):
    spec = {
        "controlPlaneEndpoint": {"host": "127.0.0.1"},
        "topology": {"classRef": {"name": "k"}, "version": "v1.35.0"},
    }
    return rows.of_cluster(Family(subject("Cluster", "c", *WELL, *conditions, spec=spec, status=RUNNING).obj), now)


@pytest.mark.parametrize(("since", "health"), [(START, Health.PROVISIONING), (LATER, Health.DEGRADED)])
def test_a_node_that_is_not_ready_is_a_fault_only_if_it_has_been_available(since, health):
    stated = condition("NodeHealthy", "False"), condition("Available", "False") | {"lastTransitionTime": since}
    status = {"nodeRef": {"name": "n"}, "lastUpdated": START}
    machine = subject("Machine", "m", *stated, spec={"clusterName": "c"}, status=status)
    assert rows.of_machine(machine.obj, None, NOW).health is health


@pytest.mark.parametrize(("since", "health"), [(START, Health.UPDATING), (LATER, Health.UNAVAILABLE)])
def test_an_api_that_does_not_answer_is_down_only_if_it_has_answered(since, health):
    assert row(condition("RemoteConnectionProbe", "False") | {"lastTransitionTime": since}).health is health


def test_a_change_that_waits_for_its_turn_or_is_deferred_is_never_stuck_but_a_halted_one_is():
    pending = row(condition("RolloutPending", "True", "Waits for wave canary"), now=NEXT_DAY)
    assert (pending.health, pending.rollout.state, pending.cluster_class) == (Health.HEALTHY, "Pending", "k")
    assert row(condition("RolloutPending", "False")).rollout is None
    halted = row(condition("RolloutPending", "True", "The canary has failed") | {"reason": "Halted"})
    assert (halted.health, halted.rollout.state, halted.cause.final) == (Health.STUCK, "Halted", True)
    deferred = condition("TopologyReconciled", "False") | {"reason": "MachineDeploymentsUpgradeDeferred"}
    assert row(deferred, now=NEXT_DAY).health is Health.UPDATING


@pytest.mark.parametrize(
    "stated",
    [
        [
            condition(
                "ScalingUp",
                "True",
                "Scaling up from 1 to 2 replicas is blocked because DevMachineTemplate does not exist",
            )
        ],
        [
            condition("RollingOut", "True", "Rolling out 1 not up-to-date replicas\n* DevMachine is not up-to-date"),
            condition("ScalingUp", "False", "Scaling up would be blocked because DevMachineTemplate does not exist"),
        ],
    ],
)
def test_a_missing_template_is_found_in_upstreams_words_too(stated):
    cluster = subject("Cluster", "c", *WELL[:3], status=RUNNING).obj
    found = rows.of_cluster(Family(cluster, workers=[subject("MachineDeployment", "md", *stated).obj]), NOW)
    assert (found.health, found.cause.message, found.cause.final) == (
        Health.FAILED,
        "DevMachineTemplate does not exist",
        True,
    )
