"""When a KubeadmConfig's data is made, by whom `kubeadm init` is run, and how tokens are kept alive."""

import base64
import json
from datetime import timedelta

import pytest

from capyard.api import conditions
from capyard.controllers.bootstrap.data import WriteData
from capyard.controllers.bootstrap.tokens import RecordToken
from capyard.engine.observations import Reachable, Unknown
from capyard.engine.steps import Create, Delete, Patch
from capyard.kube import pki
from capyard.kube.objects import to_json
from capyard.lifecycle.certificates import GenerateKeys
from tests.support import bootstrap as b
from tests.support import manifests as m
from tests.support.views import NOW, model_of, steps_of, view_of

MADE = {"dataSecretName": "a", "initialization": {"dataSecretCreated": True}}
DOWN = Unknown("connection refused", NOW)


def kinds(outcome):
    return [type(step) for step in steps_of(outcome)]


def obstacle(outcome, type_="DataSecretAvailable"):
    found = conditions.find(outcome.status.conditions, type_)
    assert found.status == "False" and conditions.is_false(outcome.status.conditions, "Ready")
    return found.message


def lock(holder, uid=None):
    metadata = {
        "name": "c-lock",
        "labels": {m.CLUSTER_LABEL: "c"},
        "ownerReferences": b.owned_by("Cluster", "c", uid=uid),
    }
    return {
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"lock-information": json.dumps({"machineName": holder})},
    }


def first(*objects, spec=None, cluster=None, keys=True):
    """The decision for the control-plane Machine `a` of a cluster that has not run."""
    world = [b.machine(control_plane=True), cluster or b.cluster(), *(b.key_secrets() if keys else ()), *objects]
    return b.outcome_of(b.config(spec), *world)


def worker(spec=None, *objects, status=None, machine=None, **world):
    around = [machine or b.machine(), b.cluster(has_run=True), b.key_secret("ca"), *objects]
    return b.outcome_of(b.config(spec, **status or {}), *around, **world)


def token(minutes):
    data = {"expiration": to_json(NOW + timedelta(minutes=minutes))} if minutes is not None else {}
    return b.secret("bootstrap-token-abcdef", data, "bootstrap.kubernetes.io/token", namespace="kube-system")


# Whose turn it is


def test_nothing_is_made_without_an_owner_a_cluster_its_infrastructure_or_a_control_plane():
    unprovisioned = b.cluster() | {"status": {}}
    waits = {
        "a Machine or a MachinePool": b.outcome_of(b.config(owner=None), b.machine(), b.cluster()),
        "Cluster c to exist": b.outcome_of(b.config(), b.machine()),
        "infrastructure": b.outcome_of(b.config(), b.machine(control_plane=True), unprovisioned),
        "to be initialised": b.outcome_of(b.config(), b.machine(), b.cluster(), *b.key_secrets()),
    }
    for words, outcome in waits.items():
        assert words in obstacle(outcome) and not outcome.steps


@pytest.mark.parametrize(
    ("spec", "version", "words"),
    [
        ({"joinConfiguration": {"controlPlane": {}}}, m.VERSION, "is a worker"),
        ({}, "v1.21.14", "too old"),
        ({}, "", "version of Machine a"),
        ({"files": [{"path": "/f", "contentFormat": "Template", "content": "{{ .nope }}"}]}, m.VERSION, "nope"),
        ({"files": [{"path": "/f", "contentFrom": {"secret": {"name": "s", "key": "k"}}}]}, m.VERSION, "Secret s,"),
        ({"users": [{"name": "u", "passwdFrom": {"secret": {"name": "c-ca", "key": "k"}}}]}, m.VERSION, "the key k"),
    ],
)
def test_what_cannot_be_made_is_named_and_generates_no_token(spec, version, words):
    outcome = worker(spec, machine=b.machine(version=version), workload=[])
    assert words in obstacle(outcome) and not outcome.steps


def test_a_broken_template_in_a_secret_is_not_quoted():
    file = {"path": "/f", "contentFormat": "Template", "contentFrom": {"secret": {"name": "s", "key": "k"}}}
    message = obstacle(worker({"files": [file]}, b.secret("s", {"k": "{{ hunter2 }}"})))
    assert "Secret s" in message and "hunter2" not in message


