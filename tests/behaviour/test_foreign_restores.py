"""Restoring other providers' clusters on a real API server. Stand-in CRDs play the providers, and nothing runs them."""

import json
import secrets

import pytest

from tests.support import backups, restores
from tests.support.foreign import K3S_KEYS, address, credential, far_cluster, install, k3s_cluster, pool, uninstall
from tests.support.objects import having, owner
from tests.support.transfer import graph
from tests.support.views import stored

KINDS = ("KThreesControlPlane", "KThreesConfig", "FarMachine", "FarCluster", "FarPool")


@pytest.fixture(scope="module")
def api(plane):
    api, kube = f"p{secrets.token_hex(3)}.example.com/v1", plane.kube()
    crds = [install(kube, api, kind, "v1beta2") for kind in KINDS]
    yield api
    for crd in crds:
        uninstall(kube, crd)


@pytest.fixture
def k3s(api):
    return k3s_cluster(api, api, api, "FarMachine")


@pytest.fixture
def backup(kube, tmp_path):
    def write(*objects):
        path = tmp_path / f"{secrets.token_hex(3)}.tar.gz"
        backups.write([stored(obj, kube.namespace) for obj in objects], "velero", path)
        return path

    return write


def found(plane, code, *arguments):
    report = json.loads(plane.run("doctor", "-o", "json", *arguments, check=False).stdout)
    return sorted(each["name"] for each in report["findings"] if each["code"] == code)


def controllers(kube):
    """Of the Machine and the Secrets, by UID."""
    objects = [*kube.list("Machine"), *kube.list("Secret")]
    owners = ((obj, ref) for obj in objects for ref in obj["metadata"].get("ownerReferences", ()))
    return {restores.address(obj): ref["uid"] for obj, ref in owners if ref.get("controller")}


def rightful(kube, api):
    control_plane = kube.get(f"{api}/KThreesControlPlane", "p")["metadata"]["uid"]
    its = [("Machine", "first"), *(("Secret", f"c-{purpose}") for purpose in (*K3S_KEYS, "kubeconfig"))]
    config = kube.get(f"{api}/KThreesConfig", "first")["metadata"]["uid"]
    return dict.fromkeys(its, control_plane) | {("Secret", "first"): config}


def test_a_control_plane_gets_its_machine_and_secrets_back_while_the_cluster_is_held(kube, api, k3s):
    restores.restore(kube, k3s)
    kube.wait(lambda: controllers(kube) == rightful(kube, api))
    restores.held(kube)


def test_doctor_gives_them_back_while_the_cluster_is_paused(plane, kube, api, k3s):
    restores.restore(kube, [having(k3s[-1], spec={"paused": True}), *k3s[:-1]])
    kube.wait_for("Machine", "first", "Paused")
    assert controllers(kube) == {}
    assert found(plane, "OwnerMissing", "-n", kube.namespace, "--fix", "--yes") == []
    assert controllers(kube) == rightful(kube, api)


def test_a_backup_without_the_control_planes_keys_is_reported_and_refused(plane, kube, k3s, backup):
    lost = sorted(f"c-{purpose}" for purpose in K3S_KEYS)
    path = backup(*(obj for obj in k3s if obj["metadata"]["name"] not in lost))
    assert found(plane, "ClusterSecretMissing", "--from", path) == lost
    refused = plane.run("restore", path, check=False)
    assert (refused.returncode, restores.everything(kube)) == (2, [])
    assert all(f"Secret {kube.namespace}/{name} is neither" in refused.stderr for name in lost)


def test_clusters_that_share_a_credential_are_restored_one_after_the_other(plane, kube, api, backup):
    shared = credential(ownerReferences=[owner(far_cluster(name, api)[0]) for name in "cd"])
    for name in "cd":
        assert "loses its owner" not in plane.run("restore", backup(*far_cluster(name, api), shared)).stderr
    objects = [*kube.list(f"{api}/FarCluster"), *kube.list("Cluster"), *kube.list("Secret")]
    assert graph(objects)["Secret", "cloud"] == [("FarCluster", name, False, False) for name in "cd"]


def test_an_address_that_is_given_out_is_refused_by_restore_and_found_by_doctor(plane, kube, api, backup):
    ours, theirs = (address(name, name, "127.0.0.2", api=api) for name in "cd")
    kube.apply(pool(api=api), theirs)
    refused = plane.run("restore", backup(*far_cluster("c", api), pool(api=api), *ours), check=False)
    assert (refused.returncode, kube.list("Cluster")) == (2, [])
    assert f"has given to IPAddressClaim {kube.namespace}/d" in refused.stderr
    kube.apply(ours)
    assert found(plane, "AddressDuplicate", "-n", kube.namespace) == ["c", "d"]
