"""Checks owner references, by applying the controllers' own repairs in memory. What those change is a finding.

Upstream differs from the ownership table in some harmless ways. Those are passed over, or its healthy clusters would
have findings.
"""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from capyard.api import contract, keys
from capyard.api.addons import ClusterResourceSet
from capyard.api.cluster import Cluster
from capyard.api.machine import Machine
from capyard.doctor import in_progress
from capyard.doctor.findings import FIX, Code, Edge, Finding, Flaw, Repair
from capyard.doctor.inventory import KUBEADM_CONFIG, Inventory, OwnerState, kind_and_name
from capyard.kube.objects import Key, OwnerReference, Resource
from capyard.ownership import graph, repair, table
from capyard.ownership.links import CLUSTER, MACHINE, SECRET, Ref, cluster_secret, ref_of
from capyard.snapshot.addresses import IP_ADDRESS
from capyard.snapshot.model import Saved

# A Cluster comes first: it labels its control plane, which only then knows its Secrets.
_MODELS: tuple[type[Resource], ...] = tuple(
    dict.fromkeys((Cluster, *table.OWNERS.values(), *table.IN_CLUSTER, *(r.child for r in table.RECORDED)))
)
_DEAD = (OwnerState.REPLACED, OwnerState.GONE)


def check(inventory: Inventory) -> Iterator[Finding]:
    """Also leaves every object in `inventory` with the owners that it should have."""
    manual_cures = _free_from_wrong_parents(inventory)
    _free_from_impossible_parents(inventory)
    _free_from_wrong_holders(inventory)
    for model in _MODELS:
        for obj in inventory.all(model):
            manual_cures |= _apply_repairs(inventory, ref_of(obj))
    keys_on_machines = dict(_keys_on_machines(inventory))
    for saved in inventory.snapshot.objects:
        yield from _Comparison(
            inventory, saved, manual_cures.get(saved.ref), keys_on_machines.get(saved.ref)
        ).findings()
    yield from _contested_parts(inventory)


def _free_from_wrong_parents(inventory: Inventory) -> dict[Ref, str]:
    """Removes a controller if the labels name exactly one other parent. The controllers never doubt one.

    Returns the cure for each object that `--fix` must leave alone.
    """
    manual_cures = {}
    for row in table.MEMBERS:
        for child in inventory.all(row.child):
            ref = child.controller
            if ref is None or ref.group_kind not in table.OWNERS or row.label not in child.labels:
                continue
            if ref.group_kind == row.parent.KIND.group_kind and keys.label_value(ref.name) == child.labels[row.label]:
                continue
            parent = graph.adopter(inventory, child, restoring=True)
            _, owner_state = inventory.owner(inventory.saved[ref_of(child)], ref)
            if parent and parent.metadata.uid != ref.uid and owner_state is OwnerState.LIVE:
                if row.child is Machine and not in_progress.lacks_replicas(inventory, parent):
                    manual_cures[ref_of(child)] = (
                        f"{kind_and_name(parent)} has all its replicas, and would delete one on getting this Machine "
                        "back. Pause the Cluster, scale that up and run `capyard doctor --fix`, or delete this Machine."
                    )
                inventory.set_owners(child, (each for each in child.metadata.owner_references if each is not ref))
    return manual_cures


def _free_from_impossible_parents(inventory: Inventory) -> None:
    """Removes a controller whose kind is in the table, but is neither a parent's nor Cluster. A third party's stays."""
    for model in table.IN_CLUSTER:
        possible = {CLUSTER, *(row.parent.KIND.group_kind for row in table.MEMBERS if row.child is model)}
        for child in inventory.all(model):
            ref = child.controller
            if ref is None or ref.group_kind in possible or ref.group_kind not in table.OWNERS:
                continue
            if inventory.owner(inventory.saved[ref_of(child)], ref)[1] is OwnerState.LIVE:
                inventory.set_owners(child, (each for each in child.metadata.owner_references if each is not ref))


def _free_from_wrong_holders(inventory: Inventory) -> None:
    """Removes a live owner that does not refer to a part, if another object does."""
    holders = defaultdict[Ref, set[str]](set)
    for part in inventory.parts:
        holders[part.child].add(part.holder.metadata.uid)
    for holder, _, ref in inventory.parts:
        if (saved := inventory.saved.get(ref)) is None or graph.bears_uid(saved.head, holder):
            continue
        child = inventory.at(ref)
        if graph.is_anothers(child, holder):
            kept = (
                each
                for each in child.metadata.owner_references
                if each.uid in holders[ref]
                or each.group_kind not in table.OWNERS
                or inventory.owner(saved, each)[1] is not OwnerState.LIVE
            )
            inventory.set_owners(child, kept)


