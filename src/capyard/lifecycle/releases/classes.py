"""The copy of a ClusterClass and its templates from which a Cluster is rendered until a later one is released."""

import msgspec
from msgspec.structs import replace

from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.topology import DeploymentTopology, PoolTopology, Topology
from capyard.kube.objects import Json
from capyard.lifecycle.releases import values
from capyard.topology.blueprint import Blueprint

_METADATA = "the Cluster's labels and annotations"


def copy_of(blueprint: Blueprint) -> str:
    """All that a render reads beside the topology. Each key names what a user would call a change of it."""
    cls = blueprint.cls
    fields: Json = {
        "name": cls.key,
        "spec": cls.spec,
        "variables": cls.status.variables,
        "contract": blueprint.contract,
    }
    fields |= {f"{ref.kind} {ref.name}": template for ref, template in blueprint.templates.items()}
    patches = cls.spec.patches
    if any(each.external for each in patches) or b"cluster.metadata" in msgspec.json.encode(patches):
        fields[_METADATA] = blueprint.metadata
    return values.encoded(fields)


def blueprint(cluster: Cluster, released: values.Values) -> Blueprint:
    """The blueprint from the released copy and values. Raises Rejected."""
    fields = values.decoded(released[values.CLASS])
    namespace, name = fields["name"]
    body = {"metadata": {"namespace": namespace, "name": name}, "spec": fields["spec"]}
    cls = msgspec.convert(body | {"status": {"variables": fields["variables"]}}, ClusterClass)
    templates = {
        ref: fields[key] for ref in cls.template_refs().values() if (key := f"{ref.kind} {ref.name}") in fields
    }
    cluster = with_released_topology(cluster, released)
    if (topology := cluster.spec.topology) is not None:
        cluster = replace(cluster, spec=replace(cluster.spec, topology=_within(cls, topology)))
    if _METADATA in fields:
        metadata = {"labels": {}, "annotations": {}} | fields[_METADATA]
        cluster = replace(cluster, metadata=replace(cluster.metadata, **metadata))
    return Blueprint.of(cluster, cls, templates, fields["contract"])


def with_released_topology(cluster: Cluster, released: values.Values) -> Cluster:
    """The Cluster with the released values in its topology, and its replicas and the like as they are now."""
    if (topology := cluster.spec.topology) is None:
        return cluster
    workers = replace(
        topology.workers,
        machine_deployments=tuple(values.as_released(each, released) for each in topology.workers.machine_deployments),
        machine_pools=tuple(values.as_released(each, released) for each in topology.workers.machine_pools),
    )
    topology = replace(values.as_released(topology, released), workers=workers)
    return replace(cluster, spec=replace(cluster.spec, topology=topology))


def _within(cls: ClusterClass, topology: Topology) -> Topology:
    """Leaves out each new entry that needs a class which has yet to be released."""
    known = {each.name for each in cls.spec.variables} | {each.name for each in cls.status.variables}

    def fits(entry: DeploymentTopology | PoolTopology) -> bool:
        offered = (
            cls.spec.workers.machine_pools if isinstance(entry, PoolTopology) else cls.spec.workers.machine_deployments
        )
        has_class = any(each.class_name == entry.class_name for each in offered)
        return has_class and all(each.name in known for each in entry.variables.overrides)

    deployments, pools = topology.workers.machine_deployments, topology.workers.machine_pools
    workers = replace(
        topology.workers, machine_deployments=tuple(filter(fits, deployments)), machine_pools=tuple(filter(fits, pools))
    )
    return replace(topology, workers=workers)
