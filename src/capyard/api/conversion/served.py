"""Converts between v1beta1 and v1beta2 for the API server. `up` and `down` modify the object that they are given."""

from typing import Any

from capyard.api.conversion import saved_data
from capyard.api.conversion.rules import Context, ProviderVersions, put
from capyard.api.conversion.schemas import current_schema
from capyard.api.conversion.v1beta1 import TABLES
from capyard.kube.objects import Json, dig, group_of, to_json

OLD, CURRENT = "v1beta1", "v1beta2"

_NO_CONTEXT = Context("", lambda kind: None)


def old_version(kind: str) -> str:
    """The older version that a kind is served at. ExtensionConfig never had a v1beta1: its v1alpha1 stands for it."""
    return "v1alpha1" if kind == "ExtensionConfig" else OLD


def down(obj: Json, provider_versions: ProviderVersions) -> Json:
    """From v1beta2 to v1beta1."""
    kind, metadata = obj["kind"], obj.pop("metadata", None) or {}
    if saved_data.is_needed(obj):
        put(
            metadata, ("annotations", saved_data.ANNOTATION), saved_data.text_of(obj, metadata.get("annotations") or {})
        )
    TABLES[kind].down(obj, Context(metadata.get("namespace", ""), provider_versions))
    obj["apiVersion"], obj["metadata"] = f"{group_of(obj['apiVersion'])}/{old_version(kind)}", metadata
    return obj


def up(obj: Json) -> Json:
    """From v1beta1 to v1beta2, with the fields that v1beta1 cannot show restored from the annotation."""
    kind, api_version = obj["kind"], f"{group_of(obj['apiVersion'])}/{CURRENT}"
    saved = saved_data.take(obj)
    parts = [part for part in ("spec", "status") if part in obj]
    head = {"apiVersion": api_version, "kind": kind, "metadata": obj.get("metadata") or {}}
    body = _converted_up(kind, {part: obj[part] for part in parts})
    if saved and (saved.get("apiVersion"), saved.get("kind")) == (api_version, kind):
        saved = {part: saved[part] for part in parts if part in saved}
        body = saved_data.restore(body, _after_round_trip(kind, saved), saved)
        if kind == "Machine" and "status" in body:
            # v1beta1 has no Updating, so its clients cannot write the phase.
            put(body, ("status", "phase"), dig(saved, "status", "phase"))
    return head | body


def same_spec(one: Json, other: Json) -> bool:
    """Whether two v1beta1 objects ask for the same, however each spells it. Neither is changed."""
    first, second = (_converted_up(obj["kind"], {"spec": to_json(obj.get("spec"))}) for obj in (one, other))
    return first == second


def _converted_up(kind: str, body: Json) -> Json:
    TABLES[kind].up(body)
    converted: Json = _pruned(body, current_schema(kind))
    return converted


def _after_round_trip(kind: str, saved: Json) -> Json:
    """What is left of a v1beta2 object after a round trip with no annotation."""
    body = to_json(saved)
    TABLES[kind].down(body, _NO_CONTEXT)
    return _converted_up(kind, body)


def _pruned(value: Any, schema: Json) -> Any:
    """Drops the fields that v1beta2 lacks, and the empty values that it leaves out or refuses."""
    if type(value) is list and "items" in schema:
        return [_pruned(item, schema["items"]) for item in value]
    if type(value) is not dict or "properties" not in schema:
        return value
    pruned, fields = {}, schema["properties"]
    for name, given in value.items():
        if name in fields:
            kept = given if type(given) is str else _pruned(given, fields[name])  # Most are text, and calls cost.
            if kept or _keeps_empty_value(kept, fields[name], required=name in schema.get("required", ())):
                pruned[name] = kept
    return pruned


def _keeps_empty_value(empty: Any, schema: Json, *, required: bool) -> bool:
    """Whether v1beta2 stores this field's `false`, `0`, `""`, `[]` or `{}`, as opposed to leaving it out."""
    if empty is None:
        return False
    if "type" not in schema or isinstance(empty, bool):
        return True
    if isinstance(empty, int | float):
        return bool(schema.get("minimum", 0) <= 0)
    if "properties" in schema:
        return not {"minProperties", "required"} & schema.keys()
    # A least length of 0 is stated only where empty differs from absent, as in `taints: []`.
    return schema.get("minLength", schema.get("minItems", 0 if required else 1)) == 0
