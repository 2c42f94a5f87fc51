"""Restores as Velero makes them, with new UIDs and with no owners or status, which the controllers mend unasked."""

import json
import random

import pytest

from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import restores as r
from tests.support.kube import is_true
from tests.support.pools import sim_pool

ADDONS = "addons.cluster.x-k8s.io/v1beta2"
KINDS = (
    *("Cluster", "SimCluster", "KubeadmControlPlane", "MachineDeployment", "MachineSet", "Machine", "KubeadmConfig"),
    *("SimMachine", "SimMachineTemplate", "KubeadmConfigTemplate", "MachinePool", "SimMachinePool", "Secret"),
    *("MachineHealthCheck", "ClusterResourceSet", "ClusterResourceSetBinding", "ConfigMap"),
)
ORDERS = {
    "velero": r.in_veleros_order,
    "reversed": lambda objects: r.in_veleros_order(objects)[::-1],
    "cluster first": lambda objects: sorted(r.in_veleros_order(objects), key=lambda obj: obj["kind"] != "Cluster"),
}


def shuffled(seed):
    return lambda objects: random.Random(seed).sample(r.in_veleros_order(objects), len(objects))


def one_of_every_kind():
    addon = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "addon", "namespace": "default"}}
    source = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "once"}, "data": {"a": json.dumps(addon)}}
    once = {"clusterSelector": {"matchLabels": {"addons": "yes"}}, "resources": [{"kind": "ConfigMap", "name": "once"}]}
    checks = {
        "nodeStartupTimeoutSeconds": 30,
        "unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 0}],
    }
    check = {"clusterName": "c", "selector": {"matchLabels": {"pool": "c-md"}}, "checks": checks}
    marks = {"labels": {"addons": "yes"}, "annotations": {"capyard.dev/restore-wait-seconds": "1"}}
    return [
        *(merge_patch(obj, {"metadata": marks}) if obj["kind"] == "Cluster" else obj for obj in m.sim_cluster()),
        *sim_pool(replicas=1),
        m.manifest(m.CORE, "MachineHealthCheck", "c-md", check),
        m.manifest(ADDONS, "ClusterResourceSet", "once", once),
        source,
    ]


class Drill:
    """A cluster whose add-on has been applied and then deleted, so that applying it again would show."""

    def __init__(self, plane, kube):
        self.plane, self.kube = plane, kube
        kube.apply(one_of_every_kind())
        m.wait_until_complete(kube)
        kube.wait(lambda: sum(is_true(each, "Available") for each in kube.list("Machine")) == 4)
        kube.wait_for("ClusterResourceSet", "once", "ResourcesApplied")
        self.site, self.workload = m.site_of(plane, kube), kube.workload("c")
        kube.wait(lambda: self.workload.delete("ConfigMap", "addon"))
        kube.settle(1)
        self.before, self.saved = r.Shape.of(kube, self.site), r.everything(kube)
        assert {obj["kind"] for obj in self.saved} == set(KINDS)

    def lose(self):
        r.lose(self.kube)
        self.plane.restart("controllers")

    def check(self):
        kube = self.kube
        r.wait_until_as_before(kube, self.before, self.site)
        for config in kube.list("KubeadmConfig"):
            status = kube.wait_for("KubeadmConfig", config["metadata"]["name"], "Ready")["status"]
            assert status["dataSecretName"] == config["metadata"]["name"]
        kube.wait(lambda: all(each["status"]["nodeRef"] and is_true(each, "Ready") for each in kube.list("Machine")))
        kube.wait_for("ClusterResourceSet", "once", "ResourcesApplied")
        kube.settle(1)
        assert r.Shape.of(kube, self.site)._asdict() == self.before._asdict()
        assert self.workload.find("ConfigMap", "addon") is None

    def finish(self):
        self.kube.delete("Cluster", "c")
        shared = {("ClusterResourceSet", "once"), ("ConfigMap", "once")}
        self.kube.wait(lambda: set(map(r.address, r.everything(self.kube))) == shared, "all but the add-on set to go")
        assert not self.site.living_hosts()


def restore_in_turn(drill, orders):
    for order in orders:
        drill.lose()
        r.restore(drill.kube, order(drill.saved))
        drill.check()
    drill.finish()


def test_a_restore_brings_owners_and_status_back_with_no_churn(plane, kube):
    restore_in_turn(Drill(plane, kube), [r.in_veleros_order])


@pytest.mark.e2e
def test_so_does_one_in_another_order(plane, kube):
    restore_in_turn(Drill(plane, kube), ORDERS.values())


@pytest.mark.e2e
def test_so_does_a_shuffled_one(plane, kube):
    restore_in_turn(Drill(plane, kube), map(shuffled, range(4)))


@pytest.mark.e2e
@pytest.mark.parametrize("kinds", [KINDS[start : start + 3] for start in range(0, len(KINDS), 3)], ids=",".join)
def test_any_one_kind_may_come_after_every_wait_has_ended(plane, kube, kinds):
    """A few kinds to a cluster, since a pool's token is due for replacement within eight minutes, restore or not."""
    drill = Drill(plane, kube)

    def has_done_waiting():
        held = next(each for each in kube.get("Cluster", "c")["status"]["conditions"] if each["type"] == "Held")
        return "Checking" not in held["message"] and "Waiting until" not in held["message"]

    for kind in kinds:
        print("Late:", kind)
        drill.lose()
        r.restore(kube, [obj for obj in r.in_veleros_order(drill.saved) if obj["kind"] != kind])
        if kind != "Cluster":
            kube.wait(has_done_waiting)
        kube.settle(1)
        assert drill.site.ledger() == drill.before.ledger
        r.restore(kube, [obj for obj in drill.saved if obj["kind"] == kind])
        drill.check()
    drill.finish()
