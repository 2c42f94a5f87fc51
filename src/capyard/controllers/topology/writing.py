"""The steps that create and update one part's objects."""

from collections.abc import Mapping

from capyard.api.cluster import Cluster
from capyard.api.kinds import MODEL_OF
from capyard.controllers.topology.comparing import Change, Reclaim
from capyard.controllers.topology.current import Member
from capyard.controllers.topology.reading import Blocked
from capyard.controllers.topology.rotation import Item
from capyard.engine.steps import Apply, Create, Step
from capyard.kube.objects import Json, Resource, dig, to_json
from capyard.kube.patches import merge_patch
from capyard.ownership import graph, table
from capyard.ownership.table import Flags
from capyard.topology import applied
from capyard.topology.blueprint import Part, Piece, is_template

_ORDER = (Piece.INFRASTRUCTURE, Piece.BOOTSTRAP, Piece.MAIN, Piece.HEALTH_CHECK)


def steps_of(cluster: Cluster, part: Part, member: Member, items: Mapping[Piece, Item]) -> list[Step]:
    """What an object refers to is written before it. Raises Blocked."""
    if reclaims := [step for item in items.values() if (step := _reclaim(item))]:
        return reclaims
    is_made = member.main is not None or Piece.MAIN in items
    due = (piece for piece in _ORDER if is_made and piece in items and items[piece].change is not Change.NONE)
    return [_write(cluster, part, piece, member, items[piece]) for piece in due]


def _reclaim(item: Item) -> Step | None:
    if item.change is Change.MANAGERS and item.found and (record := applied.record_of(item.found.obj)):
        return Reclaim(item.found, record, why=f"take back the fields of {item.wanted} from whoever restored it")
    return None


def _write(cluster: Cluster, part: Part, piece: Piece, member: Member, item: Item) -> Step:
    wanted, used = item.wanted, member.refs.get(piece)
    if item.found:
        is_upgrade = piece is Piece.MAIN and (version := _version_of(wanted.body)) not in ("", member.version)
        why = f"update {wanted}" + (f" from {member.version} to {version}" if is_upgrade else "")
        body = _with_upkeep(wanted.body, cluster, part, piece, item.found.obj)
        return Apply(item.found.obj, body, applied.MANAGER, why=why, event="TopologyUpdate")
    body, why = _with_upkeep(wanted.body, cluster, part, piece), f"create {wanted}"
    if used and used.name != wanted.name:
        return Create(body, applied.MANAGER, why=f"{why} in place of {used.name}", event="TopologyCreate")
    if used and piece is Piece.INFRASTRUCTURE and not is_template(part, piece):
        raise Blocked(f"{wanted} does not exist, and may have had hosts. Restore it, or delete {member.main}")
    if piece is Piece.MAIN and member.replicas is not None and "replicas" not in body["spec"]:
        # A plain create, since the next apply would otherwise take the replicas away again.
        return Create(merge_patch(body, {"spec": {"replicas": member.replicas}}), why=why, event="TopologyCreate")
    return Create(body, applied.MANAGER, why=why, event="TopologyCreate" if piece is Piece.MAIN else "")


def _version_of(body: Json) -> str:
    return str(dig(body, "spec", "template", "spec", "version") or dig(body, "spec", "version") or "")


def _with_upkeep(body: Json, cluster: Cluster, part: Part, piece: Piece, stored: Resource | None = None) -> Json:
    """Adds the owner and the finalizers, which saves a write each. An apply that left them out would remove them."""
    flags = Flags.BLOCKING if piece is Piece.MAIN and not part.entry else Flags.PLAIN
    owners = [graph.reference(cluster, flags)]
    model = MODEL_OF.get(body["kind"]) if piece is Piece.MAIN else None
    finalizers = list(table.finalizers_of(model, body["metadata"]["labels"])) if model else []
    if stored is not None:
        owners = [each for each in stored.metadata.owner_references if each.uid == cluster.metadata.uid]
        finalizers = [each for each in finalizers if each in stored.metadata.finalizers]
    upkeep = {"ownerReferences": to_json(owners), "finalizers": finalizers}
    return body | {"metadata": body["metadata"] | {name: value for name, value in upkeep.items() if value}}
