"""Checks the fields of components that capyard reads or edits before the API server has seen them."""

import msgspec

from capyard.errors import BadInput
from capyard.kube.objects import Json, Model


class _Version(Model):
    name: str
    served: bool
    storage: bool


class _Names(Model):
    kind: str
    plural: str


class _CrdSpec(Model):
    group: str
    scope: str
    names: _Names
    versions: tuple[_Version, ...]

    def __post_init__(self) -> None:
        if sum(version.storage for version in self.versions) != 1:
            raise ValueError("Exactly one version must be stored")


class _Crd(Model):
    spec: _CrdSpec


class _Container(Model):
    env: tuple[Json, ...] = ()


class _PodSpec(Model):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()


class _PodMetadata(Model):
    annotations: Json = msgspec.field(default_factory=dict)


class _PodTemplate(Model):
    metadata: _PodMetadata = _PodMetadata()
    spec: _PodSpec


class _WorkloadSpec(Model):
    template: _PodTemplate


class _Workload(Model):
    spec: _WorkloadSpec


class _Rule(Model):
    resources: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()


class _Role(Model):
    rules: tuple[_Rule, ...] = ()


class _CertificateSpec(Model):
    secret_name: str
    dns_names: tuple[str, ...] = ()
    ip_addresses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(name and name.isascii() for name in (*self.dns_names, *self.ip_addresses)):
            raise ValueError("Each name and address must be ASCII text")


class _Certificate(Model):
    spec: _CertificateSpec


_SHAPES: dict[tuple[str, str], type[Model]] = {
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"): _Crd,
    ("apps/v1", "Deployment"): _Workload,
    ("rbac.authorization.k8s.io/v1", "ClusterRole"): _Role,
    ("cert-manager.io/v1", "Certificate"): _Certificate,
}


def check(obj: Json, source: str) -> None:
    """Raises BadInput, which names the file, the object and the field."""
    where = f"{source}: {obj['kind']} {obj['metadata']['name']}"
    for (api_version, kind), shape in _SHAPES.items():
        if obj["kind"] == kind and obj["apiVersion"] == api_version:
            try:
                msgspec.convert(obj, shape)
            except msgspec.ValidationError as error:
                raise BadInput(f"{where}: {str(error).replace('$.', '')}.") from None
        elif obj["kind"] == kind and kind != "Certificate":  # Other groups have a Certificate too.
            raise BadInput(f"{where}: apiVersion must be {api_version}.")
