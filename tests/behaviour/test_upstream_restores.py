"""Objects that upstream wrote, restored by Velero, with no cluster behind them."""

import base64
import json
import tarfile

import pytest

from capyard.kube.patches import merge_patch
from tests.support import foreign
from tests.support import manifests as m
from tests.support import restores as r
from tests.support.foreign import uninstall
from tests.support.loopback import closed_port
from tests.support.upstream import DEV


@pytest.fixture
def port():
    with closed_port() as port:
        yield port


@pytest.fixture
def dev_kinds(kube):
    installed = [
        foreign.install(kube, DEV, kind, "v1beta2") for kind in ("DevCluster", "DevMachine", "DevMachineTemplate")
    ]
    yield
    r.lose(kube)
    for name in installed:
        uninstall(kube, name)


def at_port(obj, port):
    if "controlPlaneEndpoint" in obj.get("spec", {}):
        obj["spec"]["controlPlaneEndpoint"]["port"] = port
    if obj["metadata"]["name"] == "c-kubeconfig":
        config = base64.b64decode(obj["data"]["value"]).replace(b":20000", f":{port}".encode())
        obj["data"]["value"] = base64.b64encode(config).decode()
    return obj


def owners(objects):
    uids = {obj["metadata"]["uid"] for obj in objects}
    return {
        r.address(obj): [
            (ref["apiVersion"], ref["kind"], ref["name"], ref.get("controller"), ref["uid"] in uids)
            for ref in obj["metadata"].get("ownerReferences", [])
        ]
        for obj in objects
    }


def contents(objects):
    return {r.address(obj): (obj.get("data"), obj.get("spec")) for obj in objects}


@pytest.mark.usefixtures("dev_kinds")
def test_a_velero_backup_gets_its_owners_back_and_is_held(kube, shared_data, port):
    with tarfile.open(shared_data / "backups/velero.tar.gz") as tar:
        files = [each for each in tar if "-preferredversion/namespaces/" in each.name]
        saved = [at_port(json.load(tar.extractfile(each)), port) for each in files]
    saved = [obj for obj in saved if obj["metadata"]["name"] != "kube-root-ca.crt"]
    r.restore(kube, r.in_veleros_order(saved))

    r.held_for_good(kube, "cannot be reached")
    kube.settle()
    found = r.everything(kube)
    assert owners(found) == owners(saved)
    paused = [merge_patch(obj, {"spec": {"paused": True}}) if obj["kind"] == "Cluster" else obj for obj in saved]
    assert contents(found) == contents(paused)
    assert not [obj for obj in found if "deletionTimestamp" in obj["metadata"]]


def test_the_config_of_a_bug_report_gets_its_machine_back_and_no_new_data(kube, shared_data, port):
    config = json.loads((shared_data / "reports/kubeadmconfig-after-restore.json").read_text())
    name, machine = config["metadata"]["name"], "shop-md-0-675d9455c4-crnkg"
    bootstrap = {"configRef": {"name": name}, "dataSecretName": name}
    *_, owner = m.standalone_machine(machine, "shop", providerID="example://1", bootstrap=bootstrap)
    data = {"apiVersion": "v1", "kind": "Secret", "type": "cluster.x-k8s.io/secret", "data": {"value": "b2xk"}}
    data["metadata"] = {"name": name, "labels": {m.CLUSTER_LABEL: "shop"}}
    cluster = m.cluster("shop", control_plane=False, controlPlaneEndpoint={"host": "127.0.0.1", "port": port})
    cluster["metadata"]["finalizers"] = ["cluster.cluster.x-k8s.io"]
    saved = [data, config, owner, cluster]
    r.restore(kube, saved)

    r.held(kube, name="shop")
    status = kube.wait_for("KubeadmConfig", name, "Ready")["status"]
    kube.settle()
    assert status["dataSecretName"] == name and kube.secret(name) == {"value": b"old"}
    assert {key: [ref[1:3] for ref in refs] for key, refs in owners(r.everything(kube)).items()} == {
        ("Secret", name): [("KubeadmConfig", name)],
        ("KubeadmConfig", name): [("Machine", machine)],
        ("Machine", machine): [("Cluster", "shop")],
        ("Cluster", "shop"): [],
    }
