"""Whether an object must be written, and whether its spec would change.

Only the API server knows its defaults, so a dry run has the last word. But a dry run costs as much as a write, and an
object's record mostly makes it needless.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from http import HTTPStatus
from typing import NamedTuple

from capyard.api import keys
from capyard.api.contract import ProviderObject
from capyard.controllers.topology import rendering
from capyard.controllers.topology.reading import Blocked
from capyard.engine.context import Stale, StepContext
from capyard.engine.observations import Observation, ObservationContext
from capyard.engine.steps import Step
from capyard.engine.view import View
from capyard.kube import deep_json
from capyard.kube.api import Api, ApiError, Conflict
from capyard.kube.objects import Json, Key, Kind, Resource, dig, to_json
from capyard.kube.patches import merge_patch
from capyard.topology import applied
from capyard.topology.applied import Intent, Record
from capyard.topology.blueprint import digest_of

_ONLOOKER = "capyard"
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class Change(Enum):
    NONE = auto()
    METADATA = auto()
    SPEC = auto()
    MANAGERS = auto()
    """Something has changed, but an apply would remove no field until the object's managers have been put right."""


class Trial(NamedTuple):
    change: Change
    refusal: str = ""


def compare(view: View, wanted: Intent, found: ProviderObject, *, is_template: bool) -> Change:
    """For anything but a template, SPEC only means that the spec may change. Raises Blocked."""
    obj, record = found.obj, applied.record_of(found.obj)
    is_same_spec = record is not None and record.spec == wanted.record.spec
    is_same = is_same_spec and record is not None and record.metadata == wanted.record.metadata
    if record and not is_same and applied.has_lost_its_manager(obj):
        return Change.MANAGERS
    if is_same_spec and _has_spec(obj, wanted):
        if not is_same:
            return Change.METADATA
        if applied.contains(applied.metadata_of(obj), _without_record(wanted)):
            return Change.NONE
    if not is_same and not is_template:
        return Change.SPEC
    state = obj.metadata.uid, obj.metadata.generation, digest_of(applied.metadata_of(obj))
    dry_run = DryRun(found.kind, obj.key, state, wanted.record, wanted.body)
    change, refusal = rendering.observed(view, dry_run, f"try out the change to {wanted}")
    if not refusal:
        return change
    # Some providers refuse any change to a template's spec, even in a dry run.
    if record and not is_same_spec:
        return Change.SPEC
    raise Blocked(f"{wanted} is refused: {refusal}")


def _has_spec(obj: Resource, wanted: Intent) -> bool:
    """The first generation is the one that was applied, whatever defaults it has been given."""
    return obj.metadata.generation == 1 or applied.contains(to_json(dig(obj, "spec")), wanted.body.get("spec") or {})


def _without_record(wanted: Intent) -> Json:
    return merge_patch(applied.metadata_of(wanted.body), {"annotations": {applied.ANNOTATION: None}})  # type: ignore[no-any-return]


@dataclass(frozen=True)
class DryRun(Observation[Trial]):
    """What an apply would change. It is compared with a write of nothing, so that new defaults are no change."""

    kind: Kind
    key: Key
    state: tuple[str, int, str]
    """The object's UID, its generation, and a digest of its metadata. A new status calls for no new dry run."""
    record: Record
    body: Json = field(compare=False, repr=False)

    async def read(self, context: ObservationContext) -> Trial:
        api, uid = context(None), self.state[0]
        try:
            after = await _dry_run(api, self.kind, self.key, uid, self.body, applied.MANAGER)
        except ApiError as error:
            if error.code not in _REFUSALS:
                raise
            return Trial(Change.SPEC, str(error))
        before = await _dry_run(api, self.kind, self.key, uid, {}, _ONLOOKER)
        if after.get("spec") != before.get("spec"):
            return Trial(Change.SPEC)
        return Trial(Change.NONE if applied.metadata_of(after) == applied.metadata_of(before) else Change.METADATA)

    def lasts(self, value: Trial) -> float | None:
        return 60 if value.refusal else None


@dataclass(frozen=True)
class Reclaim(Step):
    """Gives the fields that were applied back to the topology's field manager, after a restore that has lost that."""

    found: ProviderObject
    record: Record = field(repr=False)

    is_repair = True

    async def perform(self, io: StepContext) -> None:
        writer, obj = io.cluster(), self.found.obj
        # The API server lists a field only under a manager, so a dry run applies every field as it is.
        stored = deep_json.decode(await writer.api.get(self.found.kind, obj.key))
        whole = {"metadata": applied.metadata_of(stored), "spec": stored.get("spec")}
        try:
            listed = await _dry_run(writer.api, self.found.kind, obj.key, obj.metadata.uid, whole, _ONLOOKER)
        except Conflict as error:
            raise Stale(str(error)) from None
        entries = applied.reclaimed(sorted(listed["metadata"]["managedFields"], key=_is_the_onlooker), self.record)
        await writer.patch(obj, {"metadata": {"managedFields": [x for x in entries if not _is_the_onlooker(x)]}})


def _is_the_onlooker(entry: Json) -> bool:
    return (entry.get("manager"), entry.get("operation")) == (_ONLOOKER, "Apply")


async def _dry_run(api: Api, kind: Kind, key: Key, uid: str, body: Json, manager: str) -> Json:
    """The annotation tells a provider's webhook to allow a change to a template's spec."""
    named = {"name": key.name, "namespace": key.namespace, "uid": uid, "annotations": {keys.TOPOLOGY_DRY_RUN: ""}}
    marked = merge_patch(body, {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": named})
    answer: Json = deep_json.decode(await api.patch(kind, key, marked, how="apply", manager=manager, dry_run=True))
    return answer
