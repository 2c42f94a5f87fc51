"""The webhook that v1beta1 writes pass first. It names what will be lost, and keeps a mere respelling from counting.

The API server compares a write with the stored object as v1beta1 shows it. A manifest's `10m` is not the `10m0s` that
it shows, nor is a reference the same without its namespace. Left at that, every apply would raise the generation, and
every dry run would report a change.
"""

from collections.abc import Iterator

from capyard.api.conversion import memory, remarks, served
from capyard.api.conversion.v1beta1 import TABLES
from capyard.api.kinds import MODELS
from capyard.kube.admission import FieldError, Request, Verdict, invalid_object
from capyard.kube.objects import GroupKind, Json, dig, group_of, spelled

PATH = "/mutate-v1beta1"


def registration(client_config: Json) -> Json:
    """Writes at v1beta2 do not match it, and so cost nothing."""
    plurals: dict[str, list[str]] = {}
    for model in MODELS:
        plurals.setdefault(model.KIND.group, []).append(model.KIND.plural)
    return {
        "name": "v1beta1.conversion.capyard.dev",
        "clientConfig": client_config,
        "rules": [
            {"apiGroups": [group], "apiVersions": [served.OLD], "operations": ["CREATE", "UPDATE"], "resources": names}
            for group, names in plurals.items()
        ],
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Fail",
        "matchPolicy": "Exact",
        "sideEffects": "None",
    }


async def admit(request: Request) -> Verdict:
    obj, old = request.object, request.old_object
    assert obj is not None, "this webhook is registered for CREATE and UPDATE only"
    table = TABLES[obj["kind"]]
    if errors := [FieldError(spelled(path), "FieldValueInvalid", text) for path, text in remarks.faults(obj, table)]:
        return Verdict(invalid_object(GroupKind(group_of(obj["apiVersion"]), obj["kind"]), request.name, errors))
    patches = list(_remembering(obj, old))
    if old and served.same_spec(obj, old):
        if obj.get("spec") != old["spec"]:
            patches.append({"op": "add", "path": "/spec", "value": old["spec"]})
        return Verdict(patches=patches)
    return Verdict(patches=patches, warnings=[str(loss) for loss in remarks.losses(obj, table, request.namespace)])


def _remembering(obj: Json, old: Json | None) -> Iterator[Json]:
    """A client that sends no annotation, or an old export's, does not mean to change the fields that it cannot see."""
    annotations = dig(obj, "metadata", "annotations") or {}
    saved = dig(old, "metadata", "annotations", memory.ANNOTATION)
    if saved and saved != annotations.get(memory.ANNOTATION):
        yield {"op": "add", "path": "/metadata/annotations", "value": annotations | {memory.ANNOTATION: saved}}
