"""The table of functions, which the checker and the evaluator share."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from capyard.topology.cel.types import Type
from capyard.topology.cel.values import TYPE_NAMES


class Overload(NamedTuple):
    """A function for arguments of certain types. It fails by raising CelError, ValueError or ArithmeticError."""

    parameters: tuple[Type, ...]
    result: Type
    function: Callable[..., Any]


OVERLOADS: defaultdict[str, list[Overload]] = defaultdict(list)


def define(signature: str, function: Callable[..., Any]) -> None:
    """Registers a function, such as `.split string string -> list<string>`. A dot in front makes it a method."""
    name, *parameters, _, result = signature.split()
    OVERLOADS[name].append(Overload(tuple(map(_type, parameters)), _type(result), function))


def define_type(name: str, *classes: type) -> None:
    TYPE_NAMES.update(dict.fromkeys(classes, name))


def succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    """Makes a test such as `isIP` from the function that reads such a value."""

    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return test


def _type(text: str) -> Type:
    """Reads `map<string,list<A>>`. Only a map has two parameters, and its first has none of its own."""
    if nested := re.fullmatch(r"(\w+)<(?:(\w+),)?(.*)>", text):
        return Type(nested[1], tuple(_type(each) for each in nested.groups()[1:] if each))
    return Type(text)
