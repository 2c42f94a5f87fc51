"""Which templates a patch's selector chooses."""

from collections.abc import Iterable

from capyard.api.clusterclass import BUILTIN, PatchSelector
from capyard.api.hooks import Item
from capyard.kube.objects import dig


def selects(selector: PatchSelector, item: Item) -> bool:
    if (selector.api_version, selector.kind) != (item.object["apiVersion"], item.object["kind"]):
        return False
    targets, holder = selector.match_resources, item.holder_reference
    match holder.kind:
        case "MachineDeployment":
            return _has_class(dig(targets.machine_deployment_class, "names") or (), item, "machineDeployment")
        case "MachinePool":
            return _has_class(dig(targets.machine_pool_class, "names") or (), item, "machinePool")
        case "Cluster" if holder.field_path == "spec.infrastructureRef":
            return bool(targets.infrastructure_cluster)
        case _:  # The control plane, or the template for its hosts.
            return bool(targets.control_plane)


def names_class(pattern: str, class_name: str) -> bool:
    """Whether a selector's name, which may begin or end with `*`, stands for a worker class."""
    return (
        pattern == class_name
        or (pattern.startswith("*") and class_name.endswith(pattern[1:]))
        or (pattern.endswith("*") and class_name.startswith(pattern[:-1]))
    )


def _has_class(patterns: Iterable[str], item: Item, builtin: str) -> bool:
    name = next((dig(each.value, builtin, "class") for each in item.variables if each.name == BUILTIN), None)
    return name is not None and any(names_class(pattern, name) for pattern in patterns)
