"""What holds a cluster on the real plane, what lifts the hold, and what must not hold it."""

import json
import re

import pytest

from capyard.kube import pki
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import restores as r
from tests.support.kube import condition, is_true, names
from tests.support.loopback import closed_port

NO_WAIT = {"metadata": {"annotations": {"capyard.dev/restore-wait-seconds": "0"}}}
WORKERS = "pool=c-md"


def running(plane, kube, workers=1):
    kube.apply(m.sim_cluster(workers=workers))
    kube.patch("Cluster", "c", NO_WAIT)
    m.wait_until_complete(kube)
    kube.settle(1)
    return m.site_of(plane, kube)


def without(objects, *addresses):
    return r.in_veleros_order([obj for obj in objects if r.address(obj) not in addresses])


def offered(message):
    key, token = re.search(r"(capyard\.dev/\S+)=(\w+)$", message).groups()
    return {"metadata": {"annotations": {key: token}}}


def test_each_missing_object_is_named_and_the_hold_lifts_when_they_arrive(plane, kube):
    site = running(plane, kube, workers=2)
    before, saved = r.Shape.of(kube, site), r.everything(kube)
    (machine_set,), worker = names(kube.list("MachineSet")), names(kube.list("Machine", labels=WORKERS))[0]
    late = [("Secret", "c-ca"), ("MachineSet", machine_set), ("Machine", worker)]
    r.lose(kube)
    plane.restart("controllers")
    r.restore(kube, without(saved, *late))

    phrases = ["Secret c-ca is missing", f"MachineSet {machine_set}", f"Node {worker} points at Machine {worker}"]
    r.held_for_good(kube, *phrases)
    described = " ".join(plane.run("describe", "cluster", "c", "-n", kube.namespace).stdout.split())
    assert [phrase for phrase in phrases if phrase not in described] == []
    refused = plane.run("resume", "cluster", "c", "-n", kube.namespace, check=False)
    assert refused.returncode == 1 and "--as-new" in refused.stderr and phrases[0] in refused.stdout
    assert site.ledger() == before.ledger

    r.restore(kube, [obj for obj in saved if r.address(obj) in late])
    r.wait_until_as_before(kube, before, site)


@pytest.mark.e2e
@pytest.mark.parametrize("by", ["command", "annotation"])
def test_resuming_an_old_backup_releases_the_nodes_that_it_never_knew(plane, kube, by):
    site = running(plane, kube)
    saved, known = r.everything(kube), names(kube.list("Machine"))
    kube.scale("MachineDeployment", "c-md", 2)
    m.wait_until_complete(kube)
    (newer,) = set(names(kube.list("Machine"))) - set(known)
    ledger, workload = site.ledger(), kube.workload("c")
    r.lose(kube)
    r.restore(kube, without(saved))
    message = r.held_for_good(kube, f"Node {newer} points at Machine {newer}")

    if by == "command":
        shown = plane.run("resume", "cluster", "c", "-n", kube.namespace).stdout
        assert shown.index(f"Node {newer}") < shown.index("If it goes on") < shown.index("resumed")
    else:
        kube.patch("Cluster", "c", {"metadata": {"annotations": {"capyard.dev/resume": "true"}}})
        kube.settle(1)
        assert is_true(kube.get("Cluster", "c"), "Held")
        kube.patch("Cluster", "c", offered(message))
    kube.wait_for("Cluster", "c", "Held", "False")
    m.wait_until_complete(kube)
    assert workload.get("Node", newer)["metadata"]["annotations"]["capyard.dev/released"] == newer
    assert (names(kube.list("Machine")), site.ledger()) == (known, ledger)


