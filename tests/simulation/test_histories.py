"""A fixed set of seeds. `make soak` runs others."""

import os
import subprocess
import sys
from functools import cache
from itertools import accumulate

import pytest

from tests.simulation import history

SEEDS = range(20)
FAULTS = {
    *("crash", "frozen leader", "unreachable cluster", "dead host"),
    *("refused", "lost answer", "conflict", "slow", "stale event", "dropped event"),
    *("shuffled restore", "partial restore", "old restore", "dead UIDs", "no owners", "etcd snapshot", "API upgrade"),
    *("drill", "copied store", "copy without a route", "takeover from a live plane", "foreign provider"),
    *("restore in place", "freeze", "class", "Cluster from Git"),
}

run = cache(history.run)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_promise_is_kept(seed):
    assert not run(seed).broken, f"{run(seed).report()}\nReplay it with: python -m tests.simulation --seed {seed}"


def test_histories_meet_every_fault():
    """A change to the code gives a seed another history, so a rare fault may take a few more seeds."""
    met = accumulate((set(run(seed).trace.faults) for seed in range(100)), set.union)
    assert any(FAULTS.issubset(each) for each in met)


def test_a_seed_replays_exactly_in_another_process():
    command = [sys.executable, "-m", "tests.simulation", "--seed", str(SEEDS[-1])]
    replay = subprocess.run(
        command, env=os.environ | {"PYTHONHASHSEED": "12"}, capture_output=True, text=True, check=False
    )
    first = run(SEEDS[-1])
    assert replay.stdout.splitlines() == [*first.report(lines=None).splitlines(), f"Digest: {first.trace.digest}"]
