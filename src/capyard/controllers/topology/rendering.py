"""Renders a topology away from the event loop. A render is an observation, so it is made once for each input."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from capyard.api import contract
from capyard.api.cluster import Cluster
from capyard.controllers.topology.current import Current, Member
from capyard.controllers.topology.reading import Blocked
from capyard.engine.observations import Observation, ObservationContext, Unknown
from capyard.engine.view import View
from capyard.hooks import patches
from capyard.hooks.patches import Exchange, Patchers
from capyard.kube.objects import group_kind_of
from capyard.topology import applied, desired, names
from capyard.topology.applied import Intent
from capyard.topology.blueprint import Blueprint, Part, Piece
from capyard.topology.choices import Choice, Choices, choose
from capyard.topology.desired import Desired
from capyard.topology.names import Naming
from capyard.topology.sandbox import Rejected

T = TypeVar("T")


@dataclass(frozen=True)
class Rendered:
    desired: Desired
    intents: Mapping[Part, Mapping[Piece, Intent]] = field(compare=False)
    exchanges: tuple[Exchange, ...] = ()


@dataclass(frozen=True)
class Render(Observation[Rendered | str]):
    """What a topology gives, or why its class rejects it."""

    blueprint: Blueprint
    choices: Choices
    patchers: Patchers

    async def read(self, context: ObservationContext) -> Rendered | str:
        extensions = self.patchers.session(context.environment)
        try:
            made = await desired.render(self.blueprint, self.choices, context.environment.sandbox, extensions)
        except Rejected as rejected:
            return f"{self.blueprint.cls}: {rejected}"
        intents = {
            part: {piece: applied.intent(obj, self.choices.uid) for piece, obj in group.items()}
            for part, group in made.groups.items()
        }
        return Rendered(made, intents, extensions.exchanges)

    def lasts(self, value: Rendered | str) -> float | None:
        return self.patchers.lasts

    @property
    def group(self) -> Hashable:
        return self.patchers.group


@dataclass(frozen=True)
class Name(Observation[str | Rejected]):
    """The name that a class's naming template gives."""

    naming: Naming
    account: str

    async def read(self, context: ObservationContext) -> str | Rejected:
        try:
            return await names.from_template(self.naming, context.environment.sandbox, self.account)
        except Rejected as rejected:
            return rejected

    def lasts(self, value: str | Rejected) -> None:
        return None


def render(view: View, cluster: Cluster, blueprint: Blueprint, choices: Choices) -> Rendered:
    """Raises Blocked."""
    if isinstance(patchers := patches.patchers(view, cluster, blueprint.cls), Unknown):
        raise Blocked(patchers.reason)
    if isinstance(found := observed(view, Render(blueprint, choices, patchers), "render the topology"), str):
        raise Blocked(found)
    return found


def observed(view: View, observation: Observation[T], purpose: str) -> T:
    """Raises Blocked while there is no answer."""
    if isinstance(found := view.observe(observation), Unknown):
        raise Blocked(f"Cannot {purpose}: {found.reason}")
    return found.value


def choices_of(
    view: View, cluster: Cluster, blueprint: Blueprint, current: Current, versions: Mapping[Part, str]
) -> Choices:
    """The names that the objects have, or are to get. Raises Blocked."""
    records = (applied.record_of(member.main) for member in current.members.values() if member.main)
    first_uid = next((record.uid for record in records if record), cluster.metadata.uid)
    chosen = (_choice(view, cluster, blueprint, part, each, versions[part]) for part, each in current.members.items())
    return Choices(tuple(chosen), first_uid)


def _choice(view: View, cluster: Cluster, blueprint: Blueprint, part: Part, member: Member, version: str) -> Choice:
    seed, sources, used = cluster.metadata.uid, blueprint.sources(part), dict[Piece, str]()
    for piece in member.refs.keys() & sources.keys():
        ref, kind = member.refs[piece], group_kind_of(sources[piece].api_version, blueprint.kind_of(part, piece))
        if contract.group_kind(ref) == kind:
            used[piece] = ref.name
        elif piece is Piece.BOOTSTRAP:
            used[piece] = names.plain(cluster.name, part, piece, seed, after=ref.name)
        else:
            raise Blocked(f"{part} uses a {ref.kind}, but {blueprint.cls} makes a {kind.kind}. Use another class")
    choice = choose(blueprint, part, version, member.name or _new_name(view, blueprint, part, seed), seed, used)
    is_older = Piece.INFRASTRUCTURE in used and member.referenced_as != sources[Piece.INFRASTRUCTURE].api_version
    return choice._replace(referenced_as=member.referenced_as) if is_older else choice


def _new_name(view: View, blueprint: Blueprint, part: Part, seed: str) -> str:
    if not (naming := names.naming_of(blueprint, part, seed)).template:
        return names.plain(blueprint.key.name, part, Piece.MAIN, seed)
    if isinstance(name := observed(view, Name(naming, str(blueprint.cls.key)), f"name {part}"), Rejected):
        raise Blocked(f"{blueprint.cls}: {name}")
    return name
