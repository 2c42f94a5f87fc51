"""Registers the defaulting and validating webhooks, and handles their requests.

The rules are pure functions. Where one needs another object, its handler here reads that first.
"""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from capyard.api import keys
from capyard.api.admission import clusters, controlplane, pausing, policies
from capyard.api.admission.defaults import DEFAULTERS, default, former_kubeadm_defaults, noting_change
from capyard.api.admission.validation import Report, changes_control_plane_version, validate
from capyard.api.bootstrap import KubeadmConfigTemplate
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.conversion import admission as old_version
from capyard.api.ipam import IPAddress, IPAddressClaim
from capyard.api.kinds import MODELS
from capyard.api.machine import Machine
from capyard.api.rollout_policy import Release, RolloutPolicy
from capyard.kube import decoding
from capyard.kube.admission import Handler, Request, Verdict, invalid_object
from capyard.kube.api import Api, NotFound, Query
from capyard.kube.objects import Json, Key, Kind, Resource, dig

_R = TypeVar("_R", bound=Resource)


class _Purpose(Enum):
    """What a webhook does, as its path and its name say it. Both are upstream's."""

    DEFAULT = "mutate", "default"
    DEFAULT_TOPOLOGY = "mutate-topology", "default-topology"
    VALIDATE = "validate", "validation"
    VALIDATE_SCALE = "validate-scale", "validation-scale"

    def __init__(self, in_path: str, in_name: str) -> None:
        self.in_path, self.in_name = in_path, in_name


class _Webhook(NamedTuple):
    kind: Kind
    purpose: _Purpose = _Purpose.VALIDATE

    @property
    def path(self) -> str:
        group = self.kind.group.replace(".", "-")
        return f"/{self.purpose.in_path}-{group}-{self.kind.version}-{self.kind.kind.lower()}"

    def registration(self, client_config: Json) -> Json:
        is_scale = self.purpose is _Purpose.VALIDATE_SCALE
        deletion = ["DELETE"] if self.kind == ClusterClass.KIND else []
        rule = {
            "apiGroups": [self.kind.group],
            "apiVersions": [self.kind.version],
            "operations": ["UPDATE"] if is_scale else ["CREATE", "UPDATE", *deletion],
            "resources": [f"{self.kind.plural}/scale" if is_scale else self.kind.plural],
        }
        return {
            "name": f"{self.purpose.in_name}.{self.kind.kind.lower()}.{self.kind.group}",
            "clientConfig": client_config,
            "rules": [rule],
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "sideEffects": "None",
        }


_MUTATING = [
    _Webhook(model.KIND, _Purpose.DEFAULT) for model in MODELS if model.KIND.kind in DEFAULTERS.keys() - {"Cluster"}
]
_VALIDATING = [*(_Webhook(model.KIND) for model in MODELS), _Webhook(RolloutPolicy.KIND)]
_SCALE = _Webhook(KubeadmControlPlane.KIND, _Purpose.VALIDATE_SCALE)
_PAUSING = _Webhook(Cluster.KIND, _Purpose.DEFAULT)
_TOPOLOGY = _Webhook(Cluster.KIND, _Purpose.DEFAULT_TOPOLOGY)
_TOPOLOGY_DRY_RUN = _Webhook(KubeadmConfigTemplate.KIND, _Purpose.DEFAULT)
_CONDITIONS = {
    _PAUSING: ("held", pausing.CONDITION),
    _TOPOLOGY: (
        "new-topology",
        "object.?spec.?topology.hasValue() && "
        "(oldObject == null || oldObject.?spec.?topology != object.?spec.?topology)",
    ),
    _TOPOLOGY_DRY_RUN: ("dry-run", f"'{keys.TOPOLOGY_DRY_RUN}' in object.metadata.?annotations.orValue({{}})"),
}
"""The webhooks that few requests concern, with the name and the expression of their match condition."""

# The paths to which `capyard.topology.admission` adds the rules that need a class.
TOPOLOGY_DEFAULTS = _TOPOLOGY.path
CLUSTER_VALIDATION, CLASS_VALIDATION = _Webhook(Cluster.KIND).path, _Webhook(ClusterClass.KIND).path


