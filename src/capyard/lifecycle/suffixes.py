"""The random suffixes of the names of Machines and MachineSets."""

import random
from collections.abc import Iterator

from capyard.api import naming

draw = naming.random_suffix


def of_set(deployment_uid: str, revision: int) -> Iterator[str]:
    """The suffixes to try for a revision's set. Every manager gets the same ones, so two cannot make two sets."""
    rng = random.Random(f"{deployment_uid}/{revision}")
    while True:
        yield draw(rng)
