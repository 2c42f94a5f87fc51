"""What is missing from a cluster that has run before, such that acting on it could cost or duplicate a machine."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from capyard.api import conditions, keys, stamps
from capyard.api.addons import ClusterResourceSet, ClusterResourceSetBinding
from capyard.api.contract import Missing, ProviderObject
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.machine import Machine
from capyard.api.machineset import MachineSet
from capyard.api.pool import MachinePool
from capyard.controllers.cluster.facts import Facts
from capyard.engine.observations import Unknown
from capyard.engine.view import View
from capyard.hold import control_planes, evidence, rules, topologies
from capyard.hold.findings import Finding
from capyard.kube import kubeconfig, pki
from capyard.kube.core import Node, Secret
from capyard.kube.objects import Key, Resource, dig
from capyard.lifecycle import etcd_members, resource_sets
from capyard.lifecycle.releases import reading as releases
from capyard.ownership import graph, indexes, key_secrets, table

_UNREACHABLE = "unreachable"
_RESTORE_WAIT_SECONDS = 120
_LONGEST_RESTORE_WAIT = 86_400


def of_running_cluster(known: Facts, view: View) -> list[Finding]:
    """What a cluster that this plane runs has lost: its CA, its control-plane Machines, or the Machines of Nodes."""
    cluster, findings = known.cluster, []
    if change := rules.ca_change(view, cluster):
        secret = keys.named_after(cluster.name, keys.CLUSTER_CA)
        fault = f"holds the CA {change.found}, not {change.stamped}" if change.found else "is missing"
        findings.append(Finding(f"Secret {secret} {fault}. Restore it", needs_as_new=change.found is None))
    unknown = view.derive(evidence.ready_without_machine, cluster.key)
    return [*findings, *_control_plane_machines(known, view), *map(_of_node, unknown)]


def of_arriving_cluster(known: Facts, view: View, nodes: list[Node] | Unknown, now: datetime) -> list[Finding]:
    """What a restored or moved cluster lacks. With no findings, it is complete."""
    lost = [*missing_keys(known, view), *_control_plane_machines(known, view)]
    findings = [*_unreferenced(known, view), *_references(known, view), *_parents(known, view), *_release(known, view)]
    if isinstance(nodes, Unknown) and _never_had_an_endpoint(known, view):
        return findings
    findings = [*lost, *findings, *_bindings(known, view)]
    if isinstance(nodes, Unknown):
        findings.append(_unreachable(known, view, nodes))
    else:
        unknown = evidence.unknown_nodes(nodes, known.machines, known.pools)
        findings += [*map(_of_node, unknown), *_grown_pools(known, nodes)]
        if not lost:
            excused = {each.name for each in unknown} | evidence.released(nodes)
            findings += [*_other_ca(known, view), *_etcd_members(known, view, excused)]
    return [*findings, *_late_arrivals(known, view, now)]


def _unreachable(known: Facts, view: View, nodes: Unknown) -> Finding:
    # If no host has been given its data, going on means `kubeadm init`, and that may not be the first.
    has_data = any(machine.spec.bootstrap.data_secret_name for machine in known.control_plane_machines)
    has_begun = known.may_have_hosts or has_data
    would_init = not has_begun and bool(_keys(known)) and not evidence.answers_at_its_endpoint(view, known.cluster)
    return Finding(f"The cluster's API cannot be reached: {nodes.reason}", would_init, identity=_UNREACHABLE)


def is_unreachable(finding: Finding) -> bool:
    return finding.identity == _UNREACHABLE


def _never_had_an_endpoint(known: Facts, view: View) -> bool:
    """Whether the backup predates the endpoint, so that there is nothing to dial. A site's ID would lead to one."""
    cluster, infrastructure = known.cluster, known.infrastructure
    is_early = bool(stamps.earlier(cluster)) and not stamps.own(cluster) and not known.may_have_hosts
    has_site = isinstance(infrastructure, ProviderObject) and bool(infrastructure.field(str, "spec", "id"))
    return is_early and not has_site and evidence.endpoint_of(view, cluster) is None


