"""The variable `builtin`, which tells patches about the Cluster and about the part that they are patching."""

from capyard.api.topology import Variable
from capyard.kube.objects import Json, dig
from capyard.kube.patches import without_empty
from capyard.topology.blueprint import CONTROL_PLANE, Blueprint, Piece
from capyard.topology.choices import Choice

NAME = "builtin"


def of_cluster(blueprint: Blueprint, uid: str) -> Variable:
    network, cls = blueprint.network, blueprint.cls
    ranges = {"services": list(network.services.cidr_blocks), "pods": list(network.pods.cidr_blocks)}
    cluster = {
        "name": blueprint.key.name,
        "namespace": blueprint.key.namespace,
        "uid": uid,
        "metadata": {"labels": blueprint.metadata.labels, "annotations": blueprint.metadata.annotations},
        "topology": {
            "version": blueprint.topology.version,
            "classRef": {"name": cls.name, "namespace": cls.namespace},
            "class": cls.name,
            "classNamespace": cls.namespace,
        },
        "network": {
            name: value for name, value in ({"serviceDomain": network.service_domain} | ranges).items() if value
        },
    }
    return Variable(name=NAME, value=without_empty({"cluster": cluster}))


def of_part(blueprint: Blueprint, choice: Choice, main: Json) -> Variable:
    """For the control plane or an entry. Its `version` is that of the upgrade's present step."""
    part = choice.part
    metadata = {name: dig(main, "metadata", name) or {} for name in ("labels", "annotations")}
    found: Json = {"name": choice.main, "version": choice.version, "metadata": metadata}
    hosts = {"infrastructureRef": {"name": choice.infrastructure}}
    if part == CONTROL_PLANE:
        replicas = blueprint.topology.control_plane.replicas
        found |= {"machineTemplate": hosts} if Piece.INFRASTRUCTURE in blueprint.sources(part) else {}
    else:
        entry = blueprint.workers[part].entry
        replicas, bootstrap = entry.replicas, {"configRef": {"name": choice.bootstrap}}
        found |= {"class": entry.class_name, "topologyName": entry.name, "bootstrap": bootstrap, **hosts}
    found |= {} if replicas is None else {"replicas": replicas}
    return Variable(name=NAME, value=without_empty({part.role.removesuffix("s"): found}))
