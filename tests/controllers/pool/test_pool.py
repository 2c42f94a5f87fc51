from datetime import timedelta

import pytest

from capyard.api import conditions
from capyard.controllers.pool.decide import decide
from capyard.engine.observations import Unknown
from capyard.engine.steps import Create, Delete, Patch, Repair
from capyard.kube.objects import to_json
from tests.support import manifests as m
from tests.support.contract import GONE, owner
from tests.support.pools import POOL_LABEL, machine_pool
from tests.support.views import NOW, crd_of, model_of, steps_of, view_of

FAR = "infrastructure.cluster.x-k8s.io/v1alpha7"
LABELS = {m.CLUSTER_LABEL: "c", POOL_LABEL: "c-mp"}
OWNED = [owner("MachinePool", "c-mp", controller=True)]
RUNNING = m.cluster() | {"status": {"initialization": {"controlPlaneInitialized": True}}}
WITH_MACHINES = {"infrastructureMachineKind": "FarMachine"}
DELETED = {"deletionTimestamp": GONE, "finalizers": ["machinepool.cluster.x-k8s.io"]}


def ids(names):
    return [f"far://{name}" for name in names]


def pool(listed="ab", replicas=2, template=None, **metadata):
    spec = {"bootstrap": {"configRef": None, "dataSecretName": "data"}, **(template or {})}
    body = machine_pool("c", replicas, m.VERSION, (FAR, "FarPool"), providerIDList=ids(listed), template={"spec": spec})
    return body | {"metadata": body["metadata"] | metadata}


def far(listed="ab", owners=OWNED, **status):
    body = m.manifest(FAR, "FarPool", "c-mp", {"providerIDList": ids(listed)}, ownerReferences=owners)
    return body | {"status": {"ready": True, "replicas": len(listed)} | status}


def node(name, ready="True", kubelet=m.VERSION, pool_name="c-mp", **annotations):
    pointers = {"cluster-name": "c", "cluster-namespace": "ns", "owner-kind": "MachinePool", "owner-name": pool_name}
    annotations = {f"cluster.x-k8s.io/{key}": value for key, value in (pointers | annotations).items() if pool_name}
    status = {
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": NOW.isoformat()}],
        "nodeInfo": {"kubeletVersion": kubelet},
    }
    return m.manifest("v1", "Node", name, {"providerID": f"far://{name}"}, annotations=annotations) | {"status": status}


def machine(name, **metadata):
    spec = {"clusterName": "c", "bootstrap": {}, "infrastructureRef": m.ref(FAR, "FarMachine", name)}
    metadata = {"labels": LABELS, "ownerReferences": OWNED} | metadata
    return m.manifest(m.CORE, "Machine", name, spec | {"providerID": f"far://{name}"}, **metadata)


def decided(subject, *objects, nodes=None, at=NOW):
    view = view_of(RUNNING, subject, *objects, workload=[node("a"), node("b")] if nodes is None else nodes)
    return decide(model_of(subject), view, at, 0)


def said(outcome, type_):
    return conditions.find(outcome.status.conditions, type_)


def deleted(outcome):
    return [f"{step.obj.kind} {step.obj.name}" for step in steps_of(outcome, Delete)]


@pytest.mark.parametrize("contract", ["v1beta1", "v1beta2"])
@pytest.mark.parametrize("flag", [{"ready": True}, {"ready": None, "initialization": {"provisioned": True}}])
def test_either_flag_lets_the_list_be_copied_under_either_contract(contract, flag):
    outcome = decided(pool(""), far(**flag), crd_of(FAR, "FarPool", contract))
    assert [step.patch for step in steps_of(outcome)] == [{"spec": {"providerIDList": ids("ab")}}]
    assert (said(outcome, "Available").status, outcome.status.phase) == ("True", "Running")


def test_a_restored_pool_changes_when_its_cluster_is_provisioned_so_that_its_provider_looks_again():
    def message(provisioned):
        cluster = m.cluster() | {"status": {"initialization": {"infrastructureProvisioned": provisioned}}}
        view = view_of(cluster, pool(), far(ready=False), workload=[node("a"), node("b")])
        return said(decide(model_of(pool()), view, NOW, 0), "InfrastructureReady").message

    assert message(False) == f"{message(True)}\nWaiting for the Cluster's infrastructure"


def test_a_settled_pool_writes_nothing_whatever_order_its_hosts_are_listed_in():
    assert steps_of(decided(pool(), far("ba"))) == []


def test_a_node_is_deleted_before_its_id_leaves_the_spec():
    outcome = decided(pool(), far("a"))
    assert (deleted(outcome), steps_of(outcome, Patch)) == (["Node b"], [])
    (step,) = steps_of(decided(pool(), far("a"), nodes=[node("a")]))
    assert step.patch == {"spec": {"providerIDList": ids("a")}}


@pytest.mark.parametrize(
    ("subject", "provider", "nodes"),
    [
        (pool(), far("a"), Unknown("no route", NOW)),
        (pool(), far("", replicas=2), None),
        (pool(replicas=0), far("", replicas=2), None),
        (pool(), far(""), None),
        (pool(), far("a", ready=False), None),
        (pool("a"), far("a"), None),
    ],
)
def test_no_node_is_deleted_or_forgotten_on_doubtful_evidence(subject, provider, nodes):
    assert steps_of(decided(subject, provider, nodes=nodes)) == []


