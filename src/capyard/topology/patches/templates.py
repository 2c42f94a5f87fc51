"""Renders the Go templates of patches, as Go's `text/template` does."""

import json
import re
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any

import gotpl
from gotpl.compile.compiler import compile_template
from gotpl.compile.instructions import Program
from gotpl.parse import nodes
from gotpl.parse.parser import parse_template
from gotpl.runtime.sync_vm import render_program

from capyard.kube import yaml
from capyard.kube.objects import Json
from capyard.topology.patch_inputs import UNSTABLE
from capyard.topology.patches import functions
from capyard.topology.sandbox import Rejected

# What `semver` and `buildCustomCert` return has fields and methods. Nothing else of Python's may be reached.
_POLICY = gotpl.SandboxPolicy(
    allow_attributes=("Major", "Minor", "Patch", "Cert", "Key"),
    allow_methods=("Prerelease", "Metadata", "Original", "Compare", *functions.Version.ADDED_METHODS),
)
_BUDGET = gotpl.ExecutionBudget(max_output_chars=functions.MAX_SIZE, max_iterations=100_000, max_template_depth=200)
_WHOLE_VALUE = re.compile(r"[.$](?!\w)")
"""Finds `.` or `$` alone, through which a template can read a variable without naming it."""


def check(source: str) -> None:
    """Raises Rejected if the template is malformed, or calls a function that a patch may not use."""
    _compiled(source)


def value_of(source: str, values: Json) -> Any:
    """The template's output, read as YAML. Raises Rejected."""
    try:
        documents = yaml.load_all(render(source, values).encode(errors="replace"), "output", strict=False)
    except yaml.YamlError as error:
        raise Rejected(f"line {error.line} of the template's output: {error.cause}") from None
    return documents[0].value if documents else None


def render(source: str, values: Json) -> str:
    """Raises Rejected."""
    reads_all = _WHOLE_VALUE.search(source)
    return _rendered(source, json.dumps({name: each for name, each in values.items() if reads_all or name in source}))


@lru_cache(maxsize=256)
def _rendered(source: str, values: str) -> str:
    """Most templates read few variables, and so give the same text for all the Clusters of a class."""
    data = json.loads(values, parse_int=float)  # Go reads every number as a float.
    try:
        with functions.metered():
            return render_program(_compiled(source), data, functions=functions.ALL, sandbox=_POLICY, budget=_BUDGET)
    except gotpl.TemplateExecutionError as error:
        cause = re.sub(r"^(?:attribute|method) '(.*)' is not allowed", r"the value has no field \1", error.message)
        raise Rejected(f"line {error.line}, column {error.column} of the template: {cause}") from None
    except RecursionError:
        raise Rejected("the template or a value is nested too deeply") from None


@lru_cache(maxsize=4096)
def _compiled(source: str) -> Program:
    try:
        tree = parse_template(source, name="tpl", functions=functions.ALL.keys() | UNSTABLE)
        return compile_template(_adapted(tree), source=source)
    except gotpl.TemplateSyntaxError as error:
        cause = str(error).split(": ", 1)[1]
        raise Rejected(f"line {error.line}, column {error.column} of the template: {cause}") from None
    except RecursionError:
        raise Rejected("the template is nested too deeply") from None


def _adapted(node: Any) -> Any:
    """The syntax tree with `_adapt` applied to every node, from the leaves up."""
    if isinstance(node, tuple):
        return tuple(map(_adapted, node))
    if is_dataclass(node) and not isinstance(node, type):
        return _adapt(replace(node, **{field.name: _adapted(getattr(node, field.name)) for field in fields(node)}))
    return node


def _adapt(node: Any) -> Any:
    match node:
        case nodes.IdentifierNode(name=name) if name in UNSTABLE:
            raise Rejected(f"{name} gives another result each time, which would replace Machines without end")
        case nodes.PipeNode():
            return _nested(node)
        case nodes.TemplateCallNode() | nodes.BlockNode():
            return replace(node, pipeline=_counted(node))
    return node


def _nested(pipe: nodes.PipeNode) -> nodes.PipeNode:
    """Turns `a | f b` into `f b (a)`. gotpl would leave a missing value out, where Go passes nil."""
    command, *rest = pipe.commands
    for following in rest:
        command = replace(following, arguments=(*following.arguments, _parenthesized(command)))
    return replace(pipe, commands=(command,))


def _counted(call: nodes.TemplateCallNode | nodes.BlockNode) -> nodes.PipeNode:
    """Passes a named template's argument through a function, since gotpl's budget does not count such calls."""
    place = call.start, call.end
    argument = (nodes.ParenthesizedNode(call.pipeline, (), *place),) if call.pipeline else ()
    command = nodes.CommandNode((nodes.IdentifierNode(functions.IDENTITY, *place), *argument), *place)
    return nodes.PipeNode((), False, (command,), *place)


def _parenthesized(command: nodes.CommandNode) -> nodes.ParenthesizedNode:
    place = command.start, command.end
    return nodes.ParenthesizedNode(nodes.PipeNode((), False, (command,), *place), (), *place)
