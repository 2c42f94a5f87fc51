"""Seeded objects made from a CRD's schema. They have its types and limits, and often its empty and zero values."""

import random

from capyard.api.conversion.schemas import current_schema, old_schema
from capyard.api.conversion.served import old_version
from tests.support.admissible import KINDS

NAMESPACE = "here"
NOTHING = (None, "", 0, "0s", {}, [])
_SAMPLES = {
    "apiVersion": ["bootstrap.cluster.x-k8s.io/v1beta2"],
    "apiGroup": ["bootstrap.cluster.x-k8s.io"],
    "kind": ["KubeadmConfig", "KubeadmConfigTemplate"],
    "token": ["abcdef.0123456789abcdef"],
    "version": ["v1.33.1", "v1.34.0-rc.1", "v1.35.2"],
    "namespace": [NAMESPACE],
    "unhealthyRange": ["[1-3]"],
    "unhealthyInRange": ["[1-3]"],
    "divisor": ["1"],
}
_FORMATS = {"date-time": ["2026-03-10T10:00:00Z", "2026-07-01T23:59:59Z"], "byte": ["AAEC"]}
_DURATIONS = ["0s", "45s", "10m0s", "1h0m5s"]
_NESTED_SCHEMA = {"type": "string"}


def objects(kind, version, count, seed=0):
    schema = {"v1beta1": old_schema, "v1beta2": current_schema}[version](kind)
    return objects_of(schema, api_version(kind, version), kind, count, seed)


def api_version(kind, version):
    return f"{KINDS[kind].group}/{old_version(kind) if version == 'v1beta1' else version}"


def objects_of(schema, api_version, kind, count, seed=0):
    """The first has every field."""
    for index in range(count):
        rng = random.Random(f"{seed} {kind} {api_version} {index}")
        density = rng.choice([0.25, 0.5, 0.8]) if index else 1
        parts = {"spec": schema["properties"]["spec"]}
        if "status" in schema["properties"] and rng.random() < density + 0.3:
            parts["status"] = schema["properties"]["status"]
        body = {name: _value(part, name, rng, density) for name, part in parts.items()}
        yield {"apiVersion": api_version, "kind": kind, "metadata": {"name": "o", "namespace": NAMESPACE}, **body}


def leaves(value, path=()):
    """Each scalar, and each empty list or mapping, by its path."""
    if isinstance(value, dict | list) and value:
        steps = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for step, part in steps for at, leaf in leaves(part, (*path, step)).items()}
    return {path: value}


def differences(one, other):
    """Both sides of each leaf that differs, by its path. None is absent."""
    first, second = leaves(one), leaves(other)
    return {path: (first.get(path), second.get(path)) for path in first | second if first.get(path) != second.get(path)}


def changes(before, after):
    """Differences in meaning: to Kubernetes' Go types, an empty value and an absent one are mostly the same."""
    found = differences(before, after)
    return {path: pair for path, pair in found.items() if any(side not in NOTHING for side in pair)}


def _value(schema, name, rng, density):
    def size(unit):
        least = schema.get(f"min{unit}", 0)
        return min(max(least, rng.randrange(3) if density < 1 else 2), schema.get(f"max{unit}", 9))

    if "enum" in schema:
        return rng.choice(schema["enum"])
    match schema.get("type"):
        case "object" if "properties" in schema:
            return {each: _value(field, each, rng, density) for each, field in _some_fields(schema, rng, density)}
        case "object":
            values = schema.get("additionalProperties", {"type": "string"})
            return {_word(rng): _value(values, "", rng, density) for _ in range(size("Properties"))}
        case "array":
            items = [_value(schema["items"], name, rng, density) for _ in range(size("Items"))]
            keys = schema.get("x-kubernetes-list-map-keys")
            return list({item[keys[0]]: item for item in items}.values()) if keys else items
        case "boolean":
            return rng.random() < 0.5 or density == 1
        case "integer":
            least = schema.get("minimum", 0)
            return least if rng.random() < 0.3 and density < 1 else least + rng.randint(7, 60)
        case "string":
            is_duration = name.endswith(("imeout", "Period")) or name in ("ttl", "timeoutForControlPlane")
            samples = _DURATIONS if is_duration else _FORMATS.get(schema.get("format")) or _SAMPLES.get(name)
            if samples:
                return rng.choice(samples)
            return _word(rng) if size("Length") or "pattern" in schema or name == "name" else ""
    if schema.get("x-kubernetes-int-or-string"):
        return rng.choice(_SAMPLES.get(name, [0, 2, "30%"]))
    if name in ("not", "items", "additionalProperties"):
        return dict(_NESTED_SCHEMA)
    return [dict(_NESTED_SCHEMA)] if name.endswith("Of") else {"any": dict(_NESTED_SCHEMA)}


def _some_fields(schema, rng, density):
    """v1beta1's schemas allow a reference that names nothing, which admission then refuses."""
    fields = schema["properties"]
    needed = ("apiVersion", "kind", "name") if {"fieldPath", "uid"} <= fields.keys() else schema.get("required", ())
    chosen = [each for each in fields if each in needed or rng.random() < density]
    if not chosen and schema.get("minProperties"):
        chosen = [rng.choice(list(fields))]
    return [(each, fields[each]) for each in chosen]


def _word(rng):
    return "".join(rng.choices("abcdefghijklmnop", k=6))
