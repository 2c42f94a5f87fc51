"""Upgrade plans."""

import random
from itertools import pairwise

import pytest

from capyard.api.versions import minor_of
from capyard.topology import upgrades
from capyard.topology.sandbox import Rejected
from capyard.topology.upgrades import Plan


@pytest.mark.parametrize(
    ("target", "control_plane", "workers", "expected"),
    [
        ("v1.34.0", "v1.34", ["v1.34.0"], Plan()),
        ("v1.34.1", "v1.34.0", [], Plan(("v1.34.1",))),
        ("v1.34.0", "v1.34.0", ["v1.34.0", "v1.33.2"], Plan((), ("v1.34.0",))),
        ("v1.34.0+b", "v1.34.0+b", ["v1.34.0+b", "v1.34.0+a"], Plan((), ("v1.34.0+b",))),
    ],
)
def test_one_step(target, control_plane, workers, expected):
    assert upgrades.plan(target, control_plane, workers) == expected


@pytest.mark.parametrize(
    ("target", "proposed", "says"),
    [
        ("v1.35.0", None, "kubernetesVersions"),
        ("v1.32.0", None, "not a later version"),
        ("latest", None, "not a semantic version"),
        ("v1.35.0", Plan(("v1.34.0",)), "ends at v1.34.0"),
        ("v1.35.0", Plan(("v1.34.0", "v1.35.0"), ("v1.34.1", "v1.35.0")), "does not stop there"),
        ("v1.35.0", Plan(("v1.34.0", "v1.35.0"), ("v1.35.0",)), "workers cannot go from v1.31.0"),
    ],
)
def test_a_plan_that_cannot_be_followed_is_refused(target, proposed, says):
    with pytest.raises(Rejected, match=says):
        upgrades.plan(target, "v1.33.0", ["v1.31.0"], proposed=proposed)


def test_following_any_plan_skips_no_minor_and_keeps_workers_within_three():
    rng = random.Random(0)
    for _ in range(200):
        allowed = [f"v1.{minor}.{patch}" for minor in range(20, 32) for patch in range(rng.randint(1, 3))]
        first, last = sorted(rng.sample(range(len(allowed)), 2))
        control_plane = workers = allowed[first]
        taken, target = [control_plane], allowed[last]
        while any(left := upgrades.plan(target, control_plane, [workers], allowed)):
            if left.workers[0] == control_plane:
                workers = control_plane
            else:
                taken.append(control_plane := left.control_plane[0])
            assert 0 <= minor_of(control_plane).minor - minor_of(workers).minor <= 3
        assert workers == control_plane == target
        assert all(minor_of(b).minor - minor_of(a).minor <= 1 for a, b in pairwise(taken))
        assert len(taken) - 1 == max(1, minor_of(target).minor - minor_of(taken[0]).minor)
