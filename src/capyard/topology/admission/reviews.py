"""Judges one write of a ClusterClass, or of a Cluster with a topology.

A write that leaves the class's spec or the topology alone is never judged, so nothing here can block a pause, a
finalizer or a deletion. Nor is a write refused for a fault that the stored object has already.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress

from msgspec.structs import replace

from capyard.api import contract, stamps, versions
from capyard.api.admission.checks import FieldWarning, Findings
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.topology import Topology
from capyard.kube.admission import FieldError, forbidden, invalid
from capyard.kube.objects import GroupKind
from capyard.messages import first_names
from capyard.topology.admission import classes, fit, upgrades
from capyard.topology.admission.fit import Misfit
from capyard.topology.admission.reading import Reader
from capyard.topology.sandbox import Rejected, Sandbox
from capyard.topology.variables import definitions_of, is_ready, values

Found = list[FieldError | FieldWarning]

_CLASS_REF = "spec.topology.classRef"
_CLUSTERS_PER_CALL = 50


class Reviewer:
    def __init__(self, reader: Reader, sandbox: Sandbox) -> None:
        self._reader, self._sandbox = reader, sandbox

    async def with_defaults(self, cluster: Cluster) -> Topology | None:
        """The topology with its variables' defaults. Until its class is there, that is left to the controller."""
        topology, key = cluster.spec.topology, cluster.class_key
        if topology and key and (cls := await self._reader.cluster_class(key)) and is_ready(cls):
            with suppress(Rejected):  # Validation comes next, and says why.
                if definitions := definitions_of(cls):
                    return await self._sandbox.run(str(key), values.with_defaults, definitions, topology)
        return topology

    async def cluster(self, new: Cluster, old: Cluster | None, *, has_new_class: bool = False) -> Found:
        """`has_new_class` is for a class that changes together with the Cluster."""
        topology, key, before = new.spec.topology, new.class_key, old.spec.topology if old else None
        if topology is None or key is None or new.deleting or (_is_same(topology, before) and not has_new_class):
            return []
        found: Found = []
        if cls := await self._reader.cluster_class(key):
            found += await self._fit(
                cls, topology, before, is_new=has_new_class or (old is not None and old.class_key != key)
            )
        else:
            detail = f"ClusterClass {key} does not exist, so the topology has not been fully validated"
            found.append(FieldWarning(_CLASS_REF, f"{detail}; nothing is made or changed until you create the class"))
        if old is None and not stamps.is_clean(new):
            # It comes from a backup. Had it arrived before its class, nothing would have refused it.
            return [FieldWarning(each.field, each.detail) for each in found]
        if old and before:
            found += await self._rebase(old, cls) if old.class_key != key else ()
            found += await self._version_change(new, old, cls)
        return found

    async def cluster_class(self, new: ClusterClass, old: ClusterClass | None, exempt: Container[str] = ()) -> Found:
        """`exempt` are the keys of Clusters that are being changed together with the class."""
        if old and old.spec == new.spec:
            return []
        found = await self._own_findings(new)
        if old is None:
            return found
        stored = await self._own_findings(old) if found else []
        found = [each for each in found if each not in stored or each.field == "spec"]
        found += classes.incompatibilities(old, new)
        if not any(isinstance(each, FieldError) for each in found):
            clusters = [each for each in await self._reader.clusters_of(new.key) if str(each.key) not in exempt]
            found += await self._broken_clusters(old, new, [each for each in clusters if not each.deleting])
        return found

    async def objection_to_deletion(self, cluster_class: ClusterClass) -> str | None:
        if users := [str(each.key) for each in await self._reader.clusters_of(cluster_class.key)]:
            return f"ClusterClass cannot be deleted because it is used by Cluster(s): {first_names(users, 5)}"
        return None

    async def _own_findings(self, cls: ClusterClass) -> Found:
        try:
            return await self._sandbox.run(str(cls.key), classes.findings, cls)
        except Rejected as error:
            return [forbidden("spec", str(error))]

    async def _fit(self, cls: ClusterClass, topology: Topology, old: Topology | None, *, is_new: bool) -> Found:
        """If the class `is_new` to the Cluster, no fault is one that it has already."""
        account, is_known = str(cls.key), is_ready(cls)
        try:
            found = [each.error for each in await self._sandbox.run(account, fit.misfits, cls, topology, old, is_known)]
            if found and old and not is_new:
                stored = {
                    each.error for each in await self._sandbox.run(account, fit.misfits, cls, old, None, is_known)
                }
                found = [each for each in found if each not in stored]
        except Rejected as error:
            return [forbidden(values.VARIABLES, str(error))]
        unknown = f"ClusterClass {cls.key} has not discovered its variables yet, so they have not been validated"
        return [*found] if is_known else [*found, FieldWarning(values.VARIABLES, unknown)]

    async def _rebase(self, old: Cluster, cls: ClusterClass | None) -> Found:
        if cls is None:
            return [forbidden(_CLASS_REF, "cannot be changed to a ClusterClass that does not exist")]
        previous = await self._reader.cluster_class(old.class_key) if old.class_key else None
        errors = classes.incompatibilities(previous, cls) if previous else _incompatibilities_with_refs(old, cls)
        return [
            forbidden(_CLASS_REF, f"ClusterClass {cls.name} does not fit: {each.field} {each.detail}")
            for each in errors
        ]

    async def _version_change(self, new: Cluster, old: Cluster, cls: ClusterClass | None) -> Found:
        assert new.spec.topology and old.spec.topology
        field, wanted, present = "spec.topology.version", new.spec.topology.version, old.spec.topology.version
        if versions.same_version(wanted, present):
            return []
        # A version that still waits for its turn may be corrected or taken back.
        if versions.same_version(wanted, present := await self._reader.released_version(old) or present):
            return []
        if upgrades.SKIP_VERSION_CHECK in new.annotations:
            return [FieldWarning(field, f"not checked, because of the annotation {upgrades.SKIP_VERSION_CHECK}")]
        with suppress(ValueError):  # A bad new version is reported already, and a bad stored one must be correctable.
            if objection := upgrades.objection_to_step(present, wanted, cls, new.upgrade_path):
                return [invalid(field, wanted, objection)]
            if old.spec.control_plane_ref:
                parts = await self._reader.parts_of(old)
                if causes := "; ".join(upgrades.unfinished(old, present, parts)):
                    return [invalid(field, wanted, f"version cannot be changed yet: {causes}")]
        return []

    async def _broken_clusters(self, old: ClusterClass, new: ClusterClass, clusters: list[Cluster]) -> Found:
        # Which variables another extension defines is known only once the edit is stored.
        with_variables = old.spec.variables != new.spec.variables and old.discovering_patches == new.discovering_patches
        broken: list[tuple[Cluster, Misfit]] = []
        for start in range(0, len(clusters), _CLUSTERS_PER_CALL):
            batch = clusters[start : start + _CLUSTERS_PER_CALL]
            topologies = [each.spec.topology for each in batch if each.spec.topology]
            try:
                found = await self._sandbox.run(str(new.key), fit.new_misfits, old, new, topologies, with_variables)
            except Rejected as error:
                return [forbidden("spec.variables", f"cannot be checked against the class's Clusters: {error}")]
            broken += [(cluster, each) for cluster, misfits in zip(batch, found, strict=True) for each in misfits]
        return list(_by_class_field(broken, old, new))


