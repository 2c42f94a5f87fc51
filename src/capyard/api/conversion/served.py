"""Between v1beta1 and v1beta2, as the API server needs it. `up` and `down` use up the object that they are given."""

from typing import Any

from capyard.api.conversion import memory
from capyard.api.conversion.rules import Context, ProviderVersions, put
from capyard.api.conversion.schemas import current_schema
from capyard.api.conversion.v1beta1 import TABLES
from capyard.kube.objects import Json, dig, group_of, to_json

OLD, CURRENT = "v1beta1", "v1beta2"

_NO_CONTEXT = Context("", lambda kind: None)


def down(obj: Json, provider_versions: ProviderVersions) -> Json:
    kind, metadata = obj["kind"], obj.pop("metadata", None) or {}
    if memory.is_needed(obj):
        put(metadata, ("annotations", memory.ANNOTATION), memory.text_of(obj, metadata.get("annotations") or {}))
    TABLES[kind].down(obj, Context(metadata.get("namespace", ""), provider_versions))
    obj["apiVersion"], obj["metadata"] = f"{group_of(obj['apiVersion'])}/{OLD}", metadata
    return obj


def up(obj: Json) -> Json:
    kind, api_version = obj["kind"], f"{group_of(obj['apiVersion'])}/{CURRENT}"
    saved = memory.take(obj)
    parts = [part for part in ("spec", "status") if part in obj]
    head = {"apiVersion": api_version, "kind": kind, "metadata": obj.get("metadata") or {}}
    body = _lifted(kind, {part: obj[part] for part in parts})
    if saved and (saved.get("apiVersion"), saved.get("kind")) == (api_version, kind):
        saved = {part: saved[part] for part in parts if part in saved}
        body = memory.restore(body, _shown(kind, saved), saved)
        if kind == "Machine" and "status" in body:
            # v1beta1 has no Updating, so its clients cannot write the phase.
            put(body, ("status", "phase"), dig(saved, "status", "phase"))
    return head | body


def same_spec(one: Json, other: Json) -> bool:
    """Whether two v1beta1 objects ask for the same, however each spells it. Neither is changed."""
    first, second = (_lifted(obj["kind"], {"spec": to_json(obj.get("spec"))}) for obj in (one, other))
    return first == second


def _lifted(kind: str, body: Json) -> Json:
    TABLES[kind].up(body)
    lifted: Json = _fitted(body, current_schema(kind))
    return lifted


def _shown(kind: str, saved: Json) -> Json:
    """What is left of a v1beta2 object after a round trip with no annotation."""
    body = to_json(saved)
    TABLES[kind].down(body, _NO_CONTEXT)
    return _lifted(kind, body)


def _fitted(value: Any, schema: Json) -> Any:
    """Without the fields that v1beta2 lacks, and the empty values that it leaves out or refuses."""
    if type(value) is list and "items" in schema:
        return [_fitted(item, schema["items"]) for item in value]
    if type(value) is not dict or "properties" not in schema:
        return value
    fitted, fields = {}, schema["properties"]
    for name, given in value.items():
        if name in fields:
            kept = given if type(given) is str else _fitted(given, fields[name])  # Most are text, and calls cost.
            if kept or _means_something(kept, fields[name], required=name in schema.get("required", ())):
                fitted[name] = kept
    return fitted


def _means_something(empty: Any, schema: Json, *, required: bool) -> bool:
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
