"""Machines on the real plane, with Sim's hosts and its ledger."""

from capyard.api import keys
from tests.support import manifests
from tests.support.kube import condition, is_true
from tests.support.manifests import SIM, site_of, standalone_machine

ROLE = "node-role.kubernetes.io/worker"
OUTSIDER = "example.com/outsider"


def start(kube, *workers):
    """A cluster with no control-plane provider, of standalone Machines."""
    machines = [standalone_machine("cp", control_plane=True), *(standalone_machine(name) for name in workers)]
    kube.apply(manifests.infra_cluster(), manifests.cluster(control_plane=False), machines)
    for name in ("cp", *workers):
        kube.wait_for("Machine", name, "Available")
    return kube.workload("c")


def node_of(kube, name):
    return kube.get("Machine", name)["status"]["nodeRef"]["name"]


def annotate(kube, name, annotations):
    kube.patch("Machine", name, {"metadata": {"annotations": annotations}})


def stage(kube, name, reason, *words):
    def reached():
        deleting = condition(kube.get("Machine", name), "Deleting")
        return deleting["reason"] == reason and all(word in deleting["message"] for word in words)

    kube.wait(reached, f"Machine {name} to be {reason}, saying {words}")


def event_reasons(kube, name):
    return {each["reason"] for each in kube.list("Event", fields=f"involvedObject.name={name}")}


def web(workload, node_name, *, min_available):
    """One Pod on the Node, under a disruption budget."""
    labels = {"app": "web"}
    containers = [{"name": "web", "image": "web"}]
    pod = manifests.manifest("v1", "Pod", "web", {"nodeName": node_name, "containers": containers}, labels=labels)
    budget = {"selector": {"matchLabels": labels}, "minAvailable": min_available}
    workload.create(pod)
    workload.create(manifests.manifest("policy/v1", "PodDisruptionBudget", "web-budget", budget))
    workload.wait_for("Pod", "web", "Ready")


def test_a_node_follows_its_machine_and_a_lost_status_comes_back(kube):
    workload = start(kube)
    name = node_of(kube, "cp")

    def node():
        return workload.get("Node", name)

    def has_taint():
        return any(each["key"] == "dedicated" for each in node()["spec"].get("taints", []))

    taint = {"key": "dedicated", "effect": "NoSchedule", "propagation": "Always"}
    kube.patch("Machine", "cp", {"metadata": {"labels": {ROLE: ""}}, "spec": {"taints": [taint]}})
    kube.wait(lambda: ROLE in node()["metadata"]["labels"] and has_taint())
    workload.patch("Node", name, {"metadata": {"annotations": {keys.NODE_MACHINE: None}}})
    kube.wait(lambda: node()["metadata"]["annotations"][keys.NODE_MACHINE] == "cp")
    kube.patch("Machine", "cp", {"metadata": {"labels": {ROLE: None}}, "spec": {"taints": None}})
    kube.wait(lambda: ROLE not in node()["metadata"]["labels"] and not has_taint())

    def timeless(status):
        rest = {key: value for key, value in status.items() if key not in ("lastUpdated", "deprecated")}
        return rest | {"conditions": {(each["type"], each["status"], each["reason"]) for each in status["conditions"]}}

    before = timeless(kube.wait_for("Machine", "cp", "Available")["status"])
    assert before["phase"] == "Running"
    assert before["addresses"]
    kube.patch("Machine", "cp", [{"op": "remove", "path": "/status"}], "status", how="json")
    kube.wait(lambda: timeless(kube.get("Machine", "cp")["status"]) == before)


