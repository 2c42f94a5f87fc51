"""Builds a provider's kinds and CRDs from its own specs and the fields that Cluster API's contract asks for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, cast

import msgspec

from capyard.api import columns, keys
from capyard.api.columns import Column
from capyard.api.common import (
    APIEndpoint,
    Conditions,
    FailureDomain,
    LabelSelector,
    MachineAddress,
    ObservedGeneration,
    TemplateMetadata,
)
from capyard.api.crds import crd
from capyard.api.schema import Schema, Text253, Text512
from capyard.kube.objects import Json, Kind, Model, Resource
from capyard.providers.api import BaseProvider, ServerProvider

GROUP, VERSION = "infrastructure.cluster.x-k8s.io", "v1alpha1"

_SiteId = Annotated[
    str,
    Schema(
        "Names the cluster's infrastructure, whatever this object is called. Generated: leave it out of a new cluster.",
        pattern="^[a-z0-9][-a-z0-9]*$",
        length=(1, 63),
    ),
]
_ProviderId = Annotated[str, Schema("The host's ID, which its Node carries too. Set by the provider.", length=(1, 512))]
_ProviderIds = Annotated[
    tuple[Text512, ...],
    Schema("The IDs of the pool's hosts. Set by the provider, and needed in a restore.", length=(None, 10000)),
]
_HostSelector = Annotated[LabelSelector, Schema("Which of the namespace's servers may be claimed. By default, any.")]
_Capacity = Annotated[dict[str, str], Schema("What each host's Node offers. The cluster autoscaler reads this.")]
_SecretName = Annotated[Text253, Schema("The Secret, in this namespace, that holds the credentials.")]


class Initialization(Model):
    """What has happened once, and stays so."""

    provisioned: Annotated[bool | None, Schema("Whether it has been made and could be used.")] = None


class InfraStatus(Model):
    """What was last observed."""

    conditions: Conditions = ()
    observed_generation: ObservedGeneration = None
    initialization: Initialization = Initialization()


class InfraClusterStatus(InfraStatus):
    """What was last observed of the cluster's infrastructure."""

    failure_domains: Annotated[tuple[FailureDomain, ...], Schema("Where hosts can be placed.")] = ()
    site_claim: Annotated[str, Schema("Whose the site is, while this plane's Cluster may not use it.")] = ""
    site_id: Annotated[str, Schema("A copy of spec.id, which is put back if a write drops it.", length=(1, 63))] = (
        msgspec.field(default="", name="siteID")
    )


class InfraMachineStatus(InfraStatus):
    """What was last observed of the host."""

    addresses: Annotated[tuple[MachineAddress, ...], Schema("The host's name and addresses.")] = ()
    failure_domain: Annotated[str, Schema("Where the host was placed.")] = ""
    provider_id: Annotated[Text512, Schema("A copy of spec.providerID, which is put back if a write drops it.")] = (
        msgspec.field(default="", name="providerID")
    )


class InfraPoolStatus(InfraStatus):
    """What was last observed of the pool."""

    ready: Annotated[bool | None, Schema("The same as initialization.provisioned, for those that read this.")] = None
    replicas: Annotated[int | None, Schema("How many hosts the pool has.")] = None
    infrastructure_machine_kind: Annotated[str, Schema("The kind of the objects that stand for its hosts.")] = ""
    capacity: _Capacity = msgspec.field(default_factory=dict)


class InfraMachineTemplateStatus(Model):
    """What is known of the hosts before any is made."""

    capacity: _Capacity = msgspec.field(default_factory=dict)


class InfraServerStatus(InfraStatus):
    """What was last observed of the server."""

    version: Annotated[str, Schema("The Kubernetes version that it can run without an installation.")] = ""
    provider_id: Annotated[str, Schema("The host that the server says it is.")] = msgspec.field(
        default="", name="providerID"
    )


class _ServerSiteSpec(Model):
    """A cluster on servers that exist already. It needs only an endpoint that leads to its control plane."""


