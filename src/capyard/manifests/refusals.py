"""Turns a server's refusal of a manifest into problems that name a line and a field."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from capyard.kube.admission import FieldError
from capyard.kube.api import ApiError, NotFound
from capyard.kube.objects import FieldPath, Json, dig
from capyard.manifests.reading import Manifest, Problem

UNKNOWN_FIELD = "unknown field"
_UNTYPED = re.compile(r"failed to create typed patch object \(.*?\): (?:errors:\n)?(.*)", re.DOTALL)
_UNCONVERTED = re.compile(r"failed to convert new object .*, Kind=\w+: (?:error decoding from json: )?(.*)")
_DENIED = re.compile(r'^admission webhook "[^"]*" denied the request: ')
_STEP = re.compile(r'\[((?:"(?:\\.|[^"\\])*"|[^\]"])*)\]|([^.\[]+)')
_TYPE_NAMES = {
    "string": "text; put the value in quotes",
    "numeric": "a number, without quotes",
    "boolean": "true or false, without quotes",
    "list": "a list",
    "map": "a mapping; check the indentation",
}


def blames_input(error: ApiError) -> bool:
    """Whether the manifest is at fault. It is not if it could pass with other rights, or on a healthy server."""
    if error.code == 403:
        return not re.search(r'User ".*" cannot ', str(error))
    # The server calls some faults of an apply's body its own, with a 500.
    malformed = _UNTYPED.match(str(error)) or _UNCONVERTED.match(str(error))
    return error.code in (400, 404, 422) or bool(malformed) or _too_large(error)


def is_about_values(error: ApiError) -> bool:
    """Whether the manifest was well formed, and a validation rule or a webhook refused the object that resulted."""
    return error.code == 422 or bool(_DENIED.match(str(error)))


def problems(manifest: Manifest, error: ApiError) -> list[Problem]:
    """One problem for each field that the server's error names."""
    return [manifest.problem(path, text) for path, text in _causes(manifest, error)]


def of_fields(manifest: Manifest, errors: Iterable[FieldError]) -> list[Problem]:
    """The same for errors that admission's rules have found without a server."""
    return [manifest.problem(_locate(manifest.body, error.field), error.message) for error in errors]


def unknown_fields(manifest: Manifest, definition: Json) -> list[Problem]:
    """Every field that a CRD's schema lacks. The server names only the first of each mapping, and suggests nothing."""
    version = manifest.api_version.rpartition("/")[2]
    versions = (each for each in dig(definition, "spec", "versions") if each.get("name") == version)
    schema = dig(next(versions, None), "schema", "openAPIV3Schema")
    found = _unknown(manifest.body, {**schema, "x-kubernetes-embedded-resource": True}, ()) if schema else ()
    return [manifest.problem(path, text) for path, text in found]


def _unknown(value: Any, schema: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if not isinstance(schema, dict):
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown(item, schema.get("items"), (*path, index))
    elif isinstance(value, dict) and schema.get("type") == "object":
        known = schema.get("properties", {})
        for name, item in value.items():
            if schema.get("x-kubernetes-embedded-resource") and name in ("apiVersion", "kind", "metadata"):
                continue
            if inner := known.get(name, schema.get("additionalProperties")):
                yield from _unknown(item, inner, (*path, name))
            elif not schema.get("x-kubernetes-preserve-unknown-fields"):
                close = get_close_matches(name, known, n=1, cutoff=0.7)
                advice = f"did you mean {close[0]}?" if close else f"known here: {_abridged(sorted(known))}"
                yield (*path, name), f"{UNKNOWN_FIELD}; {advice}"


def _abridged(names: list[str], limit: int = 12) -> str:
    return ", ".join(names[:limit] + ["..."] * (len(names) > limit)) or "none"


def _too_large(error: ApiError) -> bool:
    return error.code == 413 or bool(re.search("request is too large|message larger than max", str(error)))


def _causes(manifest: Manifest, error: ApiError) -> Iterator[tuple[FieldPath, str]]:
    message = _DENIED.sub("", str(error))
    causes = [cause for cause in error.details.get("causes", ()) if cause.get("field") not in (None, "<nil>")]
    if _too_large(error):
        yield (), "larger than the server stores in one object, which is about 1.5 MiB"
    elif isinstance(error, NotFound) and error.details.get("kind") == "namespaces":
        namespace = manifest.key.namespace
        yield ("metadata", "namespace"), f"there is no namespace {namespace}; create it, or add it to the input"
    elif "illegal base64 data" in message and manifest.kind == "Secret":
        yield ("data",), "values must be base64; plain text belongs in stringData"
    elif unconverted := _UNCONVERTED.match(message):
        yield (), unconverted[1]
    elif untyped := _UNTYPED.match(message):
        for line in untyped[1].splitlines():
            field, _, text = line.strip().partition(": ")
            yield _locate(manifest.body, field), _type_error(text)
    elif unknown := re.findall(r'unknown field "([^"]*)"', message):
        yield from ((_locate(manifest.body, field), UNKNOWN_FIELD) for field in unknown)
    elif causes:
        for cause in causes:
            text = cause.get("message", "").replace(f"{cause['field']} in body ", "")
            yield _locate(manifest.body, cause["field"]), text
    else:
        yield (), message


def _type_error(text: str) -> str:
    """Rewords a type error. The server's own message goes on to print the value, even a Secret's."""
    if text == "field not declared in schema":
        return UNKNOWN_FIELD
    if (expected := re.match(r"expected (\w+)", text)) and expected[1] in _TYPE_NAMES:
        return f"must be {_TYPE_NAMES[expected[1]]}"
    return text.partition(", got ")[0]


def _locate(value: Any, field: str) -> FieldPath:
    """Follows `a.b[0].c`, `a[key]` or `a[name="x"]` through the manifest, whose own keys may hold dots."""
    path: list[str | int] = []
    while field := field.removeprefix("."):
        keys = (
            [key for key in value if key and re.match(rf"{re.escape(key)}($|[.\[])", field)]
            if type(value) is dict
            else []
        )
        step: str | int
        if keys:
            step = max(keys, key=len)
            field = field[len(step) :]
        elif found := _STEP.match(field):
            step, field = found[2] or _item(value, found[1]), field[found.end() :]
        else:
            break
        path.append(step)
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        value = value[step] if in_list else dig(value, str(step))
    return tuple(path)


def _item(value: Any, selector: str) -> str | int:
    """The index that `[0]`, `[x]` or `[name="x"]` selects in a list, or the key that `[key]` selects in a mapping."""
    if not isinstance(value, list):
        return selector
    if selector.isdecimal():
        return int(selector)
    has_names = any(dig(item, "name") for item in value)
    wanted = re.findall(r'(\w+)="?([^",]*)', selector) or [("name" if has_names else "class", selector)]
    matches = (index for index, item in enumerate(value) if all(str(dig(item, k)) == v for k, v in wanted))
    return next(matches, selector)
