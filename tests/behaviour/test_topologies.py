"""Class-made clusters on a real API server, whose server-side apply the simulator only imitates."""

import json

import pytest

from capyard.api import keys
from capyard.kube.objects import dig
from capyard.topology import applied
from tests.support import manifests as m
from tests.support import restores as r
from tests.support import topologies as t
from tests.support.kube import names

TAINTS = [{"key": key, "effect": "NoSchedule", "propagation": "Always"} for key in ("kept", "dropped")]
RICH = {"metadata": {"labels": {"dropped": "x"}}, "taints": TAINTS, "deletion": {"nodeDrainTimeoutSeconds": 5}}


def wait_until_reconciled(kube):
    kube.wait_for("Cluster", "c", "TopologyReconciled")
    m.wait_until_complete(kube)


def drop_and_check(kube):
    """The class loses a label, an item of a list, and a whole object."""
    kube.patch("ClusterClass", "k", {"spec": t.usual_class(worker={"taints": TAINTS[:1]})[-1]["spec"]})

    def dropped():
        (deployment,) = kube.list("MachineDeployment")
        template = deployment["spec"]["template"]
        assert "dropped" not in deployment["metadata"]["labels"] | template["metadata"]["labels"]
        assert (template["spec"]["taints"], template["spec"].get("deletion")) == (TAINTS[:1], None)
        return True

    kube.wait(lambda: "dropped" not in kube.list("MachineDeployment")[0]["metadata"]["labels"] and dropped())


def test_a_cluster_outlives_a_replace_and_the_loss_of_its_field_managers(kube):
    kube.apply(t.usual_class(worker=RICH), t.cluster())
    wait_until_reconciled(kube)
    machines, before = names(kube.list("Machine")), kube.get("Cluster", "c")

    def replace():
        version = kube.get("Cluster", "c")["metadata"]["resourceVersion"]
        from_git = t.cluster() | {"metadata": {"name": "c", "resourceVersion": version}}
        return kube.request("PUT", kube.path("Cluster", "c"), from_git)

    kube.wait(replace)
    kube.wait(lambda: kube.get("Cluster", "c")["spec"] == before["spec"])

    (deployment,) = names(kube.list("MachineDeployment"))
    kube.patch("MachineDeployment", deployment, {"metadata": {"managedFields": [{}]}})
    drop_and_check(kube)
    assert names(kube.list("Machine")) == machines

    kube.apply(t.cluster(variables=[{"name": "greeting", "value": "hi"}]))
    kube.wait(lambda: len(found := names(kube.list("Machine"))) == 2 and found != machines)
    copies = f"{keys.TOPOLOGY_DEPLOYMENT}=a"
    (config,) = kube.wait(lambda: len(found := kube.list("KubeadmConfigTemplate", copies)) == 1 and found)
    assert dig(config, "spec", "template", "spec", "preKubeadmCommands") == ["echo hi from c"]


@pytest.mark.e2e
@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
def test_a_cluster_from_git_finds_its_restored_parts_and_is_deleted_with_them(plane, kube, propagation):
    checked = t.usual_class(worker=RICH | {"healthCheck": t.CHECKS})
    kube.apply(checked, t.cluster())
    wait_until_reconciled(kube)
    (infrastructure,) = names(kube.list("SimCluster"))
    site, saved = m.site_of(plane, kube, infrastructure), r.everything(kube)
    before = r.Shape.of(kube, site)
    r.lose(kube)

    for obj in saved:
        del obj["metadata"]["managedFields"]
    r.restore(kube, r.in_veleros_order(each for each in saved if each["kind"] not in ("Cluster", "MachineDeployment")))
    kube.apply(t.cluster())
    r.held_for_good(kube, "has lost its MachineDeployment")
    r.restore(kube, [each for each in saved if each["kind"] == "MachineDeployment"])
    r.wait_until_as_before(kube, before, site)
    drop_and_check(kube)

    kube.delete("Cluster", "c", propagation)
    kube.wait(lambda: {t.name_of(each) for each in r.everything(kube)} == {"k"}, "only the class to be left")


@pytest.mark.e2e
def test_a_class_that_moves_its_templates_to_a_new_api_version_replaces_nothing(kube):
    def at(version, arguments):
        control_plane, bootstrap = (each.replace("v1beta2", version) for each in (m.CONTROL_PLANE, m.BOOTSTRAP))
        registration = {"nodeRegistration": {"kubeletExtraArgs": arguments}}
        patch = t.worker_patch(json.dumps(registration), "/spec/template/spec/joinConfiguration", bootstrap)
        older = {"templateRef": {"apiVersion": control_plane}, "deletion": {"nodeDrainTimeoutSeconds": 90}}
        worker = {"bootstrap": {"templateRef": {"apiVersion": bootstrap}}}
        return t.usual_class(worker=worker, controlPlane=older, patches=[patch])

    def records():
        made = [*kube.list("KubeadmControlPlane"), *kube.list("KubeadmConfigTemplate", keys.TOPOLOGY_OWNED)]
        return {each["metadata"]["annotations"][applied.ANNOTATION] for each in made}

    def specs():
        return {r.address(each): each["spec"] for each in kube.cluster_api_objects() if t.name_of(each) != "k"}

    kube.apply(at("v1beta1", {"v": "2"}), t.cluster())
    wait_until_reconciled(kube)
    kube.settle()
    before, earlier = specs(), records()
    kube.apply(at("v1beta2", [{"name": "v", "value": "2"}]))
    kube.wait(lambda: records().isdisjoint(earlier))
    kube.settle()
    assert specs() == before
