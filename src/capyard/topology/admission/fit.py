"""Whether a topology fits its class. The same rules judge an edit of either."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from capyard.api import versions
from capyard.api.admission.topologies import is_autoscaled
from capyard.api.clusterclass import ClusterClass, DeploymentClass
from capyard.api.topology import ControlPlaneTopology, DeploymentTopology, PoolTopology, Topology
from capyard.kube.admission import FieldError, forbidden, invalid
from capyard.topology.variables import definitions_of, values


class Misfit(NamedTuple):
    """An error in a topology, and the field of the class that it conflicts with."""

    error: FieldError
    class_field: str

    @property
    def place(self) -> tuple[str, str]:
        return self.error.field, self.class_field


def misfits(
    cluster_class: ClusterClass, topology: Topology, old: Topology | None, with_variables: bool
) -> list[Misfit]:
    """Runs users' rules if `with_variables`, so call it in a sandbox. `old` is for the rules that use `oldSelf`."""
    found = list(_version(cluster_class, topology.version))
    for path, part in topology.parts():
        if isinstance(part, ControlPlaneTopology):
            found += _control_plane(cluster_class, path, part)
        else:
            found += _workers(cluster_class, path, part)
    if with_variables:
        errors = values.check(definitions_of(cluster_class), topology, old).errors
        found += [Misfit(error, f"spec.variables[{name}]") for name, each in errors.items() for error in each]
    return found


def new_misfits(
    old: ClusterClass, new: ClusterClass, topologies: Sequence[Topology], with_variables: bool
) -> list[list[Misfit]]:
    """For each topology, what an edit of its class would break. Call it in a sandbox."""

    def broken(topology: Topology) -> list[Misfit]:
        after = misfits(new, topology, None, with_variables)
        before = {each.place for each in misfits(old, topology, None, with_variables)} if after else set()
        return [each for each in after if each.place not in before]

    return [broken(topology) for topology in topologies]


def _version(cluster_class: ClusterClass, version: str) -> Iterator[Misfit]:
    listed = cluster_class.spec.kubernetes_versions
    if listed and not any(versions.same_version(version, each) for each in listed):
        detail = f"must match one of the versions defined in the ClusterClass: {', '.join(listed)}"
        yield Misfit(invalid("spec.topology.version", version, detail), "spec.kubernetesVersions")


def _control_plane(cluster_class: ClusterClass, path: str, entry: ControlPlaneTopology) -> Iterator[Misfit]:
    offered = cluster_class.spec.control_plane
    if entry.health_check.is_defined and offered.machine_infrastructure is None:
        detail = "needs a ClusterClass with spec.controlPlane.machineInfrastructure"
        yield Misfit(forbidden(f"{path}.healthCheck", detail), "spec.controlPlane.machineInfrastructure")
    if entry.health_check.enabled and not (entry.health_check.is_defined or offered.health_check.is_defined):
        yield _no_health_check(path, "spec.controlPlane")


def _workers(cluster_class: ClusterClass, path: str, entry: DeploymentTopology | PoolTopology) -> Iterator[Misfit]:
    sort = "machineDeployments" if isinstance(entry, DeploymentTopology) else "machinePools"
    classes = cluster_class.worker_classes()
    offered = classes.get(class_path := f"spec.workers.{sort}[{entry.class_name}]")
    if offered is None:
        known = ", ".join(each.class_name for own, each in classes.items() if sort in own) or "none"
        detail = f"does not exist in ClusterClass {cluster_class.name}, whose classes of {sort} are: {known}"
        yield Misfit(invalid(f"{path}.class", entry.class_name, detail), f"spec.workers.{sort}")
    elif isinstance(entry, DeploymentTopology) and isinstance(offered, DeploymentClass):
        if entry.health_check.enabled and not (entry.health_check.is_defined or offered.health_check.is_defined):
            yield _no_health_check(path, class_path)
        if entry.replicas is not None and is_autoscaled(offered):
            detail = f"cannot be set, as the class {entry.class_name} has autoscaler annotations"
            yield Misfit(invalid(f"{path}.replicas", entry.replicas, detail), f"{class_path}.metadata.annotations")


def _no_health_check(path: str, class_path: str) -> Misfit:
    detail = "cannot be true, as neither the Cluster nor the ClusterClass defines this health check"
    return Misfit(forbidden(f"{path}.healthCheck.enabled", detail), f"{class_path}.healthCheck")
