import random

import pytest

from capyard.kube.objects import Key, ObjectMeta, Resource
from capyard.kube.store import Store


def obj(name, version, uid="u", colour="red"):
    return Resource(metadata=ObjectMeta(name=name, uid=uid, resource_version=str(version), labels={"colour": colour}))


def by_colour(each):
    return (each.labels["colour"],)


def test_a_write_shows_at_once_and_older_news_does_not_undo_it():
    store = Store()
    store.listed([obj("a", 1)], "1")
    store.wrote(obj("a", 5, colour="blue"))
    store.watched(obj("a", 3))
    assert (store.lookup(by_colour, "blue"), store.lookup(by_colour, "red")) == ([obj("a", 5, colour="blue")], [])


def test_the_late_answer_to_a_create_does_not_bring_back_what_the_watch_has_seen_deleted():
    store = Store()
    store.watched(obj("a", 2))
    store.watched(obj("a", 3), deleted=True)
    store.wrote(obj("a", 2))
    assert list(store) == []


def test_a_new_list_reveals_missed_deletions_and_keeps_later_writes():
    changes = []
    store = Store(lambda old, new: changes.append((old, new)))
    store.listed([obj("missed", 1), obj("same", 2)], "2")
    store.wrote(obj("mine", 9))
    changes.clear()
    store.listed([obj("same", 2)], "7")
    assert changes == [(obj("missed", 1), None)]
    assert {each.name for each in store} == {"same", "mine"}


@pytest.mark.parametrize("seed", range(200))
def test_whatever_the_order_of_answers_and_events_a_store_never_goes_back_and_ends_up_right(seed):
    rng, store = random.Random(seed), Store()
    store.lookup(by_colour, "red")
    current, events, newest_seen = None, [], 0
    for version in range(1, 30):
        deleted = current is not None and rng.random() < 0.3
        change = obj("a", version, current.metadata.uid if current else f"u{version}", rng.choice(["red", "blue"]))
        current = None if deleted else change
        events.append((change, deleted))
        while events and rng.random() < 0.4:
            store.watched(events[0][0], deleted=events.pop(0)[1])
        if rng.random() < 0.5:
            if deleted:
                store.removed(change.key, change.metadata.uid)
            else:
                store.wrote(change)
                assert store.get(change.key) == change
        if seen := store.get(Key("", "a")):
            assert int(seen.metadata.resource_version) >= newest_seen
            newest_seen = int(seen.metadata.resource_version)
    for change, deleted in events:
        store.watched(change, deleted=deleted)
    assert list(store) == store.lookup(by_colour, "red") + store.lookup(by_colour, "blue") == [current] * bool(current)


def test_a_server_that_has_gone_back_to_a_snapshot_is_believed():
    store = Store()
    store.listed([obj("a", 900), obj("b", 950)], "1000")
    store.listed([obj("a", 400)], "500")
    assert list(store) == [obj("a", 400)]


def test_an_object_that_has_gone_back_is_believed_though_the_server_has_caught_up():
    store = Store()
    store.listed([obj("a", 900)], "1000")
    store.listed([obj("a", 400)], "2000")
    assert list(store) == [obj("a", 400)]
