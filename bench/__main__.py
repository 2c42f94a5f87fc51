"""`make bench`, or `python -m bench --runs 1` for a quick look."""

import argparse
import os
import platform
import signal
import sys
from collections import Counter
from collections.abc import Iterable
from statistics import median

from bench import create
from capyard.cli.text import columns

GOAL_SECONDS, GOAL_WRITES, GOAL_WARM_UP = 6, 150, 15


def row(name: str, values: Iterable[float], digits: int = 0, goal: float | None = None) -> tuple[str, ...]:
    values = list(values)
    middle = median(values)
    verdict = "" if goal is None else f"{goal}: {'met' if middle <= goal else 'MISSED'}"
    return name, f"{middle:.{digits}f}", " ".join(f"{value:.{digits}f}" for value in values), verdict


def conflicts(result: create.Result) -> int:
    return sum(count for (_, _, code), count in result.writes.items() if code == "409")


def summary(results: list[create.Result]) -> str:
    return columns(
        [
            ("", "MEDIAN", "RUNS", "GOAL"),
            row("Seconds from `apply` to Available", (r.seconds for r in results), 1, GOAL_SECONDS),
            row("API writes", (r.writes.total() for r in results), goal=GOAL_WRITES),
            row("  refused with 409", map(conflicts, results)),
            row(f"Writes in {create.IDLE_SECONDS} idle seconds", (r.idle_writes for r in results), goal=0),
            *(row(f"CPU seconds, {part}", (r.cpu[part] for r in results), 1) for part in create.PARTS),
            *(row(f"Peak MB, {part}", (r.memory[part] for r in results)) for part in create.PARTS),
            row("Seconds for a first `up`", (r.first_up for r in results), 1),
            row("Seconds for a warm `up`", (r.warm_up for r in results), 1, GOAL_WARM_UP),
        ]
    )


def breakdown(result: create.Result) -> str:
    totals, refused = Counter(), Counter()
    for (resource, verb, code), count in result.writes.items():
        totals[resource, verb] += count
        refused[resource, verb] += count * (not code.startswith("2"))
    rows = [(*key, str(count), str(refused[key] or "")) for key, count in totals.most_common()]
    return columns([("RESOURCE", "VERB", "WRITES", "REFUSED"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=create.__doc__)
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 10), metavar="N")
    runs = parser.parse_args().runs
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the plane is removed.
    results = []
    for number in range(1, runs + 1):
        print(f"Run {number} of {runs}, on a fresh plane (a minute and a half)", file=sys.stderr)
        results.append(create.measure())
    cores = len(os.sched_getaffinity(0))
    print(f"\nA Sim cluster of 3 + 2, on {cores} cores with Python {platform.python_version()}\n\n{summary(results)}")
    print(
        "\nA write is any mutating request but for Events and Leases, by anyone, refused ones and dry runs included,"
        f"\nuntil {create.TAIL_SECONDS} s after the end. Those of the middle run:\n"
    )
    print(breakdown(sorted(results, key=lambda result: result.writes.total())[runs // 2]))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
