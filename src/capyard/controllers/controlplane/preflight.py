"""Checks that run before a Machine is added or removed. Each returns its obstacles, as sentences for a condition."""

from capyard.api import conditions, contract, downgrades
from capyard.api.contract import Missing
from capyard.controllers.controlplane import quorum
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.replica import Replica
from capyard.engine.observations import Unknown
from capyard.lifecycle import topologies

_FEWEST_WITHOUT_SURGE = 3


def max_machines(facts: Facts) -> int:
    """How many Machines there may be now: one more than desired during a rollout that adds before it removes."""
    # `kubectl scale` can leave too few replicas for a rollout with a `maxSurge` of 0.
    adds_first = facts.control_plane.spec.surge > 0 or facts.desired < _FEWEST_WITHOUT_SURGE
    return facts.desired + 1 if facts.outdated and adds_first else facts.desired


def to_any_change(facts: Facts) -> list[str]:
    """The obstacles to creating, removing or remediating any Machine."""
    cluster = facts.cluster
    if cluster is None:
        return ["No Cluster names this KubeadmControlPlane in its spec.controlPlaneRef. Create one that does"]
    if cluster.deleting:
        return [f"Cluster {cluster.name} is being deleted"]
    if not cluster.status.initialization.infrastructure_provisioned:
        return [f"Waiting for the infrastructure of Cluster {cluster.name}"]
    if not contract.is_endpoint(cluster.spec.control_plane_endpoint):
        return [f"Waiting for Cluster {cluster.name} to have a spec.controlPlaneEndpoint"]
    if objection := downgrades.objection(facts.control_plane, facts.running_minors):
        return [f"No Machine is added or removed, because {objection}"]
    if facts.replicas and (pending := topologies.pending_upgrade(cluster, facts.control_plane.spec.version)):
        return [f"Waiting for the upgrade to {pending} to come from the Cluster's spec.topology"]
    return unadoptable_machines(facts)


def unadoptable_machines(facts: Facts) -> list[str]:
    if not facts.unadoptable:
        return []
    return [
        f"Nothing is changed while the cluster has control-plane "
        f"{conditions.listing('Machine', (each.name for each in facts.unadoptable))} that cannot be adopted. To be "
        f"adopted a Machine needs a KubeadmConfig, a version within one minor of {facts.control_plane.spec.version}, "
        f"and no other controller. Correct that, or delete it"
    ]


def to_creating(facts: Facts) -> list[str]:
    """A new Machine needs its infrastructure template and the cluster's keys."""
    found = [facts.template.message] if isinstance(facts.template, Missing) else []
    return found if facts.keys.complete else [*found, *(facts.keys.problems or ["Waiting for the cluster's keys"])]


def to_resizing(facts: Facts, outgoing: Replica | None = None) -> list[str]:
    """Scaling and rollouts need every Machine to be healthy, except the `outgoing` one that is to be removed."""
    if facts.leaving:
        return [f"Waiting for {conditions.listing('Machine', (each.name for each in facts.leaving))} to be deleted"]
    found = []
    for replica in facts.replicas:
        if replica is outgoing:
            continue
        if replica.problems:
            way_out = ". It is outdated: if it does not recover, delete it" if replica.differences else ""
            found.append(f"Machine {replica.name}: {replica.problems[0].message}{way_out}")
        elif not replica.machine.status.node_ref:
            found.append(f"Machine {replica.name}: Waiting for it to name its Node")
    return found + orphaned_members(facts)


def to_replacing(facts: Facts) -> list[str]:
    """A replacement does not wait for all other Machines to be healthy, as they may need it in order to recover."""
    if all(each.problems for each in facts.replicas):
        return ["No Machine has a healthy control plane for a new one to join"]
    if isinstance(facts.etcd, Unknown):
        return [f"etcd cannot be inspected: {facts.etcd.reason}"]
    if facts.is_joining:
        return ["Waiting for a Machine to become a Node"]
    if facts.etcd and (unhealthy := quorum.unhealthy(facts.etcd)):
        return [f"etcd takes no new member until its {conditions.listing('member', unhealthy)} can be relied on"]
    return orphaned_members(facts)


def orphaned_members(facts: Facts) -> list[str]:
    advice = {True: "is running. Restore its Machine, or stop it", False: "is down. It is removed when quorum allows"}
    return [
        f"etcd member {member} has no Machine, and {advice[bool(member.node)]}" for member in facts.orphaned_members
    ]
