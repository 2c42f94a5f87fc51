"""Fills in and checks the values that a topology gives to the variables of its class."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from capyard.api.clusterclass import ClusterClass, VariableDefinition
from capyard.api.topology import (
    ControlPlaneTopology,
    DeploymentTopology,
    PoolTopology,
    Topology,
    Variable,
    VariableOverrides,
    WorkersTopology,
)
from capyard.kube.admission import FieldError, forbidden, required
from capyard.kube.objects import Json, to_json
from capyard.messages import first_lines, first_names
from capyard.topology.sandbox import Rejected, Sandbox, blaming
from capyard.topology.variables import schemas
from capyard.topology.variables.definitions import definitions_of

Definitions = Mapping[str, VariableDefinition]
_Variables = tuple[Variable, ...]
_Part = TypeVar("_Part", ControlPlaneTopology, DeploymentTopology, PoolTopology)

VARIABLES = "spec.topology.variables"
_MOST_ERRORS = 20


class Resolved(NamedTuple):
    """A topology with its defaults, and what is wrong with its values."""

    topology: Topology
    errors: dict[str, list[FieldError]]
    """By the variable's name."""


async def resolve(cluster_class: ClusterClass, topology: Topology, sandbox: Sandbox) -> Topology:
    """The topology with its defaults. Raises Rejected if its values do not fit the class."""
    definitions = definitions_of(cluster_class)
    if not definitions and not any(variables for _, variables in places(topology)):
        return topology
    resolved = await sandbox.run(str(cluster_class.key), check, definitions, topology, None)
    if errors := [str(error) for listed in resolved.errors.values() for error in listed]:
        raise Rejected("; ".join(first_lines(errors, 5)))
    return resolved.topology


def check(definitions: Definitions, topology: Topology, old: Topology | None) -> Resolved:
    """Runs users' rules, so call it in a sandbox. `old` is the stored topology, for rules that use `oldSelf`."""
    topology = with_defaults(definitions, topology)
    schema_of = _schemas(definitions)
    old_values = {(path, each.name): each.value for path, variables in places(old) for each in variables}
    given = {each.name for each in topology.variables}
    errors = {name: list[FieldError]() for name in definitions}
    for name, definition in definitions.items():
        if definition.required and name not in given:
            errors[name].append(required(VARIABLES, f'required variable "{name}" must be set'))
    for place, variables in places(topology):
        for each in variables:
            name, path = each.name, f"{place}[{each.name}]"
            if name in definitions:
                with blaming(f'variable "{name}"'):
                    errors[name] += _errors(each.value, old_values.get((place, name)), schema_of[name], f"{path}.value")
            else:
                known = first_names(list(definitions), 20) or "none"
                errors.setdefault(name, []).append(forbidden(path, f"variable is not defined; the class has {known}"))
    return Resolved(topology, errors)


def _errors(value: object, old: object, schema: Json, path: str) -> list[FieldError]:
    from capyard.topology.variables import rules  # On a plane, only the workers need CEL.

    return (
        list(islice(schemas.errors(value, schema, path), _MOST_ERRORS))
        or rules.errors(value, old, schema, path)[:_MOST_ERRORS]
    )


def with_defaults(definitions: Definitions, topology: Topology) -> Topology:
    """A variable that is left out appears only if its schema has a default at the top. An override never does."""
    schema_of = _schemas(definitions)

    def filled(variables: _Variables) -> _Variables:
        return tuple(
            replace(each, value=schemas.filled(each.value, schema_of.get(each.name, {}))) for each in variables
        )

    given = {each.name for each in topology.variables}
    added = (
        Variable(name=name, value=None) for name, each in schema_of.items() if name not in given and "default" in each
    )
    return _with_variables(replace(topology, variables=(*topology.variables, *added)), filled)


def places(topology: Topology | None) -> Iterator[tuple[str, _Variables]]:
    """Each list of values in a topology, with its path."""
    if topology is None:
        return
    yield VARIABLES, topology.variables
    for path, part in topology.parts():
        yield f"{path}.variables.overrides", part.variables.overrides


def _with_variables(topology: Topology, change: Callable[[_Variables], _Variables]) -> Topology:
    """Empty parts stay the same objects, since an equal copy would be encoded as `{}`, which the schema refuses."""

    def changed(part: _Part) -> _Part:
        overrides = part.variables.overrides
        return replace(part, variables=VariableOverrides(overrides=change(overrides))) if overrides else part

    deployments, pools = topology.workers.machine_deployments, topology.workers.machine_pools
    if deployments or pools:
        workers = WorkersTopology(
            machine_deployments=tuple(changed(each) for each in deployments),
            machine_pools=tuple(changed(each) for each in pools),
        )
        topology = replace(topology, workers=workers)
    return replace(topology, variables=change(topology.variables), control_plane=changed(topology.control_plane))


def _schemas(definitions: Definitions) -> dict[str, Json]:
    return {name: to_json(each.schema.open_api_v3_schema) for name, each in definitions.items()}
