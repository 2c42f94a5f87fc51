"""Fleets on the real plane with Sim, and on upstream's controllers if $CAPYARD_TEST_UPSTREAM names their folder."""

import argparse
import os
import platform
import signal
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import subjects, workloads
from bench.chart import chart
from bench.subjects import Subject
from bench.workloads import Cost, Steps, Unfinished
from capyard.cli.text import columns

HEADINGS = ("SECONDS", "WRITES", "CONFLICTS", "CPU", "API SERVER'S CPU", "PEAK MB", "READS")
UNFINISHED = ("no end", *[""] * (len(HEADINGS) - 1))
WORKLOADS = ("small", "many", "classes", "large")
GOAL_WRITES = {
    "Create 3 + 2": (150,),
    "Create 50 clusters of 1 + 3": (6000, 0, 3000),
    "Create 50 class-made clusters of 1 + 3": (6250, 0, 3250),
    "Create 1 + 200": (3600, 5000, 1500),
}
"""For each step of a workload, by the name of its first."""


def figures(cost: Cost) -> tuple[float, ...]:
    writes, reads = cost.writes.total(), cost.reads.total()
    return cost.seconds, writes, cost.conflicts, cost.cpu, cost.api_server_cpu, cost.megabytes, reads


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
    for (resource, verb, code), count in (cost.writes + cost.reads).items():
        totals[resource, verb] += count
        refused[resource, verb] += count * (not code.startswith("2"))
    rows = [(*key, str(count), str(refused[key] or "")) for key, count in totals.most_common()]
    return columns([("RESOURCE", "VERB", "REQUESTS", "REFUSED"), *rows])


def run(name: str, start: Callable, workload: Callable[[Subject], Steps]) -> dict[str, Cost]:
    """The cost of each step that ended. Upstream sometimes hangs, and is then compared as far as it got."""
    costs = {}
    print(f"On {name}, on a fresh plane:", file=sys.stderr)
    with start() as subject:
        try:
            for step, cost in workload(subject):
                costs[step] = cost
                print(f"  {step}: {'  '.join(cells(cost))}", file=sys.stderr)
        except Unfinished as why:
            if start is subjects.capyard:
                raise SystemExit(f"{why}:\n{subject.kube.report()}") from None
            print(f"  Gave up: {why}", file=sys.stderr)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--clusters", type=int, default=50, help="in the workloads `many` and `classes`")
    parser.add_argument("--idle", type=int, default=300, metavar="SECONDS", help="in the same two")
    parser.add_argument("--workers", type=int, default=200, help="in the workload `large`")
    parser.add_argument("--writes", action="store_true", help="list capyard's writes and reads by resource")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios to upstream, as SVG")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the plane is removed.
    chosen = {
        "small": workloads.small,
        "many": partial(workloads.many, clusters=options.clusters, idle=options.idle),
        "classes": partial(workloads.classes, clusters=options.clusters, idle=options.idle),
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
        measured = {name: run(name, start, chosen[workload]) for name, start in starters.items()}
        ours = measured.pop("capyard")
        first = next(iter(ours))
        goals = iter(GOAL_WRITES.get(first, ()))
        for step, cost in ours.items():
            rows.append((step, "capyard", *cells(cost), verdict(cost, next(goals, None))))
            for name, costs in measured.items():
                rows.append(("", name, *(cells(costs[step]) if step in costs else UNFINISHED), ""))
            if theirs := [costs[step] for costs in measured.values() if step in costs]:
                seconds, writes, _, cpu, *_ = found = ratios(cost, theirs)
                rows.append(("", "ratio", *("" if each is None else f"{each:.2f}" for each in found), ""))
                if writes:
                    label = step if step == first else f"{first.removeprefix('Create ')},{step[1:]}"
                    shares[label] = seconds, writes, cpu
            if options.writes:
                print(f"\n{step.strip()}\n{breakdown(cost)}")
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