def _apply_repairs(inventory: Inventory, ref: Ref) -> dict[Ref, str]:
    """Repairs an object and its parts in memory. Returns the cure for each that `--fix` must leave alone."""
    if (own := repair.fix_own(inventory, inventory.at(ref), restoring=True)).needed:
        inventory.set_owners(own.obj, own.owners, own.labels)
    holder = inventory.at(ref)
    if isinstance(holder, ClusterResourceSet) and ref not in inventory.users:
        return {}  # Upstream takes an add-on's sources only once it has a cluster to apply them to.
    if not (fixes := repair.fix_held(inventory, holder, restoring=False)):
        return {}
    harmless = {ref_of(fix.obj) for fix in repair.fix_held(inventory, holder, restoring=True) if fix.adopter}
    for fix in fixes:
        inventory.set_owners(fix.obj, fix.owners, fix.labels)
    cure = "An owner tells the provider to start a host, so this is left to the controllers. Check that they run."
    return {ref_of(fix.obj): cure for fix in fixes if fix.adopter and ref_of(fix.obj) not in harmless}


def _keys_on_machines(inventory: Inventory) -> Iterator[tuple[Ref, Ref]]:
    """The key Secrets that would be deleted with a Machine, each with that Machine."""
    for cluster in inventory.all(Cluster):
        for purpose in (*keys.KEY_SECRETS, keys.ETCD_CLIENT):
            if saved := inventory.saved.get(cluster_secret(cluster.key, purpose)):
                owners = [inventory.owner(saved, each)[0] for each in saved.head.metadata.owner_references]
                machines = [_machine_behind(inventory, owner) for owner in owners]
                if machines and machines[0] and all(machines):
                    yield saved.ref, machines[0]


def _machine_behind(inventory: Inventory, ref: Ref) -> Ref | None:
    if ref.kind == MACHINE:
        return ref
    return next((user.ref for user in inventory.users.get(ref, ()) if user.ref.kind == MACHINE), None)


def _contested_parts(inventory: Inventory) -> Iterator[Finding]:
    """Finds parts that cannot go to the object that refers to them, because of an owner that must not be removed."""
    for holder, row, ref in inventory.parts:
        if ref not in inventory.saved or holder.deleting or graph.bears_uid(child := inventory.at(ref), holder):
            continue
        needs_control = row.flags is not table.Flags.PLAIN
        for other in child.metadata.owner_references:
            _, owner_state = inventory.owner(inventory.saved[ref], other)
            in_the_way = (other.controller and needs_control) or other.group_kind == holder.group_kind
            if in_the_way and owner_state not in _DEAD:
                yield Finding(
                    Code.OWNER_WRONG,
                    ref,
                    f"{kind_and_name(holder)} refers to it, but it belongs to {kind_and_name(other)}.",
                    f"Give {kind_and_name(holder)} a {child.kind} of its own, or remove the other's owner reference.",
                    edges=(Edge(ref_of(holder), ref, Flaw.MISSING),),
                )