def test_another_objects_secret_of_the_same_name_is_neither_used_nor_overwritten():
    garbage = b.secret("a", {"value": "old"}, ownerReferences=b.owned_by("KubeadmConfig", "a", m.BOOTSTRAP, "dead"))
    outcome = worker(b.JOINING, garbage, workload=[])
    assert "another object's" in obstacle(outcome) and not outcome.steps


# One init


def test_the_lock_is_taken_and_the_cluster_read_live_before_the_init_data_is_made():
    outcome = first()
    assert kinds(outcome) == [Create, Patch, WriteData]
    assert json.loads(outcome.steps[0].body["data"]["lock-information"]) == {"machineName": "a"}
    assert kinds(first(lock("a"))) == [Patch, WriteData]


def test_the_keys_are_generated_for_the_cluster_only_where_no_control_plane_provider_does_it():
    assert {(step.owner.kind, step.owner.controller) for step in steps_of(first(keys=False), GenerateKeys)} == {
        ("Cluster", None)
    }
    outcome = first(keys=False, cluster=b.cluster(control_plane=True))
    assert "c-ca" in obstacle(outcome, "CertificatesAvailable") and not outcome.steps


def test_a_second_machine_waits_for_the_holder_and_takes_over_only_once_it_is_confirmed_gone():
    waiting = first(lock("b"), b.machine("b", control_plane=True))
    assert "Machine b" in obstacle(waiting) and not waiting.steps
    assert kinds(first(lock("b"))) == [Delete, Create, Patch, WriteData]


@pytest.mark.parametrize("found", [lock("a", uid="earlier"), lock("")])
def test_a_lock_that_is_garbage_or_unreadable_is_not_built_on(found):
    outcome = first(found)
    assert "c-lock" in obstacle(outcome) and not outcome.steps


@pytest.mark.parametrize(
    "evidence",
    [
        [b.machine("b", control_plane=True, bootstrap={"dataSecretName": "b"})],
        [b.machine("b", control_plane=True), b.config(name="b"), b.data_secret("b")],
    ],
)
def test_a_lost_lock_allows_no_second_init(evidence):
    outcome = first(*evidence)
    assert "Machine b" in obstacle(outcome) and not outcome.steps


def test_a_config_that_is_written_to_join_leaves_init_to_one_that_is_not():
    joins = {"joinConfiguration": {"controlPlane": {}}}
    other = b.machine("b", control_plane=True)
    assert not first(other, b.config({"clusterConfiguration": {"imageRepository": "r"}}, "b"), spec=joins).steps
    assert WriteData in kinds(first(other, b.config(joins, "b"), spec=joins))


def test_a_holder_that_cannot_make_its_data_lets_go_of_the_lock():
    spec = {"files": [{"path": "/f", "contentFrom": {"secret": {"name": "s", "key": "k"}}}]}
    assert kinds(first(lock("a"), spec=spec)) == [Delete]
    assert not first(lock("b"), spec=spec).steps


def test_a_cluster_whose_stamp_says_that_it_has_run_is_joined_whatever_its_status():
    outcome = first(lock("b"), cluster=b.cluster(has_run=True), spec=b.JOINING)
    patch, release = steps_of(outcome)
    assert patch.patch == {"spec": {"joinConfiguration": {"controlPlane": {}}}}
    assert (type(release), release.obj.name) == (Delete, "c-lock")


def test_init_waits_for_an_endpoint_that_is_about_to_be_copied():
    infrastructure = m.infra_cluster(controlPlaneEndpoint={"host": "127.0.0.1", "port": 1})
    assert "controlPlaneEndpoint" in obstacle(first(infrastructure, cluster=b.cluster(controlPlaneEndpoint=None)))
    assert WriteData in kinds(first(m.infra_cluster(), cluster=b.cluster(controlPlaneEndpoint=None)))


# Discovery and tokens


