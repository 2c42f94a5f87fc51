"""Gathers the variables of a class: those of its spec, and those that its patches' extensions define."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from capyard.api.clusterclass import (
    INLINE_SOURCE,
    ClassPatch,
    ClassVariable,
    ClusterClass,
    FoundDefinition,
    FoundVariable,
)
from capyard.engine.observations import Observation, ObservationContext, Unknown
from capyard.engine.view import View
from capyard.hooks.patches import discover_variables
from capyard.kube.objects import to_json
from capyard.messages import first_lines
from capyard.topology.sandbox import Rejected
from capyard.topology.variables import definitions, schemas

_FLAGS = ("uniqueItems", "exclusiveMinimum", "exclusiveMaximum", schemas.INT_OR_STRING, schemas.PRESERVE_UNKNOWN)


class Found(NamedTuple):
    variables: tuple[FoundVariable, ...]
    failure: str = ""


@dataclass(frozen=True)
class Faults(Observation[str]):
    """What is wrong with the variables that an extension defines, which no admission has seen. Empty if nothing is."""

    account: str
    variables: bytes
    """As JSON, since a schema cannot be hashed."""

    async def read(self, context: ObservationContext) -> str:
        variables = msgspec.json.decode(self.variables, type=tuple[ClassVariable, ...])
        try:
            errors = await context.environment.sandbox.run(self.account, definitions.errors, variables, "variables")
        except Rejected as error:
            return str(error)
        return "; ".join(first_lines([str(error) for error in errors], 5))

    def lasts(self, value: str) -> None:
        return None


def found(cluster_class: ClusterClass, view: View) -> Found:
    """While an extension fails, the variables stay as they were last found."""
    by_source, failures = {INLINE_SOURCE: cluster_class.spec.variables}, []
    for patch in cluster_class.discovering_patches:
        if isinstance(discovered := _discovered(cluster_class, patch, view), Unknown):
            failures.append(f'The variables of patch "{patch.name}" cannot be discovered: {discovered.reason}')
        else:
            by_source[patch.name] = discovered
    if failures:
        return Found(cluster_class.status.variables, "\n".join(failures))
    variables = _merged(by_source)
    if conflicts := [each.name for each in variables if each.definitions_conflict]:
        return Found(variables, f"The following variables have conflicting schemas: {', '.join(conflicts)}")
    return Found(variables)


def _discovered(cluster_class: ClusterClass, patch: ClassPatch, view: View) -> tuple[ClassVariable, ...] | Unknown:
    if isinstance(answer := discover_variables(view, cluster_class, patch), Unknown):
        return answer
    if isinstance(faults := view.observe(Faults(str(cluster_class.key), msgspec.json.encode(answer.value))), Unknown):
        return faults
    return Unknown(faults.value) if faults.value else answer.value


def _merged(by_source: Mapping[str, Sequence[ClassVariable]]) -> tuple[FoundVariable, ...]:
    by_name: defaultdict[str, list[FoundDefinition]] = defaultdict(list)
    for source, variables in by_source.items():
        for each in variables:
            by_name[each.name].append(
                FoundDefinition(
                    source=source,
                    required=each.required,
                    schema=each.schema,
                    deprecated_metadata=each.deprecated_metadata,
                )
            )
    return tuple(
        FoundVariable(name=name, definitions=tuple(listed), definitions_conflict=_differ(listed))
        for name, listed in sorted(by_name.items())
    )


def _differ(listed: Sequence[FoundDefinition]) -> bool:
    meanings = [_without_false_flags(to_json(each) | {"from": ""}) for each in listed]
    return any(each != meanings[0] for each in meanings)


def _without_false_flags(value: Any) -> Any:
    """In a schema, a flag that is false means the same as none."""
    if isinstance(value, list):
        return [_without_false_flags(each) for each in value]
    if isinstance(value, dict):
        return {name: _without_false_flags(each) for name, each in value.items() if each or name not in _FLAGS}
    return value