class _Comparison:
    """Compares one object's stored owners with those that the repairs gave it."""

    def __init__(self, inventory: Inventory, saved: Saved, manual_cure: str | None, dies_with: Ref | None) -> None:
        self._inventory, self._saved, self._manual_cure, self._dies_with = inventory, saved, manual_cure, dies_with
        self._repaired = inventory.at(saved.ref)

    def findings(self) -> Iterator[Finding]:
        stored = self._saved.head.metadata.owner_references
        wanted = {ref.uid: ref for ref in self._repaired.metadata.owner_references}
        missing = [ref for uid, ref in wanted.items() if all(uid != each.uid for each in stored)]
        if self._saved.head.deleting or (missing and self._is_being_claimed(missing)):
            missing, wanted = [], {ref.uid: ref for ref in stored}
        wrong = []
        for ref in stored:
            owner, owner_state = self._inventory.owner(self._saved, ref)
            if owner_state in _DEAD:
                yield from self._dead(ref, owner, owner_state, removable=ref.uid not in wanted)
            elif ref.uid not in wanted and not self._is_harmless(ref):
                wrong.append(ref)
            elif ref.uid in wanted and wanted[ref.uid].controller and not ref.controller:
                message = f"Its reference to {kind_and_name(ref)} should have controller: true."
                change = Repair((ref,), (replace(wanted[ref.uid], api_version=self._version_of(owner)),))
                yield self._finding(Code.OWNER_WRONG, message, change, self._edges([ref], Flaw.WRONG))
            else:
                yield from self._outdated(ref, owner, owner_state)
        if wrong or missing or self._dies_with:
            yield self._wrong_or_missing(wrong, missing)

    def _is_being_claimed(self, missing: list[OwnerReference]) -> bool:
        """Whether it is a new Machine's part.

        That is made first, and belongs to the parent until the Machine takes it.
        """
        stored, holder = self._saved.head.metadata.owner_references, missing[0]
        machine = self._inventory.get(Machine, Key(self._saved.head.namespace, holder.name))
        is_new = holder.group_kind == MACHINE and machine is not None and not machine.spec.provider_id
        return is_new and any(ref.group_kind in table.TEMPORARY_OWNERS for ref in stored)

    def _is_harmless(self, ref: OwnerReference) -> bool:
        """Upstream's older releases, its topologies and some providers make the Cluster a second owner."""
        is_own_cluster = ref.group_kind == CLUSTER and ref.name == contract.cluster_name(self._repaired)
        return is_own_cluster and not ref.controller and self._saved.ref.kind.group != ""

    def _wrong_or_missing(self, wrong: list[OwnerReference], missing: list[OwnerReference]) -> Finding:
        right_owners = " and ".join(map(kind_and_name, missing or self._repaired.metadata.owner_references))
        labels = tuple(self._repaired.labels.items() - self._saved.head.labels.items())
        change = Repair(tuple(wrong), tuple(missing), labels=labels)
        edges = self._edges(wrong, Flaw.WRONG) + self._edges(missing, Flaw.MISSING)
        if self._dies_with:
            stored = list(self._saved.head.metadata.owner_references)
            message = f"It belongs to {kind_and_name(stored[0])}, and so goes with Machine {self._dies_with.key.name}."
            if wrong:
                return self._finding(Code.CA_ON_MACHINE, message, change, edges)
            cure = "Remove its owner references. Its type marks it as yours, so doctor leaves it alone."
            return Finding(Code.CA_ON_MACHINE, self._saved.ref, message, cure, edges=self._edges(stored, Flaw.WRONG))
        if not wrong:
            return self._finding(Code.OWNER_MISSING, f"It has no owner reference to {right_owners}.", change, edges)
        is_data = self._saved.ref.kind == SECRET and any(ref.group_kind == KUBEADM_CONFIG for ref in missing)
        is_taken = is_data and any(ref.kind.endswith("ControlPlane") for ref in wrong)
        belongs = f"belongs to {right_owners}" if right_owners else "should not be"
        message = f"It is owned by {' and '.join(map(kind_and_name, wrong))}, but {belongs}."
        return self._finding(Code.BOOTSTRAP_SECRET_TAKEN if is_taken else Code.OWNER_WRONG, message, change, edges)

    def _dead(self, ref: OwnerReference, owner: Ref, owner_state: OwnerState, *, removable: bool) -> Iterator[Finding]:
        inventory, edges = self._inventory, self._edges([ref], Flaw.WRONG)
        if owner_state is OwnerState.REPLACED:
            uid = inventory.at(owner).metadata.uid
            message = f"Its reference to {kind_and_name(ref)} has the UID {ref.uid}, but that object's is {uid}."
            cure = (
                f"If it is left from an earlier {ref.kind} of that name, delete it. "
                "If it was restored, remove the reference and run `capyard doctor --fix`."
            )
        elif not removable and in_progress.may_outlive_owner(inventory, self._saved, ref):
            return
        else:
            message = f"Its owner {kind_and_name(ref)} {inventory.absence}."
            cure = "To keep it, remove the reference and restore its owner. Otherwise delete it."
        if removable:
            yield self._finding(Code.OWNER_DEAD, message, Repair(remove=(ref,)), edges)
        else:
            yield Finding(Code.OWNER_DEAD, self._saved.ref, message, cure, edges=edges)

    def _outdated(self, ref: OwnerReference, owner: Ref, owner_state: OwnerState) -> Iterator[Finding]:
        if (code := self._inventory.served.fault(ref)) is None:
            return
        if code is Code.OWNER_RETIRING and self._saved.ref.kind == IP_ADDRESS:
            return  # Its provider would undo a repair. `--no-v1beta1` warns of that provider, and rewrites this.
        state = "is not served" if code is Code.OWNER_UNSERVED else "is being retired"
        message = f"Its reference to {kind_and_name(ref)} names {ref.api_version}, which {state}."
        edges = self._edges([ref], Flaw.OUTDATED)
        if owner_state is OwnerState.LIVE:
            change = Repair((ref,), (replace(ref, api_version=self._version_of(owner)),))
            yield Finding(code, self._saved.ref, message, FIX, change, edges)
        else:
            cure = "Check that the owner exists with that UID, and then correct the reference's apiVersion."
            yield Finding(code, self._saved.ref, message, cure, edges=edges)

    def _version_of(self, owner: Ref) -> str:
        return self._inventory.at(owner).api_version

    def _finding(self, code: Code, message: str, change: Repair, edges: tuple[Edge, ...]) -> Finding:
        return Finding(
            code, self._saved.ref, message, self._manual_cure or FIX, None if self._manual_cure else change, edges
        )

    def _edges(self, refs: list[OwnerReference], flaw: Flaw) -> tuple[Edge, ...]:
        return tuple(Edge(self._inventory.owner(self._saved, ref)[0], self._saved.ref, flaw) for ref in refs)
