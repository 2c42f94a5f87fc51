"""Kinds of providers that capyard has never heard of."""

from tests.support import manifests as m
from tests.support.account import aggregated_role
from tests.support.objects import secret
from tests.support.views import crd_of


def install(kube, api_version, kind, contract, scope="Namespaced"):
    crd = crd_of(api_version, kind, contract)
    crd["spec"]["scope"] = scope
    del crd["status"]
    crd["spec"]["scope"] = scope
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd["spec"]["versions"][0] |= {"schema": schema, "subresources": {"status": {}}}
    kube.apply(aggregated_role(crd["spec"]["group"]), crd)
    kube.wait(lambda: kube.list(f"{api_version}/{kind}") == [])
    return crd["metadata"]["name"]


def uninstall(kube, crd):
    """A Machine that outlasts its Cluster leaves its host's object behind, which would keep the CRD."""
    for_move = {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}
    kube.patch("CustomResourceDefinition", crd, {"metadata": {"annotations": for_move}})
    kube.delete("CustomResourceDefinition", crd)


PLANES, CONFIGS = "controlplane.cluster.x-k8s.io/v1beta2", "bootstrap.cluster.x-k8s.io/v1beta2"
FAR, IPAM = "infrastructure.cluster.x-k8s.io/v1alpha1", "ipam.cluster.x-k8s.io/v1beta2"
K3S_KEYS = ("ca", "cca", "etcd", "token")


def k3s_cluster(planes=PLANES, configs=CONFIGS, hosts=m.SIM, host_kind="SimMachine"):
    """What k3s's provider leaves of a cluster that has run, but without owners. The Cluster is last."""
    labels = {m.CLUSTER_LABEL: "c"}
    spec = {
        "clusterName": "c",
        "providerID": "far://1",
        "bootstrap": {"configRef": m.ref(configs, "KThreesConfig", "first"), "dataSecretName": "first"},
        "infrastructureRef": m.ref(hosts, host_kind, "first"),
    }
    marks = {m.CONTROL_PLANE_LABEL: "", f"{m.CONTROL_PLANE_LABEL}-name": ""}
    return [
        *(secret(f"c-{purpose}") for purpose in K3S_KEYS),
        secret("c-kubeconfig", "Opaque"),
        secret("first"),
        m.manifest(configs, "KThreesConfig", "first", {}, labels=labels),
        m.manifest(hosts, host_kind, "first", {"providerID": "far://1"}, labels=labels),
        m.manifest(m.CORE, "Machine", "first", spec, labels=labels | marks),
        m.manifest(planes, "KThreesControlPlane", "p", {"replicas": 1}, labels=labels),
        m.manifest(m.CORE, "Cluster", "c", {"controlPlaneRef": m.ref(planes, "KThreesControlPlane", "p")}),
    ]


def far_cluster(name, api=FAR):
    """With its InfraCluster first, which names the Secret `cloud`."""
    infrastructure = m.manifest(api, "FarCluster", name, {"farSecretRef": {"name": "cloud"}})
    return [infrastructure, m.manifest(m.CORE, "Cluster", name, {"infrastructureRef": m.ref(api, "FarCluster", name)})]


def credential(token="YQ==", **metadata):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "cloud", **metadata}, "data": {"token": token}}


def pool(kind="FarPool", api=IPAM):
    return m.manifest(api, kind, "pool", {})


def address(name, cluster, ip, kind="FarPool", api=IPAM):
    """A claim, and what the pool has answered."""
    source = {"poolRef": m.ref(api, kind, "pool")}
    return [
        m.manifest(IPAM, "IPAddressClaim", name, source | {"clusterName": cluster}),
        m.manifest(IPAM, "IPAddress", name, source | {"address": ip, "prefix": 8, "claimRef": {"name": name}}),
    ]
