"""Applies the patches of a class in their order. Each sees the result of the one before."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from capyard.api.clusterclass import ClassPatch, ClusterClass
from capyard.topology.patches import external, inline
from capyard.topology.patches.request import Extensions, Patched, PatchRequest
from capyard.topology.sandbox import Rejected, Sandbox


async def apply_patches(
    cluster_class: ClusterClass, request: PatchRequest, sandbox: Sandbox, extensions: Extensions | None = None
) -> Patched:
    """Raises Rejected, or whatever `extensions` raises. The request is not modified."""
    account, patches = str(cluster_class.key), cluster_class.spec.patches
    patched = Patched({item.uid: item.object for item in request.items})

    def seen_by(patch: ClassPatch) -> PatchRequest:
        return request.with_objects(patched.objects).with_only(cluster_class.variables_for(patch))

    for stage in _stages(patches):
        first = stage[0]
        if first.external is None:
            result = await sandbox.run(account, inline.apply, stage, seen_by(first))
        elif first.external.generate_patches_extension:
            changes = await _required(extensions, first).generate(first, seen := seen_by(first))
            result = await sandbox.run(account, external.apply, first.name, changes, seen)
        else:
            continue
        patched = Patched(result.objects, patched.writes + result.writes)
    for patch in patches:
        if patch.external and patch.external.validate_topology_extension:
            await _required(extensions, patch).validate(patch, seen_by(patch))
    return patched


def _stages(patches: Sequence[ClassPatch]) -> Iterator[tuple[ClassPatch, ...]]:
    """Each external patch alone, and the inline ones between them together, to save calls of the sandbox."""
    for _, stage in groupby(patches, lambda patch: patch.external and patch.name):
        yield tuple(stage)


def _required(extensions: Extensions | None, patch: ClassPatch) -> Extensions:
    if extensions is None:
        raise Rejected(f'patch "{patch.name}" is external, and its runtime extension cannot be called from here')
    return extensions