def _of_node(node: evidence.UnknownNode) -> Finding:
    return Finding(str(node), node=node.name)


def _grown_pools(known: Facts, nodes: list[Node]) -> Iterator[Finding]:
    """Pools with more Nodes than the backup knew, which their provider would scale down."""
    for pool in known.pools:
        own = [node for node in nodes if evidence.pool_of(node) == pool.name and node.ready]
        if newer := [node.name for node in evidence.unknown_to_pool(pool, own)]:
            listing = conditions.listing("Node", newer)
            advice = f"To keep them, give it {len(own)} replicas and resume"
            yield Finding(f"MachinePool {pool.name} does not know of {listing}, so it may be scaled down. {advice}")


def _control_plane_machines(known: Facts, view: View) -> Iterator[Finding]:
    if not known.control_plane_machines and control_planes.is_made_of_machines(view, known.cluster):
        yield Finding("There is no control-plane Machine. Restore them", needs_as_new=True)


def _kubeadm_control_plane(known: Facts) -> list[KubeadmControlPlane]:
    found = known.control_plane
    return [found.obj] if isinstance(found, ProviderObject) and isinstance(found.obj, KubeadmControlPlane) else []


def _unreferenced(known: Facts, view: View) -> Iterator[Finding]:
    """What a Cluster that has come from Git, with a topology and no references, has yet to find."""
    cluster = known.cluster
    if not topologies.lacks_references(cluster):
        return
    if (cls := topologies.class_of(view, cluster)) is None:
        yield Finding(f"ClusterClass {cluster.class_key} is missing. Restore it")
    for each in topologies.unreferenced(view, cluster, cls) if cls else ():
        yield Finding(each.problem, needs_as_new=not each.candidates)


def _references(known: Facts, view: View) -> Iterator[Finding]:
    for holder in (known.cluster, *_kubeadm_control_plane(known), *known.everything):
        # People delete the templates of a deployment's old sets.
        is_revision = isinstance(holder, MachineSet) and keys.DEPLOYMENT_NAME in holder.labels
        for row in table.REFERENCED if not holder.deleting and not is_revision else ():
            ref = dig(holder, *row.path) if isinstance(holder, row.holder) else None
            if ref and isinstance(found := view.resolve(holder.namespace, ref), Missing):
                yield Finding(f"{holder.kind} {holder.name}: {found.message}")


def missing_keys(known: Facts, view: View) -> Iterator[Finding]:
    for purpose in _keys(known):
        if view.cluster_secret(known.cluster.key, purpose) is None:
            name = keys.named_after(known.cluster.name, purpose)
            yield Finding(f"Secret {name} is missing. Restore it", needs_as_new=True)


def _keys(known: Facts) -> tuple[str, ...]:
    control_plane = known.control_plane.obj if isinstance(known.control_plane, ProviderObject) else None
    return key_secrets.required(known.cluster, control_plane, known.control_plane_machines)


def kubeconfig_of_another_ca(known: Facts, view: View) -> Secret | None:
    """A generated kubeconfig that does not trust the cluster's CA Secret, so that one of them is not the cluster's."""
    config, ca = (view.cluster_secret(known.cluster.key, each) for each in (keys.KUBECONFIG, keys.CLUSTER_CA))
    if config is None or ca is None or config.type != keys.SECRET_TYPE:
        return None
    try:
        trusted = kubeconfig.from_bytes(config.data.get("value", b"")).ca
        return config if trusted and set(pki.pins(trusted)).isdisjoint(pki.pins(ca.data.get("tls.crt", b""))) else None
    except (kubeconfig.KubeconfigError, pki.PkiError):
        return None


def _other_ca(known: Facts, view: View) -> Iterator[Finding]:
    has_our_keys = control_planes.has_our_keys(known.cluster, known.control_plane_machines)
    if has_our_keys and kubeconfig_of_another_ca(known, view):
        name = keys.named_after(known.cluster.name, keys.CLUSTER_CA)
        yield Finding(f"Secret {name} holds another CA than the one under which the cluster answers. Restore it")


