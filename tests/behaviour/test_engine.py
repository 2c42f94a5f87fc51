"""The engine's promises to a controller, on a real API server."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from capyard.api.ipam import IPAddressClaim
from capyard.engine.controller import Controller, Outcome
from capyard.engine.gate import open_gate
from capyard.engine.manager import Manager
from capyard.engine.steps import Create, Patch
from capyard.kube import kubeconfig
from capyard.kube.client import Client
from capyard.kube.core import ConfigMap, Secret
from capyard.kube.objects import Key
from tests.support import manifests as m
from tests.support.kube import condition

# No controller of ours looks after claims, so a test can be theirs.
CLAIM = m.manifest(
    IPAddressClaim.KIND.api_version, "IPAddressClaim", "claim", {"poolRef": m.ref("a.b/v1", "Pool", "p")}
)


class Deaf(Client):
    """Its watches bring nothing, as if they lagged for ever."""

    async def watch(self, query, resource_version):
        await asyncio.Future()
        yield


class Spy(Client):
    queries = frozenset()

    async def list(self, query):
        self.queries |= {query}
        return await super().list(query)


@asynccontextmanager
async def running(plane, kube, decide, client=Client):
    def here_only(obj, view, now, seed):
        return decide(obj, view) if obj.namespace == kube.namespace else Outcome()

    async with client(kubeconfig.load([plane.kubeconfig])) as api:
        task = asyncio.create_task(Manager(api, [Controller(IPAddressClaim, here_only)], gate=open_gate).run())
        try:
            yield api
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


async def eventually(kube, predicate):
    return await asyncio.to_thread(kube.wait, predicate)


def config_map(kube, name, **data):
    metadata = {"name": name, "namespace": kube.namespace, "labels": {m.CLUSTER_LABEL: "c"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


async def test_a_controller_sees_its_own_writes_however_far_the_watch_lags(plane, kube):
    kube.apply(CLAIM)
    counts = []

    def decide(obj, view):
        counts.append(len(view.in_cluster(ConfigMap, Key(obj.namespace, "c"))))
        return Outcome([Create(config_map(kube, f"n{counts[-1]}"), why=f"make {counts[-1]}")] if counts[-1] < 3 else [])

    async with running(plane, kube, decide, Deaf):
        await eventually(kube, lambda: 3 in counts)
    assert counts[:4] == [0, 1, 2, 3]


@pytest.mark.parametrize("manager", ["", "capi-machineset"])
@pytest.mark.e2e
async def test_a_create_never_overwrites_and_one_that_keeps_losing_is_reported(plane, kube, manager):
    kube.apply(CLAIM, config_map(kube, "taken", by="them"))
    step = Create(config_map(kube, "taken", by="us"), manager, why="make it")
    async with running(plane, kube, lambda obj, view: Outcome([step])):
        message = await eventually(
            kube, lambda: condition(kube.get("IPAddressClaim", "claim"), "StepFailed")["message"]
        )
    assert "exists already" in message
    assert kube.get("ConfigMap", "taken")["data"] == {"by": "them"}


async def test_a_patch_made_from_a_stale_view_is_refused(plane, kube):
    kube.apply(CLAIM, config_map(kube, "shared", by="nobody"))
    decisions = []

    def decide(obj, view):
        stale = view.get(ConfigMap, Key(obj.namespace, "shared"))
        if not decisions:
            kube.patch("ConfigMap", "shared", {"data": {"by": "them"}})
        decisions.append(stale.data["by"])
        return Outcome([Patch(stale, {"data": {"by": "us"}}, why="take it")])

    async with running(plane, kube, decide, Deaf):
        await eventually(kube, lambda: len(decisions) > 2)
    assert kube.get("ConfigMap", "shared")["data"] == {"by": "them"}


async def test_only_labelled_secrets_and_those_asked_for_by_name_are_watched(plane, kube):
    kube.apply(CLAIM)
    seen = []

    def decide(obj, view):
        secret = view.named(Secret, Key(obj.namespace, "wanted"))
        seen.append(secret and secret.data)
        return Outcome()

    async with running(plane, kube, decide, Spy) as api:
        await eventually(kube, lambda: seen)
        kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "wanted"}, "stringData": {"k": "v"}})
        await eventually(kube, lambda: seen[-1] == {"k": b"v"})
    selectors = {(query.labels, query.fields) for query in api.queries if query.kind == Secret.KIND}
    assert selectors == {(m.CLUSTER_LABEL, ""), ("", "metadata.name=wanted")}
