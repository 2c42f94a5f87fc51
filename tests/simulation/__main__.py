"""Soak for a while, or replay one seed."""

import argparse
import itertools
import random
import re
import sys
import time
import traceback
from collections import Counter
from contextlib import nullcontext, suppress

from tests.simulation import bugs, history

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_COMMAND = "python -m tests.simulation"


def duration(text):
    if not (found := re.fullmatch(r"(\d+)([smh]?)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 10m or 1h")
    return int(found[1]) * _UNITS[found[2]]


def soak(seconds, first, command):
    began, faults, failed, count = time.monotonic(), Counter(), [], 0
    print(f"Soaking for {seconds} s, from seed {first}", flush=True)
    with suppress(KeyboardInterrupt):
        for seed in itertools.count(first):
            if report := _failure(seed, faults):
                failed.append(seed)
                print(report, f"Replay it with: {command} --seed {seed}\n", sep="\n", flush=True)
            if (count := count + 1) % 100 == 0:
                print(f"{count} histories so far, of which {len(failed)} failed", flush=True)
            if time.monotonic() - began >= seconds:
                break
    print("Faults:", ", ".join(f"{number} {kind}" for kind, number in sorted(faults.items())))
    verdict = f"{len(failed)} failed: seeds {', '.join(map(str, failed))}" if failed else "none failed"
    took = f"{time.monotonic() - began:.0f} s ({time.process_time():.0f} s of CPU)"
    print(f"{count} histories ran in {took}, and {verdict}")
    return not failed


def _failure(seed, faults):
    try:
        result = history.run(seed)
    except Exception:
        return f"{traceback.format_exc()}Seed {seed}: the history could not be run"
    faults += result.trace.faults
    return result.broken and result.report()


def replay(seed):
    result = history.run(seed)
    print(result.report(lines=None), f"Digest: {result.trace.digest}", sep="\n")
    return not result.broken


def main():
    parser = argparse.ArgumentParser(prog=_COMMAND, description=__doc__)
    parser.add_argument("--soak", type=duration, metavar="DURATION", help="run one seed after another for so long")
    parser.add_argument("--seed", type=int, help="the seed to replay, or the first of a soak (default: a random one)")
    parser.add_argument("--bug", choices=bugs.ALL, help="put a known bug back, to see it caught")
    arguments = parser.parse_args()
    seed = random.randrange(10**9) if arguments.seed is None else arguments.seed
    command = f"{_COMMAND} --bug {arguments.bug}" if arguments.bug else _COMMAND
    with bugs.ALL.get(arguments.bug, nullcontext)():
        return replay(seed) if arguments.soak is None else soak(arguments.soak, seed, command)


if __name__ == "__main__":
    sys.exit(not main())
