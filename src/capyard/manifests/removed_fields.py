"""The fields that a sync removes, because the previous manifest had them and the new one does not."""

from typing import Any

from capyard.kube.objects import Json, dig
from capyard.manifests.reading import LAST_APPLIED

_SHARED_LISTS = ("finalizers", "ownerReferences")


def without(obj: Json, previous: Json | None, manifest: Json) -> Json:
    """The object without those fields.

    A server-side apply keeps one that somebody else has changed since, as the autoscaler does with `replicas`. A
    client-side apply, which is Argo CD's default, does not.
    """
    if previous is None:
        return obj
    is_client_side = dig(obj, "metadata", "annotations", LAST_APPLIED) is not None

    def kept(present: Json, before: Json, after: Any) -> Json:
        result = dict(present)
        for name in (before.keys() & present.keys()) - set(_SHARED_LISTS):
            value, is_stated = present[name], isinstance(after, dict) and name in after
            if isinstance(value, dict) and isinstance(before[name], dict):
                result[name] = kept(value, before[name], after[name] if is_stated else None)
                is_removed = not result[name]
            else:
                is_removed = is_client_side or isinstance(value, list) or value == before[name]
            if is_removed and not is_stated:
                del result[name]
        return result

    return kept(obj, previous, manifest)
