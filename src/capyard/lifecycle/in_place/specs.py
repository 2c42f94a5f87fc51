"""Gives an InfraMachine or a bootstrap config a new spec, and keeps what its provider has filled in.

A server-side apply does that, as upstream's does. But it removes a field only if the record of field managers is
whole, which it is not after a restore. So the fields that the former template had are removed by name too.
"""

from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from capyard.api import keys
from capyard.api.common import ContractRef
from capyard.api.contract import Missing, ProviderObject
from capyard.api.in_place import IN_PROGRESS
from capyard.engine.context import StepContext
from capyard.engine.observations import Observation, ObservationContext, Unknown
from capyard.engine.steps import Step
from capyard.engine.view import View
from capyard.kube import deep_json
from capyard.kube.api import ApiError
from capyard.kube.objects import Json, Key, Kind, Resource, dig, to_json
from capyard.kube.patches import diff
from capyard.lifecycle import creation


@dataclass(frozen=True)
class Rewrite(Step):
    """Writes a part's new spec, and marks the part for the update."""

    part: Resource
    spec: Json = field(repr=False)
    former: Json = field(repr=False)
    """What the part was made from, as far as that is known."""
    manager: str
    origin: dict[str, str] = field(default_factory=dict)
    """The annotations that name its new template."""

    @property
    def writes(self) -> tuple[str, Key]:
        return self.part.kind, self.part.key

    async def perform(self, io: StepContext) -> None:
        writer, spec = io.cluster(), to_json(dig(self.part, "spec") or {})
        dropped = diff(spec, without_dropped(spec, self.former, self.spec))
        # The origin is written last, since it is how a later decision finds the former template.
        annotations = {IN_PROGRESS: ""} | ({} if dropped else self.origin)
        await writer.apply(self.part, self.body(annotations), manager=self.manager)
        if dropped:
            await writer.patch(self.part, {"metadata": {"annotations": self.origin}, "spec": dropped})

    def body(self, annotations: dict[str, str]) -> Json:
        """What is applied. It repeats the labels and annotations that the manager has set, or they would go."""
        part = self.part
        owned = [entry.fields_v1.metadata for entry in part.metadata.managed_fields if entry.manager == self.manager]
        labels = {key: value for key, value in part.labels.items() if any(f"f:{key}" in each.labels for each in owned)}
        kept = {
            key: value for key, value in part.annotations.items() if any(f"f:{key}" in x.annotations for x in owned)
        }
        metadata = {"name": part.name, "namespace": part.namespace, "labels": labels, "annotations": kept | annotations}
        return {"apiVersion": part.api_version, "kind": part.kind, "metadata": metadata, "spec": self.spec}


def from_template(view: View, part: ProviderObject, ref: ContractRef, manager: str) -> Rewrite | Missing | None:
    """The step that makes a part a clone of this template. None if it is one already, or of another kind."""
    obj = part.obj
    former_name = obj.annotations.get(keys.CLONED_FROM_NAME)
    if former_name == ref.name or (part.kind.group, f"{obj.kind}Template") != (ref.api_group, ref.kind):
        return None
    if isinstance(template := view.resolve(obj.namespace, ref), Missing):
        return template
    former = view.resolve(obj.namespace, replace(ref, name=former_name)) if former_name else None
    former_spec = _spec_in(former) if isinstance(former, ProviderObject) else {}
    why = f"give {part} the spec of {template}"
    return Rewrite(obj, _spec_in(template), former_spec, manager, creation.origin(template), why=why)


def preview(view: View, rewrite: Rewrite, kind: Kind) -> Json | Unknown | None:
    """The spec that the step would leave, with its defaults. None if the provider's admission refuses the change."""
    part = rewrite.part
    body = rewrite.body({})
    body["metadata"]["uid"] = part.metadata.uid
    found = view.observe(_DryRun(kind, part.key, part.metadata.generation, msgspec.json.encode(body), rewrite.manager))
    if isinstance(found, Unknown):
        return Unknown(f"The change to {part.kind} {part.name} cannot be tried out: {found.reason}")
    return None if found.value is None else without_dropped(found.value, rewrite.former, rewrite.spec)


def without_dropped(spec: Json, former: Json, wanted: Json) -> Json:
    """The spec without the fields that `former` has and `wanted` has not. What others have put beside them stays."""
    kept: Json = {}
    for name, value in spec.items():
        if isinstance(value, dict) and isinstance(former.get(name), dict):
            inner = wanted.get(name)
            if (
                rest := without_dropped(value, former[name], inner if isinstance(inner, dict) else {})
            ) or name in wanted:
                kept[name] = rest
        elif name in wanted or name not in former:
            kept[name] = value
    return kept


def _spec_in(template: ProviderObject) -> Json:
    spec = to_json(dig(template.obj, "spec", "template", "spec"))
    return spec if isinstance(spec, dict) else {}


@dataclass(frozen=True)
class _DryRun(Observation[Json | None]):
    kind: Kind
    key: Key
    generation: int
    body: bytes = field(repr=False)
    manager: str

    async def read(self, context: ObservationContext) -> Json | None:
        body = deep_json.decode(self.body)
        try:
            answer = await context(None).patch(
                self.kind, self.key, body, how="apply", manager=self.manager, dry_run=True
            )
        except ApiError as error:
            is_denied = error.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN) and "denied" in str(error)
            if is_denied or error.code == HTTPStatus.UNPROCESSABLE_ENTITY:
                return None
            raise
        return dict(deep_json.decode(answer).get("spec") or {})

    def lasts(self, value: Json | None) -> float:
        return 600
