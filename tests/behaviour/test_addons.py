"""ClusterResourceSets on the real plane. Where a real API server's answers matter, the plane is the workload too."""

import json

import pytest

from capyard.kube.patches import merge_patch
from tests.support import bootstrap as b
from tests.support import manifests as m
from tests.support.kube import condition, names

ADDONS = "addons.cluster.x-k8s.io/v1beta2"
LABELLED = {"metadata": {"labels": {"addons": "yes"}}}


def resource_set(name, strategy, *resources):
    listed = [{"kind": kind, "name": source} for kind, source in resources]
    spec = {"clusterSelector": {"matchLabels": {"addons": "yes"}}, "resources": listed, "strategy": strategy}
    return m.manifest(ADDONS, "ClusterResourceSet", name, spec)


def config_map(name, data, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}, "data": data}


def source(name, *objects):
    return config_map(name, {"all": "\n---\n".join(map(json.dumps, objects))})


def hidden_source(name, *objects):
    return b.secret(name, source(name, *objects)["data"], "addons.cluster.x-k8s.io/resource-set", labelled=False)


def message(kube, name):
    return condition(kube.get("ClusterResourceSet", name), "ResourcesApplied")["message"]


@pytest.fixture
def real_cluster(plane, kube):
    """A Cluster with no Machines, whose kubeconfig leads back to the plane."""
    kube.apply(
        b.secret("c-kubeconfig", {"value": (plane.home / "kubeconfig").read_bytes()}, "Opaque"),
        m.infra_cluster(),
        merge_patch(m.cluster(control_plane=False), LABELLED),
    )


def test_each_strategy_keeps_its_word_and_a_deleted_set_leaves_what_it_applied(kube, real_cluster):
    def addon(name, **data):
        return config_map(name, data, namespace=kube.namespace)

    claim = m.manifest("v1", "PersistentVolumeClaim", "claim", {}, namespace=kube.namespace)
    claim["spec"] = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kube.apply(
        addon("theirs", owner="them"),
        source("once", addon("a", v="1"), addon("theirs", owner="us")),
        hidden_source("always", addon("b", v="1", dropped="1"), claim),
        resource_set("once", "ApplyOnce", ("ConfigMap", "once")),
        resource_set("always", "Reconcile", ("Secret", "always")),
    )
    for name in ("once", "always"):
        kube.wait_for("ClusterResourceSet", name, "ResourcesApplied", reason="Applied")
    assert kube.get("ConfigMap", "theirs")["data"] == {"owner": "them"}

    kube.delete("ConfigMap", "a")
    kube.patch("PersistentVolumeClaim", "claim", {"spec": {"volumeName": "bound-since"}})
    kube.apply(source("once", addon("a", v="2")), hidden_source("always", addon("b", v="2"), claim))
    kube.wait(lambda: kube.get("ConfigMap", "b")["data"] == {"v": "2"})
    kube.settle(1)
    kube.wait_for("ClusterResourceSet", "always", "ResourcesApplied")
    assert kube.find("ConfigMap", "a") is None

    kube.delete("ClusterResourceSet", "once")
    kube.wait_gone("ClusterResourceSet", "once")
    assert "ownerReferences" not in kube.get("ConfigMap", "once")["metadata"]
    binding = kube.get("ClusterResourceSetBinding", "c")
    assert [owner["name"] for owner in binding["metadata"]["ownerReferences"]] == ["always"]
    assert [entry["clusterResourceSetName"] for entry in binding["spec"]["bindings"]] == ["always"]
    kube.delete("ClusterResourceSet", "always", "Orphan")
    kube.wait_gone("ClusterResourceSet", "always")
    assert kube.find("ClusterResourceSetBinding", "c") is None
    assert "ownerReferences" not in kube.get("Secret", "always")["metadata"]
    assert kube.get("ConfigMap", "b")["data"] == {"v": "2"}


def test_a_refusal_is_named_without_a_secrets_words_costs_no_writes_and_heals(plane, kube, real_cluster):
    here = {"namespace": kube.namespace}
    bad = config_map("bad", {}, labels={"a": "hunter2!"}, **here)
    unknown = {"apiVersion": "example.com/v1", "kind": "Unheard", "metadata": {"name": "u"}}
    kube.apply(
        hidden_source("hidden", bad, config_map("good", {}, **here)),
        source("plain", unknown),
        resource_set("s", "ApplyOnce", ("ConfigMap", "late"), ("Secret", "hidden"), ("ConfigMap", "plain")),
    )
    kube.wait(lambda: "ConfigMap bad of Secret hidden: refused as Invalid at metadata.labels" in message(kube, "s"))
    assert "does not serve Unheard" in message(kube, "s") and "ConfigMap late does not exist" in message(kube, "s")
    assert kube.find("ConfigMap", "good")
    kube.settle()
    assert "hunter2" not in json.dumps(kube.cluster_api_objects() + kube.list("Event")) + plane.logs(tail=100_000)

    kube.apply(hidden_source("hidden", config_map("bad", {}, **here)), source("plain"), source("late"))
    kube.wait_for("ClusterResourceSet", "s", "ResourcesApplied")
    annotations = kube.get("ClusterResourceSetBinding", "c")["metadata"]["annotations"]
    assert not [name for name in annotations if "failure" in name]


@pytest.mark.e2e
async def test_a_cluster_that_is_away_delays_no_other_and_a_binding_goes_with_its_cluster(plane, kube):
    kube.apply(m.sim_cluster("away", workers=None), m.sim_cluster("c", workers=None))
    kube.wait_for("Cluster", "away", "ControlPlaneInitialized")
    site = m.site_of(plane, kube, "away")
    await site.disconnect()
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "cni"}}
    kube.apply(source("cni", config_map("settings", {}, namespace="cni"), namespace))
    kube.apply(resource_set("s", "ApplyOnce", ("ConfigMap", "cni")))
    for name in ("away", "c"):
        kube.patch("Cluster", name, LABELLED)
    kube.wait(lambda: kube.workload("c").get("ConfigMap", "settings", "cni"))
    kube.wait(lambda: message(kube, "s").startswith("* Cluster away: Waiting to reach it"))

    await site.reconnect()
    kube.wait_for("ClusterResourceSet", "s", "ResourcesApplied")
    kube.delete("Cluster", "c")
    kube.wait(lambda: names(kube.list("ClusterResourceSetBinding")) == ["away"])
