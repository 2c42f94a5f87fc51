"""The status of a ClusterClass. The ownership table makes the class an owner of its templates."""

from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions
from capyard.api.clusterclass import VARIABLES_READY, ClusterClass
from capyard.api.common import Condition, ContractRef, DeprecatedConditions, OldCondition, OldConditions
from capyard.api.contract import Missing
from capyard.controllers.clusterclass import variables
from capyard.engine.controller import Outcome
from capyard.engine.view import View
from capyard.kube.objects import group_of

_REFERENCES, _OLD_VARIABLES = "RefVersionsUpToDate", "VariablesReconciled"
_DISCOVERY_FAILED = "VariableDiscoveryFailed"


def decide(cluster_class: ClusterClass, view: View, now: datetime, seed: int) -> Outcome:
    if cluster_class.deleting:
        return Outcome()
    status, generation = cluster_class.status, cluster_class.metadata.generation
    found = variables.found(cluster_class, view)
    both = _of_variables(found.failure), _of_references(cluster_class, view)
    new, old = [pair[0] for pair in both], [pair[1] for pair in both]
    old_conditions = conditions.merge_old(status.deprecated.v1beta1.conditions, old, now)
    return Outcome(
        status=replace(
            status,
            variables=found.variables,
            observed_generation=generation,
            conditions=conditions.merge(status.conditions, new, generation, now),
            deprecated=DeprecatedConditions(v1beta1=OldConditions(conditions=old_conditions)),
        )
    )


def _of_variables(failure: str) -> tuple[Condition, OldCondition]:
    if not failure:
        return conditions.true(VARIABLES_READY, VARIABLES_READY), conditions.old_true(_OLD_VARIABLES)
    return (
        conditions.false(VARIABLES_READY, _DISCOVERY_FAILED, failure),
        conditions.old_false(_OLD_VARIABLES, _DISCOVERY_FAILED, "Error", failure),
    )


def _of_references(cluster_class: ClusterClass, view: View) -> tuple[Condition, OldCondition]:
    missing, outdated = [], []
    for ref in dict.fromkeys(cluster_class.template_refs().values()):
        wanted = ContractRef(api_group=group_of(ref.api_version), kind=ref.kind, name=ref.name)
        if isinstance(found := view.resolve(cluster_class.namespace, wanted), Missing):
            missing.append(f"* {found.message}")
        elif found.kind.api_version != ref.api_version:
            current = ref.api_version.rpartition("/")[2]
            outdated.append(f"* {ref.kind} {ref.name}: current: {current}, latest: {found.kind.version}")
    if missing:
        message = "\n".join(["Some templates of the class cannot be found:", *missing])
        return (
            conditions.unknown(_REFERENCES, "InternalError", message),
            conditions.old_unknown(_REFERENCES, "InternalError", message),
        )
    if outdated:
        message = "\n".join(["The following templateRefs are not using the latest apiVersion:", *outdated])
        return (
            conditions.false(_REFERENCES, "RefVersionsNotUpToDate", message),
            conditions.old_false(_REFERENCES, "OutdatedRefVersions", "Warning", message),
        )
    return conditions.true(_REFERENCES, _REFERENCES), conditions.old_true(_REFERENCES)
