"""Fleets on the real plane with Sim, and on upstream's controllers if $CAPYARD_TEST_UPSTREAM names their folder."""

import argparse
import os
import platform
import signal
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from bench import subjects, workloads
from bench.chart import chart
from bench.workloads import Cost
from capyard.cli.text import columns

HEADINGS = ("SECONDS", "WRITES", "CONFLICTS", "CPU", "API SERVER'S CPU", "PEAK MB")
GOAL_WRITES = {
    "Create 3 + 2": (150,),
    "Create 50 clusters of 1 + 3": (6000, 0, 3000),
    "Create 1 + 200": (3600, 5000, 1500),
}
"""For each step of a workload, by the name of its first."""


def figures(cost: Cost) -> tuple[float, ...]:
    return cost.seconds, cost.writes.total(), cost.conflicts, cost.cpu, cost.api_server_cpu, cost.megabytes


def cells(cost: Cost) -> list[str]:
    return [f"{value:.1f}" if isinstance(value, float) else str(value) for value in figures(cost)]


def verdict(cost: Cost, goal: int | None) -> str:
    return "" if goal is None else f"{goal}: {'met' if cost.writes.total() <= goal else 'MISSED'}"


def ratios(ours: Cost, theirs: list[Cost]) -> list[float | None]:
    """Each figure against the better of upstream's."""
    best = map(min, zip(*map(figures, theirs), strict=True))
    return [mine / other if other else None for mine, other in zip(figures(ours), best, strict=True)]


def breakdown(cost: Cost) -> str:
    totals, refused = Counter(), Counter()
    for (resource, verb, code), count in cost.writes.items():
        totals[resource, verb] += count
        refused[resource, verb] += count * (not code.startswith("2"))
    rows = [(*key, str(count), str(refused[key] or "")) for key, count in totals.most_common()]
    return columns([("RESOURCE", "VERB", "WRITES", "REFUSED"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=("small", "many", "large"), default=("small", "many", "large"))
    parser.add_argument("--clusters", type=int, default=50, help="in the workload `many`")
    parser.add_argument("--idle", type=int, default=300, metavar="SECONDS", help="in the workload `many`")
    parser.add_argument("--workers", type=int, default=200, help="in the workload `large`")
    parser.add_argument("--writes", action="store_true", help="list capyard's writes by resource")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios to upstream, as SVG")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the plane is removed.
    chosen = {
        "small": workloads.small,
        "many": partial(workloads.many, clusters=options.clusters, idle=options.idle),
        "large": partial(workloads.large, workers=options.workers),
    }
    starters = {"capyard": subjects.capyard}
    if programs := os.environ.get("CAPYARD_TEST_UPSTREAM"):
        starters["upstream"] = partial(subjects.upstreams, Path(programs), tuned=False)
        starters["upstream, tuned"] = partial(subjects.upstreams, Path(programs), tuned=True)
    elif options.chart:
        parser.error("--chart needs upstream's programs: set $CAPYARD_TEST_UPSTREAM to their folder")

    rows, shares = [("WORKLOAD", "ON", *HEADINGS, "GOAL FOR WRITES")], {}
    for workload in options.only:
        measured = {}
        for name, start in starters.items():
            print(f"Running `{workload}` on {name}, on a fresh plane", file=sys.stderr)
            with start() as subject:
                measured[name] = list(chosen[workload](subject))
        goals = iter(GOAL_WRITES.get(measured["capyard"][0][0], ()))
        for steps in zip(*measured.values(), strict=True):
            (step, ours), *theirs = steps
            rows.append((step, "capyard", *cells(ours), verdict(ours, next(goals, None))))
            for name, (_, cost) in zip(list(measured)[1:], theirs, strict=True):
                rows.append(("", name, *cells(cost), ""))
            if theirs:
                seconds, writes, _, cpu, *_ = found = ratios(ours, [cost for _, cost in theirs])
                rows.append(("", "ratio", *("" if each is None else f"{each:.2f}" for each in found), ""))
                if writes:
                    first = measured["capyard"][0][0]
                    shares[step if step == first else f"{first.removeprefix('Create ')},{step[1:]}"] = (
                        seconds,
                        writes,
                        cpu,
                    )
            if options.writes:
                print(f"\n{step.strip()}\n{breakdown(ours)}")
    cores = len(os.sched_getaffinity(0))
    print(f"\nOn {cores} cores with Python {platform.python_version()}\n\n{columns(rows)}")
    if options.chart:
        title = f"capyard's cost as a share of upstream's best, on {cores} cores"
        options.chart.write_text(chart(title, ("Time", "Writes", "Controllers' CPU"), shares), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