def test_a_pool_scaled_to_zero_loses_its_nodes():
    assert deleted(decided(pool(replicas=0), far(""))) == ["Node a", "Node b"]


def test_the_nodes_of_another_pool_or_of_a_machine_that_drains_are_not_deleted():
    nodes = [node("a", pool_name="other"), node("b", machine="b")]
    assert (
        deleted(decided(pool(), far("c"), pool(name="other"), machine("b", deletionTimestamp=GONE), nodes=nodes)) == []
    )


def test_only_nodes_without_a_machine_are_written_to():
    outcome = decided(pool(), far(), machine("a"), nodes=[node(name, pool_name="") for name in "ab"])
    (step,) = steps_of(outcome)
    assert (step.obj.name, step.patch["metadata"]["annotations"]["cluster.x-k8s.io/owner-name"]) == ("b", "c-mp")


def test_each_inframachine_that_is_staying_gets_one_machine_with_the_templates_timeouts():
    hosts = [m.manifest(FAR, "FarMachine", name, {}, labels=LABELS) for name in "ab"]
    hosts += [m.manifest(FAR, "FarMachine", "c", {}, labels=LABELS, deletionTimestamp=GONE)]
    hosts += [m.manifest(FAR, "FarMachine", "d", {}, labels=LABELS | {POOL_LABEL: "other"})]
    deletion = {"deletion": {"nodeDrainTimeoutSeconds": 7}}
    (step,) = steps_of(decided(pool(template=deletion), far(**WITH_MACHINES), *hosts, machine("a")), Create)
    refs = {"bootstrap": {"dataSecretName": ""}, "infrastructureRef": m.ref(FAR, "FarMachine", "b")}
    assert (step.body["spec"], step.body["metadata"]["labels"]) == ({"clusterName": "c"} | refs | deletion, LABELS)


def test_without_machines_only_ready_nodes_count_and_only_after_min_ready_seconds():
    outcome = decided(pool(template={"minReadySeconds": 30}), far(), nodes=[node("a"), node("b", "False")])
    assert (outcome.status.ready_replicas, outcome.status.available_replicas) == (1, 0)
    assert (said(outcome, "Available").status, outcome.wake_at) == ("False", NOW + timedelta(seconds=30))
    assert "Node b" in said(outcome, "MachinesReady").message


def test_an_outage_changes_the_counters_only_after_five_minutes():
    subject, silence = pool() | {"status": to_json(decided(pool(), far()).status)}, Unknown("no route", NOW)
    assert decided(subject, far(), nodes=silence).status == model_of(subject).status
    late = decided(subject, far(), nodes=silence, at=NOW + timedelta(minutes=5))
    assert (late.status.ready_replicas, said(late, "MachinesReady").status) == (0, "Unknown")


@pytest.mark.parametrize(
    ("kubelet", "rolling"),
    [("1.34.3", "False"), ("v1.34.1-eks-5", "False"), ("v1.34.1", "True"), ("v1.33.3-eks-5", "True")],
)
def test_a_node_at_another_version_shows_as_a_rollout(kubelet, rolling):
    assert said(decided(pool(), far(), nodes=[node("a"), node("b", kubelet=kubelet)]), "RollingOut").status == rolling


@pytest.mark.parametrize(
    ("value", "phase", "available"), [("cloud", "Scaling", "True"), ("false", "ScalingUp", "False")]
)
def test_a_pool_that_its_provider_scales_is_judged_by_the_providers_count(value, phase, available):
    outcome = decided(pool(replicas=5, annotations={"cluster.x-k8s.io/replicas-managed-by": value}), far())
    assert (outcome.status.phase, said(outcome, "Available").status) == (phase, available)


def test_a_providers_failure_is_reported():
    old = decided(pool(), far(failureReason="Quota", failureMessage="No more")).status.deprecated.v1beta1
    assert (old.failure_reason, old.failure_message) == ("Quota", "No more")


def test_deletion_takes_the_provider_then_machines_then_nodes_then_the_finalizer():
    assert deleted(decided(pool(**DELETED), far(), machine("a"))) == ["FarPool c-mp"]
    assert deleted(decided(pool(**DELETED), machine("a"))) == ["Machine a"]
    assert deleted(decided(pool(**DELETED))) == ["Node a", "Node b"]
    assert [step.remove_finalizer for step in steps_of(decided(pool(**DELETED), nodes=[]), Repair)] == DELETED[
        "finalizers"
    ]


def test_a_pool_deletes_nothing_that_was_orphaned():
    outcome = decided(pool(**DELETED), far(owners=[]), machine("a", ownerReferences=[]))
    assert [type(step) for step in steps_of(outcome)] == [Repair]


def test_a_silent_cluster_holds_a_deletion_up_only_until_the_timeout():
    subject, silence = (
        pool(template={"deletion": {"nodeDeletionTimeoutSeconds": 10}}, **DELETED),
        Unknown("no route", NOW),
    )
    waiting = decided(subject, nodes=silence)
    assert steps_of(waiting) == [] and "no route" in said(waiting, "Deleting").message
    assert steps_of(decided(subject, nodes=silence, at=waiting.wake_at), Repair)


def test_the_ids_of_hosts_that_are_still_booting_are_recorded_before_the_providers_object_is_deleted():
    record, delete = steps_of(decided(pool("a", **DELETED), far("ab", ready=False)))
    assert (record.patch, delete.obj.kind) == ({"spec": {"providerIDList": ids("ab")}}, "FarPool")
