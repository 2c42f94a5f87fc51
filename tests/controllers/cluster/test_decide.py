import re

import pytest

from capyard.engine.observations import Unknown
from capyard.engine.steps import Delete, Patch, Repair
from tests.support import manifests as m
from tests.support.holds import CONTROLLER
from tests.support.objects import DELETED, conditions, decide, having, kept, machine, reported, secret, stamped
from tests.support.views import NOW, steps_of

ENDPOINT = {"host": "127.0.0.1", "port": 1}
CLUSTER = stamped(m.cluster())
SITE = having(kept(m.infra_cluster(controlPlaneEndpoint=ENDPOINT), CLUSTER), {"initialization": {"provisioned": True}})
PLANE = having(kept(m.control_plane(), CLUSTER), {"initialization": {"controlPlaneInitialized": True}})
FIRST = having(
    kept(machine("cp", labels={m.CONTROL_PLANE_LABEL: ""}), PLANE, True),
    spec={"providerID": "sim://s/cp"},
    generation=2,
)
KEYS = [secret(f"c-{purpose}") for purpose in ("ca", "etcd", "proxy", "sa")]
WHOLE = [SITE, PLANE, FIRST, *m.standalone_machine("cp")[:2], *KEYS]


def stamps(outcome):
    return [value for step in steps_of(outcome, Repair) for key, value in step.annotations.items() if "/seen-" in key]


def test_the_endpoint_is_copied_once_the_infrastructure_is_provisioned_and_never_again():
    assert steps_of(decide(CONTROLLER, CLUSTER, having(SITE, {"initialization": None}))) == []
    assert steps_of(decide(CONTROLLER, CLUSTER, SITE), Patch)[0].patch == {"spec": {"controlPlaneEndpoint": ENDPOINT}}
    own = having(CLUSTER, spec={"controlPlaneEndpoint": {"host": "localhost", "port": 2}})
    assert steps_of(decide(CONTROLLER, own, SITE)) == []


def test_the_stamp_gains_the_hash_of_the_ca_when_the_control_plane_is_initialized():
    (stamp,) = stamps(decide(CONTROLLER, CLUSTER, *WHOLE, workload=[]))
    assert re.fullmatch(r"c/[0-9a-f]{16}", stamp)


@pytest.mark.parametrize(("polarity", "available"), [("Positive", "False"), ("Negative", "True")])
def test_availability_gates_count(polarity, available):
    gated = having(
        CLUSTER,
        {"conditions": conditions(Mine=False)},
        {"availabilityGates": [{"conditionType": "Mine", "polarity": polarity}]},
    )
    assert reported(decide(CONTROLLER, gated, *WHOLE, workload=[]), "Available").status == available


def test_a_short_outage_does_not_show():
    cluster, down = having(CLUSTER, {"conditions": conditions(RemoteConnectionProbe=True)}), Unknown("refused", NOW)
    early = decide(CONTROLLER, cluster, *WHOLE, workload=down)
    late = decide(CONTROLLER, cluster, *WHOLE, workload=down, now=early.wake_at)
    assert [reported(each, "RemoteConnectionProbe").status for each in (early, late)] == ["True", "False"]
    assert "refused" in reported(late, "Available").message


def deleted(*objects):
    outcome = decide(CONTROLLER, having(CLUSTER, deletionTimestamp=DELETED), *objects)
    return [step.obj.name for step in steps_of(outcome, Delete)], reported(outcome, "Deleting").reason


def test_deletion_goes_workers_then_control_plane_then_infrastructure():
    machine_set = kept(m.machine_set(), CLUSTER)
    workers = machine_set, machine("owned", machine_set), machine("lost", labels={"cluster.x-k8s.io/set-name": "gone"})
    assert deleted(SITE, PLANE, FIRST, *workers) == (["c-ms", "lost"], "WaitingForWorkersDeletion")
    assert deleted(SITE, PLANE, FIRST) == (["c-cp"], "WaitingForControlPlaneDeletion")
    assert deleted(SITE, FIRST) == (["cp"], "WaitingForControlPlaneDeletion")
    assert deleted(SITE) == (["c"], "WaitingForInfrastructureDeletion")


def test_the_finalizer_goes_only_after_the_server_confirms_that_the_rest_has():
    steps = steps_of(decide(CONTROLLER, having(CLUSTER, deletionTimestamp=DELETED), m.infra_cluster("other")))
    assert [type(step) for step in steps] == [Repair]


def test_a_copied_reference_does_not_delete_another_clusters_infrastructure():
    assert deleted(kept(SITE, m.cluster("other"))) == ([], "DeletionCompleted")


def test_failure_domains_that_our_schema_would_refuse_are_left_out():
    site = having(SITE, {"failureDomains": [{"name": "b"}, {"name": ""}, {"name": "a"}, {"name": "b"}]})
    assert [each.name for each in decide(CONTROLLER, CLUSTER, site).status.failure_domains] == ["a", "b"]


def test_a_clone_that_names_only_its_maker_goes_with_the_cluster():
    def deleted(owner):
        host = m.manifest(m.SIM, "SimMachine", "half-made", {}, labels={m.CLUSTER_LABEL: "c"})
        outcome = decide(CONTROLLER, having(CLUSTER, deletionTimestamp=DELETED), SITE, kept(host, owner))
        return [step.obj.kind for step in steps_of(outcome, Delete)]

    assert (deleted(PLANE), deleted(FIRST)) == (["SimMachine"], ["SimCluster"])


@pytest.mark.parametrize(("kind", "expected"), [("SimMachine", []), ("OtherMachine", ["SimCluster"])])
def test_the_infrastructure_stays_while_its_providers_hosts_cannot_be_listed(kind, expected):
    host = m.manifest(m.SIM, kind, "unowned", {}, labels={m.CLUSTER_LABEL: "c"})
    outcome = decide(CONTROLLER, having(CLUSTER, deletionTimestamp=DELETED), SITE, host, unreadable=[kind])
    assert [step.obj.kind for step in steps_of(outcome, Delete)] == expected
    assert ("cannot be read" in reported(outcome, "Deleting").message) == (not expected)
