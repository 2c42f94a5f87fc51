"""The first webhook for v1beta1 writes. It warns of fields that will be lost, and ignores changes of notation.

The API server compares a write with the stored object as v1beta1 shows it. A manifest's `10m` is not the `10m0s` that
it shows, nor is a reference the same without its namespace. Left at that, every apply would raise the generation, and
every dry run would report a change.
"""

from collections.abc import Iterator

from capyard.api.conversion import remarks, saved_data, served
from capyard.api.conversion.schemas import old_schema
from capyard.api.conversion.v1beta1 import TABLES
from capyard.api.kinds import MODELS
from capyard.kube.admission import FieldError, Request, Verdict, invalid_object
from capyard.kube.objects import GroupKind, Json, dig, group_of, spelled

PATH = "/mutate-v1beta1"


def registration(client_config: Json) -> Json:
    """The webhook's entry in its configuration. Writes at v1beta2 do not match it, and so cost nothing."""
    plurals: dict[tuple[str, str], list[str]] = {}
    for model in MODELS:
        plurals.setdefault((model.KIND.group, served.old_version(model.KIND.kind)), []).append(model.KIND.plural)
    return {
        "name": "v1beta1.conversion.capyard.dev",
        "clientConfig": client_config,
        "rules": [
            {"apiGroups": [group], "apiVersions": [version], "operations": ["CREATE", "UPDATE"], "resources": names}
            for (group, version), names in plurals.items()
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
    if old and served.same_spec(obj, old):
        return Verdict(patches=[*_with_saved_data(obj, old), *_keep_stored_spec(obj, old)])
    warnings = [str(loss) for loss in remarks.losses(obj, table, request.namespace)]
    return Verdict(patches=[*_with_saved_data(obj, old), *_without_nulls(obj)], warnings=warnings)


def _with_saved_data(obj: Json, old: Json | None) -> Iterator[Json]:
    """A client that sends no annotation, or an old export's, does not mean to change the fields that it cannot see."""
    annotations = dig(obj, "metadata", "annotations") or {}
    saved = dig(old, "metadata", "annotations", saved_data.ANNOTATION)
    if saved and saved != annotations.get(saved_data.ANNOTATION):
        yield {"op": "add", "path": "/metadata/annotations", "value": annotations | {saved_data.ANNOTATION: saved}}


def _without_nulls(obj: Json) -> Iterator[Json]:
    """A server-side apply that removes a part's last field leaves a null there, which the schema would refuse."""
    for path in remarks.null_parts(obj.get("spec", {}), old_schema(obj["kind"])["properties"]["spec"]):
        yield {"op": "remove", "path": "/".join(("/spec", *map(str, path)))}


def _keep_stored_spec(obj: Json, old: Json) -> Iterator[Json]:
    """Puts the stored spec and its field managers back.

    The server has already made the writer the manager of the fields that it wrote differently, and would store that.
    """
    if obj.get("spec") != old["spec"]:
        yield {"op": "add", "path": "/spec", "value": old["spec"]}
        if _comparable_metadata(obj) == _comparable_metadata(old) and (
            managers := old["metadata"].get("managedFields")
        ):
            yield {"op": "add", "path": "/metadata/managedFields", "value": managers}


def _comparable_metadata(obj: Json) -> Json:
    """The metadata, with only the managers that apply: they take a field over even when they do not change it."""
    metadata: Json = obj["metadata"]
    annotations = (metadata.get("annotations") or {}) | {saved_data.ANNOTATION: ""}
    appliers = {
        (each["manager"], each.get("subresource")): (each["apiVersion"], each["fieldsV1"])
        for each in metadata.get("managedFields") or ()
        if each["operation"] == "Apply"
    }
    return metadata | {"annotations": annotations, "managedFields": appliers}
