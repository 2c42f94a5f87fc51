"""Names the patch and the field behind a rollout. A controller can only say that a template has a new name."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from capyard.commands.plan import fields
from capyard.commands.plan.classes.renders import Difference, Renders, templates_of
from capyard.commands.plan.initial_state import InitialState, Objects, name_of
from capyard.commands.plan.model import Name, Plan, Reason
from capyard.kube.objects import spelled
from capyard.topology.blueprint import Part, Piece

_REFERENCES = {"infrastructureRef": Piece.INFRASTRUCTURE, "configRef": Piece.BOOTSTRAP}
_SET_BY_TOPOLOGY = ("spec.version", "spec.replicas", "spec.rollout.after", "spec.template.", "metadata.")


def explained(plan: Plan, renders: Renders) -> tuple[Plan, bool]:
    """The plan with those reasons, and whether every reason that a class's patch could be behind was found."""
    differences, unexplained = list(renders.differences()), []
    parts = {name_of(pieces[Piece.MAIN]): part for part, pieces in renders.stored.items()}

    def better(owner: Name, reasons: Sequence[Reason]) -> tuple[Reason, ...]:
        found: list[Reason] = []
        for reason in reasons:
            behind = list(_behind(reason, parts[owner], differences)) if owner in parts else []
            found += [_reason(each, renders) for each in behind] or [reason]
            if not behind and reason.field and (_piece(reason) or not reason.field.startswith(_SET_BY_TOPOLOGY)):
                unexplained.append(reason)
        return tuple({each.message: each for each in found}.values())

    changes = tuple(x if x.action == "create" else replace(x, reasons=better(x.owner, x.reasons)) for x in plan.changes)
    decisions = tuple(replace(each, reasons=better(each.object, each.reasons)) for each in plan.provider_decisions)
    return replace(plan, changes=changes, provider_decisions=decisions), not unexplained


def with_template_fields(plan: Plan, state: InitialState, end: Objects) -> Plan:
    """Where only an extension or an earlier edit explains a new template, adds how it differs from the old one."""
    owners = {name_of(ref): ref for ref in state.objects.keys() & end.keys()}

    def compared(owner: Name, reason: Reason) -> Iterator[Reason]:
        yield reason
        if (piece := _piece(reason)) and (ref := owners.get(owner)):
            old, new = (objects.get(templates_of(objects[ref]).get(piece, ref)) for objects in (state.objects, end))
            for each in fields.changed(old, new) if old and new else ():
                if new and each.field.startswith("spec"):
                    yield replace(each, message=f"{new['kind']}: {each.message}")

    changes = (
        replace(x, reasons=tuple(y for each in x.reasons for y in compared(x.owner, each))) for x in plan.changes
    )
    return replace(plan, changes=tuple(changes))


def _piece(reason: Reason) -> Piece | None:
    """The template that the reason says has been replaced, if any."""
    return next((piece for name, piece in _REFERENCES.items() if name in reason.field.split(".")), None)


def _behind(reason: Reason, part: Part, differences: Iterable[Difference]) -> Iterator[Difference]:
    piece = _piece(reason)
    for each in (each for each in differences if each.part == part and each.path[0] == "spec"):
        field = spelled(each.path)
        is_same = field.startswith(reason.field) or reason.field.startswith(field)
        if each.piece is piece or (
            each.piece is Piece.MAIN
            and is_same
            and reason.field
            and not piece
            and not field.startswith(_SET_BY_TOPOLOGY)
        ):
            yield each


def _reason(difference: Difference, renders: Renders) -> Reason:
    reason = fields.reason(spelled(difference.path), difference.old, difference.new)
    patches, template = renders.origin(difference)
    named = f"{template.kind} {template.name}" if template else ""
    through = f"patch{'es' * bool(patches[1:])} {', '.join(patches)}, on {named}" if patches else f"in {named}"
    return replace(reason, patches=tuple(patches), template=named, message=f"{reason.message} ({through})")
