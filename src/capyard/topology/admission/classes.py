"""What a ClusterClass may be, taken alone, and which classes can take each other's place."""

import re
from collections.abc import Iterator
from itertools import pairwise

from capyard.api import versions
from capyard.api.admission import topologies
from capyard.api.admission.checks import FieldWarning, Findings
from capyard.api.clusterclass import ClusterClass, DeploymentClass
from capyard.api.common import DNS_SUBDOMAIN, TemplateRef
from capyard.api.templates import TemplateError
from capyard.kube.admission import FieldError, forbidden, invalid
from capyard.kube.objects import GroupKind, group_kind_of
from capyard.topology import names
from capyard.topology.admission import patches
from capyard.topology.sandbox import blaming
from capyard.topology.variables import definitions

_HOSTS = "spec.controlPlane.machineInfrastructure.templateRef"


def findings(cluster_class: ClusterClass) -> list[FieldError | FieldWarning]:
    """Runs users' templates and rules, so call it in a sandbox."""
    return [
        *_templates(cluster_class),
        *_settings(cluster_class),
        *_naming(cluster_class),
        *_versions(cluster_class.spec.kubernetes_versions),
        *definitions.errors(cluster_class.spec.variables, "spec.variables"),
        *patches.errors(cluster_class),
    ]


def incompatibilities(old: ClusterClass, new: ClusterClass) -> Iterator[FieldError]:
    """A cluster cannot change its providers. Only its workers' bootstrap templates may become another kind."""
    before, after = old.template_refs(), new.template_refs()
    if (_HOSTS in before) != (_HOSTS in after):
        yield forbidden(_HOSTS, "cannot be added or removed, since a control plane has Machines or has none")
    for path, ref in after.items():
        if path in before and not path.endswith(".bootstrap.templateRef"):
            yield from kind_change(path, kind_of(before[path]), kind_of(ref))


def kind_change(path: str, old: GroupKind, new: GroupKind) -> Iterator[FieldError]:
    for field, was, becomes in (("apiVersion", old.group, new.group), ("kind", old.kind, new.kind)):
        if was != becomes:
            detail = f'cannot be changed from "{was}" to "{becomes}", to prevent incompatible changes in the Clusters'
            yield forbidden(f"{path}.{field}", detail)


def kind_of(ref: TemplateRef) -> GroupKind:
    return group_kind_of(ref.api_version, ref.kind)


def _templates(cluster_class: ClusterClass) -> Findings:
    for path, ref in cluster_class.template_refs().items():
        if not re.fullmatch(r".+Template", ref.kind):
            yield invalid(f"{path}.kind", ref.kind, 'must be the kind of a template, which ends in "Template"')


def _settings(cluster_class: ClusterClass) -> Findings:
    control_plane = cluster_class.spec.control_plane
    yield from topologies.machine_settings("spec.controlPlane", control_plane)
    if control_plane.health_check.is_defined and control_plane.machine_infrastructure is None:
        yield forbidden("spec.controlPlane.healthCheck", "needs spec.controlPlane.machineInfrastructure")
    for path, each in cluster_class.worker_classes().items():
        yield from topologies.machine_settings(path, each)


def _naming(cluster_class: ClusterClass) -> Findings:
    """Tries each naming template on an example."""
    spec = cluster_class.spec
    named = [
        ("spec.infrastructure", spec.infrastructure.naming, ""),
        ("spec.controlPlane", spec.control_plane.naming, ""),
    ]
    for path, each in cluster_class.worker_classes().items():
        named.append((path, each.naming, "machineDeployment" if isinstance(each, DeploymentClass) else "machinePool"))
    for path, naming, role in named:
        if naming.template:
            with blaming(field := f"{path}.naming.template"):
                if objection := _objection_to_naming(naming.template, role):
                    yield invalid(field, naming.template, objection)


def _objection_to_naming(template: str, role: str) -> str | None:
    try:
        example = names.name_from(template, "cluster", "bcdfg", (role, "entry") if role else None)
    except TemplateError as error:
        return f"{error}; it can use .cluster.name{f', .{role}.topologyName' if role else ''} and .random"
    if not re.fullmatch(DNS_SUBDOMAIN, example):
        return f"gives names such as {example!r}; a name has lowercase letters and digits, joined by '-' or '.'"
    return None


def _versions(listed: tuple[str, ...]) -> Findings:
    readable = []
    for index, version in enumerate(listed):
        try:
            readable.append((f"spec.kubernetesVersions[{index}]", version, versions.minor_of(version)))
        except ValueError:
            yield invalid(f"spec.kubernetesVersions[{index}]", version, "must be a valid semantic version")
    for (_, earlier, minor), (path, version, next_minor) in pairwise(readable):
        if not versions.is_later(version, earlier):
            yield invalid(path, version, f"must be greater than {earlier}, as the list goes from the lowest up")
        elif next_minor > minor.next:
            yield invalid(path, version, f"skips a minor version; list one of {minor.next} before it")
