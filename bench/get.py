"""`capyard get clusters -A` beside `kubectl get clusters -A`, on 1,000 healthy clusters.

The Clusters are copies of one that grew in the in-memory world, in an API server with no controllers.
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capyard.api.crds import all_crds
from capyard.plane import binaries
from tests.support.backups import grown
from tests.support.bare import servers_alone
from tests.support.kube import is_true
from tests.support.plane import PROGRAM, Plane

CLUSTERS, RUNS, TARGET_RATIO = 1000, 7, 1.5


@contextmanager
def large_fleet(clusters: int = CLUSTERS) -> Iterator[Plane]:
    (original,) = (obj for obj in grown("c", 3, 2) if obj["kind"] == "Cluster")
    with tempfile.TemporaryDirectory(prefix="capyard-bench-") as folder, servers_alone(Path(folder)) as store:
        kube = store.kube()
        crds = kube.apply(*all_crds())
        kube.wait(lambda: all(is_true(kube.get(crd["kind"], crd["metadata"]["name"]), "Established") for crd in crds))
        time.sleep(5)  # For so long the server delays each create of a new kind.
        for number in range(clusters):
            metadata = {"name": (name := f"c{number:04}"), "annotations": original["metadata"]["annotations"]}
            kube.create(original | {"metadata": metadata})
            kube.patch_status("Cluster", name, original["status"] | {"observedGeneration": 1})
        yield store


def user_of(store: Plane) -> dict:
    """The environment of somebody to whom the store is just a cluster."""
    return store.env({"KUBECONFIG": store.kubeconfig, "CAPYARD_HOME": store.home.parent / "user"})


def _timed(command: list, env: dict) -> tuple[float, float]:
    started = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime


def measure(store: Plane) -> dict[str, tuple[float, float]]:
    """For each program, the median of its seconds, and of its seconds of CPU."""
    programs = {"kubectl": [binaries.path_of("kubectl", "")], "capyard": PROGRAM}
    env, runs = user_of(store), {name: [] for name in programs}
    for _ in range(RUNS):
        for name, program in programs.items():
            runs[name].append(_timed([*program, "get", "clusters", "-A"], env))
    return {name: tuple(map(statistics.median, zip(*timings, strict=True))) for name, timings in runs.items()}


def main() -> None:
    print(f"get clusters -A, of {CLUSTERS:,} (target: {TARGET_RATIO} times kubectl's time)")
    with large_fleet() as store:
        store.kubectl("version", "--client", env=user_of(store))  # Downloads it.
        for name, (seconds, cpu) in measure(store).items():
            print(f"  {name:10}{seconds:6.2f} s{cpu:6.2f} s of CPU")


if __name__ == "__main__":
    main()
