"""How long `capyard up` takes, once the plane's programs are downloaded."""

import signal
import time
from statistics import median

from capyard.cli.text import columns
from tests.support import manifests
from tests.support.plane import Plane, temporary_plane

GOAL_WARM_SECONDS, RUNS = 15, 3


def measure() -> tuple[float, float]:
    with temporary_plane() as plane:
        first = _timed(plane)
        kube = plane.kube()
        kube.apply(manifests.sim_cluster("c", 3, 2))
        manifests.wait_until_complete(kube)
        plane.run("down")
        return first, _timed(plane)


def _timed(plane: Plane) -> float:
    started = time.monotonic()
    plane.up()
    return time.monotonic() - started


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the plane is removed.
    first, warm = map(median, zip(*(measure() for _ in range(RUNS)), strict=True))
    verdict = f"{GOAL_WARM_SECONDS}: {'met' if warm <= GOAL_WARM_SECONDS else 'MISSED'}"
    rows = [("In a new home", f"{first:.1f}", ""), ("Again, with a cluster", f"{warm:.1f}", verdict)]
    print(columns([("capyard up", "SECONDS", "GOAL"), *rows]))