@pytest.mark.e2e
async def test_nothing_is_remediated_while_a_restored_cluster_is_unreachable(plane, kube):
    site = running(plane, kube)
    checks = {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 0}]}
    check = {"clusterName": "c", "selector": {"matchLabels": {"pool": "c-md"}}, "checks": checks}
    kube.apply(m.manifest(m.CORE, "MachineHealthCheck", "c-md", check))
    kube.settle(1)
    saved, (worker,) = r.everything(kube), names(kube.list("Machine", labels=WORKERS))
    r.lose(kube)
    await site.disconnect()
    ledger = site.ledger()
    r.restore(kube, without(saved))
    r.held(kube, "cannot be reached")
    kube.patch("Machine", worker, {"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}})
    kube.settle(2)
    assert "deletionTimestamp" not in kube.get("Machine", worker)["metadata"]
    assert site.ledger() == ledger

    await site.reconnect()
    kube.wait_gone("Machine", worker)


@pytest.mark.e2e
def test_a_ready_node_whose_machine_is_gone_holds_its_set_alone(plane, kube):
    """As after a restore of etcd, which keeps UIDs and status."""
    site = running(plane, kube)
    (worker,), (machine_set,) = kube.list("Machine", labels=WORKERS), names(kube.list("MachineSet"))
    marks = {
        "cluster.x-k8s.io/cluster-name": "c",
        "cluster.x-k8s.io/cluster-namespace": kube.namespace,
        "cluster.x-k8s.io/machine": "forgotten",
        "cluster.x-k8s.io/owner-kind": "MachineSet",
        "cluster.x-k8s.io/owner-name": machine_set,
    }
    workload = kube.workload("c")
    join_by_hand(workload, "forgotten", annotations=marks)
    r.held(kube, f"MachineSet {machine_set} is held", "Node forgotten", reason="UnknownNodes")
    kube.scale("MachineDeployment", "c-md", 2)
    kube.scale("KubeadmControlPlane", "c-cp", 3)
    kube.wait(lambda: kube.get("KubeadmControlPlane", "c-cp")["status"]["availableReplicas"] == 3)
    assert names(kube.list("Machine", labels=WORKERS)) == names([worker])

    workload.delete("Node", "forgotten")
    m.wait_until_complete(kube)
    assert len(site.living_hosts()) == 5


def test_another_ca_holds_the_cluster(plane, kube):
    site = running(plane, kube)
    ca, ledger = kube.get("Secret", "c-ca"), site.ledger()
    kube.patch("Secret", "c-ca", {"stringData": ca_data()})
    r.held(kube, "Secret c-ca holds the CA", reason="CAChanged")
    kube.scale("MachineDeployment", "c-md", 2)
    kube.wait_for("MachineDeployment", "c-md", "StepWithheld")
    assert site.ledger() == ledger
    kube.patch("Secret", "c-ca", {"data": ca["data"]})
    m.wait_until_complete(kube)


@pytest.mark.e2e
def test_a_control_plane_with_no_machine_is_initialized_again_only_as_new(plane, kube):
    site = running(plane, kube, workers=None)
    saved, (machine,) = r.everything(kube), names(kube.list("Machine"))
    r.lose(kube)
    r.restore(kube, [obj for obj in without(saved) if obj["metadata"]["name"] != machine])
    r.held_for_good(kube, "There is no control-plane Machine", "capyard.dev/as-new=")
    assert kube.list("Machine") == [] and len(site.hosts_with("host-created")) == 1

    plane.run("resume", "cluster", "c", "-n", kube.namespace, "--as-new")
    kube.wait(lambda: len(site.hosts_with("host-created")) == 2, "a new control-plane host")


@pytest.mark.e2e
def test_git_applied_to_an_empty_plane_makes_no_key_and_no_host_and_destroys_none(plane, kube):
    site = running(plane, kube)
    before, saved = r.Shape.of(kube, site), r.everything(kube)
    in_git = [
        merge_patch(obj, {"spec": kube.get("SimCluster", "c")["spec"]}) if obj["kind"] == "SimCluster" else obj
        for obj in m.sim_cluster(workers=1)
    ]
    r.lose(kube)
    kube.apply(in_git)
    r.held(kube, "has answered at its endpoint", "Secret c-ca is missing", reason="AlreadyRunning")
    kube.settle(1)
    assert (kube.list("Secret"), kube.list("Machine"), site.ledger()) == ([], [], before.ledger)

    kube.wait_for("Cluster", "c", "InfrastructureReady")
    kube.delete("Cluster", "c")
    r.held(kube, "No host of Cluster c is destroyed", "--keep-hosts")
    plane.run("delete", "cluster", "c", "-n", kube.namespace, "--keep-hosts")
    kube.wait(lambda: not r.everything(kube))
    assert site.ledger() == before.ledger

    kube.apply(in_git)
    r.held(kube, reason="AlreadyRunning")
    r.restore(kube, without(saved, *map(r.address, in_git)))
    kube.wait_for("Cluster", "c", "Held", "False")
    m.wait_until_complete(kube)
    after = r.Shape.of(kube, site)
    assert (after.secrets, after.hosts, after.ledger) == (before.secrets, before.hosts, before.ledger)


@pytest.mark.e2e
def test_a_hold_blocks_no_deletion(plane, kube):
    site = running(plane, kube)
    kube.delete("Secret", "c-ca")
    r.held(kube, reason="CAMissing")
    kube.delete("Cluster", "c")
    kube.wait(lambda: not r.everything(kube))
    assert not site.living_hosts()


def ca_data():
    pair = pki.new_ca("kubernetes")
    return {"tls.crt": pair.cert.decode(), "tls.key": pair.key.decode()}


def exported(obj):
    """As people keep it in Git, with its annotations and finalizers."""
    kept = ("name", "labels", "annotations", "finalizers")
    return merge_patch(obj, {"status": None, "metadata": {key: None for key in obj["metadata"] if key not in kept}})


def join_by_hand(workload, name, **metadata):
    workload.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, **metadata}, "spec": {}})
    workload.patch_status("Node", name, {"conditions": [{"type": "Ready", "status": "True"}]})


