import random

import pytest

from capyard.controllers.deployment.planner import (
    Limits,
    Plan,
    Size,
    in_place_update,
    in_proportion,
    on_delete,
    rolling_update,
    without_annotated,
)


def size(desired, machines="", deleting=0):
    """`+` is an available Machine and `-` is not, in deletion order."""
    return Size(desired, [each == "+" for each in machines], deleting)


@pytest.mark.parametrize(
    ("limits", "current", "old", "plan"),
    [
        pytest.param(Limits(3, 1), size(0), [], Plan(3, []), id="first set"),
        pytest.param(Limits(3, 1), size(0), [size(3, "+++")], Plan(1, [3]), id="surge first"),
        pytest.param(Limits(3, 1), size(1, "-"), [size(3, "+++")], Plan(1, [3]), id="wait for the new Machine"),
        pytest.param(Limits(3, 1), size(1, "+"), [size(3, "+++")], Plan(1, [2]), id="then give one up"),
        pytest.param(Limits(3, 1), size(1, "+"), [size(2, "-++", 1)], Plan(1, [2]), id="deleting uses up surge"),
        pytest.param(Limits(3, 0, 1), size(0), [size(3, "+++")], Plan(0, [2]), id="no surge"),
        pytest.param(Limits(3, 1), size(1, "-"), [size(3, "---")], Plan(1, [3]), id="a bad template takes nothing"),
        pytest.param(Limits(3, 1), size(1, "+"), [size(2, "++"), size(1, "-")], Plan(1, [2, 0]), id="sick first"),
        pytest.param(Limits(3, 1), size(1, "+"), [size(3, "+-+")], Plan(1, [2]), id="annotated Machine in the way"),
        pytest.param(Limits(1, 1), size(3, "+++"), [], Plan(1, []), id="scale down"),
    ],
)
def test_rolling_update(limits, current, old, plan):
    assert rolling_update(limits, current, old) == plan


@pytest.mark.parametrize(
    ("replicas", "current", "old", "plan"),
    [
        pytest.param(2, size(0), [size(2, "++")], Plan(0, [2]), id="wait for the user"),
        pytest.param(2, size(0), [size(2, "-+", 1)], Plan(0, [1]), id="no surge"),
        pytest.param(2, size(0), [size(1, "+")], Plan(1, [1]), id="fill the gap"),
        pytest.param(2, size(1, "+"), [size(1, "+"), size(1, "+")], Plan(1, [0, 1]), id="excess from the oldest"),
    ],
)
def test_on_delete(replicas, current, old, plan):
    assert on_delete(Limits(replicas), current, old) == plan


def test_a_paused_deployment_scales_in_proportion():
    assert [in_proportion(7, sizes) for sizes in ([2, 2], [0, 3], [0, 0], [9, 1])] == [[3, 4], [0, 7], [0, 7], [6, 1]]


class Fleet:
    """Sets whose Machines are "new", "up", "sick" or "going", moved on by one random event at a time."""

    def __init__(self, rng):
        self.rng, self.sets, self.desired = rng, [[]], [0]

    def count(self, *states):
        return sum(state in states for machines in self.sets for state in machines)

    def staying_up(self):
        """Not counting a Machine that came up only after its set was told to give it up."""
        return sum(
            min(machines.count("up"), desired) for machines, desired in zip(self.sets, self.desired, strict=True)
        )

    def plan(self, limits):
        for machines in self.sets:
            machines.sort(key=["going", "sick", "new", "up"].index)
        sizes = [
            Size(desired, [state == "up" for state in machines], machines.count("going"))
            for desired, machines in zip(self.desired, self.sets, strict=True)
        ]
        current, old = rolling_update(limits, sizes[-1], sizes[:-1])
        self.desired = [*old, current]

    def reconcile_set(self):
        place = self.rng.randrange(len(self.sets))
        machines, desired = self.sets[place], self.desired[place]
        machines.sort(key=["going", "sick", "new", "up"].index)
        if len(machines) < desired:
            machines.append("new")
        for each in range(len(machines) - desired):
            machines[each] = "going"

    def turn(self, before, after):
        machines = self.rng.choice(self.sets)
        if before in machines:
            machines.remove(before)
            machines += [after] if after else []


