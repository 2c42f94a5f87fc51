"""`capyard plan` for an upgrade that replaces 500 Machines: from a backup, and against a running plane."""

import argparse
import json
import resource
import signal
import tempfile
import time
from pathlib import Path
from statistics import median

from capyard.cli.text import columns
from tests.support import backups, plans
from tests.support.kube import is_true
from tests.support.manifests import sim_cluster
from tests.support.plane import Plane, temporary_plane

MACHINES, CONTROL_PLANES, GOAL_SECONDS, RUNS = 500, 3, 5, 3
WORKERS = MACHINES - CONTROL_PLANES


def offline() -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        backup = backups.write(backups.grown("c", CONTROL_PLANES, WORKERS), "capyard", Path(name, "backup"))
        return _timed(Plane(Path(name)), "--from", backup)


def live() -> tuple[float, float]:
    with temporary_plane() as plane:
        plane.up()
        kube = plane.kube()
        kube.apply(sim_cluster("c", CONTROL_PLANES, WORKERS))
        kube.wait(lambda: kube.get("MachineDeployment", "c-md")["status"]["availableReplicas"] == WORKERS, timeout=1200)
        kube.wait(lambda: is_true(kube.get("Cluster", "c"), "Available"))
        kube.settle(5)
        return _timed(plane)


def _timed(plane: Plane, *flags: object) -> tuple[float, float]:
    """The medians of the whole command's seconds, on the clock and on the processor."""
    upgrade, runs = plans.as_input(sim_cluster("c", CONTROL_PLANES, WORKERS, "v1.35.0")), []
    for _ in range(RUNS):
        started, cpu = time.monotonic(), _cpu_of_children()
        output = plane.run("plan", "-f", "-", "-o", "json", *flags, stdin=upgrade).stdout
        runs.append((time.monotonic() - started, _cpu_of_children() - cpu))
        if (summary := json.loads(output)["summary"]) != {"create": 0, "replace": MACHINES, "delete": 0, "update": 0}:
            raise SystemExit(f"The plan is wrong: {summary}")
    return median(run[0] for run in runs), median(run[1] for run in runs)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plan", description=__doc__)
    parser.add_argument("--offline", action="store_true", help="start no plane")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the plane is removed.
    ways = {"From a backup": offline} | ({} if parser.parse_args().offline else {"Against the plane": live})
    rows = [(f"Planning to replace {MACHINES} Machines", "SECONDS", "CPU SECONDS", "GOAL")]
    for name, measure in ways.items():
        seconds, cpu = measure()
        verdict = f"{GOAL_SECONDS}: {'met' if seconds < GOAL_SECONDS else 'MISSED'}"
        rows.append((name, f"{seconds:.1f}", f"{cpu:.1f}", verdict))
    print(columns(rows))


if __name__ == "__main__":
    main()
