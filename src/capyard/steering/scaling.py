"""`capyard scale`."""

from capyard.errors import BadInput, Failure
from capyard.ownership.links import OUR_KINDS
from capyard.steering import edits
from capyard.steering.edits import Edit, Intent
from capyard.steering.selection import Finder, Subject

_AUTOSCALED = (
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size",
    "cluster.x-k8s.io/replicas-managed-by",
)


async def scale(finder: Finder, named: Subject, replicas: int, current: int | None) -> Intent:
    """A Cluster stands for its only group of workers."""
    subject = await _only_workers(finder, named) if named.is_cluster else named
    obj, stored = subject.part.obj, subject.part.field(int, "spec", "replicas")
    if stored is None and obj.group_kind not in OUR_KINDS:
        raise BadInput(f"{subject} has no spec.replicas, so its provider decides how large it is.")
    # A topology that leaves replicas out leaves them to whoever scales the object.
    in_topology = edits.topology_entry(subject).get("replicas") if subject.is_from_topology else None
    before = stored if in_topology is None else in_topology
    if current is not None and before != current:
        raise Failure(f"{subject} has {before} replicas, and --current-replicas is {current}. Nothing was changed.")
    if before == replicas:
        return Intent(subject, f"has {replicas} replicas already")
    patch = {"replicas": replicas}
    intent = Intent(subject, f"scaled to {replicas}", [Edit(subject.part, patch)])
    if in_topology is not None:
        intent.edits, intent.consequences = [edits.of_spec(subject, patch)], intent.edits
    if any(key in obj.annotations for key in _AUTOSCALED):
        intent.warnings.append(f"an autoscaler manages {subject}, and may change its replicas again")
    return intent


async def _only_workers(finder: Finder, cluster: Subject) -> Subject:
    members = await finder.members(cluster)
    if len(workers := [each for each in members if not each.is_control_plane]) == 1:
        return workers[0]
    names = ", ".join(f"{each.part.obj.kind.lower()}/{each.part.obj.name}" for each in members)
    raise BadInput(f"{cluster} has {len(workers)} groups of workers. Name what to scale{f': {names}' * bool(names)}.")