def test_discovery_is_recorded_with_a_new_token_in_one_write():
    (step,) = worker(workload=[]).steps
    assert isinstance(step, RecordToken)
    assert step.join_configuration["discovery"]["bootstrapToken"] == {
        "apiServerEndpoint": "127.0.0.1:6443",
        "caCertHashes": pki.pins(b.authority().cert),
    }


def test_no_token_is_generated_for_a_cluster_that_does_not_answer():
    outcome = worker(workload=DOWN)
    assert "connection refused" in obstacle(outcome) and not outcome.steps


def test_data_waits_for_a_token_that_we_drew_to_exist_and_not_for_the_users_own():
    drawn = b.config(b.JOINING)
    drawn["metadata"]["annotations"] = {"capyard.dev/token-drawn": "true"}
    world = [b.machine(), b.cluster(has_run=True), b.key_secret("ca")]
    outcome = b.outcome_of(drawn, *world, workload=DOWN)
    assert "connection refused" in obstacle(outcome) and not outcome.steps
    assert kinds(b.outcome_of(drawn, *world, workload=[])) == [Create, WriteData]
    assert kinds(worker(b.JOINING, workload=DOWN)) == [WriteData]


def test_a_discovery_file_gets_the_server_and_ca_and_no_token():
    file = {"kubeConfigPath": "/k", "kubeConfig": {"user": {"exec": {"command": "login"}}}}
    (step,) = worker({"joinConfiguration": {"discovery": {"file": file}}}).steps
    filled = {
        "server": "https://127.0.0.1:6443",
        "certificateAuthorityData": base64.b64encode(b.authority().cert).decode(),
    }
    assert step.patch == {"spec": {"joinConfiguration": {"discovery": {"file": {"kubeConfig": {"cluster": filled}}}}}}


def test_the_token_is_alive_before_the_data_exists_and_shows_in_no_step():
    outcome = worker(b.JOINING, workload=[])
    assert kinds(outcome) == [Create, WriteData]
    data = {key: base64.b64decode(value).decode() for key, value in outcome.steps[0].body["data"].items()}
    assert (f"{data['token-id']}.{data['token-secret']}", data["expiration"]) == (b.TOKEN, "2030-01-01T00:15:00Z")
    assert data["token-secret"] not in repr(outcome)


@pytest.mark.parametrize(
    ("stored", "steps", "wake_in"),
    [([token(15)], [], 2.5), ([token(12.5)], [Patch], None), ([], [Create], None), ([token(None)], [], None)],
)
def test_a_token_is_kept_alive_until_the_node_is_there(stored, steps, wake_in):
    outcome = worker(b.JOINING, b.data_secret(), status=MADE, workload=stored)
    assert (kinds(outcome), outcome.wake_at) == (steps, wake_in and NOW + timedelta(minutes=wake_in))


def test_a_machine_that_has_joined_gets_no_token_even_if_its_status_has_forgotten():
    node = {"kind": "Node", "metadata": {"name": "n"}, "spec": {"providerID": "sim://1"}}
    joined = b.machine(providerID="sim://1")
    assert not worker(b.JOINING, b.data_secret(), status=MADE, machine=joined, workload=[node]).steps
    assert kinds(worker(b.JOINING, b.data_secret(), status=MADE, machine=joined, workload=[])) == [Create]


def test_nothing_is_concluded_of_a_token_in_a_cluster_that_does_not_answer():
    outcome = worker(b.JOINING, b.data_secret(), status=MADE, workload=DOWN)
    assert not outcome.steps and conditions.is_true(outcome.status.conditions, "Ready")


# Status is a cache


@pytest.mark.parametrize(
    ("evidence", "name"),
    [([b.data_secret()], "a"), ([b.machine(bootstrap={"dataSecretName": "elsewhere"})], "elsewhere")],
)
def test_a_lost_status_comes_back_with_no_step_no_cluster_and_no_dialling(evidence, name):
    subject = b.config(b.JOINING)
    view = view_of(subject, *evidence)
    outcome = b.decide(model_of(subject), view, NOW, 0)
    assert (outcome.status.data_secret_name, outcome.status.initialization.data_secret_created) == (name, True)
    for listed in (outcome.status.conditions, outcome.status.deprecated.v1beta1.conditions):
        assert {each.type: each.status for each in listed} == dict.fromkeys(
            ("Ready", "CertificatesAvailable", "DataSecretAvailable"), "True"
        )
    assert not outcome.steps and not any(isinstance(each, Reachable) for each in view.reads)


