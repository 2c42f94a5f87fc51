"""Keeps what capyard has written on an object when a user replaces it with a manifest that leaves that out.

`kubectl replace`, and Argo CD with `Replace=true`, overwrite the complete object. That would drop the IDs that tie a
provider's object to its hosts, and the annotations that say which plane owns a Cluster. Such a request is the only
update whose object has no UID, so a patch or an edit can still remove any of this on purpose.
"""

from collections.abc import Iterable, Iterator

import msgspec

from capyard.api import keys
from capyard.api.admission.defaults import with_settings
from capyard.kube.admission import Request, Verdict
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import Json, Resource, dig
from capyard.ownership.links import CLUSTER

CONDITION = "!has(object.metadata.uid)"
"""In CEL, the updates that replace an object with a manifest."""

_CLUSTER_ANNOTATION_PREFIXES = (keys.STAMP, keys.CUSTODY, keys.MANAGER, keys.DRILL, keys.RELEASED)
_TOPOLOGY_PATHS = (
    *(("spec", name) for name in ("infrastructureRef", "controlPlaneRef", "controlPlaneEndpoint")),
    *(("metadata", "labels", name) for name in (keys.CLUSTER_NAME, keys.TOPOLOGY_OWNED)),
    *(("metadata", "annotations", name) for name in (keys.CREATING, keys.UPGRADE_STEP)),
)
_PROVIDER_PATHS = (
    *(("spec", name) for name in ("id", "controlPlaneEndpoint", "providerID", "providerIDList")),
    ("metadata", "ownerReferences"),
    *(("metadata", "labels", name) for name in (keys.CLUSTER_NAME, keys.POOL_NAME)),
    *(
        ("metadata", "annotations", name)
        for name in (
            keys.FOUNDER,
            keys.CREATING,
            keys.SERVER_CLAIM,
            keys.SERVER_CLEAN_UP,
            keys.SERVER_QUARANTINE,
            keys.MEMBER_VERSION,
            keys.MEMBER_FAILURE_DOMAIN,
        )
    ),
)


def review(definitions: Iterable[CustomResourceDefinition], request: Request) -> Verdict:
    """Admits every request. The objects of other people's providers pass unchanged."""
    new, old = request.object, request.old_object
    if new is None or old is None or dig(new, "metadata", "uid"):
        return Verdict()
    stored = msgspec.convert(old, Resource)
    paths: list[tuple[str, ...]]
    if stored.group_kind == CLUSTER:
        names = (name for name in stored.annotations if name.startswith(_CLUSTER_ANNOTATION_PREFIXES))
        paths = [("metadata", "annotations", name) for name in names]
        paths += _TOPOLOGY_PATHS if dig(old, "spec", "topology") and dig(new, "spec", "topology") else ()
    elif any(crd.defines == stored.group_kind and keys.PROVIDER_API in crd.labels for crd in definitions):
        paths = list(_PROVIDER_PATHS)
    else:
        return Verdict()
    return Verdict(patches=with_settings(new, _dropped(stored, old, new, paths)).patches)


def _dropped(
    stored: Resource, old: Json, new: Json, paths: Iterable[tuple[str, ...]]
) -> Iterator[tuple[tuple[str, ...], object]]:
    """Yields each path that the new object lacks, with its old value, and then the finalizers if ours is missing."""
    for path in paths:
        if (value := dig(old, *path)) is not None and dig(new, *path) in (None, {}, []):
            yield path, value
    finalizer, given = f"{stored.kind.lower()}.{stored.group_kind.group}", dig(new, "metadata", "finalizers") or []
    if finalizer in stored.metadata.finalizers and finalizer not in given:
        yield ("metadata", "finalizers"), [*given, finalizer]
