"""Tells a patch that has changed because of the cluster from one that has changed because of its extension.

An upgraded extension may answer the same request differently, and would then replace the Machines of every cluster.
So each Cluster keeps digests of what its external patches were asked and what they changed. The builtin variables are
kept in full. They change with every label and replica, so where only they differ, the extension is asked again with
the old ones.
"""

import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import BUILTIN, ClusterClass
from capyard.api.hooks import TemplatesRequest
from capyard.api.topology import Variable
from capyard.engine.observations import Observation, ObservationContext, Unknown
from capyard.engine.view import View
from capyard.hold import rules
from capyard.hooks import calls, patches
from capyard.hooks.patches import Exchange, digest
from capyard.hooks.registry import Handler
from capyard.kube import deep_json
from capyard.kube.objects import Model
from capyard.messages import first_names

# A Cluster's annotations may hold 256 KiB together.
_MOST_ITEMS = 100
_LARGEST_BUILTINS = 32 << 10

_SHARED = ""
"""Stands for the whole request, where the items' UIDs are keys."""


class _Patch(Model):
    """Digests of one external patch's last accepted exchange."""

    handler: str
    """Its name and settings."""
    definitions: str
    """The variables that the extension defined."""
    inputs: dict[str, str]
    """The variables, builtins apart, and each item's template."""
    changes: dict[str, str]


class _Record(Model):
    version: Literal[1]
    patches: dict[str, _Patch] = msgspec.field(default_factory=dict)
    builtins: bytes = b""
    """Those that were sent in the exchanges above, as compressed JSON. Empty if they are too large to keep."""
    acceptance: str = ""
    """The value of the user's annotation that has been acted on. Each new value accepts once, so Git may keep it."""
    is_lost: bool = False
    """Set where a cluster has arrived without a record, until its objects have been seen to match the patches."""


class Accepted(NamedTuple):
    annotation: str | None
    """The record that the Cluster is to have."""


class Objection(NamedTuple):
    message: str


def is_bookkeeping(annotation: str) -> bool:
    """Whether the controllers write this annotation of a Cluster as they work."""
    return annotation.startswith(keys.OURS) or annotation in (keys.PENDING_HOOKS, keys.UPGRADE_STEP)


def on_arrival(view: View, cluster: Cluster) -> str | None:
    """The record for a cluster with external patches that has run elsewhere and has none, as when it comes from Git."""
    if keys.PATCH_REPLIES in cluster.annotations or cluster.class_key is None or cluster.deleting:
        return None
    if (hold := rules.cluster_hold(view, cluster.key)) is None or not hold.is_arrival:
        return None
    found = view.spec_of(ClusterClass, cluster.class_key)
    may_be_patched = found is None or any(patch.external for patch in found.spec.patches)
    return _encoded(_Record(version=1, is_lost=True)) if may_be_patched else None


def judge(
    view: View, cluster: Cluster, exchanges: Sequence[Exchange], *, is_new: bool, changes: bool
) -> Accepted | Objection:
    """Accepts a render's exchanges unless an extension has changed its mind about a cluster that exists."""
    if not exchanges:
        return Accepted(None)
    stored, acceptance = _stored(view, cluster), cluster.annotations.get(keys.ACCEPT_PATCHES, "")
    current = _Record(
        version=1,
        patches={each.patch: _summary(each) for each in exchanges},
        builtins=_builtins(exchanges[0].request),
        acceptance=acceptance or stored.acceptance,
    )
    token = digest([each.changes for each in current.patches.values()])
    is_accepted = acceptance == token or (not stored.is_lost and acceptance not in ("", stored.acceptance))
    if not is_new and not is_accepted:
        if stored.is_lost and changes:
            names = first_names([each.handler.name for each in exchanges], 3)
            lost = f"This cluster came with no record of what {names} answered, and differs from the result"
            return _objection(cluster, lost, token)
        if stored.is_lost and rules.any_hold(view, cluster.key):  # The objects that differ may be yet to come.
            return Accepted(_encoded(stored))
        for exchange in exchanges:
            if isinstance(changed := _changed_unasked(view, stored, current, exchange), Unknown):
                return Objection(f'Cannot check patch "{exchange.patch}": {changed.reason}')
            if changed:
                who = f'The extension handler {exchange.handler.name} of patch "{exchange.patch}"'
                return _objection(cluster, f"{who} has changed its answer for {first_names(changed, 3)}", token)
    # Old builtins serve as well as new ones for as long as they give the same changes, which saves a write.
    is_same = replace(current, builtins=stored.builtins) == stored
    return Accepted(cluster.annotations[keys.PATCH_REPLIES] if is_same else _encoded(current))