class InfraServer(Resource):
    """A `<Prefix>Host`: a server that exists already."""

    spec: Any
    """The provider's server spec, with `secret_name`."""
    status: InfraServerStatus = InfraServerStatus()


class InfraCluster(Resource):
    """A `<Prefix>Cluster`: one cluster's site."""

    spec: Any
    """The provider's site spec, with `id` and `control_plane_endpoint`."""
    status: InfraClusterStatus = InfraClusterStatus()


class InfraMachine(Resource):
    """A `<Prefix>Machine`: one host."""

    spec: Any
    """The provider's host spec, with `provider_id`."""
    status: InfraMachineStatus = InfraMachineStatus()


class InfraPool(Resource):
    """A `<Prefix>MachinePool`: the hosts of one MachinePool."""

    spec: Any
    """The provider's host spec, with `provider_id_list`."""
    status: InfraPoolStatus = InfraPoolStatus()


@dataclass(frozen=True)
class Models:
    """The model of each of a provider's kinds. Iterating yields those that it has."""

    cluster: type[InfraCluster]
    machine: type[InfraMachine]
    pool: type[InfraPool] | None
    server: type[InfraServer] | None
    templates: tuple[type[Resource], ...]

    def __iter__(self) -> Iterator[type[Resource]]:
        return filter(None, (self.cluster, self.machine, self.pool, self.server, *self.templates))


def models_of(provider: type[BaseProvider]) -> Models:
    """Returns the provider's models, which are built once."""
    return _models_of(cast(Any, provider))


@cache
def _models_of(provider: Any) -> Models:
    prefix, host_spec, pool, server = provider.prefix, provider.host_spec, None, None
    site_spec = _ServerSiteSpec if issubclass(provider, ServerProvider) else provider.site_spec
    if issubclass(provider, ServerProvider):
        host_spec = _subclass(host_spec, "Spec", host_spec.__doc__, [("host_selector", _HostSelector, LabelSelector())])
        spec = _subclass(provider.server_spec, "HostSpec", provider.server_spec.__doc__, [("secret_name", _SecretName)])
        server = _kind(InfraServer, f"{prefix}Host", f"A server that one {prefix}Machine at a time may claim.", spec)
    endpoint = ("control_plane_endpoint", APIEndpoint, APIEndpoint())
    cluster_spec = _subclass(site_spec, "ClusterSpec", site_spec.__doc__, [("id", _SiteId, ""), endpoint])
    provider_id = ("provider_id", _ProviderId, msgspec.field(default="", name="providerID"))
    machine_spec = _subclass(host_spec, "MachineSpec", host_spec.__doc__, [provider_id])
    templates = [
        _template(f"{prefix}Cluster", _subclass(site_spec, "ClusterTemplateSpec", site_spec.__doc__, [endpoint])),
        _template(f"{prefix}Machine", host_spec, getattr(provider, "capacity", None)),
    ]
    if getattr(provider, "pools", False):
        provider_ids = ("provider_id_list", _ProviderIds, msgspec.field(default=(), name="providerIDList"))
        doc = "What each of the pool's hosts should be. After a change, they are replaced a few at a time."
        pool_spec = _subclass(host_spec, "MachinePoolSpec", doc, [provider_ids])
        pool = _kind(InfraPool, f"{prefix}MachinePool", f"The {prefix} hosts of one MachinePool.", pool_spec)
        templates.append(_template(f"{prefix}MachinePool", host_spec))
    return Models(
        _kind(InfraCluster, f"{prefix}Cluster", f"One cluster's {prefix} infrastructure.", cluster_spec),
        _kind(InfraMachine, f"{prefix}Machine", f"One {prefix} host.", machine_spec),
        pool,
        server,
        tuple(templates),
    )


