"""A real API server that stands for any cluster. A thread plays its Nodes and its namespace controller."""

import threading
from contextlib import suppress

import pytest

from tests.cli.conftest import capyard, home  # noqa: F401
from tests.support.bare import servers_alone
from tests.support.kube import Refused, wait_until
from tests.support.releases import Folder


def schemaless_crd(group, kind, *versions):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    listed = [{"name": name, "served": True, "storage": name == versions[0], "schema": schema} for name in versions]
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": listed},
    }


def _start_pods(kube):
    """An image tagged `broken` fails at once, and one tagged `slow` never becomes available."""
    for deployment in kube.request("GET", "/apis/apps/v1/deployments")["items"]:
        metadata, image = deployment["metadata"], deployment["spec"]["template"]["spec"]["containers"][0]["image"]
        if deployment["status"].get("observedGeneration") != metadata["generation"]:
            up = int(not image.endswith((":broken", ":slow")))
            failed = [{"type": "Progressing", "status": "False", "message": "it exits with 1"}]
            status = {"observedGeneration": metadata["generation"], "replicas": 1, "updatedReplicas": 1}
            status |= {"readyReplicas": up, "availableReplicas": up, "conditions": failed * image.endswith(":broken")}
            kube.patch_status("Deployment", metadata["name"], status, metadata["namespace"])


def _finish_namespaces(kube):
    for namespace in kube.list("Namespace", fields="status.phase=Terminating"):
        kube.request("PUT", f"/api/v1/namespaces/{namespace['metadata']['name']}/finalize", namespace | {"spec": {}})


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    with servers_alone(tmp_path_factory.mktemp("cluster")) as store:
        done = threading.Event()

        def act():
            kube = store.kube()
            while not done.wait(0.1):
                with suppress(Refused):
                    _start_pods(kube)
                    _finish_namespaces(kube)

        kube = store.kube()
        kube.apply(schemaless_crd("cluster.x-k8s.io", "Cluster", "v1beta2", "v1beta1"))
        wait_until(lambda: "cluster.x-k8s.io" in str(kube.request("GET", "/apis")))
        (thread := threading.Thread(target=act)).start()
        try:
            yield store
        finally:
            done.set()
            thread.join()


@pytest.fixture
def folder(tmp_path, store, monkeypatch):
    """A local repository in clusterctl's usual place, and the target of the commands."""
    monkeypatch.setenv("KUBECONFIG", str(store.kubeconfig))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("ACME_TOKEN", "s3cret-token")
    return Folder(tmp_path / ".cluster-api")