def _parents(known: Facts, view: View) -> Iterator[Finding]:
    for child in known.everything:
        named = [(row, child.labels[row.label]) for row in graph.member_rows(child) if row.label in child.labels]
        if named and child.controller is None and graph.adopter(view, child, restoring=True) is None:
            row, name = named[0]
            if not row.marker or control_planes.is_kubeadm(known.cluster) or row.parent is MachinePool:
                yield Finding(f"{child.kind} {child.name} has lost its {row.parent.KIND.kind} {name}")


def _release(known: Facts, view: View) -> Iterator[Finding]:
    cluster = known.cluster
    if keys.HAS_RELEASE in cluster.annotations and releases.release_of(view, cluster.key) is None:
        yield Finding(f"Release {cluster.name} is missing, so a change that was waiting for its turn would roll out")


def _bindings(known: Facts, view: View) -> Iterator[Finding]:
    """A missing binding, which is the only record of the add-ons that have been applied once."""
    cluster = known.cluster
    sets = view.lookup(ClusterResourceSet, indexes.by_namespace, cluster.namespace)
    once = [each.name for each in sets if resource_sets.selects(each, cluster) and not resource_sets.reconciles(each)]
    if once and view.get(ClusterResourceSetBinding, cluster.key) is None:
        yield Finding(
            f"ClusterResourceSetBinding {cluster.name} is missing, so {', '.join(once)} would be applied again",
            identity="binding",
        )


def _etcd_members(known: Facts, view: View, excused: set[str]) -> Iterator[Finding]:
    """Members with no Machine. A host joins etcd before its Node names a Machine, so only etcd may show it."""
    for control_plane in _kubeadm_control_plane(known):
        machines = graph.members(view, control_plane, Machine)
        found = etcd_members.read(view, control_plane, machines, etcd_members.workload_objects(view, known.cluster.key))
        if isinstance(found.etcd, Unknown):
            yield Finding(f"The members of etcd cannot be read: {found.etcd.reason}", identity="etcd")
        joining = sum(not each.node_name for each in found.matches.values())
        unclaimed = [member for member in found.unmatched if (member.node or member.name) not in excused]
        for member in unclaimed if len(unclaimed) > joining else ():
            yield Finding(f"The etcd member {member.name or f'{member.id:x}'} has no Machine")


def _late_arrivals(known: Facts, view: View, now: datetime) -> Iterator[Finding]:
    """While replicas are short, waits until objects stop arriving. Nothing else shows a late Machine with no Node."""
    lacking = [f"{each.kind} {each.name} is short of replicas" for each in _short_of_replicas(known, view)]
    absent = topologies.without_objects(view, known.cluster)
    lacking += [f"Nothing has been found for spec.topology.workers.{part}" for part in absent]
    lacking += [
        f"Secret {name}, the bootstrap data of {pool.kind} {pool.name}, is missing"
        for pool in known.pools
        if (name := pool.spec.template.spec.bootstrap.data_secret_name)
        and view.named(Secret, Key(pool.namespace, name)) is None
    ]
    given = known.cluster.annotations.get(keys.RESTORE_WAIT, "")
    seconds = min(int(given), _LONGEST_RESTORE_WAIT) if given.isdecimal() and len(given) < 10 else _RESTORE_WAIT_SECONDS
    arrivals = (each.metadata.creation_timestamp for each in (known.cluster, *known.everything))
    until = max(filter(None, arrivals), default=now) + timedelta(seconds=seconds)
    for text in lacking if now < until else ():
        yield Finding(f"{text}. Waiting until nothing has arrived for {seconds} s", until=until, identity=text)


def _short_of_replicas(known: Facts, view: View) -> Iterator[Resource]:
    yield from (each for each in known.sets if len(graph.members(view, each, Machine)) < (each.spec.replicas or 0))
    yield from (each for each in known.deployments if each.spec.replicas and not graph.members(view, each, MachineSet))
    found = known.control_plane
    if not isinstance(found, ProviderObject) or not control_planes.is_made_of_machines(view, known.cluster):
        return
    if len(known.control_plane_machines) < (found.field(int, "spec", "replicas") or 0):
        yield found.obj
