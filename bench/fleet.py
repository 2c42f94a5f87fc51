"""A large, healthy fleet to read backups of: one cluster is grown in the in-memory world, and then copied."""

import json
import random
import re
import uuid

from tests.support.backups import grown

_NAME = "original"
_CONTROL_PLANES = 3


def fleet(clusters: int = 100, machines: int = 100) -> list[dict]:
    """The objects of so many clusters of so many Machines each, all in the namespace `default`."""
    original, rng = grown(_NAME, _CONTROL_PLANES, machines - _CONTROL_PLANES), random.Random(0)
    pieces = re.split(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", json.dumps(original))
    objects = []
    for number in range(clusters):
        uids = {uid: str(uuid.UUID(int=rng.getrandbits(128))) for uid in sorted(set(pieces[1::2]))}
        objects += json.loads("".join(uids.get(piece, piece) for piece in pieces).replace(_NAME, f"c{number:03}"))
    return objects