def webhook_configurations(client_config: Callable[[str], Json]) -> list[Json]:
    """The objects that register every webhook. `client_config` says how the API server reaches a path."""

    def registered(*webhooks: _Webhook) -> list[Json]:
        return [webhook.registration(client_config(webhook.path)) for webhook in webhooks]

    # First, since it must see a write before the API server has converted it for another webhook.
    first = old_version.registration(client_config(old_version.PATH))
    conditional = [
        registered(webhook)[0] | {"matchConditions": [{"name": name, "expression": expression}]}
        for webhook, (name, expression) in _CONDITIONS.items()
    ]
    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "webhooks": webhooks,
        }
        for kind, name, webhooks in (
            ("MutatingWebhookConfiguration", "capyard-defaults", [first, *registered(*_MUTATING), *conditional]),
            ("ValidatingWebhookConfiguration", "capyard-validation", registered(*_VALIDATING, _SCALE)),
        )
    ]


def handlers(api: Api) -> dict[str, Handler]:
    """Every webhook's handler, by path. They read live, so they can serve before any cache is filled."""
    return {
        **{webhook.path: _default for webhook in (*_MUTATING, _TOPOLOGY)},
        _TOPOLOGY_DRY_RUN.path: _default_in_a_dry_run,
        **{webhook.path: partial(_validate, webhook.kind) for webhook in _VALIDATING},
        _Webhook(IPAddress.KIND).path: partial(_validate_address, api),
        _Webhook(KubeadmControlPlane.KIND).path: partial(_validate_control_plane, api),
        _SCALE.path: partial(_validate_scale, api),
        _PAUSING.path: pausing.admit,
        old_version.PATH: old_version.admit,
    }


async def _default(request: Request) -> Verdict:
    return Verdict(patches=noting_change(default(_object(request), request.old_object), request.old_object).patches)


async def _default_in_a_dry_run(request: Request) -> Verdict:
    return Verdict(patches=former_kubeadm_defaults(_object(request)).patches if _is_topology_dry_run(request) else ())


async def _validate(kind: Kind, request: Request) -> Verdict:
    if request.object is None:  # A class's deletion, which none of these rules concerns.
        return Verdict()
    is_trial = kind.kind.endswith("Template") and _is_topology_dry_run(request)
    return _verdict(kind, request, validate(request.object, None if is_trial else request.old_object))


def _is_topology_dry_run(request: Request) -> bool:
    """A topology tries a change out on a template, even an immutable one, to see whether it needs a new one."""
    return request.dry_run and dig(request.object, "metadata", "annotations", keys.TOPOLOGY_DRY_RUN) is not None


async def _validate_address(api: Api, request: Request) -> Verdict:
    report = validate(_object(request), request.old_object)
    if request.operation == "CREATE":
        address = msgspec.convert(request.object, IPAddress)
        if claim := await _read(api, IPAddressClaim, Key(request.namespace, address.spec.claim_ref.name)):
            report.errors.extend(Report.of(clusters.address_fits_claim(address, claim)).errors)
    return _verdict(IPAddress.KIND, request, report)


async def _validate_control_plane(api: Api, request: Request) -> Verdict:
    """Machines are found by their label, which a restore keeps, where it drops status and owners."""
    obj, machines, release = _object(request), list[Machine](), None
    if changes_control_plane_version(obj, request.old_object):
        labels = f"{keys.CONTROL_PLANE_NAME}={keys.label_value(request.name)}"
        machines = (await api.list(Query(Machine.KIND, request.namespace, labels))).decode(Machine)
        if cluster := dig(request.old_object, "metadata", "labels", keys.CLUSTER_NAME):
            release = await _read(api, Release, Key(request.namespace, cluster))
    report = validate(obj, request.old_object, machines)
    if release and not report.errors:
        report.errors.extend(Report.of(policies.waiting_version(obj, release)).errors)
    return _verdict(KubeadmControlPlane.KIND, request, report)


async def _validate_scale(api: Api, request: Request) -> Verdict:
    """The request holds a Scale, which leaves out replicas of 0 and says nothing of etcd."""
    stored = await _read(api, KubeadmControlPlane, Key(request.namespace, request.name))
    findings = controlplane.scale(stored, dig(request.object, "spec", "replicas") or 0) if stored else ()
    return _verdict(KubeadmControlPlane.KIND, request, Report.of(findings))


def _object(request: Request) -> Json:
    assert request.object is not None, "these webhooks are registered for CREATE and UPDATE only"
    return request.object


async def _read(api: Api, model: type[_R], key: Key) -> _R | None:
    try:
        return decoding.stored(await api.get(model.KIND, key), model)
    except NotFound:
        return None


def _verdict(kind: Kind, request: Request, report: Report) -> Verdict:
    refusal = invalid_object(kind.group_kind, request.name, report.errors) if report.errors else None
    return Verdict(refusal, warnings=report.warnings)
