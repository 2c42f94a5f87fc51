"""The handlers of all admission webhooks: those of `capyard.api.admission`, with the rules of classes added."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import msgspec

from capyard.api import admission, keys
from capyard.api.admission import webhooks
from capyard.api.admission.defaults import Defaulted, default, noting_change, with_settings
from capyard.api.admission.validation import Report
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.topology import Topology
from capyard.kube.admission import Handler, Refusal, Request, Verdict, invalid_object
from capyard.kube.api import Api
from capyard.kube.objects import Json, Resource, dig, to_json

if TYPE_CHECKING:
    from capyard.topology.admission.reviews import Found, Reviewer
    from capyard.topology.sandbox import Sandbox

R = TypeVar("R", bound=Resource)


def handlers(api: Api, sandbox: "Sandbox | None" = None) -> dict[str, Handler]:
    """By path. With no sandbox given, the webhooks get workers of their own, so that no controller can delay them."""
    plain = admission.handlers(api)
    classes = _Classes(api, sandbox, plain)
    return plain | {
        webhooks.TOPOLOGY_DEFAULTS: classes.default_cluster,
        webhooks.CLUSTER_VALIDATION: classes.validate_cluster,
        webhooks.CLASS_VALIDATION: classes.validate_class,
    }


def with_variables(obj: Json, defaulted: Json) -> Defaulted:
    """A Cluster with the variables and the workers of its defaulted topology, which differ only by their defaults."""
    paths = (
        ("variables",),
        ("controlPlane", "variables"),
        ("workers", "machineDeployments"),
        ("workers", "machinePools"),
    )
    stated = to_json(msgspec.convert(obj["spec"]["topology"], Topology))
    changed = (path for path in paths if dig(stated, *path) != dig(defaulted, *path))
    return with_settings(obj, ((("spec", "topology", *path), dig(defaulted, *path)) for path in changed))


class _Classes:
    def __init__(self, api: Api, sandbox: "Sandbox | None", plain: dict[str, Handler]) -> None:
        self._api, self._sandbox, self._plain = api, sandbox, plain

    @cached_property
    def _reviewer(self) -> "Reviewer":
        # A plane with no class does without these.
        from capyard.topology.admission.reading import Reader
        from capyard.topology.admission.reviews import Reviewer
        from capyard.topology.sandbox.workers import Workers

        return Reviewer(Reader(self._api), self._sandbox or Workers())

    async def default_cluster(self, request: Request) -> Verdict:
        obj, patches = default(request.object or {})
        if _needs_its_class(request) and (cluster := _decoded(obj, Cluster, request)):
            obj, more = with_variables(obj, to_json(await self._reviewer.with_defaults(cluster)))
            patches += more
        return Verdict(patches=noting_change(Defaulted(obj, patches), request.old_object).patches)

    async def validate_cluster(self, request: Request) -> Verdict:
        verdict = await self._plain[webhooks.CLUSTER_VALIDATION](request)
        if not _needs_its_class(request):
            return verdict
        return await _reviewed(verdict, request, Cluster, self._reviewer.cluster)

    async def validate_class(self, request: Request) -> Verdict:
        if request.operation == "DELETE":
            stored = _decoded(request.old_object, ClusterClass, request)
            objection = await self._reviewer.objection_to_deletion(stored) if stored else None
            return Verdict(Refusal(403, "Forbidden", objection) if objection else None)
        verdict = await self._plain[webhooks.CLASS_VALIDATION](request)
        review = partial(self._reviewer.cluster_class, exempt=_applied_with(request).split(","))
        return await _reviewed(verdict, request, ClusterClass, review)


def _needs_its_class(request: Request) -> bool:
    """`capyard apply` checks a Cluster itself if its class comes in the same input, and so is not stored yet."""
    new, old = (dig(each, "spec", "topology") for each in (request.object, request.old_object))
    return bool(new) and new != old and not (request.dry_run and _applied_with(request))


def _applied_with(request: Request) -> str:
    """The annotation counts only in the write that sets it, so one that was left behind exempts nothing."""
    new, old = (
        dig(each, "metadata", "annotations", keys.APPLIED_WITH) for each in (request.object, request.old_object)
    )
    return str(new) if new and new != old else ""


async def _reviewed(
    verdict: Verdict, request: Request, model: type[R], review: Callable[[R, R | None], Awaitable["Found"]]
) -> Verdict:
    if verdict.refusal or (new := _decoded(request.object, model, request)) is None:
        return verdict
    report = Report.of(await review(new, _decoded(request.old_object, model, request)))
    refusal = invalid_object(model.KIND.group_kind, request.name, report.errors) if report.errors else None
    return replace(verdict, refusal=refusal, warnings=[*verdict.warnings, *report.warnings])


def _decoded(obj: Json | None, model: type[R], request: Request) -> R | None:
    """None if there is no object, or if it is so malformed that its schema or another rule refuses it."""
    try:
        found = msgspec.convert(obj, model)
    except msgspec.ValidationError:
        return None
    return msgspec.structs.replace(found, metadata=msgspec.structs.replace(found.metadata, namespace=request.namespace))
