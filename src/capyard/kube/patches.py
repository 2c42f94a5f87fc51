"""JSON merge patches (RFC 7386)."""

from typing import Any

from capyard.kube.objects import Json


def merge_patch(target: Any, patch: Any) -> Any:
    """The target after the patch. Neither is modified."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged


def diff(before: Json, after: Json) -> Json:
    """The smallest merge patch that turns one into the other. Empty if they are equal."""
    patch: Json = {name: None for name in before if name not in after}
    for name, value in after.items():
        if name not in before:
            patch[name] = value
        elif (old := before[name]) != value:
            patch[name] = diff(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return patch


def without_empty(value: Json) -> Json:
    """Drops objects that hold nothing, at any depth outside lists: schemas with `minProperties` refuse them."""
    pruned = {name: without_empty(each) if isinstance(each, dict) else each for name, each in value.items()}
    return {name: each for name, each in pruned.items() if each != {}}
