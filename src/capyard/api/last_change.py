"""How to take back an object's last change that replaces Machines, kept in an annotation for `rollout undo`.

Cluster API keeps no history: old MachineSets go when a rollout ends, and a control plane has none. Admission adds the
annotation to the write that makes the change, so it costs no write of its own.
"""

import hashlib
from typing import Any

import msgspec

from capyard.api import keys
from capyard.api.rollout_fields import OF_ENTRIES, OF_SPECS, OF_TOPOLOGY
from capyard.kube.objects import Json, Model, dig
from capyard.kube.patches import diff, merge_patch

ANNOTATION = f"{keys.OURS}last-change"

_FORMAT = 1
_LARGEST = 32 * 1024
_FIELDS = OF_SPECS | {"Cluster": tuple(f"topology.{name}" for name in OF_TOPOLOGY)}
_LISTS = ("machineDeployments", "machinePools")


class _Record(Model):
    version: int
    of: str
    """A digest of the values that the change set. After a change that went unrecorded, it no longer fits."""
    undo: Json


def annotation(old: Json, new: Json) -> dict[str, str]:
    """What a write from `old` to `new` should store. Empty if it replaces nothing, or if a topology makes it."""
    if new["kind"] != "Cluster" and dig(new, "metadata", "labels", keys.TOPOLOGY_OWNED) is not None:
        return {}
    before, after = _settings(old), _settings(new)
    for name in _LISTS:  # An entry that comes or goes is no rollout.
        was, now = (dig(each, "topology", "workers", name) or {} for each in (before, after))
        for entry in was.keys() ^ now.keys():
            was.pop(entry, None)
            now.pop(entry, None)
    if not (undo := diff(after, before)):
        return {}
    text = msgspec.json.encode(_Record(version=_FORMAT, of=_digest(after, undo), undo=undo))
    return {ANNOTATION: text.decode() if len(text) <= _LARGEST else ""}


def undoing(obj: Json) -> Json | None:
    """The patch of the spec that takes the last change back. In it, a topology's workers are a mapping by name."""
    try:
        record = msgspec.json.decode(dig(obj, "metadata", "annotations", ANNOTATION) or "", type=_Record)
    except msgspec.DecodeError:
        return None
    return record.undo if record.version == _FORMAT and record.of == _digest(_settings(obj), record.undo) else None


def patched(spec: Json, patch: Json) -> Json:
    """A spec after a patch in the form that `undoing` returns."""
    workers = dig(patch, "topology", "workers") or {}
    for name in workers.keys() & set(_LISTS):
        entries = dig(spec, "topology", "workers", name) or ()
        changed = [_merged(entry, workers[name].get(entry["name"], {})) for entry in entries]
        patch = patch | {"topology": patch["topology"] | {"workers": patch["topology"]["workers"] | {name: changed}}}
    return _merged(spec, patch)


def _merged(value: Json, patch: Json) -> Json:
    """A merge patch that also drops the objects that it empties, which schemas with `minProperties` refuse."""
    merged: Json = merge_patch(value, patch)
    for name, part in patch.items():
        if isinstance(part, dict) and part:
            merged[name] = _merged(value[name] if isinstance(value.get(name), dict) else {}, part)
            if not merged[name]:
                del merged[name]
    return merged


def _settings(obj: Json) -> Json:
    """The fields of the spec whose change replaces Machines."""
    settings = _picked(obj.get("spec"), _FIELDS.get(obj["kind"], ()))
    if obj["kind"] == "Cluster":
        workers = settings["topology"]["workers"] = {}
        for name in _LISTS:
            entries = dig(obj, "spec", "topology", "workers", name)  # Admission sees it before any schema does.
            listed = entries if isinstance(entries, list) else ()
            workers[name] = {str(dig(entry, "name")): _picked(entry, OF_ENTRIES) for entry in listed}
    return settings


def _picked(value: Any, fields: tuple[str, ...]) -> Json:
    """Only these fields. Their parents are always there, so that a patch never removes a parent's other fields."""
    picked: Json = {}
    for field in fields:
        *parents, name = field.split(".")
        place = picked
        for parent in parents:
            place = place.setdefault(parent, {})
        if (found := dig(value, *parents, name)) is not None:
            place[name] = found
    return picked


def _digest(settings: Json, undo: Json) -> str:
    """Of the settings, without a topology's workers that the change did not touch."""
    if "topology" in settings:
        workers = {
            name: {entry: each for entry, each in entries.items() if dig(undo, "topology", "workers", name, entry)}
            for name, entries in settings["topology"]["workers"].items()
        }
        settings = {"topology": settings["topology"] | {"workers": workers}}
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:16]
