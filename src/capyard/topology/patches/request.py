"""What patches work on. The models have the shape of the runtime hook `GeneratePatches`."""

from collections.abc import Container, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from capyard.api.clusterclass import BUILTIN, ClassPatch
from capyard.api.hooks import Item, ItemPatch
from capyard.api.topology import Variable
from capyard.kube.objects import Json, Model


class PatchRequest(Model):
    """All templates of one Cluster, and the variables that hold for all of them."""

    variables: tuple[Variable, ...]
    items: tuple[Item, ...]

    def with_only(self, names: Container[str]) -> "PatchRequest":
        """The request as a patch sees it: with the builtins and the named variables."""

        def visible(variables: tuple[Variable, ...]) -> tuple[Variable, ...]:
            return tuple(each for each in variables if each.name == BUILTIN or each.name in names)

        items = tuple(replace(item, variables=visible(item.variables)) for item in self.items)
        return PatchRequest(variables=visible(self.variables), items=items)

    def with_objects(self, objects: dict[str, Json]) -> "PatchRequest":
        return replace(self, items=tuple(replace(item, object=objects[item.uid]) for item in self.items))


class Extensions(Protocol):
    """Calls the runtime extensions of external patches."""

    async def generate(self, patch: ClassPatch, request: PatchRequest) -> Sequence[ItemPatch]: ...

    async def validate(self, patch: ClassPatch, request: PatchRequest) -> None:
        """Raises if the extension objects."""


class Write(NamedTuple):
    """A field of an item that a patch has set or removed. The path is a JSON pointer into the template."""

    patch: str
    uid: str
    path: str


class Patched(NamedTuple):
    """Every item's template by the item's UID, and the writes that led there, in their order."""

    objects: dict[str, Json]
    writes: tuple[Write, ...] = ()
