import pytest

from capyard.engine.dependencies import Dependencies
from capyard.engine.view import View


class World:
    """One number, and readers of values derived from it."""

    def __init__(self):
        self.number, self.woken, self.computed = 1, [], 0
        self.dependencies = Dependencies(self, self.woken.append)

    def derived(self, derived):
        return self.dependencies.value(derived)

    def read(self, reader, function):
        view = View(self)
        value = view.derive(function, self)
        self.dependencies.record(reader, view.reads)
        return value

    def set(self, number):
        self.number = number
        self.dependencies.changed("number")
        self.dependencies.settle()


def size(view, world):
    view.reads.add("number")
    world.computed += 1
    return abs(world.number)


def is_big(view, world):
    return view.derive(size, world) > 10


async def test_a_derived_value_is_shared_and_wakes_its_readers_only_when_it_differs():
    world = World()
    assert (world.read("a", size), world.read("b", is_big), world.computed) == (1, False, 1)
    world.set(-1)
    assert world.woken == []
    world.set(2)
    assert world.woken == ["a"]
    world.set(20)
    assert (world.woken, world.read("b", is_big)) == (["a", "a", "b"], True)


async def test_what_nobody_reads_any_more_is_let_go_but_not_by_a_decision_that_was_cut_short():
    world = World()
    world.read("a", is_big)
    world.dependencies.record("a", {"other"}, finished=False)
    assert world.dependencies.is_read("number")
    world.dependencies.record("a", set())
    assert not world.dependencies.is_read("number")


@pytest.mark.parametrize("count", [1, 16, 17, 40])
def test_any_number_of_readers_are_woken_in_order_until_they_turn_away(count):
    world = World()
    for reader in range(count):
        world.dependencies.record(reader, {"number"})
    for reader in range(0, count, 2):
        world.dependencies.record(reader, set())
    world.set(2)
    assert world.woken == list(range(1, count, 2))
    for reader in world.woken:
        world.dependencies.record(reader, set())
    assert not world.dependencies.is_read("number")