def test_the_config_of_a_reported_velero_restore_recovers(shared_data):
    restored = json.loads((shared_data / "reports/kubeadmconfig-after-restore.json").read_text())
    name, spec = restored["metadata"]["name"], restored["spec"]
    del spec["joinConfiguration"]["nodeRegistration"]["kubeletExtraArgs"]  # A map at v1beta1.
    outcome = b.outcome_of(b.config(spec, name, owner=None), b.data_secret(name))
    assert outcome.status.data_secret_name == name and not outcome.steps


def test_data_is_made_once_whatever_happens_to_its_sources():
    spec = {"files": [{"path": "/f", "contentFrom": {"secret": {"name": "gone", "key": "k"}}}]}
    outcome = worker(spec, status=MADE, machine=b.machine(bootstrap={"dataSecretName": "a"}))
    assert not outcome.steps and conditions.is_true(outcome.status.conditions, "Ready")


def test_fields_that_an_old_kubeadm_is_not_told_are_named():
    spec = {"joinConfiguration": {"timeouts": {"discoverySeconds": 0}}}
    outcome = worker(spec, b.data_secret(), machine=b.machine(version="v1.30.0"))
    assert "timeouts.discoverySeconds" in conditions.find(outcome.status.conditions, "DataSecretAvailable").message


# Pools


def pooled(stored, *, nodes=2, data=f"token: {b.TOKEN}", spec=b.JOINING, status=MADE, names="a"):
    template = b.machine()["spec"] | {"bootstrap": {"dataSecretName": names}}
    pool = m.manifest(m.CORE, "MachinePool", "a", {"clusterName": "c", "replicas": 2, "template": {"spec": template}})
    pool["status"] = {"nodeRefs": [{"name": str(index)} for index in range(nodes)]}
    world = [pool, b.cluster(has_run=True), b.key_secret("ca"), *([b.data_secret(value=data)] if data else [])]
    return b.outcome_of(b.config(spec, owner="MachinePool", **status), *world, workload=stored)


@pytest.mark.parametrize(
    ("stored", "nodes", "steps"),
    [
        ([token(8)], 2, []),
        ([token(7)], 2, [RecordToken]),
        ([token(7)], 1, [Patch]),
        ([], 1, [RecordToken]),
        ([token(None)], 2, []),
    ],
)
def test_a_pools_token_is_extended_while_hosts_are_joining_and_replaced_otherwise(stored, nodes, steps):
    assert kinds(pooled(stored, nodes=nodes)) == steps


def test_a_rotation_is_finished_from_the_spec_by_rewriting_the_same_secret():
    create, write = pooled([], data="token: zzzzzz.0000000000000000").steps
    assert (create.body["metadata"]["name"], write.replaces.name) == ("bootstrap-token-abcdef", "a")


def test_a_pool_whose_token_was_erased_from_its_spec_gets_another():
    assert kinds(pooled([token(15)], spec={"joinConfiguration": {}})) == [RecordToken]
    assert kinds(pooled([], spec={"joinConfiguration": {}}, data="the user's own")) == []


def test_a_pool_whose_data_cannot_be_made_again_keeps_its_token_and_says_why():
    spec = b.JOINING | {"files": [{"path": "/f", "contentFrom": {"secret": {"name": "gone", "key": "k"}}}]}
    outcome = pooled([token(7)], spec=spec)
    assert kinds(outcome) == [Patch] and "Secret gone" in obstacle(outcome) and outcome.status.data_secret_name == "a"


def test_a_restored_pools_config_gets_no_new_data():
    outcome = pooled([token(15)], nodes=0, status={})
    assert not outcome.steps and outcome.status.data_secret_name == "a"
    assert not pooled([token(15)], nodes=0).steps


def test_a_pools_next_config_does_not_take_over_the_data_of_the_last():
    assert kinds(pooled([token(15)], data=None, status={}, names="previous")) == [WriteData]
