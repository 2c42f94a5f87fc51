"""Checks the fields of components that capyard reads or edits before the API server has seen them."""

import msgspec

from capyard.errors import BadInput
from capyard.install.providers import certificates
from capyard.kube.objects import Json, Model


class _Metadata(Model):
    labels: Json = msgspec.field(default_factory=dict)
    annotations: Json = msgspec.field(default_factory=dict)


class _Object(Model):
    metadata: _Metadata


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


class _Crd(_Object):
    spec: _CrdSpec


class _Container(Model):
    env: tuple[Json, ...] = ()


class _PodSpec(Model):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()


class _PodTemplate(Model):
    metadata: _Metadata = _Metadata()
    spec: _PodSpec


class _WorkloadSpec(Model):
    template: _PodTemplate


class _Workload(_Object):
    spec: _WorkloadSpec


class _Rule(Model):
    resources: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()


class _Role(_Object):
    rules: tuple[_Rule, ...] = ()


class _CertificateSpec(Model):
    secret_name: str
    dns_names: tuple[str, ...] = ()
    ip_addresses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(name and name.isascii() for name in (*self.dns_names, *self.ip_addresses)):
            raise ValueError("Each name and address must be ASCII text")


class _Certificate(_Object):
    spec: _CertificateSpec


_SHAPES: dict[str, tuple[str, type[_Object]]] = {
    "CustomResourceDefinition": ("apiextensions.k8s.io/v1", _Crd),
    "Deployment": ("apps/v1", _Workload),
    "ClusterRole": ("rbac.authorization.k8s.io/v1", _Role),
}


def check(obj: Json, source: str) -> None:
    """Raises BadInput, which names the file, the object and the field."""
    where = f"{source}: {obj['kind']} {obj['metadata']['name']}"
    api_version, shape = _SHAPES.get(obj["kind"], (obj["apiVersion"], _Object))
    if obj["apiVersion"] != api_version:
        raise BadInput(f"{where}: apiVersion must be {api_version}.")
    try:
        msgspec.convert(obj, _Certificate if certificates.is_certificate(obj) else shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"{where}: {str(error).replace('$.', '')}.") from None
