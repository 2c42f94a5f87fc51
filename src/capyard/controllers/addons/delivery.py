"""Gives one Cluster what its ClusterResourceSets hold, and records it in the Cluster's binding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions, keys
from capyard.api.addons import ClusterResourceSet, ClusterResourceSetBinding, ResourceBinding, SetBinding
from capyard.api.cluster import Cluster
from capyard.controllers.addons import bindings, manifests, sources
from capyard.controllers.addons.sources import Source
from capyard.controllers.common import certificates, identity
from capyard.engine.controller import Outcome
from capyard.engine.effects import Effects
from capyard.engine.knowledge import Target, Unknown
from capyard.engine.steps import Create, Patch, Step
from capyard.engine.view import View
from capyard.errors import Failure
from capyard.kube.objects import Key, to_json
from capyard.ownership import graph, indexes
from capyard.ownership.table import Flags

_MOST_RECORDS = 100
_FAILURES_SHOWN = 5

_Work = tuple[ClusterResourceSet, Sequence[Source]]


def decide(cluster: Cluster, view: View, now: datetime, seed: int) -> Outcome:
    binding = view.get(ClusterResourceSetBinding, cluster.key)
    if cluster.deleting or (binding and _is_on_its_way_out(view, binding, cluster)):
        return Outcome()
    steps = bindings.pair(binding, cluster) if binding else []
    active = [each for each in view.derive(_active_sets, cluster.namespace) if sources.selects(each, cluster)]
    # A set is entered before anything of it is applied, so that its deletion meanwhile makes our record stale.
    if unbound := [each for each in active if binding is None or each.key not in bindings.by_set(binding)]:
        return Outcome([*steps, _bind(cluster, binding, unbound)])
    work = [(each, due) for each in active if (due := _due(view, each, binding))]
    if binding and work and isinstance(target := view.derive(target_of, cluster.key), Target):
        why = f"apply {conditions.listing(ClusterResourceSet.KIND.kind, (each.name for each, _ in work))}"
        steps.append(Deliver(binding, target, work, why=why, failure_event="ApplyFailed"))
    return Outcome(steps)


def target_of(view: View, key: Key) -> Target | Unknown:
    cluster = view.cluster(key)
    if cluster is None or (cluster.spec.control_plane_ref and not identity.has_run(cluster)):
        return Unknown("its control plane is not initialised yet")
    workload = view.workload(key)
    return workload if isinstance(workload, Unknown) else workload.target


def _is_on_its_way_out(view: View, binding: ClusterResourceSetBinding, cluster: Cluster) -> bool:
    return binding.deleting or bindings.is_for_another(binding, cluster) or certificates.is_abandoned(view, binding)


def _active_sets(view: View, namespace: str) -> list[ClusterResourceSet]:
    listed = view.lookup(ClusterResourceSet, indexes.by_namespace, namespace)
    found = (view.spec_of(ClusterResourceSet, key) for key in sorted(each.key for each in listed))
    return [each for each in found if each and not each.deleting and keys.PAUSED not in each.annotations]


def _due(view: View, resource_set: ClusterResourceSet, binding: ClusterResourceSetBinding | None) -> list[Source]:
    records = bindings.records(binding, resource_set.name)
    return [
        source
        for ref, source in sources.read(view, resource_set).items()
        if isinstance(source, Source) and sources.is_due(resource_set, source, records.get(ref))
    ]


def _bind(cluster: Cluster, binding: ClusterResourceSetBinding | None, unbound: list[ClusterResourceSet]) -> Step:
    entries = [SetBinding(cluster_resource_set_name=each.name) for each in unbound]
    owners = [
        graph.reference(each, Flags.PLAIN) for each in unbound if not (binding and graph.bears_uid(binding, each))
    ]
    why = f"enter {conditions.listing(ClusterResourceSet.KIND.kind, (each.name for each in unbound))} in the binding"
    if binding is not None:
        patch = {
            "metadata": {"ownerReferences": [*binding.metadata.owner_references, *owners]},
            "spec": {"bindings": [*binding.spec.bindings, *entries]},
        }
        return Patch(binding, to_json(patch), why=why)
    body = {
        "apiVersion": ClusterResourceSetBinding.KIND.api_version,
        "kind": ClusterResourceSetBinding.KIND.kind,
        "metadata": {"namespace": cluster.namespace, "name": cluster.name, "ownerReferences": owners},
        "spec": {"clusterName": cluster.name, "bindings": entries},
    }
    return Create(to_json(body), why=why)


@dataclass(frozen=True)
class Deliver(Step):
    """Applies all that it can, since one source may need what a later one brings, and records how each fared."""

    binding: ClusterResourceSetBinding = field(repr=False)
    target: Target
    work: Sequence[_Work] = field(repr=False)

    async def perform(self, io: Effects) -> None:
        entries = {each.cluster_resource_set_name: each for each in self.binding.spec.bindings}
        notes: dict[str, str | None] = {}
        for resource_set, due in self.work:
            entries[resource_set.name], notes[bindings.failure_key(resource_set.name)] = await self._apply(
                io, resource_set, due
            )
        recorded = tuple(entries.values())
        changed = {key: note for key, note in notes.items() if self.binding.annotations.get(key) != note}
        if changed or recorded != self.binding.spec.bindings:
            patch = {"metadata": {"annotations": changed}, "spec": {"bindings": recorded}}
            await io.cluster().patch(self.binding, to_json(patch))
        if failures := list(filter(None, notes.values())):
            raise Failure("\n".join(failures))

    async def _apply(
        self, io: Effects, resource_set: ClusterResourceSet, due: Sequence[Source]
    ) -> tuple[SetBinding, str | None]:
        records, failures = bindings.records(self.binding, resource_set.name), []
        for source in due:
            errors = await manifests.apply(io.cluster(self.target), source, update=sources.reconciles(resource_set))
            failures += errors
            ref, before = source.ref, records.get(source.ref)
            record = ResourceBinding(kind=ref.kind, name=ref.name, applied=not errors, hash=source.hash)
            # The same failure again is no news, and costs no write.
            if before is None or replace(before, last_applied_time=None) != record:
                records[ref] = replace(record, last_applied_time=io.now())
        unlisted = [ref for ref in records if ref not in resource_set.spec.resources]
        for ref in unlisted[: max(0, len(records) - _MOST_RECORDS)]:
            del records[ref]
        entry = SetBinding(cluster_resource_set_name=resource_set.name, resources=tuple(records.values()))
        return entry, "\n".join(f"* {each}" for each in failures[:_FAILURES_SHOWN]) or None
