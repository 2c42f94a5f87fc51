"""`make docs`: write the command reference from the command line's code, and the field reference from the models."""

import inspect
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec
from cyclopts import App, Argument

from capyard.api.kinds import ALL_MODELS
from capyard.api.openapi import schema_of
from capyard.cli.parser import app
from capyard.kube.objects import Json, Resource
from capyard.providers.kinds import models_of
from capyard.providers.local.provider import Local
from capyard.providers.sim.provider import Sim
from capyard.providers.ssh.provider import SSH

FOLDER = Path(__file__).parent.parent / "docs/reference"

_NOTICE = "<!-- Written by `make docs`. Edit the code, not this page. -->"

_COMMANDS_INTRO = """\
This page lists every command with its flags. `capyard COMMAND --help` prints the same text.
[The command line](command-line.md) explains what the commands have in common, such as exit statuses and input files."""

_FIELDS_INTRO = """\
This page lists the fields of every kind, at the API version that capyard stores. A type that several kinds use is
described once, under [shared types](#shared-types). `kubectl explain` also shows `status.deprecated`, which is left
out here."""

_FIELDS_LEFT_OUT = ("deprecated",)
_IN_EVERY_KIND = ("apiVersion", "kind", "metadata")

Model = type[msgspec.Struct]


def pages() -> dict[Path, str]:
    """The text that each generated page should have."""
    return {FOLDER / "commands.md": _commands_page(), FOLDER / "fields.md": _fields_page()}


def _commands_page() -> str:
    commands = dict(_commands(app, "capyard"))
    overview = [(_link(f"`{name}`", name), _paragraphs(command)[0]) for name, command in commands.items()]
    blocks = [_NOTICE, "# Commands", _COMMANDS_INTRO, _table(("Command", "What it does"), overview)]
    for name, command in commands.items():
        found = command.assemble_argument_collection(default_parameter=app.default_parameter, parse_docstring=True)
        arguments = [each for each in found if each.show]
        blocks += [f"## {name}", f"```\n{_usage(name, arguments)}\n```", *_paragraphs(command)]
        blocks.append(_table(("Argument", "Meaning"), [(_spelling(each), _meaning(each)) for each in arguments]))
    return "\n\n".join(blocks) + "\n"


def _commands(parent: App, name: str) -> Iterator[tuple[str, App]]:
    """Each command by its full name, without aliases."""
    if parent.default_command:
        yield name, parent
    for word in parent:
        if not word.startswith("-") and word == parent[word].name[0]:
            yield from _commands(parent[word], f"{name} {word}")


def _paragraphs(command: App) -> list[str]:
    description = inspect.cleandoc(command.help).partition("\nParameters\n")[0]
    return [" ".join(paragraph.split()) for paragraph in description.strip().split("\n\n")]


def _usage(name: str, arguments: list[Argument]) -> str:
    words = [name]
    for each in arguments:
        if not each.name.startswith("-"):
            words.append(each.name if each.required else f"[{each.name}]")
        elif each.required:
            words.append(f"{each.name} {_placeholder(each)}")
    return " ".join([*words, "[FLAGS]"])


def _spelling(argument: Argument) -> str:
    names = ", ".join(f"`{name}`" for name in argument.names)
    takes_value = argument.name.startswith("-") and not argument.is_flag() and not argument.negatives
    return f"{names} `{_placeholder(argument)}`" if takes_value else names


def _placeholder(argument: Argument) -> str:
    return argument.parameter.metavar or "|".join(argument.get_choices() or ()) or argument.name.lstrip("-").upper()


def _meaning(argument: Argument) -> str:
    sentences = [argument.parameter.help or ""]
    if (default := argument.field_info.default) and default is not argument.field_info.empty:
        show = argument.parameter.show_default
        sentences.append(f"Default: `{show(default) if callable(show) else default}`.")
    sentences += [f"Also read from `${name}`." for name in argument.parameter.env_var or ()]
    return " ".join(sentences)


