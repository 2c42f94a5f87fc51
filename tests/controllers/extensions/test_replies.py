"""Which changed answers need the user's acceptance, as a pure function."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from capyard.api import keys
from capyard.api.hooks import Holder, Item, TemplatesRequest
from capyard.api.topology import Variable
from capyard.engine.environment import Environment
from capyard.engine.observations import Known
from capyard.extensions import Extension
from capyard.hooks import patches, replies
from capyard.hooks.registry import Handler
from capyard.kube.https import Server
from capyard.topology.sandbox import INLINE
from tests.support import manifests as m
from tests.support.views import NOW, model_of, view_of

HANDLER = Handler("edit.ext", Server("https://ext.invalid"))
HOLDER = Holder(api_version="v1", kind="K", namespace="ns", name="n", field_path="spec")


def environment_of(release):
    """An extension whose answer depends on its release, on a builtin of the cluster and on one of each item."""
    extension, environment = Extension("ext"), Environment()

    @extension.patch
    def edit(template):
        template.spec["made"] = [release, template.variables["builtin"]]

    environment.sandbox = INLINE
    environment.extensions = SimpleNamespace(post=lambda server, path, body, seconds: extension.answer(path, body))
    return environment


def judged(record, release, label, replicas):
    def builtin(**value):
        return (Variable(name="builtin", value=value),)

    items = tuple(
        Item(uid=uid, holder_reference=HOLDER, object={"kind": "T", "metadata": {}}, variables=builtin(replicas=count))
        for uid, count in replicas.items()
    )
    request, environment = TemplatesRequest(variables=builtin(label=label), items=items), environment_of(release)
    _, changes = asyncio.run(patches.generate(environment, "", "p", HANDLER, request))
    cluster = m.cluster()
    cluster["metadata"]["annotations"] = {keys.PATCH_REPLIES: record} if record else {}
    view = view_of(cluster)
    view.observe = lambda replay: Known(asyncio.run(replay.read(SimpleNamespace(environment=environment))), NOW)
    exchange = patches.Exchange("p", HANDLER, request, changes, "", "")
    return replies.judge(view, model_of(cluster), [exchange], is_new=False, changes=True)


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_user_has_done_to_the_builtins_only_a_new_release_is_objected_to(seed):
    rng, record, label, replicas = random.Random(seed), None, 0, {"first": 1}
    for _ in range(12):
        if record:
            assert isinstance(judged(record, "new", label, replicas), replies.Objection)
        record = judged(record, "old", label, replicas).annotation
        label = rng.choice([label, label + 1])
        replicas = {"first": rng.randrange(3)} | dict.fromkeys(rng.sample("abcd", rng.randrange(4)), rng.randrange(3))


def test_the_record_of_a_very_large_cluster_stays_small_and_still_sees_a_new_release():
    replicas = {f"machineDeployments[workers-{n}].bootstrap": n for n in range(2000)}
    record = judged(None, "old", 0, replicas).annotation
    assert len(record) < 50_000
    assert judged(record, "old", 0, replicas).annotation == record
    assert isinstance(judged(record, "new", 0, replicas), replies.Objection)


@pytest.mark.parametrize("record", ["?", '{"version": 2}', '{"version": 1, "builtins": 7}'])
def test_a_record_that_cannot_be_read_accepts_no_change(record):
    assert "no record" in judged(record, "old", 0, {"first": 1}).message
