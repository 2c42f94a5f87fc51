"""What a render needs beside the blueprint, and takes from the objects that exist: names and versions."""

from collections.abc import Mapping
from typing import NamedTuple

from capyard.topology import names
from capyard.topology.blueprint import Blueprint, Part, Piece


class Choice(NamedTuple):
    """The names of one part's objects, and the Kubernetes version that it is to have now."""

    part: Part
    version: str
    main: str
    infrastructure: str = ""
    bootstrap: str = ""
    referenced_as: str = ""
    """The API version in the reference of a v1beta1 control plane to its machine template, if it has one already.

    It is kept, because some control planes replace their Machines when it changes.
    """

    def name_of(self, piece: Piece) -> str:
        return {Piece.INFRASTRUCTURE: self.infrastructure, Piece.BOOTSTRAP: self.bootstrap}.get(piece, self.main)

    def renamed(self, piece: Piece, name: str) -> "Choice":
        return self._replace(bootstrap=name) if piece is Piece.BOOTSTRAP else self._replace(infrastructure=name)


class Choices(NamedTuple):
    parts: tuple[Choice, ...]
    uid: str
    """The value of `builtin.cluster.uid`: the UID that the Cluster had before any restore."""


def choose(blueprint: Blueprint, part: Part, version: str, main: str, seed: str, used: Mapping[Piece, str]) -> Choice:
    """Keeps the names that are `used`, and picks the others."""
    choice = Choice(part, version, main)
    for piece in blueprint.sources(part).keys() - {Piece.MAIN}:
        choice = choice.renamed(piece, used.get(piece) or names.plain(blueprint.key.name, part, piece, seed))
    return choice
