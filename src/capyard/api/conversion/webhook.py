"""Answers the API server's ConversionReviews. One comes with nearly every write, so nothing here does I/O."""

from functools import partial
from typing import Any, TypedDict

import msgspec

from capyard.api.contract import provider_kind
from capyard.api.conversion import remarks, served
from capyard.api.conversion.offline import to_current
from capyard.api.conversion.rules import ProviderVersions
from capyard.api.conversion.v1beta1 import TABLES
from capyard.kube import deep_json
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Json, Model
from capyard.kube.store import Store


class _Metadata(TypedDict, total=False):
    """The API server keeps its own copy of the rest, which is half of an object's bytes."""

    name: str
    namespace: str
    uid: str
    labels: dict[str, str] | None
    annotations: dict[str, str] | None


class _Object(TypedDict, total=False):
    apiVersion: str
    kind: str
    metadata: _Metadata | None
    spec: Any
    status: Any


class _Request(Model):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[_Object]


class _Review(Model):
    request: _Request


class _Unconvertible(Exception):
    pass


_decode = partial(deep_json.decode, model=_Review)


def provider_versions(crds: Store[CustomResourceDefinition]) -> ProviderVersions:
    """Looks up providers' API versions in a cache of the CRDs."""
    return partial(_version_of, crds)


def review(body: bytes, versions: ProviderVersions) -> bytes:
    """Answers one review. Raises msgspec.DecodeError if the body is not one.

    A stored object always converts, but a bad write may not.
    """
    request = _decode(body).request
    try:
        converted = [_convert(dict(obj), request.desired, versions) for obj in request.objects]
        response = {"result": {"status": "Success"}, "convertedObjects": converted}
    except _Unconvertible as error:
        response = {"result": {"status": "Failure", "message": str(error)}}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}
    return msgspec.json.encode(head | {"response": {"uid": request.uid, **response}})


def _convert(obj: Json, desired: str, versions: ProviderVersions) -> Json:
    given, wanted = (api_version.rpartition("/")[2] for api_version in (obj.get("apiVersion", ""), desired))
    if given == wanted:
        return obj
    old = served.old_version(obj.get("kind", ""))
    if obj.get("kind") not in TABLES or wanted not in (old, served.CURRENT):
        raise _Unconvertible(f"capyard does not serve {obj.get('kind')} at {desired}")
    if given == old:
        if faults := [str(fault) for fault in remarks.faults(obj, TABLES[obj["kind"]])]:
            raise _Unconvertible("; ".join(faults))
        obj = served.up(obj)
    elif given != served.CURRENT:  # Stored by an old release of upstream's.
        obj = to_current(obj).obj
    return served.down(obj, versions) if wanted == old else obj


def _defines(crd: CustomResourceDefinition) -> tuple[GroupKind]:
    return (crd.defines,)


def _version_of(crds: Store[CustomResourceDefinition], kind: GroupKind) -> str | None:
    """A CRD without contract labels is of no use to the controllers, but still says which versions exist."""
    for crd in crds.lookup(_defines, kind):
        if found := provider_kind(crd):
            return found.kind.version
        return next((version.name for version in crd.spec.versions if version.storage), None)
    return None
