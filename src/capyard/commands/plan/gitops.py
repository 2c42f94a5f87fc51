"""What Flux and Argo CD leave alone, by the marks that their users put on an object."""

from collections.abc import Iterator, Mapping

from capyard.kube.objects import Json, dig

_FLUX, _ARGO = "kustomize.toolkit.fluxcd.io", "argocd.argoproj.io"
_NOT_PRUNED = {f"{_FLUX}/prune": "disabled", f"{_FLUX}/reconcile": "disabled"}
_NOT_APPLIED = {f"{_FLUX}/reconcile": "disabled", f"{_FLUX}/ssa": "Ignore"}
_ONLY_CREATED = {f"{_FLUX}/ssa": "IfNotPresent"}


def why_not_pruned(live: Json) -> str | None:
    """The mark that keeps an object from being pruned. Both tools read it from the server, not from Git.

    One tool's mark is no use on an object that only the other manages. Argo CD's `Prune=confirm` only delays the
    deletion, and its `Delete=false` is for the deletion of an Application.
    """
    by_flux, by_argo = _is_managed_by_flux(live), _is_managed_by_argo(live)
    if (by_flux or not by_argo) and (mark := next(_flux_marks(live, _NOT_PRUNED), None)):
        return mark
    options = str(dig(live, "metadata", "annotations", f"{_ARGO}/sync-options") or "").split(",")
    if (by_argo or not by_flux) and "Prune=false" in map(str.strip, options):
        return f"{_ARGO}/sync-options: Prune=false"
    return None


def why_not_applied(manifest: Json, live: Json | None) -> str | None:
    """The mark for which Flux would not write this manifest."""
    if live and _is_managed_by_argo(live) and not _is_managed_by_flux(live):
        return None
    marks = [*_flux_marks(manifest, _NOT_APPLIED)]
    if live:
        marks += [*_flux_marks(manifest, _ONLY_CREATED), *_flux_marks(live, _NOT_APPLIED)]
    return next(iter(marks), None)


def tool_of(live: Json) -> str | None:
    """The tool that syncs the object, if any."""
    return "Flux" if _is_managed_by_flux(live) else "Argo CD" if _is_managed_by_argo(live) else None


def is_encrypted(manifest: Json) -> bool:
    """Whether SOPS has encrypted it. Only the tool that syncs has the key."""
    return dig(manifest, "sops", "mac") is not None


def _flux_marks(obj: Json, marks: Mapping[str, str]) -> Iterator[str]:
    for key, value in marks.items():
        if any(str(dig(obj, "metadata", place, key)).lower() == value.lower() for place in ("labels", "annotations")):
            yield f"{key}: {value}"


def _is_managed_by_flux(live: Json) -> bool:
    return dig(live, "metadata", "labels", f"{_FLUX}/name") is not None


def _is_managed_by_argo(live: Json) -> bool:
    managers = (entry.get("manager", "") for entry in dig(live, "metadata", "managedFields") or ())
    is_tracked = dig(live, "metadata", "annotations", f"{_ARGO}/tracking-id") is not None
    return is_tracked or any(manager.startswith("argocd-") for manager in managers)
