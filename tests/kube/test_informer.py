import asyncio
import json

from capyard.kube.api import Expired, Listing, Query, Unreachable, WatchEvent
from capyard.kube.core import ConfigMap
from capyard.kube.informer import Informer
from capyard.kube.store import Store


def body(name, version):
    return json.dumps({"metadata": {"name": name, "uid": name, "resourceVersion": version}}).encode()


class Script:
    """An API server that gives these answers to lists and to watches, and then falls silent."""

    def __init__(self, lists, watches):
        self.lists, self.watches, self.watched_from, self.over = lists, watches, [], asyncio.Event()

    async def list(self, query):
        if isinstance(answer := self.lists.pop(0), Exception):
            raise answer
        return answer

    async def watch(self, query, version):
        self.watched_from.append(version)
        if not self.watches:
            self.over.set()
            await asyncio.Future()
        for event in self.watches.pop(0):
            if isinstance(event, Exception):
                raise event
            yield event


async def follow(api):
    store, reports = Store(), []
    task = asyncio.create_task(Informer(api, Query(ConfigMap.KIND), ConfigMap, store, reports.append).run())
    await asyncio.wait_for(api.over.wait(), 60)
    task.cancel()
    return sorted(each.name for each in store), reports


async def test_a_watch_goes_on_from_its_last_bookmark():
    api = Script([Listing("1", [])], [[WatchEvent("ADDED", body("a", "2")), WatchEvent("BOOKMARK", body("", "9"))]])
    assert await follow(api) == (["a"], [None])
    assert api.watched_from == ["1", "9"]


async def test_an_expired_watch_lists_again_until_that_works():
    lists = [Listing("1", [body("a", "1")]), Unreachable("refused"), Listing("8", [body("b", "7")])]
    api = Script(lists, [[Expired(410, "Expired", "too old")]])
    assert await follow(api) == (["b"], [None, "cannot list configmaps: refused", None])
    assert api.watched_from == ["1", "8"]


async def test_nonsense_from_a_server_fails_only_that_attempt():
    names, reports = await follow(Script([Listing("", []), Listing("8", [body("b", "7")])], []))
    assert (names, [bool(report) for report in reports]) == (["b"], [True, False])
