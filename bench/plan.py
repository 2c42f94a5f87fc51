"""`capyard plan` for an upgrade of 500 Machines and a class's edit over 200 clusters: from a backup, and on a plane."""

import argparse
import json
import re
import resource
import signal
import tempfile
import time
from pathlib import Path
from statistics import median

from capyard.cli.text import columns
from tests.support import backups, plans, topologies
from tests.support.kube import is_true
from tests.support.manifests import sim_cluster
from tests.support.plane import Plane, temporary_plane

MACHINES, CONTROL_PLANES, GOAL_SECONDS, RUNS = 500, 3, 5, 3
WORKERS = MACHINES - CONTROL_PLANES
CLUSTERS, CLASS_WORKERS, CLASS_GOAL_SECONDS = 200, 3, 10
_STAND_IN = "original"
UPGRADE = sim_cluster("c", CONTROL_PLANES, WORKERS, "v1.35.0")


def offline() -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        backup = backups.write(backups.grown("c", CONTROL_PLANES, WORKERS), "capyard", Path(name, "backup"))
        return _timed(Plane(Path(name)), UPGRADE, MACHINES, "--from", backup)


def live() -> tuple[float, float]:
    with temporary_plane() as plane:
        plane.up()
        kube = plane.kube()
        kube.apply(sim_cluster("c", CONTROL_PLANES, WORKERS))
        kube.wait(lambda: kube.get("MachineDeployment", "c-md")["status"]["availableReplicas"] == WORKERS, timeout=1200)
        kube.wait(lambda: is_true(kube.get("Cluster", "c"), "Available"))
        kube.settle(5)
        return _timed(plane, UPGRADE, MACHINES)


def class_offline() -> tuple[float, float]:
    """The backup has renamed copies of one cluster that grew in memory, each with a variable of its own."""
    grown = topologies.grown(_class("old"), _of_class(_STAND_IN))
    own = json.dumps([obj for obj in grown if _STAND_IN in obj["metadata"]["name"]])
    objects = [obj for obj in grown if _STAND_IN not in obj["metadata"]["name"]]
    for number in range(CLUSTERS):
        renamed = own.replace(_STAND_IN, f"c{number}")
        objects += json.loads(
            re.sub(r"[0-9a-f]{8}(?=(-[0-9a-f]{4}){3}-)", f"{number:08x}", renamed) if number else renamed
        )
    with tempfile.TemporaryDirectory() as name:
        backup = backups.write(objects, "capyard", Path(name, "backup"))
        return _timed(Plane(Path(name)), [_class("new")], CLUSTERS * CLASS_WORKERS, "--from", backup)


def class_live() -> tuple[float, float]:
    with temporary_plane() as plane:
        plane.up()
        objects = [*topologies.templates(), _class("old"), *(_of_class(f"c{number}") for number in range(CLUSTERS))]
        plane.run("apply", "-f", "-", "--wait", stdin=plans.as_input(objects), timeout=1800)
        plane.kube().settle(5)
        return _timed(plane, [_class("new")], CLUSTERS * CLASS_WORKERS)


def _class(word: str) -> dict:
    zone = {"name": "zone", "required": True, "schema": {"openAPIV3Schema": {"type": "string"}}}
    patch = topologies.worker_patch(f'["echo {word} {{{{ .zone }}}}"]')
    return topologies.cluster_class(variables=[zone], patches=[patch])


def _of_class(name: str) -> dict:
    workers = [topologies.entry(replicas=CLASS_WORKERS)]
    return topologies.cluster(name, workers, variables=[{"name": "zone", "value": name}])


def _timed(plane: Plane, objects: list[dict], replaced: int, *flags: object) -> tuple[float, float]:
    """The medians of the whole command's seconds, on the clock and on the processor."""
    change, runs = plans.as_input(objects), []
    for _ in range(RUNS):
        started, cpu = time.monotonic(), _cpu_of_children()
        output = plane.run("plan", "-f", "-", "-o", "json", *flags, stdin=change).stdout
        runs.append((time.monotonic() - started, _cpu_of_children() - cpu))
        if (summary := json.loads(output)["summary"]) != {"create": 0, "replace": replaced, "delete": 0, "update": 0}:
            raise SystemExit(f"The plan is wrong: {summary}")
    return median(run[0] for run in runs), median(run[1] for run in runs)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plan", description=__doc__)
    parser.add_argument("--offline", action="store_true", help="start no plane")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the plane is removed.
    is_offline = parser.parse_args().offline
    cases = [
        (f"Planning to replace {MACHINES} Machines", GOAL_SECONDS, offline, live),
        (f"Planning a class's edit over {CLUSTERS} clusters", CLASS_GOAL_SECONDS, class_offline, class_live),
    ]
    for title, goal, from_backup, on_plane in cases:
        rows = [(title, "SECONDS", "CPU SECONDS", "GOAL")]
        for name, measure in (
            {"From a backup": from_backup} | ({} if is_offline else {"Against the plane": on_plane})
        ).items():
            seconds, cpu = measure()
            rows.append((name, f"{seconds:.1f}", f"{cpu:.1f}", f"{goal}: {'met' if seconds < goal else 'MISSED'}"))
        print(columns(rows))


if __name__ == "__main__":
    main()
