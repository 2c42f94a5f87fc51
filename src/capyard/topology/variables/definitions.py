"""Which variables a class has. Its own come from its spec, so a status that a restore has dropped stops nothing."""

from collections.abc import Sequence

from capyard.api import conditions
from capyard.api.clusterclass import VARIABLES_READY, ClassVariable, ClusterClass, VariableDefinition
from capyard.kube.admission import FieldError


def is_ready(cluster_class: ClusterClass) -> bool:
    """Whether all variables are known. Those of extensions are known once the class's status lists them."""
    status = cluster_class.status
    is_current = status.observed_generation == cluster_class.metadata.generation
    return not cluster_class.discovering_patches or (
        is_current and conditions.is_true(status.conditions, VARIABLES_READY)
    )


def definitions_of(cluster_class: ClusterClass) -> dict[str, VariableDefinition]:
    """By name, and sorted by it."""
    sources = {patch.name for patch in cluster_class.discovering_patches}
    found: dict[str, VariableDefinition] = {
        variable.name: definition
        for variable in cluster_class.status.variables
        for definition in variable.definitions
        if definition.source in sources
    }
    found.update((variable.name, variable) for variable in cluster_class.spec.variables)
    return dict(sorted(found.items()))


def errors(variables: Sequence[ClassVariable], path: str) -> list[FieldError]:
    """What is wrong with the definitions. Runs users' rules, so call it in a sandbox."""
    from capyard.topology.variables import structure  # On a plane, only the workers need CEL.

    return structure.definition_errors(variables, path)
