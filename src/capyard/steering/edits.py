"""Changes to live objects, which can be tried in a dry run before they are written."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from capyard.api import keys, last_change
from capyard.api.contract import ProviderObject
from capyard.errors import BadInput, Failure
from capyard.kube import deep_json
from capyard.kube.api import ApiError, Conflict
from capyard.kube.client import Client
from capyard.kube.objects import Json, Key, Kind, dig
from capyard.kube.patches import diff
from capyard.lifecycle.upgrade_steps import nested
from capyard.manifests import refusals
from capyard.query.catalog import each
from capyard.steering.selection import Subject

MANAGER = "capyard-edit"

_ATTEMPTS = 10
_ENTRIES = {
    "MachineDeployment": ("machineDeployments", keys.TOPOLOGY_DEPLOYMENT),
    "MachinePool": ("machinePools", keys.TOPOLOGY_POOL),
}


class Edit(NamedTuple):
    """A change to one object."""

    target: ProviderObject
    spec: Json = {}  # noqa: RUF012
    """A merge patch of the spec. In it, a topology's workers are a mapping by name."""
    annotations: dict[str, str | None] = {}  # noqa: RUF012


@dataclass
class Intent:
    """What a command would do to one object that it names."""

    subject: Subject
    result: str
    """Completes "MachineDeployment x ...", as in `scaled to 3`."""
    edits: list[Edit] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    new_objects: list[tuple[Kind, Json]] = field(default_factory=list)
    consequences: list[Edit] = field(default_factory=list)
    """What a controller will write because of the edits. It is only tried, so that a refusal comes at once."""


class Tried(NamedTuple):
    """An object as it is, and as the server would store it."""

    kind: Kind
    old: Json | None
    new: Json


def topology_path(subject: Subject) -> tuple[str, ...]:
    """Where the Cluster's spec describes an object that its topology made."""
    if subject.is_control_plane:
        return "topology", "controlPlane"
    entries, label = _ENTRIES[subject.part.obj.kind]
    return "topology", "workers", entries, subject.part.obj.labels.get(label, "")


def topology_entry(subject: Subject) -> Json:
    """What the topology says of an object that it made. Raises Failure if it no longer lists it."""
    path = topology_path(subject)
    if subject.is_control_plane:
        return dig(subject.cluster.obj, "spec", *path) or {}
    entries: list[Json] = dig(subject.cluster.obj, "spec", *path[:-1]) or []
    if entry := next((each for each in entries if each["name"] == path[-1]), None):
        return entry
    raise Failure(f"{subject} is no longer in the topology of {subject.cluster}, which is about to delete it.")


def of_spec(subject: Subject, patch: Json) -> Edit:
    """Sets fields that an object and its topology entry both have, in the one that counts."""
    if subject.is_from_topology:
        topology_entry(subject)
        return Edit(subject.cluster, nested(topology_path(subject), patch))
    return Edit(subject.part, patch)


async def try_out(client: Client, intents: Sequence[Intent]) -> list[Tried]:
    """Dry runs. Raises BadInput with what the server would refuse."""
    await each((edit for intent in intents for edit in intent.consequences), lambda x: _patch(client, [x], True))
    return await _send(client, intents, dry_run=True)


async def write(client: Client, intents: Sequence[Intent], written: Callable[[Intent], None]) -> None:
    """Writes cluster by cluster, so that the edits of one topology are one change."""
    by_cluster: dict[Key, list[Intent]] = {}
    for intent in intents:
        by_cluster.setdefault(intent.subject.cluster.obj.key, []).append(intent)

    async def write_one(together: list[Intent]) -> None:
        await _send(client, together, dry_run=False)
        for intent in together:
            written(intent)

    await each(by_cluster.values(), write_one)


async def _send(client: Client, intents: Sequence[Intent], *, dry_run: bool) -> list[Tried]:
    by_object: dict[tuple[Kind, Key], list[Edit]] = {}
    for edit in (edit for intent in intents for edit in intent.edits):
        by_object.setdefault((edit.target.kind, edit.target.obj.key), []).append(edit)
    new = {(kind, _key(body)): body for intent in intents for kind, body in intent.new_objects}
    created = await each(new.items(), lambda item: _create(client, item[0][0], item[1], dry_run))
    return [*created, *await each(by_object.values(), lambda edits: _patch(client, edits, dry_run))]


async def _create(client: Client, kind: Kind, body: Json, dry_run: bool) -> Tried:
    try:
        stored = await client.create(kind, body, manager=MANAGER, dry_run=dry_run)
    except Conflict:  # Another of the selected clusters shares the template.
        stored = await client.get(kind, _key(body))
    except ApiError as error:
        raise _refused(f"{kind.kind} {_key(body)}", error) from None
    return Tried(kind, None, deep_json.decode(stored))


async def _patch(client: Client, edits: Sequence[Edit], dry_run: bool) -> Tried:
    """Only a change of status may come between the reading that the user agreed to and the write."""
    kind, seen = edits[0].target.kind, edits[0].target.obj
    for _ in range(_ATTEMPTS):
        live: Json = deep_json.decode(await client.get(kind, seen.key))
        if (live["metadata"]["uid"], live["metadata"].get("generation", 0)) != (
            seen.metadata.uid,
            seen.metadata.generation,
        ):
            raise Failure(f"{seen} has been changed meanwhile, and was left as it is. Run the command again.")
        patch = _patch_of(live, edits)
        patch["metadata"] = patch.get("metadata", {}) | {"resourceVersion": live["metadata"]["resourceVersion"]}
        try:
            stored = await client.patch(kind, seen.key, patch, manager=MANAGER, dry_run=dry_run)
        except Conflict:
            continue
        except ApiError as error:
            raise _refused(str(seen), error) from None
        return Tried(kind, live, deep_json.decode(stored))
    raise Failure(f"{seen} kept changing, and was left as it is. Run the command again.")


def _patch_of(live: Json, edits: Iterable[Edit]) -> Json:
    spec, annotations = live["spec"], dict[str, str | None]()
    for edit in edits:
        spec, annotations = last_change.patched(spec, edit.spec), annotations | edit.annotations
    # Upstream's admission records no change.
    annotations |= last_change.annotation(live, live | {"spec": spec})
    # Whatever is stored, since a held Cluster is paused already and admission must see the request.
    pausing = {"paused": True} if any(edit.spec.get("paused") for edit in edits) else {}
    return {"spec": diff(live["spec"], spec) | pausing} | (
        {"metadata": {"annotations": annotations}} if annotations else {}
    )


def _key(body: Json) -> Key:
    return Key(body["metadata"]["namespace"], body["metadata"]["name"])


def _refused(subject: str, error: ApiError) -> Exception:
    if not refusals.blames_input(error):
        return error
    return BadInput(f"{subject}: {str(error).rpartition('denied the request: ')[2]}")