def crds(provider: type[BaseProvider]) -> list[Json]:
    models = models_of(provider)
    labels = {
        "cluster.x-k8s.io/v1beta2": VERSION,
        keys.PROVIDER: f"infrastructure-{provider.prefix.lower()}",
        keys.PROVIDER_API: "",
    }
    common = (columns.CLUSTER_BY_LABEL, columns.condition("Ready"))
    port = Column("Port", "integer", ".spec.controlPlaneEndpoint.port", "The port of the cluster's API")
    site = Column("ID", "string", ".spec.id", "The ID of the cluster's infrastructure")
    host = Column("Provider ID", "string", ".spec.providerID", "The host's ID")
    replicas = Column("Replicas", "integer", ".status.replicas", "How many hosts the pool has")
    own: dict[object, tuple[Column, ...]] = {
        models.cluster: (site, port),
        models.machine: (host,),
        models.pool: (replicas,),
    }
    own[models.server] = (
        Column("State", "string", '.status.conditions[?(@.type=="Ready")].reason', "What it is used for, or why not"),
        Column("Version", "string", ".status.version", "Its Kubernetes version"),
        host._replace(json_path=".status.providerID"),
    )
    shown = {model: (*common, *particular, columns.PAUSED) for model, particular in own.items()}
    by_model = {model: crd(model, labels=labels, columns=(*shown.get(model, ()), columns.AGE)) for model in models}
    _protect_id(by_model[models.cluster], "id", "siteID")
    _protect_id(by_model[models.machine], "providerID", "providerID")
    return list(by_model.values())


def _protect_id(definition: Json, spec_field: str, status_field: str) -> None:
    """Has the API server refuse any write after which the object's ID would be another one, or lost.

    `kubectl replace` drops the ID from the spec but cannot touch the status. So the ID may leave the spec while the
    status has a copy, from which the controller puts it back. This needs no webhook.
    """

    def id_of(obj: str) -> str:
        copy = f"has({obj}.status) && has({obj}.status.{status_field}) ? {obj}.status.{status_field} : ''"
        return f"(has({obj}.spec) && has({obj}.spec.{spec_field}) ? {obj}.spec.{spec_field} : {copy})"

    (version,) = definition["spec"]["versions"]
    version["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [
        {
            "rule": f"{id_of('oldSelf')} == '' || {id_of('self')} == {id_of('oldSelf')}",
            "fieldPath": f".spec.{spec_field}",
            "message": f"{spec_field} is set. It ties this object to its hosts, so it cannot be changed or removed",
        }
    ]


def _subclass(base: Any, name: str, doc: str | None, fields: list[Any], **namespace: object) -> Any:
    """Builds a model class. Each of `fields` is (name, annotation) or (name, annotation, default)."""
    annotations = {field[0]: field[1] for field in fields}
    defaults = {field[0]: field[2] for field in fields if field[2:]}
    return type(base)(name, (base,), {"__doc__": doc, "__annotations__": annotations, **defaults, **namespace})


def _model_field(name: str, model: Any) -> tuple[Any, ...]:
    """Returns a field that holds a model. It is optional unless the model has a required field."""
    annotation = Annotated[model, Schema()]
    if any(field.required for field in msgspec.structs.fields(model)):
        return name, annotation
    return name, annotation, model()


def _kind(base: type[Resource], kind: str, doc: str, spec: type[Model], *more_fields: tuple[Any, ...]) -> Any:
    fields = [_model_field("spec", spec), *more_fields]
    return _subclass(base, kind, doc, fields, KIND=Kind(GROUP, VERSION, kind, f"{kind.lower()}s"))


def _template(kind: str, spec: type[Model], capacity: Mapping[str, str] | None = None) -> Any:
    fields = [("metadata", TemplateMetadata, TemplateMetadata()), _model_field("spec", spec)]
    body = _subclass(Model, "Body", f"What each {kind} starts as.", fields)
    holder = _subclass(Model, "TemplateSpec", "The template.", [_model_field("template", body)])
    doc = f"What {kind}s are made from. An edit affects only later ones."
    if not capacity:
        return _kind(Resource, f"{kind}Template", doc, holder)
    # The API server fills in a default whenever it reads an object, so no controller has to write this status.
    status = Annotated[InfraMachineTemplateStatus, Schema(default={"capacity": dict(capacity)})]
    return _kind(Resource, f"{kind}Template", doc, holder, ("status", status, InfraMachineTemplateStatus()))