def test_deletion_passes_every_stage_in_order_and_says_what_it_waits_for(plane, kube):
    workload = start(kube, "w")
    name, site = node_of(kube, "w"), site_of(plane, kube)
    pre_drain, pre_terminate = f"{keys.PRE_DRAIN_HOOK}/test", f"{keys.PRE_TERMINATE_HOOK}/test"
    annotate(kube, "w", {pre_drain: "", pre_terminate: ""})
    kube.patch("KubeadmConfig", "w", {"metadata": {"finalizers": [OUTSIDER]}})
    workload.patch_status("Node", name, {"volumesAttached": [{"name": "disk-1", "devicePath": ""}]})
    web(workload, name, min_available=1)

    kube.delete("Machine", "w")
    stage(kube, "w", "WaitingForPreDrainHook", pre_drain)
    assert not workload.get("Node", name)["spec"].get("unschedulable")

    annotate(kube, "w", {pre_drain: None})
    stage(kube, "w", "DrainingNode", "default/web", "default/web-budget", "nodeDrainTimeoutSeconds")
    assert workload.get("Node", name)["spec"]["unschedulable"]
    assert "deletionTimestamp" not in workload.get("Pod", "web")["metadata"]
    assert not is_true(kube.get("Machine", "w"), "StepFailed")

    workload.patch("PodDisruptionBudget", "web-budget", {"spec": {"minAvailable": 0}})
    stage(kube, "w", "WaitingForVolumeDetach", "disk-1")
    assert workload.find("Pod", "web") is None

    workload.patch_status("Node", name, {"volumesAttached": None})
    stage(kube, "w", "WaitingForPreTerminateHook", pre_terminate)
    assert len(kube.get("Machine", "w")["status"]["deletion"]) == 4
    assert site.hosts_with("host-destroyed") == []

    annotate(kube, "w", {pre_terminate: None})
    stage(kube, "w", "WaitingForBootstrapDeletion", OUTSIDER)
    assert len(site.hosts_with("host-destroyed")) == 1
    assert workload.find("Node", name)

    kube.patch("KubeadmConfig", "w", {"metadata": {"finalizers": None}})
    kube.wait_gone("Machine", "w")
    assert workload.find("Node", name) is None
    kube.wait_gone("Secret", "w")
    kube.wait(
        lambda: {"SuccessfulSetNodeRef", "SuccessfulDrainNode", "NodeVolumesDetached"} <= event_reasons(kube, "w")
    )


async def test_deletion_ends_in_the_foreground_past_a_timeout_and_on_a_dead_host(plane, kube):
    workload = start(kube, "foreground", "late", "dead")
    site = site_of(plane, kube)
    web(workload, node_of(kube, "late"), min_available=1)
    kube.patch("Machine", "late", {"spec": {"deletion": {"nodeDrainTimeoutSeconds": 2}}})
    stuck = {"nodeName": node_of(kube, "dead"), "containers": [{"name": "a", "image": "a"}]}
    workload.create(manifests.manifest("v1", "Pod", "stuck", stuck))
    await site.stop(kube.get("Machine", "dead")["spec"]["providerID"].rpartition("/")[2])
    kube.wait_for("Machine", "dead", "NodeReady", "Unknown")

    kube.delete("Machine", "foreground", "Foreground")
    kube.delete("Machine", "late")
    kube.delete("Machine", "dead")
    kube.wait(lambda: len(kube.list("Machine")) == 1)
    assert (len(workload.list("Node")), len(site.living_hosts())) == (1, 1)


def test_mistyped_references_cost_nobody_anything_and_hold_up_no_deletion(plane, kube):
    start(kube)
    kube.apply(manifests.machine_template("t"))
    wrong = {
        "taken": manifests.ref(SIM, "SimMachine", "cp"),
        "template": manifests.ref(SIM, "SimMachineTemplate", "t"),
        "site": manifests.ref(SIM, "SimCluster", "c"),
        "absent": manifests.ref(SIM, "SimMachine", "absent"),
        "no-kind": manifests.ref(SIM, "SimMachin", "cp"),
    }
    data = {"configRef": None, "dataSecretName": "given"}
    kube.apply([standalone_machine(name, infrastructureRef=ref, bootstrap=data)[-1] for name, ref in wrong.items()])
    kube.apply(standalone_machine("no-cluster", "absent"))
    for name in wrong:
        assert (
            "providerID"
            not in kube.wait_for("Machine", name, "InfrastructureReady", "False", "ObjectDoesNotExist")["spec"]
        )
    kube.wait(
        lambda: "Cluster absent does not exist" in condition(kube.get("Machine", "no-cluster"), "Ready")["message"]
    )

    for name in (*wrong, "no-cluster"):
        kube.delete("Machine", name)
    kube.wait(lambda: len(kube.list("Machine")) == len(kube.list("SimMachine")) == 1)
    for kind, name in (("SimMachine", "cp"), ("SimMachineTemplate", "t"), ("SimCluster", "c")):
        metadata = kube.get(kind, name)["metadata"]
        assert "deletionTimestamp" not in metadata
        assert not {each["name"] for each in metadata.get("ownerReferences", [])} & wrong.keys()
    assert site_of(plane, kube).hosts_with("host-destroyed") == []