def _is_same(topology: Topology, old: Topology | None) -> bool:
    """A version's `v`, which admission has just added, is no change."""
    return old is not None and topology == replace(old, version=versions.normalize(old.version))


def _incompatibilities_with_refs(cluster: Cluster, cls: ClusterClass) -> Findings:
    """Where the old class is gone, the Cluster's references show its providers."""
    for part, ref in (
        ("infrastructure", cluster.spec.infrastructure_ref),
        ("controlPlane", cluster.spec.control_plane_ref),
    ):
        if ref:
            path, (group, kind) = f"spec.{part}.templateRef", contract.group_kind(ref)
            yield from classes.kind_change(
                path, GroupKind(group, f"{kind}Template"), classes.kind_of(cls.template_refs()[path])
            )


def _by_class_field(broken: Iterable[tuple[Cluster, Misfit]], old: ClusterClass, new: ClusterClass) -> Findings:
    """One error for each field of the class, with the Clusters that it breaks and the first of their errors."""
    by_field: defaultdict[str, dict[str, FieldError]] = defaultdict(dict)
    for cluster, misfit in broken:
        by_field[misfit.class_field].setdefault(str(cluster.key), misfit.error)
    dropped = {f"spec.variables[{name}]" for name in definitions_of(old).keys() - definitions_of(new)}
    for field, errors in by_field.items():
        users = f"Cluster(s) {first_names(list(errors), 5)}"
        if field in dropped:
            remedy = "first make it optional and give it no default, then remove it from the Clusters"
            yield forbidden(field, f"cannot be removed because it is used by {users}; {remedy}")
        else:
            yield forbidden(field, f"this edit would break {users}: {next(iter(errors.values()))}")
