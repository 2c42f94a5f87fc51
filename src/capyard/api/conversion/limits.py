"""Where v1beta1's schemas ask for less than v1beta2's, and in a few places more. Conversion does not read this.

Fields are named by the end of their v1beta1 path, which begins with the kind.
"""

from collections.abc import Mapping
from functools import cache

from capyard.kube.objects import Json

# v1beta2 refuses nearly every empty list and object. Only fields that came to both versions at once do so in v1beta1.
_AS_STRICT = (
    "unhealthyMachineConditions",
    "kubernetesVersions",
    "versions",
    "upgradePlan",
    "rollout",
    "upgrade",
    "upgrade.external",
    "matchExpressions",
    "matchExpressions[].values",
    *(f"MachineDrainRule.spec.{name}" for name in ("machines", "machines[]", "pods", "pods[]")),
    *(
        f"{part}.taints"
        for part in ("spec", "machineTemplate", "controlPlane", "machineDeployments[]", "machinePools[]")
    ),
)

_ANY_TEXT = dict.fromkeys(("minLength", "maxLength", "pattern"))
_ANY_NUMBER = dict.fromkeys(("minimum", "maximum"))

_KEYWORDS: Mapping[tuple[str, ...], Json] = {
    (
        "observedGeneration",
        "minReadySeconds",
        "apiServerPort",
        "bindPort",
        "controlPlaneEndpoint.port",
        "retryCount",
        "certificatesExpiryDays",
        "handlers[].timeoutSeconds",
    ): _ANY_NUMBER,
    ("conditions[].observedGeneration",): {"minimum": 0},
    ("prefix",): _ANY_NUMBER | {"format": None},
    ("mounts[]", "addresses"): {"maxItems": None},
    ("bootstrapTokens[].token", "poolRef.apiGroup", "poolRef.kind", "poolRef.name"): _ANY_TEXT,
    ("claimRef.name", "addressRef.name"): _ANY_TEXT | {"default": ""},
    ("claimRef", "addressRef", "poolRef"): {"x-kubernetes-map-type": "atomic"},
    ("controlPlaneEndpoint.host",): {"minLength": None},
    ("topology.class", "machineDeployments[].name", "machinePools[].name"): {"pattern": None},
    ("selector.apiVersion",): {"pattern": None, "maxLength": 512},
    ("selector.kind",): {"pattern": None, "maxLength": 256},
    ("diskLayout",): {"minItems": 1},
    ("partitions[]",): {"x-kubernetes-validations": None},
    ("rolloutStrategy",): {"default": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}},
}

_OPTIONAL = (
    "strategy.type",
    "rolloutStrategy.type",
    "claimRef.name",
    "addressRef.name",
    "poolRef.apiGroup",
    "template.spec",
    "MachineSet.spec.template",
    "ClusterClass.spec.controlPlane",
    "ClusterClass.spec.infrastructure",
    "ClusterResourceSet.spec.resources",
    "ClusterResourceSetBinding.spec.clusterName",
)
_REQUIRED = (
    "kubeadmConfigSpec",
    "partitions[].layout",
    "machineDeployments[].template",
    "machinePools[].template",
    "KubeadmControlPlaneTemplate.spec.template.spec",
    "MachineDrainRule.metadata",
    "MachineDrainRule.spec",
)


def loosen(path: str, schema: Json) -> None:
    """Gives one field's schema, in place, the limits that it has in v1beta1."""
    if not _is_among(path, _AS_STRICT):
        schema |= {"minItems": None, "minProperties": None}
        if schema.get("x-kubernetes-list-type") == "atomic":
            schema["x-kubernetes-list-type"] = None
    for fields, keywords in _KEYWORDS.items():
        if _is_among(path, fields):
            schema |= keywords
    at_top, required = "." not in path, schema.get("required", ())
    schema["required"] = [
        name
        for name in sorted(schema.get("properties", ()))
        if _is_among(f"{path}.{name}", _REQUIRED)
        or (name in required and not at_top and not _is_among(f"{path}.{name}", _OPTIONAL))
    ] or None
    for keyword in [keyword for keyword, value in schema.items() if value is None]:
        del schema[keyword]


def _is_among(path: str, fields: tuple[str, ...]) -> bool:
    return f".{path}".endswith(_as_suffixes(fields))


@cache
def _as_suffixes(fields: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f".{field}" for field in fields)
