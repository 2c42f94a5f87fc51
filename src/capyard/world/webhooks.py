"""Calls admission handlers directly, for the requests that their registrations name.

Match conditions are in CEL and only spare calls, so each handler is called without them.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from capyard.kube.admission import Handler, Refusal, Request, Verdict
from capyard.kube.api import ApiError, KubeError
from capyard.kube.objects import Json, Kind
from capyard.providers.sim.model.patches import json_patch


class _Hook(NamedTuple):
    registration: Json
    handler: Handler
    mutating: bool

    def covers(self, kind: Kind, subresource: str, operation: str) -> bool:
        resources = (f"{kind.plural}/{subresource}", f"*/{subresource}") if subresource else (kind.plural, "*")
        asked = {
            "apiGroups": {kind.group, "*"},
            "apiVersions": {kind.version, "*"},
            "operations": {operation, "*"},
            "resources": {*resources, f"{kind.plural}/*", "*/*"},
        }
        return any(all(asked[part].intersection(rule[part]) for part in asked) for rule in self.registration["rules"])

    async def call(self, request: Request, warn: Callable[[str], None]) -> Verdict:
        try:
            verdict = await self.handler(request)
        except KubeError as error:
            ignored = self.registration["failurePolicy"] == "Ignore"
            verdict = Verdict(None if ignored else Refusal(500, "InternalError", str(error)))
        for warning in verdict.warnings:
            warn(warning)
        if refusal := verdict.refusal:
            message = f'admission webhook "{self.registration["name"]}" denied the request: {refusal.message}'
            raise ApiError(refusal.code, refusal.reason, message, refusal.details)
        return verdict


class Webhooks:
    """Each registration's `clientConfig.url` is the key of its handler."""

    def __init__(self, configurations: Iterable[Json] = (), handlers: Mapping[str, Handler] = {}) -> None:
        self._hooks = [
            _Hook(each, handlers[each["clientConfig"]["url"]], configuration["kind"].startswith("Mutating"))
            for configuration in sorted(configurations, key=lambda each: each["metadata"]["name"])
            for each in configuration["webhooks"]
        ]
        self._covering: dict[tuple[Kind, str, str, bool], list[_Hook]] = {}

    async def mutate(self, kind: Kind, subresource: str, request: Request, warn: Callable[[str], None]) -> Json:
        assert request.object is not None
        obj = request.object
        for hook in self._for(kind, subresource, request.operation, mutating=True):
            if patches := (await hook.call(request, warn)).patches:
                obj = json_patch(obj, patches)
                request = replace(request, object=obj)
        return obj

    async def validate(self, kind: Kind, subresource: str, request: Request, warn: Callable[[str], None]) -> None:
        for hook in self._for(kind, subresource, request.operation, mutating=False):
            await hook.call(request, warn)

    def _for(self, kind: Kind, subresource: str, operation: str, *, mutating: bool) -> list[_Hook]:
        if (found := self._covering.get(key := (kind, subresource, operation, mutating))) is None:
            found = [hook for hook in self._hooks if hook.mutating == mutating and hook.covers(*key[:3])]
            self._covering[key] = found
        return found
