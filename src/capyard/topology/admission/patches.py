"""What the patches of a class may be. Each error names its patch."""

import re
from collections.abc import Iterator, Sequence

from capyard.api import keys
from capyard.api.clusterclass import (
    BUILTIN,
    INLINE_SOURCE,
    ClassPatch,
    ClusterClass,
    DeploymentClass,
    JSONPatch,
    PatchSelector,
    PoolClass,
)
from capyard.api.common import TemplateRef
from capyard.kube.admission import FieldError, invalid, required
from capyard.kube.objects import dig
from capyard.messages import first_names
from capyard.topology.patches.inline import variable_path
from capyard.topology.patches.selectors import names_class
from capyard.topology.sandbox import Rejected, blaming

_Errors = Iterator[FieldError]

_METADATA = ("metadata.labels", "metadata.annotations")
_OF_WORKERS = ("class", "name", "replicas", "topologyName", "version", *_METADATA)
_OF_WORKERS_TEMPLATES = ("bootstrap.configRef.name", "infrastructureRef.name")
_BUILTINS = {
    "cluster": (
        *("name", "namespace", "uid", *_METADATA),
        *("topology", "topology.version", "topology.class", "topology.classNamespace"),
        *("topology.classRef.name", "topology.classRef.namespace"),
        *("network", "network.serviceDomain", "network.services", "network.pods"),
    ),
    "controlPlane": ("name", "replicas", "version", *_METADATA, "machineTemplate.infrastructureRef.name"),
    "machineDeployment": (*_OF_WORKERS, *_OF_WORKERS_TEMPLATES),
    "machinePool": (*_OF_WORKERS, *_OF_WORKERS_TEMPLATES),
}
"""What `valueFrom.variable` may name under `builtin`."""


def errors(cluster_class: ClusterClass) -> _Errors:
    """Compiles users' templates, so call it in a sandbox."""
    taken = {INLINE_SOURCE}
    for index, patch in enumerate(cluster_class.spec.patches):
        path = f"spec.patches[{index}]"
        if patch.name in taken:
            yield invalid(f"{path}.name", patch.name, f'patch names must be unique, and cannot be "{INLINE_SOURCE}"')
        taken.add(patch.name)
        with blaming(f'patch "{patch.name}"'):
            for error in _patch_errors(path, patch, cluster_class):
                yield error._replace(detail=f'{error.detail} (in patch "{patch.name}")')


def _patch_errors(path: str, patch: ClassPatch, cluster_class: ClusterClass) -> _Errors:
    yield from _template_errors(f"{path}.enabledIf", patch.enabled_if)
    if bool(patch.definitions) == bool(external := patch.external):
        yield required(path, "set exactly one of definitions and external")
    if external and not (external.generate_patches_extension or external.validate_topology_extension):
        yield required(f"{path}.external", "set generatePatchesExtension, validateTopologyExtension, or both")
    variables = [variable.name for variable in cluster_class.spec.variables]
    for number, definition in enumerate(patch.definitions):
        yield from _selector_errors(f"{path}.definitions[{number}].selector", definition.selector, cluster_class)
        for index, change in enumerate(definition.json_patches):
            own = f"{path}.definitions[{number}].jsonPatches[{index}]"
            if objection := _objection_to_path(change):
                yield invalid(f"{own}.path", change.path, objection)
            if change.op != "remove":
                yield from _value_errors(own, change, variables)


def _selector_errors(path: str, selector: PatchSelector, cluster_class: ClusterClass) -> _Errors:
    spec, targets = cluster_class.spec, selector.match_resources
    chosen: dict[str, tuple[object, list[TemplateRef]]] = {}
    if targets.infrastructure_cluster:
        chosen["infrastructureCluster"] = True, [spec.infrastructure.template_ref]
    if targets.control_plane:
        holders = (spec.control_plane, spec.control_plane.machine_infrastructure)
        chosen["controlPlane"] = True, [holder.template_ref for holder in holders if holder]
    workers: dict[str, Sequence[DeploymentClass | PoolClass]] = {
        "machineDeploymentClass": spec.workers.machine_deployments,
        "machinePoolClass": spec.workers.machine_pools,
    }
    for field, classes in workers.items():
        for index, name in enumerate(dig(targets, field, "names") or ()):
            chosen[f"{field}.names[{index}]"] = name, _templates_of(name, classes)
    if not chosen:
        yield required(f"{path}.matchResources", "no selector enabled; say where the template is used")
    for field, (value, refs) in chosen.items():
        used = list(dict.fromkeys(f"{ref.kind} ({ref.api_version})" for ref in refs))
        if isinstance(value, str) and not _is_class_pattern(value):
            yield invalid(f"{path}.matchResources.{field}", value, "may have one *, at its start or at its end")
        elif (wanted := f"{selector.kind} ({selector.api_version})") not in used:
            found = f"it has {' and '.join(used)}" if used else "it has no such worker class"
            yield invalid(f"{path}.matchResources.{field}", value, f"the class has no {wanted} there; {found}")


def _templates_of(pattern: str, classes: Sequence[DeploymentClass | PoolClass]) -> list[TemplateRef]:
    named = [each for each in classes if names_class(pattern, each.class_name)]
    return [holder.template_ref for each in named for holder in (each.bootstrap, each.infrastructure)]


def _is_class_pattern(name: str) -> bool:
    return "*" not in name or (
        bool(re.fullmatch(r"\*[^*]*|[^*]*\*", name)) and keys.is_label_key(name.replace("*", "a"))
    )


def _objection_to_path(change: JSONPatch) -> str | None:
    if change.path != "/spec" and not change.path.startswith("/spec/"):
        return 'must start with "/spec"'
    if re.search(r"~(?![01])", change.path):
        return "is not a JSON pointer, in which ~ is written ~0 and / is written ~1"
    indexes = [int(step) for step in change.path.split("/") if re.fullmatch(r"[-+]?[0-9]{1,18}", step)]
    if indexes and change.op != "add":
        return f"elements in arrays cannot be accessed in a {change.op} operation"
    return 'arrays can only be accessed using "0" (prepend) or "-" (append)' if any(indexes) else None


def _value_errors(path: str, change: JSONPatch, variables: Sequence[str]) -> _Errors:
    source = change.value_from
    if (change.value is None) == (source is None):
        yield required(path, f"set exactly one of value and valueFrom to {change.op} {change.path}")
    if source is None:
        return
    if bool(source.variable) == bool(source.template):
        yield required(f"{path}.valueFrom", "set exactly one of variable and template")
    yield from _template_errors(f"{path}.valueFrom.template", source.template)
    if source.variable and (objection := _objection_to_variable(source.variable, variables)):
        yield invalid(f"{path}.valueFrom.variable", source.variable, objection)


def _objection_to_variable(reference: str, variables: Sequence[str]) -> str | None:
    if reference.startswith(f"{BUILTIN}."):
        part, _, field = reference.removeprefix(f"{BUILTIN}.").partition(".")
        known = _BUILTINS.get(part)
        if known and (not field or field in known):
            return None
        return f"not a defined builtin variable; known here: {', '.join(known or _BUILTINS)}"
    try:
        name = variable_path(reference)[0]
    except Rejected as error:
        return str(error)
    return (
        None
        if name in variables
        else f'variable "{name}" cannot be found; the class has {first_names(variables, 20) or "none"}'
    )


def _template_errors(path: str, source: str) -> _Errors:
    if source:
        from capyard.topology.patches import templates  # Slow to import, and on a plane only the workers need it.

        try:
            templates.check(source)
        except Rejected as error:
            yield FieldError(path, "FieldValueInvalid", str(error))