def _fields_page() -> str:
    kinds = list(ALL_MODELS)
    kinds += [model for provider in (SSH, Local, Sim) for model in models_of(provider)]
    shared = _shared_types(kinds)
    blocks = [_NOTICE, "# Fields", _FIELDS_INTRO]
    by_version: dict[str, list[str]] = {}
    for model in kinds:
        by_version.setdefault(model.KIND.api_version, []).append(_link(model.KIND.kind, model.KIND.kind))
    blocks.append(_table(("API version", "Kinds"), [(f"`{key}`", ", ".join(each)) for key, each in by_version.items()]))
    for model in kinds:
        blocks += _section(f"## {model.KIND.kind}", model, shared)
    blocks.append("## Shared types")
    for model in sorted(shared, key=shared.get):
        blocks += _section(f"### {shared[model]}", model, shared)
    return "\n\n".join(blocks) + "\n"


def _shared_types(kinds: list[Model]) -> dict[Model, str]:
    """The title of each model that more than one field holds. A provider's own few fields stay with their kinds."""
    uses: Counter[Model] = Counter()
    to_visit = list(kinds)
    while to_visit:
        for field in _fields(to_visit.pop()):
            if inner := _model_in(field.type):
                uses[inner] += 1
                if uses[inner] == 1:
                    to_visit.append(inner)
    shared = [model for model, count in uses.items() if count > 1 and not model.__module__.endswith(".specs")]
    titles = {model: model.__name__.lstrip("_") for model in shared}
    if len(set(titles.values())) < len(titles):
        raise ValueError(f"Two shared models have one name, so their links would be wrong: {sorted(titles.values())}")
    return titles


def _fields(model: Model) -> list[msgspec.structs.FieldInfo]:
    left_out = _FIELDS_LEFT_OUT + (_IN_EVERY_KIND if issubclass(model, Resource) else ())
    return [each for each in msgspec.structs.fields(model) if each.encode_name not in left_out]


def _model_in(annotation: Any) -> Model | None:
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _section(heading: str, model: Model, shared: dict[Model, str]) -> list[str]:
    table = _table(("Field", "Type", "Meaning"), list(_rows(model, "", shared)))
    return [block for block in (heading, schema_of(model).get("description"), table) if block]


def _rows(model: Model, prefix: str, shared: dict[Model, str]) -> Iterator[tuple[str, str, str]]:
    """One row for each field. The fields of a model that is not shared follow it, under their full paths."""
    schema = schema_of(model)
    for field in _fields(model):
        name, inner = field.encode_name, _model_in(field.type)
        own = schema["properties"][name]
        type_name = _type_name(own, _link(shared[inner], shared[inner]) if inner in shared else "object")
        required = ", required" if name in schema.get("required", ()) else ""
        yield f"`{prefix}{name}`", type_name + required, _description(own)
        if inner and inner not in shared:
            yield from _rows(inner, f"{prefix}{name}{'[]' if 'items' in own else ''}.", shared)


def _type_name(schema: Json, object_name: str) -> str:
    if "items" in schema:
        return f"list of {_type_name(schema['items'], object_name)}"
    if "additionalProperties" in schema:
        return f"map of {_type_name(schema['additionalProperties'], object_name)}"
    if "properties" in schema:
        return object_name
    if "anyOf" in schema:
        return "integer or string"
    return "time" if schema.get("format") == "date-time" else schema.get("type", "any")


def _description(schema: Json) -> str:
    text = schema.get("description", "")
    choices = [each for each in schema.get("enum", ()) if each]
    if any(each not in text for each in choices):
        text += f" One of {', '.join(f'`{each}`' for each in choices)}."
    return text.replace("<", "&lt;")


def _link(text: str, heading: str) -> str:
    return f"[{text}](#{heading.lower().replace(' ', '-')})"


def _table(head: tuple[str, ...], rows: list[Any]) -> str:
    lines = [head, ("---",) * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