def wait_until_complete_and_never_held(kube, name="c"):
    """Called right after the objects are made. A hold that came and went would have moved the condition's time."""
    first = kube.wait(lambda: condition(kube.get("Cluster", name), "Held"))
    m.wait_until_complete(kube, name)
    last = condition(kube.get("Cluster", name), "Held")
    assert (first["status"], last["status"]) == ("False", "False")
    assert first["lastTransitionTime"] == last["lastTransitionTime"]


def test_a_new_cluster_with_the_users_own_endpoint_and_ca_is_not_held(plane, kube):
    with closed_port() as port:
        data, endpoint = ca_data(), {"spec": {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": port}}}
    labelled = {"name": "c-ca", "labels": {m.CLUSTER_LABEL: "c"}}
    kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": labelled, "stringData": data})
    kube.apply([merge_patch(obj, endpoint) if obj["kind"].endswith("Cluster") else obj for obj in m.sim_cluster()])
    wait_until_complete_and_never_held(kube)
    secret = kube.get("Secret", "c-ca")
    assert kube.secret("c-ca")["tls.crt"].decode() == data["tls.crt"] and "ownerReferences" not in secret["metadata"]


def test_exports_and_namesakes_and_nodes_that_joined_by_hand_are_no_false_alarm(plane, kube):
    kube.apply(m.sim_cluster("old", workers=1))
    wait_until_complete_and_never_held(kube, "old")
    first_site = m.site_of(plane, kube, "old")
    export = [exported(kube.get(*r.address(obj))) for obj in m.sim_cluster("old", workers=1)]

    copy = json.loads(re.sub(r'"old(?=["-])', '"copy', json.dumps(export)))
    kube.apply([merge_patch(obj, {"spec": {"controlPlaneEndpoint": None, "id": None}}) for obj in copy])
    wait_until_complete_and_never_held(kube, "copy")
    assert len(first_site.living_hosts()) == len(m.site_of(plane, kube, "copy").living_hosts()) == 2

    kube.delete("Cluster", "old")
    kube.wait(lambda: not [obj for obj in r.everything(kube) if obj["metadata"]["name"].startswith("old")])
    kube.apply(m.sim_cluster("old", workers=1))
    wait_until_complete_and_never_held(kube, "old")
    never_held, site = condition(kube.get("Cluster", "old"), "Held"), m.site_of(plane, kube, "old")

    (old_cluster,) = (obj for obj in export if obj["kind"] == "Cluster")
    kube.apply(merge_patch(old_cluster, {"spec": {"controlPlaneEndpoint": None}}), manager="gitops")
    join_by_hand(kube.workload("old"), "by-hand")
    kube.scale("MachineDeployment", "old-md", 2)
    m.wait_until_complete(kube, "old")
    assert condition(kube.get("Cluster", "old"), "Held")["lastTransitionTime"] == never_held["lastTransitionTime"]
    assert len(site.hosts_with("host-created")) == 3


@pytest.mark.e2e
def test_a_backup_of_mid_scale_up_lifts_its_hold_and_finishes_the_same_machine(plane, kube):
    site = running(plane, kube)
    join_by_hand(kube.workload("c"), "by-hand")
    with plane.frozen("sim"):
        kube.scale("MachineDeployment", "c-md", 2)
        kube.wait(lambda: len(kube.list("Machine")) == len(kube.list("SimMachine")) == 3)
        kube.settle(1)
        saved, machines = r.everything(kube), names(kube.list("Machine"))
        r.lose(kube)
    plane.restart("sim")
    assert len(site.living_hosts()) == 2
    r.restore(kube, without(saved))
    kube.wait_for("Cluster", "c", "Held", "False")
    m.wait_until_complete(kube)
    assert sorted(site.hosts_with("host-created")) == names(kube.list("Machine")) == machines
