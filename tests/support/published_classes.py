"""Providers' published classes, each with its Cluster. Nothing that they name exists, or is ever dialled."""

from collections import defaultdict

from capyard.api.kinds import MODEL_OF
from capyard.kube import yaml
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from capyard.manifests.templates import render
from tests.support import templates

_CLUSTERS = {
    "dev/clusterclass-quick-start": "cluster-template-development-mp",
    "openstack/clusterclass-dev-test": "cluster-template-topology",
    "vsphere/clusterclass-template": "cluster-template-topology",
    "vsphere/clusterclass-template-supervisor": "cluster-template-topology-supervisor",
}
"""The Clusters whose files are not named after their classes'."""
_VALUES = {
    "CLUSTER_NAME": "c",
    "CONTROL_PLANE_MACHINE_COUNT": "3",
    "WORKER_MACHINE_COUNT": "2",
    "CLUSTER_APIENDPOINT_PORT": "6443",
    "AWS_KUBERNETES_VERSION": "v1.34.3",
    "AZURE_AKS_KUBERNETES_VERSION": "v1.34.3",
    "RKE2_KUBERNETES_VERSION": "v1.34.3+rke2r1",
}


def published_classes(shared_data):
    """By a name that also serves as their namespace: a class with its templates, and last its Cluster."""
    root, found = shared_data / "templates", {}
    for path in sorted(root.rglob("*clusterclass*.yaml")):
        name = str(path.relative_to(root).with_suffix(""))
        stem = _CLUSTERS.get(name, path.stem.replace("clusterclass-", "cluster-template-"))
        namespace = name.replace("/classes", "").replace("/", "-").replace("clusterclass-", "")
        objects = [obj for each in {path, path.with_stem(stem)} for obj in _filled_in(each, namespace)]
        (cls,) = (obj for obj in objects if obj["kind"] == "ClusterClass")
        if not any("external" in patch for patch in cls["spec"].get("patches", ())):
            (cluster,) = (obj for obj in objects if obj["kind"] == "Cluster")
            found[namespace] = [*(obj for obj in objects if obj["kind"].endswith("Template")), cls, _of(cls, cluster)]
    return found


def definitions(objects):
    """A CRD with no schema for each provider's kind that the objects are, or are templates for.

    A kind is served at every version that is used. Each follows the contract of its name, if there is one.
    """
    versions = defaultdict(set)
    for obj in (obj for obj in objects if obj["kind"] not in MODEL_OF):
        group, _, version = obj["apiVersion"].partition("/")
        for kind in (obj["kind"], obj["kind"].removesuffix("Template")):
            versions[group, kind].add(version)
    return [_definition(group, kind, sorted(each)) for (group, kind), each in versions.items()]


def _definition(group, kind, versions):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    by_contract = {
        "v1beta2": [each for each in versions if each == "v1beta2"],
        "v1beta1": [each for each in versions if each != "v1beta2"],
    }
    labels = {f"cluster.x-k8s.io/{contract}": "_".join(each) for contract, each in by_contract.items() if each}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}", "labels": labels},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "scope": "Namespaced",
            "versions": [
                {
                    "name": each,
                    "served": True,
                    "storage": each == versions[-1],
                    "schema": schema,
                    "subresources": {"status": {}},
                }
                for each in versions
            ],
        },
    }


def _filled_in(path, namespace):
    if "scs" in path.parts:  # Helm has filled it in, and its scripts have variables of the shell.
        documents = yaml.load_all(path.read_bytes().replace(b"$CLUSTER_NAME\n", b"c\n"), str(path))
        return [merge_patch(each.value, {"metadata": {"namespace": namespace}}) for each in documents]
    template = render.read(str(path))
    return render.render(template, templates.values_for(render.required(template)) | _VALUES, namespace)


def _of(cls, cluster):
    """A published Cluster may name another release of its class."""
    topology = {name: each for name, each in cluster["spec"]["topology"].items() if name != "classNamespace"}
    name = cls["metadata"]["name"]
    topology |= {"classRef": {"name": name}} if dig(topology, "classRef") else {"class": name}
    return cluster | {"spec": cluster["spec"] | {"topology": topology}}
