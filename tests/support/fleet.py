"""A fleet's rows, as the in-memory world's objects give them."""

import msgspec

from capyard.api.kinds import MODELS
from capyard.query.fleet import causes, rows
from capyard.query.fleet.family import Family, families
from capyard.query.fleet.reading import PARTS

_MODELS = {model.KIND.kind: model for model in MODELS}


def objects_of(world, *kinds):
    found = (obj for obj in world.server.everything() if obj["kind"] in kinds)
    return [msgspec.json.decode(msgspec.json.encode(obj), type=_MODELS[obj["kind"]]) for obj in found]


def family_of(world):
    parts = objects_of(world, "KubeadmControlPlane", *(kind.kind for kind in PARTS))
    (family,) = families(objects_of(world, "Cluster"), parts)
    return family


def row_of(world, now):
    """The only cluster's row. If the Cluster speaks for itself, its parts must have nothing to add."""
    family = family_of(world)
    row = rows.of_cluster(family, now)
    if family.speaks_for_itself and not (row.paused or row.held):
        assert causes.of_cluster(family, now) == []
        assert rows.of_cluster(Family(family.cluster), now) == row
    return row