@pytest.mark.parametrize("seed", range(100))
def test_through_any_edits_and_failures_the_bounds_hold_at_every_step_and_the_rollout_ends(seed):
    rng = random.Random(seed)
    fleet, surge = Fleet(rng), rng.randint(0, 3)
    limits = Limits(rng.randint(3, 8), surge, rng.randint(surge == 0, 3))
    for tick in range(4000):
        stormy, before, available = tick < 600, fleet.count("new", "up", "sick", "going"), fleet.staying_up()
        match rng.choice(["plan", "set", "set", "boot", "gone"]):
            case "plan":
                fleet.plan(limits)
            case "set":
                fleet.reconcile_set()
            case "boot":
                fleet.turn("new", "sick" if stormy and rng.random() < 0.2 else "up")
            case "gone":
                fleet.turn("going", None)
        assert fleet.count("new", "up", "sick", "going") <= max(before, limits.replicas + limits.surge)
        assert fleet.staying_up() >= min(available, limits.least_available)
        if stormy and rng.random() < 0.01:
            fleet.sets.append([])
            fleet.desired.append(0)
        elif (
            stormy and rng.random() < 0.01 and fleet.count("going") == 0 and list(map(len, fleet.sets)) == fleet.desired
        ):
            limits = limits._replace(replicas=rng.randint(limits.replicas, 12))
            fleet.turn("up", "sick")
        elif not stormy:
            fleet.sets[-1][:] = ["up" if state == "sick" else state for state in fleet.sets[-1]]
            if (
                fleet.count("new", "sick", "going") == 0
                and fleet.sets[-1].count("up") == fleet.count("up") == limits.replicas
            ):
                return
    pytest.fail(f"stuck at {fleet.sets}, {fleet.desired}, {limits}")


@pytest.mark.parametrize(
    ("sets", "desired"),
    [
        pytest.param([(3, "+++", 0, 0, 1), (1, "+", 0, 1, 1)], [3, 0], id="from the set that has it"),
        pytest.param([(3, "+++", 0, 0, 0), (1, "+", 0, 1, 0)], [3, 1], id="not until the replicas are lowered"),
        pytest.param([(2, "++", 0, 1, 1), (2, "++", 0, 2, 1)], [1, 2], id="no more than they were lowered by"),
        pytest.param([(2, "++", 0, 1, 3), (2, "++", 0, 2, 3)], [1, 0], id="from several sets"),
        pytest.param([(2, "++", 0, 1, 1), (1, "++", 0, 1, 0)], [2, 1], id="one set has already taken it"),
        pytest.param([(0, "-", 1, 0, 0), (2, "++", 0, 1, 1)], [0, 1], id="while the last old Machine goes"),
        pytest.param([(2, "++", 0, 0, 1), (2, "-+", 1, 1, 1)], [2, 0], id="besides a Machine that is going"),
    ],
)
def test_annotated_machines_make_up_a_scale_down(sets, desired):
    sizes = [size(*each)._replace(annotated=annotated, lowered_by=by) for *each, annotated, by in sets]
    assert [each.desired for each in without_annotated(sizes)] == desired


def test_a_set_grows_again_only_once_its_annotated_machine_is_going():
    old = [size(1, "+")]
    assert rolling_update(Limits(2, 1), size(1, "++")._replace(annotated=1), old).current == 1
    assert rolling_update(Limits(2, 1), size(1, "-+", 1), old).current == 2


def test_an_in_place_update_ends_within_its_limits_and_adds_at_most_one_machine():
    rng = random.Random(0)
    for _ in range(60):
        replicas, surge = rng.randint(1, 8), rng.randint(0, 3)
        limits = Limits(replicas, surge, min(replicas, rng.randint(0 if surge else 1, 3)))
        desired, old_desired, new, old, made = 0, replicas, [], replicas, 0
        for _ in range(400):
            moves = desired < replicas
            match rng.choice(["plan", "old set", "new set", "host"]):
                case "plan":
                    desired = max(desired, len(new))  # The Machines that have arrived are acknowledged.
                    strategy = in_place_update if moves else rolling_update
                    desired, (old_desired,) = strategy(limits, Size(desired, new), [Size(old_desired, [True] * old)])
                case "old set" if old > old_desired:
                    old, new = old - 1, [False] * moves + new
                case "new set" if len(new) < desired:
                    new, made = [False, *new], made + 1
                case "host":
                    new = [True] * len(new)
            assert old + sum(new) >= limits.least_available
        assert (old, new, made) == (0, [True] * replicas, 0 if limits.unavailable else 1), limits
