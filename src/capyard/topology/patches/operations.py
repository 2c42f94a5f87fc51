"""Applies one operation of a JSON patch. Errors name the path and never a value, which may be secret."""

import jsonpatch

from capyard.kube.objects import Json, to_json
from capyard.topology.sandbox import Rejected


def perform(operation: Json, template: Json) -> None:
    """Changes the template in place. Unlike the API server, `replace` needs its target to exist."""
    try:
        jsonpatch.apply_patch(template, [to_json(operation)], in_place=True)
    except jsonpatch.JsonPatchTestFailed:
        raise Rejected("the template has another value") from None
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, LookupError, TypeError):
        raise Rejected(_cause(operation, template)) from None


def pointer_step(name: str) -> str:
    """A field's name as one more step of a JSON pointer."""
    return "/" + name.replace("~", "~0").replace("/", "~1")


def _cause(operation: Json, template: Json) -> str:
    try:
        steps = jsonpatch.JsonPointer(operation["path"]).parts
    except jsonpatch.JsonPointerException:
        return "the path is not a JSON pointer, in which ~ is written ~0 and / is written ~1"
    value: object = template
    walked = ""
    for number, step in enumerate(steps, 1):
        if not isinstance(value, dict | list):
            return f"{walked} is neither an object nor a list"
        walked += pointer_step(step)
        fields = value if isinstance(value, dict) else {str(index): item for index, item in enumerate(value)}
        if step not in fields:
            if number < len(steps):
                return f"the template has no {walked}; add that first"
            return f"the template has no {walked}" + ("; use add instead" if operation["op"] == "replace" else "")
        value = fields[step]
    return "the operation is malformed"