def _changed_unasked(view: View, stored: _Record, current: _Record, exchange: Exchange) -> list[str] | Unknown:
    """The items for which the answer has changed, though nothing that the user controls explains it."""
    before, now = stored.patches.get(exchange.patch), current.patches[exchange.patch]
    if before is None or before.handler != now.handler:
        return []
    changed = _differing(before.changes, now.changes)
    # A new default of a variable that the extension defines is the extension's doing.
    if not changed or before.definitions != now.definitions:
        return changed
    if _differing(before.inputs, now.inputs):
        return []
    if stored.builtins == current.builtins or not (builtins := _unpacked(stored.builtins)):
        return changed
    request = msgspec.json.encode(_as_before(exchange.request, builtins), order="deterministic")
    replayed = view.observe(Replay(exchange.account, exchange.patch, exchange.handler, request))
    return replayed if isinstance(replayed, Unknown) else _differing(before.changes, replayed.value)


@dataclass(frozen=True)
class Replay(Observation[dict[str, str]]):
    """The digest of what a handler changes in each item of an earlier request."""

    account: str
    patch: str
    handler: Handler
    request: bytes = field(repr=False)

    async def read(self, context: ObservationContext) -> dict[str, str]:
        request = deep_json.decode(self.request, TemplatesRequest)
        _, changes = await patches.generate(context.environment, self.account, self.patch, self.handler, request)
        return _digests(changes)

    def lasts(self, value: dict[str, str]) -> float:
        return calls.ANSWER_LASTS

    @property
    def group(self) -> Hashable:
        return self.handler.server


def _objection(cluster: Cluster, what: str, token: str) -> Objection:
    setting = f"{keys.ACCEPT_PATCHES}={token}"
    return Objection(
        f"{what}. That may replace Machines, so the topology waits. To accept it, run "
        f"`kubectl annotate cluster {cluster.name} -n {cluster.namespace} {setting} --overwrite`"
    )


def _stored(view: View, cluster: Cluster) -> _Record:
    if (text := cluster.annotations.get(keys.PATCH_REPLIES) or on_arrival(view, cluster)) is None:
        return _Record(version=1)
    try:
        return msgspec.json.decode(text, type=_Record)
    except msgspec.DecodeError:
        return _Record(version=1, is_lost=True)


def _encoded(record: _Record) -> str:
    return msgspec.json.encode(record, order="deterministic").decode()


def _summary(exchange: Exchange) -> _Patch:
    request, handler = exchange.request, exchange.handler
    inputs = _digests({item.uid: [item.object.get("spec"), _users(item.variables)] for item in request.items})
    return _Patch(
        handler=digest([handler.name, dict(handler.settings) | request.settings]),
        definitions=exchange.definitions,
        inputs={_SHARED: digest(_users(request.variables)), **inputs},
        changes=_digests(exchange.changes),
    )


def _digests(by_item: Mapping[str, object]) -> dict[str, str]:
    if len(by_item) > _MOST_ITEMS:
        return {"its templates": digest(by_item)}
    return {uid: digest(each) for uid, each in by_item.items()}


def _differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """Workers that have been added or removed do not count."""
    return [uid for uid, value in after.items() if before.get(uid, value) != value]


def _users(variables: Sequence[Variable]) -> dict[str, Any]:
    return {each.name: each.value for each in variables if each.name != BUILTIN}


def _builtins(request: TemplatesRequest) -> bytes:
    def values() -> Iterator[tuple[str, Sequence[Variable]]]:
        yield _SHARED, request.variables
        yield from ((item.uid, item.variables) for item in request.items)

    by_uid = {uid: next((each.value for each in found if each.name == BUILTIN), None) for uid, found in values()}
    packed = zlib.compress(msgspec.json.encode(by_uid, order="deterministic"))
    return packed if len(packed) <= _LARGEST_BUILTINS else b""


def _unpacked(builtins: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(zlib.decompressobj().decompress(builtins, 4 << 20), type=dict[str, Any])
    except (zlib.error, msgspec.DecodeError):
        return {}


def _as_before(request: TemplatesRequest, builtins: dict[str, Any]) -> TemplatesRequest:
    def restored(uid: str, variables: Sequence[Variable]) -> tuple[Variable, ...]:
        return tuple(replace(each, value=builtins.get(uid)) if each.name == BUILTIN else each for each in variables)

    items = (
        replace(each, variables=restored(each.uid, each.variables)) for each in request.items if each.uid in builtins
    )
    return replace(request, variables=restored(_SHARED, request.variables), items=tuple(items))
