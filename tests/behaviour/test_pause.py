"""The pause that comes with a hold, as the real API server admits it."""

import json

import pytest

from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import restores as r

NOTE = "capyard.dev/paused-by-hold"
EXPORT = merge_patch(m.cluster(), {"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}})


def pause_of(cluster):
    return cluster["spec"].get("paused"), dig(cluster, "metadata", "annotations", NOTE)


def test_a_cluster_from_a_backup_is_paused_as_it_is_admitted_and_a_clean_one_is_not(kube):
    assert pause_of(kube.create(m.cluster(), dry_run=True)) == (None, None)
    assert pause_of(kube.create(EXPORT, dry_run=True)) == (True, "unset")
    old = {
        "apiVersion": "cluster.x-k8s.io/v1beta1",
        "kind": "Cluster",
        "metadata": EXPORT["metadata"],
    }
    old["spec"] = {"infrastructureRef": {"apiVersion": m.SIM, "kind": "SimCluster", "name": "c"}, "paused": False}
    assert pause_of(kube.create(old, dry_run=True))[0] is True


@pytest.mark.parametrize("in_git", [None, False])
def test_gitops_neither_lifts_the_pause_nor_sees_drift(kube, in_git):
    manifest = merge_patch(EXPORT, {"spec": {"paused": in_git}})
    kube.apply(manifest, manager="kustomize-controller")
    r.held(kube)
    for dry_run in (True, False):
        before = kube.get("Cluster", "c")
        (after,) = kube.apply([manifest], manager="kustomize-controller", dry_run=dry_run)
        assert (after["spec"], after["metadata"]["annotations"]) == (before["spec"], before["metadata"]["annotations"])
    assert pause_of(after) == (True, "unset" if in_git is None else "false")


@pytest.mark.parametrize("how", ["patch", "server-side apply", "kubectl apply"])
def test_a_pause_that_the_user_asks_for_during_a_hold_outlasts_it(plane, kube, how):
    kube.apply(m.sim_cluster(workers=None))
    m.wait_until_complete(kube)
    ca = kube.get("Secret", "c-ca")
    kube.patch("Secret", "c-ca", {"data": {"tls.crt": kube.get("Secret", "c-etcd")["data"]["tls.crt"]}})
    r.held(kube, reason="CAChanged")
    kube.patch("Cluster", "c", {"metadata": {"labels": {"unrelated": "edit"}}})
    plane.kubectl("label", "cluster", "c", "-n", kube.namespace, "--overwrite", "unrelated=edit")
    assert pause_of(kube.get("Cluster", "c")) == (True, "unset")

    if how == "patch":
        plane.kubectl("patch", "cluster", "c", "-n", kube.namespace, "--type=merge", "-p", '{"spec": {"paused": true}}')
    elif how == "server-side apply":
        kube.apply(m.cluster(paused=True))
    else:
        plane.kubectl("apply", "-n", kube.namespace, "-f", "-", stdin=json.dumps(m.cluster(paused=True)))
    kube.patch("Secret", "c-ca", {"data": ca["data"]})
    kube.wait(lambda: pause_of(kube.get("Cluster", "c")) == (True, None), "the user's pause alone")
