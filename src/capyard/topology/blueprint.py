"""All that a Cluster's objects are made from: its topology, its class and the class's templates."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from capyard.api import keys
from capyard.api.cluster import Cluster, ClusterNetwork
from capyard.api.clusterclass import ClusterClass, DeploymentClass, PoolClass
from capyard.api.common import TemplateMetadata, TemplateRef
from capyard.api.contract import CONTRACTS
from capyard.api.topology import DeploymentTopology, PoolTopology, Topology
from capyard.kube.objects import Json, Key, dig
from capyard.topology.sandbox import Rejected

CONVERSION_DATA = "cluster.x-k8s.io/conversion-data"

# These come and go with restores, upgrades and hooks. A patch that saw them would replace Machines each time.
_PASSING = (
    keys.OURS,
    keys.UPGRADE_STEP,
    "runtime.cluster.x-k8s.io/pending-hooks",
    "velero.io/backup-name",
    "velero.io/restore-name",
    "kubectl.kubernetes.io/last-applied-configuration",
)


class Role(StrEnum):
    """The values are the names of the fields of a class or a topology."""

    INFRASTRUCTURE = "infrastructure"
    CONTROL_PLANE = "controlPlane"
    DEPLOYMENT = "machineDeployments"
    POOL = "machinePools"


class Part(NamedTuple):
    """A cluster's infrastructure, its control plane, or one entry of its workers."""

    role: Role
    entry: str = ""

    def __str__(self) -> str:
        return f"{self.role}[{self.entry}]" if self.entry else self.role

    @property
    def labels(self) -> dict[str, str]:
        """The label that tells this part's objects from the cluster's others."""
        return {ENTRY_LABELS[self.role]: self.entry} if self.entry else {}


INFRASTRUCTURE, CONTROL_PLANE = Part(Role.INFRASTRUCTURE), Part(Role.CONTROL_PLANE)
ENTRY_LABELS = {Role.DEPLOYMENT: keys.TOPOLOGY_DEPLOYMENT, Role.POOL: keys.TOPOLOGY_POOL}


class Piece(StrEnum):
    """One of a part's objects. `MAIN` refers to the next two, which are templates except in a pool."""

    MAIN = "main"
    INFRASTRUCTURE = "infrastructure"
    BOOTSTRAP = "bootstrap"
    HEALTH_CHECK = "healthCheck"


class Worker(NamedTuple):
    """An entry of the topology, and the worker class that it names."""

    entry: DeploymentTopology | PoolTopology
    cls: DeploymentClass | PoolClass


@dataclass(frozen=True)
class Blueprint:
    """Two blueprints are equal if they give the same objects, so one can be the key of a cached render."""

    digest: str
    key: Key = field(compare=False)
    metadata: TemplateMetadata = field(compare=False, repr=False)
    network: ClusterNetwork = field(compare=False, repr=False)
    topology: Topology = field(compare=False, repr=False)
    cls: ClusterClass = field(compare=False, repr=False)
    templates: Mapping[TemplateRef, Json] = field(compare=False, repr=False)
    contract: str = field(compare=False)
    """The contract that the control plane follows, at the API version that the class names."""
    workers: Mapping[Part, Worker] = field(compare=False, repr=False)

    @staticmethod
    def of(
        cluster: Cluster,
        cls: ClusterClass,
        templates: Mapping[TemplateRef, Json],
        contract: str = CONTRACTS[0],
    ) -> "Blueprint":
        """Raises Rejected if the Cluster has no topology, or asks for a worker class that there is not."""
        if (topology := cluster.spec.topology) is None:
            raise Rejected(f"Cluster {cluster.name} has no spec.topology")
        annotations = _lasting(cluster.annotations)
        annotations.pop(CONVERSION_DATA, None)
        metadata = TemplateMetadata(labels=_lasting(cluster.labels) | labels_of(cluster.name), annotations=annotations)
        copies = {ref: _essence(template) for ref, template in templates.items()}
        network, workers = cluster.spec.cluster_network, dict(_workers(topology, cls))
        inputs = cluster.key, metadata, network, topology, cls.key, cls.spec, cls.status.variables, contract
        digest = digest_of([inputs, list(copies.values())])
        return Blueprint(digest, cluster.key, metadata, network, topology, cls, copies, contract, workers)

    @property
    def parts(self) -> list[Part]:
        """In the order in which they are created and upgraded."""
        return [INFRASTRUCTURE, CONTROL_PLANE, *self.workers]

    def sources(self, part: Part) -> dict[Piece, TemplateRef]:
        """The class's templates from which a part's objects are made."""
        spec = self.cls.spec
        if part == INFRASTRUCTURE:
            return {Piece.MAIN: spec.infrastructure.template_ref}
        if part == CONTROL_PLANE:
            hosts = spec.control_plane.machine_infrastructure
            main = {Piece.MAIN: spec.control_plane.template_ref}
            return main | {Piece.INFRASTRUCTURE: hosts.template_ref} if hosts else main
        cls = self.workers[part].cls
        return {Piece.BOOTSTRAP: cls.bootstrap.template_ref, Piece.INFRASTRUCTURE: cls.infrastructure.template_ref}

    def kind_of(self, part: Part, piece: Piece) -> str:
        """The kind of what is made from one of `sources`."""
        kind = self.sources(part)[piece].kind
        return kind if is_template(part, piece) else kind.removesuffix("Template")


def is_template(part: Part, piece: Piece) -> bool:
    """Whether the piece is a copy of a template, which is replaced rather than changed."""
    return piece in (Piece.INFRASTRUCTURE, Piece.BOOTSTRAP) and part.role is not Role.POOL


def labels_of(cluster_name: str) -> dict[str, str]:
    """The labels of a Cluster with a topology, and of all that is made for it."""
    return {keys.CLUSTER_NAME: cluster_name, keys.TOPOLOGY_OWNED: ""}


def digest_of(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]


def _workers(topology: Topology, cls: ClusterClass) -> Iterator[tuple[Part, Worker]]:
    for role in ENTRY_LABELS:
        classes = {each.class_name: each for each in dig(cls.spec.workers, role)}
        for entry in dig(topology.workers, role):
            part = Part(role, entry.name)
            if entry.class_name not in classes:
                raise Rejected(f"spec.topology.workers.{part}.class: {cls} has no {role} class {entry.class_name}")
            yield part, Worker(entry, classes[entry.class_name])


def _essence(template: Json) -> Json:
    """A template without its status, and without the metadata that the API server or a restore has added."""
    stored = template["metadata"]
    metadata = {name: stored[name] for name in ("name", "namespace") if name in stored}
    metadata |= {name: _lasting(stored.get(name) or {}) for name in ("labels", "annotations")}
    return {name: template[name] for name in ("apiVersion", "kind", "spec") if name in template} | {
        "metadata": metadata
    }


def _lasting(entries: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not key.startswith(_PASSING)}
