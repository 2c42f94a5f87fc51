"""Finds what keeps a Cluster from following its class, or would have a topology controller replace its Machines.

A missing class or template is a dangling reference like any other, which `references` reports.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from capyard.api import conditions, keys, stamps
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.doctor.findings import Code, Finding
from capyard.doctor.health import conditions_of, described
from capyard.doctor.inventory import Inventory, kind_and_name
from capyard.hold import topologies
from capyard.kube.objects import Resource, dig
from capyard.lifecycle.topologies import RECONCILED, Reason
from capyard.ownership.links import Ref, ref_of
from capyard.topology import patch_inputs
from capyard.topology.blueprint import Part

_CLASS = ClusterClass.KIND.group_kind
_FAILURES = (Reason.FAILED, Reason.CLASS_NOT_RECONCILED, "TopologyReconcileFailed")
_CAUSES = (Code.DANGLING, Code.EXTENSION_MISSING, Code.EXTENSION_CHANGED)


def check(inventory: Inventory, others: Sequence[Finding]) -> Iterator[Finding]:
    """A topology that fails is reported only if no finding, of these or the `others`, names the cause."""
    explained = {each.subject for each in others if each.code in _CAUSES}
    is_down = any(each.code is Code.EXTENSION_DOWN for each in others)
    clusters = [each for each in inventory.all(Cluster) if each.spec.topology and not each.deleting]
    for cluster in clusters:
        found = [*_references(inventory, cluster), *_duplicate_workers(inventory, cluster)]
        yield from found
        if not found and explained.isdisjoint((ref_of(cluster), _class_of(cluster))):
            yield from _failure(inventory, cluster, is_down)
    # capyard's controllers go on using a Cluster's first UID.
    under_upstream = {_class_of(each) for each in clusters if not stamps.by_uid(each)}
    for ref in (each for each in inventory.saved if each.kind == _CLASS):
        yield from _unstable_patches(inventory, ref, ref in under_upstream)


def _class_of(cluster: Cluster) -> Ref:
    assert cluster.class_key
    return Ref(_CLASS, cluster.class_key)


def _failure(inventory: Inventory, cluster: Cluster, is_an_extension_down: bool) -> Iterator[Finding]:
    found = conditions_of(inventory, ref_of(cluster)).get(RECONCILED)
    if dig(found, "status") != conditions.FALSE or dig(found, "reason") not in _FAILURES:
        return
    if not (is_an_extension_down and "extension" in str(dig(found, "message")).lower()):
        cure = "Correct what the message names, in the Cluster's spec.topology, its class or an extension."
        yield Finding(Code.TOPOLOGY_FAILED, ref_of(cluster), described(found), cure)


def _references(inventory: Inventory, cluster: Cluster) -> Iterator[Finding]:
    """Compares the Cluster's two references with the objects that have its topology's labels."""
    for field, ending in (("infrastructureRef", "Cluster"), ("controlPlaneRef", "ControlPlane")):
        ref, made = dig(cluster.spec, field), _made_for(inventory, cluster, ending)
        if ref is None and made:
            message = f"It has no spec.{field}, though {' and '.join(map(kind_and_name, made))} was made for it."
            cure = f"Set spec.{field} before upstream's controllers see the Cluster. capyard's set it themselves."
            yield Finding(Code.TOPOLOGY_UNREFERENCED, ref_of(cluster), message, cure)
        elif ref and (spare := [each for each in made if each.kind == ref.kind and each.name != ref.name]):
            message = f"Its topology has made {spare[0].kind} {spare[0].name} too, but spec.{field} names {ref.name}."
            cure = "Pause the Cluster, and see which of them the hosts belong to. Refer to that, and delete the other."
            yield Finding(Code.TOPOLOGY_DUPLICATE, ref_of(cluster), message, cure)


def _made_for(inventory: Inventory, cluster: Cluster, ending: str) -> list[Resource]:
    kinds = sorted(kind for kind in inventory.kinds if kind.kind.endswith(ending) and kind != Cluster.KIND.group_kind)
    found = (obj for kind in kinds for obj in inventory.lookup_kind(kind, topologies.by_topology, cluster.key))
    return [each for each in found if not each.deleting]


def _duplicate_workers(inventory: Inventory, cluster: Cluster) -> Iterator[Finding]:
    by_entry = defaultdict[Part, list[Resource]](list)
    for model in topologies.WORKERS.values():
        for each in inventory.lookup(model, topologies.by_topology, cluster.key):
            if (part := topologies.entry_of(each)) and not each.deleting:
                by_entry[part].append(each)
    for part, found in by_entry.items():
        if len(found) > 1:
            names = conditions.listing(found[0].kind, (each.name for each in found))
            cure = f"Delete the one whose Machines you do not need, or remove its label {keys.TOPOLOGY_OWNED}."
            message = f"{names} are all labelled for spec.topology.workers.{part}."
            yield Finding(Code.TOPOLOGY_DUPLICATE, ref_of(cluster), message, cure)


def _unstable_patches(inventory: Inventory, cls: Ref, is_under_upstream: bool) -> Iterator[Finding]:
    for patch in patch_inputs.patches_in(inventory.saved[cls].spec()):
        if called := patch_inputs.unstable_functions(patch):
            message = f"Its patch {patch.name} calls {', '.join(called)}, which capyard refuses."
            yield Finding(Code.PATCH_UNSTABLE, cls, message, "Give the value in a variable instead.")
        elif is_under_upstream and patch_inputs.read_for_machines(patch, r"builtin\.cluster\.uid"):
            message = f"Its patch {patch.name} reads builtin.cluster.uid, which every restore or move changes."
            yield Finding(Code.PATCH_UNSTABLE, cls, message, "Use the Cluster's name, or a variable.")
