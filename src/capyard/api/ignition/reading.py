"""Parses the text of a Container Linux Config.

As in Go, a field's type decides what a scalar means: `off` is text in one field, and false in another. So this reads
YAML's nodes, not its values.
"""

import base64
import re
from functools import lru_cache
from typing import Any, NamedTuple

import yaml
from msgspec import inspect

from capyard.api.bootstrap import ContainerLinuxConfig
from capyard.api.ignition.config import Config, Problem, Unsupported, below

_DEEPEST = 50
_MOST_NODES = 50_000
_MOST_TEXT = 1 << 20
_TAG = "tag:yaml.org,2002:"
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)
_INTEGER = re.compile(r"[-+]?(?:(0[0-7]{1,20})|0o[0-7]{1,20}|0x[0-9a-fA-F]{1,15}|0b[01]{1,62}|[1-9]\d{0,17}|0)")
_CONFIG = inspect.type_info(Config)


class Parsed(NamedTuple):
    """A config, which may be used only if it has no errors."""

    config: Config
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()


class _Unreadable(Exception):
    """Text that cannot be read any further."""


@lru_cache(maxsize=64)
def parse(source: ContainerLinuxConfig) -> Parsed:
    """Reads `additionalConfig`. Under `strict`, each warning is an error."""
    if not source.additional_config:
        return Parsed(Config())
    reader = _Reader()
    try:
        config = reader.document(source.additional_config)
    except _Unreadable as error:
        return Parsed(Config(), (Problem("", str(error)),))
    problems = [*reader.problems, *config.problems()]
    errors = tuple(each for each in problems if source.strict or not each.is_warning)
    return Parsed(config, errors, () if source.strict else tuple(each for each in problems if each.is_warning))


def _first_document(text: str) -> yaml.Node | None:
    try:
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:  # The composer recurses in C, and would overflow the stack.
                raise _Unreadable(f"is nested more than {_DEEPEST} deep")
        return next(iter(yaml.compose_all(text, yaml.CSafeLoader)), None)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise _Unreadable(f"is not valid YAML{line}: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError):
        raise _Unreadable("is not valid YAML: it has a control character") from None


class _Reader:
    """Builds sections from YAML's nodes, and collects the problems of form."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._nodes = self._text = 0

    def document(self, text: str) -> Config:
        if (root := _first_document(text)) is None:
            self.problems.append(Problem("", "is empty", is_warning=True))
            return Config()
        return self._value(root, _CONFIG, "") or Config()

    def _value(self, node: yaml.Node, expected: inspect.Type, path: str) -> Any:
        """The node as a value of the expected type, or None if it is null."""
        self._count(node)
        if node.tag == f"{_TAG}null":
            return None
        match expected, node:
            case inspect.UnionType(), _:
                return self._value(node, expected.types[0], path)
            case inspect.StructType(), yaml.MappingNode():
                return self._section(node, expected, path)
            case inspect.VarTupleType(), yaml.SequenceNode():
                items = (self._value(item, expected.item_type, f"{path}[{i}]") for i, item in enumerate(node.value))
                return tuple(item for item in items if item is not None)
            case _, yaml.ScalarNode() if (value := _scalar(node, expected)) is not None:
                return value
        detail = f"line {node.start_mark.line + 1} must have {_describe(expected)}"
        raise _Unreadable(str(Problem(path, detail)))

    def _section(self, node: yaml.MappingNode, expected: inspect.StructType, path: str) -> Any:
        types = {field.name: field.type for field in expected.fields}
        values = {}
        for name, child in self._entries(node, path).items():
            if name in types:
                values[name] = self._value(child, types[name], below(path, name))
            elif expected.cls is not Unsupported:
                self.problems.append(Problem(below(path, name[:60]), "is not a known field", is_warning=True))
        return expected.cls(**{name: value for name, value in values.items() if value is not None})

    def _entries(self, node: yaml.Node, path: str, depth: int = 0) -> dict[str, yaml.Node]:
        """A mapping's entries, with those that `<<` merges into it."""
        if not isinstance(node, yaml.MappingNode) or depth > _DEEPEST:
            raise _Unreadable(str(Problem(path, "can merge only other mappings with <<")))
        own: dict[str, yaml.Node] = {}
        merged: dict[str, yaml.Node] = {}
        for key, child in node.value:
            self._count(key)
            if key.tag == f"{_TAG}merge":
                for each in child.value if isinstance(child, yaml.SequenceNode) else [child]:
                    self._count(each)
                    merged = self._entries(each, path, depth + 1) | merged
            elif not isinstance(key, yaml.ScalarNode) or key.value in own:
                raise _Unreadable(str(Problem(path, f"line {key.start_mark.line + 1} must have a new field's name")))
            else:
                own[key.value] = child
        return merged | own

    def _count(self, node: yaml.Node) -> None:
        self._nodes += 1
        self._text += len(node.value)
        if self._nodes > _MOST_NODES or self._text > _MOST_TEXT:
            raise _Unreadable("is too large once its aliases are expanded")


def _scalar(node: yaml.ScalarNode, expected: inspect.Type) -> str | bytes | int | None:
    """None if the scalar cannot have that type."""
    text: str = node.value
    match expected:
        case inspect.BoolType() if not node.style or text.lower() not in ("true", "false"):
            return _BOOLEANS.get(text.lower())
        case inspect.IntType() if not node.style and (found := _INTEGER.fullmatch(text.replace("_", ""))):
            return int(found[0], 8 if found[1] else 0)
        case inspect.StrType() | inspect.BytesType():
            try:
                data = base64.b64decode(text) if node.tag == f"{_TAG}binary" else text.encode()
                return data if isinstance(expected, inspect.BytesType) else data.decode()
            except ValueError:
                return None
    return None


def _describe(expected: inspect.Type) -> str:
    words: dict[type, str] = {
        inspect.StructType: "a mapping",
        inspect.VarTupleType: "a list",
        inspect.BoolType: "true or false, without quotes",
        inspect.IntType: "a whole number, without quotes",
    }
    return words.get(type(expected), "text")
