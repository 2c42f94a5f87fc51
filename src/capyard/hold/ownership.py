"""Whether this plane owns a cluster now: its stored record, corrected by all that it has seen since."""

from capyard.api import stamps
from capyard.api.cluster import Cluster
from capyard.api.contract import ProviderObject
from capyard.api.machine import Machine
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.hold import claims, control_planes, custody, evidence, gate, history, record, topologies
from capyard.hold.claims import Claim, Seen
from capyard.hold.record import FIRST_EPOCH, Ownership, Record
from capyard.kube.objects import Key
from capyard.ownership import indexes


def current(view: View, cluster: Key) -> Record:
    """The record on which to act. The Cluster's controller stores it a moment later."""
    return view.derive(_current, cluster)


def _current(view: View, key: Key) -> Record:
    if (cluster := view.cluster(key)) is None:
        return Record(Ownership.UNPROVEN, view.plane)
    ours = _stored_or_first(view, cluster)
    if not ours.manages:
        return ours
    if site_beats(view, cluster, ours):
        return ours._replace(state=Ownership.FOREIGN)
    if looked_new_but_is_not(view, key):
        return ours._replace(state=Ownership.UNPROVEN)
    # To dial a cluster that has not yet run would only build up back-off.
    may_answer = history.is_stamped_as_initialized(cluster) or custody.is_being_checked(cluster)
    return gate.as_claimed(view, cluster, ours) if may_answer else ours


def _stored_or_first(view: View, cluster: Cluster) -> Record:
    if stamps.own(cluster) is None and history.is_new(view, cluster):
        return Record(Ownership.OWNED, view.plane, FIRST_EPOCH)
    return record.of(cluster, view.plane)


def is_arriving(cluster: Cluster, ours: Record) -> bool:
    """Whether this plane has yet to check a cluster that is not new. An adopted one was checked as it was adopted."""
    is_unchecked = ours.state is Ownership.OWNED and custody.is_being_checked(cluster)
    return not ours.manages or is_unchecked or stamps.own(cluster) is None


def site_claim(view: View, cluster: Key) -> Claim | None:
    """The claim for which one of capyard's providers keeps the Cluster from using its site."""
    return view.derive(_site_claim, cluster)


def _site_claim(view: View, key: Key) -> Claim | None:
    cluster = view.cluster(key)
    ref = cluster.spec.infrastructure_ref if cluster else None
    found = view.resolve(key.namespace, ref) if ref else None
    return claims.parse(found.field(str, "status", "siteClaim") or "") if isinstance(found, ProviderObject) else None


def site_beats(view: View, cluster: Cluster, ours: Record) -> bool:
    """Whether the provider's site has another plane's claim, for which this plane must stand down."""
    claim = site_claim(view, cluster.key)
    return bool(claim and claim.plane) and claims.beats(claim, cluster, ours)


def claims_on(view: View, cluster: Cluster, seen: Seen | Unknown) -> list[Claim]:
    """Every claim that this plane can see: in the workload cluster, on the site, or given up by itself."""
    in_cluster, released = (seen.claim, seen.released) if isinstance(seen, Seen) else (None, None)
    in_site = site_claim(view, cluster.key)
    ours_once = None if in_cluster else claims.released_by_us(released, in_site, cluster, view.plane)
    return [each for each in (in_cluster, in_site, ours_once) if each]


def looked_new_but_is_not(view: View, cluster: Key) -> bool:
    """Whether a cluster that this plane has not seen initialised turns out to have run before."""
    return view.derive(_looked_new_but_is_not, cluster)


def _looked_new_but_is_not(view: View, key: Key) -> bool:
    cluster = view.cluster(key)
    if cluster is None or history.is_stamped_as_initialized(cluster) or custody.of(cluster).state:
        return False
    machines = view.lookup(Machine, indexes.control_plane_by_cluster, key)
    if _stored_or_first(view, cluster).epoch == FIRST_EPOCH and _names_what_exists(view, cluster, machines):
        return True
    if topologies.lacks_references(cluster) and not cluster.deleting:
        cls = topologies.class_of(view, cluster)
        will_have_machines = cls is not None and cls.spec.control_plane.machine_infrastructure is not None
        answers = will_have_machines and evidence.answers_at_its_endpoint(view, cluster)
        return answers or topologies.has_a_past(view, cluster)
    # Once a host has its bootstrap data, whatever answers is of this plane's making.
    if any(machine.spec.bootstrap.data_secret_name or machine.spec.provider_id for machine in machines):
        return False
    has_our_keys = control_planes.has_our_keys(cluster, machines)
    if has_our_keys and not cluster.deleting:
        return evidence.answers_at_its_endpoint(view, cluster)
    # Other control planes start on this status, and a managed one answers before it says that it is initialised.
    if cluster.status.initialization.infrastructure_provisioned:
        return False
    has_machines = has_our_keys or control_planes.is_made_of_machines(view, cluster)
    return has_machines and evidence.answers_at_its_endpoint(view, cluster)


def _names_what_exists(view: View, cluster: Cluster, control_plane_machines: list[Machine]) -> bool:
    """Whether the manifest came with a site or a control-plane host that exists already."""
    came_with_a_host = any(each.spec.provider_id and each.metadata.generation == 1 for each in control_plane_machines)
    # A managed service's provider may make Machines that have their provider IDs from the start.
    if came_with_a_host and (not cluster.spec.control_plane_ref or control_planes.is_made_of_machines(view, cluster)):
        return True
    return site_claim(view, cluster.key) is not None
