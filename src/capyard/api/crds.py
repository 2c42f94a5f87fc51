"""CustomResourceDefinitions, generated from the models so that the two cannot disagree."""

from collections.abc import Mapping, Sequence

from capyard.api import keys
from capyard.api.columns import COLUMNS, V1BETA1_COLUMNS, Column
from capyard.api.conversion.schemas import old_schema
from capyard.api.conversion.served import old_version
from capyard.api.kinds import MODELS, OWN_MODELS
from capyard.api.openapi import schema_of
from capyard.kube.objects import Json, Resource, dig

_SHORT_NAMES = {
    "Cluster": ("cl",),
    "ClusterClass": ("cc",),
    "Machine": ("ma",),
    "MachineSet": ("ms",),
    "MachineDeployment": ("md",),
    "MachinePool": ("mp",),
    "MachineHealthCheck": ("mhc", "mhcs"),
    "KubeadmControlPlane": ("kcp",),
    "ExtensionConfig": ("ext",),
}
# A contract label may name only versions that are served: readers of the contract ask for objects at them.
_CONTRACT = {"cluster.x-k8s.io/v1beta2": "v1beta2"}
_OLD_CONTRACT = {"cluster.x-k8s.io/v1beta1": "v1beta1"}
_CORE_LABELS = {keys.PROVIDER: "cluster-api"}
_GROUP_LABELS = {
    "bootstrap.cluster.x-k8s.io": {keys.PROVIDER: "bootstrap-kubeadm", **_CONTRACT},
    "controlplane.cluster.x-k8s.io": {keys.PROVIDER: "control-plane-kubeadm", **_CONTRACT},
}


def all_crds() -> list[Json]:
    """The CRDs of Cluster API's kinds."""
    return [
        crd(
            model,
            labels=_GROUP_LABELS.get(model.KIND.group, _CORE_LABELS),
            columns=COLUMNS[model.KIND.kind],
            short_names=_SHORT_NAMES.get(model.KIND.kind, ()),
        )
        for model in MODELS
    ]


def own_crds() -> list[Json]:
    """The CRDs of the kinds that upstream does not have. clusterctl leaves them, as its target may lack them."""
    made = (crd(model, columns=COLUMNS[model.KIND.kind]) for model in OWN_MODELS)
    return [each | {"metadata": {"name": each["metadata"]["name"], "labels": _CORE_LABELS}} for each in made]


def with_v1beta1(definition: Json) -> Json:
    """One of `all_crds`, serving v1beta1 as well. The caller says where its conversion webhook is."""
    spec, metadata = definition["spec"], definition["metadata"]
    kind = spec["names"]["kind"]
    old = _version(old_version(kind), old_schema(kind), V1BETA1_COLUMNS[kind]) | {"storage": False, "deprecated": True}
    if kind == "ClusterResourceSetBinding":
        old["subresources"] = {"status": {}}  # As upstream has it, though there is no status.
    labels = metadata["labels"] | (_OLD_CONTRACT if spec["group"] in _GROUP_LABELS else {})
    return definition | {
        "metadata": metadata | {"labels": labels},
        "spec": spec | {"versions": [old, *spec["versions"]]},
    }


def crd(
    model: type[Resource],
    *,
    labels: Mapping[str, str] | None = None,
    columns: Sequence[Column] = (),
    short_names: Sequence[str] = (),
) -> Json:
    """The CRD of one kind. It has the subresources that the model's fields call for."""
    kind = model.KIND
    names = {
        "kind": kind.kind,
        "listKind": f"{kind.kind}List",
        "singular": kind.kind.lower(),
        "plural": kind.plural,
        "categories": ["cluster-api"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{kind.plural}.{kind.group}",
            # `clusterctl move` leaves out, without a word, any kind whose CRD lacks this label.
            "labels": {"clusterctl.cluster.x-k8s.io": "", **(labels or {})},
        },
        "spec": {
            "group": kind.group,
            "names": names | ({"shortNames": list(short_names)} if short_names else {}),
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [_version(kind.version, schema_of(model), columns)],
        },
    }


def _version(name: str, schema: Json, columns: Sequence[Column]) -> Json:
    return {
        "name": name,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": _subresources(schema["properties"]),
        "additionalPrinterColumns": [
            {"name": column.name, "type": column.type, "jsonPath": column.json_path, "description": column.description}
            | ({"priority": 10} if column.wide else {})
            for column in columns
        ],
    }


def _subresources(properties: Json) -> Json:
    subresources: Json = {"status": {}} if "status" in properties else {}
    spec, status = (dig(properties, part, "properties") or {} for part in ("spec", "status"))
    if "replicas" in spec and "replicas" in status:
        subresources["scale"] = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
        if "selector" in status:
            subresources["scale"]["labelSelectorPath"] = ".status.selector"
    return subresources