def test_a_drain_speaks_to_a_real_api_server(plane, kube):
    """The plane stands in for the workload cluster, and the test for its kubelet and its disruption controller."""
    name = kube.namespace

    def secret(name, value, **metadata):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, **metadata}, "stringData": value}

    kube.apply(secret("c-kubeconfig", {"value": plane.kubeconfig.read_text()}))
    kube.apply(
        secret("data", {"value": "#cloud-config\n{}", "format": "cloud-config"}, labels={keys.CLUSTER_NAME: "c"})
    )
    kube.apply(manifests.infra_cluster(), manifests.cluster(control_plane=False))
    for each in ("cp", "w"):
        given = {"configRef": None, "dataSecretName": "data"}
        kube.apply(standalone_machine(each, control_plane=each == "cp", bootstrap=given)[1:])
    provider_id = kube.wait(lambda: kube.get("Machine", "w")["spec"]["providerID"])
    kube.create(manifests.manifest("v1", "Node", name, {"providerID": provider_id}))
    kube.wait(lambda: kube.get("Node", name)["metadata"]["annotations"][keys.NODE_MACHINE] == "w")

    kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
    labels, containers = {"app": "web"}, [{"name": "web", "image": "web"}]
    kube.create(manifests.manifest("v1", "Pod", "web", {"nodeName": name, "containers": containers}, labels=labels))
    kube.patch_status("Pod", "web", {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
    kube.create(manifests.manifest("policy/v1", "PodDisruptionBudget", "b", {"selector": {"matchLabels": labels}}))
    kube.patch_status("PodDisruptionBudget", "b", {"observedGeneration": 1, "disruptionsAllowed": 0})

    kube.delete("Machine", "w")
    stage(kube, "w", "DrainingNode", f"PodDisruptionBudget {name}/b")
    assert not is_true(kube.get("Machine", "w"), "StepFailed")
    kube.patch_status("PodDisruptionBudget", "b", {"disruptionsAllowed": 1})
    stage(kube, "w", "DrainingNode", f"Pod {name}/web: deletionTimestamp set")
    kube.request("DELETE", kube.path("Pod", "web"), gracePeriodSeconds="0")
    kube.wait_gone("Machine", "w")
    assert kube.find("Node", name) is None


def test_a_drain_rule_lets_a_guarded_pod_stay(kube):
    workload = start(kube, "w")
    web(workload, node_of(kube, "w"), min_available=1)
    kube.delete("Machine", "w")
    stage(kube, "w", "DrainingNode", "default/web")
    rule = {"drain": {"behavior": "Skip"}, "pods": [{"selector": {"matchLabels": {"app": "web"}}}]}
    kube.apply(manifests.manifest(manifests.CORE, "MachineDrainRule", "stay", rule))
    kube.wait_gone("Machine", "w")


def test_a_timeout_given_to_a_deleted_deployment_ends_a_drain_that_a_budget_blocks(kube):
    kube.apply(manifests.sim_cluster(workers=1))
    manifests.wait_until_complete(kube)
    (name,) = (each["metadata"]["name"] for each in kube.list("Machine", labels=keys.DEPLOYMENT_NAME))
    web(kube.workload("c"), node_of(kube, name), min_available=1)
    kube.delete("MachineDeployment", "c-md")
    stage(kube, name, "DrainingNode", "default/web-budget", "MachineDeployment c-md")
    deletion = {"deletion": {"nodeDrainTimeoutSeconds": 1}}
    kube.patch("MachineDeployment", "c-md", {"spec": {"template": {"spec": deletion}}})
    kube.wait_gone("MachineDeployment", "c-md")
