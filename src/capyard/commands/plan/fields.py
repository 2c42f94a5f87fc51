"""Changed fields with their old and new values, with sensitive values hidden."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from capyard.api import last_change, upgrade
from capyard.commands.plan.model import Reason
from capyard.engine.causes import Difference
from capyard.kube.objects import FieldPath, Json, dig, spelled

# Not `dataSecretName` or `secretRef`, which only point at one.
_SENSITIVE = re.compile(
    r"(token|passwd|password|passphrase|secret|credentials?|content|userdata|(private|api|access)-?key)$", re.I
)
_BOOKKEEPING = (
    last_change.ANNOTATION,
    upgrade.ANNOTATION,
    "cluster.x-k8s.io/conversion-data",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_LONGEST_SHOWN, _DEEPEST_SHOWN = 200, 32


def reason(field: str, old: Any, new: Any) -> Reason:
    old, new = (_shown(field.rstrip("]"), each) for each in (old, new))
    return Reason(field=field, old=old, new=new, message=f"{field}: {_text(old)} -> {_text(new)}")


def changed(old: Json, new: Json) -> list[Reason]:
    """The fields that differ between two versions of an object. Of a kind with no spec, only labels show values."""
    found = []
    for path, before, after in differences((), _intent(old), _intent(new)):
        field = spelled(path)
        is_open = path[:2] == ("metadata", "labels") or (path[0] in ("metadata", "spec") and "spec" in new)
        found.append(reason(field, before, after) if is_open else Reason(field=field, message=f"{field} changes"))
    return found


def _intent(obj: Json) -> Json:
    annotations = dig(obj, "metadata", "annotations") or {}
    metadata = {
        "labels": dig(obj, "metadata", "labels") or {},
        "annotations": {key: value for key, value in annotations.items() if key not in _BOOKKEEPING},
    }
    return obj | {"metadata": metadata, "status": None, "apiVersion": None}


def differences(path: FieldPath, old: Any, new: Any) -> Iterator[tuple[FieldPath, Any, Any]]:
    """Each field with its two values. A list is one value, but for those of classes and topologies."""
    if old == new:
        return
    if (entries := _entries(path, old, new)) and entries[0] != entries[1]:
        old, new = entries
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        for name in sorted({*(old or ()), *(new or ())}):
            yield from differences((*path, name), (old or {}).get(name), (new or {}).get(name))
    else:
        yield path, old, new


def _entries(path: FieldPath, *lists: Any) -> list[dict[Any, Any]] | None:
    """Lists of workers, worker classes or patches, as mappings by name or position. None for any other value."""
    if not all(isinstance(each, list | None) for each in lists):
        return None
    if path[:2] == ("spec", "patches") and path[-1] in ("definitions", "jsonPatches"):
        return [dict(enumerate(each or ())) for each in lists]
    if path == ("spec", "patches") or path[:-1] in (("spec", "topology", "workers"), ("spec", "workers")):
        return [{str(dig(x, "name") or dig(x, "class")): x for x in each or ()} for each in lists]
    return None


def _shown(name: str, value: Any, depth: int = 0) -> Any:
    if depth > _DEEPEST_SHOWN or isinstance(value, msgspec.Raw):  # `deep_json` leaves the deepest parts undecoded.
        return "(too deep or too large to show)"
    if isinstance(value, list):
        return [_shown(name, each, depth + 1) for each in value]
    if isinstance(value, dict):
        # An argument or a variable is as sensitive as its name says.
        stated = str(value.get("name"))
        return {key: _shown(stated if key == "value" else key, each, depth + 1) for key, each in value.items()}
    return f"({len(value)} characters hidden)" if isinstance(value, str) and _SENSITIVE.search(name) else value


def _text(value: Any) -> str:
    if value is None:
        return "(none)"
    text = value if isinstance(value, str) and value and value.isprintable() else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def of_cause(cause: Difference) -> Reason:
    """The reason for which a controller replaces or updates a Machine."""
    old, new = (None if value == "" else value for value in (cause.old, cause.new))
    if old is None and new is None:
        return Reason(field=cause.field, message=str(cause))
    return reason(cause.field, old, new)
